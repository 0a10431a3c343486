"""Writing a TFLite file, in builtin ops only."""

import contextlib
import io
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf

import tf_transformer.engines.tflite.engine  # noqa: F401  Without LiteRT, fail before converting.
from tf_transformer import runtime
from tf_transformer.engines.tflite import activations, editing, weights
from tf_transformer.engines.tflite.graphs import Graphs
from tf_transformer.model.transformer import Transformer
from tf_transformer.stored import layout
from tf_transformer.stored.model_directory import Description
from tf_transformer.text.shortlist import Shortlist

_WEIGHT_BITS = {"int8": 8, "full_int8": 8, "int4": 4}


def write(
    model: Transformer,
    description: Description,
    directory: Path,
    quantize: str | None,
    fixed_shapes: bool = False,
    calibration: Iterable[tuple[str, str]] | None = None,
    configure_converter: Callable[[Any], None] | None = None,
) -> dict[str, int] | None:
    """After a calibration, it counts the ops of the encoder and the step that stay in float."""
    shortlist = Shortlist.load(path) if (path := directory / layout.SHORTLIST).exists() else None
    quantizable = calibration is not None or configure_converter is not None
    graphs = Graphs(model, description, fixed_shapes, shortlist, quantizable)
    names, examples = list(graphs.functions), None
    if quantize == "full_int8":
        calibrated = [name for name in names if name.startswith(("encode", "step"))]
        examples = graphs.representative_dataset(calibration or (), calibrated)
    elif calibration is not None:  # The converter would round the search's sums of scores too.
        names = [name for name in names if not name.startswith("search")]
        examples = graphs.representative_dataset(calibration, names)

    with runtime.quiet_native_log(), contextlib.redirect_stdout(io.StringIO()):
        with tempfile.TemporaryDirectory(dir=directory) as scratch:
            tf.saved_model.save(graphs.module, scratch, {n: graphs.functions[n] for n in names})
            converter = tf.lite.TFLiteConverter.from_saved_model(scratch, names)
            if quantize == "float16":
                converter.optimizations = [tf.lite.Optimize.DEFAULT]
                converter.target_spec.supported_types = [tf.float16]
            if configure_converter:
                converter.representative_dataset = None if quantize else examples
                configure_converter(converter)
            file = editing.File(converter.convert())
        editing.flatten_look_ups(file)
        ranges = {}
        if examples and quantize == "full_int8":
            ranges = activations.measure(file.to_bytes(), examples())
    if quantize in _WEIGHT_BITS:
        weights.quantize(file, _WEIGHT_BITS[quantize])
    for index, its in ranges.items():
        activations.quantize(file, file.graphs[index], its)
    (directory / layout.TFLITE).write_bytes(file.to_bytes())
    layout.write_description(description, directory, "tflite")
    return editing.float_ops(file) if examples else None
