"""Which spans a model's output has kept."""

import dataclasses
import html
import re
from collections.abc import Iterator, Mapping
from itertools import chain

import regex

from tf_transformer.model_directory import Languages
from tf_transformer.text import numbers, sentences, spans
from tf_transformer.text.protected import LETTER, MARK, Sentence
from tf_transformer.text.spans import CLOSE, OPEN, OWN_MARKS, UNSPACED, WORD, Span

# What may follow an address without seeming to be part of it.
CLEAR = rf"(?=[.,;:!?…)\]\"'“”‘’«»]{{0,4}}(?:\s|$|[{UNSPACED}]))"
_CLEAR = regex.compile(CLEAR)
_MARKUP = set("<>{}[]%$*_`~\\")
_QUOTES = '"“”„«»', "'‘’‚"


@dataclasses.dataclass
class Reading:
    """An output, with the mark of each span that it has kept in that span's place."""

    text: str
    shown: Mapping[str, str]  # What the model saw.
    written: dict[str, str] = dataclasses.field(default_factory=dict)  # What each mark replaced.
    own_forms: dict[str, str] = dataclasses.field(default_factory=dict)  # Those of them that stay.
    missing: list[str] = dataclasses.field(default_factory=list)
    garbled: list[str] = dataclasses.field(default_factory=list)  # Doubled, or with debris around.
    from_words: set[str] = dataclasses.field(default_factory=set)  # "10", if the source has "ten".

    @classmethod
    def of_both(cls, one: "Reading", other: "Reading") -> "Reading":
        """That of a sentence, from those of its halves."""
        return cls(
            sentences.join([one.text, other.text]),
            {**one.shown, **other.shown},
            one.written | other.written,
            one.own_forms | other.own_forms,
            one.missing + other.missing,
        )

    @property
    def invented(self) -> list[regex.Match]:
        """The numbers that stand for none of the source's."""
        return [one for one in numbers.PATTERN.finditer(self.text) if one[0] not in self.from_words]

    def put(self, mark: str, start: int, end: int) -> None:
        """Puts a span in the place of some of the text."""
        self.written[mark] = self.text[start:end]
        self.text = self.text[:start] + mark + self.text[end:]
        if mark in self.missing:
            self.missing.remove(mark)

    def as_written(self, text: str) -> str:
        """Some of the text, in the model's own words."""
        return " ".join(MARK.sub(lambda mark: self.written.get(mark[0], ""), text).split())


def read(sentence: Sentence, shown: Mapping[str, str], text: str, languages: Languages) -> Reading:
    """Finds in `text` what was `shown`. Further copies, and tags in disorder, are taken out."""
    reading = Reading(MARK.sub("", text), shown)
    marks = [mark for mark in MARK.findall(sentence.body) if mark in shown]
    # The longest go first, and numbers last, so that none is found inside another.
    marks.sort(key=lambda mark: (sentence.spans[mark].kind == "number", -len(shown[mark])))
    for mark in marks:
        span = sentence.spans[mark]
        if place := next(_copies(sentence, mark, shown[mark], reading.text), None):
            reading.put(mark, *place)
            if _may_stay(span, shown[mark], reading.written[mark], place[0]):
                reading.own_forms[mark] = reading.written[mark]
        else:
            reading.missing.append(mark)
    for mark in list(reading.missing):
        span = sentence.spans[mark]
        is_bare = span.kind == "number" and shown[mark] == span.shown and not span.units
        value = numbers.as_words(languages.source).get(shown[mark], span.text if is_bare else "")
        places = numbers.spelled(value, reading.text, languages.target)
        if value and (place := next(chain(places, numbers.copies(value, reading.text)), None)):
            reading.put(mark, *place)
            if is_bare:
                reading.own_forms[mark] = reading.written[mark]
    _remove_further_copies(sentence, reading)
    _check_markup(sentence, reading)
    if not reading.missing:
        found = (one[0] for one in reading.invented)
        reading.from_words = {
            one for one in found if any(numbers.spelled(one, sentence.body, languages.source))
        }
    return reading


