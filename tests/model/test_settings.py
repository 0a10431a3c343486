"""Models with other settings than the paper's: they compute, decode, train and are stored."""

import equations
import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from small_models import by_equations, pad, padded_batch, sentences, small_model

import tf_transformer as tft
from tf_transformer.config import DecodingConfig
from tf_transformer.decoding.search import search

SETTINGS = {
    "unscaled": {"attention": "dot_product"},
    "additive": {"attention": "additive"},
    "window": {"attention_window": 2},
    "learned": {"positions": "learned", "max_length": 11, "output_bias": True},
    "widths": {"num_heads": 3, "d_k": 2, "d_v": 7, "num_encoder_layers": 2},
    "all": {"attention": "additive", "attention_window": 3, "positions": "learned", "d_k": 3},
}
SOURCES, TARGETS = sentences(3, 1, 8), sentences(3, 2, 10)


@pytest.fixture(scope="module", params=SETTINGS)
def settings(request):
    return {"num_decoder_layers": 2, **SETTINGS[request.param]}


@pytest.fixture(scope="module")
def model(settings):
    return small_model(**settings)


def test_packed_rows_give_the_equations_of_each_sentence(model, settings):
    sides = (SOURCES, TARGETS)
    ids = [pad([sum(side, [])], 40) for side in sides]
    segments = [pad([np.repeat([1, 2, 3], list(map(len, side)))], 40) for side in sides]
    alone = [by_equations(model, *pair, **settings) for pair in zip(*sides, strict=True)]
    assert_allclose(model((*ids, *segments))[segments[1] > 0], np.concatenate(alone), atol=3e-5)


def test_a_beam_on_the_cache_scores_as_the_equations_do(model, settings):
    decoding = DecodingConfig(beam_size=2, n_best=2, extra_length=5, length_penalty=4)
    found, caps = search(model, tf.constant(pad(SOURCES)), decoding)
    assert max(caps) == min(max(map(len, SOURCES)) + 4, model.config.longest_output or 99)
    assert found.lengths.numpy().max() > 6
    for source, *hypotheses in zip(SOURCES, *(field.numpy() for field in found), strict=True):
        for ids, length, score in zip(*hypotheses, strict=True):
            logits = by_equations(model, source, [2, *ids[:length]], **settings)
            total = -equations.smoothed_loss(logits, ids[: length + 1], 0)
            assert score * ((6 + length) / 6) ** 4 == pytest.approx(total, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("jit_compile", ["off", "attention", "step"])
def test_every_weight_trains_and_survives_saving(tmp_path, jit_compile):
    model, (inputs, target) = small_model(output_bias=True, **SETTINGS["all"]), padded_batch()
    before = model.get_weights()
    model.compile(keras.optimizers.SGD(0.1), jit_compile=jit_compile)
    losses = model.fit(inputs, target, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert all((old != new).any() for old, new in zip(before, model.get_weights(), strict=True))
    model.save(tmp_path / "model.keras")
    assert_allclose(keras.saving.load_model(tmp_path / "model.keras")(inputs), model(inputs))


def test_sinusoids_run_past_max_length_and_learned_positions_say_that_they_cannot():
    source, target = [5] * 30 + [3], [2] + [7] * 20
    inputs, model = (np.int32([source]), np.int32([target])), small_model(max_length=8)
    assert_allclose(model(inputs)[0], by_equations(model, source, target), atol=3e-5)
    with pytest.raises(tft.UserError, match="longer than the 8 positions"):
        small_model(max_length=8, positions="learned")(inputs)


def test_learned_positions_fix_max_length():
    assert tft.TransformerConfig().inherit({"max_length": 300}).max_length == 300
    with pytest.raises(tft.UserError, match="max_length=256, not 300"):
        tft.TransformerConfig(positions="learned").inherit({"max_length": 300})


def test_d_k_changes_alone_as_in_table_3():
    attention = small_model(d_k=2).decoder_layers[0].cross_attention
    assert (attention.d_k, attention.d_v) == (2, 8)
