"""Scoring a model while it trains, and keeping the best one."""

import dataclasses
import logging
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tf_transformer.errors import UserError
from tf_transformer.evaluation import scores
from tf_transformer.formats.model import ModelEngine
from tf_transformer.model import copies, storage
from tf_transformer.model_directory import WEIGHTS, Description, Languages
from tf_transformer.text.pairs import Pair
from tf_transformer.training.text import Sets, flattened
from tf_transformer.translator import Translator

logger = logging.getLogger(__name__)

_SETTINGS = ("config", "languages", "decoding")


class Validation(NamedTuple):
    bleu: float
    loss: float  # For each target piece, without smoothing: the logarithm of the perplexity.


def translate_quietly(translator: Translator, pairs: Sequence[Pair], **options: Any) -> list[str]:
    """A model that is still learning often runs into its cap, which is no news."""
    translator_log = logging.getLogger(Translator.__module__)
    translator_log.disabled = True
    try:
        return translator.translate([pair[0] for pair in pairs], split_sentences=False, **options)
    finally:
        translator_log.disabled = False


def name_of(direction: Languages) -> str:
    return "-".join(map(str, direction))


class Validator:
    """Works on a float32 copy on one device, so that it is the same under every strategy."""

    def __init__(self, description: Description, sets: Sets, model_directory: Path) -> None:
        self.sets, self._description = sets, description
        self.each_direction: dict[str, float] = {}  # The last BLEU of each, if there are several.
        model = copies.new_model(description.config, description.subclass)
        model.card = description.card
        self.engine = ModelEngine(
            model, description.vocabulary, description.decoding, description.languages
        )
        self.model = self.engine.model
        self._translator = Translator.from_engine(self.engine)
        self._directory = model_directory
        self.kept: dict[str, Any] = {}
        if model_directory.exists():
            self._take_over()

    def translate(self, pairs: Sequence[Pair]) -> list[str]:
        return translate_quietly(self._translator, pairs)

    def validate(self, sets: Sets) -> Validation:
        """BLEU is the mean of the directions'."""
        each = {
            name_of(way): scores.bleu(
                self.translate(pairs), [target for _, target in pairs], target_lang=way.target
            )
            for way, pairs in sets.items()
        }
        self.each_direction = each if len(each) > 1 else {}
        return Validation(statistics.fmean(each.values()), self._loss(flattened(sets)))

    def _loss(self, pairs: Sequence[Pair]) -> float:
        vocabulary, limit = self.engine.vocabulary, self.engine.config.max_length
        lengths = [
            (len(vocabulary.encode(source)), len(vocabulary.encode(target, target=True)))
            for source, target in pairs
        ]
        fitting = [
            index for index, both in enumerate(lengths) if 0 < min(both) <= max(both) < limit
        ]
        if not fitting:
            raise UserError(f"No validation pair has text of under {limit} pieces on both sides.")
        sources, targets = zip(*(pairs[index] for index in fitting), strict=True)
        losses = [-(score or 0) for score in self._translator.score(sources, targets)]
        mean_length = statistics.fmean(lengths[index][1] + 1 for index in fitting)
        return statistics.fmean(losses) / mean_length

    def validate_and_keep(self, steps: Sequence[int]) -> Validation:
        """Scores the copy, which holds the mean of `steps`, and keeps it if it is the best yet.

        The score is written with the model, so the two agree whenever the run is killed.
        """
        result = self.validate(self.sets)
        kept = self.kept
        if not kept or (result.bleu, -result.loss) > (kept["bleu"], -kept["loss"]):
            training: dict[str, Any] = {"steps": list(steps), **result._asdict()}
            if self.each_direction:
                training["directions"] = self.each_direction
            description = dataclasses.replace(self._description, training=training)
            storage.save_model(self.model, description, self._directory, replace=True)
            self.kept = training
        return result

    def _take_over(self) -> None:
        """Takes the kept model's score, or scores it again if the run's settings have changed."""
        try:
            stored = Description.read(self._directory)
        except UserError as error:
            logger.warning(f"The run's model will be written anew: {error}")
            return
        # The user may have written one.
        self.engine.card = self.model.card = stored.card or self.engine.card
        self._description = dataclasses.replace(self._description, card=self.engine.card)
        ours = self.engine.description
        if all(getattr(stored, name) == getattr(ours, name) for name in _SETTINGS):
            self.kept = stored.training
        elif stored.training:
            self.model.load_weights(self._directory / WEIGHTS)
            self.validate_and_keep(stored.training["steps"])
