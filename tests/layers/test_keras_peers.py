"""With the same weights, the layers equal those of Keras and keras-nlp under each form of mask."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from small_models import randomize

from tf_transformer import layers

RANDOM = np.random.default_rng(0)
X, MEMORY, KEY = (RANDOM.normal(size=(2, n, 12)).astype("float32") for n in (5, 7, 7))
X_MASK, MEMORY_MASK = np.arange(5) < np.array([[5], [3]]), np.arange(7) < np.array([[4], [7]])
KEY_MASK = np.arange(7) != np.array([[1], [2]])


def random_mask(*shape):
    return (RANDOM.random(shape) < 0.6) | (np.arange(shape[-1]) == 0)


def masked(x, mask):
    """A tensor that carries Keras' mask. Keras' attention takes it off, so each call needs one."""
    return x if mask is None else keras.layers.Masking()(x * mask[..., None])


def copy_weights(ours, *theirs):
    """The libraries order a sub-layer's weights alike; only the shapes of the heads differ."""
    variables = [variable for layer in theirs for variable in layer.weights]
    for value, variable in zip(ours.get_weights(), variables, strict=True):
        variable.assign(value.reshape(variable.shape))


FORMS = {
    "none": {},
    "matrix": {"attention_mask": random_mask(2, 5, 7)},
    "integers": {"attention_mask": random_mask(2, 5, 7).astype("int32")},
    "floats": {"attention_mask": random_mask(2, 5, 7).astype("float32")},
    "for all rows": {"attention_mask": random_mask(1, 5, 7)},
    "for all queries": {"attention_mask": random_mask(2, 1, 7)},
    "for all keys": {"attention_mask": X_MASK[:, :, None]},
    "for all heads": {"attention_mask": random_mask(2, 1, 5, 7)},
    "for each head": {"attention_mask": random_mask(2, 3, 5, 7)},
    "named": {"query_mask": X_MASK, "value_mask": MEMORY_MASK, "key_mask": KEY_MASK},
}


