"""Newer GPUs round the operands of float32 products to ten bits, unless that is turned off."""

import numpy as np
import pytest
import tensorflow as tf
from small_models import randomize, small_model

from tf_transformer.model import copies


@pytest.fixture
def tf32(monkeypatch):
    """Has the CPU round so too, whenever TensorFlow's own switch is on."""
    matmul = tf.matmul

    def rounded(x):
        if not tf.config.experimental.tensor_float_32_execution_enabled():
            return x
        bits = tf.bitcast(tf.convert_to_tensor(x), tf.int32)
        return tf.bitcast(tf.bitwise.bitwise_and(bits + 2**12, -(2**13)), tf.float32)

    monkeypatch.setattr(tf, "matmul", lambda a, b, **how: matmul(rounded(a), rounded(b), **how))


def test_a_float32_lora_model_can_be_copied_for_saving_and_exporting(tf32):
    model, ids = small_model(), np.arange(4, 18).reshape(2, 7)
    model.enable_lora(2)
    copy = copies.float32_copy(randomize(model))
    assert tf.config.experimental.tensor_float_32_execution_enabled()
    logits = model((ids, ids)).numpy()
    assert 1e-4 < np.abs(copy((ids, ids)) - logits).max() / np.abs(logits).max() < 1e-2
