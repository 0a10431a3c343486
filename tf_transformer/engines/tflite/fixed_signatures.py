"""The signatures of `--fixed_shapes`: `encode_S` and `step_S` for each of a few lengths S.

They take one sentence, in int32 and float32 only, as browsers and GPU delegates need.
"""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tf_transformer import backend
from tf_transformer.config import DecodingConfig
from tf_transformer.decoding.beam_search import NEVER
from tf_transformer.engines.tflite.signatures import Signatures, Tensors, blocks_in, named
from tf_transformer.model.transformer import Memory, Transformer
from tf_transformer.text.shortlist import Shortlist

LENGTHS = (32, 64, 128)  # And last the model's own limit.


def signatures(
    model: Transformer, decoding: DecodingConfig, shortlist: Shortlist | None = None
) -> Signatures:
    """A `shortlist` serves the buckets where it is shorter than the vocabulary, never the last."""
    config, beam = model.config, decoding.beam_size
    longest = config.longest_output or config.max_length - 1 + decoding.extra_length
    buckets = [(length, length) for length in LENGTHS if length < config.max_length]
    empty = model.empty_cache(1)

    def blocks(kind: str, length: int) -> Tensors:
        return named(
            kind,
            tf.nest.map_structure(
                lambda one: tf.TensorSpec([1, one.shape[1], length, one.shape[3]]), empty
            ),
        )

    def integers(*shape: int) -> tf.TensorSpec:
        return tf.TensorSpec(shape, tf.int32)

    found: Signatures = {}
    for length, steps in [*buckets, (config.max_length, longest + 1)]:
        # Each hypothesis has one way to end, and n-gram blocking bars at most a piece a step.
        count = min(2 * beam + steps * bool(decoding.no_repeat_ngram_size), config.vocab_size)
        source = {"source_ids": integers(1, length)}
        found[f"encode_{length}"] = functools.partial(_encode, model), source
        is_short = shortlist and count <= shortlist.most_pieces(length) < config.vocab_size
        its_list = shortlist if is_short and length < config.max_length else None
        found[f"step_{length}"] = (
            functools.partial(_step, model, count, its_list),
            {
                "ids": integers(1, beam),
                "positions": integers(beam),
                "mask": integers(1, beam, beam * steps + beam),
                "asked": integers(beam),
                **source,
                **blocks("memory", length),
                **blocks("cache", beam * steps),
            },
        )
    return found


def _encode(model: Transformer, /, source_ids: tf.Tensor) -> Tensors:
    return named("memory", model.encode(source_ids).projected)


def _logits(embedding: Any, pieces: tf.Tensor | None, x: tf.Tensor) -> tf.Tensor:
    """The minimum keeps the converter from folding scales into a second copy of the embeddings."""
    x = tf.minimum(x * embedding.logit_scale, 3e38)
    matrix, bias = embedding.output_matrix, embedding.bias
    if pieces is None:
        return backend.linear(x, matrix, bias, transposed=True)
    logits = backend.linear(x, backend.look_up(matrix, pieces), transposed=True)
    return logits if bias is None else logits + backend.look_up(bias, pieces)


def _candidates(shortlist: Shortlist, source_ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The sentence's pieces, with repeats, and a bias that leaves one of each."""
    brought = tf.gather(shortlist.translations, tf.reshape(source_ids, [-1]))
    pieces = tf.concat([shortlist.always, tf.reshape(brought, [-1])], 0)
    places = np.arange(pieces.shape[0], dtype=np.int32)
    last = tf.raw_ops.SparseToDense(  # A segment's maximum would have no fixed shape in LiteRT.
        sparse_indices=pieces,
        output_shape=shortlist.translations.shape[:1],
        sparse_values=places,
        default_value=0,
        validate_indices=False,
    )
    return pieces, tf.cast(tf.gather(last, pieces) != places, tf.float32) * NEVER


def _step(
    model: Transformer, count: int, shortlist: Shortlist | None, /, **inputs: tf.Tensor
) -> Tensors:
    """What XNNPACK lacks comes first or last, so that it takes the rest in one piece."""
    config, positions, source_ids = model.config, inputs["positions"], inputs["source_ids"]
    memory = Memory(blocks_in(inputs, "memory"), source_ids != config.pad_id)
    mask, cache = inputs["mask"] > 0, blocks_in(inputs, "cache")
    scored = None
    if shortlist:
        scored, once = _candidates(shortlist, tf.where(memory.mask, source_ids, config.end_id))
    project = functools.partial(_logits, model.embedding, scored)
    logits, new = model.decode(inputs["ids"], positions, mask, memory, cache, project=project)
    logits = tf.reshape(logits, [-1, logits.shape[-1]])
    logits = logits + once if shortlist else logits
    top = tf.reduce_max(logits, 1, keepdims=True)
    total = top - tf.math.log(tf.reduce_max(tf.nn.softmax(logits), 1, keepdims=True))

    # Only matrices here: with vectors and slices, WebGPU gives wrong scores.
    barred = np.zeros((2, config.vocab_size), np.float32)
    barred[0, sorted({config.pad_id, config.start_id} - {config.end_id})] = NEVER
    barred[1, config.end_id] = NEVER  # At the first position only: no translation is empty.
    if shortlist:
        barred = tf.gather(barred, scored, axis=1)
    place = tf.cast(tf.reshape(positions, [-1, 1]), tf.float32)
    applies = tf.nn.relu(1 - place * np.array([[0, 1]], np.float32))
    best, pieces = tf.math.top_k(logits + applies @ barred, count)
    if shortlist:
        others = tf.cast(scored != tf.reshape(inputs["asked"], [-1, 1]), tf.float32)
        pieces, asked = tf.gather(scored, pieces), tf.reduce_max(logits + others * NEVER, 1)
    else:
        places = inputs["asked"] + np.arange(logits.shape[0], dtype=np.int32) * config.vocab_size
        asked = tf.gather(tf.reshape(logits, [-1]), places)
    return named("new", new) | {
        "pieces": pieces,
        "log_probabilities": best - total,
        "asked_log_probabilities": asked - tf.reshape(total, [-1]),
    }
