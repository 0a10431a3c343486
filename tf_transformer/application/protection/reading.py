"""Checks one answer of the model against the sentence that it translates."""

import dataclasses
import re
from collections.abc import Mapping

import regex

from tf_transformer.application.protection import numbers
from tf_transformer.application.protection.asking import Fault, Output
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
_REWORDED = 0.25  # The share of the first answer that may change along with a term.
_COPIED = 0.9  # The share of a source's words from which on an answer is no translation.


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

    @property
    def cost(self) -> tuple[int, ...]:
        """An answer that drops a number is no better than one that converts it."""
        faults = [one for one in (*self.faults, *self.output.faults) if one.kind != "invented"]
        only_invents = bool(self.faults) and not faults
        return bool(self.broken), not self.text, len(self.absent), len(faults), only_invents

    def doubt(self, marks: list[str], kind: str, details: list[str]) -> None:
        self.doubtful.update(marks)
        self.faults += (Fault(kind, detail) for detail in details)


def read(
    sentence: Sentence, shown: Mapping[str, str], output: Output, first: Reading | None
) -> Reading:
    """`first` is the reading of the model's first answer, unless this is that."""
    reading = Reading(output, shown, MARK.sub("", output.text))
    syntax = [mark for mark, span in sentence.spans.items() if isinstance(span, Syntax)]
    if _is_untranslated(sentence, reading):
        reading.doubt(syntax, "untranslated", [""])
    if sentence.spans:
        _find_spans(sentence, reading)
        _check_markup(sentence, reading)
        _check_meaning(sentence, reading)
        words = (mark for mark in syntax if sentence.spans[mark].role == WORD)
        reading.absent = [mark for mark in words if mark not in reading.text]
        if output.text and LETTER.search(sentence.body) and not LETTER.search(reading.text):
            reading.doubt(list(sentence.spans), "short", [""])
    if first and not first.broken and Fault("untranslated") not in first.faults:
        _check_terms_replace_only_themselves(sentence, reading, first)
    return reading


def _is_untranslated(sentence: Sentence, reading: Reading) -> bool:
    """A row of names may well stay as it is, so some word has to be without a capital."""
    words, written = WORDS.findall(MARK.sub(" ", sentence.body)), set(WORDS.findall(reading.text))
    if len(words) < 2 or sum(word in written for word in words) < _COPIED * len(words):
        return False
    source, target = sentence.languages
    is_ordinary = any(word[0].isalpha() and not word[0].isupper() for word in words)
    return is_ordinary and not (source and source == target)


def _find_spans(sentence: Sentence, reading: Reading) -> None:
    """Puts marks in the place of syntax and of stand-ins, and takes out further copies of them."""
    patterns = {}
    # The longest go first, so that none is found inside another.
    for mark in sorted(
        MARK.findall(sentence.body), key=lambda m: -len(reading.shown.get(m, m * 99))
    ):
        span, word = sentence.spans[mark], reading.shown.get(mark, "")
        if not span.text or (isinstance(span, Meaning) and word in (span.source, span.handed)):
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


def _check_meaning(sentence: Sentence, reading: Reading) -> None:
    """Judges the translation as it would be written, with each span in its stand-in's place."""
    if not (meanings := sentence.meanings):
        return
    written = MARK.sub(lambda m: meanings[m[0]].text if m[0] in meanings else " ", reading.text)
    for mark, span in meanings.items():
        if mark not in reading.text and not span.is_in(written):
            reading.doubt([mark], "term" if isinstance(span, Term) else "missing", [span.text])
            if reading.shown[mark] != span.source:
                reading.broken.add(mark)
    if counted := {mark: span for mark, span in meanings.items() if isinstance(span, Number)}:
        as_given = {m: s.source if m in counted else s.text for m, s in meanings.items()}
        lost, added = numbers.compare(sentence.source(as_given), written, sentence.languages)
        marks = [m for m, span in counted.items() if {*numbers.within(span.source)} & {*lost}]
        reading.doubt(marks, "missing", lost)
        reading.doubt([] if lost or not added else list(counted), "invented", added)


def _check_terms_replace_only_themselves(
    sentence: Sentence, reading: Reading, first: Reading
) -> None:
    """A model may copy a term and drop the words around it. Its first answer shows which."""
    terms = {mark: span for mark, span in sentence.spans.items() if isinstance(span, Term)}
    if changed := [mark for mark, term in terms.items() if reading.shown[mark] != term.source]:
        before, after = _trigrams(first.text), _trigrams(reading.text)
        own = sum(len(terms[mark].source) + 2 for mark in changed)
        if len(before - after) > own + _REWORDED * len(before):
            reading.broken.update(changed)


def _trigrams(text: str) -> set[str]:
    words = regex.findall(r"[\p{L}\p{M}]+", text.lower())
    return {word[n : n + 3] for word in words for n in range(max(1, len(word) - 2))}
