"""One sentence's way through the model: let it try, check, and repair only what failed."""

import html
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tf_transformer.model_directory import Languages
from tf_transformer.text.familiarity import Familiarity
from tf_transformer.text.protected import LETTER, MARK, Sentence
from tf_transformer.text.spans import WORD
from tf_transformer.translation import checking, completeness, placing
from tf_transformer.translation.asking import Asking, Output, Searches, joined
from tf_transformer.translation.checking import Reading
from tf_transformer.translation.stand_ins import StandIns

_MOST_ATTEMPTS = 5
_CHARACTERS_SHOWN = 40
# The share of the sentence's translation without its spans that one with stand-ins has to hold.
_FAITHFUL, _UNFAITHFUL = 0.8, 0.6


class Fault(NamedTuple):
    """What a warning says. Its `kind` is the same for all like it."""

    kind: str
    detail: str = ""


class Translated(NamedTuple):
    text: str
    score: float = 0.0
    truncated: bool = False
    faults: tuple[Fault, ...] = ()


class _Attempt(NamedTuple):
    found: list[Output]
    reading: Reading  # Of the best.
    failed: list[str]
    faithfulness: float = 1.0


def bare(sentence: Sentence) -> Asking[list[Translated]]:
    """The translations as the model writes them."""
    if not sentence.body:
        return [Translated(sentence.head + sentence.tail)]
    [found] = yield Searches([source := sentence.source({})])
    return [_translated(source, one, one.text + sentence.tail) for one in found]


