"""Translating with the Keras model itself."""

import dataclasses
import functools
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tf_transformer import files
from tf_transformer.backend import forward_pass
from tf_transformer.config import DecodingConfig
from tf_transformer.decoding import alignment
from tf_transformer.decoding.beam_search import NEVER
from tf_transformer.decoding.calibration import calibrated
from tf_transformer.decoding.search import log_probabilities
from tf_transformer.decoding.searcher import Found, Searcher, choose_xla, padded_length
from tf_transformer.engines.batches import BATCH_SIZE, most_rows
from tf_transformer.engines.engine import Engine, EngineConfig, Hypothesis
from tf_transformer.errors import UserError
from tf_transformer.model import Transformer, copies, float16, storage
from tf_transformer.stored.model_directory import AlignmentSettings, Description, Languages
from tf_transformer.text.vocabulary import Vocabulary

_GRAPHS_KEPT = 4  # Each set of options has its own, of some 25 MB.
_FEW = 4  # Pairs. So many are aligned sooner without a graph than one is traced.
_IDS = tf.TensorSpec([None, None], tf.int32)


class ModelEngine(Engine):
    """Follows the model's weights, so it stays current while the model trains.

    `jit_compile` is that of `EngineConfig`. The search computes in the model's own precision.
    """

    def __init__(
        self,
        model: Transformer,
        vocabulary: Vocabulary,
        decoding: DecodingConfig | None = None,
        languages: Languages | None = None,
        *,
        jit_compile: str = "auto",
    ) -> None:
        self.jit_compile = EngineConfig(jit_compile=jit_compile).jit_compile
        vocabulary.check_fits(model.config)
        self.model = model
        languages, decoding = languages or self.languages, decoding or self.decoding
        self.adopt(Description(model.config, vocabulary, languages, decoding, card=model.card))
        self._num_weights = -1
        self._keep_graphs_current()

    def _keep_graphs_current(self) -> None:
        """`quantize` and `enable_lora` give the model weights that older graphs do not read."""
        model = self.model
        if self._num_weights == (count := len(model.weights)):
            return
        self._num_weights = count
        self._searchers = functools.lru_cache(_GRAPHS_KEPT)(functools.partial(Searcher, model))
        self._score = tf.function(
            functools.partial(log_probabilities, model), [_IDS, _IDS], autograph=False
        )
        self._aligners = functools.lru_cache(1)(functools.partial(_aligner, model))
        self._aligned = 0

    @classmethod
    def load(cls, directory: Path, options: EngineConfig) -> Self:
        in_half = options.precision in ("bfloat16", "float16")
        model, stored = storage.load_model(directory, may_be_quantized=not in_half)
        if in_half:
            model = _in_half_precision(model, stored, options.precision)
        settings = stored.vocabulary, stored.decoding, stored.languages
        engine = cls(model, *settings, jit_compile=options.jit_compile)
        engine.alignment = stored.alignment
        return engine

    def save(self, path: files.PathLike, float16: bool = False) -> None:
        copy, subclass = copies.storable(self.model)
        description = dataclasses.replace(self.description, subclass=subclass)
        description = description if self.alignment else calibrated(copy, description)
        storage.save_model(copy, description, path, float16=float16)

    def translate(
        self, sentences: Sequence[str], decoding: DecodingConfig
    ) -> list[list[Hypothesis]]:
        [found] = self.translate_batches([sentences], decoding)
        return found

    def translate_batches(
        self,
        batches: Sequence[Sequence[str]],
        decoding: DecodingConfig,
        batch_size: int = BATCH_SIZE,
    ) -> Iterator[list[list[Hypothesis]]]:
        seed = secrets.randbelow(2**31) if decoding.seed is None else decoding.seed

        def room(length: int) -> int:
            return most_rows(batch_size, self.search_memory(decoding, length - 1))

        ids = list(map(self.padded_ids, batches))  # `_hypotheses` makes text of ids again.
        for found in self.searcher(decoding)(ids, decoding.n_best, seed, room, decoding.beam_size):
            yield list(map(self._hypotheses, found))

    def search_memory(self, decoding: DecodingConfig, length: int) -> int:
        """A search that may be compiled needs room for its padding too."""
        if choose_xla(self.jit_compile, decoding) != "off":
            length = padded_length(length + 1, self.config.max_length) - 1
        return super().search_memory(decoding, length)

    def searcher(self, decoding: DecodingConfig) -> Searcher:
        """What holds the graphs for these options, whatever their beam size."""
        self._keep_graphs_current()
        # The default's is fetched first only so that the cache never drops it.
        for options in (self.decoding, decoding):
            free = {} if options.samples else {"n_best": 1, "beam_size": self.decoding.beam_size}
            traced = options.replace(seed=None, **free)
            searcher = self._searchers(traced, choose_xla(self.jit_compile, options))
        return searcher

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        self._keep_graphs_current()
        target_ids = self.padded_ids(targets, target=True)
        return self._score(self.padded_ids(sources), target_ids).numpy().tolist()

    def attention(self, sources: Sequence[str], targets: Sequence[str]) -> np.ndarray:
        ids = (
            tf.constant(self.padded_ids(sources)),
            tf.constant(self.padded_ids(targets, target=True)),
        )
        self._keep_graphs_current()
        aligner = self._aligners(self.alignment)
        self._aligned += len(sources)
        return (aligner if self._aligned > _FEW else aligner.python_function)(*ids).numpy()

    def _hypotheses(self, found: Found) -> list[Hypothesis]:
        ids, lengths, scores, cap = found
        return [
            Hypothesis(self.vocabulary.decode(pieces[:length]), float(score), bool(length >= cap))
            for pieces, length, score in zip(ids, lengths, scores, strict=True)
            if score > NEVER / 2
        ]


def _aligner(model: Transformer, settings: AlignmentSettings | None) -> Any:
    @forward_pass(quantizable=False)
    def attention(source_ids: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        return alignment.attention(model, source_ids, target_ids, settings)

    return tf.function(attention, [_IDS, _IDS], autograph=False)


def _in_half_precision(model: Transformer, stored: Description, precision: str) -> Transformer:
    """The weights stay in float32, so the model can still be saved or trained without loss."""
    if precision == "float16" and (reason := float16.overflow(model, stored.vocabulary)):
        raise UserError(f"The model overflows float16: {reason}. Use precision=bfloat16.")
    half = copies.new_model(stored.config, stored.subclass, f"mixed_{precision}")
    half.set_weights(model.get_weights())
    half.card = model.card
    return half
