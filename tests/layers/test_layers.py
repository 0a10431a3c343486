import equations
import keras
import numpy as np
import pytest
import tensorflow as tf
from commands import python
from numpy.testing import assert_allclose
from small_models import padded_batch, randomize, small_model

from tf_transformer import layers

X = np.random.default_rng(0).normal(size=(2, 5, 12)).astype("float32")
MEMORY = np.random.default_rng(1).normal(size=(2, 7, 12)).astype("float32")
X_MASK = np.arange(5) < np.array([[5], [3]])
MEMORY_MASK = np.arange(7) < np.array([[4], [7]])


def built(layer, *inputs):
    layer(*inputs)
    return randomize(layer)


@pytest.mark.parametrize("use", ["encoder", "masked", "cross"])
@pytest.mark.parametrize("sizes", [{}, {"key_dim": 2, "value_dim": 5}])
def test_attention_is_the_equation_in_its_three_uses(use, sizes):
    memory, mask = (MEMORY[..., :9], MEMORY_MASK) if use == "cross" else (X, X_MASK)
    layer = built(layers.MultiHeadAttention(3, **sizes), X, memory)
    output = layer(X, memory, attention_mask=mask, use_causal_mask=use == "masked")
    for row in range(2):
        allowed = mask[row] & (np.tri(5, dtype=bool) if use == "masked" else True)
        expected = equations.multi_head(equations.Settings(3), layer, X[row], memory[row], allowed)
        assert_allclose(output[row], expected, atol=1e-5)


def test_attention_weights_are_distributions_over_what_is_allowed():
    layer = built(layers.MultiHeadAttention(3), X, MEMORY)
    _, weights = layer(X, MEMORY, attention_mask=MEMORY_MASK, return_attention_scores=True)
    assert weights.shape == (2, 3, 5, 7)
    assert_allclose(np.sum(weights, -1), 1, atol=1e-6)
    assert not weights.numpy()[0, :, :, 4:].any()


def test_a_query_that_may_attend_to_nothing_gives_no_nan():
    output = layers.MultiHeadAttention(3)(X, attention_mask=np.zeros((2, 5), bool))
    assert np.isfinite(output).all()


def test_heads_must_divide_the_width():
    with pytest.raises(ValueError, match=r"width \(12\).*num_heads \(5\)"):
        layers.MultiHeadAttention(5)(X)


def test_embedding_is_scaled_and_adds_interleaved_sinusoids():
    ids = np.arange(300).reshape(1, 300) % 11
    layer = built(layers.PositionalEmbedding(11, 12), ids)
    (table,) = layer.get_weights()
    expected = table[ids[0]] * np.sqrt(12) + equations.positional_encoding(300, 12)
    assert_allclose(layer(ids)[0], expected, atol=5e-5)
    assert_allclose(layer.logits(tf.constant(X)), X @ table.T, atol=1e-5)


def test_a_decoder_layer_with_a_cache_equals_the_full_pass():
    layer = built(layers.DecoderLayer(3, 20), X, MEMORY)
    first, cache = layer(X[:, :2], MEMORY, cache=layer.self_attention.empty_cache(2))
    rest, new = layer(X[:, 2:], MEMORY, cache=cache)
    assert_allclose(np.concatenate([first, rest], 1), layer(X, MEMORY), atol=1e-5)
    assert new.key.shape == (2, 3, 3, 4)


@pytest.mark.slow
@pytest.mark.parametrize("attention", ["scaled_dot_product", "additive"])
def test_a_layer_on_its_own_can_have_the_xla_core(attention):
    plain, compiled = (
        built(layers.DecoderLayer(3, 20, attention=attention, jit_compile=jit), X, MEMORY)
        for jit in (False, True)
    )
    assert_allclose(compiled(X, MEMORY), plain(X, MEMORY), atol=1e-5)
    for layer, programs in ((plain, 0), (compiled, 2)):
        graph = tf.function(layer, autograph=False).get_concrete_function(X, MEMORY).graph
        nodes = graph.as_graph_def().node
        assert sum(node.attr["_XlaMustCompile"].b for node in nodes) == programs
    assert "jit_compile" not in compiled.get_config()


RELOAD = """
import sys, numpy as np
from tf_transformer import Transformer
import keras
stored = np.load(sys.argv[1] + "/stored.npz")
inputs = (stored["source"], stored["decoder_input"])
for name in ("own", "whole"):
    model = keras.saving.load_model(f"{sys.argv[1]}/{name}.keras")
    np.testing.assert_allclose(model(inputs), stored[name], atol=1e-6)
assert isinstance(model, Transformer) and model.device_tokens == 24 and model.xla == "off"
assert int(model.optimizer.iterations) == 1
model.fit(inputs, stored["target"], verbose=0)
for index, weight in enumerate(model.get_weights()):
    np.testing.assert_allclose(weight, stored[f"arr_{index}"], atol=1e-5)
"""


@pytest.mark.release
def test_layers_in_a_users_model_and_the_whole_model_survive_a_new_process(tmp_path):
    keras.utils.set_random_seed(0)
    source, decoder_input = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
    embedding, mask = layers.PositionalEmbedding(23, 12, 0.1), keras.ops.not_equal(source, 0)
    memory = layers.EncoderLayer(3, 20, 0.1, "gelu", True)(embedding(source), attention_mask=mask)
    x = layers.DecoderLayer(2, 10)(embedding(decoder_input), memory, memory_mask=mask)
    x = layers.MultiHeadAttention(2, key_dim=3, value_dim=4)(x, memory, attention_mask=mask)
    own = keras.Model((source, decoder_input), keras.layers.Dense(23)(layers.FeedForward(7)(x)))
    inputs, target = padded_batch()
    own.compile(
        keras.optimizers.SGD(0.1), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    losses = own.fit(inputs, target, epochs=8, verbose=0).history["loss"]
    assert losses[-1] < losses[0] - 0.2
    own.save(tmp_path / "own.keras")

    whole = small_model(norm_first=True)
    whole.encoder_layers[0].trainable = False
    whole.compile(device_tokens=24, jit_compile="attention")
    whole.fit(inputs, target, verbose=0)
    whole.save(tmp_path / "whole.keras")
    stored = {"own": own(inputs), "whole": whole(inputs), "target": target}
    whole.fit(inputs, target, verbose=0)
    np.savez(
        tmp_path / "stored.npz",
        *whole.get_weights(),
        source=inputs[0],
        decoder_input=inputs[1],
        **stored,
    )
    python(RELOAD, tmp_path)
