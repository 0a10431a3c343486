"""Dropout masks that follow from the step alone, and differ between replicas."""

import itertools

import keras
import tensorflow as tf

from tf_transformer.backend import Tensor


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
        self._first = tf.stack([seed * 2**32 + tf.cast(update, tf.int64), index * 2**16])
        self._draws = itertools.count()

    def next(self, ordered: bool = True) -> Tensor:
        return self._first + [0, next(self._draws)]