class Repair:
    """Translates a sentence so that each of its spans is in the result exactly once."""

    def __init__(self, sentence: Sentence, familiar: Familiarity, languages: Languages) -> None:
        self._sentence, self._familiar, self._languages = sentence, familiar, languages

    def __call__(self) -> Asking[list[Translated]]:
        sentence = self._sentence
        if not sentence.body:
            return [Translated(sentence.head + sentence.tail)]
        if not sentence.spans:
            found = yield from completeness.ask(source := sentence.source({}))
            texts = (sentence.restore(MARK.sub("", one.text) or source, {}) for one in found)
            return [_translated(source, one, text) for one, text in zip(found, texts, strict=True)]
        found, reading, *_ = yield from self._best_attempt()
        results = [(yield from self._finished(found[0], reading))]
        for output in found[1:]:
            other = yield from self._read(reading.shown, output)
            results.append((yield from self._finished(output, other)))
        return results

    def _best_attempt(self) -> Asking[_Attempt]:
        """Gives each span that fails its next stand-in, and at last leaves it out."""
        stand_ins = StandIns(self._sentence, self._familiar, self._languages.source)
        attempts: list[_Attempt] = []
        without_names = None
        while len(attempts) < _MOST_ATTEMPTS:
            attempt = yield from self._attempt(stand_ins.shown)
            # A small model copies a name, but may bend the sentence around it.
            names = [mark for mark, word in stand_ins.shown.items() if word in stand_ins.names]
            if names and not attempt.failed:
                shown = {m: word for m, word in stand_ins.shown.items() if m not in names}
                without_names = without_names or (yield from self._attempt(shown))
                share = _share(without_names.reading.text, attempt.reading.text)
                attempt = attempt._replace(faithfulness=share)
            if not attempt.failed and attempt.faithfulness >= _FAITHFUL:
                return attempt
            attempts.append(attempt)
            if not stand_ins.advance(attempt.failed or names):
                break
        best = min(attempts, key=lambda one: (self._cost(one), -one.faithfulness))
        if without_names and best.faithfulness < _UNFAITHFUL:
            says_more = len(without_names.reading.text) > 1.2 * len(best.reading.text)
            return without_names if says_more and not without_names.failed else best
        placing.over_wrong_numbers(self._sentence, best.reading)
        if best.reading.missing and (halves := self._sentence.halves()):
            both = yield from self._in_halves(halves)
            if _absent(self._sentence, both.reading) < _absent(self._sentence, best.reading):
                return both
        if hopeless := {*best.reading.missing, *self._spoiled(best.reading)}:
            shown = {m: word for m, word in best.reading.shown.items() if m not in hopeless}
            return (yield from self._attempt(shown))
        return best

    def _in_halves(self, halves: Sequence[Sentence]) -> Asking[_Attempt]:
        """A model that mixes up two spans may still manage each alone."""
        outputs: list[Output] = []
        readings: list[Reading] = []
        for half in halves:
            if LETTER.search(half.body):
                repair = Repair(half, self._familiar, self._languages)
                found, reading, *_ = yield from repair._best_attempt()
            else:
                found, reading = [Output(half.body, 0.0, False)], Reading(half.body, {})
            placing.over_wrong_numbers(half, reading)
            if readings and half.body[0].islower() and (word := re.match(r"\w+", reading.text)):
                usual = word[0].lower() if self._familiar.pieces(word[0].lower()) == 1 else word[0]
                reading.text = usual + reading.text[word.end() :]
            outputs.append(found[0])
            readings.append(reading)
        return _Attempt([joined(outputs)], Reading.of_both(*readings), [])

    def _attempt(self, shown: Mapping[str, str]) -> Asking[_Attempt]:
        found = yield from completeness.ask(self._sentence.source(shown))
        reading = yield from self._read(shown, found[0])
        failed = reading.missing + reading.garbled
        if not found[0].text:
            failed = list(shown)
        elif not failed and reading.invented:
            failed = [mark for mark in shown if self._sentence.spans[mark].kind == "number"]
        return _Attempt(found, reading, list(dict.fromkeys(failed)))

    def _read(self, shown: Mapping[str, str], output: Output) -> Asking[Reading]:
        reading = checking.read(self._sentence, shown, output.text, self._languages)
        translated = [mark for mark in reading.missing if self._is_translatable(mark, shown[mark])]
        yield from placing.over_their_translations(self._sentence, reading, translated)
        return reading

    def _is_translatable(self, mark: str, shown: str) -> bool:
        """Whether the model knows this well, and so has made another word of it."""
        span = self._sentence.spans[mark]
        if span.kind == "entity":
            return shown == html.unescape(span.text) == "&"
        is_familiar = self._familiar.pieces(shown) <= 3 * len(shown.split())
        return span.kind == "term" and shown == span.shown and is_familiar

    def _spoiled(self, reading: Reading) -> list[str]:
        """The markup that the model saw and got wrong, which leaves debris."""
        spans = self._sentence.spans
        return [
            mark
            for mark in reading.missing + reading.garbled
            if spans[mark].kind in ("tag", "literal") and reading.shown[mark] == spans[mark].shown
        ]

    def _cost(self, attempt: _Attempt) -> tuple[int, ...]:
        reading = attempt.reading
        spoiled = len(self._spoiled(reading))
        wrong = len(reading.garbled) + len(reading.invented)
        replaceable = len(placing.missing_numbers(self._sentence, reading)[: len(reading.invented)])
        missing = len(reading.missing)
        return not attempt.found[0].text, spoiled, missing - replaceable, missing, wrong

    def _finished(self, output: Output, reading: Reading) -> Asking[Translated]:
        sentence, faults = self._sentence, []
        source = sentence.source(reading.shown)
        if not output.text:
            return _translated(source, output, sentence.restore(sentence.body, {}))
        placing.over_wrong_numbers(sentence, reading)
        has_numbers = any(span.kind == "number" for span in sentence.spans.values())
        if has_numbers and reading.invented:
            faults.append(Fault("invented", _listed(one[0] for one in reading.invented)))
        guessed = yield from placing.the_rest(sentence, reading)
        if texts := [sentence.spans[mark].text for mark in guessed if sentence.spans[mark].text]:
            faults.append(Fault("guessed", _listed(texts)))
        kept = "".join(span.text for span in sentence.spans.values() if span.role == WORD)
        output = output._replace(lost=[run for run in output.lost if run not in kept])
        return _translated(
            source, output, sentence.restore(reading.text, reading.own_forms), faults
        )


def _translated(source: str, output: Output, text: str, faults: Iterable[Fault] = ()) -> Translated:
    faults = list(faults)
    if not output.text:
        faults.append(Fault("nothing"))
    elif output.truncated:
        faults.append(Fault("truncated"))
    elif completeness.loops(source, output.text):
        faults.append(Fault("loop"))
    elif completeness.is_far_too_short(source, output.text):
        faults.append(Fault("short"))
    if output.text and output.lost:
        faults.append(Fault("lost", _listed(output.lost)))
    if output.unspelled:
        faults.append(Fault("unspelled"))
    return Translated(text, output.score, output.truncated, tuple(faults))


def _absent(sentence: Sentence, reading: Reading) -> int:
    return sum(s.role == WORD and mark not in reading.text for mark, s in sentence.spans.items())


def _share(whole: str, other: str) -> float:
    """How much of `whole` is in `other`, by the letters of words that begin alike."""
    words, stems = re.findall(r"\w+", whole.lower()), re.findall(r"\b\w{1,4}", other.lower())
    total = sum(map(len, words))
    return sum(len(word) for word in words if word[:4] in stems) / total if total else 1.0


def _listed(texts: Iterable[str]) -> str:
    return " ".join(dict.fromkeys(texts))[:_CHARACTERS_SHOWN]