@pytest.mark.parametrize("form", FORMS)
def test_attention_equals_keras(form):
    ours, theirs = layers.MultiHeadAttention(3, 4), keras.layers.MultiHeadAttention(3, 4)
    for layer in (ours, theirs):
        layer(X, MEMORY, KEY)
    copy_weights(randomize(ours), theirs)

    def call(layer, attached, **options):
        inputs = map(masked, (X, MEMORY, KEY), attached)
        return layer(*inputs, **FORMS[form] | options, return_attention_scores=True)

    nothing, padding = [None] * 3, [X_MASK, MEMORY_MASK, KEY_MASK]
    for attached, causal in ((nothing, False), (nothing, True), (padding, False), (padding, True)):
        output, weights = call(ours, attached, use_causal_mask=causal)
        if "head" in form:  # Keras fails to combine a mask of four axes with any other.
            mask = FORMS[form]["attention_mask"] & (np.tri(5, 7, dtype=bool) | (not causal))
            mask = mask & (attached is nothing or (MEMORY_MASK & KEY_MASK)[:, None, None])
            expected, expected_weights = call(theirs, nothing, attention_mask=mask)
        else:
            expected, expected_weights = call(theirs, attached, use_causal_mask=causal)
        assert_allclose(output[X_MASK], expected[X_MASK], atol=1e-5)
        rows = slice(None) if attached is nothing else 0  # Keras also hides padded queries.
        assert_allclose(weights[rows], expected_weights[rows], atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*of type EinsumDense")
@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("kind", ["Encoder", "Decoder"])
def test_encoder_and_decoder_layers_equal_keras_nlp(kind, norm_first):
    import keras_nlp

    ours = getattr(layers, f"{kind}Layer")(3, 20, norm_first=norm_first)
    theirs = getattr(keras_nlp.layers, f"Transformer{kind}")(
        20, 3, layer_norm_epsilon=1e-6, normalize_first=norm_first
    )
    inputs = [X] if kind == "Encoder" else [X, MEMORY]
    for layer in (ours, theirs):
        layer(*inputs)
    randomize(ours)
    for name in ("self_attention", "cross_attention")[: len(inputs)]:
        copy_weights(getattr(ours, name), getattr(theirs, f"_{name}_layer"))
        copy_weights(getattr(ours, f"{name}_norm"), getattr(theirs, f"_{name}_layer_norm"))
    dense = theirs._feedforward_intermediate_dense, theirs._feedforward_output_dense
    copy_weights(ours.feed_forward, *dense)
    copy_weights(ours.feed_forward_norm, theirs._feedforward_layer_norm)

    def check(attached, options, their_options):
        output, expected = (
            layer(*map(masked, inputs, attached), **given)
            for layer, given in ((ours, options), (theirs, their_options))
        )
        assert_allclose(output[X_MASK], expected[X_MASK], atol=1e-5)

    square, wide = random_mask(2, 5, 5), random_mask(2, 5, 7)
    own = "" if kind == "Encoder" else "decoder_"
    check([None, None], {"attention_mask": X_MASK}, {f"{own}padding_mask": X_MASK})
    for attached in ([None, None], [X_MASK, MEMORY_MASK]):
        check(attached, {}, {})
        check(attached, {"attention_mask": square}, {f"{own}attention_mask": square})
        if kind == "Encoder":
            check(attached, {"use_causal_mask": True}, {"attention_mask": np.tri(5)[None] > 0})
        else:
            check(attached, {"use_causal_mask": False}, {"use_causal_mask": False})
            check(attached, {"memory_mask": wide}, {"encoder_attention_mask": wide})
            # Given both, keras-nlp warns and drops the attached mask. Ours keeps both.
            both = KEY_MASK if attached[1] is None else KEY_MASK & MEMORY_MASK
            check(attached, {"memory_mask": KEY_MASK}, {"encoder_padding_mask": both})


def test_each_way_to_mark_padding_means_the_same():
    layer = layers.MultiHeadAttention(3)
    expected = layer(masked(X, X_MASK))[X_MASK]
    for options in ({name: X_MASK} for name in ("query_mask", "value_mask", "key_mask")):
        assert_allclose(layer(X, **options)[X_MASK], expected, atol=1e-6)
    assert_allclose(layer(X, attention_mask=X_MASK.tolist())[X_MASK], expected, atol=1e-6)


def test_segments_are_combined_with_keras_mask():
    layer, segments = layers.EncoderLayer(3, 20), np.int32([[1, 1, 2, 2, 2]] * 2)
    output = layer(masked(X, X_MASK), attention_mask=layers.Segments(segments, segments))
    assert_allclose(output[1, 2:3], layer(X[1:, 2:3])[0], atol=1e-5)


@pytest.mark.parametrize("batch_size", [2, 4])
@pytest.mark.parametrize("kind", [layers.MultiHeadAttention, layers.EncoderLayer])
def test_a_causal_mask_with_two_axes_is_refused(kind, batch_size):
    layer, x, causal = kind(3, 4), tf.ones((batch_size, 4, 12)), np.tri(4, dtype=bool)
    for call in (
        layer,
        tf.function(lambda x, **_: layer(x, attention_mask=causal), autograph=False),
    ):
        with pytest.raises(ValueError, match="use_causal_mask"):
            call(x, attention_mask=causal)

    @tf.function(input_signature=[tf.TensorSpec([None, None, 12])], autograph=False)
    def with_a_computed_mask(x):
        return layer(x, attention_mask=tf.linalg.band_part(tf.ones([tf.shape(x)[1]] * 2), -1, 0))

    with pytest.raises(tf.errors.InvalidArgumentError, match="use_causal_mask"):
        with_a_computed_mask(x)


@pytest.mark.parametrize("lengths", [[1], [1, 2], [4, 3, 2, 1], [1, 2, 4, 4], [4, 4, 4, 4]])
def test_a_square_padding_mask_keeps_its_meaning(lengths):
    layer, size = layers.EncoderLayer(3, 20), len(lengths)
    x, mask = RANDOM.normal(size=(size, size, 12)), np.arange(size) < np.c_[lengths]
    assert_allclose(layer(x, attention_mask=mask), layer(x, attention_mask=mask[:, None]))


def test_padding_that_is_known_as_such_may_be_a_triangle():
    layer, x, mask = layers.DecoderLayer(3, 20), tf.ones((4, 4, 12)), np.tri(4, dtype=bool)
    output = layer(masked(x, mask), masked(x, mask), attention_mask=mask, memory_mask=mask)
    assert_allclose(output, layer(masked(x, mask), masked(x, mask)))


@pytest.mark.parametrize("options", [{}, {"window": 2}, {"jit_compile": True}], ids=str)
def test_attention_dropout_drops_whole_weights(options):
    """With equal scores and one-hot values, the output shows each weight."""
    layer = layers.MultiHeadAttention(1, use_bias=False, dropout=0.25, **options)
    x = np.tile(np.eye(8, dtype="float32"), (200, 1, 1))
    layer(x)
    layer.set_weights([np.zeros((8, 8)), *[np.eye(8)] * 3])
    weights = layer(x).numpy()
    factors = layer(x, training=True).numpy()[weights > 0] / weights[weights > 0]
    assert_allclose(np.unique(factors.round(4)), [0, 4 / 3], atol=1e-3)
    assert (factors == 0).mean() == pytest.approx(0.25, abs=0.03)
