"""The primitives in few ops, for a graph that runs one op at a time."""

from collections.abc import Callable

import tensorflow as tf

from tf_transformer.backend.graphs import Tensor


def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, training: bool) -> Tensor:
    """The gradient in closed form takes half the passes over memory that autodiff does."""

    def standardise(x: Tensor) -> tuple[Tensor, Tensor]:
        centred = x - tf.reduce_mean(x, -1, keepdims=True)
        scale = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + epsilon)
        return centred * scale, scale

    @tf.custom_gradient
    def with_gradient(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        y, scale = standardise(x)

        def gradient(dy: Tensor) -> Tensor:
            along_y = y * tf.reduce_mean(dy * y, -1, keepdims=True)
            return (dy - along_y - tf.reduce_mean(dy, -1, keepdims=True)) * scale

        return y, gradient

    rows = tf.cast(tf.reshape(x, [-1, x.shape[-1]]), tf.float32)
    rows = with_gradient(rows) if training else standardise(rows)[0]
    result = tf.reshape(tf.nn.bias_add(rows * gamma, beta), tf.shape(x))
    result.set_shape(x.shape)
    return tf.cast(result, x.dtype)


def cross_entropy(logits: Tensor, ids: Tensor, smoothing: float) -> Tensor:
    """Half the time of TensorFlow's own op, whose softmax is not oneDNN's."""
    vocab_size = logits.shape[-1]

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


def random_16_bits(shape: Tensor, seed: Tensor, draw: int) -> Tensor:
    """Numbers from -2¹⁵ to 2¹⁵ - 1. Each 32-bit draw gives two, because drawing is slow."""
    size = tf.reduce_prod(shape)
    # Seed and draw are Philox's key and the top of its counter, so none needs scrambling first.
    words = tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=[(size + 1) // 2],
        key=seed[:1],
        counter=seed * [0, 1] + [draw * 2**48, 0],
        alg=tf.random.Algorithm.PHILOX.value,
        dtype=tf.uint32,
    )
    return tf.reshape(tf.reshape(tf.bitcast(words, tf.int16), [-1])[:size], shape)
