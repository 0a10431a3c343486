"""From a user's line to the sentences that a model can take."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tf_transformer.text import numbers, protected, sentences, spans
from tf_transformer.text.familiarity import Familiarity
from tf_transformer.text.glossary import Glossary
from tf_transformer.text.lines import clean
from tf_transformer.text.protected import Sentence
from tf_transformer.text.spans import BREAK, Span
from tf_transformer.text.vocabulary import Vocabulary

# Once a sentence has to be cut, it is cut to a length that models have seen often.
_PART_PIECES = 64
_PIECE_CHARACTERS = 16  # SentencePiece's longest piece. Text longer than that allows cannot fit.
_MOST_CHARACTERS = 30_000  # Of a sentence, which then cannot run out of marks.
_TABS = re.compile(r"((?<![ \t]) *+\t[ \t]*+)")
_TAB_IN_A_SENTENCE = re.compile(r"\t(?=[a-zß-ÿ])")
_BLANKS = " \t\u00a0\u3000"
_BETWEEN_CELLS = re.compile(rf"((?<!\s)\s*+{BREAK}[\s{BREAK}]*+)")
_FENCE = re.compile(r"\s*+(`{3,}+|~{3,}+)([^`]*)")


class Segment(NamedTuple):
    """A sentence, or a part of an over-long one."""

    sentence: Sentence
    was_cut: bool = False


class Line(NamedTuple):
    """Runs of sentences, with what is copied before, between and after them."""

    tag: str  # It chooses the target language, and goes before every source.
    cells: list[list[Segment]]
    gaps: list[str]  # One more than the cells.


class Segmenter:
    """Divides a text's lines, in their order, so that no source has more than `limit` pieces."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        limit: int,
        *,
        language: str | None,
        split: bool = True,
        protect: bool = True,
        keep_layout: bool = False,
        glossary: Glossary | None = None,
    ) -> None:
        self.familiar = Familiarity(vocabulary)
        self._vocabulary = vocabulary
        self._limit = limit
        self._prefix_pieces = len(vocabulary.prefix_ids(vocabulary.prefixes.default))
        self._language = language
        self._split = split
        self._protect = protect
        self._keep_layout = keep_layout
        self._glossary = glossary
        self._fence = ""  # Of the block of code that the text is in.

    def __call__(self, raw: str) -> Line:
        if self._keep_layout and self._protect and self._is_code(raw):
            return Line("", [], ["\t".join(map(_on_one_line, raw.split("\t")))])
        if self._protect:
            raw = spans.without_invisible(raw)
        indent = ending = ""
        if self._keep_layout:
            indent = raw[: len(raw) - len(raw.lstrip(_BLANKS))]
            ending = raw[max(len(indent), len(raw.rstrip(_BLANKS))) :]
        tag, line = self._vocabulary.split_tag(self._cleaned(raw))
        masked, found = self._mask(line.lstrip() if tag else line)
        remaining = iter(found)
        cells, gaps = [], [indent]
        for index, text in enumerate(_BETWEEN_CELLS.split(masked) if found else [masked]):
            if index % 2:
                gap = protected.unmask(text, remaining)
                gaps.append(gap if self._keep_layout else gap.replace("\t", " "))
            else:
                cells.append(list(self._segments(text, remaining)))
        return Line(tag, cells, [*gaps, ending])

    def _is_code(self, line: str) -> bool:
        fence = _FENCE.fullmatch(line)
        if not self._fence:
            self._fence = fence[1] if fence else ""
            return bool(fence)
        if fence and fence[1].startswith(self._fence) and not fence[2].strip():
            self._fence = ""
        return True

    def _cleaned(self, raw: str) -> str:
        """As `clean` makes it, but with the tabs that divide it."""
        if "\t" not in raw or not (self._protect or self._keep_layout):
            return clean(raw)
        parts = _TABS.split(raw)
        parts[::2] = map(clean, parts[::2])
        if self._keep_layout:
            return "".join(parts).strip()
        return _TAB_IN_A_SENTENCE.sub(" ", "\t".join(filter(None, parts[::2])))

    def _mask(self, line: str) -> tuple[str, list[Span]]:
        masked, found = spans.mask(line, only_tabs=not self._protect)
        if not self._glossary or not (terms := self._glossary.find(masked)):
            return masked, found
        parts, merged, remaining, done = [], [], iter(found), 0
        for start, end, term in terms:
            parts += [masked[done:start], term.role]
            merged += [*itertools.islice(remaining, protected.count_marks(parts[-2])), term]
            done = end
        return "".join([*parts, masked[done:]]), [*merged, *remaining]

    def _segments(self, cell: str, remaining: Iterator[Span]) -> Iterator[Segment]:
        for whole in sentences.split(cell, self._language) if self._split else [cell]:
            own = list(itertools.islice(remaining, protected.count_marks(whole)))
            if sentence := self._fitting(whole, own, self._limit):
                yield Segment(sentence)
            else:
                yield from self._parts(whole, own)

    def _parts(self, text: str, own: Sequence[Span]) -> Iterator[Segment]:
        """Halves `text` until each part is short, or is one character."""
        # A third of the limit is left for a translation that is longer than its source.
        pieces = min(_PART_PIECES, self._limit - self._limit // 3)
        middle = sentences.middle(text) if len(text) > 1 else 0
        for number in numbers.PATTERN.finditer(text, max(0, middle - 32), middle + 32):
            if self._protect and number.start() < middle < number.end():
                middle = number.start() or number.end()
        if not 0 < middle < len(text):
            yield Segment(Sentence(protected.unmask(text, own), "", ""), True)
            return
        count = protected.count_marks(text[:middle])
        for half, its in ((text[:middle], own[:count]), (text[middle:], own[count:])):
            if sentence := self._fitting(half, its, pieces):
                yield Segment(sentence, True)
            else:
                yield from self._parts(half, its)

    def _fitting(self, masked: str, own: Sequence[Span], pieces: int) -> Sentence | None:
        """The sentence, unless its first source would have more than so many pieces."""
        if not protected.LETTER.search(masked) and self._protect:
            return Sentence(protected.unmask(masked, own), "", "")
        if len(masked) > min(pieces * _PIECE_CHARACTERS, _MOST_CHARACTERS):
            return None
        if self._protect:
            sentence = Sentence.of(masked, own, self.familiar, self._language)
        else:
            sentence = Sentence.bare(protected.unmask(masked, own))
        # Markup that makes it too long is left out, and a stand-in takes the place of the rest.
        words = [mark for mark, span in sentence.spans.items() if span.role == spans.WORD]
        source = sentence.source(dict.fromkeys(words, "Maria"))
        if len(source.encode()) + self._prefix_pieces < pieces // 2:  # Counting takes longer.
            return sentence
        return sentence if len(self._vocabulary.encode(source)) <= pieces else None


def _on_one_line(text: str) -> str:
    """As `clean` makes it, but not trimmed."""
    return clean(f"|{text}|")[1:-1]
