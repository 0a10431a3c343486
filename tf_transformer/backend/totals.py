"""What steps have to report. It adds up on the devices until somebody asks."""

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
    """Not a Keras variable, which would be saved with the model. Make it in a strategy's scope."""

    def __init__(self) -> None:
        self.variable = tf.Variable(list(Totals()), trainable=False)
        self.last_step = tf.Variable(list(Totals()), trainable=False)

    def add(self, step: Totals) -> None:
        self.last_step.assign(as_vector(step))
        self.variable.assign_add(as_vector(step))

    def read(self) -> Totals:
        """Waits for the steps that were launched. All since the last `clear` are in the result."""
        return Totals(*self.variable.numpy().tolist())

    def clear(self) -> None:
        self.variable.assign(list(Totals()))


def as_vector(totals: Totals) -> Tensor:
    return tf.stack([tf.cast(value, tf.float32) for value in totals])
