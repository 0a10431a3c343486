"""Top-k and top-p sampling: keras-nlp's samplers draw each piece, in the beam search's loop."""

from typing import Any

import keras
import tensorflow as tf

from tf_transformer.config import DecodingConfig
from tf_transformer.decoding.beam_search import NEVER, Hypotheses, Step, beam_search
from tf_transformer.decoding.search import first_state, model_step, output_caps
from tf_transformer.model.transformer import Transformer


def new_sampler(decoding: DecodingConfig, vocab_size: int) -> Any:
    """The sampler for `top_k`, `top_p` or both. It has a variable, so make it outside a graph."""
    from keras_nlp import samplers  # It takes seconds to import, and only sampling needs it.

    k = None if decoding.top_k is None else min(decoding.top_k, vocab_size)
    if decoding.top_p is None:
        return samplers.TopKSampler(k, seed=0, temperature=decoding.temperature)
    return samplers.TopPSampler(decoding.top_p, k, seed=0, temperature=decoding.temperature)


def sample(
    model: Transformer,
    source_ids: tf.Tensor,
    decoding: DecodingConfig,
    sampler: Any,
    seed: tf.Tensor,
) -> tuple[Hypotheses, tf.Tensor]:
    """As `search`, but each of the `n_best` translations is drawn on its own, from `seed`.

    Scores are the model's, whatever the temperature and the cut-off, and the best comes first.
    """
    config, count = model.config, decoding.n_best
    max_lengths, longest = output_caps(model, source_ids, decoding)
    each = tf.range(tf.shape(source_ids)[0] * count) // count
    state = (first_state(model, source_ids, 1, longest), max_lengths)
    state = tf.nest.map_structure(lambda field: tf.gather(field, each), state)
    drawn = beam_search(
        drawing_step(model_step(model, decoding.no_repeat_ngram_size), sampler, seed),
        state,
        state[1],
        start_id=config.start_id,
        end_id=config.end_id,
        beam_size=1,
        alpha=decoding.length_penalty,
        style=decoding.beam_style,
        longest=longest,
    )
    order = tf.math.top_k(tf.reshape(drawn.scores, [-1, count]), count).indices
    order += tf.range(tf.shape(order)[0])[:, None] * count
    return Hypotheses._make(tf.gather(field[:, 0], order) for field in drawn), max_lengths


def drawing_step(step: Step, sampler: Any, seed: tf.Tensor) -> Step:
    """`step` with all but one drawn piece forbidden, so that a beam of one has to take it.

    Its state is a pair: the state of `step`, and each output's cap.
    """

    def draw(
        ids: tf.Tensor, position: tf.Tensor, parents: tf.Tensor, state: Any
    ) -> tuple[tf.Tensor, Any]:
        inner, max_lengths = state
        next_piece, inner = step(ids, position, parents, inner)
        length = position + 1
        # The scope stands a tensor in for the sampler's variable, so a new seed needs no new graph.
        variable = sampler.seed_generator.state
        key = tf.cast(tf.stack([seed, length]), variable.dtype)
        with keras.StatelessScope([(variable, key)]):
            piece = sampler.get_next_token(sampler.compute_probabilities(next_piece[:, 0]))
        allowed = tf.range(next_piece.shape[-1]) == piece[:, None]
        allowed |= (length > max_lengths)[:, None]  # There the search needs the end's probability.
        return tf.where(allowed[:, None], next_piece, NEVER), (inner, max_lengths)

    return draw
