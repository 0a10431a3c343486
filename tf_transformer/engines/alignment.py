"""What an engine's attention says about pairs of text: links, and what was left untranslated."""

import dataclasses
import difflib
import functools
import re
from collections.abc import Sequence

import numpy as np

from tf_transformer.engines import bare, batches
from tf_transformer.engines.engine import Attended, Engine, Hypothesis
from tf_transformer.errors import UserError
from tf_transformer.stored.model_directory import AlignmentSettings
from tf_transformer.text.lines import clean
from tf_transformer.text.vocabulary import SPACE, Vocabulary

Span = tuple[int, int]  # Of characters: the first, and the one after the last.

_WINDOW = 4  # Neighbouring pieces. Fewer may rightly have no counterpart, as an article has none.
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

    def between(self, source_spans: Sequence[Span], target_spans: Sequence[Span]) -> np.ndarray:
        """[target spans, source spans]: how strongly each two belong together.

        A row's values are comparable, and its greatest marks the likeliest source.
        """
        # A piece that draws attention from everywhere says little about any one step.
        weights = self.weights / np.sqrt(self.weights.sum(0) + 1e-9)
        rows = _overlaps(target_spans, _spans(self.target, self.target_pieces))
        columns = _overlaps(source_spans, _spans(self.source, self.source_pieces))
        return rows @ weights @ columns.T / np.maximum(rows.sum(1, keepdims=True), 1)

    def links(self) -> list[tuple[int, int]]:
        """(source word, target word) for each target word, as `str.split` counts them from 0."""
        strengths = self.between(words(self.source), words(self.target))
        return sorted((int(row.argmax()), word) for word, row in enumerate(strengths) if row.any())

    @property
    def coverage(self) -> float:
        """The attention that the most neglected stretch of the source got, for each piece."""
        return float(self._windows.min())

    def uncovered(self) -> list[Span]:
        """The stretches of whole source words that the translation seems to leave out."""
        if self.coverage >= self.threshold:
            return []
        is_low = np.convolve(self._windows < self.threshold, np.ones(self._width)) > 0
        spans = words(self.source)
        pieces = _overlaps(spans, _spans(self.source, self.source_pieces))
        is_left = pieces @ is_low >= np.maximum(np.minimum(pieces.sum(1) / 2, self._width / 2), 0.5)
        edges = np.flatnonzero(np.diff(is_left, prepend=False, append=False))
        return [(spans[first][0], spans[last - 1][1]) for first, last in edges.reshape(-1, 2)]

    @property
    def _width(self) -> int:
        return min(_WINDOW, len(self.source_pieces))

    @functools.cached_property
    def _windows(self) -> np.ndarray:
        return np.convolve(self.weights.sum(0), np.ones(self._width) / self._width, "valid")


def align(
    engine: Engine,
    pairs: Sequence[tuple[str, str | Hypothesis]],
    batch_size: int = batches.BATCH_SIZE,
) -> list[Alignment | None]:
    """The alignment of each clean source with its target, which may be the engine's hypothesis.

    A hypothesis may bring its attention along, and then costs nothing. The result is None if a
    side is blank or too long, or if the engine gives no attention.
    """
    vocabulary = engine.vocabulary
    texts = [(source, its if isinstance(its, str) else its.text) for source, its in pairs]
    found = {
        pair: (its.ids, its.attention)
        for pair, (_, its) in zip(texts, pairs, strict=True)
        if isinstance(its, Attended)
    }
    asked = [pair for pair in dict.fromkeys(texts) if pair not in found]
    memory = functools.partial(batches.aligning_memory, engine.config)
    for batch in batches.of_pairs(engine.vocabulary, engine.config, asked, batch_size, memory):
        weights = engine.attention([source for source, _ in batch], [target for _, target in batch])
        for pair, its in zip(batch, () if weights is None else weights, strict=False):
            found[pair] = vocabulary.encode(pair[1], target=True), its
    threshold = (engine.alignment or AlignmentSettings.default(engine.config)).threshold
    return [
        of(vocabulary, *pair, *found[pair], threshold) if pair in found else None for pair in texts
    ]


def links(
    engine: Engine, pairs: Sequence[tuple[str, str]], batch_size: int = batches.BATCH_SIZE
) -> list[list[tuple[int, int]]]:
    """`Alignment.links` of any pairs of text. One with a blank side has none."""
    texts = [(clean(source), clean(target)) for source, target in pairs]
    results = []
    for index, (pair, found) in enumerate(
        zip(texts, align(engine, texts, batch_size), strict=True)
    ):
        counts = bare.count_pieces(engine, pair)
        if min(counts) and max(counts) >= (limit := engine.config.max_length):
            raise UserError(
                f"Pair {index + 1} has {max(counts):,} pieces on one side, and the model takes "
                f"{limit - 1}. Align it sentence by sentence."
            )
        if not found and min(counts) and pair[1]:
            raise UserError(
                "This engine gives no alignments. Use the model itself, or export it again."
            )
        # Cleaning may drop a word, or part one in two.
        source, target = (
            [n for n, word in enumerate(text.split()) for _ in clean(word).split()]
            for text in pairs[index]
        )
        results.append(sorted({(source[i], target[j]) for i, j in found.links()}) if found else [])
    return results


def of(
    vocabulary: Vocabulary,
    source: str,
    target: str,
    target_ids: Sequence[int],
    attention: np.ndarray,
    threshold: float = 0.0,
) -> Alignment | None:
    """Crops what `Engine.attention` gave for a pair to the pieces that spell its text."""
    source_ids, tag = vocabulary.encode(source), vocabulary.split_tag(source)[0]
    prefix = len(vocabulary.prefix_ids(tag or vocabulary.prefixes.default))
    forced = len(vocabulary.encode("", target=True))
    weights = attention[forced : len(target_ids), prefix : len(source_ids)].astype(np.float32)
    if not (weights.sum() > 0 and target.strip()):
        return None
    pieces = vocabulary.pieces(source_ids[prefix:]), vocabulary.pieces(target_ids[forced:])
    return Alignment(source, target, *pieces, weights, threshold)


def words(text: str) -> list[Span]:
    """Where the words of `text.split()` lie."""
    return [word.span() for word in re.finditer(r"\S+", text)]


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
