"""A sentence with its spans masked: what is copied around it, and what a model is shown of it."""

import dataclasses
import html
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import regex

from tf_transformer.application.protection import locales, numbers, units
from tf_transformer.application.protection.familiarity import Familiarity, capitalized, upper
from tf_transformer.application.protection.finding import ENTITY, OWN_MARKS, ROLE, unmask
from tf_transformer.application.protection.spans import (
    Aside,
    Entity,
    ForeignWord,
    Meaning,
    Number,
    Placeholder,
    Span,
    Tag,
    Term,
)
from tf_transformer.stored.model_directory import Languages
from tf_transformer.text import scripts, sentences
from tf_transformer.text.languages import script
from tf_transformer.text.sentences import ASIDE, CLOSE, MARKS, OPEN, WORD

MARK = re.compile(f"[{OWN_MARKS}]")
LETTER = re.compile(r"[^\W\d_]")

_SILENT = rf"[\s{ASIDE}{OPEN}{CLOSE}]"
_BULLET = r"[\p{Pd}\p{So}\p{Sm}*•‣⁃·#]++\s|[\p{Pd}•>](?=\p{L})|\[[ xX]\]\s|\(?(?:\d{1,3}|[a-z])\)\s"
_HEAD = regex.compile(rf"(?:{_SILENT}|{_BULLET}|{WORD}:\s)*+")
_HEAD_OR_NUMBER = regex.compile(
    rf"(?:{_SILENT}|{_BULLET}|{WORD}:\s|\d{{1,3}}(?:\.\d{{1,3}})*\.\s)*+"
)
_TAIL = regex.compile(rf"(?r)(?:(?<=[:：\p{{STerm}}])[\s{MARKS}]*|(?:{_SILENT}|\s[\p{{So}}#\\]+)*)")
_SPANS = re.compile(rf"{ASIDE}(?:\s*+{ASIDE})++|[{MARKS}]")
_IN_CAPITALS = regex.compile(r"[^\p{Ll}\p{Lo}]*+")
_WORD = regex.compile(
    rf"[[{scripts.UNSPACED}]&&[\p{{L}}\p{{M}}]]++|[[\p{{L}}\p{{M}}\u200c\u200d]--[{scripts.UNSPACED}]]++",
    regex.V1,
)


