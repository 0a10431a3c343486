"""The signatures for any batch and length."""

from collections.abc import Callable, Sequence
from functools import partial

import tensorflow as tf

from tf_transformer import backend
from tf_transformer.decoding.alignment import attention
from tf_transformer.layers import KeyValue
from tf_transformer.model.transformer import Memory, Transformer
from tf_transformer.stored.model_directory import Description
from tf_transformer.text.shortlist import Shortlist

Tensors = dict[str, tf.Tensor]
Signatures = dict[str, tuple[Callable[..., Tensors], dict[str, tf.TensorSpec]]]


def signatures(
    model: Transformer, description: Description, shortlist: Shortlist | None
) -> Signatures:
    """No name sorts before `decode_step`: only a file's first graph can be written in place."""
    layers = range(model.config.num_decoder_layers)

    def encode(source_ids: tf.Tensor) -> Tensors:
        return named("memory", model.encode(source_ids).projected)

    def look_up(pieces: tf.Tensor) -> Tensors:
        embedding = model.embedding
        bias = tf.zeros_like(pieces, tf.float32)
        rows = backend.look_up(embedding.output_matrix, pieces)
        return {
            "output_embeddings": rows * embedding.logit_scale,
            "bias": bias if embedding.bias is None else backend.look_up(embedding.bias, pieces),
        }

    def onto_all(x: tf.Tensor) -> tf.Tensor:
        x, bias = unfolded(x * model.embedding.logit_scale), model.embedding.bias
        return backend.linear(x, model.embedding.output_matrix, bias, transposed=True)

    def decode_step(**inputs: tf.Tensor) -> Tensors:
        def onto_shortlist(x: tf.Tensor) -> tf.Tensor:
            # XNNPACK repacks a product's second operand on every call, so that is the small one.
            sides = (inputs["output_embeddings"], x)
            rows = (tf.reshape(side, [1, -1, x.shape[-1]]) for side in sides)
            columns = tf.matmul(*rows, transpose_b=True)
            shape = [*tf.unstack(tf.shape(x)[:2]), -1]
            logits = tf.reshape(tf.transpose(columns, [0, 2, 1]), shape)
            return logits + tf.expand_dims(inputs["output_bias"], 1)

        logits, new = model.decode(
            inputs["ids"],
            inputs["positions"],
            inputs["mask"],
            Memory(blocks_in(inputs, "memory"), inputs["source_mask"]),
            blocks_in(inputs, "cache"),
            project=onto_shortlist if shortlist else onto_all,
        )
        return {"log_probabilities": log_softmax(logits)} | named("new", new)

    empty = model.decoder_layers[0].self_attention.empty_cache(1)
    blocks = [KeyValue(*(tf.TensorSpec([None, t.shape[1], None, t.shape[3]]) for t in empty))]
    ids = tf.TensorSpec([None, None], tf.int32)
    step_inputs = {
        "ids": ids,
        "positions": tf.TensorSpec([None], tf.int32),
        "mask": tf.TensorSpec([None, None, None], tf.bool),
        "source_mask": tf.TensorSpec([None, None], tf.bool),
        **named("memory", blocks * len(layers)),
        **named("cache", blocks * len(layers)),
    }
    found: Signatures = {
        "decode_step": (decode_step, step_inputs),
        "encode": (encode, {"source_ids": ids}),
        "source_attention": (
            partial(source_attention, model, description),
            {"source_ids": ids, "target_ids": ids},
        ),
    }
    if shortlist:
        step_inputs["output_embeddings"] = tf.TensorSpec([None, model.config.d_model])
        step_inputs["output_bias"] = tf.TensorSpec([None, None])
        found["look_up"] = look_up, {"pieces": tf.TensorSpec([None], tf.int32)}
    return found


def source_attention(
    model: Transformer, description: Description, /, source_ids: tf.Tensor, target_ids: tf.Tensor
) -> Tensors:
    return {"attention": attention(model, source_ids, target_ids, description.alignment)}


def unfolded(x: tf.Tensor) -> tf.Tensor:
    """`x`. The converter would fold its factors into a second copy of a tied matrix."""
    return tf.minimum(x, tf.reduce_max(x, -1, keepdims=True))


def log_softmax(logits: tf.Tensor) -> tf.Tensor:
    """In ops that XNNPACK has, at a third of the cost. The top probability never underflows."""
    if backend.current_pass().quantizable:  # In int8 it does.
        return tf.nn.log_softmax(logits)
    top = tf.math.log(tf.reduce_max(tf.nn.softmax(logits), -1, keepdims=True))
    return logits - (tf.reduce_max(logits, -1, keepdims=True) - top)


def named(kind: str, blocks: Sequence[KeyValue]) -> Tensors:
    """A tensor of its own for each layer, since slicing a stacked one would copy it every step."""
    return {
        f"{kind}_{part}_{n}": tensor
        for n, block in enumerate(blocks)
        for part, tensor in block._asdict().items()
    }


def blocks_in(inputs: Tensors, kind: str) -> list[KeyValue]:
    """What `named` took apart."""
    layers = range(sum(name.startswith(f"{kind}_key_") for name in inputs))
    return [KeyValue(inputs[f"{kind}_key_{n}"], inputs[f"{kind}_value_{n}"]) for n in layers]
