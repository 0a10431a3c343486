"""Batched beam search with the paper's length penalty (section 6.1)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

NEVER = -1e9  # The score of a hypothesis that does not exist.

# Of ids and places in the loop. A GPU would send int32 to the host, and wait, for most ops on it.
_INDEX = tf.int64

# step(ids, parents, state) gives (log_probabilities [batch, beam, vocabulary], state).
#   ids [batch, beam, length] are the hypotheses so far, beginning with the start id.
#   parents [batch, beam] say which of the last call's hypotheses each one continues.
#   Both are int64. state is any nest of tensors whose first axis is the batch.
Step = Callable[[tf.Tensor, tf.Tensor, Any], tuple[tf.Tensor, Any]]


class Hypotheses(NamedTuple):
    """Translations, best first."""

    ids: tf.Tensor  # [batch, n, width], without the start id; the end id follows, and pads
    lengths: tf.Tensor  # [batch, n], without start and end
    scores: tf.Tensor  # [batch, n]: log-probability over the length penalty, or NEVER


class _Beams(NamedTuple):
    """The sentences that are still searched for."""

    sentences: tf.Tensor  # [live]: their places in the batch
    max_lengths: tf.Tensor  # [live]
    ids: tf.Tensor  # [live, beam, length + 1]
    log_probabilities: tf.Tensor  # [live, beam]
    parents: tf.Tensor  # [live, beam]
    finished: Hypotheses  # [live, beam, ...]
    state: Any


def length_penalty(length: tf.Tensor, alpha: float, style: str = "paper") -> tf.Tensor:
    """((5 + length) / 6) ^ alpha, where the length counts the end of the sentence."""
    offset = 5 if style == "paper" else 0
    return ((offset + tf.cast(length, tf.float32)) / (offset + 1)) ** alpha


def beam_search(
    step: Step,
    state: Any,
    max_lengths: tf.Tensor,
    *,
    start_id: int,
    end_id: int,
    beam_size: int | tf.Tensor,
    alpha: float,
    n_best: int = 1,
    style: str = "paper",
) -> Hypotheses:
    """The `n_best` translations of each sentence, of at most `max_lengths` [batch] pieces.

    A hypothesis finishes when its end is among a step's `beam_size` best candidates, so a beam of
    one is greedy search. A sentence is done when no live hypothesis can enter its `n_best`, or
    when `beam_size` have finished and the best of them beats every live one as it stands. It then
    leaves the batch, so it costs nothing more and no result depends on its companions. In the
    "marian" `style`, the worst of the finished has to beat the live ones.

    With a tensor for `beam_size`, one graph serves any, at the cost of working out more shapes.
    """
    batch_size = tf.shape(max_lengths)[0]
    width = tf.maximum(tf.reduce_max(max_lengths), 0) + 1
    shape = (batch_size, beam_size)
    none = Hypotheses(_filled((*shape, width), end_id), _filled(shape, 0), tf.fill(shape, NEVER))
    beams = _Beams(
        sentences=tf.range(batch_size),
        max_lengths=max_lengths,
        ids=_filled((*shape, 1), start_id),
        # All hypotheses begin alike, so only the first may continue.
        log_probabilities=tf.broadcast_to(tf.one_hot(0, beam_size, 0.0, NEVER), shape),
        parents=_filled(shape, 0),
        finished=none,
        state=state,
    )

    def advance(beams: _Beams, results: Hypotheses) -> tuple[_Beams, Hypotheses]:
        length = tf.shape(beams.ids)[2]  # Of the candidates that this step makes.
        penalty = length_penalty(length, alpha, style)
        next_piece, state = step(beams.ids, beams.parents, beams.state)
        at_cap = (length > beams.max_lengths)[:, None]

        # Each hypothesis has one way to end, so twice the beam always holds a beam of others.
        scores, parents, pieces = _best_candidates(beams.log_probabilities, next_piece, beam_size)
        ends = pieces == end_id
        live, chosen = _top(tf.where(ends, NEVER, scores), beam_size)

        # At its cap, every hypothesis ends.
        ending = tf.where(ends, scores, NEVER)[:, :beam_size]
        ending = tf.where(at_cap, beams.log_probabilities + next_piece[:, :, end_id], ending)
        enders = tf.where(at_cap, tf.range(beam_size, dtype=_INDEX), parents[:, :beam_size])
        filling = _filled((tf.shape(enders)[0], beam_size, width - length + 1), end_id)
        new = Hypotheses(
            tf.concat([_take(beams.ids, enders)[:, :, 1:], filling], 2),
            _filled(tf.shape(enders), length - 1),
            tf.where(ending > NEVER / 2, ending / penalty, NEVER),
        )
        finished = _best_of(beams.finished, new, beam_size)

        parents = _take(parents, chosen)
        ids = tf.concat([_take(beams.ids, parents), _take(pieces, chosen)[:, :, None]], 2)
        beams = beams._replace(
            ids=ids, log_probabilities=live, parents=parents, finished=finished, state=state
        )

        best_possible = live[:, 0] / length_penalty(beams.max_lengths + 1, alpha, style)
        hopeless = (best_possible <= finished.scores[:, n_best - 1]) | (live[:, 0] < NEVER / 2)
        full = finished.scores[:, -1] > NEVER / 2
        beaten = full & (live[:, 0] / penalty <= finished.scores[:, 0 if style == "paper" else -1])
        done = at_cap[:, 0] | hopeless | beaten
        return tf.cond(
            tf.reduce_any(done), lambda: _retire(beams, results, done), lambda: (beams, results)
        )

    _, results = tf.while_loop(
        lambda beams, _: tf.size(beams.sentences) > 0,
        advance,
        (beams, none),
        shape_invariants=tf.nest.map_structure(growing_shape, (beams, none)),
        parallel_iterations=1,
    )
    ids, lengths, scores = (field[:, :n_best] for field in results)
    return Hypotheses(tf.cast(ids, tf.int32), tf.cast(lengths, tf.int32), scores)


def growing_shape(tensor: tf.Tensor) -> tf.TensorShape:
    """What stays fixed in a decoding loop: the batch shrinks, and axis 2 is a length."""
    return tf.TensorShape([None if axis in (0, 2) else n for axis, n in enumerate(tensor.shape)])


def _best_candidates(
    so_far: tf.Tensor, next_piece: tf.Tensor, beam_size: int
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The 2 * beam_size best continuations: their log-probabilities, parents and pieces."""
    is_fixed = not tf.is_tensor(beam_size)
    each = (min if is_fixed else tf.minimum)(2 * beam_size, next_piece.shape[-1])
    scores, pieces = (_top_in_chunks if is_fixed else _top)(next_piece, each)
    flat = (-1, beam_size * each)
    scores, best = _top(tf.reshape(so_far[:, :, None] + scores, flat), 2 * beam_size)
    parents = best // (each if is_fixed else tf.cast(each, _INDEX))
    return scores, parents, _take(tf.reshape(pieces, flat), best)


