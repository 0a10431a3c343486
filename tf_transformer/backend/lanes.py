"""Lanes: parts of a batch that a CPU's cores compute side by side.

TensorFlow normally splits each op among the cores, but a small model's ops finish before a second
thread has woken. Cores that each take some rows through the whole model never wait for one another.
"""

import os
from collections.abc import Callable

import tensorflow as tf

from tf_transformer import runtime
from tf_transformer.backend import Tensor
from tf_transformer.backend.batches import Batch

_MOST_LANES = 4  # Each holds a gradient of its own, and adds seconds to the first step.
_FEWEST_TOKENS = 256  # In a lane.

Pass = Callable[[Batch, Tensor], list[Tensor]]  # From a batch and its number to sums.


def claim_cores(wanted: int | None, tokens: int) -> int:
    """Chooses the number of lanes, and gives each op one thread if there are several.

    Call it before TensorFlow computes anything. By default each core gets a lane, if there are few
    cores and the user has not set the number of threads.
    """
    cores = runtime.cores()
    suits = cores <= min(_MOST_LANES, tokens // _FEWEST_TOKENS)
    lanes = wanted or (cores if suits and "TF_NUM_INTRAOP_THREADS" not in os.environ else 1)
    if lanes > 1:
        try:
            tf.config.threading.set_intra_op_parallelism_threads(1)
            tf.config.threading.set_inter_op_parallelism_threads(cores)
        except RuntimeError:  # TensorFlow has made its threads already.
            return wanted or 1
    return lanes


def side_by_side(function: Pass, lanes: int) -> Pass:
    """`function`, summed over `lanes` shares of the rows that do not depend on one another."""
    if lanes == 1:
        return function

    def summed(batch: Batch, index: Tensor) -> list[Tensor]:
        rows, results = tf.shape(batch.target_ids)[0], []
        for lane in range(lanes):
            start, end = rows * lane // lanes, rows * (lane + 1) // lanes
            # A lane that gets nothing takes a row of weight 0, so no kernel sees an empty tensor.
            share = Batch._make(field[start : tf.maximum(end, start + 1)] for field in batch)
            share = share._replace(weights=share.weights * tf.cast(end > start, tf.float32))
            results.append(function(share, index * lanes + lane))
        return [tf.add_n(parts) for parts in zip(*results, strict=True)]

    return summed
