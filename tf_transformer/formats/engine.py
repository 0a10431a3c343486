"""What every thing that can translate has in common."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_transformer.config import DecodingConfig, TransformerConfig
from tf_transformer.model_directory import Description, Languages
from tf_transformer.text.vocabulary import Vocabulary


class Hypothesis(NamedTuple):
    """One translation of one sentence."""

    text: str
    score: float  # Log-probability, end of sentence included, over the length penalty.
    truncated: bool  # The output hit its cap.


class Engine(abc.ABC):
    """Translates one batch of clean sentences. `Translator` does everything else.

    No sentence is blank, and each has at most `config.max_length - 1` pieces. An engine raises
    `UserError` for an option that it lacks; it never ignores one.
    """

    config: TransformerConfig
    vocabulary: Vocabulary
    languages: Languages = Languages()
    decoding: DecodingConfig = DecodingConfig()  # What is used where the caller does not say.
    card = b""

    def adopt(self, description: Description) -> None:
        """Takes the attributes above from a stored model's description."""
        self.config, self.vocabulary = description.config, description.vocabulary
        self.languages, self.decoding = description.languages, description.decoding
        self.card = description.card

    @property
    def description(self) -> Description:
        return Description(
            self.config, self.vocabulary, self.languages, self.decoding, card=self.card
        )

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

    @abc.abstractmethod
    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        """The log-probability of each target, its end included, given its source."""
