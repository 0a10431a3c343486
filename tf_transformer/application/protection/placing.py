"""Puts into a translation the syntax that it lacks, so that no model can lose any.

The model's attention says which source words each of the translation's words comes from. A pair of
tags goes around the words that come from inside it, and a lone mark after those from before it.
"""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import regex

from tf_transformer.application.protection.asking import Align, Asking, Fault
from tf_transformer.application.protection.finding import OWN_MARKS
from tf_transformer.application.protection.reading import CLEAR, WORDS, Reading
from tf_transformer.application.protection.sentence import MARK, Sentence
from tf_transformer.application.protection.spans import Syntax, Tag
from tf_transformer.text.scripts import SPACED_LETTER, UNSPACED
from tf_transformer.text.sentences import ASIDE, WORD

_PLACE = regex.compile(
    rf"^|(?<=[\w{OWN_MARKS}]){CLEAR}(?![[{UNSPACED}]&&\w])|(?<=\S)(?=\s|$)|(?<=[、。，！？])",
    regex.V1,
)
_PUNCTUATION = regex.compile(rf"[^\w\s{OWN_MARKS}]*")
_WHOLE_WORD = regex.compile(rf"[{SPACED_LETTER}{OWN_MARKS}]++", regex.V1)
_OWN_WORDS = regex.compile(rf"(?![{OWN_MARKS}])(?:{WORDS.pattern})", regex.V1)
_BELONGS = 0.5  # The share of a word's attention from which on it comes from a part of the source.
_TOO_LITTLE = 0.2  # If no word has this share, the model has not translated that part.


def complete(sentence: Sentence, reading: Reading) -> Asking[tuple[str, list[Fault]]]:
    """The answer with the marks of all syntax, and the faults that remain."""
    text, spans, shown = reading.text, sentence.spans, reading.shown
    if not reading.output.text:
        return sentence.body, []
    if reading.output.text == sentence.source(shown):  # A copy: every span has its place.
        kept = {ord(m): s.source for m, s in sentence.meanings.items() if shown[m] == s.source}
        return sentence.body.translate(kept), reading.faults
    syntax = [mark for mark in MARK.findall(sentence.body) if isinstance(spans[mark], Syntax)]
    guessed = list(reading.absent)
    if any(mark not in text for mark in syntax):
        words = {m: shown.get(m, "") * (spans[m].role == WORD) for m in spans}
        text, within_words = _with_copied_words(sentence, words, text)
        origins = yield from _Origins.of(sentence, words, text)
        missing = [mark for mark in syntax if mark not in text]
        earliest = 0
        for mark in (mark for mark in missing if spans[mark].role in (WORD, ASIDE)):
            text = _inserted(sentence, mark, text, origins, earliest)
            earliest = text.index(mark) + 1
        pairs = _Pairs(sentence, text, origins)
        text = pairs.around([mark for mark in missing if mark in sentence.closers], 0, len(text))
        doubtful = within_words | pairs.doubtful
        doubtful |= {mark for mark in missing if origins.is_guess and spans[mark].role == ASIDE}
        guessed += [m for m in missing if m in doubtful and isinstance(spans[m], Tag)]
    ordered = [mark for mark in syntax if spans[mark].keeps_order]
    in_order = iter(ordered)
    text = MARK.sub(lambda mark: next(in_order) if mark[0] in ordered else mark[0], text)
    return text, reading.faults + [Fault("guessed", spans[mark].text) for mark in guessed]


class _Origins:
    """Where in the source's body each word of a translation comes from."""

    def __init__(self, body: str, weights: np.ndarray, is_guess: bool) -> None:
        self._body, self.is_guess = body, is_guess
        self._starts = np.array([word.start() for word in WORDS.finditer(body)])
        self._weights = weights / np.maximum(weights.sum(1, keepdims=True), 1e-9)

    @classmethod
    def of(cls, sentence: Sentence, words: Mapping[str, str], text: str) -> Asking["_Origins"]:
        """`words` has what the model saw of each span. Without attention, order is all we have."""
        gaps = {m: word or " " * (sentence.spans[m].role == ASIDE) for m, word in words.items()}
        source, ours = _spelled(sentence.body, gaps, WORDS)
        target, theirs = _spelled(text, gaps, _OWN_WORDS)
        if found := (yield Align(source, target)):
            tag = len(found.source) - len(source)
            weights = found.between([(start + tag, end + tag) for start, end in ours], theirs)
        else:
            places = np.mean(ours, 1) / max(1, len(source))
            own = np.reshape(theirs, (-1, 2)).mean(1, keepdims=True) / max(1, len(target))
            weights = np.exp(-20 * abs(own - places))
        weights = weights * [bool(source[start:end].strip()) for start, end in ours]
        return cls(sentence.body, weights, not found)

    def shares(self, text: str, start: int, end: int) -> list[float]:
        """For each of the `WORDS` of `text`, how much of it comes from this part of the body."""
        shares = iter(self._weights @ ((start <= self._starts) & (self._starts < end)))
        return [
            float(word in self._body[start:end] if MARK.match(word) else next(shares))
            for word in WORDS.findall(text)
        ]


