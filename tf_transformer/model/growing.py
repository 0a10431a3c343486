"""Giving a trained model rows for the characters that were added to its vocabulary.

The model has read and written its unknown piece wherever one of them stood, so each new row starts
from that piece's. A short run cannot pull such rows apart: LoRA freezes them, and Adam's steps are
tiny beside T5's embeddings. So the output rows are fitted first, with the rest of the model fixed.
"""

import collections
import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from keras import ops

from tf_transformer.errors import UserError
from tf_transformer.text.pairs import as_pairs
from tf_transformer.text.vocabulary import Vocabulary

# How far a row starts from the unknown piece's: towards a similar letter's, and at random.
_TOWARDS_SIMILAR = 0.3
_NOISE = 0.3
_PAIRS = 300  # That the rows are fitted to.
_PAIRS_AT_ONCE = 8
_FITTING_STEPS = 200
_FREEDOM = 0.3  # How far fitting may move a row, as a share of the spread of the old rows.

Ids = tuple[list[int], list[int]]  # A source and its target, each with its end.


def grow(model: Any, vocabulary: Vocabulary, corpus: Iterable[tuple[str, str]] = ()) -> Any:
    """A copy of the `Transformer`, with a row for each piece of `vocabulary` beyond its own."""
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
        _set_rows_apart(grown.embedding, vocabulary, old_size)
        if pairs := _examples(corpus, vocabulary, old_size, config.max_length):
            _fit_output_rows(grown, pairs, old_size)
    return grown


def _set_rows_apart(embedding: Any, vocabulary: Vocabulary, old_size: int) -> None:
    """Equal rows would look the same to the model, which could then copy none from a source."""
    pieces = vocabulary.pieces(range(len(vocabulary)))
    ids = {piece: id for id, piece in enumerate(pieces[:old_size])}
    similar = [
        ids.get(unicodedata.normalize("NFD", piece)[0], vocabulary.unknown_id)  # A for Ä.
        for piece in pieces[old_size:]
    ]
    noise = np.random.default_rng(0).normal(0, _NOISE, (len(similar), embedding.d_model))
    for weight in (embedding.embeddings, embedding.output_matrix)[embedding.tie_output :]:
        matrix = weight.numpy()
        old, new = matrix[:old_size], matrix[old_size:]
        new += _TOWARDS_SIMILAR * (old[similar] - new) + noise * old.std(0)
        weight.assign(matrix)


def _examples(
    corpus: Iterable[tuple[str, str]], vocabulary: Vocabulary, old_size: int, max_length: int
) -> list[Ids]:
    """Pairs with new pieces in their targets. The pieces take turns, so that each has some."""
    by_piece: dict[int, list[Ids]] = collections.defaultdict(list)
    for source, target in as_pairs(corpus):
        target_ids = [*vocabulary.encode(target, target=True), vocabulary.end_id]
        for id in {id for id in target_ids if id >= old_size and len(by_piece[id]) < _PAIRS}:
            source_ids = [*vocabulary.encode(source), vocabulary.end_id]
            if max(len(source_ids), len(target_ids)) <= max_length:
                by_piece[id].append((source_ids, target_ids))
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*by_piece.values()))
    return list(filter(None, in_turns))[:_PAIRS]


def _fit_output_rows(model: Any, pairs: Sequence[Ids], old_size: int) -> None:
    """Minimises the cross-entropy of `pairs` over the new output rows, kept near their start."""
    embedding = model.embedding
    states, old_total, labels = _read(model, pairs, old_size)
    states *= embedding.logit_scale
    matrix = embedding.output_matrix.numpy()
    bias = 0 if embedding.bias is None else embedding.bias.numpy()[old_size:]
    start, rows = matrix[old_size:].copy(), matrix[old_size:]
    is_label = labels[:, None] == np.arange(old_size, len(matrix))
    spread = _FREEDOM * matrix[:old_size].std()
    for step in np.geomspace(2, 0.02, _FITTING_STEPS) * spread:
        logits = np.c_[states @ rows.T + bias, old_total]
        odds = np.exp(logits - logits.max(1, keepdims=True))
        errors = odds[:, :-1] / odds.sum(1, keepdims=True) - is_label
        gradient = errors.T @ states + (rows - start) / spread**2
        # Each row takes a step of the same length, however rare its piece is.
        rows -= step * gradient / (np.linalg.norm(gradient, axis=1, keepdims=True) + 1e-30)
    embedding.output_matrix.assign(matrix)


def _read(model: Any, pairs: Sequence[Ids], old_size: int) -> list[np.ndarray]:
    """For each target token: the decoder's output, log Σ exp of the old logits, and its id."""
    config, found = model.config, []
    pairs = sorted(pairs, key=lambda pair: len(pair[1]))
    for first in range(0, len(pairs), _PAIRS_AT_ONCE):
        sources, targets = (
            np.int32(list(itertools.zip_longest(*side, fillvalue=config.pad_id))).T
            for side in zip(*pairs[first : first + _PAIRS_AT_ONCE], strict=True)
        )
        inputs = np.insert(targets[:, :-1], 0, config.start_id, axis=1)
        is_token, positions = targets != config.pad_id, np.indices(targets.shape, np.int32)[1]
        memory = model.encode(ops.convert_to_tensor(sources))
        states = model.decode(inputs, positions, None, memory, project=lambda x: x)[0][is_token]
        old_total = ops.logsumexp(model.embedding.logits(states)[:, :old_size], axis=1)
        found.append((np.asarray(states, np.float32), old_total, targets[is_token]))
    return [np.concatenate(column) for column in zip(*found, strict=True)]
