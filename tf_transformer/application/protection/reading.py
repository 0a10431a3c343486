"""Checks one answer of the model against the sentence that it translates."""

import dataclasses
import re
from collections.abc import Mapping

import regex

from tf_transformer.application.protection import coverage, numbers
from tf_transformer.application.protection.asking import Fault, Output
from tf_transformer.application.protection.familiarity import Familiarity
from tf_transformer.application.protection.finding import OWN_MARKS
from tf_transformer.application.protection.sentence import LETTER, MARK, Sentence
from tf_transformer.application.protection.spans import Address, Meaning, Number, Syntax, Tag, Term
from tf_transformer.text.scripts import SPACED_LETTER, UNSPACED
from tf_transformer.text.sentences import CLOSE, OPEN, WORD

# What may follow an address without seeming to be part of it.
CLEAR = rf"(?=[.,;:!?…)\]\"'“”‘’«»،؟।]{{0,4}}(?:\s|$|[{UNSPACED}\p{{Hangul}}]))"
WORDS = regex.compile(
    rf"{SPACED_LETTER}++(?:['’]{SPACED_LETTER}++)*+|\w\p{{M}}*+|[{OWN_MARKS}]", regex.V1
)
_MARKUP = set("<>{}[]%$*_`~\\")
_QUOTES = {'"': '["“”„«»]', "'": "['‘’‚]"}
# The share of a source's words from which on an answer is no translation. If the first answer was
# none, a little change in a later one proves nothing.
_COPIED, _STILL_COPIED = 0.75, 0.5
_AS_LONG = 0.7  # Without attention, a retry has to have this share of the first answer's length.


@dataclasses.dataclass(eq=False)
class Reading:
    """An answer, with the mark of each span that came through in that span's place."""

    output: Output
    shown: Mapping[str, str]  # What the model saw of each span.
    text: str
    # The spans whose shown form did not come through. An answer that has any is of no use.
    broken: set[str] = dataclasses.field(default_factory=set)
    absent: list[str] = dataclasses.field(default_factory=list)  # Syntax that it has no place for.
    doubtful: set[str] = dataclasses.field(default_factory=set)  # Those that may cause `faults`.
    faults: list[Fault] = dataclasses.field(default_factory=list)
    covers_less: bool = False  # Of the source, than the first answer does.

    @property
    def cost(self) -> tuple[int, ...]:
        """An answer that drops a number is no better than one that converts it."""
        kinds = [fault.kind for fault in (*self.faults, *self.output.faults)]
        grave = [kind for kind in kinds if kind not in ("invented", "form")]
        useless, slight = (bool(self.broken), not self.text), bool(kinds) and not grave
        return *useless, len(self.absent), self.covers_less, len(grave), slight

    def doubt(self, marks: list[str], kind: str, details: list[str]) -> None:
        self.doubtful.update(marks)
        self.faults += (Fault(kind, detail) for detail in details)


def read(
    sentence: Sentence,
    shown: Mapping[str, str],
    output: Output,
    first: Reading | None,
    familiar: Familiarity,
) -> Reading:
    """`first` is the reading of the model's first answer, unless this is that."""
    reading = Reading(output, shown, MARK.sub("", output.text))
    syntax = [mark for mark, span in sentence.spans.items() if isinstance(span, Syntax)]
    was_copied = first and any(fault.kind == "untranslated" for fault in first.faults)
    if copied := _copied(sentence, reading, familiar, _STILL_COPIED if was_copied else _COPIED):
        reading.doubt(syntax, "untranslated", [copied])
    if sentence.spans:
        _find_spans(sentence, reading)
        _check_markup(sentence, reading)
        _check_meaning(sentence, reading)
        words = (mark for mark in syntax if sentence.spans[mark].role == WORD)
        reading.absent = [mark for mark in words if mark not in reading.text]
        if output.text and LETTER.search(sentence.body) and not LETTER.search(reading.text):
            reading.doubt(list(sentence.spans), "omitted", [sentence.source(shown)])
    if (
        first
        and not (first.broken or first.output.faults)
        and _covers_less(sentence, reading, first)
    ):
        reading.covers_less = True
        reading.doubtful.update(shown)
    if first:
        _check_doubtful_terms(sentence, reading, first)
    return reading


