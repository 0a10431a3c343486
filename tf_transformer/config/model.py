"""The settings of the model."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from tf_transformer.errors import UserError
from tf_transformer.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerConfig(Settings):
    """The shape of a Transformer. The defaults are the paper's base model."""

    vocab_size: int = setting(
        37000,
        "The number of tokens in the vocabulary, which source and target share.",
        minimum=2,
        heading="The model",
    )
    num_encoder_layers: int = setting(6, "The number of layers in the encoder.", minimum=1)
    num_decoder_layers: int = setting(6, "The number of layers in the decoder.", minimum=1)
    d_model: int = setting(
        512, "The width of the embeddings and of every layer's output.", minimum=2
    )
    d_ff: int = setting(2048, "The inner width of the feed-forward networks.", minimum=1)
    num_heads: int = setting(8, "The number of attention heads.", minimum=1)
    d_k: int | None = setting(
        None,
        "The width of each head's queries and keys. The default is d_model / num_heads.",
        minimum=1,
    )
    d_v: int | None = setting(
        None, "The width of each head's values. The default is d_model / num_heads.", minimum=1
    )
    num_kv_heads: int | None = setting(
        None,
        "The number of key and value heads, for grouped-query attention. The default is num_heads.",
        minimum=1,
    )
    attention: str = setting(
        "scaled_dot_product",
        "How attention compares a query with a key.",
        choices=("scaled_dot_product", "dot_product", "additive"),
    )
    attention_window: int | None = setting(
        None, "Limit self-attention to tokens that are at most this far away.", minimum=1
    )
    positions: str = setting(
        "sinusoids",
        "How the model knows where a token is. sinusoids is the paper's way, and "
        "sines_then_cosines is the same in Marian's order. learned trains a vector for each of "
        "max_length positions. relative is T5's learned bias for the distance between two tokens. "
        "rotary rotates queries and keys (RoPE).",
        choices=("sinusoids", "learned", "sines_then_cosines", "relative", "rotary"),
    )
    relative_buckets: int = setting(
        32, "The number of ranges into which relative positions sort distances.", minimum=4
    )
    relative_max_distance: int = setting(
        128, "Relative positions treat all distances from this one on alike.", minimum=3
    )
    embedding_scale: float | None = setting(
        None, "The factor on the embeddings. The default is sqrt(d_model).", above=0
    )
    logit_scale: float = setting(
        1.0, "The factor on the logits, before any bias is added.", above=0
    )
    tie_output: bool = setting(True, "Use the embeddings as the output projection too.")
    use_bias: bool = setting(True, "Use biases in attention and in the feed-forward networks.")
    output_bias: bool = setting(False, "Add a learned bias to the logits.")
    dropout: float = setting(
        0.1,
        "The dropout rate on each sub-layer's output and on the embeddings.",
        minimum=0,
        below=1,
    )
    attention_dropout: float = setting(
        0.0, "The dropout rate on the attention weights.", minimum=0, below=1
    )
    activation_dropout: float = setting(
        0.0, "The dropout rate inside the feed-forward networks.", minimum=0, below=1
    )
    norm_first: bool = setting(False, "Normalise before each sub-layer (pre-norm), not after.")
    norm: str = setting(
        "layer",
        "layer is LayerNorm. rms is RMSNorm, which subtracts no mean and adds no bias.",
        choices=("layer", "rms"),
    )
    activation: str = setting(
        "relu",
        "The activation of the feed-forward networks. gelu_tanh approximates GELU with tanh.",
        choices=("relu", "gelu", "gelu_tanh", "swish"),
    )
    gated: bool = setting(
        False, "Multiply the feed-forward activation by a second projection, as in SwiGLU."
    )
    layer_norm_epsilon: float = setting(1e-6, "What LayerNorm adds to the variance.", above=0)
    max_length: int = setting(
        256,
        "The most tokens in a sentence, counting its end token. Longer ones are left out of "
        "training, and are translated in parts.",
        minimum=8,
    )
    pad_id: int = setting(0, "The id that pads a batch.", minimum=0)
    start_id: int = setting(2, "The id that starts the decoder.", minimum=0)
    end_id: int = setting(3, "The id that ends a sentence.", minimum=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.d_model % self.num_heads and not (self.d_k and self.d_v):
            raise UserError(
                f"d_model ({self.d_model}) must be a multiple of num_heads ({self.num_heads}), "
                "unless d_k and d_v are given."
            )
        if self.d_model % 2:
            raise UserError(f"d_model must be even, for sines and cosines, not {self.d_model}.")
        if self.num_heads % (self.num_kv_heads or 1):
            raise UserError(
                f"num_heads ({self.num_heads}) must be a multiple of num_kv_heads "
                f"({self.num_kv_heads})."
            )
        if self.positions == "rotary" and (d_k := self.d_k or self.d_model // self.num_heads) % 2:
            raise UserError(f"Rotary positions turn pairs, so d_k must be even, not {d_k}.")
        if self.positions == "rotary" and self.attention == "additive":
            raise UserError("Rotary positions need a dot product, not attention=additive.")
        if self.relative_max_distance <= self.relative_buckets // 2:
            raise UserError(
                f"relative_max_distance ({self.relative_max_distance}) must be more than half of "
                f"relative_buckets ({self.relative_buckets})."
            )
        for name in ("pad_id", "start_id", "end_id"):
            if getattr(self, name) >= self.vocab_size:
                raise UserError(
                    f"{name} ({getattr(self, name)}) must be below vocab_size ({self.vocab_size})."
                )
        if self.end_id == self.pad_id:
            raise UserError(f"end_id and pad_id must differ, but both are {self.pad_id}.")

    @property
    def architecture(self) -> dict[str, Any]:
        """The settings that trained weights are bound to."""
        free = ["dropout", "attention_dropout", "activation_dropout"]
        free += [] if self.positions == "learned" else ["max_length"]
        return {name: value for name, value in self.to_dict().items() if name not in free}

    @property
    def learned_positions(self) -> int | None:
        """How many there are; None if positions are computed, and so never run out."""
        return self.max_length if self.positions == "learned" else None

    @property
    def longest_output(self) -> int | None:
        """The most tokens that the decoder has positions for, after its start; None for any."""
        return self.learned_positions and self.learned_positions - 1

    def inherit(self, changes: Mapping[str, Any]) -> Self:
        """The settings for training this model further, which keeps its architecture."""
        for name, value in self.architecture.items():
            if changes.get(name, value) != value:
                raise UserError(
                    f"The model to go on from has {name}={value}, not {changes[name]}, and keeps "
                    "its shape. Omit that flag, or the recipe that sets it."
                )
        return self.replace(**changes)

    @classmethod
    def base(cls, **changes: Any) -> Self:
        """The paper's base model: 63 million parameters with 37,000 tokens."""
        return cls.from_dict(changes)

    @classmethod
    def big(cls, **changes: Any) -> Self:
        """The paper's big model: 214 million parameters with 37,000 tokens."""
        shape = {"d_model": 1024, "d_ff": 4096, "num_heads": 16, "dropout": 0.3}
        return cls.from_dict(shape | changes)

    @classmethod
    def tiny(cls, **changes: Any) -> Self:
        """A pre-norm model that learns a small corpus in minutes on a CPU."""
        layers = {"num_encoder_layers": 3, "num_decoder_layers": 3, "norm_first": True}
        shape = {"vocab_size": 4000, "d_model": 128, "d_ff": 256, "num_heads": 4}
        return cls.from_dict(layers | shape | changes)
