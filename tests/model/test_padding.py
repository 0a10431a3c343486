"""The model's results do not depend on how a batch is padded, or whether it is."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from small_models import RELATIVE, ROTARY, sentences, small_model

SOURCES, TARGETS = sentences(4, 0, 7), [*sentences(3, 1, 10), [3]]


def batches(config):
    """The same four pairs, in each way in which people write them."""

    def pad(rows, side):
        return keras.utils.pad_sequences(rows, padding=side, value=config.pad_id)

    read = [[config.start_id, *target[:-1]] for target in TARGETS]
    source, target = pad(SOURCES, "pre"), pad(TARGETS, "pre")
    whole = pad([[config.start_id, *target] for target in TARGETS], "pre")
    ragged = [tf.ragged.constant(rows, tf.int32) for rows in (SOURCES, read, TARGETS)]
    return {
        "right": ((pad(SOURCES, "post"), pad(read, "post")), pad(TARGETS, "post")),
        "left": ((source, pad(read, "pre")), target),
        "left, then shifted": ((source, whole[:, :-1]), whole[:, 1:]),
        "left, then started": ((source, np.insert(target[:, :-1], 0, config.start_id, 1)), target),
        "ragged": (tuple(ragged[:2]), ragged[2]),
    }


@pytest.mark.parametrize(
    "changes",
    [{}, RELATIVE | {"start_id": 0}, ROTARY | {"pad_id": 1, "attention_window": 2}],
    ids=["paper", "starts with its padding", "pads with 1"],
)
def test_logits_are_the_same(changes):
    model = small_model(**changes)
    found = {}
    for name, (inputs, target) in batches(model.config).items():
        logits = model(inputs)
        if name == "ragged":
            found[name] = logits.flat_values
        else:
            found[name] = logits[~np.isin(target, [model.config.pad_id, model.config.start_id])]
        assert_allclose(found[name], found["right"], atol=2e-5, err_msg=name)


def test_the_encoder_takes_ragged_rows():
    model = small_model()
    ragged, padded = (batches(model.config)[name][0][0] for name in ("ragged", "right"))
    assert_allclose(model.encoder_states(ragged), model.encoder_states(padded), atol=1e-6)


def test_lengths_that_make_a_triangle_are_not_taken_for_a_causal_mask():
    model, ids = small_model(), 5 * np.tri(4, dtype="int32")
    assert_allclose(model((ids, ids))[:1], model((ids[:1], ids[:1])), atol=1e-5)
    assert_allclose(model.encoder_states(ids)[:1], model.encoder_states(ids[:1]), atol=1e-5)


@pytest.mark.slow
def test_fit_evaluate_and_predict_are_the_same():
    model = small_model(pad_id=1)
    model.compile(keras.optimizers.SGD(0.1))
    weights, found = model.get_weights(), {}
    for name, batch in batches(model.config).items():
        model.set_weights(weights)
        model.fit(*batch, verbose=0, shuffle=False)
        found[name] = model.evaluate(*batch, verbose=0)
        assert found[name] == pytest.approx(found["right"], abs=1e-5), name
    predicted = model.predict(batch[0], batch_size=3, verbose=0)
    assert predicted.row_lengths().numpy().tolist() == list(map(len, TARGETS))
    assert_allclose(predicted.flat_values, model(batch[0]).flat_values, atol=1e-5)


@pytest.mark.slow
@pytest.mark.release
def test_ragged_batches_train_under_xla_with_weights_and_one_by_one():
    model = small_model()
    model.compile(keras.optimizers.SGD(0.0), jit_compile="step")
    both = batches(model.config)
    (inputs, target), (padded_inputs, padded_target) = both["ragged"], both["right"]
    expected = model.test_on_batch(padded_inputs, padded_target, np.float32(padded_target))
    model.reset_metrics()
    loss = model.train_on_batch(inputs, target, tf.cast(target, tf.float32))
    assert loss == pytest.approx(expected, abs=1e-5)
