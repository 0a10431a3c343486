"""The signatures of `--fixed_shapes`: four for each of a few source lengths S.

They take one sentence, in int32 and float32 only, as browsers and GPU delegates need.
"""

import functools

import numpy as np
import tensorflow as tf

from tf_transformer import backend
from tf_transformer.config import DecodingConfig
from tf_transformer.decoding import search
from tf_transformer.decoding.beam_search import NEVER, beam_search
from tf_transformer.engines.tflite.signatures import (
    Signatures,
    Tensors,
    blocks_in,
    log_softmax,
    named,
    source_attention,
    unfolded,
)
from tf_transformer.model.transformer import Memory, Transformer
from tf_transformer.stored.model_directory import Description
from tf_transformer.text.shortlist import Shortlist

LENGTHS = (32, 64, 128)  # And last the model's own limit.


def signatures(
    model: Transformer, description: Description, shortlist: Shortlist | None
) -> Signatures:
    """A `shortlist` serves the buckets where it is shorter than the vocabulary, never the last."""
    config, decoding = model.config, description.decoding
    beam, empty = decoding.beam_size, model.empty_cache(1)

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
    for length in [*(n for n in LENGTHS if n < config.max_length), config.max_length]:
        is_last = length == config.max_length
        longest = min(length - 1 + decoding.extra_length, config.longest_output or tf.int32.max)
        steps = longest + 1 if is_last else length
        # Each hypothesis has one way to end, and n-gram blocking bars at most a piece a step.
        count = min(2 * beam + steps * bool(decoding.no_repeat_ngram_size), config.vocab_size)
        is_short = shortlist and count <= shortlist.most_pieces(length) < config.vocab_size
        its_list = shortlist if is_short and not is_last else None
        source = {"source_ids": integers(1, length)}
        encoded = source | blocks("memory", length)
        found[f"encode_{length}"] = functools.partial(_encode, model), source
        found[f"search_{length}"] = (
            functools.partial(_search, model, decoding, longest, its_list),
            encoded,
        )
        found[f"step_{length}"] = (
            functools.partial(_step, model, count, its_list),
            {
                "ids": integers(1, beam),
                "positions": integers(beam),
                "mask": integers(1, beam, beam * steps + beam),
                "asked": integers(beam),
                **encoded,
                **blocks("cache", beam * steps),
            },
        )
        found[f"source_attention_{length}"] = (
            functools.partial(source_attention, model, description),
            source | {"target_ids": integers(1, length)},
        )
    return found


