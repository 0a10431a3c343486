"""Dropout masks that depend only on the step, and differ between replicas.

A Keras layer keeps its seed in a variable. A strategy mirrors that variable, so every replica would
draw the same masks, and a checkpoint would have to store it.
"""

import itertools
from collections.abc import Iterable

import keras
import tensorflow as tf

from tf_transformer.backend.graphs import Tensor


class PassSeeds:
    """The seeds of one forward pass. `number` tells it from the other passes of its update."""

    def __init__(self, seed: int, update: Tensor, number: Tensor) -> None:
        self._seed = tf.stack([seed * 2**32 + tf.cast(update, tf.int64), tf.cast(number, tf.int64)])
        self._draws = itertools.count()

    def next_draw(self) -> tuple[Tensor, int]:
        """The pass's one seed, and a new number, which is a constant and so costs no kernel."""
        return self._seed, next(self._draws)

    def reseed(self, layers: Iterable[keras.layers.Layer]) -> None:
        """Gives a new state to each layer that uses its own generator, as Keras' layers do."""
        for layer in layers:
            generator = getattr(layer, "seed_generator", None)
            if isinstance(generator, keras.random.SeedGenerator) and not isinstance(
                layer, ReadsPassSeeds
            ):
                seed, draw = self.next_draw()
                # XLA reads only the low 32 bits of each number, so the high ones are folded in.
                seed = (seed * [1, 2**12] + [0, draw]) % (2**31 - 1)
                generator.state.assign(tf.random.stateless_uniform([2], seed, 0, 2**30, tf.int32))


class ReadsPassSeeds:
    """Marks a layer that takes its seeds from the forward pass, and so needs no `reseed`."""
