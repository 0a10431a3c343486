"""The settings of the model, of training and of decoding. Flags and saved JSON derive from them."""

import dataclasses
import re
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
        free = ("dropout",) if self.positions == "learned" else ("dropout", "max_length")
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingConfig(Settings):
    """How a run trains. The defaults are the paper's, for the base model."""

    train_steps: int = setting(
        100_000,
        "The number of steps to train for. Each is one update of the weights.",
        minimum=1,
        heading="Training",
    )
    train_minutes: float | None = setting(
        None,
        "Train for this many minutes instead of train_steps. Only the time in steps counts.",
        above=0,
    )
    batch_tokens: int = setting(
        25_000, "The number of target tokens in one update, over all devices together.", minimum=1
    )
    device_tokens: int | None = setting(
        None,
        "The most tokens that a device takes at once. Gradients accumulate over the rest of an "
        "update. The default, auto, is as many as fit in its memory, or what a resumed run had.",
        minimum=1,
        auto=True,
    )
    label_smoothing: float = setting(
        0.1,
        "The share of each target's probability that is spread over the vocabulary.",
        minimum=0,
        below=1,
    )
    subword_dropout: float = setting(
        0.0,
        "The probability of splitting a training token into two smaller ones, drawn anew in each "
        "epoch. It helps against overfitting a small corpus.",
        minimum=0,
        below=1,
    )
    augment: bool = setting(
        False,
        "Add about 4.5% more pairs, made from the corpus: in capitals, without the final full "
        "stop, with other numbers, and with names and placeholders to copy.",
    )
    add_characters: bool = setting(
        False,
        "Add the characters that the corpus has and the vocabulary of --init_from or --vocabulary "
        "lacks, so that the model can learn to read and write them.",
    )
    lora_rank: int | None = setting(
        None,
        "Fine-tune with LoRA: freeze the weights of --init_from, and learn a change of this rank "
        "to each matrix.",
        minimum=1,
        maximum=4096,
    )
    optimizer: str = setting(
        "adam",
        "adam is the paper's. muon uses Muon for the layers' matrices and Adam for the rest, and "
        "often needs fewer steps.",
        choices=("adam", "muon"),
    )
    learning_rate: float | None = setting(
        None,
        "The learning rate at the end of warm-up. The default is the paper's, (d_model * "
        "warmup_steps) ** -0.5.",
        above=0,
    )
    warmup_steps: int = setting(
        4000, "The number of steps over which the learning rate rises from zero.", minimum=1
    )
    decay: str = setting(
        "auto",
        "How the learning rate falls after warm-up. inverse_sqrt is the paper's. linear holds it "
        "for the first half of the run, and then takes it to zero. auto is linear with "
        "train_minutes, and otherwise inverse_sqrt.",
        choices=("auto", "inverse_sqrt", "linear"),
    )
    weight_decay: float = setting(
        0.0, "The weight decay on the layers' matrices, as in AdamW.", minimum=0
    )
    clip_norm: float | None = setting(
        None, "Clip the gradient of each update to this global norm.", above=0
    )
    seed: int = setting(
        1,
        "The seed of the first weights, the order of the data and the dropout masks.",
        minimum=0,
        below=2**31,
    )
    strategy: str = setting(
        "auto",
        "The tf.distribute strategy. auto is tpu with --tpu, multi_worker if TF_CONFIG is set, "
        "and otherwise uses all GPUs of this machine.",
        choices=("auto", "mirrored", "multi_worker", "tpu"),
        heading="Devices",
    )
    cpu_replicas: int | None = setting(
        None, "Train on this many logical CPUs, to try distribution without GPUs.", minimum=1
    )
    cpu_lanes: int | None = setting(
        None,
        "Split each batch among this many CPU cores, and give each op one thread. That is faster "
        "for small models. By default, a CPU with two to four cores uses them all in this way.",
        minimum=1,
    )
    tpu: str | None = setting(None, "The name of the TPU to train on. On a TPU VM it is local.")
    jit_compile: str = setting(
        "auto",
        "What XLA compiles. auto is the whole step on GPUs and TPUs, and nothing on a CPU.",
        choices=("auto", "off", "attention", "step"),
    )
    steps_per_execution: int = setting(
        1,
        "The most steps to launch in one call from Python. Raise it if the GPUs wait for the host.",
        minimum=1,
    )
    precision: str = setting(
        "auto",
        "The type in which matrices are multiplied. auto is float32 on a CPU, and otherwise the "
        "device's fastest type.",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    log_steps: int = setting(
        100,
        "The number of steps between lines of metrics.jsonl.",
        minimum=1,
        heading="Logs, checkpoints and validation",
    )
    checkpoint_steps: int = setting(
        1500,
        "The number of steps between checkpoints. Each is validated, unless that would take more "
        "than a tenth of the run.",
        minimum=1,
    )
    average_checkpoints: int = setting(
        5, "How many of the last checkpoints to keep and average.", minimum=1
    )
    early_stopping: int | None = setting(
        None, "Stop after this many validations in a row without a better BLEU.", minimum=1
    )
    trial: bool | None = setting(
        None,
        "Before training, try a step on each shape of batch, a validation and an export. By "
        "default, only runs of 30 minutes or 20 million tokens do.",
    )
    profile_steps: str | None = setting(
        None, "FIRST,LAST: profile these steps, for TensorBoard to show from the run's logs."
    )
    paper_bleu: bool = setting(False, "Also score the test set with the paper's tokenised BLEU.")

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
        "The number of hypotheses that the search keeps. 1 is greedy search.",
        minimum=1,
        maximum=1000,
        heading="The search",
    )
    length_penalty: float = setting(
        0.6,
        "The exponent in the length penalty, ((5 + length) / 6) ** exponent. A higher one favours "
        "longer translations.",
        minimum=0,
        maximum=10,
    )
    beam_style: str = setting(
        "paper",
        "paper is the paper's beam search. marian is that of transformers for OPUS-MT models: its "
        "length penalty is length ** exponent, and it goes on while a longer hypothesis may still "
        "win.",
        choices=("paper", "marian"),
    )
    extra_length: int = setting(
        50,
        "A translation may have this many tokens more than its source.",
        minimum=0,
        maximum=10_000,
    )
    n_best: int = setting(
        1,
        "The number of translations to give for each sentence, best first.",
        minimum=1,
        maximum=10_000,
    )
    no_repeat_ngram_size: int = setting(
        0,
        "Forbid a translation to repeat a sequence of this many tokens. 0 allows repeats.",
        minimum=0,
        maximum=1000,
    )
    top_k: int | None = setting(
        None,
        "Sample each token from the k most likely ones, instead of searching.",
        minimum=1,
        heading="Sampling",
    )
    top_p: float | None = setting(
        None,
        "Sample each token from the most likely ones whose probabilities add up to this.",
        above=0,
        maximum=1,
    )
    temperature: float = setting(
        1.0, "When sampling, divide the logits by this. Higher is more random.", above=0
    )
    seed: int | None = setting(
        None, "The seed for sampling, which makes it repeatable.", minimum=0, below=2**31
    )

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