def _copies(sentence: Sentence, mark: str, word: str, text: str) -> Iterator[tuple[int, int]]:
    span = sentence.spans[mark]
    if span.kind == "number" and word == span.shown:
        if all(unit in text for unit in span.units):
            yield from numbers.copies(word, text)
    elif span.kind == "term" and word in (span.shown, span.text):
        # A term may take an ending, and a long one may begin a compound.
        ending = 1 if span.text == span.shown else 2 if len(span.text) < 5 else 30
        yield from spans.copies(_small(span.text), _small(text), ending)
    elif span.kind == "entity" and word != span.shown:
        alike = next((quotes for quotes in _QUOTES if word in quotes), word)
        yield from (match.span() for match in re.finditer(f"[{re.escape(alike)}]", text))
    elif word.isdigit():
        yield from numbers.copies(word, text, exact=True)
    elif span.kind == "address":
        for start, end in spans.copies(word, text):
            if text[start - 1 : start] not in tuple("-./@_+%") and _CLEAR.match(text, end):
                yield start, end
    elif word != span.shown and word.islower():  # A noun, which German writes with a capital.
        yield from spans.copies(word, _small(text))
    elif word == span.shown and re.search(
        rf"[\w{OWN_MARKS}]{mark}|{mark}[\w{OWN_MARKS}]", sentence.body
    ):
        # It is part of a longer word in the source too, as in "%dx%d".
        yield from (match.span() for match in re.finditer(re.escape(word), text))
    else:  # "Tom's" becomes "Toms", but "$names" would be another placeholder.
        owns = re.search(f"{mark}['’]s", sentence.body) and not span.text.startswith("$")
        yield from spans.copies(word, text, 1 if owns else 0)


def _may_stay(span: Span, shown: str, written: str, start: int) -> bool:
    """Whether the model's form of a span is as good as the span."""
    if span.kind == "term":
        return not start and span.text != span.shown and written == span.text.capitalize()
    return span.kind == "number" and shown == span.shown


def _remove_further_copies(sentence: Sentence, reading: Reading) -> None:
    plain = MARK.sub(" ", sentence.body)
    for mark, span in sentence.spans.items():
        word = reading.shown.get(mark, "")
        if span.kind == "term" and word in (span.shown, span.text):
            continue  # Another word may have the same translation.
        if span.kind == "entity" and word == html.unescape(span.text):
            word = ""
        for copy in filter(None, {span.text, word}):
            if copy in plain or MARK.search(copy):
                continue
            if copy.isdigit() or (span.kind == "number" and copy == span.text):
                places = list(numbers.copies(copy, reading.text))
            else:
                places = list(spans.copies(copy, reading.text))
            if mark in reading.missing and span.kind == "number":
                continue  # It has lost its unit, and is replaced like any wrong number.
            for start, end in reversed(places):
                reading.text = without(reading.text, start, end)
            if places and word:
                reading.garbled.append(mark)


def _check_markup(sentence: Sentence, reading: Reading) -> None:
    """A model that knows no markup leaves bits of it around, or the words in it as they are."""
    tried = {
        mark: span
        for mark, span in sentence.spans.items()
        if span.kind in ("tag", "literal") and reading.shown.get(mark) == span.shown
    }
    debris = {one for one in _MARKUP if reading.text.count(one) > sentence.body.count(one)}
    reading.garbled += [mark for mark, span in tried.items() if debris & set(span.shown)]
    tags = [mark for mark, span in tried.items() if span.role != WORD]
    if not tags:
        return
    failed = set(tags) & {*reading.missing, *reading.garbled}
    if failed or _nesting(sentence, reading.text) != _nesting(sentence, sentence.body):
        is_right = False
    else:
        is_right = all(
            _is_translated(*(_between(text, *pair) for text in (sentence.body, reading.text)))
            for pair in sentence.closers.items()
        )
    if not is_right:
        reading.text = " ".join(reading.text.translate(dict.fromkeys(map(ord, tags))).split())
        reading.missing = [mark for mark in reading.missing if mark not in tags]
        reading.garbled += tags


def _nesting(sentence: Sentence, text: str) -> dict[str, str] | None:
    """For each mark that opens, the one around it. None if they cross."""
    around, waiting = {}, [""]
    for mark in MARK.findall(text):
        if sentence.spans[mark].role == OPEN:
            around[mark] = waiting[-1]
            waiting.append(mark)
        elif sentence.spans[mark].role == CLOSE and sentence.closers.get(waiting.pop()) != mark:
            return None
    return around


def _between(text: str, opener: str, closer: str) -> str:
    return text[text.index(opener) + 1 : text.index(closer)]


def _is_translated(source: str, translation: str) -> bool:
    if translation != translation.strip() and source == source.strip():
        return False  # "** very **" is not bold.
    if set(MARK.findall(source)) != set(MARK.findall(translation)):
        return False
    return not LETTER.search(source) or (source != translation and bool(LETTER.search(translation)))


def without(text: str, start: int, end: int) -> str:
    """`text` without this part, and without the space that this leaves over."""
    before, after = text[:start], text[end:]
    if not re.match(rf"[\w{OWN_MARKS}]", after):
        before = before.rstrip(" ")
    return (before + after).strip()


def _small(text: str) -> str:
    """In small letters, each in its place."""
    small = text.lower()
    return small if len(small) == len(text) else "".join(one.lower()[0] for one in text)
