"""Models with other settings than the paper's: they compute, decode, train and are stored."""

import equations
import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from small_models import RELATIVE, ROTARY, by_equations, pad, padded_batch, sentences, small_model

import tf_transformer as tft
from tf_transformer.config import DecodingConfig
from tf_transformer.decoding.search import search

SETTINGS = {
    "window": {"attention_window": 2, "attention": "dot_product"},
    "learned": {"positions": "learned", "max_length": 11, "output_bias": True},
    "widths": {
        "num_heads": 3,
        "d_k": 2,
        "d_v": 7,
        "num_encoder_layers": 2,
        "attention": "additive",
    },
    "all": {"attention": "additive", "attention_window": 3, "positions": "learned", "d_k": 3},
    "relative": RELATIVE,
    "rotary": ROTARY,
    "relative window": RELATIVE | {"attention_window": 3, "attention": "additive"},
    "rotary window": ROTARY | {"attention_window": 2, "norm": "rms"},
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
@pytest.mark.parametrize(
    ("name", "jit_compile"),
    [
        ("all", "off"),
        ("relative window", "attention"),
        ("relative", "step"),
        pytest.param("all", "step", marks=pytest.mark.release),
        pytest.param("rotary", "step", marks=pytest.mark.release),
    ],
)
def test_every_weight_trains_and_survives_saving(tmp_path, name, jit_compile):
    model, (inputs, target) = small_model(**SETTINGS[name] | {"output_bias": True}), padded_batch()
    before = model.get_weights()
    model.compile(keras.optimizers.SGD(0.1), jit_compile=jit_compile)
    losses = model.fit(inputs, target, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    for old, (path, new) in zip(before, model.named_weights().items(), strict=True):
        # A dot product's softmax is blind to what is added to every key.
        assert (old != new.numpy()).any() or (name == "rotary" and path.endswith("key/bias")), path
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


@pytest.mark.parametrize("name", ["relative", "rotary"])
def test_the_variants_compute_in_half_precision(name):
    half, (inputs, _) = small_model(dtype="mixed_bfloat16", **SETTINGS[name]), padded_batch()
    assert_allclose(half(inputs), small_model(**SETTINGS[name])(inputs), atol=0.3)


def test_shared_heads_shrink_the_cache():
    [cache] = small_model(num_heads=4, num_kv_heads=2).empty_cache(5)
    assert cache.key.shape == cache.value.shape == (5, 2, 0, 4)


@pytest.mark.parametrize(
    "scales", [{"logit_scale": 1 / 8}, {"tie_output": False, "logit_scale": 3.0}, {}]
)
def test_other_scales_start_with_logits_of_the_usual_size(scales):
    config = tft.TransformerConfig.tiny(
        vocab_size=500,
        d_model=64,
        embedding_scale=1.0,
        num_encoder_layers=1,
        num_decoder_layers=1,
        **scales,
    )
    logits = tft.Transformer(config)(padded_batch()[0])
    assert 0.7 < np.std(logits) < 1.4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_kv_heads": 3}, r"num_heads \(8\) must be a multiple of num_kv_heads \(3\)"),
        ({"positions": "rotary", "d_k": 5}, "d_k must be even, not 5"),
        ({"positions": "rotary", "attention": "additive"}, "need a dot product"),
        ({"relative_max_distance": 16}, r"relative_max_distance \(16\) must be more than half"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(changes, message):
    with pytest.raises(tft.UserError, match=message):
        tft.TransformerConfig(**changes)
