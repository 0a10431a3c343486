"""The few operations that the layers leave to the backend, because `keras.ops` would be slow.

Without XLA, the cost is in the number of ops. With XLA, arithmetic is nearly free and the cost is
in the bytes that reach memory. So most have two kernels, and tests check that they agree.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import keras
import tensorflow as tf

from tf_transformer.backend import cpu_kernels, xla_kernels
from tf_transformer.backend.graphs import Tensor, is_compiling
from tf_transformer.backend.passes import current_pass
from tf_transformer.errors import UserError

_FORBIDDEN = -1e9  # Finite, so that a row in which nothing is allowed gives no NaN.
_GAP = 30.0  # A score this far below another has no share of a sum in float32.


def linear(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    activation: Callable[[Tensor], Tensor] | None = None,
    *,
    transposed: bool = False,
) -> Tensor:
    """activation(x @ kernel + bias) over the last axis.

    With all tokens as rows this is one matrix product, which oneDNN fuses with the bias and the
    activation. Left in three dimensions it is one small product for each sentence.
    """
    y = current_pass().layout.matmul(tf.reshape(x, [-1, x.shape[-1]]), kernel, transposed)
    if bias is not None:
        y = tf.nn.bias_add(y, bias)
    if activation is not None:
        y = activation(y)
    leading = [tf.shape(x)[axis] if n is None else n for axis, n in enumerate(x.shape[:-1])]
    return tf.reshape(y, [*leading, y.shape[-1]])


def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, training: bool) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta over the last axis, in float32."""
    gamma, beta = tf.cast(gamma, tf.float32), tf.cast(beta, tf.float32)
    return _kernels().layer_norm(x, gamma, beta, epsilon, training)


def dropout(x: Tensor, rate: float, generator: keras.random.SeedGenerator) -> Tensor:
    """Zeroes a share of x, and scales the rest to keep the mean.

    The seed comes from the forward pass in a train step, and otherwise from `generator`.
    """
    seeds = current_pass().seeds
    seed, draw = (generator.next(), 0) if seeds is None else seeds.next_draw()
    dropped = min(round(rate * 2**16), 2**16 - 1)
    kept = _kernels().random_16_bits(tf.shape(x), tf.cast(seed, tf.uint64), draw) >= dropped - 2**15
    return x * (tf.cast(kept, x.dtype) * (2**16 / (2**16 - dropped)))


def softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Over the last axis, among the entries that `mask` allows. It computes in float32.

    A row that allows nothing gets equal weights, as in Keras.
    """
    logits = tf.cast(scores, tf.float32)
    if mask is None:
        weights = tf.nn.softmax(logits)
    elif current_pass().quantizable and not is_compiling():
        weights = _softmax_in_a_small_range(logits, tf.cast(mask, tf.float32))
    else:
        weights = tf.nn.softmax(logits + (1 - tf.cast(mask, tf.float32)) * _FORBIDDEN)
    return tf.cast(weights, scores.dtype)


def _softmax_in_a_small_range(logits: Tensor, allowed: Tensor) -> Tensor:
    """Puts masked scores just below their row's lowest, and then takes away what weight is left.

    An int8 tensor has 256 levels for its whole range, so beside -1e9 all scores would be equal.
    """
    floor = tf.stop_gradient(tf.reduce_min(logits, -1, keepdims=True)) - _GAP
    weights = tf.nn.softmax(logits * allowed + floor * (1 - allowed))
    return weights * (allowed + (1 - tf.reduce_max(allowed, -1, keepdims=True)))


def cross_entropy(logits: Tensor, ids: Tensor, smoothing: float) -> Tensor:
    """log Σ exp(logits) - (1 - smoothing) logits[id] - smoothing mean(logits), for each row."""
    # An id outside the vocabulary is reported by the train step, in the same words on any device.
    return _kernels().cross_entropy(
        logits, tf.clip_by_value(ids, 0, logits.shape[-1] - 1), smoothing
    )


def refuse_unless(condition: Tensor, message: str, value: Tensor) -> Tensor:
    """`value`, after a check that holds in a graph too. XLA and TFLite leave such checks out."""
    if (known := value_if_known(condition)) is not None:
        if not known:
            raise UserError(message)
        return value
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.identity(value)


def value_if_known(tensor: Tensor) -> Any:
    """The value of a constant, or of any tensor outside a graph, in NumPy. Otherwise None."""
    return tf.get_static_value(tensor)


def look_up(table: Tensor, ids: Tensor) -> Tensor:
    """Rows of `table`. Unlike `keras.ops.take`, it does not let a negative id wrap around."""
    return current_pass().layout.gather(table, ids)


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    """x with its axes in that order."""
    return current_pass().layout.transpose(x, axes)


def _kernels() -> ModuleType:
    return xla_kernels if is_compiling() else cpu_kernels