class _Choices:
    """The pieces that a sentence's translation is made of: its shortlist, or else all."""

    def __init__(self, model: Transformer, shortlist: Shortlist | None, source_ids: tf.Tensor):
        config, embedding = model.config, model.embedding
        self._scale, self._matrix = embedding.logit_scale, embedding.output_matrix
        self._bias = embedding.bias
        barred = np.zeros((2, config.vocab_size), np.float32)
        barred[0, sorted({config.pad_id, config.start_id} - {config.end_id})] = 1
        barred[1, config.end_id] = 1  # At the first position only: no translation is empty.
        self._barred, self.pieces = barred, None
        # The places of the end, and of a choice that is never taken.
        self.end, self.unused = config.end_id, int(barred[0].argmax())
        if shortlist:
            words = tf.where(source_ids != config.pad_id, source_ids, config.end_id)
            brought = tf.gather(shortlist.translations, tf.reshape(words, [-1]))
            # They come with repeats, of which only the last counts.
            last = np.array([*shortlist.always, config.end_id, config.end_id], np.int32)
            self.pieces = pieces = tf.concat([tf.reshape(brought, [-1]), last], 0)
            places = np.arange(pieces.shape[0], dtype=np.int32)
            self.unused, self.end = places[-2:].tolist()
            counted = tf.raw_ops.SparseToDense(  # A segment's maximum would have no fixed shape.
                sparse_indices=pieces,
                output_shape=[config.vocab_size],
                sparse_values=places,
                default_value=0,
                validate_indices=False,
            )
            self._once = tf.cast(tf.gather(counted, pieces) != places, tf.float32) * NEVER
            self._matrix = backend.look_up(self._matrix, pieces)
            if self._bias is not None:
                self._once += backend.look_up(self._bias, pieces)
            self._barred = tf.gather(barred, pieces, axis=1)

    def ids(self, places: tf.Tensor) -> tf.Tensor:
        return places if self.pieces is None else tf.gather(self.pieces, places)

    def logits(self, x: tf.Tensor) -> tf.Tensor:
        """[1, beam, choices], from the decoder's output."""
        x = unfolded(x * self._scale)
        if self.pieces is None:
            return backend.linear(x, self._matrix, self._bias, transposed=True)
        # XNNPACK repacks a product's second operand on every call, so that is the small one.
        columns = tf.matmul(self._matrix, tf.reshape(x, x.shape[1:]), transpose_b=True)
        return tf.expand_dims(tf.transpose(columns) + self._once, 0)

    def without_barred(self, scores: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        # Only matrices here: with vectors and slices, WebGPU gives wrong scores.
        place = tf.cast(tf.reshape(positions, [-1, 1]), tf.float32)
        is_barred = tf.nn.relu(1 - place * np.array([[0, 1]], np.float32)) @ self._barred
        if backend.current_pass().quantizable:  # Beside NEVER, all scores would be equal in int8.
            return tf.minimum(scores, is_barred * tf.reduce_min(scores, -1, keepdims=True))
        return scores + is_barred * NEVER


def _encode(model: Transformer, /, source_ids: tf.Tensor) -> Tensors:
    return named("memory", model.encode(source_ids).projected)


def _search(
    model: Transformer,
    decoding: DecodingConfig,
    longest: int,
    shortlist: Shortlist | None,
    /,
    **inputs: tf.Tensor,
) -> Tensors:
    """The model's own search. Its hypotheses are made of places among the choices."""
    config, beam, source_ids = model.config, decoding.beam_size, inputs["source_ids"]
    memory = Memory(blocks_in(inputs, "memory"), source_ids != config.pad_id)
    choices = _Choices(model, shortlist, source_ids)

    def step(
        places: tf.Tensor, position: tf.Tensor, parents: tf.Tensor, state: search.DecoderState
    ) -> tuple[tf.Tensor, search.DecoderState]:
        last = choices.ids(tf.cast(tf.gather(places, position, axis=2), tf.int32))
        last = tf.where(position == 0, config.start_id, last)
        logits, state = search.decode_next(
            model, last, position, parents, state, in_place=True, project=choices.logits
        )
        scores = choices.without_barred(log_softmax(logits), position)
        if size := decoding.no_repeat_ngram_size:
            # TFLite's scatter subtracts the old score once for each repeat of an index.
            scores = tf.maximum(scores, NEVER)
            scores = search.block_repeats(scores, places, position, size, choices.unused)
        return scores, state

    def with_room(steps: int, state: search.DecoderState) -> search.DecoderState:
        def padded(one: tf.Tensor) -> tf.Tensor:
            if one.dtype == tf.bool:
                more = tf.zeros((1, beam, steps * beam - one.shape[2]), tf.bool)
                return tf.concat([one, more], 2)
            return tf.pad(one, [[0, 0], [0, 0], [0, steps * beam - one.shape[2]], [0, 0]])

        return search.DecoderState(memory, *tf.nest.map_structure(padded, state[1:]))

    # The loop copies its cache at every step, so it starts with the room that most outputs need.
    length, enlarged = source_ids.shape[1], functools.partial(with_room, longest + 1)
    enlarge = (length, enlarged) if 1.5 * length < longest else None
    # Any finite values do for unused entries. Zeros would be stored in the file.
    unused = tf.nest.map_structure(lambda one: one[:, :, :1], memory.projected)
    first = search.DecoderState(memory, unused, tf.zeros((1, beam, 1), tf.bool))
    caps = search.output_caps(model, source_ids, decoding)[0]
    found = beam_search(
        step,
        with_room(length, first) if enlarge else enlarged(first),
        caps,
        start_id=choices.end,
        end_id=choices.end,
        beam_size=beam,
        alpha=decoding.length_penalty,
        style=decoding.beam_style,
        longest=longest,
        enlarge=enlarge,
    )
    return {
        "ids": choices.ids(found.ids[:, 0]),
        "length": found.lengths[:, 0],
        "score": found.scores[:, 0],
        "truncated": tf.cast(found.lengths[:, 0] >= caps, tf.int32),
    }


def _step(
    model: Transformer, count: int, shortlist: Shortlist | None, /, **inputs: tf.Tensor
) -> Tensors:
    """What XNNPACK lacks comes first or last, so that it takes the rest in one piece."""
    positions, source_ids = inputs["positions"], inputs["source_ids"]
    memory = Memory(blocks_in(inputs, "memory"), source_ids != model.config.pad_id)
    mask, cache = inputs["mask"] > 0, blocks_in(inputs, "cache")
    choices = _Choices(model, shortlist, source_ids)
    logits, new = model.decode(
        inputs["ids"], positions, mask, memory, cache, project=choices.logits
    )
    scores = log_softmax(tf.reshape(logits, logits.shape[1:]))
    best, places = tf.math.top_k(choices.without_barred(scores, positions), count)
    if shortlist:
        others = tf.cast(choices.pieces != tf.reshape(inputs["asked"], [-1, 1]), tf.float32)
        asked = tf.reduce_max(scores + others * NEVER, 1)
    else:
        rows = np.arange(scores.shape[0], dtype=np.int32) * scores.shape[1]
        asked = tf.gather(tf.reshape(scores, [-1]), inputs["asked"] + rows)
    return named("new", new) | {
        "pieces": choices.ids(places),
        "log_probabilities": best,
        "asked_log_probabilities": asked,
    }
