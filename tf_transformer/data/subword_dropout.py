"""Subword dropout: the same text in other pieces each time, which keeps a small corpus fresh.

It undoes merges at random, on ids. SentencePiece's own BPE-dropout needs the text, and cannot be
seeded for each update, as resuming and several workers require.
"""

import re

import numpy as np

from tf_transformer.data.token_cache import TokenizedCorpus
from tf_transformer.text.vocabulary import Vocabulary

_BYTE = re.compile("<0x[0-9A-F]{2}>")
_SAMPLE = 500  # Pairs, to see how much they grow.


class SubwordDropout:
    """Cuts each piece in two with probability `rate`, and each half likewise."""

    def __init__(self, vocabulary: Vocabulary, rate: float) -> None:
        self.rate = rate
        self._sides = [_halves(vocabulary, target) for target in (False, True)]

    def widened(self, corpus: TokenizedCorpus, widths: np.ndarray) -> np.ndarray:
        """Widths that most rows of `widths` still fit once they are cut."""
        generator = np.random.default_rng(0)
        sample = corpus.take(generator.integers(len(corpus), size=_SAMPLE))
        cut = self(sample, np.arange(_SAMPLE), np.full(2, corpus.max_length), generator)
        more = widths * (cut.lengths.sum(0) / sample.lengths.sum(0) - 1)
        return widths + np.ceil(more + np.sqrt(more)).astype(int)

    def __call__(
        self,
        corpus: TokenizedCorpus,
        rows: np.ndarray,
        widths: np.ndarray,
        generator: np.random.Generator,
    ) -> TokenizedCorpus:
        """The pairs, which lie in `rows`, cut anew. A side that outgrows its row stays whole."""
        spare = np.tile(widths, (rows.max() + 1, 1))
        np.subtract.at(spare, rows, corpus.lengths)
        sentences = []
        for row, starts, lengths in zip(rows, corpus.starts, corpus.lengths, strict=True):
            for side, (start, length) in enumerate(zip(starts, lengths, strict=True)):
                whole = corpus.ids[start : start + length].tolist()
                cut = self._cut(whole, side, generator)
                fits = len(cut) <= min(length + spare[row, side], corpus.max_length)
                sentences.append(cut if fits else whole)
                spare[row, side] -= len(sentences[-1]) - length
        lengths = np.array([len(ids) for ids in sentences], np.int32).reshape(-1, 2)
        starts = np.cumsum(lengths).reshape(-1, 2) - lengths
        return TokenizedCorpus(np.concatenate(sentences), starts, lengths, 0, corpus.max_length)

    def _cut(self, ids: list[int], side: int, generator: np.random.Generator) -> list[int]:
        result = []
        for id, draw in zip(ids, generator.random(len(ids)).tolist(), strict=True):
            halves = self._sides[side].get(id) if draw < self.rate else None
            result += self._cut(halves, side, generator) if halves else [id]
        return result


def _halves(vocabulary: Vocabulary, target: bool) -> dict[int, list[int]]:
    """Two pieces that spell each piece. Of several ways, the one that BPE had learned first."""
    special = {vocabulary.unknown_id, *vocabulary.special_ids.values()}
    usable = set(vocabulary.side_pieces(target=target)) - vocabulary.tags
    ids = {
        piece: id
        for id, piece in enumerate(vocabulary.pieces(range(len(vocabulary))))
        if id not in special and piece in usable and not _BYTE.fullmatch(piece)
    }
    # Merges are numbered in their order. Characters come after them, but were there from the start.
    order = {piece: id if len(piece) > 1 else -1 for piece, id in ids.items()}
    halves = {}
    for piece, id in ids.items():
        ways = [(piece[:n], piece[n:]) for n in range(1, len(piece))]
        if known := [way for way in ways if all(half in ids for half in way)]:
            first = min(known, key=lambda way: max(order[half] for half in way))
            halves[id] = [ids[half] for half in first]
    return halves
