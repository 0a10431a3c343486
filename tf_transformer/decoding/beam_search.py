"""Batched beam search with the paper's length penalty (section 6.1)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

NEVER = -1e9  # The score of a hypothesis that does not exist.

# Of ids and places in the loop. A GPU would send int32 to the host, and wait, for most ops on it.
_INDEX = tf.int64

# step(ids, position, parents, state) gives (log_probabilities [batch, beam, vocabulary], state).
#   ids [batch, beam, width] are the hypotheses: the start id, `position` pieces, then padding.
#   parents [batch, beam] say which of the last call's hypotheses each one continues.
#   Both are int64. state is any nest of tensors whose first axis is the batch.
Step = Callable[[tf.Tensor, tf.Tensor, tf.Tensor, Any], tuple[tf.Tensor, Any]]


class Hypotheses(NamedTuple):
    """Translations, best first."""

    ids: tf.Tensor  # [batch, n, width], without the start id; the end id follows, and pads
    lengths: tf.Tensor  # [batch, n], without start and end
    scores: tf.Tensor  # [batch, n]: log-probability over the length penalty, or NEVER


class _Beams(NamedTuple):
    """The search of a batch, between two steps."""

    max_lengths: tf.Tensor  # [batch]
    ids: tf.Tensor  # [batch, beam, 1 + width]: the start id, the pieces so far, then end ids
    log_probabilities: tf.Tensor  # [batch, beam]
    parents: tf.Tensor  # [batch, beam]
    finished: Hypotheses  # [batch, beam, ...]
    done: tf.Tensor  # [batch]: the sentence's `finished` are final
    state: Any


_Advance = Callable[[tf.Tensor, _Beams], tuple[tf.Tensor, _Beams]]  # With the position before.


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
    n_best: int | tf.Tensor = 1,
    style: str = "paper",
    longest: int | None = None,
    enlarge: tuple[int, Callable[[Any], Any]] | None = None,
) -> Hypotheses:
    """The `n_best` translations of each sentence, of at most `max_lengths` [batch] pieces.

    A hypothesis finishes when its end is among a step's `beam_size` best candidates, so a beam of
    one is greedy search. A sentence is done when no live hypothesis can enter its `n_best`, or
    when `beam_size` have finished and the best of them beats every live one as it stands. In the
    "marian" `style`, the worst of the finished has to beat the live ones. No result depends on the
    other sentences of its batch.

    XLA and TFLite need fixed shapes. For that, give `longest`, a bound on `max_lengths`. Without
    it, a sentence leaves the batch when it is done, so that it costs nothing more. Where unused
    room costs time, `enlarge` has the steps that `state` has room for, and what then adds the rest.

    With a tensor for `beam_size`, one graph serves any, at the cost of working out more shapes.
    With one for `n_best`, the whole beam is returned, and only its first `n_best` count.
    """
    width = (tf.maximum(tf.reduce_max(max_lengths), 0) if longest is None else longest) + 1
    shape = (tf.shape(max_lengths)[0], beam_size)
    none = Hypotheses(_filled((*shape, width), end_id), _filled(shape, 0), tf.fill(shape, NEVER))
    first = _Beams(
        max_lengths=max_lengths,
        ids=tf.concat([_filled((*shape, 1), start_id), none.ids], 2),
        # All hypotheses begin alike, so only the first may continue.
        log_probabilities=tf.broadcast_to(tf.one_hot(0, beam_size, 0.0, NEVER), shape),
        parents=_filled(shape, 0),
        finished=none,
        done=tf.zeros_like(max_lengths, tf.bool),
        state=state,
    )

    def advance(position: tf.Tensor, beams: _Beams) -> tuple[tf.Tensor, _Beams]:
        next_piece, state = step(beams.ids, position, beams.parents, beams.state)
        length = position + 1  # Of the candidates that this step makes.
        penalty = length_penalty(length, alpha, style)
        at_cap = (length > beams.max_lengths)[:, None]

        # Each hypothesis has one way to end, so twice the beam always holds a beam of others.
        scores, parents, pieces = _best_candidates(beams.log_probabilities, next_piece, beam_size)
        ends = pieces == end_id
        live, chosen = _top(tf.where(ends, NEVER, scores), beam_size)

        # At its cap, every hypothesis ends. After its sentence is done, none does.
        ending = tf.where(ends, scores, NEVER)[:, :beam_size]
        ending = tf.where(at_cap, beams.log_probabilities + next_piece[:, :, end_id], ending)
        enders = tf.where(at_cap, tf.range(beam_size, dtype=_INDEX), parents[:, :beam_size])
        new = Hypotheses(
            _take(beams.ids, enders)[:, :, 1:],
            _filled(tf.shape(enders), position),
            tf.where((ending > NEVER / 2) & ~beams.done[:, None], ending / penalty, NEVER),
        )
        finished = _best_of(beams.finished, new, beam_size)

        parents, is_next = _take(parents, chosen), tf.range(width + 1) == length
        ids = tf.where(is_next, _take(pieces, chosen)[:, :, None], _take(beams.ids, parents))

        best_possible = live[:, 0] / length_penalty(beams.max_lengths + 1, alpha, style)
        last_wanted = tf.gather(finished.scores, n_best - 1, axis=1)
        hopeless = (best_possible <= last_wanted) | (live[:, 0] < NEVER / 2)
        full = finished.scores[:, -1] > NEVER / 2
        beaten = full & (live[:, 0] / penalty <= finished.scores[:, 0 if style == "paper" else -1])
        done = beams.done | at_cap[:, 0] | hopeless | beaten
        return length, _Beams(beams.max_lengths, ids, live, parents, finished, done, state)

    if longest is None:
        found = _loop_dropping_the_done(advance, first)
    else:
        found = _loop_on_fixed_shapes(advance, first, enlarge)
    count = None if tf.is_tensor(n_best) else n_best
    ids, lengths, scores = (field[:, :count] for field in found)
    return Hypotheses(tf.cast(ids, tf.int32), tf.cast(lengths, tf.int32), scores)


def _loop_on_fixed_shapes(
    advance: _Advance, first: _Beams, enlarge: tuple[int, Callable[[Any], Any]] | None
) -> Hypotheses:
    def goes_on(_: tf.Tensor, beams: _Beams) -> tf.Tensor:
        return ~tf.reduce_all(beams.done)

    start = (0, first)
    if enlarge:
        steps, enlarged = enlarge
        position, beams = tf.while_loop(lambda n, b: (n < steps) & goes_on(n, b), advance, start)
        start = (position, beams._replace(state=enlarged(beams.state)))
    return tf.while_loop(goes_on, advance, start)[1].finished


def _loop_dropping_the_done(advance: _Advance, first: _Beams) -> Hypotheses:
    """`places` are where the sentences that remain stood in the first batch."""

    def drop(beams: _Beams, places: tf.Tensor, results: Hypotheses) -> tuple[Any, ...]:
        leaving, staying = tf.where(beams.done)[:, 0], tf.where(~beams.done)[:, 0]
        rows = tf.gather(places, leaving)[:, None]
        results = Hypotheses._make(
            tf.tensor_scatter_nd_update(result, rows, tf.gather(finished, leaving))
            for result, finished in zip(results, beams.finished, strict=True)
        )
        return *tf.nest.map_structure(lambda t: tf.gather(t, staying), (beams, places)), results

    def advance_and_drop(position: tf.Tensor, beams: _Beams, *rest: Any) -> tuple[Any, ...]:
        position, beams = advance(position, beams)
        any_done = tf.reduce_any(beams.done)
        return position, *tf.cond(any_done, lambda: drop(beams, *rest), lambda: (beams, *rest))

    def loosened(tensor: tf.Tensor) -> tf.TensorShape:
        """The batch shrinks, and axis 2 is a length that may grow."""
        return tf.TensorShape([None if i in (0, 2) else n for i, n in enumerate(tensor.shape)])

    start = (tf.constant(0), first, tf.range(tf.shape(first.done)[0]), first.finished)
    return tf.while_loop(
        lambda position, beams, places, results: tf.size(places) > 0,
        advance_and_drop,
        start,
        shape_invariants=tf.nest.map_structure(loosened, start),
        parallel_iterations=1,
    )[-1]


def _best_candidates(
    so_far: tf.Tensor, next_piece: tf.Tensor, beam_size: int
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The 2 * beam_size best continuations: their log-probabilities, parents and pieces."""
    is_fixed = not tf.is_tensor(beam_size)
    each = (min if is_fixed else tf.minimum)(2 * beam_size, next_piece.shape[-1])
    scores, pieces = (_top_in_chunks if is_fixed else _top)(next_piece, each)
    flat = (-1, beam_size * each)
    scores, best = _top(tf.reshape(so_far[:, :, None] + scores, flat), 2 * beam_size)
    if is_fixed:  # TFLite cannot divide int64.
        parents = tf.gather(tf.constant([n // each for n in range(flat[1])], _INDEX), best)
    else:
        parents = best // tf.cast(each, _INDEX)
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
    searched = tf.expand_dims(best * size, 2) + tf.range(size, dtype=_INDEX)
    pieces = _take(tf.reshape(searched, [-1, k * size]), places)
    return tf.reshape(scores, [-1, beam_size, k]), tf.reshape(pieces, [-1, beam_size, k])


def _best_of(old: Hypotheses, new: Hypotheses, count: int) -> Hypotheses:
    both = Hypotheses._make(tf.concat(fields, 1) for fields in zip(old, new, strict=True))
    best = _top(both.scores, count)[1]
    return Hypotheses._make(_take(field, best) for field in both)


def _top(values: tf.Tensor, k: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The k largest along the last axis, and their places."""
    largest, places = tf.math.top_k(values, k)
    return largest, tf.cast(places, _INDEX)


def _filled(shape: Any, value: Any) -> tf.Tensor:
    return tf.fill(shape, tf.cast(value, _INDEX))


def _take(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """For each sentence, its `values` at `indices`."""
    return tf.gather(values, indices, batch_dims=1)
