"""One sentence's way through the model: ask, check, and ask again for what failed."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import regex

from tf_transformer.application.protection import coverage, placing, symbols
from tf_transformer.application.protection.asking import Asking, Fault, Output, Search
from tf_transformer.application.protection.familiarity import Familiarity, capitalized
from tf_transformer.application.protection.reading import Reading, read
from tf_transformer.application.protection.sentence import LETTER, Sentence
from tf_transformer.application.protection.spans import ForeignWord, Placeholder, Span, Tag, Term
from tf_transformer.text import sentences
from tf_transformer.text.scripts import is_wide

MOST_ATTEMPTS = 5
# Words, or pairs of wide characters. Longer text keeps a stop that the model writes either way.
_LONGEST_LABEL = 4
_OPEN_END = regex.compile(r"(?r)[\w\p{M}%]:?")


class Model(NamedTuple):
    """What protection needs to know of the model that it asks."""

    familiar: Familiarity
    has_beam: bool
    can_align: Callable[[], bool]


def translate(sentence: Sentence, model: Model) -> Asking[list[Output]]:
    """The translations of a sentence, best first. Each has all of its syntax exactly once."""
    spans = sentence.spans.values()
    is_inflected = any(isinstance(span, Term) and span.is_inflected for span in spans)
    if not LETTER.search(sentence.body) and not is_inflected:  # The model could add nothing.
        faults = tuple(Fault("untranslated", s.text) for s in spans if isinstance(s, ForeignWord))
        return [Output(sentence.restore(sentence.body), faults=faults)]
    results = []
    for reading in (yield from _best_answers(sentence, model)):
        output = reading.output
        masked, more = yield from placing.complete(sentence, reading)
        own = [*output.faults, *coverage.omissions(output), *more]
        own += symbols.changed(sentence.body, masked)
        quoted = tuple(_in_the_users_words(sentence, reading, fault) for fault in own)
        results.append(Output(sentence.restore(masked), output.score, output.truncated, quoted))
    return results


def _in_the_users_words(sentence: Sentence, reading: Reading, fault: Fault) -> Fault:
    """A quotation from what the model was asked has stand-ins, which the user never wrote."""
    if fault.kind not in ("omitted", "untranslated"):
        return fault
    spans = sentence.spans
    meant = {word: getattr(spans[m], "source", spans[m].text) for m, word in reading.shown.items()}
    return Fault(fault.kind, regex.sub(r"\w+", lambda w: meant.get(w[0], w[0]), fault.detail))


def _best_answers(sentence: Sentence, model: Model) -> Asking[list[Reading]]:
    """The first answer that has the fewest faults, and the hypotheses that came after it."""
    forms, (familiar, has_beam, _) = _Forms(sentence, model), model
    first: Reading | None = None
    best: list[Reading] = []
    for attempt in itertools.count(1):
        shown, whole_beam = forms.shown, has_beam and attempt > 1
        found = yield from _ask(sentence, sentence.source(shown), whole_beam, familiar)
        forms.avoid(found[0].text)
        top, *_ = readings = [read(sentence, shown, one, first, familiar) for one in found]
        first = first or top
        chosen = min(readings, key=lambda one: one.cost) if whole_beam else top
        if not best or chosen.cost < best[0].cost:
            best = readings[readings.index(chosen) :]
        if not (chosen.broken or chosen.faults or chosen.covers_less):
            break
        if has_beam and attempt == 1 and not top.broken:
            continue  # The same question again, in case another hypothesis is right.
        if attempt < MOST_ATTEMPTS:
            forms.advance(top.broken | top.doubtful)
        elif best[0].broken:
            forms.give_up(top.broken if attempt == MOST_ATTEMPTS else set(shown))
        if forms.shown == shown:
            break
    return [one for one in best if not one.broken & sentence.meanings.keys()] or [first or top]


class _Forms:
    """What is `shown` for each span of a sentence: at first the span itself, and then stand-ins."""

    def __init__(self, sentence: Sentence, model: Model) -> None:
        self._spans, self._familiar = sentence.spans, model.familiar
        self._used = " ".join([sentence.body, *(span.text for span in self._spans.values())])
        self._forms = {mark: self._readable(span) for mark, span in self._spans.items()}
        self.shown: Mapping[str, str] = {}
        self.advance(set(self._spans))
        # Tags disturb a model, so it sees them only if it cannot align or they alone part two
        # words. They are shown all or none, and only if those that differ look different.
        tags = {mark: span.text for mark, span in self._spans.items() if isinstance(span, Tag)}
        looks = {self.shown.get(mark) for mark in tags}
        between_words = rf"\p{{Ll}}{{2}}[{''.join(tags)}]++[\p{{Lu}}\p{{Co}}]"
        is_needed = tags and (regex.search(between_words, sentence.body) or not model.can_align())
        if not is_needed or None in looks or len(looks) < len(set(tags.values())):
            self.give_up(set(tags))

    def avoid(self, text: str) -> None:
        """A stand-in proves nothing if the model writes that word or number anyway."""
        self._used += f" {text}"

    def advance(self, marks: set[str]) -> None:
        self._show({m: next(self._forms[m], self._spans[m].fallback) for m in sorted(marks)})

    def give_up(self, marks: set[str]) -> None:
        self._show({mark: self._spans[mark].fallback for mark in marks})

    def _readable(self, span: Span) -> Iterator[str]:
        """T5 reads the braces of "{name}" as unknown pieces, and then drops words around them."""
        forms = filter(None, span.forms(self._pick))
        is_placeholder = isinstance(span, Placeholder)
        return (form for form in forms if not is_placeholder or self._familiar.reads(form))

    def _show(self, words: Mapping[str, str]) -> None:
        self.shown = {mark: word for mark, word in {**self.shown, **words}.items() if word}

    def _pick(self, stand_ins: str) -> str:
        taken = {word[:3].lower() for word in regex.findall(r"\p{Latin}+|\d+", self._used)}
        words = stand_ins.split()
        if words[0][1:].isalpha():  # Letters and numbers keep their order.
            words.sort(key=self._familiar.pieces)
        for word in words:
            if word[:3].lower() not in taken:  # "Mary" may come out as "Maria".
                self.avoid(word)
                return word
        return ""


def _ask(
    sentence: Sentence, source: str, whole_beam: bool, familiar: Familiarity
) -> Asking[list[Output]]:
    """A model that is given two sentences as one tends to drop one. Then it gets them apart."""
    found = yield from _ask_as_a_sentence(sentence, source, whole_beam, familiar)
    if not (cut := coverage.doubtful_stop(source, found[0])):
        return found
    before = yield from _ask(sentence, source[:cut].strip(), whole_beam, familiar)
    after = yield from _ask(sentence, source[cut:].strip(), whole_beam, familiar)
    if before[0].text == after[0].text:  # It says that whatever it is asked.
        return found
    joined = [coverage.joined(*halves) for halves in zip(before, after, strict=False)]
    return joined if coverage.restores(joined[0], found[0]) else found


def _ask_as_a_sentence(
    sentence: Sentence, source: str, whole_beam: bool, familiar: Familiarity
) -> Asking[list[Output]]:
    """A model that knows only whole sentences makes up an end for text such as "Open the file".

    It shows that by adding a full stop. Then it is asked with one, which is taken off again.
    """
    found = yield Search(source, whole_beam)
    ours, theirs = sentence.languages
    is_open = _OPEN_END.match(source) and sentences.writes_full_stops(ours)
    if not is_open or not sentences.final_stop(found[0].text, theirs):
        return found
    words, colon = source.removesuffix(":"), ":" * source.endswith(":")
    # It has seldom seen a lone word with a capital, which a menu's entry has.
    is_lone = words.isalpha() and words.istitle() and not sentence.spans
    if is_lone and familiar.pieces(words.lower()) <= familiar.pieces(words):
        words = words.lower()
    whole = yield Search(words + ("。" if is_wide(words[-1]) else "."), whole_beam)
    is_label = max(len(source.split()), sum(map(is_wide, source)) / 2) <= _LONGEST_LABEL
    is_worse = not whole[0].text or coverage.omits_more(whole[0], found[0])
    if is_worse or (whole[0].text == found[0].text and not is_label):
        return found
    texts = (one.text.removesuffix(sentences.final_stop(one.text, theirs)) for one in whole)
    texts = (capitalized(text, theirs) if is_lone else text for text in texts)
    return [one._replace(text=text + colon) for one, text in zip(whole, texts, strict=True)]
