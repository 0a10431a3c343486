"""The few operations for which TensorFlow's own kernels are much faster than `keras.ops`."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_transformer.errors import UserError

Tensor = Any  # A TensorFlow tensor, or what Keras converts to one.
Shape = tuple[int | None, ...]

_FORBIDDEN = -1e9  # Finite, so that a row in which nothing is allowed gives no NaN.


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
    y = tf.matmul(tf.reshape(x, [-1, x.shape[-1]]), kernel, transpose_b=transposed)
    if bias is not None:
        y = tf.nn.bias_add(y, bias)
    if activation is not None:
        y = activation(y)
    leading = [tf.shape(x)[axis] if n is None else n for axis, n in enumerate(x.shape[:-1])]
    return tf.reshape(y, [*leading, y.shape[-1]])


def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, training: bool) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta over the last axis."""

    def standardise(x: Tensor) -> tuple[Tensor, Tensor]:
        centred = x - tf.reduce_mean(x, -1, keepdims=True)
        scale = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + epsilon)
        return centred * scale, scale

    # The gradient in closed form takes half the passes over memory that autodiff does.
    @tf.custom_gradient
    def with_gradient(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        y, scale = standardise(x)

        def gradient(dy: Tensor) -> Tensor:
            along_y = y * tf.reduce_mean(dy * y, -1, keepdims=True)
            return (dy - along_y - tf.reduce_mean(dy, -1, keepdims=True)) * scale

        return y, gradient

    gamma, beta = tf.cast(gamma, tf.float32), tf.cast(beta, tf.float32)
    rows = tf.cast(tf.reshape(x, [-1, x.shape[-1]]), tf.float32)
    rows = with_gradient(rows) if training else standardise(rows)[0]
    result = tf.reshape(tf.nn.bias_add(rows * gamma, beta), tf.shape(x))
    result.set_shape(x.shape)
    return tf.cast(result, x.dtype)


def cross_entropy(logits: Tensor, ids: Tensor, smoothing: float) -> Tensor:
    """log Σ exp(logits) - (1 - smoothing) logits[id] - smoothing mean(logits), for each row.

    On a CPU this takes half the time of TensorFlow's own op, whose softmax is not oneDNN's.
    """
    vocab_size = logits.shape[-1]
    # An id outside the vocabulary is reported by the train step, in the same words on any device.
    ids = tf.clip_by_value(ids, 0, vocab_size - 1)

    @tf.custom_gradient
    def with_gradient(logits: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        probabilities = tf.nn.softmax(logits)
        log_sum = tf.reduce_max(logits, 1) - tf.math.log(tf.reduce_max(probabilities, 1))
        right, mean = tf.gather(logits, ids, batch_dims=1), tf.reduce_mean(logits, 1)

        def gradient(dy: Tensor) -> Tensor:
            spread = smoothing / vocab_size
            target = tf.one_hot(ids, vocab_size, 1 - smoothing + spread, spread)
            return (probabilities - target) * dy[:, None]

        return log_sum - (1 - smoothing) * right - smoothing * mean, gradient

    return with_gradient(logits)


def dropout(x: Tensor, rate: float, seed: Tensor) -> Tensor:
    """Dropout by a `seed` of two int64. Each random word decides two units: drawing is the cost."""
    dropped = min(round(rate * 2**16), 2**16 - 1)
    size, seed = tf.size(x), tf.cast(seed, tf.uint64)
    # The seed is Philox's key and the upper half of its counter, so none needs scrambling first.
    words = tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=[(size + 1) // 2],
        key=seed[:1],
        counter=seed * [0, 1],
        alg=tf.random.Algorithm.PHILOX.value,
        dtype=tf.uint32,
    )
    draws = tf.reshape(tf.reshape(tf.bitcast(words, tf.int16), [-1])[:size], tf.shape(x))
    return x * (tf.cast(draws >= dropped - 2**15, x.dtype) * (2**16 / (2**16 - dropped)))


def softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Over the last axis, among the entries that `mask` allows. It computes in float32."""
    logits = tf.cast(scores, tf.float32)
    if mask is not None:
        logits += (1 - tf.cast(mask, tf.float32)) * _FORBIDDEN
    return tf.cast(tf.nn.softmax(logits), scores.dtype)


def refuse_unless(condition: Tensor, message: str, value: Tensor) -> Tensor:
    """`value`, after a check that holds in a graph too. XLA and TFLite leave such checks out."""
    if (known := tf.get_static_value(condition)) is not None and not known:
        raise UserError(message)
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.identity(value)


def look_up(table: Tensor, ids: Tensor) -> Tensor:
    """Rows of `table`. Unlike `keras.ops.take`, it does not let a negative id wrap around."""
    return tf.gather(tf.convert_to_tensor(table), ids)
