"""Scoring a model while it trains, and keeping the best one."""

import dataclasses
import logging
import math
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from tf_transformer.decoding.searcher import CannotCompile
from tf_transformer.engines import bare
from tf_transformer.engines.engine import Engine
from tf_transformer.engines.model import ModelEngine
from tf_transformer.errors import UserError
from tf_transformer.evaluation import scores
from tf_transformer.model import copies, storage
from tf_transformer.stored.model_directory import WEIGHTS, Description, Languages
from tf_transformer.text.pairs import Pair
from tf_transformer.training import older_runs
from tf_transformer.training.text import Sets, flattened

logger = logging.getLogger(__name__)

BATCH_SIZE = 256  # Sentences. Larger batches need fewer ops, and `bare` bounds their memory.
_SETTINGS = ("config", "languages", "decoding")


class Validation(NamedTuple):
    bleu: float  # The mean of the directions'.
    loss: float  # For each target token, without smoothing: the logarithm of the perplexity.
    directions: dict[str, float] | None = None  # The BLEU of each, if there are several.

    def to_dict(self) -> dict[str, Any]:
        """As it is stored with the model."""
        several = {"directions": self.directions} if self.directions else {}
        return {"bleu": self.bleu, "loss": self.loss, **several, "protect": False}

    def to_metrics(self) -> dict[str, float]:
        each = {f"bleu_{name}": bleu for name, bleu in (self.directions or {}).items()}
        return {"bleu": self.bleu, "validation_loss": self.loss, **each}

    @classmethod
    def from_metrics(cls, record: dict[str, Any]) -> "Validation":
        each = {name[5:]: bleu for name, bleu in record.items() if name.startswith("bleu_")}
        return cls(record["bleu"], record["validation_loss"], each)


class Outputs(NamedTuple):
    """What the model made of some sets of pairs. Scoring it needs no device."""

    sets: Sets
    translations: dict[Languages, list[str]]
    loss: float

    def score(self) -> Validation:
        each = {
            name_of(way): scores.bleu(
                self.translations[way], [target for _, target in pairs], target_lang=way.target
            )
            for way, pairs in self.sets.items()
        }
        directions = each if len(each) > 1 else None
        return Validation(statistics.fmean(each.values()), self.loss, directions)


def translate_bare(engine: Engine, pairs: Sequence[Pair], **decoding_options: Any) -> list[str]:
    """The model's own translations of the sources: whole lines, no protection and no warnings."""
    decoding = engine.decoding.replace(**decoding_options)
    return bare.translate(engine, [source for source, _ in pairs], decoding, BATCH_SIZE)


def name_of(direction: Languages) -> str:
    return "-".join(map(str, direction))


class Validator:
    """Works on a float32 copy on one device, so that it is the same under every strategy.

    With CPU lanes each op has one thread, so as many `threads` then share the sentences. A run
    searches the same batches many times, so with `compiles` XLA compiles each shape at once.
    """

    def __init__(
        self,
        description: Description,
        sets: Sets,
        model_directory: Path,
        threads: int = 1,
        compiles: bool = False,
    ) -> None:
        self.sets, self._description, self._directory = sets, description, model_directory
        model = copies.new_model(description.config, description.subclass)
        model.card = description.card
        self.engine = ModelEngine(
            model, description.vocabulary, description.decoding, description.languages
        )
        self.engine.jit_compile = "on" if compiles else "off"
        self.model = self.engine.model
        self.kept: dict[str, Any] = {}  # The steps and scores of the model in the directory.
        self.threads, self._compiles, self.is_warm = threads, compiles, False
        tokens = sum(len(description.vocabulary.encode(source)) for source, _ in flattened(sets))
        self.searched_tokens = tokens * description.decoding.beam_size

    def warm_up(self) -> Outputs | None:
        """Traces and compiles, once. XLA has to see every batch, and the outputs are returned."""
        was_warm, self.is_warm = self.is_warm, True
        if not was_warm and self._compiles:
            return self.run_model(self.sets)
        if not was_warm:
            translate_bare(self.engine, [("a", "a")])
            self._log_probabilities([("a", "a")])
        return None

    def translate(self, pairs: Sequence[Pair]) -> list[str]:
        try:
            return self._in_threads(lambda share: translate_bare(self.engine, share), pairs)
        except CannotCompile as error:
            logger.warning(f"{error.reason} The run's searches go on uncompiled.")
            self.engine.jit_compile = "off"
            return self.translate(pairs)

    def run_model(self, sets: Sets) -> Outputs:
        """The part of a validation that needs the device."""
        pairs, encode = flattened(sets), self.engine.vocabulary.encode
        found = zip(pairs, self._in_threads(self._log_probabilities, pairs), strict=True)
        scored = [(target, score) for (_, target), score in found if score is not None]
        if not scored:
            limit = self.engine.config.max_length
            raise UserError(f"No validation pair has text of under {limit} tokens on both sides.")
        tokens = sum(len(encode(target, target=True)) + 1 for target, _ in scored)
        translations = {way: self.translate(pairs) for way, pairs in sets.items()}
        return Outputs(sets, translations, -sum(score for _, score in scored) / tokens)

    def validate(self) -> Validation:
        return (self.warm_up() or self.run_model(self.sets)).score()

    def keep_if_best(self, steps: Sequence[int], result: Validation) -> None:
        """Saves the copy, which holds the mean of `steps`, if its `result` is the best yet.

        The score is written with the model, so the two agree whenever the run is killed.
        """
        kept = self.kept
        if not kept or (result.bleu, -result.loss) > (kept["bleu"], -kept["loss"]):
            training = {"steps": list(steps), **result.to_dict()}
            description = dataclasses.replace(self._description, training=training)
            storage.save_model(self.model, description, self._directory, replace=True)
            self.kept = training

    def resume(self) -> None:
        """Takes the kept model's score, or scores it again if it was scored in another way."""
        try:
            stored = Description.read(self._directory)
        except UserError as error:
            logger.warning(f"The run's model will be written anew: {error}")
            return
        # The user may have written a card.
        self.engine.card = self.model.card = stored.card or self.engine.card
        self._description = dataclasses.replace(self._description, card=self.engine.card)
        ours = self.engine.description
        is_same = all(getattr(stored, name) == getattr(ours, name) for name in _SETTINGS)
        if is_same and older_runs.was_scored_bare(stored.training):
            self.kept = stored.training
        elif stored.training:
            self.model.load_weights(self._directory / WEIGHTS)
            self.keep_if_best(stored.training["steps"], self.validate())

    def _log_probabilities(self, pairs: Sequence[Pair]) -> list[float | None]:
        return bare.score(self.engine, pairs)

    def _in_threads(
        self, work: Callable[[Sequence[Pair]], list[Any]], pairs: Sequence[Pair]
    ) -> list[Any]:
        """`work`'s result for each pair. Shares are bounded, since Ctrl-C has to wait for one."""
        if self.threads == 1:
            return work(pairs)
        count = self.threads * math.ceil(len(pairs) / (self.threads * 2 * BATCH_SIZE))
        results: list[Any] = [None] * len(pairs)
        with ThreadPoolExecutor(self.threads) as threads:
            shares = threads.map(work, [pairs[first::count] for first in range(count)])
            for first, share in enumerate(shares):
                results[first::count] = share
        return results
