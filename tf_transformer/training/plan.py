"""What a run is asked to do."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from tf_transformer import files
from tf_transformer.config import DecodingConfig, TrainingConfig, TransformerConfig
from tf_transformer.corpus import CleaningConfig, ReadingConfig
from tf_transformer.errors import UserError
from tf_transformer.evaluation.model_filter import FilterConfig
from tf_transformer.stored.model_directory import Description, Languages
from tf_transformer.text.vocabulary import Vocabulary
from tf_transformer.training.mixture import MixingConfig
from tf_transformer.training.run_directory import RunDirectory


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    model_dir: files.PathLike
    data: Sequence[str]
    eval_data: Sequence[str] = ()  # Without any, pairs are held out.
    test_data: Sequence[str] = ()
    vocabulary: Vocabulary | None = None  # Without one, it is learned.
    init_from: Path | None = None  # A model directory, whose vocabulary and shape are given too.
    model: TransformerConfig
    start: Description | None = None  # That of `init_from`.
    training: TrainingConfig
    decoding: DecodingConfig = DecodingConfig()
    cleaning: CleaningConfig = CleaningConfig()
    filtering: FilterConfig = FilterConfig()
    reading: ReadingConfig = ReadingConfig()
    mixing: MixingConfig = MixingConfig()
    flagfile: str = ""  # The flags that ask for this plan.

    def __post_init__(self) -> None:
        if self.training.lora_rank and not self.init_from:
            raise UserError("--lora_rank adapts a trained model; name one with --init_from.")
        self.mixing.weights(len(self.data))
        for flag in ("data", "eval_data", "test_data"):
            self.mixing.directions(flag, len(list(filter(None, getattr(self, flag)))))

    @property
    def run(self) -> RunDirectory:
        return RunDirectory(self.model_dir)

    @property
    def languages(self) -> Languages:
        return Languages(self.reading.source_lang, self.reading.target_lang)
