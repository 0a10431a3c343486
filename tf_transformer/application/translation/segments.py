"""From a user's line to the sentences that a model can take."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from tf_transformer.application.protection import familiarity, numbers
from tf_transformer.application.protection.finding import ROLE, mask, unmask
from tf_transformer.application.protection.glossary import Glossary
from tf_transformer.application.protection.messages import MESSAGE
from tf_transformer.application.protection.sentence import Sentence
from tf_transformer.application.protection.spans import Span
from tf_transformer.application.translation.directions import Direction
from tf_transformer.engines.engine import Engine, Languages
from tf_transformer.text import sentences
from tf_transformer.text.lines import clean
from tf_transformer.text.prefixes import TAG
from tf_transformer.text.scripts import without_invisible
from tf_transformer.text.sentences import BREAK, WORD

# Once a sentence has to be cut, it is cut to a length that models have seen often.
_PART_PIECES = 64
_PIECE_CHARACTERS = 16  # SentencePiece's longest piece. Text longer than that allows cannot fit.
_MOST_CHARACTERS = 30_000  # Of a sentence, which then cannot run out of marks.
_MOST_SPANS = 100  # Of a sentence, since placing them takes time that grows with their square.
_LINE_END = regex.compile(rf"{MESSAGE.pattern}(*SKIP)(*FAIL)|(\r?\n)")
_TABS = re.compile(r"((?<![ \t]) *+\t[ \t]*+)")
_BLANKS = " \t\u00a0\u3000"
_BETWEEN_CELLS = re.compile(rf"((?<!\s)\s*+{BREAK}[\s{BREAK}]*+)")
_FENCE = re.compile(r"\s*+(`{3,}+|~{3,}+)([^`]*)")


class Segment(NamedTuple):
    """A sentence, or a part of an over-long one."""

    sentence: Sentence
    text: str
    was_cut: bool = False


class Line(NamedTuple):
    """Runs of sentences, with what is copied before, between and after them."""

    direction: Direction
    cells: list[list[Segment]]
    gaps: list[str]  # One more than the cells.
    messages: list[str]  # Its ICU messages, whose branches are translated afterwards.


class Segmenter:
    """Divides a text's lines, in their order, so that the model can take each sentence."""

    def __init__(
        self,
        engine: Engine,
        source_lang: str | None,
        *,
        split: bool = True,
        protect: bool = True,
        keep_layout: bool = False,
        glossary: Glossary | None = None,
    ) -> None:
        self._engine, self._vocabulary = engine, engine.vocabulary
        self._familiar = familiarity.of(engine.vocabulary)
        # A sentence is counted with the default prefix, and its line may ask for a longer one.
        prefixes = (self._vocabulary.prefixes.default, *self._vocabulary.tags)
        lengths = [len(self._vocabulary.prefix_ids(prefix)) for prefix in prefixes]
        self._prefix_pieces = lengths[0]
        self._limit = engine.config.max_length - 1 - (max(lengths) - lengths[0])
        self._source_lang = source_lang
        self._split = split
        self._protect = protect
        self._keep_layout = keep_layout
        self._glossary = glossary
        self._directions: dict[str, Direction] = {}  # By tag.
        self._fence = ""  # Of the block of code that the text is in.

    def __call__(self, raw: str) -> Line:
        direction, raw = self._direction(raw)
        line = Line(direction, [], [""], [])
        for index, part in enumerate(_LINE_END.split(raw) if self._keep_layout else [raw]):
            if index % 2:
                line.gaps[-1] += part
            elif self._keep_layout and self._protect and self._is_code(part):
                line.gaps[-1] += "\t".join(clean(f"|{one}|")[1:-1] for one in part.split("\t"))
            else:
                self._extend(line, without_invisible(part) if self._protect else part)
        return line

    def branch(self, text: str, direction: Direction) -> Line:
        """A branch of an ICU message, as a line of its own."""
        line = Line(direction, [], [""], [])
        self._extend(line, text)
        return line

    def _direction(self, raw: str) -> tuple[Direction, str]:
        """The direction that a line's tag asks for, and the line without that tag."""
        start = without_invisible(raw[:200]).lstrip()
        any_tag = TAG.match(start)
        tag = self._vocabulary.split_tag(start)[0] or (any_tag[0] if any_tag else "")
        if tag not in self._directions:
            self._directions[tag] = Direction(self._engine, self._source_lang, tag)
        if tag and (self._protect or self._directions[tag].tag):
            indent, _, rest = without_invisible(raw).partition(tag)
            raw = indent + rest.lstrip(_BLANKS)
        return self._directions[tag], raw

    def _extend(self, line: Line, raw: str) -> None:
        ending = ""
        if self._keep_layout:
            indent = raw[: len(raw) - len(raw.lstrip(_BLANKS))]
            ending = raw[max(len(indent), len(raw.rstrip(_BLANKS))) :]
            line.gaps[-1] += indent
        languages = line.direction.languages
        masked, found = self._mask(self._cleaned(raw), languages.source)
        line.messages.extend(span.text for span in found if MESSAGE.fullmatch(span.text))
        remaining = iter(found)
        for index, text in enumerate(_BETWEEN_CELLS.split(masked) if found else [masked]):
            if index % 2:
                gap = unmask(text, remaining)
                line.gaps[-1] += gap if self._keep_layout else gap.replace("\t", " ")
            else:
                line.cells.append(list(self._segments(text, remaining, languages)))
                line.gaps.append("")
        line.gaps[-1] += ending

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
        # Before a small letter, a tab is only a space.
        cells = filter(None, parts[::2])
        return "".join((" " if cell[0].islower() else "\t") + cell for cell in cells)[1:]

    def _mask(self, line: str, language: str | None) -> tuple[str, list[Span]]:
        masked, found = mask(line, language, only_tabs=not self._protect)
        if self._glossary is None or not (terms := self._glossary.find(masked, language)):
            return masked, found
        parts, merged, remaining, done = [], [], iter(found), 0
        for start, end, term in terms:
            parts += [masked[done:start], term.role]
            merged += [*itertools.islice(remaining, _count_marks(parts[-2])), term]
            done = end
        return "".join([*parts, masked[done:]]), [*merged, *remaining]

    def _segments(
        self, cell: str, spans: Iterator[Span], languages: Languages
    ) -> Iterator[Segment]:
        for whole in sentences.split(cell, languages.source) if self._split else [cell]:
            own = list(itertools.islice(spans, _count_marks(whole)))
            if sentence := self._fitting(whole, own, languages, self._limit):
                yield Segment(sentence, unmask(whole, own))
            else:
                yield from self._parts(whole, own, languages)

    def _parts(self, text: str, own: Sequence[Span], languages: Languages) -> Iterator[Segment]:
        """Halves `text` until each part is short, or is one character."""
        # A third of the limit is left for a translation that is longer than its source.
        pieces = min(_PART_PIECES, self._limit - self._limit // 3)
        middle = sentences.middle(text) if len(text) > 1 else 0
        for number in numbers.PATTERN.finditer(text, max(0, middle - 32), middle + 32):
            if self._protect and number.start() < middle < number.end():
                middle = number.start() or number.end()
        if not 0 < middle < len(text):
            yield Segment(Sentence(unmask(text, own), "", ""), unmask(text, own), True)
            return
        count = _count_marks(text[:middle])
        for half, its in ((text[:middle], own[:count]), (text[middle:], own[count:])):
            if sentence := self._fitting(half, its, languages, pieces):
                yield Segment(sentence, unmask(half, its), True)
            else:
                yield from self._parts(half, its, languages)

    def _fitting(
        self, masked: str, own: Sequence[Span], languages: Languages, pieces: int
    ) -> Sentence | None:
        """The sentence, unless its first source would have more than so many pieces."""
        if self._protect and not Sentence.has_words(masked, own):
            return Sentence(unmask(masked, own), "", "")
        if len(masked) > min(pieces * _PIECE_CHARACTERS, _MOST_CHARACTERS):
            return None
        if self._protect:
            sentence = Sentence.of(masked, own, self._familiar, languages)
        else:
            sentence = Sentence.bare(unmask(masked, own))
        # Markup that makes it too long is left out, and a stand-in takes the place of the rest.
        spans = sentence.spans.items()
        source = sentence.source({m: s.fallback or "Maria" for m, s in spans if s.role == WORD})
        if len(spans) > _MOST_SPANS:
            return None
        if len(source.encode()) + self._prefix_pieces < pieces // 2:  # Counting takes longer.
            return sentence
        return sentence if len(self._vocabulary.encode(source)) <= pieces else None


def _count_marks(masked: str) -> int:
    return 0 if masked.isascii() else len(ROLE.findall(masked))
