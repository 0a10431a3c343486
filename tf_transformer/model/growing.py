"""Giving a trained model rows for the characters that were added to its vocabulary.

Each new row starts between the unknown piece's, which the model has read and written in its place,
and a similar letter's. A short run hardly moves it from there: LoRA freezes the embeddings, and
Adam's steps are tiny beside T5's. So the output rows are fitted first, with all else fixed.
"""

import collections
import heapq
import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from keras import ops

from tf_transformer.errors import UserError
from tf_transformer.text.pairs import as_pairs
from tf_transformer.text.vocabulary import SPACE, Vocabulary

_SHARE = 0.4  # Of the unknown piece's row in a new one, and likewise of the similar letter's.
_NOISE = 0.8  # Against the spread of the old rows.
_PAIRS, _PAIRS_FOR_A_PIECE = 600, 250  # The most that the rows are fitted to.
_PAIRS_AT_ONCE = 16
_FITTING_STEPS = 150

Ids = tuple[list[int], list[int]]  # A source and its target, as ids.


def grow(model: Any, vocabulary: Vocabulary, corpus: Iterable[tuple[str, str]] = ()) -> Any:
    """A copy of the `Transformer`, with a row for each piece of `vocabulary` beyond its own."""
    model.refuse_if_quantized("given more tokens")
    old_size = model.config.vocab_size
    if len(vocabulary) < old_size:
        raise UserError(
            f"The model has {old_size:,} pieces and the vocabulary only {len(vocabulary):,}. "
            "Give it what with_characters has made of its own vocabulary."
        )
    config = model.config.replace(vocab_size=len(vocabulary))
    vocabulary.check_fits(config)
    grown = type(model).from_config(model.get_config() | {"config": config.to_dict()})
    grown.card = model.card
    rows = np.r_[:old_size, [vocabulary.unknown_id] * (len(vocabulary) - old_size)].astype(int)
    for weight, value in zip(grown.weights, model.get_weights(), strict=True):
        for axis in np.flatnonzero(np.not_equal(weight.shape, value.shape)):
            value = value.take(rows, axis)
        weight.assign(value)
    if len(vocabulary) > old_size:
        pairs = _examples(corpus, vocabulary, old_size, config.max_length)
        _start_rows(grown.embedding, vocabulary, old_size, pairs)
        if pairs:
            _fit_output_rows(grown, pairs, old_size)
    return grown


def _start_rows(embedding: Any, vocabulary: Vocabulary, old_size: int, pairs: list[Ids]) -> None:
    """Noise sets the rows apart, so that the model can copy a character from its source.

    It also makes them harder to read, so a character that the model writes by itself gets little.
    """
    pieces = vocabulary.pieces(range(len(vocabulary)))
    by_initial = collections.defaultdict(list)
    for id, piece in enumerate(pieces[:old_size]):
        by_initial[piece.lstrip(SPACE)[:1]].append(id)
    similar = [  # For Ä, the pieces that begin with ä, or else with A.
        by_initial[piece.lower()] or by_initial[unicodedata.normalize("NFD", piece)[0]]
        for piece in pieces[old_size:]
    ]
    noise = np.random.default_rng(0).normal(0, _NOISE, (len(similar), embedding.d_model))
    for id in {target[-1] for _, target in pairs}:
        copied = np.mean([id in source for source, target in pairs if id in target])
        noise[id - old_size] *= max(copied, 0.1)
    for weight in (embedding.embeddings, embedding.output_matrix)[embedding.tie_output :]:
        matrix = weight.numpy()
        old = matrix[:old_size]
        mean, unknown = old.mean(0), old[vocabulary.unknown_id]
        letters = np.array([old[ids].mean(0) if ids else mean for ids in similar])
        matrix[old_size:] = mean + _SHARE * (unknown + letters - 2 * mean) + noise @ _spread(old)
        weight.assign(matrix)


