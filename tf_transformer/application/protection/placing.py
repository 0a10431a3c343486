"""Puts into a translation the syntax that it lacks, so that no model can lose any."""

import math
from collections.abc import Mapping, Sequence

import regex

from tf_transformer.application.protection.alignment import Evidence, align
from tf_transformer.application.protection.asking import Asking, Fault
from tf_transformer.application.protection.finding import OWN_MARKS
from tf_transformer.application.protection.reading import CLEAR, WORDS, Reading
from tf_transformer.application.protection.sentence import MARK, Sentence
from tf_transformer.application.protection.spans import Syntax
from tf_transformer.text.scripts import UNSPACED
from tf_transformer.text.sentences import ASIDE, WORD

_PLACE = regex.compile(
    rf"^|(?<=[\w{OWN_MARKS}]){CLEAR}(?![[{UNSPACED}]&&\w])|(?<=\S)(?=\s|$)|(?<=[、。，！？])",
    regex.V1,
)
_PUNCTUATION = regex.compile(rf"[^\w\s{OWN_MARKS}]*")


def complete(sentence: Sentence, reading: Reading) -> Asking[tuple[str, list[Fault]]]:
    """The answer with the marks of all syntax, and the faults that remain."""
    text, spans = reading.text, sentence.spans
    if not reading.output.text:
        return sentence.body, []
    if not spans:
        return text, reading.faults
    if reading.output.text == sentence.source(reading.shown):  # A copy: every span has its place.
        kept = {
            ord(m): s.source for m, s in sentence.meanings.items() if reading.shown[m] == s.source
        }
        return sentence.body.translate(kept), reading.faults
    guessed = list(reading.absent)
    syntax = [mark for mark in MARK.findall(sentence.body) if isinstance(spans[mark], Syntax)]
    earliest = 0
    for mark in syntax:
        if mark not in text and spans[mark].role in (WORD, ASIDE):
            text = _inserted(sentence, mark, text, earliest)
            earliest = text.index(mark) + 1
    ordered = [mark for mark in syntax if spans[mark].keeps_order]
    in_order = iter(ordered)
    text = MARK.sub(lambda mark: next(in_order) if mark[0] in ordered else mark[0], text)
    if openers := [mark for mark in syntax if mark in sentence.closers and mark not in text]:
        evidence = {}
        for mark in openers:
            evidence[mark] = yield from align(sentence, reading.shown, text, mark)
        text = _Pairs(sentence, text, evidence).around(openers, 0, len(text))
        emptied = (mark for mark in openers if mark + sentence.closers[mark] in text)
        guessed += [mark for mark in emptied if evidence[mark].length]
    return text, reading.faults + [Fault("guessed", spans[mark].text) for mark in guessed]


def _inserted(sentence: Sentence, mark: str, text: str, earliest: int) -> str:
    """`text` with `mark` after the same share of it as in the source, and spaced as it is there."""
    before, _, after = sentence.body.partition(mark)
    ends = before.rstrip()[-1:], after.lstrip()[:1]
    share = len(before.strip()) / max(1, len(before.strip()) + len(after.strip(" .!?")))

    def distance(place: int) -> float:
        # Punctuation and other spans survive translation better than word order does.
        sides = zip(ends, (text[place - 1 : place], text[place : place + 1]), strict=True)
        anchors = sum(old == new and not old.isalnum() for old, new in sides)
        return abs(place / max(1, len(text)) - share) - 0.3 * anchors

    places = (place.start() for place in _PLACE.finditer(text, earliest))
    place = min(places, key=distance, default=len(text))
    left, right = text[:place], text[place:]
    is_word = sentence.spans[mark].role == WORD
    if left.strip() and (is_word or before[-1:].isspace()):
        left += " "
    if after[:1].isalnum() and not is_word:  # It stands for a space, as "&nbsp;" does.
        right = right.lstrip(" ")
    elif WORDS.match(right) or (right and not place):
        right = f" {right}"
    return left + mark + right


class _Pairs:
    """Gives each pair of tags its words. Each divides the text in three, so none can cross it."""

    def __init__(self, sentence: Sentence, text: str, evidence: Mapping[str, Evidence]) -> None:
        self._sentence, self._text, self._evidence = sentence, text, evidence
        self._words = list(WORDS.finditer(text))

    def around(self, openers: Sequence[str], start: int, end: int) -> str:
        """This part of the text, with the pairs that `openers` begin. Those are in source order."""
        if not openers:
            return self._text[start:end]
        # A pair that goes on in another sentence has to reach the edge, so it chooses first.
        first = next((mark for mark in openers if any(self._edges(mark))), openers[0])
        closer, (from_start, to_end) = self._sentence.closers[first], self._edges(first)
        _, left, right = self._best(first, start, end)
        sides: tuple[list[str], ...] = [], [], []
        outer = ""
        for mark in (mark for mark in openers if mark != first):
            if mark in self._sentence.inside(first):
                side = 1
            elif not outer or mark not in self._sentence.inside(outer):
                is_before = self._best(mark, start, left)[0] > self._best(mark, right, end)[0]
                is_before = (is_before and not from_start and not self._edges(mark)[1]) or to_end
                outer, side = mark, 0 if is_before else 2
            sides[side].append(mark)
        parts = map(self.around, sides, (start, left, right), (left, right, end))
        return next(parts) + first + next(parts) + closer + next(parts)

    def _edges(self, opener: str) -> tuple[bool, bool]:
        spans = self._sentence.spans
        return not spans[opener].text, not spans[self._sentence.closers[opener]].text

    def _best(self, opener: str, start: int, end: int) -> tuple[float, int, int]:
        """How well the pair fits between `start` and `end`, and where it would begin and end."""
        from_start, to_end = self._edges(opener)
        free = [index for index, word in enumerate(self._words) if start <= word.start() < end]
        evidence = self._evidence[opener]
        firsts, lasts = free[:1] if from_start else free, free[-1:] if to_end else free
        runs = [range(a, b + 1) for a in firsts for b in lasts if a <= b and evidence.length]
        if not runs:
            return (-math.inf, start, start) if from_start else (-math.inf, end, end)
        run = max(runs, key=evidence.worth)
        left, right = self._words[run[0]].start(), self._words[run[-1]].end()
        # It encloses as much punctuation as it does in the source.
        inner = MARK.sub("x", self._sentence.inside(opener))
        left -= min(_punctuation(inner), _punctuation(self._text[start:left][::-1]))
        right += min(_punctuation(inner[::-1]), _punctuation(self._text[right:end]))
        return evidence.worth(run), start if from_start else left, end if to_end else right


def _punctuation(text: str) -> int:
    """How much of it `text` begins with."""
    return _PUNCTUATION.match(text).end()