def _covers_less(sentence: Sentence, reading: Reading, first: Reading) -> bool:
    """A model that is asked again may get the span right, and drop the words around it."""
    if (later := reading.output.alignment) and (earlier := first.output.alignment):
        neglects_more = coverage.neglected(later) > coverage.neglected(earlier)
        return neglects_more or coverage.omits_more(reading.output, first.output)
    old, new = (len(LETTER.findall(_written(sentence, one))) for one in (first, reading))
    old -= sum(max(0, len(one.source) - len(one.text)) for one in sentence.meanings.values())
    return new < _AS_LONG * old


def _copied(sentence: Sentence, reading: Reading, familiar: Familiarity, share: float) -> str:
    """The source's words, if the answer has this share of them. Names and units may well stay."""
    source, target = sentence.languages
    words = [word for word in WORDS.findall(MARK.sub(" ", sentence.body)) if word[0].isalpha()]
    ordinary = [word for word in words if not word[0].isupper()]
    if not ordinary and all(familiar.pieces(word.lower()) == 1 for word in words):  # A heading.
        ordinary = words
    if len(words) < 2 or (source and source == target) or len("".join(ordinary)) < 3:
        return ""
    written = {word[0].lower() + word[1:] for word in WORDS.findall(reading.text)}
    is_copy = all(
        sum(word[0].lower() + word[1:] in written for word in some) >= share * len(some)
        for some in (words, ordinary)
    )
    return sentence.source(reading.shown) * is_copy


def _find_spans(sentence: Sentence, reading: Reading) -> None:
    """Puts marks in the place of syntax and of stand-ins, and takes out further copies of them."""
    patterns = {}
    # The longest go first, so that none is found inside another.
    for mark in sorted(
        MARK.findall(sentence.body), key=lambda m: -len(reading.shown.get(m, m * 99))
    ):
        span, word = sentence.spans[mark], reading.shown.get(mark, "")
        if not span.text or (isinstance(span, Meaning) and word in (span.source, span.text)):
            continue
        forms = [word] if isinstance(span, Meaning) else dict.fromkeys([span.text, word])
        for form in filter(None, forms):
            patterns[mark, form] = pattern = _pattern(sentence, mark, form)
            if mark not in reading.text:
                reading.text = pattern.sub(mark, reading.text, 1)
        if word and mark not in reading.text:
            reading.broken.add(mark)
    for (mark, form), pattern in patterns.items():
        # The "&" of an "&amp;" is also ordinary text, and a lone "*" may be.
        if (len(form) > 1 or form.isalnum()) and form not in sentence.body:
            reading.text, copies = pattern.subn("", reading.text)
            if copies:
                reading.text = re.sub(r" +(?=[ .,]|$)", "", reading.text).lstrip()
                reading.broken |= {mark} & reading.shown.keys()


def _pattern(sentence: Sentence, mark: str, form: str) -> regex.Pattern:
    """Matches a verbatim copy of `form` that is not a part of a longer word or number."""
    span, (before, _, after) = sentence.spans[mark], sentence.body.partition(mark)
    pattern = _QUOTES.get(form) or regex.escape(form)
    if form.isdigit():
        pattern = rf"(?<!\d[.,:]?){pattern}(?![.,:]?\d|\s\d{{3}}(?!\d))"
        pattern += r"(?!\p{Latin})" * (not after[:1].isalpha() and after[:1] != "-")
    elif form != span.text or not regex.match(rf"[\w{OWN_MARKS}]", after):  # Unlike in "%dx%d".
        ending = "s?" * (after[:2] in ("'s", "’s") and span.text[0] != "$")  # "Toms" for "Tom's".
        pattern = (
            r"(?<![\p{Latin}\d])" * (form[0].isalnum() and not before[-1:].isalnum()) + pattern
        )
        pattern += rf"(?={ending}(?![\p{{Latin}}\d_]))" * form[-1].isalnum()
    if isinstance(span, Address) and form != span.text:
        pattern = rf"(?<![\-./@_+%]){pattern}{CLEAR}"
    is_noun = isinstance(span, Term) and form.islower()  # German gives it a capital.
    return regex.compile(pattern, regex.IGNORECASE * is_noun)


