"""Writing a TFLite file, in builtin ops only."""

import contextlib
import io
import tempfile
from pathlib import Path

import tensorflow as tf

import tf_transformer.engines.tflite.engine  # noqa: F401  Without LiteRT, fail before converting.
from tf_transformer import backend, runtime
from tf_transformer.engines.tflite import editing, fixed_signatures, signatures, weights
from tf_transformer.model.transformer import Transformer
from tf_transformer.stored import layout
from tf_transformer.stored.model_directory import Description
from tf_transformer.text.shortlist import Shortlist


def write(
    model: Transformer, description: Description, directory: Path, quantize: str | None
) -> None:
    shortlist = Shortlist.load(path) if (path := directory / layout.SHORTLIST).exists() else None
    graphs = signatures.signatures(model, description, shortlist)
    (directory / layout.TFLITE).write_bytes(_convert(model, graphs, directory, quantize))
    layout.write_description(description, directory, "tflite")


def write_fixed_shapes(
    model: Transformer, description: Description, directory: Path, quantize: str | None
) -> None:
    shortlist = Shortlist.load(path) if (path := directory / layout.SHORTLIST).exists() else None
    graphs = fixed_signatures.signatures(model, description, shortlist)
    (directory / layout.TFLITE).write_bytes(_convert(model, graphs, directory, quantize))
    layout.write_description(description, directory, "tflite")


def _convert(
    model: Transformer, graphs: signatures.Signatures, directory: Path, quantize: str | None
) -> bytes:
    root = tf.Module()
    root.weights = [weight.value for weight in model.weights]
    with backend.forward_pass(quantizable=False):
        traced = {
            name: tf.function(function, autograph=False).get_concrete_function(**inputs)
            for name, (function, inputs) in graphs.items()
        }
    with (
        tempfile.TemporaryDirectory(dir=directory) as scratch,
        runtime.quiet_native_log(),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        tf.saved_model.save(root, scratch, traced)
        converter = tf.lite.TFLiteConverter.from_saved_model(scratch, list(traced))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        if quantize == "float16":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.target_spec.supported_types = [tf.float16]
        file = editing.File(converter.convert())
    editing.flatten_look_ups(file)
    if quantize in ("int8", "int4"):
        weights.quantize(file, int(quantize[-1]))
    return file.to_bytes()
