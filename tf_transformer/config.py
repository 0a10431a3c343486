"""The settings of the model, of training and of decoding. Flags and saved JSON derive from them."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, Self

from tf_transformer.errors import UserError
from tf_transformer.settings import Settings, setting

# Tokens, without device_tokens. A CPU that runs out of memory is killed without a message.
_MOST_AT_ONCE = 8192


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerConfig(Settings):
    """The shape of a Transformer. The defaults are the paper's base model."""

    vocab_size: int = setting(
        37000, "Pieces in the shared vocabulary.", minimum=2, heading="The model"
    )
    num_encoder_layers: int = setting(6, "Layers in the encoder.", minimum=1)
    num_decoder_layers: int = setting(6, "Layers in the decoder.", minimum=1)
    d_model: int = setting(512, "Width of embeddings and of every layer's output.", minimum=2)
    d_ff: int = setting(2048, "Inner width of the feed-forward networks.", minimum=1)
    num_heads: int = setting(8, "Attention heads.", minimum=1)
    d_k: int | None = setting(
        None, "Width of a head's queries and keys; by default d_model / num_heads.", minimum=1
    )
    d_v: int | None = setting(
        None, "Width of a head's values; by default d_model / num_heads.", minimum=1
    )
    num_kv_heads: int | None = setting(
        None, "Heads of keys and values, each shared by a group; by default num_heads.", minimum=1
    )
    attention: str = setting(
        "scaled_dot_product",
        "How a query is compared with a key.",
        choices=("scaled_dot_product", "dot_product", "additive"),
    )
    attention_window: int | None = setting(
        None, "Self-attention sees only positions at most this far away.", minimum=1
    )
    positions: str = setting(
        "sinusoids",
        "The paper's sinusoids; a learned vector for each of max_length positions; Marian's "
        "order of the sinusoids; a learned bias in self-attention for each bucket of distances; "
        "or rotated queries and keys.",
        choices=("sinusoids", "learned", "sines_then_cosines", "relative", "rotary"),
    )
    relative_buckets: int = setting(32, "Buckets of distances, for relative positions.", minimum=4)
    relative_max_distance: int = setting(
        128, "The distance from which on relative positions share the last bucket.", minimum=3
    )
    embedding_scale: float | None = setting(
        None, "Multiplies the embeddings; by default sqrt(d_model).", above=0
    )
    logit_scale: float = setting(1.0, "Multiplies the logits, before any bias.", above=0)
    tie_output: bool = setting(True, "Use the embeddings as the output projection too.")
    use_bias: bool = setting(True, "Give attention and the feed-forward networks biases.")
    output_bias: bool = setting(False, "Add a learned bias to the logits.")
    dropout: float = setting(
        0.1, "Dropout on each sub-layer's output and on the embeddings.", minimum=0, below=1
    )
    norm_first: bool = setting(False, "Normalise before each sub-layer (pre-norm), not after.")
    norm: str = setting(
        "layer", "LayerNorm, or RMSNorm, which neither centres nor shifts.",
        choices=("layer", "rms"),
    )  # fmt: skip
    activation: str = setting(
        "relu",
        "Activation of the feed-forward networks. gelu_tanh is GELU's approximation by tanh.",
        choices=("relu", "gelu", "gelu_tanh", "swish"),
    )
    gated: bool = setting(
        False, "Multiply the feed-forward activation by a second projection, as in SwiGLU."
    )
    layer_norm_epsilon: float = setting(1e-6, "Added to the variance in LayerNorm.", above=0)
    max_length: int = setting(
        256, "Most pieces in a sentence, its end included, that is trained on or translated whole.",
        minimum=8,
    )  # fmt: skip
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
        free = ("dropout",) if self.positions == "learned" else ("dropout", "max_length")
        return {name: value for name, value in self.to_dict().items() if name not in free}

    @property
    def learned_positions(self) -> int | None:
        """How many there are; None if positions are computed, and so never run out."""
        return self.max_length if self.positions == "learned" else None

    @property
    def longest_output(self) -> int | None:
        """The most pieces that the decoder has positions for, after its start; None for any."""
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
        """The paper's base model: 63 million parameters at 37,000 pieces."""
        return cls.from_dict(changes)

    @classmethod
    def big(cls, **changes: Any) -> Self:
        """The paper's big model: 214 million parameters at 37,000 pieces."""
        shape = {"d_model": 1024, "d_ff": 4096, "num_heads": 16, "dropout": 0.3}
        return cls.from_dict(shape | changes)

    @classmethod
    def tiny(cls, **changes: Any) -> Self:
        """A pre-norm model that learns a small corpus in minutes on a CPU."""
        layers = {"num_encoder_layers": 3, "num_decoder_layers": 3, "norm_first": True}
        shape = {"vocab_size": 4000, "d_model": 128, "d_ff": 256, "num_heads": 4}
        return cls.from_dict(layers | shape | changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingConfig(Settings):
    """How a run trains. The defaults are the paper's, for the base model."""

    train_steps: int = setting(100_000, "Updates to train for.", minimum=1, heading="Training")
    train_minutes: float | None = setting(
        None, "Minutes of training steps, instead of train_steps.", above=0
    )
    batch_tokens: int = setting(25_000, "Target tokens of one update, over all devices.", minimum=1)
    device_tokens: int | None = setting(
        None,
        "Most tokens that a device takes at once; accumulation makes up the rest. By default 8192.",
        minimum=1,
    )
    label_smoothing: float = setting(
        0.1, "Share of each target spread over the vocabulary.", minimum=0, below=1
    )
    subword_dropout: float = setting(
        0.0, "Share of the training pieces that are cut in two, others in each pass.",
        minimum=0, below=1,
    )  # fmt: skip
    augment: bool = setting(
        False,
        "Add a tenth more pairs: in capitals, without the final stop, with other numbers, and with "
        "names and placeholders to copy.",
    )
    lora_rank: int | None = setting(
        None, "Freeze init_from's weights, and learn a change of this rank to each matrix (LoRA).",
        minimum=1, maximum=4096,
    )  # fmt: skip
    optimizer: str = setting(
        "adam",
        "The paper's Adam, or Muon for the layers' matrices, which learns more from each update.",
        choices=("adam", "muon"),
    )
    learning_rate: float | None = setting(
        None, "The rate at the end of warm-up; by default (d_model * warmup_steps) ** -0.5.",
        above=0,
    )  # fmt: skip
    warmup_steps: int = setting(4000, "Updates over which the rate rises from zero.", minimum=1)
    decay: str = setting(
        "auto",
        "After warm-up the rate falls as the paper's inverse square root, or holds for half the "
        "budget and then falls linearly to zero. auto is linear under train_minutes.",
        choices=("auto", "inverse_sqrt", "linear"),
    )
    weight_decay: float = setting(0.0, "Decoupled weight decay on the matrices.", minimum=0)
    clip_norm: float | None = setting(None, "Largest norm of an update's gradient.", above=0)
    seed: int = setting(
        1, "Decides the first weights, the order of data and dropout.", minimum=0, below=2**31
    )
    strategy: str = setting(
        "auto",
        "How to use devices. auto is tpu with --tpu, multi_worker with TF_CONFIG, else all GPUs.",
        choices=("auto", "mirrored", "multi_worker", "tpu"),
        heading="Devices",
    )
    cpu_replicas: int | None = setting(
        None, "Train on this many logical CPUs, to try distribution without GPUs.", minimum=1
    )
    cpu_lanes: int | None = setting(
        None,
        "Share each batch's rows among this many cores, with one thread for each op. By default, "
        "among all cores of a CPU that has at most four.",
        minimum=1,
    )
    tpu: str | None = setting(None, "The TPU's name; local on a TPU VM.")
    jit_compile: str = setting(
        "auto",
        "What XLA compiles. auto is the whole step on GPUs and TPUs, and off on CPUs.",
        choices=("auto", "off", "attention", "step"),
    )
    steps_per_execution: int = setting(
        1, "Most updates that one call from Python makes; raise it if the host is slow.", minimum=1
    )
    precision: str = setting(
        "auto",
        "The type of matrix products. auto is float32 on a CPU, else the device's fastest.",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    log_steps: int = setting(
        100,
        "Updates between lines of metrics.jsonl.",
        minimum=1,
        heading="Logs, checkpoints and validation",
    )
    checkpoint_steps: int = setting(
        1500, "Updates between checkpoints, each of which is validated.", minimum=1
    )
    average_checkpoints: int = setting(5, "Last checkpoints to keep and average.", minimum=1)
    early_stopping: int | None = setting(
        None, "Stop after this many validations in a row without a better BLEU.", minimum=1
    )
    trial: bool | None = setting(
        None, "First try each shape of batch, validation and export. By default long runs do."
    )
    profile_steps: str | None = setting(
        None, "FIRST,LAST: trace these updates into the run's logs, for TensorBoard's profiler."
    )
    paper_bleu: bool = setting(False, "Also score the test set as the paper does.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.strategy == "tpu" and not self.tpu:
            raise UserError("strategy=tpu needs the TPU's name: --tpu=local on a TPU VM.")
        if self.tpu and (self.cpu_replicas or self.strategy not in ("auto", "tpu")):
            raise UserError("tpu goes neither with cpu_replicas nor with another strategy.")
        if (self.cpu_lanes or 1) > 1 and (
            self.tpu or (self.cpu_replicas or 1) > 1 or self.jit_compile not in ("auto", "off")
        ):
            raise UserError("cpu_lanes is for one CPU device without XLA; leave it out.")
        if self.profile_steps is not None and not self.profiled:
            raise UserError(
                "profile_steps must be a first and a last step, counted from 1, such as 20,25; "
                f"not {self.profile_steps!r}."
            )

    def tokens_at_once(self, replicas: int) -> int | None:
        """The cap on what a device takes at once, if it needs one."""
        is_large = self.batch_tokens > _MOST_AT_ONCE * replicas
        return self.device_tokens or (_MOST_AT_ONCE if is_large else None)

    @property
    def profiled(self) -> range:
        """The steps that `profile_steps` names."""
        found = re.fullmatch(r" *([1-9]\d{0,17}) *, *(\d{1,18}) *", self.profile_steps or "")
        return range(int(found[1]), int(found[2]) + 1) if found else range(0)

    @property
    def is_long(self) -> bool:
        """Whether the run takes half an hour or more, or would on a CPU."""
        if self.train_minutes:
            return self.train_minutes >= 30
        return self.train_steps * self.batch_tokens >= 20_000_000


# The fields of `DecodingConfig` that an export stores, and that a SavedModel has built in.
SEARCH_OPTIONS = (
    "beam_size",
    "length_penalty",
    "beam_style",
    "extra_length",
    "no_repeat_ngram_size",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecodingConfig(Settings):
    """How a translation is searched for. The defaults are the paper's."""

    beam_size: int = setting(
        4,
        "Hypotheses kept at each step; 1 is greedy search.",
        minimum=1,
        maximum=1000,
        heading="The search",
    )
    length_penalty: float = setting(
        0.6, "The exponent in the length penalty ((5 + length) / 6) ** exponent.",
        minimum=0, maximum=10,
    )  # fmt: skip
    beam_style: str = setting(
        "paper",
        "marian is how transformers searches with OPUS-MT models: the length penalty is "
        "length ** exponent, and a search goes on while it may still displace a finished one.",
        choices=("paper", "marian"),
    )
    extra_length: int = setting(
        50,
        "An output has at most this many pieces more than its source.",
        minimum=0,
        maximum=10_000,
    )
    n_best: int = setting(
        1, "Translations to give for each sentence, best first.", minimum=1, maximum=10_000
    )
    no_repeat_ngram_size: int = setting(
        0, "No run of this many pieces occurs twice in an output; 0 allows any.",
        minimum=0, maximum=1000,
    )  # fmt: skip
    top_k: int | None = setting(
        None, "Sample among the k likeliest pieces.", minimum=1, heading="Sampling"
    )
    top_p: float | None = setting(
        None, "Sample among the likeliest pieces that hold this probability.", above=0, maximum=1
    )
    temperature: float = setting(1.0, "Divides the logits when sampling.", above=0)
    seed: int | None = setting(None, "Makes sampling repeatable.", minimum=0, below=2**31)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.samples and self.n_best > self.beam_size:
            raise UserError(
                f"n_best ({self.n_best}) cannot exceed beam_size ({self.beam_size}); "
                "raise beam_size."
            )
        if not self.samples and self.temperature != 1:
            raise UserError("temperature applies to sampling only; give top_k or top_p too.")

    @property
    def samples(self) -> bool:
        """Whether translations are drawn at random instead of searched for."""
        return self.top_k is not None or self.top_p is not None