def _spread(rows: np.ndarray) -> np.ndarray:
    """[d_model, d_model]. Standard normal vectors times this vary as `rows` do."""
    variances, directions = np.linalg.eigh(np.cov(rows.T, dtype=np.float32))
    return (directions * np.sqrt(variances.clip(0))).T


def _examples(
    corpus: Iterable[tuple[str, str]], vocabulary: Vocabulary, old_size: int, max_length: int
) -> list[Ids]:
    """The shortest pairs that have a new piece in their target, which is cut off after it."""
    by_piece: dict[int, list[tuple[int, Ids]]] = collections.defaultdict(list)
    for source, target in as_pairs(corpus):
        ids = vocabulary.encode(target, target=True)[:max_length]
        if places := [place for place, id in enumerate(ids) if id >= old_size]:
            pair = [*vocabulary.encode(source), vocabulary.end_id], ids[: places[-1] + 1]
            heap = by_piece[pair[1][-1]]  # The longest is on top.
            if len(pair[0]) <= max_length:
                heapq.heappush(heap, (-sum(map(len, pair)), pair))
            if len(heap) > _PAIRS_FOR_A_PIECE:
                heapq.heappop(heap)
    return [pair for _, pair in heapq.nlargest(_PAIRS, itertools.chain(*by_piece.values()))]


def _fit_output_rows(model: Any, pairs: Sequence[Ids], old_size: int) -> None:
    """Softmax regression on the decoder's output.

    The prior on each row's change is a Gaussian with the covariance of the old rows. A few dozen
    examples then generalise, because they move a row only in directions that the model uses.
    """
    embedding = model.embedding
    states, start, old_total, labels = _read(model, pairs, old_size)
    matrix = embedding.output_matrix.numpy()
    spread = _spread(matrix[:old_size])
    features = embedding.logit_scale * states @ spread.T
    is_label = labels[:, None] == np.arange(old_size, len(matrix))
    changes = np.zeros_like(matrix[old_size:])
    for step in np.geomspace(2, 0.05, _FITTING_STEPS):
        logits = np.c_[start + features @ changes.T, old_total]
        odds = np.exp(logits - logits.max(1, keepdims=True))
        errors = odds[:, :-1] / odds.sum(1, keepdims=True) - is_label
        gradient = errors.T @ features + changes
        # Each row takes a step of the same length, however rare its piece is.
        changes -= step * gradient / (np.linalg.norm(gradient, axis=1, keepdims=True) + 1e-30)
    matrix[old_size:] += changes @ spread
    embedding.output_matrix.assign(matrix)


def _read(model: Any, pairs: Sequence[Ids], old_size: int) -> list[np.ndarray]:
    """For each target token: the decoder's output, the new logits, log Σ exp of the old, its id."""
    config, found, states = model.config, [], []

    def project(x: Any) -> Any:
        states.append(np.asarray(x, np.float32))
        return model.embedding.logits(x)

    pairs = sorted(pairs, key=lambda pair: sum(map(len, pair)))
    for first in range(0, len(pairs), _PAIRS_AT_ONCE):
        sources, targets = (
            np.array(list(itertools.zip_longest(*side, fillvalue=config.pad_id)), np.int32).T
            for side in zip(*pairs[first : first + _PAIRS_AT_ONCE], strict=True)
        )
        inputs = np.insert(targets[:, :-1], 0, config.start_id, axis=1)
        is_token, positions = targets != config.pad_id, np.indices(targets.shape, np.int32)[1]
        memory = model.encode(ops.convert_to_tensor(sources))
        logits, _ = model.decode(inputs, positions, None, memory, project=project)
        old_total = np.asarray(ops.logsumexp(logits[..., :old_size], axis=-1))
        columns = states.pop(), np.asarray(logits[..., old_size:]), old_total, targets
        found.append([column[is_token] for column in columns])
    return [np.concatenate(column) for column in zip(*found, strict=True)]
