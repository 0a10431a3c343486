"""The settings of a run."""

import dataclasses
import re

from tf_transformer.errors import UserError
from tf_transformer.settings import Settings, setting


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
    steps_per_execution: int | None = setting(
        None,
        "The most steps in one call from Python. The default, auto, is 10 on GPUs and TPUs, and 1 "
        "on a CPU. The updates are the same.",
        minimum=1,
        auto=True,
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
        "The number of steps between checkpoints. Each is validated, unless that would be more "
        "than a tenth of the run's work.",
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
    export: bool = setting(True, "End by exporting the model as a SavedModel.")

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
