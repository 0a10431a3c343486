"""The model as a step callback, and the two things done with it: searching and scoring."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

from tf_transformer.backend.graphs import is_compiling
from tf_transformer.config import DecodingConfig
from tf_transformer.decoding.beam_search import NEVER, Hypotheses, Step, beam_search
from tf_transformer.layers import KeyValue
from tf_transformer.model.transformer import Memory, Transformer


class DecoderState(NamedTuple):
    """The cache has an entry for each hypothesis of each step, and is never reordered.

    Under XLA it has room for all steps from the start, and is written in place. Otherwise it
    grows, because attending to the unused entries would cost a CPU more than copying the used ones.
    """

    memory: Memory
    cache: Sequence[KeyValue]  # [batch, heads, steps * beam, depth]
    history: tf.Tensor  # [batch, beam, steps * beam]: the entries that a hypothesis descends from


def search(
    model: Transformer,
    source_ids: tf.Tensor,
    decoding: DecodingConfig,
    n_best: tf.Tensor | None = None,  # Instead of the config's, where one graph serves several.
    beam_size: tf.Tensor | None = None,  # Likewise.
) -> tuple[Hypotheses, tf.Tensor]:
    """Translates padded sources, each with its end id. Also returns each output's cap [batch]."""
    config, beam = model.config, decoding.beam_size if beam_size is None else beam_size
    max_lengths, longest = output_caps(model, source_ids, decoding)
    hypotheses = beam_search(
        model_step(model, decoding.no_repeat_ngram_size),
        first_state(model, source_ids, beam, longest),
        max_lengths,
        start_id=config.start_id,
        end_id=config.end_id,
        beam_size=beam,
        alpha=decoding.length_penalty,
        style=decoding.beam_style,
        n_best=decoding.n_best if n_best is None else n_best,
        longest=longest,
    )
    return hypotheses, max_lengths


def log_probabilities(
    model: Transformer, source_ids: tf.Tensor, target_ids: tf.Tensor
) -> tf.Tensor:
    """log P(target | source) for each padded pair; both sides have their end id."""
    start = [[0, 0], [1, 0]]
    inputs = tf.pad(target_ids[:, :-1], start, constant_values=model.config.start_id)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(target_ids, model((source_ids, inputs)))
    return -tf.reduce_sum(tf.where(target_ids != model.config.pad_id, losses, 0.0), 1)


def output_caps(
    model: Transformer, source_ids: tf.Tensor, decoding: DecodingConfig
) -> tuple[tf.Tensor, int | None]:
    """The most pieces that each translation may have; neither side's end is counted.

    Under XLA, also the most for any sources of this shape.
    """
    source_lengths = tf.reduce_sum(tf.cast(source_ids != model.config.pad_id, tf.int32), 1) - 1
    extra, limit = decoding.extra_length, model.config.longest_output or tf.int32.max
    longest = min(source_ids.shape[1] - 1 + extra, limit) if is_compiling() else None
    return tf.minimum(source_lengths + extra, limit), longest


def first_state(
    model: Transformer, source_ids: tf.Tensor, beam_size: int, longest: int | None
) -> DecoderState:
    """The encoded sources, and an empty cache with room for `longest` pieces if that is given."""
    batch_size = tf.shape(source_ids)[0]
    cache, entries = model.empty_cache(batch_size), 0
    if longest is not None:
        entries = (longest + 1) * beam_size
        room = [[0, 0], [0, 0], [0, entries], [0, 0]]
        cache = tf.nest.map_structure(lambda empty: tf.pad(empty, room), cache)
    history = tf.zeros((batch_size, beam_size, entries), tf.bool)
    return DecoderState(model.encode(source_ids), cache, history)


