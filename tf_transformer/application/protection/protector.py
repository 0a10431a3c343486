"""One sentence's way through the model: ask, check, and ask again for what failed."""

import itertools
from collections.abc import Iterator, Mapping

import regex

from tf_transformer.application.protection import placing
from tf_transformer.application.protection.asking import Asking, Fault, Output, Search
from tf_transformer.application.protection.familiarity import Familiarity, capitalized
from tf_transformer.application.protection.reading import Reading, read
from tf_transformer.application.protection.sentence import LETTER, Sentence
from tf_transformer.application.protection.spans import NAMES, NOUNS, ForeignWord, Tag, Term
from tf_transformer.text import sentences
from tf_transformer.text.scripts import is_wide

MOST_ATTEMPTS = 5
# Words, or pairs of wide characters. Longer text keeps a stop that the model writes either way.
_LONGEST_LABEL = 4
_OPEN_END = regex.compile(r"(?r)[\w\p{M}%]:?")


def translate(sentence: Sentence, familiar: Familiarity, has_beam: bool) -> Asking[list[Output]]:
    """The translations of a sentence, best first. Each has all of its syntax exactly once."""
    spans = sentence.spans.values()
    is_inflected = any(isinstance(span, Term) and span.is_inflected for span in spans)
    if not LETTER.search(sentence.body) and not is_inflected:  # The model could add nothing.
        faults = (Fault("untranslated"),) * any(isinstance(span, ForeignWord) for span in spans)
        return [Output(sentence.restore(sentence.body), faults=faults)]
    results = []
    for reading in (yield from _best_answers(sentence, familiar, has_beam)):
        _, score, truncated, own = reading.output
        masked, more = yield from placing.complete(sentence, reading)
        faults = *own, *more, *_copied_terms(sentence, reading)
        results.append(Output(sentence.restore(masked), score, truncated, faults))
    return results


def _copied_terms(sentence: Sentence, reading: Reading) -> Iterator[Fault]:
    """Terms that needed inflecting, but that the model wrote just as they were handed to it."""
    for mark, span in sentence.spans.items():
        if isinstance(span, Term) and span.is_inflected and reading.shown[mark] != span.source:
            copy = rf"(?i)\b{regex.escape(span.handed)}\b"
            if regex.search(copy, reading.text):
                yield Fault("form", span.text)


def _best_answers(
    sentence: Sentence, familiar: Familiarity, has_beam: bool
) -> Asking[list[Reading]]:
    """The first answer that has the fewest faults, and the hypotheses that came after it."""
    forms = _Forms(sentence, familiar)
    first: Reading | None = None
    best: list[Reading] = []
    for attempt in itertools.count(1):
        shown, whole_beam = forms.shown, has_beam and attempt > 1
        found = yield from _ask(sentence, sentence.source(shown), whole_beam, familiar)
        forms.avoid(found[0].text)
        top, *_ = readings = [read(sentence, shown, output, first) for output in found]
        first = first or top
        chosen = min(readings, key=lambda one: one.cost) if whole_beam else top
        if not best or chosen.cost < best[0].cost:
            best = readings[readings.index(chosen) :]
        if not chosen.broken and not chosen.faults:
            break
        if has_beam and attempt == 1 and not top.broken:
            continue  # The same question again, in case another hypothesis is right.
        if attempt < MOST_ATTEMPTS:
            forms.advance(top.broken | top.doubtful)
        elif best[0].broken:
            forms.give_up(top.broken if attempt == MOST_ATTEMPTS else set(shown))
        if forms.shown == shown:
            break
    return [one for one in best if not one.broken & sentence.meanings.keys()]


class _Forms:
    """What is `shown` for each span of a sentence: at first the span itself, and then stand-ins."""

    def __init__(self, sentence: Sentence, familiar: Familiarity) -> None:
        self._spans, self._familiar = sentence.spans, familiar
        self._used = " ".join([sentence.body, *(span.text for span in self._spans.values())])
        self._forms = {mark: filter(None, s.forms(self._pick)) for mark, s in self._spans.items()}
        self.shown: Mapping[str, str] = {}
        self.advance(set(self._spans))
        # Tags are shown all or none, and only if those that differ look different.
        tags = {mark: span.text for mark, span in self._spans.items() if isinstance(span, Tag)}
        looks = {self.shown.get(mark) for mark in tags}
        if None in looks or len(looks) < len(set(tags.values())):
            self.give_up(set(tags))

    def avoid(self, text: str) -> None:
        """A stand-in proves nothing if the model writes that word or number anyway."""
        self._used += f" {text}"

    def advance(self, marks: set[str]) -> None:
        self._show({m: next(self._forms[m], self._spans[m].fallback) for m in sorted(marks)})

    def give_up(self, marks: set[str]) -> None:
        self._show({mark: self._spans[mark].fallback for mark in marks})

    def _show(self, words: Mapping[str, str]) -> None:
        self.shown = {mark: word for mark, word in {**self.shown, **words}.items() if word}

    def _pick(self, stand_ins: str) -> str:
        taken = {word[:3].lower() for word in regex.findall(r"\p{Latin}+|\d+", self._used)}
        words = stand_ins.split()
        if stand_ins in (NAMES, NOUNS):
            words.sort(key=self._familiar.pieces)
        for word in words:
            if word[:3].lower() not in taken:  # "Mary" may come out as "Maria".
                self.avoid(word)
                return word
        return ""


def _ask(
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
    if not whole[0].text or (whole[0].text == found[0].text and not is_label):
        return found
    texts = (one.text.removesuffix(sentences.final_stop(one.text, theirs)) for one in whole)
    texts = (capitalized(text, theirs) if is_lone else text for text in texts)
    return [one._replace(text=text + colon) for one, text in zip(whole, texts, strict=True)]
