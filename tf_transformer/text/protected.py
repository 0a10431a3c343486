"""A sentence with its spans masked: what is copied around it, and what a model is shown of it."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import regex

from tf_transformer.text import numbers, sentences
from tf_transformer.text.familiarity import Familiarity
from tf_transformer.text.spans import (
    ASIDE,
    CLOSE,
    FIRST_OWN_MARK,
    LIKE_A_NAME,
    LIKE_A_NUMBER,
    MARKS,
    OPEN,
    OWN_MARKS,
    UNSPACED,
    WORD,
    Span,
    is_spaced_letter,
)

MARK = re.compile(f"[{OWN_MARKS}]")
LETTER = re.compile(r"[^\W\d_]")

_ROLE = re.compile(f"[{MARKS}]")
_SILENT = rf"[\s{ASIDE}{OPEN}{CLOSE}]"
_BULLET = r"[\p{Pd}\p{So}\p{Sm}*•‣⁃·#]++\s|[\p{Pd}•>](?=\p{L})|\[[ xX]\]\s|\(?(?:\d{1,3}|[a-z])\)\s"
_HEADS = {
    is_number: regex.compile(rf"(?:{_SILENT}|{_BULLET}|{WORD}:\s{item})*+")
    for is_number, item in ((True, ""), (False, r"|\d{1,3}(?:\.\d{1,3})*\.\s"))
}
_TAIL = regex.compile(
    rf"(?r)(?:(?<=[:：.!?])[\s{MARKS}]*|(?:{_SILENT}|\s[\p{{So}}#\\]+)*)",
)
# Nearly all sentences are like this, and none of the searches below would find anything in them.
_PLAIN = re.compile(r"[A-Za-z\"][a-z' ](?:[a-z ,.;:!?'\"()\-]|[A-Z](?![A-Z]))*+")
_WORD = regex.compile(
    rf"\p{{Han}}++|[[{UNSPACED}]&&[\p{{L}}\p{{M}}]--\p{{Han}}]++"
    rf"|[\p{{L}}--[{UNSPACED}]][[\p{{L}}\p{{M}}\u200c\u200d]--[{UNSPACED}]]*+",
    regex.V1,
)
_WITHIN_A_QUOTATION = regex.compile(rf"[\s,\-'’·،{UNSPACED}]{{0,3}}")
_CAPITALS = regex.compile(r"(?<![\w'’])\p{Lu}[\p{Lu}'’]*+(?:[ \-]\p{Lu}[\p{Lu}'’]*+(?!\w))*(?!\w)")
_BETWEEN_SPANS = re.compile(rf"[{OWN_MARKS}][^{OWN_MARKS}]* (?=[^\W\d]+ [{OWN_MARKS}])")
_SMALL_WORD = regex.compile(r"(?<![\w'’])\p{Ll}")


@dataclasses.dataclass
class Sentence:
    """Its `body` is translated, and its `head` and `tail` are copied.

    In the body, each span is a mark of its own. Every mark that opens has a partner that closes,
    which stands for no text if the real one is in another sentence.
    """

    head: str
    body: str
    tail: str
    spans: dict[str, Span] = dataclasses.field(default_factory=dict)
    closers: dict[str, str] = dataclasses.field(default_factory=dict)  # By the mark that opens.
    in_capitals: bool = False

    @classmethod
    def bare(cls, text: str) -> Self:
        """A sentence in which nothing is protected."""
        body = text.strip()
        return cls("", body, text[len(text.rstrip()) :])

    @classmethod
    def of(
        cls, masked: str, spans: Sequence[Span], familiar: Familiarity, language: str | None
    ) -> Self:
        """`masked` has a letter, and a mark for each of `spans`. Further spans are found here."""
        if _PLAIN.fullmatch(masked):
            sentence = cls.bare(masked)
            sentence._normalize_title(familiar)
            return sentence
        placed = dict(zip((mark.start() for mark in _ROLE.finditer(masked)), spans, strict=True))
        start, end = _body(masked, placed, language)
        head, inner, tail = (
            [span for place, span in placed.items() if first <= place < last]
            for first, last in ((0, start), (start, end), (end, len(masked)))
        )
        sentence = cls(unmask(masked[:start], head), "", unmask(masked[end:], tail))
        if masked[end : end + 1] == WORD:
            sentence.tail = f" {sentence.tail}"
        remaining = iter(inner)
        sentence.body = _ROLE.sub(lambda _: sentence._mark(next(remaining)), masked[start:end])
        sentence.body = numbers.PATTERN.sub(
            lambda match: sentence._mark(_number(match, familiar)), sentence.body
        )
        sentence._mask_foreign_words(familiar)
        if not LETTER.search(sentence.body):
            return cls(unmask(masked, spans), "", "")
        sentence._normalize_capitals(familiar)
        sentence._normalize_title(familiar)
        sentence._find_partners()
        return sentence

    def source(self, shown: Mapping[str, str], body: str | None = None) -> str:
        """The body, or some of it, with what is `shown` for each span. Others are left out."""
        # To a model, a no-break space is a rare character that makes one word of two.
        body = " ".join((self.body if body is None else body).split())
        if not self.spans:
            return body
        text, *rest = MARK.split(body)
        previous = ""
        for mark, after in zip(MARK.findall(body), rest, strict=True):
            span, word = self.spans[mark], shown.get(mark, "")
            if word and (word == span.shown or not word[0].isalpha() or span.kind == "entity"):
                text += word + after
            elif word:
                text = _abut(_abut(text, word), after)
            elif span.role in (OPEN, CLOSE):
                text = _abut(text, after) if previous + span.role == CLOSE + OPEN else text + after
            elif after[:1] in tuple(" .,;:!?)") and text.endswith(" "):
                text = text[:-1] + after
            else:
                text = _abut(text, after)
            previous = "" if after else span.role
        return " ".join(text.split())

    def halves(self) -> list["Sentence"]:
        """The body without its tags, in two parts that each have some of the other spans, if it can
        be. The word before a span goes with it: "She ran 13 km" and "in 86 minutes."
        """
        words = {mark: span for mark, span in self.spans.items() if span.role == WORD}
        body = self.source({mark: mark for mark in words})
        if not (cuts := [cut.end() for cut in _BETWEEN_SPANS.finditer(body)]):
            return []
        cut = min(cuts, key=lambda cut: abs(cut - len(body) / 2))
        return [
            Sentence("", half, "", {mark: words[mark] for mark in MARK.findall(half)})
            for half in (body[:cut].strip(), body[cut:])
        ]

    def restore(self, masked: str, written: Mapping[str, str]) -> str:
        """The whole translation, from that of the body. Spans that are `written` stay as that."""
        parts, depth = [], int(self.in_capitals)
        for text, mark in zip(MARK.split(masked), [*MARK.findall(masked), ""], strict=True):
            parts.append(text.upper() if depth else text)
            if span := self.spans.get(mark):
                text = written.get(mark, span.text)
                is_language = span.kind == "term" or (span.kind == "number" and mark in written)
                parts.append(text.upper() if depth and is_language else text)
                depth += (span.kind == "capitals") * (1 if span.role == OPEN else -1)
        return "".join([self.head, *parts, self.tail])

    def _mark(self, span: Span) -> str:
        mark = chr(FIRST_OWN_MARK + len(self.spans))
        self.spans[mark] = span
        return mark

    def _mask_foreign_words(self, familiar: Familiarity) -> None:
        """Also abbreviations that the model has to spell letter by letter."""
        body = self.body
        runs: list[tuple[int, int]] = []
        for word in _WORD.finditer(body):
            text, (start, end) = word[0], word.span()
            is_foreign = not text.isascii() and familiar.is_foreign(text)
            if is_foreign or (text.isupper() and _is_spelled(text, body, familiar)):
                if runs and _WITHIN_A_QUOTATION.fullmatch(body, runs[-1][1], start):
                    start = runs.pop()[0]
                runs.append((start, end))
        for start, end in reversed(runs):
            span = Span(body[start:end], WORD, "foreign", body[start:end], LIKE_A_NAME)
            self.body = self.body[:start] + self._mark(span) + self.body[end:]

    def _normalize_capitals(self, familiar: Familiarity) -> None:
        """A sentence in capitals is noted as that. A few words in them are like a pair of tags."""
        terms = {mark: span for mark, span in self.spans.items() if span.kind == "term"}
        whole = self.body + "".join(span.shown for span in terms.values())
        if whole.isupper() and len(LETTER.findall(whole)) > 1:
            self.in_capitals = True
            self.body = _capitalized(familiar.usual_case(self.body))
            for mark, span in terms.items():
                self.spans[mark] = dataclasses.replace(span, shown=familiar.usual_case(span.shown))
            return

        def enclosed(match: regex.Match) -> str:
            if not _are_words(match[0], familiar):
                return match[0]
            words = familiar.usual_case(match[0])
            opener = Span("", OPEN, "capitals")
            marks = self._mark(opener), self._mark(Span("", CLOSE, "capitals", opener=opener))
            return (words if match.start() else _capitalized(words)).join(marks)

        self.body = _CAPITALS.sub(enclosed, self.body)

    def _normalize_title(self, familiar: Familiarity) -> None:
        """A Sentence Like This One is no name, as a word like "The" in its middle shows."""
        if _SMALL_WORD.search(self.body) or self.in_capitals:
            return
        inner = self.body.lower().split()[1:-1]
        if any(len(word) > 1 and familiar.is_common(word) for word in inner):
            self.body = _capitalized(familiar.usual_case(self.body))

    def _find_partners(self) -> None:
        waiting: list[str] = []
        for mark in MARK.findall(self.body):
            if self.spans[mark].role == OPEN:
                waiting.append(mark)
            elif self.spans[mark].role == CLOSE:
                if not waiting:
                    waiting.append(self._mark(Span("", OPEN, "edge")))
                    self.body = waiting[-1] + self.body
                self.closers[waiting.pop()] = mark
        for mark in reversed(waiting):
            self.closers[mark] = self._mark(Span("", CLOSE, "edge"))
            self.body += self.closers[mark]


def unmask(masked: str, spans: Iterable[Span]) -> str:
    remaining = iter(spans)
    return _ROLE.sub(lambda _: next(remaining).text, masked)


def count_marks(masked: str) -> int:
    return 0 if masked.isascii() else len(_ROLE.findall(masked))


def _body(masked: str, placed: Mapping[int, Span], language: str | None) -> tuple[int, int]:
    """Where it starts and ends. A tag stays in it if its partner does."""
    start = _HEADS[sentences.writes_ordinals_with_a_stop(language)].match(masked).end()
    end = max(start, _TAIL.match(masked).start())
    places = {span: place for place, span in placed.items()}
    pairs = [(places[s.opener], place) for place, s in placed.items() if s.opener in places]
    while torn := [pair for pair in pairs if (start <= pair[0] < end) != (start <= pair[1] < end)]:
        start = min(start, *(first for first, _ in torn))
        end = max(end, *(last + 1 for _, last in torn))
    return start, end


def _number(match: regex.Match, familiar: Familiarity) -> Span:
    text = match[0]
    if match["code"]:
        return Span(text, WORD, "code", text, ("number", "number word", "letter", "name"))
    stand_ins = ("year", "year", "number word") if numbers.DATE.fullmatch(text) else LIKE_A_NUMBER
    unknown = tuple(
        unit
        for unit in numbers.UNITS.findall(text)
        if any(map(familiar.lacks, unit)) or (unit.isalpha() and familiar.pieces(unit) > 1)
    )
    return Span(text, WORD, "number", text, stand_ins, units=unknown)


def _are_words(capitals: str, familiar: Familiarity) -> bool:
    """Whether these are ordinary words, and no abbreviation such as "US", "WHO" or "NATO"."""
    letters, pieces = len(LETTER.findall(capitals)), familiar.pieces(capitals)
    usual = familiar.pieces(familiar.usual_case(capitals))
    is_long = letters > 3 or (letters == 3 and pieces >= letters)
    return is_long and usual < pieces and usual <= letters * 0.4


def _is_spelled(capitals: str, body: str, familiar: Familiarity) -> bool:
    """Whether this is an abbreviation that the model knows only letter by letter."""
    is_alone = len(LETTER.findall(body)) == len(capitals)
    if len(capitals) < 3 - is_alone or (body.isupper() and not is_alone):
        return False
    is_word = _are_words(capitals, familiar) or familiar.pieces(capitals.lower()) == 1
    return familiar.pieces(capitals) >= len(capitals) and not is_word


def _capitalized(text: str) -> str:
    """With a capital at its start, unless a span comes first."""
    return re.sub(rf"^([^\w{OWN_MARKS}]*)(\w)", lambda start: start[1] + start[2].upper(), text)


def _abut(left: str, right: str) -> str:
    """Joins two texts without making one word of two."""
    return left + " " * (is_spaced_letter(left[-1:]) and is_spaced_letter(right[:1])) + right
