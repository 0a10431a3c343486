"""The model as a step callback, and the two things done with it: searching and scoring."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tf_transformer.config import DecodingConfig
from tf_transformer.decoding.beam_search import NEVER, Hypotheses, Step, beam_search
from tf_transformer.layers import KeyValue
from tf_transformer.model.transformer import Memory, Transformer


class DecoderState(NamedTuple):
    """The cache has an entry for each hypothesis of each step, and is never reordered."""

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
    max_lengths = output_caps(model, source_ids, decoding)
    hypotheses = beam_search(
        model_step(model, decoding.no_repeat_ngram_size),
        first_state(model, source_ids, beam),
        max_lengths,
        start_id=config.start_id,
        end_id=config.end_id,
        beam_size=beam,
        alpha=decoding.length_penalty,
        style=decoding.beam_style,
        n_best=decoding.n_best if n_best is None else n_best,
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


def output_caps(model: Transformer, source_ids: tf.Tensor, decoding: DecodingConfig) -> tf.Tensor:
    """The most pieces that each translation may have; neither side's end is counted."""
    source_lengths = tf.reduce_sum(tf.cast(source_ids != model.config.pad_id, tf.int32), 1) - 1
    caps, longest = source_lengths + decoding.extra_length, model.config.longest_output
    return caps if longest is None else tf.minimum(caps, longest)


def first_state(model: Transformer, source_ids: tf.Tensor, beam_size: int) -> DecoderState:
    batch_size = tf.shape(source_ids)[0]
    history = tf.zeros((batch_size, beam_size, 0), tf.bool)
    return DecoderState(model.encode(source_ids), model.empty_cache(batch_size), history)


def model_step(model: Transformer, no_repeat_ngram_size: int = 0) -> Step:
    """The callback that a search takes. It never offers padding or a second start.

    Nor does it offer the end at once: label smoothing leaves that enough probability to beat every
    real translation of a hard sentence, which would then be lost.
    """
    config = model.config
    never = sorted({config.pad_id, config.start_id} - {config.end_id})

    def step(
        ids: tf.Tensor, parents: tf.Tensor, state: DecoderState
    ) -> tuple[tf.Tensor, DecoderState]:
        beam_size = ids.shape[1] or tf.shape(ids)[1]
        itself = tf.eye(beam_size, batch_shape=tf.shape(ids)[:1], dtype=tf.bool)
        history = tf.concat([tf.gather(state.history, parents, batch_dims=1), itself], 2)
        position = tf.shape(ids)[2:] - 1
        logits, new = model.decode(ids[:, :, -1], position, history, state.memory, state.cache)
        cache = tf.nest.map_structure(lambda *parts: tf.concat(parts, 2), state.cache, new)
        if config.attention_window:  # What lies further back is never seen again.
            kept = slice(-config.attention_window * beam_size, None)
            cache, history = tf.nest.map_structure(lambda t: t[:, :, kept], (cache, history))
        banned = tf.reduce_sum(tf.one_hot(never, config.vocab_size, NEVER, 0.0), 0)
        banned += tf.one_hot(config.end_id, config.vocab_size, tf.where(position[0] == 0, NEVER, 0))
        next_piece = tf.nn.bias_add(tf.nn.log_softmax(logits), banned)
        if no_repeat_ngram_size:
            next_piece = _block_repeats(next_piece, ids[:, :, 1:], no_repeat_ngram_size)
        return next_piece, DecoderState(state.memory, cache, history)

    return step


def _block_repeats(next_piece: tf.Tensor, ids: tf.Tensor, size: int) -> tf.Tensor:
    """Forbids each piece that would complete an n-gram which the hypothesis holds already."""
    length = tf.shape(ids)[2]
    count = tf.maximum(length - size + 1, 0)
    ngrams = tf.gather(ids, tf.range(count)[:, None] + tf.range(size), axis=2)
    latest = tf.pad(ids, [[0, 0], [0, 0], [size - 1, 0]])[:, :, None, length:]
    repeats = tf.where(tf.reduce_all(ngrams[:, :, :, :-1] == latest, 3))
    pieces = tf.gather_nd(ngrams[:, :, :, -1], repeats)
    places = tf.concat([repeats[:, :2], pieces[:, None]], 1)
    return tf.tensor_scatter_nd_update(next_piece, places, tf.fill(tf.shape(pieces), NEVER))
