"""The primitives for XLA. They store little, in half precision, and recompute the rest."""

from collections.abc import Callable

import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import optimization_barrier

from tf_transformer.backend.graphs import Tensor


def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, training: bool) -> Tensor:
    """One kernel forward, which keeps nothing but x. The gradient works out the rest again."""
    leading = list(range(x.shape.rank - 1))

    def mean(x: Tensor) -> Tensor:
        return tf.reduce_mean(x, -1, keepdims=True)

    def normalised(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        centred = _float32(x) - mean(_float32(x))
        z = centred * tf.math.rsqrt(mean(tf.square(centred)) + epsilon) * gamma + beta
        return tf.cast(z, x.dtype)

    @tf.custom_gradient
    def with_gradient(x: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Callable]:
        x = stored(x)

        def gradient(dz: Tensor) -> tuple[Tensor, ...]:
            kept, dz = _float32(stored(x)), _float32(stored(dz))
            dy = dz * gamma
            # No mean here needs another, so one pass finds all four.
            centre, square, dy_mean, dy_x = map(mean, (kept, kept * kept, dy, dy * kept))
            scale = tf.math.rsqrt(tf.maximum(square - centre * centre, 0) + epsilon)
            y = (kept - centre) * scale
            dx = (dy - dy_mean - y * (dy_x - centre * dy_mean) * scale) * scale
            dgamma = tf.reduce_sum(_float32(stored(tf.cast(dz * y, x.dtype))), leading)
            return tf.cast(dx, x.dtype), dgamma, tf.reduce_sum(dz, leading)

        return stored(normalised(x, gamma, beta)), gradient

    return (with_gradient if training else normalised)(x, gamma, beta)


def cross_entropy(logits: Tensor, ids: Tensor, smoothing: float) -> Tensor:
    """Reads the logits twice, and once more for the gradient. No float32 copy of them is made."""
    vocab_size = logits.shape[-1]

    def target() -> Tensor:
        spread = smoothing / vocab_size
        return tf.one_hot(tf.cast(ids, tf.int32), vocab_size, 1 - smoothing + spread, spread)

    @tf.custom_gradient
    def with_gradient(logits: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        largest = tf.reduce_max(logits, 1, keepdims=True)
        log_sum = tf.math.log(tf.reduce_sum(tf.exp(logits - largest), 1, keepdims=True))
        loss = log_sum[:, 0] - tf.reduce_sum((logits - largest) * target(), 1)
        shift = largest + log_sum
        return loss, lambda dy: (tf.exp(logits - shift) - target()) * dy[:, None]

    return with_gradient(logits)


def random_16_bits(shape: Tensor, seed: Tensor, draw: int) -> Tensor:
    """A hash of each element's place, the seed and the draw, from -2¹⁵ to 2¹⁵ - 1.

    XLA writes its own random numbers to memory, in seven kernels. A hash joins the kernel that
    uses it.
    """
    low, high = tf.cast(seed, tf.uint32), tf.cast(tf.bitwise.right_shift(seed, 32), tf.uint32)
    keys = _mixed(low + _mixed(high))  # The same for all draws of a pass, so worked out once.
    # By row and column, and with a key first, or the places would become one large constant.
    rows = tf.reshape(tf.range(tf.reduce_prod(shape[:-1])), tf.concat([shape[:-1], [1]], 0))
    place = keys[0] + tf.cast(rows * shape[-1], tf.uint32) + tf.cast(tf.range(shape[-1]), tf.uint32)
    bits = _mixed(_mixed(tf.bitwise.bitwise_xor(place, draw * 0x9E3779B9 % 2**32)) + keys[1])
    return tf.cast(tf.bitwise.right_shift(bits, 16), tf.int32) - 2**15


def _mixed(x: Tensor) -> Tensor:
    """MurmurHash3's finaliser: each bit of x flips each bit of the result half of the time."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, shift)) * factor
    return x


def stored(x: Tensor) -> Tensor:
    """Makes XLA store x in its own precision, instead of the float32 values that it came from."""
    return optimization_barrier(x)[0]


def _float32(x: Tensor) -> Tensor:
    return tf.cast(x, tf.float32)