def model_step(model: Transformer, no_repeat_ngram_size: int = 0) -> Step:
    """The callback that a search takes. It never offers padding or a second start.

    Nor does it offer the end at once: label smoothing leaves that enough probability to beat every
    real translation of a hard sentence, which would then be lost.
    """
    config = model.config
    never = sorted({config.pad_id, config.start_id} - {config.end_id})

    def step(
        ids: tf.Tensor, position: tf.Tensor, parents: tf.Tensor, state: DecoderState
    ) -> tuple[tf.Tensor, DecoderState]:
        last = tf.gather(ids, position, axis=2)
        logits, state = decode_next(model, last, position, parents, state, is_compiling())
        banned = tf.reduce_sum(tf.one_hot(never, config.vocab_size, NEVER, 0.0), 0)
        banned += tf.one_hot(config.end_id, config.vocab_size, tf.where(position == 0, NEVER, 0))
        logits.set_shape([*ids.shape[:2], config.vocab_size])  # Layers may lose a beam of one.
        next_piece = tf.nn.bias_add(tf.nn.log_softmax(logits), banned)
        if no_repeat_ngram_size:
            next_piece = block_repeats(next_piece, ids, position, no_repeat_ngram_size, never[0])
        return next_piece, state

    return step


def decode_next(
    model: Transformer,
    last: tf.Tensor,  # [batch, beam]: each hypothesis' latest piece
    position: tf.Tensor,
    parents: tf.Tensor,
    state: DecoderState,
    in_place: bool,  # The cache has room for all steps.
    project: Callable[[tf.Tensor], tf.Tensor] | None = None,
) -> tuple[tf.Tensor, DecoderState]:
    """The logits of each hypothesis' next piece, and the state with this step in its cache."""
    beam_size = last.shape[1] or tf.shape(last)[1]
    past = tf.gather(state.history, parents, batch_dims=1)
    itself = tf.eye(beam_size, batch_shape=tf.shape(last)[:1], dtype=tf.bool)
    mask = tf.concat([past, itself], 2)
    logits, new = model.decode(
        last, position[None], mask, state.memory, state.cache, project=project
    )

    def append(old: tf.Tensor, added: tf.Tensor) -> tf.Tensor:
        if in_place:
            corner = position * beam_size * tf.one_hot(2, old.shape.rank, 1, 0)
            return dynamic_update_slice(old, added, corner)
        window = model.config.attention_window  # What lies further back is never seen again.
        both = tf.concat([old, added], 2)
        return both[:, :, -window * beam_size :] if window else both

    cache, history = tf.nest.map_structure(append, (state.cache, past), (new, itself))
    return logits, DecoderState(state.memory, cache, history)


def block_repeats(
    next_piece: tf.Tensor, ids: tf.Tensor, position: tf.Tensor, size: int, banned_id: int
) -> tf.Tensor:
    """Forbids each piece that would complete an n-gram which the hypothesis holds already.

    So that shapes stay fixed, every n-gram forbids a piece: `banned_id`, if it is no such repeat.
    """
    starts = tf.range(1, tf.shape(ids)[2])
    places = tf.minimum(starts[:, None] + tf.range(size), position)
    ngrams = tf.gather(ids, places, axis=2)  # [batch, beam, starts, size]
    latest = tf.gather(ids, tf.maximum(position + tf.range(2 - size, 1), 0), axis=2)
    is_whole = starts + size - 1 <= position
    repeats = is_whole & tf.reduce_all(ngrams[:, :, :, :-1] == latest[:, :, None], 3)
    pieces = tf.where(repeats, ngrams[:, :, :, -1], tf.cast(banned_id, ids.dtype))

    batch_size, beam_size, _ = tf.unstack(tf.shape(ids, ids.dtype))
    rows = tf.reshape(tf.range(batch_size * beam_size), [batch_size, beam_size, 1])
    flat = tf.reshape(rows * next_piece.shape[-1] + pieces, [-1, 1])
    never = tf.fill(tf.shape(flat)[:1], NEVER)
    blocked = tf.tensor_scatter_nd_update(tf.reshape(next_piece, [-1]), flat, never)
    return tf.ensure_shape(tf.reshape(blocked, tf.shape(next_piece)), next_piece.shape)
