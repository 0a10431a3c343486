"""The numbers that steps report. They add up on the devices, so the host need not wait."""

from typing import NamedTuple

import tensorflow as tf

from tf_transformer.backend import Tensor


class Totals(NamedTuple):
    """Sums over steps and replicas."""

    loss: float = 0.0
    tokens: float = 0.0
    micro_batches: float = 0.0
    out_of_range_ids: float = 0.0
    steps: float = 0.0
    skipped_updates: float = 0.0  # For an overflow of float16.


class RunningTotals:
    """Make it in the strategy's scope. It avoids Keras variables, which would be saved."""

    def __init__(self) -> None:
        self.variable = tf.Variable(list(Totals()), trainable=False)
        self.last_step = tf.Variable(list(Totals()), trainable=False)

    def add(self, step: Totals) -> None:
        self.last_step.assign(as_vector(step))
        self.variable.assign_add(as_vector(step))

    def read(self) -> Totals:
        """Waits for the launched steps, and returns the sums since the last `clear`."""
        return Totals(*self.variable.numpy().tolist())

    def clear(self) -> None:
        self.variable.assign(list(Totals()))


def as_vector(totals: Totals) -> Tensor:
    return tf.stack([tf.cast(value, tf.float32) for value in totals])