def _spelled(
    masked: str, words: Mapping[str, str], pattern: regex.Pattern
) -> tuple[str, list[tuple[int, int]]]:
    """`masked` with `words` for its marks, and where the matches of `pattern` then lie."""
    parts = [words.get(character, character) for character in masked]
    places = [0, *itertools.accumulate(map(len, parts))]
    return "".join(parts), [(places[m.start()], places[m.end()]) for m in pattern.finditer(masked)]


def _with_copied_words(
    sentence: Sentence, words: Mapping[str, str], text: str
) -> tuple[str, set[str]]:
    """Tags inside a word, as in H<sub>2</sub>O, keep their places if the model copied that word.

    The marks of all such tags come second.
    """
    within: set[str] = set()
    meanings = {ord(mark): words[mark] for mark in sentence.meanings}
    for word in _WHOLE_WORD.findall(sentence.body):
        tags = [mark for mark in MARK.findall(word) if isinstance(sentence.spans[mark], Tag)]
        pairs = [{*pair} for pair in sentence.closers.items() if {*pair} & {*tags}]
        if pairs and {*tags} & {*word.strip("".join(tags))}:
            within.update(tags)
            word = word.translate(meanings)
            plain = regex.escape(word.translate(dict.fromkeys(map(ord, tags))))
            if all(pair <= {*tags} for pair in pairs) and not {*tags} & {*text}:
                text = regex.sub(rf"(?<!\w){plain}(?!\w)", word, text, 1)
    return text, within


def _inserted(sentence: Sentence, mark: str, text: str, origins: _Origins, earliest: int) -> str:
    """`text` with `mark` after the words that come from before it, spaced as in the source."""
    before, _, after = sentence.body.partition(mark)
    ends = before.rstrip()[-1:], after.lstrip()[:1]
    starts = [word.start() for word in WORDS.finditer(text)]
    gains = np.cumsum([0.0, *(share - _BELONGS for share in origins.shares(text, 0, len(before)))])
    last = max((word.start() for word in WORDS.finditer(before)), default=len(before))
    gains[1:] += origins.shares(text, last, len(before))  # The word that it follows counts most.

    def worth(place: int) -> float:
        # Punctuation and other spans survive translation better than word order does.
        sides = zip(ends, (text[place - 1 : place], text[place : place + 1]), strict=True)
        anchors = sum(old == new and not old.isalnum() for old, new in sides)
        return gains[np.searchsorted(starts, place)] + anchors

    places = (place.start() for place in _PLACE.finditer(text, earliest))
    place = max(places, key=worth, default=len(text))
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

    def __init__(self, sentence: Sentence, text: str, origins: _Origins) -> None:
        self._sentence, self._text, self._is_guess = sentence, text, origins.is_guess
        self._words = list(WORDS.finditer(text))
        self._shares = {
            opener: origins.shares(text, *map(sentence.body.index, (opener, closer)))
            for opener, closer in sentence.closers.items()
        }
        self.doubtful: set[str] = set()

    def around(self, openers: Sequence[str], start: int, end: int) -> str:
        """This part of the text, with the pairs that `openers` begin. Those are in source order."""
        if not openers:
            return self._text[start:end]
        # A pair that goes on in another sentence has to reach the edge, so it chooses first.
        first = next((mark for mark in openers if any(self._edges(mark))), openers[0])
        closer, (from_start, to_end) = self._sentence.closers[first], self._edges(first)
        worth, left, right = self._best(first, start, end)
        inner = self._sentence.inside(first)
        is_guess = self._is_guess and MARK.sub("", inner).strip()
        if is_guess or (inner.strip() and worth < _TOO_LITTLE - _BELONGS):
            self.doubtful |= {first, closer}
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
        inner = MARK.sub("x", self._sentence.inside(opener))
        free = [index for index, word in enumerate(self._words) if start <= word.start() < end]
        firsts, lasts = free[:1] if from_start else free, free[-1:] if to_end else free
        runs = [(a, b) for a in firsts for b in lasts if a <= b and inner.strip()]
        if not runs:
            return (-math.inf, start, start) if from_start else (-math.inf, end, end)
        sums = [0.0, *itertools.accumulate(share - _BELONGS for share in self._shares[opener])]
        worth, a, b = max((sums[b + 1] - sums[a], a, b) for a, b in runs)
        left, right = self._words[a].start(), self._words[b].end()
        # It encloses as much punctuation as it does in the source.
        left -= min(_punctuation(inner), _punctuation(self._text[start:left][::-1]))
        right += min(_punctuation(inner[::-1]), _punctuation(self._text[right:end]))
        return worth, start if from_start else left, end if to_end else right


def _punctuation(text: str) -> int:
    """How much of it `text` begins with."""
    return _PUNCTUATION.match(text).end()
