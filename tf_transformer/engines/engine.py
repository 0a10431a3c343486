"""What every thing that can translate has in common."""

import abc
import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tf_transformer import runtime
from tf_transformer.config import DecodingConfig, TransformerConfig
from tf_transformer.engines import batches as batching
from tf_transformer.errors import UserError
from tf_transformer.settings import Settings, setting
from tf_transformer.stored.model_directory import AlignmentSettings, Description, Languages
from tf_transformer.text.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True, kw_only=True)
class EngineConfig(Settings):
    """How an engine computes. This suits a machine, so it is not stored with a model."""

    jit_compile: str = setting(
        "auto",
        "Whether XLA compiles the search of a Keras model. auto compiles on a GPU, once there is "
        "enough text to repay the wait.",
        choices=("auto", "off", "on"),
        heading="The device",
    )
    precision: str = setting(
        "auto",
        "The type of matrix products. auto is float32 for a Keras model, and an export's own type.",
        choices=("auto", "float32", "bfloat16", "float16"),
    )

    def refuse_unsupported(self, export: str, *precisions: str) -> None:
        """For an export, which is never compiled and computes in one of `precisions`."""
        for name, supported in (("jit_compile", ("off",)), ("precision", precisions)):
            if (value := getattr(self, name)) not in ("auto", *supported):
                raise UserError(
                    f"{export} cannot run with {name}={value}. Leave {name} out, or use the model "
                    "that it was exported from."
                )


class Hypothesis(NamedTuple):
    """One translation of one sentence."""

    text: str
    score: float  # Log-probability, end of sentence included, over the length penalty.
    truncated: bool  # The output hit its cap.


class Attended(Hypothesis):
    """A hypothesis from a search that gave its attention too, as `Engine.attention` would."""

    ids: Sequence[int]
    attention: np.ndarray


class Engine(abc.ABC):
    """Translates one batch of clean sentences. `bare.py` makes the batches.

    No sentence is blank, and each has at most `config.max_length - 1` pieces. An engine raises
    `UserError` for an option that it lacks; it never ignores one.
    """

    config: TransformerConfig
    vocabulary: Vocabulary
    languages: Languages = Languages()
    decoding: DecodingConfig = DecodingConfig()  # What is used where the caller does not say.
    card = b""
    alignment: AlignmentSettings | None = None

    def adopt(self, description: Description) -> None:
        """Takes the attributes above from a stored model's description."""
        self.config, self.vocabulary = description.config, description.vocabulary
        self.languages, self.decoding = description.languages, description.decoding
        self.card, self.alignment = description.card, description.alignment

    @property
    def description(self) -> Description:
        settings = self.config, self.vocabulary, self.languages, self.decoding
        return Description(*settings, card=self.card, alignment=self.alignment)

    def padded_ids(self, sentences: Sequence[str], *, target: bool = False) -> np.ndarray:
        """[batch, longest] ids, each sentence with its end."""
        end = [self.config.end_id]
        rows = [self.vocabulary.encode(text, target=target) + end for text in sentences]
        ids = np.full((len(rows), max(map(len, rows), default=1)), self.config.pad_id, np.int32)
        for padded, row in zip(ids, rows, strict=True):
            padded[: len(row)] = row
        return ids

    def output_caps(self, source_lengths: np.ndarray, decoding: DecodingConfig) -> np.ndarray:
        """The most pieces that each translation may have; neither side's end is counted."""
        return np.clip(source_lengths + decoding.extra_length, 0, self.config.longest_output)

    @abc.abstractmethod
    def translate(
        self, sentences: Sequence[str], decoding: DecodingConfig
    ) -> list[list[Hypothesis]]:
        """Up to `decoding.n_best` hypotheses for each sentence, best first."""

    def translate_batches(
        self,
        batches: Sequence[Sequence[str]],
        decoding: DecodingConfig,
        batch_size: int = batching.BATCH_SIZE,
    ) -> Iterable[list[list[Hypothesis]]]:
        """What `translate` gives for each batch.

        An engine overrides this if it gains from seeing all the work at once. If it adds rows to a
        batch, it stays within the user's `batch_size`.
        """
        return (self.translate(batch, decoding) for batch in batches)

    def search_memory(self, decoding: DecodingConfig, length: int) -> int:
        """The bytes that the search may take for a source of so many pieces."""
        return batching.search_memory(self.config, decoding, length)

    @abc.abstractmethod
    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        """The log-probability of each target, its end included, given its source."""

    def attention(self, sources: Sequence[str], targets: Sequence[str]) -> np.ndarray | None:
        """[batch, target pieces, source pieces], or None if this engine cannot align.

        The pieces are those of `padded_ids`, and more padding may follow. A row says how much its
        target piece attends to each source piece, and sums to at most 1.
        """
        return None


def refuse_sampling(export: str, decoding: DecodingConfig) -> None:
    if decoding.samples:
        raise UserError(
            f"{export} cannot sample; leave top_k and top_p out, or use the model directory."
        )


def count_threads(most: int | None = None) -> int:
    """As many as OMP_NUM_THREADS says, or else one for each core that this process may use."""
    chosen, cores = os.environ.get("OMP_NUM_THREADS", ""), runtime.cores()
    return max(1, int(chosen)) if chosen.isdecimal() else min(cores, most or cores)
