"""The paper's alternatives, each against its equation."""

import equations
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from small_models import randomize
from tensorflow.python.framework import op_callbacks

from tf_transformer import UserError, layers
from tf_transformer.layers.masks import positions_in

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 11, 12)).astype("float32")
MEMORY = RANDOM.normal(size=(2, 7, 9)).astype("float32")
SEGMENTS = np.int32([[1, 1, 1, 1, 1, 1, 2, 2, 2, 0, 0], [1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 3]])
PADDING = np.arange(11) < np.array([[11], [8]])
ANY = (RANDOM.random((2, 11, 11)) < 0.6) | np.eye(11, dtype=bool)
MASKS = {
    "none": (None, np.ones((2, 11, 11), bool)),
    "padding": (PADDING, PADDING[:, None].repeat(11, 1)),
    "one row": (PADDING[:, None], PADDING[:, None].repeat(11, 1)),
    "matrix": (ANY, ANY),
    "one head": (ANY[:, None], ANY),
    "each head": (ANY[:, None].repeat(3, 1), ANY),
    "segments": (layers.Segments(SEGMENTS, SEGMENTS), SEGMENTS[:, :, None] == SEGMENTS[:, None]),
}


def built(layer, *inputs):
    layer(*inputs)
    return randomize(layer)


@pytest.mark.parametrize("kind", ["dot_product", "additive"])
def test_other_scores_are_their_equations(kind):
    layer = built(layers.MultiHeadAttention(3, 2, 5, attention=kind), X, MEMORY)
    mask, settings = np.arange(7) < np.array([[4], [7]]), equations.Settings(3, attention=kind)
    output = layer(X, MEMORY, attention_mask=mask)
    for row in range(2):
        expected = equations.multi_head(settings, layer, X[row], MEMORY[row], mask[row])
        assert_allclose(output[row], expected, atol=1e-5)


def test_shared_heads_give_their_weights_head_by_head():
    grouped = built(layers.MultiHeadAttention(6, num_kv_heads=2, use_bias=False), X)
    plain = built(layers.MultiHeadAttention(6, use_bias=False), X)
    query, *shared, output = grouped.get_weights()
    repeated = (kernel.reshape(12, 2, 2).repeat(3, 1).reshape(12, 12) for kernel in shared)
    plain.set_weights([query, *repeated, output])
    ours, theirs = (
        layer(X, attention_mask=ANY, return_attention_scores=True) for layer in (grouped, plain)
    )
    for found, expected in zip(ours, theirs, strict=True):
        assert_allclose(found, expected, atol=1e-5)


def test_rotary_positions_count_on_from_a_cache():
    layer = built(layers.MultiHeadAttention(3, rotary=True), X)
    _, cache = layer(X[:, :7], cache=layer.empty_cache(2))
    rest, _ = layer(X[:, 7:], cache=cache, use_causal_mask=True)
    assert_allclose(rest, layer(X, use_causal_mask=True)[:, 7:], atol=1e-5)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("window", [1, 4, 11, 50])
def test_a_window_is_full_attention_under_a_band(window, causal, mask):
    layer = built(layers.MultiHeadAttention(3, window=window), X)
    given, allowed = MASKS[mask]
    distance = np.arange(11)[:, None] - np.arange(11)
    allowed = allowed & (distance <= window) & (distance >= (0 if causal else -window))
    output, weights = layer(
        X, attention_mask=given, use_causal_mask=causal, return_attention_scores=True
    )
    for row, sees in enumerate(allowed.any(2)):
        expected = equations.multi_head(
            equations.Settings(3), layer, X[row][sees], X[row], allowed[row][sees]
        )
        assert_allclose(output[row][sees], expected, atol=1e-5)
        assert ((weights[row].numpy() > 0) == allowed[row])[:, sees].all()


def test_a_window_has_the_gradient_of_masked_attention():
    near, full = (built(layers.MultiHeadAttention(3, window=r), X) for r in (2, None))
    band = np.abs(np.arange(11)[:, None] - np.arange(11))[None] <= 2
    x = tf.constant(X)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        outputs = tf.sin(near(x)), tf.sin(full(x, attention_mask=band))
    assert_allclose(*(tape.gradient(output, x) for output in outputs), atol=1e-5)


@pytest.mark.parametrize("causal", [False, True])
def test_no_tensor_under_a_window_grows_faster_than_the_length(causal):
    def largest(window, length):
        layer = built(layers.MultiHeadAttention(3, window=window), X)
        segments = tf.ones((1, length), tf.int32)
        sizes = []

        def note(op, inputs, attrs, outputs, *args, **kwargs):
            sizes.extend(output.shape.num_elements() for output in outputs)

        op_callbacks.add_op_callback(note)
        try:
            mask = layers.Segments(segments, segments)
            layer(tf.ones((1, length, 12)), attention_mask=mask, use_causal_mask=causal)
            positions_in(segments)
        finally:
            op_callbacks.remove_op_callback(note)
        return max(sizes)

    assert largest(16, 16384) == 16 * largest(16, 1024)
    assert largest(None, 512) == 4 * largest(None, 256)


def test_a_window_is_for_self_attention():
    with pytest.raises(ValueError, match="self-attention"):
        layers.MultiHeadAttention(3, window=2)(X, MEMORY)


def test_positions_restart_with_each_sentence():
    assert positions_in(SEGMENTS).numpy().tolist() == [
        [0, 1, 2, 3, 4, 5, 0, 1, 2, 0, 0],
        [0, 1, 0, 1, 2, 3, 4, 5, 6, 7, 0],
    ]


def test_learned_positions_are_added_and_say_where_they_end():
    ids = np.arange(9).reshape(1, 9)
    layer = built(layers.PositionalEmbedding(11, 12, positions="learned", max_length=8), ids[:, :8])
    table, positions = layer.get_weights()
    assert_allclose(layer(ids[:, :8])[0], table[:8] * 12**0.5 + positions, atol=1e-5)
    with pytest.raises(UserError, match="longer than the 8 positions that were learned"):
        layer(ids)
    graph = tf.function(layer, [tf.TensorSpec([None, None], tf.int32)], autograph=False)
    with pytest.raises(tf.errors.InvalidArgumentError, match="longer than the 8 positions"):
        graph(ids.astype("int32"))


def test_marians_order_has_all_sines_first():
    layer = layers.PositionalEmbedding(11, 12, positions="sines_then_cosines")
    papers = equations.positional_encoding(40, 12)
    expected = np.concatenate([papers[:, 0::2], papers[:, 1::2]], 1)
    assert_allclose(layer.encoding(np.arange(40)), expected, atol=1e-5)
