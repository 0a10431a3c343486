"""When a search is compiled by XLA, and for which shapes.

XLA makes a program for each shape, which takes seconds. So batches are padded to a few shapes.
"""

import collections
import contextlib
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_transformer.backend.graphs import traced
from tf_transformer.backend.keras_internals import layers_in
from tf_transformer.config import DecodingConfig
from tf_transformer.decoding.beam_search import Hypotheses
from tf_transformer.decoding.sampling import new_sampler, sample
from tf_transformer.decoding.search import search
from tf_transformer.errors import UserError
from tf_transformer.model.transformer import Transformer

logger = logging.getLogger(__name__)

_SHORTEST = 64  # Padded lengths are this, times a power of 4.
_ROWS = (1, 8, 64, 128, 256, 512, 1024)
_MOST_CACHE_BYTES = 1.5 * 2**30  # A program whose cache would be larger gets fewer rows.
# An estimate for a GPU: compiling takes about 10 s, and saves about 10 ms of launches in each step.
_STEPS_THAT_REPAY_COMPILING = 1000


class Found(NamedTuple):
    """One sentence's `Hypotheses`, and the most pieces that they were allowed."""

    ids: np.ndarray
    lengths: np.ndarray
    scores: np.ndarray
    cap: int


class Shape(NamedTuple):
    rows: int
    length: int


def choose_xla(wanted: str, decoding: DecodingConfig) -> str:
    """Turns "auto" into "off" where it should never compile.

    On a CPU, the padding and the sentences that are done cost more than XLA saves. And XLA draws
    other random numbers, so a seed would stop repeating its samples once the search was compiled.
    """
    is_seeded = decoding.samples and decoding.seed is not None
    never = is_seeded or not tf.config.get_visible_devices("GPU")
    return "off" if wanted == "auto" and never else wanted


class Searcher:
    """One model's search with one set of options, as a graph and as XLA programs.

    `jit_compile` is "on", "off" or "auto", which compiles a shape once the sentences of that
    shape, earlier and present, would have repaid it.
    """

    def __init__(self, model: Transformer, decoding: DecodingConfig, jit_compile: str) -> None:
        self._config, self._decoding, self._jit_compile = model.config, decoding, jit_compile
        self._steps: collections.Counter[Shape] = collections.Counter()
        sampler = new_sampler(decoding, model.config.vocab_size) if decoding.samples else None

        def find(
            source_ids: tf.Tensor, n_best: tf.Tensor, seed: tf.Tensor
        ) -> tuple[Hypotheses, tf.Tensor]:
            with _matrices_cast_once(model):
                if sampler is None:
                    return search(model, source_ids, decoding, n_best)
                return sample(model, source_ids, decoding, sampler, seed)

        any_shape = [tf.TensorSpec([None, None], tf.int32), *[tf.TensorSpec([], tf.int32)] * 2]
        self.graph = traced(find, input_signature=any_shape)
        self.programs = traced(find, jit_compile=True)

    def __call__(self, batches: Sequence[np.ndarray], n_best: int, seed: int) -> list[list[Found]]:
        """Searches batches of padded ids. Compiled programs take their sentences regrouped.

        A beam search takes any `n_best` without a new graph. Sampling takes only its options' own.
        """
        sources = [row[row != self._config.pad_id] for batch in batches for row in batch]
        found: dict[int, Found] = {}

        def run(function: Callable[..., Any], indices: Sequence[int], shape: Shape) -> None:
            source_ids = np.full(shape, self._config.pad_id, np.int32)
            # Spare rows repeat the sentences, so that they are done as soon as those are.
            for row, index in zip(source_ids, itertools.cycle(indices)):
                row[: len(sources[index])] = sources[index]
            own_seed = tf.constant((seed + indices[0]) % 2**31)
            hypotheses, caps = function(tf.constant(source_ids), tf.constant(n_best), own_seed)
            wanted = [field.numpy()[:, :n_best].copy() for field in hypotheses]
            found.update(zip(indices, map(Found, *wanted, caps.numpy()), strict=False))

        try:
            for indices, shape in self._to_compile(sources, max(map(len, batches), default=0)):
                run(self.programs, indices, shape)
        except tf.errors.OpError as error:  # An op that XLA lacks, or too little memory.
            reason = f"XLA could not run the search ({error.message.strip().splitlines()[0]})."
            if self._jit_compile == "on":
                raise UserError(f"{reason} Use jit_compile=off.") from error
            logger.warning(f"{reason} It goes on uncompiled.")
            self._jit_compile = "off"

        ends = itertools.accumulate(map(len, batches), initial=0)
        places = list(itertools.starmap(range, itertools.pairwise(ends)))
        for batch, place in zip(batches, places, strict=True):
            if left := [index for index in place if index not in found]:
                run(self.graph, left, Shape(len(left), batch.shape[1]))
        return [[found[index] for index in place] for place in places]

    def padded_shape(self, rows: int, length: int) -> Shape:
        """Batches of up to 64 sentences of up to 256 pieces come to at most six shapes."""
        config, decoding, padded = self._config, self._decoding, self._padded_length(length)
        hypotheses = decoding.n_best if decoding.samples else decoding.beam_size
        entries = (padded + decoding.extra_length) * hypotheses
        cache_bytes = entries * config.num_decoder_layers * 2 * config.d_model * tf.float32.size
        fitting = [n for n in _ROWS if n == 1 or n * cache_bytes <= _MOST_CACHE_BYTES]
        return Shape(next((n for n in fitting if n >= rows), fitting[-1]), padded)

    def _padded_length(self, length: int) -> int:
        padded = _SHORTEST
        while padded < length:
            padded *= 4
        return max(length, min(padded, self._config.max_length))

    def _to_compile(
        self, sources: Sequence[np.ndarray], batch_size: int
    ) -> Iterator[tuple[list[int], Shape]]:
        """The indices of the sources for each call of a compiled program, with its shape."""
        if self._jit_compile == "off":
            return
        lengths = [len(source) for source in sources]
        longest_first = sorted(range(len(sources)), key=lambda index: -lengths[index])
        groups = itertools.groupby(longest_first, lambda index: self._padded_length(lengths[index]))
        for length, group in groups:
            indices = list(group)
            shape = self.padded_shape(min(len(indices), batch_size), length)
            calls = [indices[at : at + shape.rows] for at in range(0, len(indices), shape.rows)]
            # A call takes about as many steps as its longest source has pieces.
            self._steps[shape] += sum(lengths[call[0]] for call in calls)
            if self._jit_compile == "on" or self._steps[shape] >= _STEPS_THAT_REPAY_COMPILING:
                yield from ((call, shape) for call in calls)


def _matrices_cast_once(model: Transformer) -> contextlib.AbstractContextManager[Any]:
    """Within this, a model in mixed precision finds its matrices in half precision already.

    Its layers would cast them at every step, and XLA does not move that out of the loop.
    """
    scope = keras.StatelessScope()
    for member in getattr(model, "models", [model]):  # An ensemble has several.
        denses = [one for one in layers_in(member) if isinstance(one, keras.layers.Dense)]
        for layer in (member.embedding, *denses):
            for weight in layer.weights:
                if weight.ndim == 2 and weight.dtype != layer.compute_dtype:
                    scope.add_update((weight, tf.cast(weight.value, layer.compute_dtype)))
    return scope if scope.state_mapping else contextlib.nullcontext()
