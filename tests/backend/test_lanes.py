"""Sharing a batch's rows among a CPU's cores."""

import keras
import pytest
import tensorflow as tf
from bigram import Bigram
from numpy.testing import assert_allclose
from small_models import padded_batch, small_model

import tf_transformer as tft
from tf_transformer import runtime
from tf_transformer.backend.batches import Batch
from tf_transformer.backend.step import in_lanes
from tf_transformer.config import TrainingConfig
from tf_transformer.training.cluster import choose_lanes


@pytest.mark.parametrize(
    ("make", "rows", "lanes", "device_tokens"),
    [
        pytest.param(small_model, 5, 2, None, marks=pytest.mark.slow),
        (Bigram, 2, 3, None),
        (Bigram, 7, 2, 40),
    ],
)
def test_lanes_make_the_update_of_one(make, rows, lanes, device_tokens):
    def trained(**options):
        model = make()
        model.compile(keras.optimizers.SGD(0.5), metrics=["accuracy"], **options)
        logs = model.fit(*padded_batch(rows), verbose=0).history
        return [*logs["loss"], *logs["accuracy"], *model.get_weights()]

    shared = trained(cpu_lanes=lanes, device_tokens=device_tokens)
    for found, expected in zip(shared, trained(), strict=True):
        assert_allclose(found, expected, atol=2e-6)


def test_lanes_are_refused_under_xla():
    with pytest.raises(tft.UserError, match="cpu_lanes"):
        small_model().compile(cpu_lanes=2, jit_compile="step")
    for settings in ({"jit_compile": "step"}, {"cpu_replicas": 2}):
        with pytest.raises(tft.UserError, match="cpu_lanes"):
            TrainingConfig(cpu_lanes=2, **settings)


def test_each_lane_has_its_own_rows_and_its_own_number_for_dropout():
    calls = []

    def record(share, number):
        calls.append((share.target_ids.numpy().tolist(), int(number)))
        return [tf.reduce_sum(share.weights)]

    batch = Batch._make([tf.range(5.0)] * len(Batch._fields))
    for micro_batch in (0, 1):
        assert in_lanes(record, 2, batch, tf.constant(micro_batch))[0] == 10
    assert [rows for rows, _ in calls] == [[0, 1], [2, 3, 4]] * 2
    assert len({number for _, number in calls}) == 4


@pytest.mark.parametrize(
    ("cores", "settings", "environment", "lanes"),
    [
        (2, {}, {}, 2),
        (4, {}, {}, 4),
        (8, {}, {}, 1),
        (8, {"cpu_lanes": 3}, {}, 3),
        (2, {"cpu_lanes": 1}, {}, 1),
        (2, {"device_tokens": 500}, {}, 1),
        (2, {"cpu_replicas": 2}, {}, 1),
        (2, {"jit_compile": "attention"}, {}, 1),
        (2, {}, {"TF_NUM_INTRAOP_THREADS": "2"}, 1),
    ],
)
def test_a_few_cores_get_a_lane_each_and_one_thread_for_each_op(
    monkeypatch, cores, settings, environment, lanes
):
    threads = []
    monkeypatch.setattr(runtime, "cores", lambda: cores)
    monkeypatch.setattr("os.environ", environment)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    monkeypatch.setattr(tf.config.threading, "set_intra_op_parallelism_threads", threads.append)
    monkeypatch.setattr(tf.config.threading, "set_inter_op_parallelism_threads", threads.append)
    assert choose_lanes(TrainingConfig(**settings)) == lanes
    assert threads == ([1, cores] if lanes > 1 else [])