@dataclasses.dataclass
class Sentence:
    """Its `body` is translated, and its `head` and `tail` are copied.

    In the body, each span is a mark of its own: one character, which is its key in `spans`.
    """

    head: str
    body: str
    tail: str
    languages: Languages = Languages()
    spans: dict[str, Span] = dataclasses.field(default_factory=dict)
    closers: dict[str, str] = dataclasses.field(default_factory=dict)  # By the mark that opens.
    escapes: dict[int, str] = dataclasses.field(default_factory=dict)  # Such as "&#39;" for "'".
    in_capitals: bool = False

    @staticmethod
    def has_words(masked: str, spans: Sequence[Span]) -> bool:
        """Whether there is anything to translate."""
        return bool(LETTER.search(masked)) or any(isinstance(span, Term) for span in spans)

    @classmethod
    def bare(cls, text: str) -> Self:
        """A sentence in which nothing is protected."""
        return cls("", text.strip(), text[len(text.rstrip()) :])

    @classmethod
    def of(
        cls, masked: str, spans: Sequence[Span], familiar: Familiarity, languages: Languages
    ) -> Self:
        """`masked` has the mark of a role for each of `spans`. Numbers and names are found here."""
        placed = dict(zip((mark.start() for mark in ROLE.finditer(masked)), spans, strict=True))
        start, end = _body(masked, placed, languages.source)
        remaining = iter(spans)
        sentence = cls(unmask(masked[:start], remaining), "", "", languages)
        body = _SPANS.sub(lambda run: sentence._mark(_merged(run[0], remaining)), masked[start:end])
        sentence.tail = " " * masked.startswith(WORD, end) + unmask(masked[end:], remaining)
        if "&" in body:
            body = ENTITY.sub(sentence._unescaped, body)
        if numbers.ANY_DIGIT.search(body):
            body = numbers.PATTERN.sub(sentence._number, body)
        if not cls.has_words(body, spans):
            return cls(unmask(masked, spans), "", "")
        sentence.body = body if body.isascii() else sentence._mask_foreign_words(body, familiar)
        for mark, span in sentence.spans.items():
            if isinstance(span, Placeholder):
                after = scripts.folded(body.partition(mark)[2][:40]).lstrip()
                span.has_unit = bool(units.of(locales.of(languages.source)).at_start(after)[1])
        sentence._normalize_case(familiar)
        sentence._find_partners()
        return sentence

    def source(self, shown: Mapping[str, str], body: str | None = None) -> str:
        """The body, or some of it, with what is `shown` for each span. Others are left out."""
        body = self.body if body is None else body
        text, *rest = MARK.split(body)
        for mark, after in zip(MARK.findall(body), rest, strict=True):
            span, word = self.spans[mark], shown.get(mark, "")
            is_stand_in = word not in (span.text, span.fallback) and not isinstance(span, Entity)
            if word and is_stand_in and not word.isdigit():
                text = _abut(_abut(text, word), after)
            elif word or span.role in (OPEN, CLOSE):
                text += word + after
            else:
                text = _abut(text.rstrip() if after[:1] in tuple(".,;:!?)") else text, after)
        # To a model, a no-break space is a rare character that makes one word of two.
        return " ".join(text.split())

    def inside(self, opener: str) -> str:
        """The part of the body that a pair of tags encloses."""
        return self.body[self.body.index(opener) + 1 : self.body.index(self.closers[opener])]

    def restore(self, masked: str) -> str:
        """The whole translation, from that of the body."""
        target = self.languages.target

        def written(mark: re.Match) -> str:
            span = self.spans[mark[0]]
            is_translated = isinstance(span, Term) and span.text != span.source
            return upper(span.text, target) if self.in_capitals and is_translated else span.text

        text = (upper(masked, target) if self.in_capitals else masked).translate(self.escapes)
        # A model may begin with a dash or a bullet of its own.
        head = "" if self.head.strip() and text.startswith(self.head.strip()) else self.head
        return head + MARK.sub(written, text) + self.tail

    def _mark(self, span: Span) -> str:
        mark = chr(ord(OWN_MARKS[0]) + len(self.spans))
        self.spans[mark] = span
        return mark

    def _unescaped(self, entity: regex.Match) -> str:
        meant = html.unescape(entity[0])
        self.escapes[ord(meant[0])] = entity[0]
        return meant

    def _number(self, number: regex.Match) -> str:
        return self._mark(Number(numbers.localized(number[0], self.languages), source=number[0]))

    def _mask_foreign_words(self, body: str, familiar: Familiarity) -> str:
        own, other = ((language and script(language)) or "Latn" for language in self.languages)

        def is_foreign(word: str) -> bool:
            lacking = [one for one in word if one.isalpha() and not one.isascii()]
            lacking = [
                one for one in lacking if familiar.lacks(one) and familiar.lacks(one.lower())
            ]
            is_name = own == other == "Latn" and word.istitle()  # Other scripts respell a name.
            if not self.languages.source and not is_name and len(lacking) < len(word):
                return False  # It may be the model's own script, and a rare letter.
            return any(is_name or not scripts.is_in_script(one, own) for one in lacking)

        runs: list[tuple[int, int]] = []
        for word in filter(lambda word: is_foreign(word[0]), _WORD.finditer(body)):
            goes_on = runs and not body[runs[-1][1] : word.start()].strip(" ,-'’·،、")
            runs.append((runs.pop()[0] if goes_on else word.start(), word.end()))
        for start, end in reversed(runs):
            mark = self._mark(ForeignWord(body[start:end], source=body[start:end]))
            body = body[:start] + mark + body[end:]
        return body

    def _normalize_case(self, familiar: Familiarity) -> None:
        """A model knows capitals only as far as its corpus had them, so it gets ordinary text."""
        source, target = self.languages
        terms = {mark: span for mark, span in self.spans.items() if isinstance(span, Term)}
        whole = self.body + "".join(term.source for term in terms.values())
        self.in_capitals = bool(_IN_CAPITALS.fullmatch(whole)) and len(LETTER.findall(whole)) > 1
        for mark, term in terms.items():
            if term.text == term.source:
                continue
            begins = term.source[0].isupper() and not LETTER.search(self.body.partition(mark)[0])
            text = capitalized(term.text, target) if begins else term.text
            shown = familiar.in_usual_case(term.source, source) if self.in_capitals else term.source
            self.spans[mark] = dataclasses.replace(term, text=text, source=shown)
        if self.in_capitals:
            self.body = capitalized(familiar.in_usual_case(self.body, source), source)
        else:
            self.body = familiar.without_emphasis(self.body, source)

    def _find_partners(self) -> None:
        """A tag whose partner is in another sentence gets an empty one at this sentence's edge."""
        waiting: list[str] = []
        for mark in MARK.findall(self.body):
            if self.spans[mark].role == OPEN:
                waiting.append(mark)
            elif self.spans[mark].role == CLOSE:
                if not waiting:
                    waiting.append(self._mark(Tag("", OPEN)))
                    self.body = waiting[-1] + self.body
                self.closers[waiting.pop()] = mark
        for mark in reversed(waiting):
            self.closers[mark] = self._mark(Tag("", CLOSE))
            self.body += self.closers[mark]

    @property
    def meanings(self) -> dict[str, Meaning]:
        return {mark: span for mark, span in self.spans.items() if isinstance(span, Meaning)}


def _body(masked: str, placed: Mapping[int, Span], language: str | None) -> tuple[int, int]:
    """Where it starts and ends. A tag stays in it if its partner does."""
    head = _HEAD if sentences.writes_ordinals_with_a_stop(language) else _HEAD_OR_NUMBER
    start = head.match(masked).end()
    end = _TAIL.match(masked).start()
    terms = [place for place, span in placed.items() if isinstance(span, Term)]
    start = min([start, *terms])
    end = max([start, end, *(place + 1 for place in terms)])
    places = {span: place for place, span in placed.items()}
    closers = ((place, span.opener) for place, span in placed.items() if isinstance(span, Tag))
    pairs = [(places[opener], place) for place, opener in closers if opener in places]
    while torn := [pair for pair in pairs if (start <= pair[0] < end) != (start <= pair[1] < end)]:
        start = min(start, *(first for first, _ in torn))
        end = max(end, *(last + 1 for _, last in torn))
    return start, end


def _merged(masked: str, spans: Iterator[Span]) -> Span:
    """A row of emoji or the like is placed as one."""
    return next(spans) if len(masked) == 1 else Aside(unmask(masked, spans))


def _abut(left: str, right: str) -> str:
    """Joins two texts without making one word of two."""
    sides = left[-1:], right[:1]
    return left + " " * all(one.isdigit() or one.lower() != one.upper() for one in sides) + right
