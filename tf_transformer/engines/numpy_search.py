"""The search of `decoding.beam_search` in NumPy, for machines without TensorFlow.

The two must find the same hypotheses with the same scores; the tests hold them to that.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

NEVER = np.float32(-1e9)  # The score of a hypothesis that does not exist.
_CHUNK = 64


class Best(NamedTuple):
    """Each hypothesis' likeliest next pieces: twice the beam, and as many as may be blocked."""

    log_probabilities: np.ndarray  # [live, n, few]
    pieces: np.ndarray  # [live, n, few]
    end: np.ndarray  # [live, n]: the log-probability of the end, which a cap forces.


# step(sentences, ids, parents) gives log-probabilities [live, n, vocabulary], or the `Best`.
#   sentences [live] are the places in the batch of those that are still searched for.
#   ids [live, n, length] are the hypotheses so far; n is 1 at first, and then the beam's size.
#   parents [live, n] say which of the last call's hypotheses each one continues.
Step = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray | Best]


class Finished(NamedTuple):
    ids: list[int]  # Without start and end.
    score: float  # Log-probability over the length penalty.


def length_penalty(length: int | np.ndarray, alpha: float, style: str = "paper") -> np.ndarray:
    """((5 + length) / 6) ^ alpha, where the length counts the end of the sentence."""
    offset = 5 if style == "paper" else 0
    return ((offset + np.asarray(length, np.float32)) / (offset + 1)) ** np.float32(alpha)


def beam_search(
    step: Step,
    max_lengths: np.ndarray,
    *,
    start_id: int,
    end_id: int,
    beam_size: int,
    alpha: float,
    n_best: int = 1,
    style: str = "paper",
) -> list[list[Finished]]:
    """Up to `n_best` translations of each sentence, of at most `max_lengths` [batch] pieces."""
    finished: list[list[Finished]] = [[] for _ in max_lengths]
    best = np.full((len(finished), beam_size), NEVER)  # The scores in `finished`.
    sentences = np.arange(len(finished))
    ids = np.full((len(finished), 1, 1), start_id, np.int32)
    parents = np.zeros((len(finished), 1), np.int64)
    so_far = np.zeros((len(finished), 1), np.float32)

    while len(sentences):
        length = ids.shape[2]  # Of the candidates that this step makes.
        penalty = length_penalty(length, alpha, style)
        next_piece = step(sentences, ids, parents)
        at_cap = length > max_lengths[sentences]

        # Each hypothesis has one way to end, so twice the beam always holds a beam of others.
        scores, parents, pieces = _best_candidates(so_far, next_piece, 2 * beam_size)
        ends = pieces == end_id
        end = next_piece.end if isinstance(next_piece, Best) else next_piece[:, :, end_id].copy()
        del next_piece  # It may be a view of a tensor that the next step moves.
        for row in np.flatnonzero(at_cap | ends[:, :beam_size].any(1)):
            if at_cap[row]:  # At its cap, every hypothesis ends.
                endings = zip(ids[row], so_far[row] + end[row], strict=True)
            else:
                ranks = np.flatnonzero(ends[row, :beam_size])
                endings = zip(ids[row, parents[row, ranks]], scores[row, ranks], strict=True)
            found = finished[sentences[row]]
            found += [
                Finished(hypothesis[1:].tolist(), float(score / penalty))
                for hypothesis, score in endings
                if score > NEVER / 2
            ]
            found[:] = sorted(found, key=lambda one: -one.score)[:beam_size]
            best[sentences[row], : len(found)] = [one.score for one in found]

        rows = np.arange(len(sentences))[:, None]
        scores[ends] = NEVER
        chosen = _top(scores, beam_size)
        so_far, parents = scores[rows, chosen], parents[rows, chosen]
        ids = np.concatenate([ids[rows, parents], pieces[rows, chosen][:, :, None]], 2)

        leader, known = so_far[:, 0], best[sentences]
        best_possible = leader / length_penalty(max_lengths[sentences] + 1, alpha, style)
        hopeless = (best_possible <= known[:, n_best - 1]) | ~(leader >= NEVER / 2)
        to_beat = known[:, 0 if style == "paper" else -1]
        beaten = (known[:, -1] > NEVER / 2) & (leader / penalty <= to_beat)
        live = ~(at_cap | hopeless | beaten)
        sentences, ids, parents, so_far = sentences[live], ids[live], parents[live], so_far[live]
    return [found[:n_best] for found in finished]


def block_repeats(next_piece: np.ndarray | Best, ids: np.ndarray, size: int) -> None:
    """Forbids each piece that would complete an n-gram which `ids` [live, n, length] holds."""
    length = ids.shape[2]
    if length < size:
        return
    ngrams = np.lib.stride_tricks.sliding_window_view(ids, size, axis=2)
    repeats = np.nonzero((ngrams[..., :-1] == ids[:, :, None, length - size + 1 :]).all(3))
    blocked = ngrams[..., -1][repeats]
    if isinstance(next_piece, Best):
        found, ranks = np.nonzero(next_piece.pieces[repeats[:2]] == blocked[:, None])
        next_piece.log_probabilities[repeats[0][found], repeats[1][found], ranks] = NEVER
    else:
        next_piece[repeats[0], repeats[1], blocked] = NEVER


def _best_candidates(
    so_far: np.ndarray, next_piece: np.ndarray | Best, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `count` best continuations: their log-probabilities, parents and pieces.

    They lie in the `count` chunks of the vocabulary with the best maxima, so only those are sorted.
    """
    live = len(so_far)
    rows = np.arange(live)[:, None]
    if isinstance(next_piece, Best):
        scores = (next_piece.log_probabilities + so_far[:, :, None]).reshape(live, -1)
        best = _top(scores, count)
        parents, ranks = np.divmod(best, next_piece.pieces.shape[2])
        return scores[rows, best], parents, next_piece.pieces[rows, parents, ranks]
    vocab_size = next_piece.shape[2]
    starts = np.arange(0, vocab_size, _CHUNK)
    maxima = np.maximum.reduceat(next_piece, starts, axis=2) + so_far[:, :, None]
    parents, chunks = np.divmod(np.sort(_top(maxima.reshape(live, -1), count)), len(starts))
    pieces = (starts[chunks][:, :, None] + np.arange(_CHUNK)).reshape(live, -1)
    parents = parents.repeat(_CHUNK, 1)
    if (lacking := count - pieces.shape[1]) > 0:  # A beam that is wider than the vocabulary.
        pieces = np.pad(pieces, [(0, 0), (0, lacking)], constant_values=vocab_size)
        parents = np.pad(parents, [(0, 0), (0, lacking)])
    exists = pieces < vocab_size
    pieces = np.where(exists, pieces, 0).astype(np.int32)
    scores = np.where(exists, next_piece[rows, parents, pieces] + so_far[rows, parents], NEVER)
    best = _top(scores, count)
    return scores[rows, best], parents[rows, best], pieces[rows, best]


def _top(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of each row's highest scores. Of equal ones the first wins, as in TensorFlow."""
    if scores.size < 256 * count or scores.shape[1] < 4 * count:
        return np.argsort(-scores, axis=1, kind="stable")[:, :count]
    left, rows = scores.copy(), np.arange(len(scores))
    best = np.empty((len(scores), count), np.int64)
    for rank in range(count):  # For a few of many, this is several times faster than sorting.
        best[:, rank] = left.argmax(1)
        left[rows, best[:, rank]] = -np.inf
    return best
