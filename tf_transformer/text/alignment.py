"""What attention says about a pair of texts: its links, and what was left untranslated."""

import dataclasses
import difflib
import functools
import itertools
import re
from collections.abc import Sequence
from typing import Self

import numpy as np
import regex

from tf_transformer.text.vocabulary import SPACE, Vocabulary

Span = tuple[int, int]  # Of characters: the first, and the one after the last.

_WINDOW = 5  # Neighbouring pieces. Fewer may rightly have no counterpart, as an idiom's have none.
# Models drop whole sentences far more often than phrases, and a sentence's mean varies less than
# a window's. So what lies between two stops needs this many times the attention.
_SENTENCE = 6
_PUNCTUATION = 0.1  # Its say in where a word belongs, beside a piece with letters.
_STOP = regex.compile(r"""[.!?…।؟]["'”’»)]*+\s++(?!\p{Ll})|[。！？][」』”]*+""")
_BYTE = re.compile("<0x([0-9A-F])[0-9A-F]>")


@dataclasses.dataclass(frozen=True, eq=False)
class Alignment:
    """The attention between a source and its translation, without prefixes and ends."""

    source: str
    target: str
    source_pieces: Sequence[str]
    target_pieces: Sequence[str]
    weights: np.ndarray  # [target pieces, source pieces]
    threshold: float  # A lower `coverage` means that something was left out.

    @classmethod
    def of(
        cls,
        vocabulary: Vocabulary,
        source: str,
        target: str,
        target_ids: Sequence[int],
        attention: np.ndarray,
        threshold: float = 0.0,
    ) -> Self | None:
        """Crops a pair's padded attention to the pieces that spell its text. None if it is zero."""
        source_ids, tag = vocabulary.encode(source), vocabulary.split_tag(source)[0]
        prefix = len(vocabulary.prefix_ids(tag or vocabulary.prefixes.default))
        forced = len(vocabulary.encode("", target=True))
        weights = attention[forced : len(target_ids), prefix : len(source_ids)].astype(np.float32)
        if not (weights.sum() > 0 and target.strip()):
            return None
        if not weights[0].any():  # A search may not tell. Most translations begin at the beginning.
            weights[0, 0] = weights.sum(1).mean()
        pieces = vocabulary.pieces(source_ids[prefix:]), vocabulary.pieces(target_ids[forced:])
        return cls(source, target, *pieces, weights, threshold)

    def between(self, source_spans: Sequence[Span], target_spans: Sequence[Span]) -> np.ndarray:
        """[target spans, source spans]: how strongly each two belong together.

        A row's values are comparable, and its greatest marks the likeliest source.
        """
        # A piece that draws attention from everywhere says little about any one step.
        weights = self.weights / np.sqrt(self.weights.sum(0) + 1e-9)
        # The stop in "seen." must not take the word to the source's last.
        says = np.where(_are_words(self.target_pieces), 1, _PUNCTUATION)
        rows = _overlaps(target_spans, _spans(self.target, self.target_pieces)) * says
        columns = _overlaps(source_spans, self._source_spans)
        return rows @ weights @ columns.T / np.maximum(rows.sum(1, keepdims=True), _PUNCTUATION)

    def links(self) -> list[tuple[int, int]]:
        """(source word, target word) for each target word, as `str.split` counts them from 0."""
        strengths = self.between(words(self.source), words(self.target))
        return sorted((int(row.argmax()), word) for word, row in enumerate(strengths) if row.any())

    @property
    def coverage(self) -> float:
        """The attention that the most neglected stretch of the source got, for each piece."""
        return float(self._stretches[1].min())

    def uncovered(self) -> list[Span]:
        """The stretches of whole source words that the translation seems to leave out."""
        stretches, coverages = self._stretches
        if not (is_low := stretches[coverages < self.threshold].any(0)).any():
            return []
        spans = words(self.source)
        pieces = _overlaps(spans, self._source_spans)
        is_left = pieces @ is_low >= np.clip(pieces.sum(1), 1, _WINDOW) / 2
        edges = np.flatnonzero(np.diff(is_left, prepend=False, append=False))
        return [(spans[first][0], spans[last - 1][1]) for first, last in edges.reshape(-1, 2)]

    @functools.cached_property
    def _stretches(self) -> tuple[np.ndarray, np.ndarray]:
        """Which pieces each window and each sentence has [stretches, pieces], and its coverage."""
        # Heads differ in how much they spend on the end. Scaled, a target piece gives 1 on average.
        received = self.weights.sum(0) * len(self.weights) / self.weights.sum()
        places, width = np.arange(len(received)), min(_WINDOW, len(received))
        offsets = places - places[: len(places) - width + 1, None]
        stretches = (offsets >= 0) & (offsets < width)
        coverages = stretches @ received / width
        stops = [0, *(stop.end() for stop in _STOP.finditer(self.source)), len(self.source)]
        if len(sentences := list(itertools.pairwise(dict.fromkeys(stops)))) > 1:
            inside = _overlaps(sentences, self._source_spans) > 0
            counted = inside & _are_words(self.source_pieces)
            sizes = counted.sum(1)
            # Not a lone abbreviation.
            kept = sizes > [1 if " " in self.source[a:b].strip() else 3 for a, b in sentences]
            stretches = np.concatenate([stretches, inside[kept]])
            coverages = np.append(coverages, counted[kept] @ received / sizes[kept] / _SENTENCE)
        return stretches, coverages

    @functools.cached_property
    def _source_spans(self) -> np.ndarray:
        return _spans(self.source, self.source_pieces)


