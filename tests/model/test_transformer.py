import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from small_models import by_equations, pad, padded_batch, sentences, small_model

import tf_transformer as tft

SOURCES, TARGETS = sentences(3, 1, 6), sentences(3, 2, 10)


@pytest.fixture(scope="module", params=[False, True], ids=["post-norm", "pre-norm"])
def settings(request):
    return {"num_encoder_layers": 2, "num_decoder_layers": 3, "norm_first": request.param}


@pytest.fixture(scope="module")
def model(settings):
    return small_model(**settings)


@pytest.mark.parametrize("extra", [0, 6])
def test_padded_batches_give_the_equations_of_each_sentence_alone(model, settings, extra):
    widths = [max(map(len, side)) + extra for side in (SOURCES, TARGETS)]
    logits = model((pad(SOURCES, widths[0]), pad(TARGETS, widths[1])))
    assert logits.shape == (3, widths[1], 23)
    for row, source, target in zip(logits, SOURCES, TARGETS, strict=True):
        assert_allclose(
            row[: len(target)], by_equations(model, source, target, **settings), atol=2e-5
        )


def test_packed_sentences_do_not_see_each_other(model, settings):
    ids = [pad([sum(side, [])], 30 + n) for n, side in enumerate((SOURCES, TARGETS))]
    segments = [
        pad([np.repeat([1, 2, 3], list(map(len, side)))], 30 + n)
        for n, side in enumerate((SOURCES, TARGETS))
    ]
    alone = [by_equations(model, *pair, **settings) for pair in zip(SOURCES, TARGETS, strict=True)]
    assert_allclose(model((*ids, *segments))[segments[1] > 0], np.concatenate(alone), atol=2e-5)


def test_no_position_sees_the_future(model):
    source, target = np.array([[5, 6, 7, 3]]), np.array([[2, 8, 9, 10, 11, 12]])
    targets = np.where(np.eye(6, dtype=bool), 20, target)  # Row n has another token at n.
    targets[0] = target
    logits, *others = model((source.repeat(6, 0), targets)).numpy()
    for position, changed in enumerate(others, 1):
        assert_allclose(changed[:position], logits[:position], atol=1e-6)
        assert np.abs(changed - logits)[position:].max(-1).min() > 1e-4


def test_cached_decoding_equals_the_full_pass(model):
    source, target = tf.constant(pad(SOURCES)), tf.constant(pad(TARGETS))
    full, memory, cache = model((source, target)), model.encode(source), model.empty_cache(3)
    for step in range(4):
        mask = tf.ones((3, 1, step + 1), tf.bool)
        logits, new = model.decode(target[:, step, None], tf.constant([step]), mask, memory, cache)
        cache = tf.nest.map_structure(lambda *parts: tf.concat(parts, 2), cache, new)
        assert_allclose(logits[:, 0], full[:, step], atol=2e-5)


def test_padding_need_not_be_zero():
    model = small_model(pad_id=22, start_id=22, end_id=0)
    logits = model((np.array([[5, 0, 22, 22]]), np.array([[22, 7, 0]])))
    assert_allclose(logits[0], by_equations(model, [5, 0], [22, 7, 0]), atol=2e-5)


@pytest.mark.parametrize(("size", "parameters"), [("base", 63_082_496), ("big", 214_245_376)])
def test_the_papers_models_have_their_sizes(size, parameters):
    with keras.StatelessScope(initialize_variables=False):  # Shapes only.
        model = tft.Transformer(getattr(tft.TransformerConfig, size)())
    assert model.count_params() == parameters


def test_dropout_acts_in_training_only():
    model, (inputs, _) = small_model(dropout=0.3), padded_batch()
    assert_allclose(model(inputs), small_model()(inputs))
    assert np.abs(model(inputs, training=True) - model(inputs)).max() > 0.1


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_half_precision_keeps_the_delicate_operations_in_float32(policy):
    model, (inputs, _) = small_model(dtype=policy), padded_batch()
    function = tf.function(model, autograph=False).get_concrete_function(
        tuple(map(tf.constant, inputs))
    )
    types = {}
    for operation in function.graph.get_operations():
        types.setdefault(operation.type, set()).update(t.dtype.name for t in operation.outputs)
    assert types["MatMul"] == {policy.removeprefix("mixed_")}
    assert all(types[name] == {"float32"} for name in ("Softmax", "Rsqrt", "Mean", "Sin"))
    assert function.structured_outputs.dtype == tf.float32
    assert_allclose(model(inputs), small_model()(inputs), atol=0.1)


def test_summary_lists_the_layers_with_their_sizes(capsys):
    model = small_model()
    model.summary(line_length=120)
    shown = capsys.readouterr().out
    assert all(name in shown for name in ("embedding", "encoder_0", "decoder_0"))
    assert f"{model.count_params():,}" in shown
    assert "unbuilt" not in shown and "?" not in shown


def test_a_single_input_is_refused():
    with pytest.raises(ValueError, match="source_ids, decoder_input_ids"):
        small_model()(np.ones((2, 3), "int32"))


def test_a_layer_that_knows_only_the_papers_positions_can_stand_in():
    class Plain(tft.layers.EncoderLayer):
        def call(self, x, attention_mask=None, training=False):
            return super().call(x, attention_mask, training)

    model, (inputs, _) = small_model(), padded_batch()
    expected, (stock,) = model(inputs), model.encoder_layers
    model.encoder_layers[0] = Plain.from_config(stock.get_config())
    model.encoder_layers[0].build((None, None, 16))
    model.encoder_layers[0].set_weights(stock.get_weights())
    assert_allclose(model(inputs), expected)


@pytest.mark.parametrize("setting", ["attention_dropout", "activation_dropout"])
def test_the_other_dropouts_act_only_in_training_and_are_no_part_of_the_architecture(setting):
    plain, model = small_model(), small_model(**{setting: 0.5})
    assert model.config == plain.config.inherit({setting: 0.5})
    inputs = np.int32([[5, 6, 7, 3]]), np.int32([[2, 8, 9]])
    assert_allclose(model(inputs), plain(inputs, training=True), atol=1e-6)
    assert np.abs(model(inputs, training=True) - model(inputs)).max() > 0.01