def _top_in_chunks(values: tf.Tensor, k: int) -> tuple[tf.Tensor, tf.Tensor]:
    """`_top` of [batch, beam, n], ties included, several times faster on a CPU.

    The best k lie in the k chunks with the best maxima, so only those are searched.
    """
    _, beam_size, n = values.shape
    size = min(range(16, 129), key=lambda size: (-n % size > 0, abs(size - (n / k) ** 0.5)))
    if n < 4 * k * size:
        return _top(values, k)
    if n % size:
        values = tf.pad(values, [[0, 0], [0, 0], [0, -n % size]], constant_values=-math.inf)
    chunks = tf.reshape(values, [-1, math.ceil(n / size), size])
    best = _top(tf.reduce_max(chunks, 2), k)[1]
    best = -_top(-best, k)[0]  # In their own order, so that the first of equals wins.
    scores, places = _top(tf.reshape(_take(chunks, best), [-1, k * size]), k)
    pieces = _take(best, places // size) * size + places % size
    return tf.reshape(scores, [-1, beam_size, k]), tf.reshape(pieces, [-1, beam_size, k])


def _best_of(old: Hypotheses, new: Hypotheses, count: int) -> Hypotheses:
    both = Hypotheses._make(tf.concat(fields, 1) for fields in zip(old, new, strict=True))
    best = _top(both.scores, count)[1]
    return Hypotheses._make(_take(field, best) for field in both)


def _retire(beams: _Beams, results: Hypotheses, done: tf.Tensor) -> tuple[_Beams, Hypotheses]:
    """Moves the sentences that are done from the beams to the results."""
    leaving, staying = tf.where(done)[:, 0], tf.where(~done)[:, 0]
    places = tf.gather(beams.sentences, leaving)[:, None]
    results = Hypotheses._make(
        tf.tensor_scatter_nd_update(result, places, tf.gather(finished, leaving))
        for result, finished in zip(results, beams.finished, strict=True)
    )
    return tf.nest.map_structure(lambda field: tf.gather(field, staying), beams), results


def _top(values: tf.Tensor, k: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The k largest along the last axis, and their places."""
    largest, places = tf.math.top_k(values, k)
    return largest, tf.cast(places, _INDEX)


def _filled(shape: Any, value: Any) -> tf.Tensor:
    return tf.fill(shape, tf.cast(value, _INDEX))


def _take(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """For each sentence, its `values` at `indices`."""
    return tf.gather(values, indices, batch_dims=1)
