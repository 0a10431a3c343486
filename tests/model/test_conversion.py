"""People's own conversions and exports of the Keras model."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from numpy.testing import assert_allclose
from small_models import RELATIVE, padded_batch, small_model

from tf_transformer import backend


@pytest.mark.parametrize("quantizable", [False, True])
@pytest.mark.parametrize("offset", [0, -100, 100, -1e5, 1e5])
def test_a_masked_key_gets_no_weight_beside_any_scores(offset, quantizable):
    scores = np.float32([[0, 1, 5000, -5000], [0, 0, 0, 0]]) + np.float32(offset)
    with backend.forward_pass(quantizable=quantizable):
        weights = backend.softmax(tf.constant(scores), np.array([[1, 1, 0, 0], [1, 0, 0, 0]]) > 0)
    assert_allclose(weights, [[1 / (1 + np.e), np.e / (1 + np.e), 0, 0], [1, 0, 0, 0]], rtol=1e-6)


@pytest.mark.slow
def test_full_integer_conversion_keeps_the_logits():
    model, (inputs, _) = small_model(), padded_batch(32)
    function = tf.function(lambda source, target: model((source, target)), autograph=False)
    graph = function.get_concrete_function(
        *map(tf.TensorSpec.from_tensor, map(tf.constant, inputs))
    )
    converter = tf.lite.TFLiteConverter.from_concrete_functions([graph])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [list(inputs)]
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    interpreter = Interpreter(model_content=converter.convert())
    interpreter.allocate_tensors()
    for details, ids in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], ids)
    interpreter.invoke()
    logits = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    expected = model(inputs).numpy()
    assert np.abs(logits - expected).mean() < 0.1 * expected.std()


def run_tflite(content, inputs):
    runner = Interpreter(model_content=content).get_signature_runner("serving_default")
    names = sorted(runner.get_input_details(), key=lambda name: (name != "source_ids", name))
    [logits] = runner(**dict(zip(names, inputs, strict=True))).values()
    return logits


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.parametrize("state", ["fresh", "loaded"])
def test_keras_exports_work_before_any_call(state, tmp_path):
    model, (inputs, _) = small_model(), padded_batch()
    if state == "loaded":
        model = small_model(dropout=0.1, **RELATIVE)
        model.compile()
        model.build_optimizer()
        model.save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
    converted = tf.lite.TFLiteConverter.from_keras_model(model).convert()
    model.export(tmp_path / "saved", verbose=False)
    model.export(tmp_path / "model.tflite", "litert", verbose=False)
    expected = model(inputs)
    loaded = tf.saved_model.load(tmp_path / "saved")
    assert_allclose(loaded.serve(list(inputs)), expected, atol=1e-5)
    for content in (converted, (tmp_path / "model.tflite").read_bytes()):
        assert_allclose(run_tflite(content, inputs), expected, atol=1e-4)
