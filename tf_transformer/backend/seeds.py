"""Dropout masks that follow from the step alone, and differ between replicas."""

import itertools

import keras
import tensorflow as tf

from tf_transformer.backend.graphs import Tensor


class PassSeeds(keras.random.SeedGenerator):
    """Stands in for the layers' own generators while one forward pass is traced.

    Theirs are variables. A strategy mirrors those, so that all replicas would draw alike, and a
    checkpoint would have to hold them.
    """

    def __init__(self, seed: int, update: Tensor, part: Tensor) -> None:
        """`part` numbers the pass among those of its replica. No variable is made."""
        replica = tf.distribute.get_replica_context()
        index = tf.cast(part, tf.int64) * replica.num_replicas_in_sync
        index += tf.cast(replica.replica_id_in_sync_group, tf.int64)
        self._seed = tf.stack([seed * 2**32 + tf.cast(update, tf.int64), index])
        self._draws = itertools.count()

    def next_draw(self) -> tuple[Tensor, int]:
        """The pass's one seed, and a new number, which is a constant and so costs no kernel."""
        return self._seed, next(self._draws)

    def next(self, ordered: bool = True) -> Tensor:
        """For Keras' own random layers."""
        seed, draw = self.next_draw()
        return seed * [1, 2**12] + [0, draw]


class ReadsPassSeeds:
    """Marks a layer that takes its seeds from the forward pass, and so needs no `reseed`."""
