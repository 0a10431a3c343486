"""What every public layer, and the model, owes to a user of Keras."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import pytest
from commands import ROOT, python
from numpy.testing import assert_allclose, assert_array_equal
from small_models import RELATIVE, SMALL, randomize

import tf_transformer as tft
from tf_transformer import layers

SOURCES, TARGETS = [[5, 6, 7, 8, 3], [9, 3]], [[2, 10], [2, 11, 12]]
DROPOUTS = {"dropout": 0.1, "attention_dropout": 0.2, "activation_dropout": 0.3}


class Case(NamedTuple):
    make: Callable  # From Keras' own arguments to the layer.
    use: Callable  # From the layer, the target and the source to the output.
    takes_ids: bool = False
    is_logits: bool = False


def layer_of(kind, *arguments, **settings):
    return lambda **options: kind(*arguments, **settings, **options)


def model_of(**changes):
    return layer_of(tft.Transformer, tft.TransformerConfig(**SMALL | DROPOUTS | changes))


def alone(layer, x, memory):
    return layer(x)


def with_memory(layer, x, memory):
    return layer(x, memory)


def states(model, ids, _):
    return model.encoder_states(ids)


EMBEDDING = layer_of(layers.PositionalEmbedding, 23, 12, 0.1, output_bias=True, mask_zero=True)
CASES = {
    "embedding": Case(EMBEDDING, alone, True),
    "tied logits": Case(EMBEDDING, lambda layer, ids, _: layer.logits(layer(ids)), True, True),
    "self-attention": Case(layer_of(layers.MultiHeadAttention, 3, window=1, dropout=0.5), alone),
    "attention": Case(layer_of(layers.MultiHeadAttention, 2, 3, 4, dropout=0.5), with_memory),
    "feed-forward": Case(layer_of(layers.FeedForward, 7, dropout=0.5), alone),
    "gated": Case(layer_of(layers.GatedFeedForward, 7, "swish", dropout=0.5), alone),
    "encoder": Case(
        layer_of(layers.EncoderLayer, 3, 7, norm="rms", norm_first=True, attention_dropout=0.5),
        lambda layer, x, _: layer(x, use_causal_mask=True),
    ),
    "decoder": Case(layer_of(layers.DecoderLayer, 3, 7, activation_dropout=0.5), with_memory),
    "model": Case(model_of(), lambda model, ids, source: model((source, ids)), True, True),
    "encoder states": Case(model_of(norm_first=True), states, True),
    "relative encoder states": Case(model_of(**RELATIVE), states, True),
}
each_case = pytest.mark.parametrize("name", CASES)


def padded(side="post", extra=0):
    return [
        keras.utils.pad_sequences(rows, max(map(len, rows)) + extra, padding=side)
        for rows in (TARGETS, SOURCES)
    ]


def build(name, dtype=None):
    """The layer, a function from ids that calls it, and the same as a Functional model."""
    case = CASES[name]
    layer, embedding = case.make(dtype=dtype), keras.layers.Embedding(23, 12, mask_zero=True)

    def eagerly(*ids):
        return case.use(layer, *(ids if case.takes_ids else map(embedding, ids)))

    inputs = [keras.Input((None,), dtype="int32") for _ in range(2)]
    # The source is an output too, since Keras refuses an input that leads nowhere.
    model = keras.Model(inputs, [eagerly(*inputs), keras.ops.negative(inputs[1])])
    return layer, eagerly, randomize(model)


def test_every_public_layer_has_a_case():
    public = {getattr(layers, name) for name in layers.__all__} | {tft.Transformer}
    expected = {kind for kind in public if issubclass(kind, keras.Layer)}
    assert {type(case.make()) for case in CASES.values()} == expected


@each_case
def test_the_contract(name):
    layer, eagerly, model = build(name)
    ids = padded()
    is_token, output = ids[0] > 0, eagerly(*ids)

    config = layer.get_config()
    assert type(layer).from_config(config).get_config() == config
    arguments = inspect.signature(type(layer).__init__).parameters
    assert set(arguments) - set(config) <= {"self", "kwargs", "jit_compile"}

    if not isinstance(layer, keras.Model):
        frozen = type(layer).from_config(config | {"trainable": False})
        frozen.build_from_config(layer.get_build_config())
        assert [weight.trainable for weight in frozen.weights] == [False] * len(layer.weights)

    assert model.outputs[0].shape == (None, None, output.shape[-1])
    assert_allclose(model(ids)[0], output, atol=1e-6)
    assert np.abs(model(ids, training=True)[0] - output).max() > 0.01

    if name != "model":  # Its own loss and metrics leave out the padding.
        assert_array_equal(output._keras_mask, is_token)
        assert_array_equal(model(ids)[0]._keras_mask, is_token)
    for side in ("post", "pre"):
        wider = padded(side, extra=3)
        assert_allclose(model(wider)[0][wider[0] > 0], output[is_token], atol=2e-5)


@each_case
@pytest.mark.parametrize("half", ["bfloat16", "float16"])
def test_half_precision(name, half):
    (layer, _, model), (_, _, exact) = build(name, f"mixed_{half}"), build(name)
    output, expected = (one(padded())[0] for one in (model, exact))
    dtype = "float32" if CASES[name].is_logits else half
    assert output.dtype == model.outputs[0].dtype == dtype
    assert {weight.dtype for weight in layer.weights} == {"float32"}
    assert_allclose(np.float32(output), expected, atol=0.05 * np.abs(expected).max())
    assert np.isfinite(np.float32(model(padded(), training=True)[0])).all()


RELOAD = """
import pathlib, sys, numpy as np
from tf_transformer import Transformer
import keras
for path in pathlib.Path(sys.argv[1]).glob("*.keras"):
    model, stored = keras.saving.load_model(path), np.load(path.with_suffix(".npz"))
    output = model.predict([stored["arr_0"], stored["arr_1"]], verbose=0)[0]
    np.testing.assert_allclose(output, stored["output"], atol=1e-5, err_msg=path.stem)
    assert model.count_params() == stored["size"], path.stem
    print(path.stem)
"""


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.filterwarnings("ignore:.* does not have a `quantize` method")
def test_each_reloads_in_a_new_process_as_it_is_and_in_int8(tmp_path):
    for name in CASES:
        _, _, model = build(name)
        for stem in (name, f"{name} in int8"):
            if stem != name:
                model.quantize("int8")
            model.save(tmp_path / f"{stem}.keras")
            results = {"output": model(padded("pre"))[0], "size": model.count_params()}
            np.savez(tmp_path / f"{stem}.npz", *padded("pre"), **results)
    assert len(python(RELOAD, tmp_path).stdout.splitlines()) == 2 * len(CASES)


@pytest.mark.parametrize("name", ["transformer", "functional"])
def test_keras_files_of_an_earlier_release_open(name):
    directory = ROOT / "tests/stored/keras-1"
    stored = np.load(directory / "outputs.npz")
    model = keras.saving.load_model(directory / f"{name}.keras")
    assert_allclose(model((stored["source"], stored["decoder_input"])), stored[name], atol=1e-5)
