"""Writing a TFLite file: builtin ops only, with signatures `encode` and `decode_step`."""

import contextlib
import io
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

import tf_transformer.formats.tflite.engine  # noqa: F401  Without LiteRT, fail before converting.
from tf_transformer import backend, runtime
from tf_transformer.formats import layout
from tf_transformer.layers import KeyValue
from tf_transformer.model.transformer import Memory, Transformer
from tf_transformer.model_directory import Description

Tensors = dict[str, tf.Tensor]


def write(
    model: Transformer, description: Description, directory: Path, quantize: str | None
) -> None:
    root = tf.Module()
    root.weights = [weight.value for weight in model.weights]
    signatures = _signatures(model, shortlisted=(directory / layout.SHORTLIST).exists())
    with (
        tempfile.TemporaryDirectory(dir=directory) as scratch,
        runtime.quiet_native_log(),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        tf.saved_model.save(root, scratch, signatures)
        converter = tf.lite.TFLiteConverter.from_saved_model(scratch, list(signatures))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        if quantize:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if quantize == "float16":
            converter.target_spec.supported_types = [tf.float16]
        content = converter.convert()
    (directory / layout.TFLITE).write_bytes(content)
    layout.write_description(description, directory, "tflite")


def _signatures(
    model: Transformer, shortlisted: bool
) -> dict[str, tf.types.experimental.ConcreteFunction]:
    """`decode_step` comes first: only the first graph's tensors can be written in place."""
    layers = range(model.config.num_decoder_layers)

    def encode(source_ids: tf.Tensor) -> Tensors:
        return _named("memory", model.encode(source_ids).projected)

    def look_up(pieces: tf.Tensor) -> Tensors:
        embedding = model.embedding
        bias = tf.zeros_like(pieces, tf.float32)
        rows = backend.look_up(embedding.output_matrix, pieces)
        return {
            "output_embeddings": rows * embedding.logit_scale,
            "bias": bias if embedding.bias is None else backend.look_up(embedding.bias, pieces),
        }

    def decode_step(**inputs: tf.Tensor) -> Tensors:
        def onto_shortlist(x: tf.Tensor) -> tf.Tensor:
            # XNNPACK repacks a product's second operand on every call, so that is the small one.
            sides = (inputs["output_embeddings"], x)
            rows = (tf.reshape(side, [1, -1, x.shape[-1]]) for side in sides)
            columns = tf.matmul(*rows, transpose_b=True)
            shape = [*tf.unstack(tf.shape(x)[:2]), -1]
            logits = tf.reshape(tf.transpose(columns, [0, 2, 1]), shape)
            return logits + tf.expand_dims(inputs["output_bias"], 1)

        memory, cache = (
            [KeyValue(inputs[f"{kind}_key_{n}"], inputs[f"{kind}_value_{n}"]) for n in layers]
            for kind in ("memory", "cache")
        )
        logits, new = model.decode(
            inputs["ids"],
            inputs["positions"],
            inputs["mask"],
            Memory(memory, inputs["source_mask"]),
            cache,
            project=onto_shortlist if shortlisted else None,
        )
        return {"log_probabilities": _log_softmax(logits)} | _named("new", new)

    empty = model.decoder_layers[0].self_attention.empty_cache(1)
    blocks = [KeyValue(*(tf.TensorSpec([None, t.shape[1], None, t.shape[3]]) for t in empty))]
    ids = tf.TensorSpec([None, None], tf.int32)
    step_inputs = {
        "ids": ids,
        "positions": tf.TensorSpec([None], tf.int32),
        "mask": tf.TensorSpec([None, None, None], tf.bool),
        "source_mask": tf.TensorSpec([None, None], tf.bool),
        **_named("memory", blocks * len(layers)),
        **_named("cache", blocks * len(layers)),
    }
    graphs: dict[Any, dict[str, tf.TensorSpec]] = {
        decode_step: step_inputs,
        encode: {"source_ids": ids},
    }
    if shortlisted:
        step_inputs["output_embeddings"] = tf.TensorSpec([None, model.config.d_model])
        step_inputs["output_bias"] = tf.TensorSpec([None, None])
        graphs[look_up] = {"pieces": tf.TensorSpec([None], tf.int32)}
    return {
        function.__name__: tf.function(function, autograph=False).get_concrete_function(**inputs)
        for function, inputs in graphs.items()
    }


def _log_softmax(logits: tf.Tensor) -> tf.Tensor:
    """In ops that XNNPACK has, at a third of the cost. The top probability never underflows."""
    top = tf.math.log(tf.reduce_max(tf.nn.softmax(logits), -1, keepdims=True))
    return logits - (tf.reduce_max(logits, -1, keepdims=True) - top)


def _named(kind: str, blocks: Sequence[KeyValue]) -> Tensors:
    """A tensor of its own for each layer, since slicing a stacked one would copy it every step."""
    return {
        f"{kind}_{part}_{n}": tensor
        for n, block in enumerate(blocks)
        for part, tensor in block._asdict().items()
    }
