"""Runs a Keras model's search: usually as one graph for all shapes, and else compiled by XLA.

XLA makes a program for each shape, which takes seconds. So its batches are padded to a few shapes.
"""

import collections
import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_transformer.backend.devices import warn_of_new_gpus
from tf_transformer.backend.graphs import traced
from tf_transformer.backend.keras_internals import layers_in
from tf_transformer.backend.passes import forward_pass
from tf_transformer.config import DecodingConfig
from tf_transformer.decoding.beam_search import Hypotheses
from tf_transformer.decoding.sampling import new_sampler, sample
from tf_transformer.decoding.search import search
from tf_transformer.errors import UserError
from tf_transformer.model.transformer import Transformer

logger = logging.getLogger(__name__)

_SHORTEST = 64  # Padded lengths are this, times a power of 4.
_ROWS = (1, 8, 64, 128, 256, 512, 1024)
# An estimate for a GPU: compiling takes about 10 s, and saves about 10 ms of launches in each step.
_STEPS_THAT_REPAY_COMPILING = 1000


class CannotCompile(UserError):
    """XLA lacks one of the search's ops, or the memory for it."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason} Use jit_compile=off.")
        self.reason = reason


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


def padded_length(length: int, max_length: int) -> int:
    """The length of the program that takes sources of `length` ids."""
    padded = _SHORTEST
    while padded < length:
        padded *= 4
    return max(length, min(padded, max_length))


class Searcher:
    """One model's search with one set of options, as a graph and as XLA programs.

    `jit_compile` is "on", "off" or "auto", which compiles a shape once the sentences of that
    shape, earlier and present, would have repaid it.
    """

    def __init__(self, model: Transformer, decoding: DecodingConfig, jit_compile: str) -> None:
        warn_of_new_gpus()
        self._config, self._jit_compile = model.config, jit_compile
        self._beam_size = decoding.beam_size
        self._steps: collections.Counter[tuple[Shape, int]] = collections.Counter()
        sampler = new_sampler(decoding, model.config.vocab_size) if decoding.samples else None

        def find(
            source_ids: tf.Tensor, n_best: tf.Tensor, seed: tf.Tensor, beam_size: Any = None
        ) -> tuple[Hypotheses, tf.Tensor]:
            with _matrices_cast_once(model), forward_pass(quantizable=False):
                if sampler is None:
                    return search(model, source_ids, decoding, n_best, beam_size)
                return sample(model, source_ids, decoding, sampler, seed)

        any_shape = [tf.TensorSpec([None, None], tf.int32), *[tf.TensorSpec([], tf.int32)] * 2]
        self.graph = traced(lambda *inputs: find(*inputs), input_signature=any_shape)
        # One more graph serves all other beam sizes.
        self.any_beam = traced(find, input_signature=[*any_shape, any_shape[-1]])
        self.programs = traced(find, jit_compile=True)

    def __call__(
        self,
        batches: Sequence[np.ndarray],
        n_best: int,
        seed: int,
        room: Callable[[int], int] = lambda length: _ROWS[-1],
        beam_size: int | None = None,
    ) -> Iterator[list[Found]]:
        """Searches batches of padded ids. `room` gives the most rows for a padded length.

        A beam search takes any `n_best` and `beam_size`. Sampling takes only its options' own.
        """
        beam = beam_size or self._beam_size
        shapes = [self.padded_shape(len(batch), batch.shape[1], room) for batch in batches]
        for batch, shape in zip(batches, shapes, strict=True):
            self._steps[shape, beam] += batch.shape[1]  # About a step for each piece.
        for number, (batch, shape) in enumerate(zip(batches, shapes, strict=True)):
            if not len(batch):
                yield []
                continue
            options = tf.constant(n_best), tf.constant((seed + number) % 2**31)
            found = self._compiled(batch, shape, beam, *options)
            if not found and beam != self._beam_size:
                found = self.any_beam(tf.constant(batch), *options, tf.constant(beam))
            hypotheses, caps = found or self.graph(tf.constant(batch), *options)  # The usual case.
            fields = [field.numpy()[:, :n_best].copy() for field in hypotheses]
            yield list(map(Found, *fields, caps.numpy()[: len(batch)]))

    def padded_shape(
        self, rows: int, length: int, room: Callable[[int], int] = lambda length: _ROWS[-1]
    ) -> Shape:
        """Batches of up to 64 sentences of up to 256 pieces come to at most six shapes."""
        length = padded_length(length, self._config.max_length)
        rounded = next((n for n in _ROWS if n >= rows), rows)
        return Shape(max(rows, min(rounded, room(length))), length)

    def _compiled(self, batch: np.ndarray, shape: Shape, beam: int, *options: tf.Tensor) -> Any:
        """The result of the program for `shape`, or None if that is not to be compiled."""
        repaid = self._steps[shape, beam] >= _STEPS_THAT_REPAY_COMPILING
        if self._jit_compile == "off" or (self._jit_compile == "auto" and not repaid):
            return None
        source_ids = np.full(shape, self._config.pad_id, np.int32)
        # Spare rows repeat the sentences, so that they are done as soon as those are.
        source_ids[:, : batch.shape[1]] = np.resize(batch, (shape.rows, batch.shape[1]))
        try:
            return self.programs(tf.constant(source_ids), *options, beam)
        except tf.errors.OpError as error:
            reason = f"XLA could not run the search ({error.message.strip().splitlines()[0]})."
            if self._jit_compile == "on":
                raise CannotCompile(reason) from error
            logger.warning(f"{reason} It goes on uncompiled.")
            self._jit_compile = "off"
            return None


def _matrices_cast_once(model: Transformer) -> contextlib.AbstractContextManager[Any]:
    """Within this, a model in mixed precision finds its matrices in half precision already.

    Its layers would cast them at every step, and XLA does not move that out of the loop.
    """
    scope = keras.StatelessScope()
    for member in getattr(model, "models", [model]):  # An ensemble has several.
        denses = [one for one in layers_in(member) if isinstance(one, keras.layers.Dense)]
        denses = [one for one in denses if one.quantization_mode != "int4"]  # Those are packed.
        for layer in (member.embedding, *denses):
            for weight in layer.weights:
                if weight.ndim == 2 and weight.dtype != layer.compute_dtype:
                    scope.add_update((weight, tf.cast(weight.value, layer.compute_dtype)))
    return scope if scope.state_mapping else contextlib.nullcontext()