def words(text: str) -> list[Span]:
    """Where the words of `text.split()` lie."""
    return [word.span() for word in re.finditer(r"\S+", text)]


def _are_words(pieces: Sequence[str]) -> np.ndarray:
    return np.array([any(map(str.isalnum, piece)) for piece in pieces])


def _spans(text: str, pieces: Sequence[str]) -> np.ndarray:
    """[pieces, 2]: where each lies in `text`, although cutting may have normalised or lost some.

    A piece that spells nothing goes with the next character, or if it is a byte, with its own.
    """
    places = np.array([place for place, character in enumerate(text) if not character.isspace()])
    spelled = [_spelling(piece) for piece in pieces]
    edges = np.cumsum([0, *map(len, spelled)])
    ours, theirs = "".join(spelled), "".join(text.split())
    if ours != theirs:
        # From the back, so that a tag at the front of the text is what remains unmatched.
        blocks = difflib.SequenceMatcher(None, ours[::-1], theirs[::-1], False).get_opcodes()
        kept = [block for block in blocks if block[0] != "insert"] or blocks
        known = np.array([[(a, c), (b - 1e-6, d)] for _, a, b, c, d in kept]).reshape(-1, 2)
        back = len(ours) - edges
        starts = len(theirs) - np.interp(back[:-1] - 1e-6, *known.T).round().astype(int)
        ends = len(theirs) - np.interp(back[1:], *known.T).round().astype(int)
    else:
        starts, ends = edges[:-1], edges[1:]
    is_later_byte = [not its and piece != SPACE for piece, its in zip(pieces, spelled, strict=True)]
    starts = np.clip(starts - is_later_byte, 0, len(places) - 1)
    return np.stack([places[starts], places[np.clip(ends - 1, starts, len(places) - 1)] + 1], 1)


def _spelling(piece: str) -> str:
    """Without spaces. An unknown piece, or the first byte of a character, is one character."""
    if byte := _BYTE.fullmatch(piece):
        return "" if byte[1] in "89AB" else "\ufffd"
    return "\ufffd" if piece == "<unk>" else piece.replace(SPACE, "")


def _overlaps(spans: Sequence[Span], pieces: np.ndarray) -> np.ndarray:
    """[spans, pieces]: 1 where the two share a character."""
    starts, ends = np.array(spans, int).reshape(-1, 2).T[:, :, None]
    return ((starts < pieces[:, 1]) & (pieces[:, 0] < ends)).astype(np.float32)
