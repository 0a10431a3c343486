"""The few pieces that a sentence's translation is likely to need, so that no others are scored."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from tf_transformer.errors import UserError
from tf_transformer.text.vocabulary import Vocabulary, reservoir

FREQUENT = 300  # Pieces that every sentence may use.
FOR_EACH_PIECE = 50  # Translations that each piece of the source brings.

_MOST_PAIRS = 300_000
_LONGEST = 100  # Pieces. A pair costs the product of its lengths.
_CHUNK = 5000  # Pairs.
_ROUNDS = 3

_Pair = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Shortlist:
    always: np.ndarray  # [n]: the frequent pieces, and the end.
    translations: np.ndarray  # [vocab_size, 1 + FOR_EACH_PIECE]: each piece itself comes first.

    @classmethod
    def learn(cls, corpus: Iterable[tuple[str, str]], vocabulary: Vocabulary) -> Self:
        """By IBM Model 1 (Brown et al., 1993), on a sample of the pairs."""
        encoded = (
            (np.array(vocabulary.encode(source)), np.array(vocabulary.encode(text, target=True)))
            for source, text in reservoir(corpus, _MOST_PAIRS, seed=0)
        )
        pairs = [pair for pair in encoded if all(0 < side.size <= _LONGEST for side in pair)]
        if not pairs:
            raise UserError(f"A shortlist needs pairs of 1 to {_LONGEST} pieces; there are none.")
        size = len(vocabulary)
        counts = np.bincount(np.concatenate([target for _, target in pairs]), minlength=size)
        always = np.union1d(np.argsort(-counts, kind="stable")[:FREQUENT], [vocabulary.end_id])

        links, expected = _align(pairs, size)
        is_rare = ~np.isin(links % size, always)
        sources, targets = np.divmod(links[is_rare], size)
        order = np.lexsort((-expected[is_rare], sources))
        sources, targets = sources[order], targets[order]
        rank = np.arange(len(sources)) - np.searchsorted(sources, sources)
        best = rank < FOR_EACH_PIECE
        translations = np.arange(size)[:, None].repeat(1 + FOR_EACH_PIECE, 1)
        translations[sources[best], 1 + rank[best]] = targets[best]
        return cls(always.astype(np.int32), translations.astype(np.int32))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path, allow_pickle=False) as stored:
            return cls(stored["always"], stored["translations"])

    def save(self, path: Path) -> None:
        np.savez_compressed(path, always=self.always, translations=self.translations)

    def most_pieces(self, source_length: int) -> int:
        return len(self.always) + source_length * self.translations.shape[1]

    def allowed(self, source_ids: np.ndarray) -> np.ndarray:
        """[batch, vocab_size]: the pieces that each of the padded sources may be translated to."""
        allowed = np.zeros((len(source_ids), len(self.translations)), bool)
        allowed[:, self.always] = True
        allowed[np.arange(len(source_ids))[:, None, None], self.translations[source_ids]] = True
        return allowed


def _align(pairs: Sequence[_Pair], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each source * size + target that share a pair, and how often one gives the other."""
    chunks = list(_cells(pairs, size))
    links = np.unique(np.concatenate([own for own, _, _ in chunks]))
    probability = np.ones(len(links))
    for _ in range(_ROUNDS):
        expected = np.zeros(len(links))
        for own, cells, tokens in chunks:
            places = np.searchsorted(links, own)
            shares = probability[places][cells]
            shares /= np.repeat(np.add.reduceat(shares, np.cumsum(tokens) - tokens), tokens)
            expected[places] += np.bincount(cells, shares)
        probability = expected / np.bincount(links // size, expected)[links // size]
    return links, expected


def _cells(pairs: Sequence[_Pair], size: int) -> Iterator[tuple[np.ndarray, ...]]:
    """For some pairs at a time: their links, which each target token may have, and how many."""
    remaining = iter(pairs)
    while chunk := list(itertools.islice(remaining, _CHUNK)):
        cells = [(source * size + target[:, None]).ravel() for source, target in chunk]
        lengths = np.array([(source.size, target.size) for source, target in chunk])
        links, places = np.unique(np.concatenate(cells), return_inverse=True)
        yield links, places.astype(np.int32), np.repeat(*lengths.T)