def _check_markup(sentence: Sentence, reading: Reading) -> None:
    """A model that knows no markup leaves bits of it around, or the words in it as they are."""
    body, spans = sentence.body, sentence.spans
    debris = {sign for sign in _MARKUP if reading.text.count(sign) > body.count(sign)}
    for mark, word in reading.shown.items():
        if isinstance(spans[mark], Syntax) and debris & set(word):
            reading.broken.add(mark)
    ordered = [m for m in MARK.findall(body) if spans[m].keeps_order]
    found = [mark for mark in MARK.findall(reading.text) if mark in ordered]
    if found != sorted(found, key=ordered.index):
        reading.doubt(ordered, "order", [spans[mark].text for mark in ordered])
    tags = {mark for mark, span in spans.items() if isinstance(span, Tag)}
    paired = {*sentence.closers, *sentence.closers.values()}
    is_right = _nesting(sentence, reading.text) == _nesting(sentence, body)
    if is_right and paired & reading.shown.keys():
        is_right = all(
            _encloses_its_words(body, reading.text, *p) for p in sentence.closers.items()
        )
    if not is_right:
        reading.text = " ".join(reading.text.translate(dict.fromkeys(map(ord, paired))).split())
    if not is_right or tags & reading.broken:  # Tags are shown all or none.
        reading.broken |= tags & reading.shown.keys()


def _nesting(sentence: Sentence, text: str) -> dict[str, str] | None:
    """For each mark that opens, the one around it. None if they cross or one stays open."""
    spans, around, waiting = sentence.spans, {}, [""]
    for mark in MARK.findall(text):
        if spans[mark].role == OPEN:
            around[mark] = waiting[-1]
            waiting.append(mark)
        elif spans[mark].role == CLOSE:
            closer = sentence.closers.get(waiting.pop())  # Any "</b>" closes any "<b>".
            if not closer or spans[closer].text != spans[mark].text:
                return None
    return around if waiting == [""] else None


def _encloses_its_words(source: str, translation: str, opener: str, closer: str) -> bool:
    ours, theirs = (
        text[text.index(opener) + 1 : text.index(closer)] for text in (source, translation)
    )
    if theirs != theirs.strip() and ours == ours.strip():
        return False  # "** very **" is not bold.
    return not LETTER.search(ours) or (ours != theirs and bool(WORDS.search(theirs)))


def _written(sentence: Sentence, reading: Reading) -> str:
    """The answer with each number or term in its stand-in's place, and without syntax."""
    meanings = sentence.meanings
    return MARK.sub(lambda m: meanings[m[0]].text if m[0] in meanings else " ", reading.text)


def _check_meaning(sentence: Sentence, reading: Reading) -> None:
    if not (meanings := sentence.meanings):
        return
    written = _written(sentence, reading)
    for mark, span in meanings.items():
        if mark not in reading.text and not span.is_in(written):
            reading.doubt([mark], "term" if isinstance(span, Term) else "missing", [span.text])
            if reading.shown[mark] != span.source:
                reading.broken.add(mark)
    if counted := {mark: span for mark, span in meanings.items() if isinstance(span, Number)}:
        as_given = {m: s.source if m in counted else s.text for m, s in meanings.items()}
        lost, added = numbers.compare(sentence.source(as_given), written, sentence.languages)
        digits = {*numbers.within(" ".join(lost))}
        marks = [m for m, span in counted.items() if {*numbers.within(span.source)} & digits]
        # The digits of a code that is missing need no second warning.
        if not reading.doubtful & counted.keys() or {*marks} - reading.doubtful:
            reading.doubt(marks, "missing", lost)
            if added and not lost:
                reading.doubt(list(counted), "invented", added)


def _check_doubtful_terms(sentence: Sentence, reading: Reading, first: Reading) -> None:
    """A word that only resembles a term may be a name or a verb. The first answer shows which."""
    old, new = ({*WORDS.findall(one.text)} for one in (first, reading))
    for mark, term in sentence.spans.items():
        if not isinstance(term, Term) or term.text == term.source or mark not in first.doubtful:
            continue
        # A model that inflects the term takes it for a word that fits. A mere copy may replace
        # only a noun, as far as capitals tell.
        copy = regex.search(
            rf"(?<!\p{{Cased}})(?i:{regex.escape(term.text)})(?!\p{{Cased}})", reading.text
        )
        is_copy = copy and term.is_inflected and reading.shown[mark] == term.text
        is_no_noun = any(word.islower() for word in {term.text, *old - new})
        loses_a_name = (
            term.may_be_name and term.source in first.text and term.source not in reading.text
        )
        if loses_a_name or (is_copy and is_no_noun):
            reading.broken.add(mark)
        elif is_copy and term.text.lower() != term.text.upper():
            reading.doubt([], "form", [term.text])
