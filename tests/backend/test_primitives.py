"""Each primitive's two kernels, against the equation and the gradient that autodiff finds."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tf_transformer import backend
from tf_transformer.backend.seeds import PassSeeds

RANDOM = np.random.default_rng(0)

pytestmark = pytest.mark.parametrize("xla", [False, True], ids=["cpu", "xla"])


def assert_equal_with_gradients(ours, equation, shapes, xla):
    inputs = [tf.constant(RANDOM.normal(1, 2, shape), tf.float32) for shape in shapes]

    def with_gradients(function, *inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            output = function(*inputs)
            loss = tf.sin(output)
        return output, *tape.gradient(loss, inputs)

    found = tf.function(with_gradients, jit_compile=xla, autograph=False)(ours, *inputs)
    for value, expected in zip(found, with_gradients(equation, *inputs), strict=True):
        assert_allclose(value, expected, atol=2e-5)


def test_layer_norm(xla):
    def equation(x, gamma, beta):
        mean, variance = tf.nn.moments(x, -1, keepdims=True)
        return (x - mean) / tf.sqrt(variance + 0.1) * gamma + beta

    def ours(*inputs):
        return backend.layer_norm(*inputs, 0.1, training=True)

    assert_equal_with_gradients(ours, equation, [(2, 5, 12), 12, 12], xla)


def test_cross_entropy(xla):
    ids = tf.constant([0, 3, 6, 6], tf.int64)

    def equation(logits):
        return keras.losses.categorical_crossentropy(
            tf.one_hot(ids, 7), logits, from_logits=True, label_smoothing=0.2
        )

    assert_equal_with_gradients(
        lambda x: backend.cross_entropy(x, ids, 0.2), equation, [(4, 7)], xla
    )


def test_dropout_follows_its_seeds_keeps_the_mean_and_has_no_pattern(xla):
    @tf.function(jit_compile=xla, autograph=False)
    def two_draws(update, part):
        with backend.forward_pass(seeds=PassSeeds(1, update, part)):
            return [backend.dropout(tf.ones((301, 333)), 0.3, None) for _ in range(2)]

    def draws(*numbers):
        return [draw.numpy() for draw in two_draws(*map(tf.constant, numbers))]

    first, second = draws(7, 0)
    assert first.mean() == pytest.approx(1, abs=0.01) and (draws(7, 0)[0] == first).all()
    assert (first == 0).mean() == pytest.approx(0.3, abs=0.01)
    others = [second, draws(8, 0)[0], draws(7, 1)[0]]
    shifted = [np.roll(one, step) for one in (first, *others) for step in (-1, 1, 2, 333)]
    for other in (*others, *shifted):
        assert ((first == 0) & (other == 0)).mean() == pytest.approx(0.09, abs=0.005)


def test_dropout_outside_a_step_draws_from_the_layers_generator(xla):
    seeds = keras.random.SeedGenerator(1)
    draw = tf.function(lambda: backend.dropout(tf.ones(99_999), 0.3, seeds), jit_compile=xla)
    assert ((draw().numpy() == 0) & (draw().numpy() == 0)).mean() == pytest.approx(0.09, abs=0.005)
