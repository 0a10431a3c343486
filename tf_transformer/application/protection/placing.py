"""Puts into a translation the syntax that it lacks, so that no model can lose any.

The model's attention says which source words each of the translation's words comes from. A pair of
tags goes around the words that come from inside it, and a lone mark after those from before it.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping

import numpy as np
import regex

from tf_transformer.application.protection.asking import Align, Asking, Fault
from tf_transformer.application.protection.finding import OWN_MARKS
from tf_transformer.application.protection.reading import CLEAR, WORDS, Reading
from tf_transformer.application.protection.sentence import LETTER, MARK, Sentence
from tf_transformer.application.protection.spans import Syntax, Tag
from tf_transformer.text.scripts import SPACED_LETTER, UNSPACED
from tf_transformer.text.sentences import ASIDE, CLOSE, OPEN, WORD

_PLACE = regex.compile(
    rf"^|(?<=[\w{OWN_MARKS}]){CLEAR}(?![[{UNSPACED}]&&\w])|(?<=\S)(?=\s|$)|(?<=[、。，！？])",
    regex.V1,
)
_PUNCTUATION = regex.compile(rf"[^\w\s{OWN_MARKS}]*")
_WHOLE_WORD = regex.compile(rf"[{SPACED_LETTER}{OWN_MARKS}]++", regex.V1)
_BELONGS = 0.5  # The share of a word's attention from which on it comes from a part of the source.
_TOO_LITTLE = 0.2  # If no word has this share, the model has not translated that part.

# For each of the `WORDS` of a text, how much of it comes from between two places of the body.
Shares = Callable[[str, int, int], np.ndarray]


def complete(sentence: Sentence, reading: Reading) -> Asking[tuple[str, list[Fault]]]:
    """The answer with the marks of all syntax, and the faults that remain."""
    text, spans, shown = reading.text, sentence.spans, reading.shown
    if not reading.output.text:
        return sentence.body, []
    if reading.output.text == sentence.source(shown):  # A copy: every span has its place.
        kept = {ord(m): s.source for m, s in sentence.meanings.items() if shown[m] == s.source}
        return sentence.body.translate(kept), reading.faults
    syntax = [mark for mark in MARK.findall(sentence.body) if isinstance(spans[mark], Syntax)]
    guessed: set[str] = set()
    if any(mark not in text for mark in syntax):
        text, guessed = _with_copied_words(sentence, shown, text)
        shares, is_guess = yield from _origins(sentence, shown, text)
        earliest = 0
        for mark in (m for m in syntax if m not in text and spans[m].role in (WORD, ASIDE)):
            text = _inserted(sentence, mark, text, shares, earliest)
            earliest = text.index(mark) + 1
            guessed |= {mark} if is_guess else set()
        openers = [mark for mark in syntax if mark in sentence.closers and mark not in text]
        for mark in sorted(openers, key=functools.partial(_turn, sentence, text, shares)):
            text, is_weak = _enclosed(sentence, mark, text, shares)
            if is_weak or (is_guess and MARK.sub("", sentence.inside(mark)).strip()):
                guessed |= {mark, sentence.closers[mark]}
    ordered = [mark for mark in syntax if spans[mark].keeps_order]
    in_order = iter(ordered)
    text = MARK.sub(lambda mark: next(in_order) if mark[0] in ordered else mark[0], text)
    tags = [mark for mark in syntax if mark in guessed and isinstance(spans[mark], Tag)]
    return text, reading.faults + [Fault("guessed", spans[m].text) for m in reading.absent + tags]


def _origins(
    sentence: Sentence, shown: Mapping[str, str], text: str
) -> Asking[tuple[Shares, bool]]:
    """The shares of `text`, which may gain marks later, and whether they go by position alone."""
    body, roles = sentence.body, {mark: span.role for mark, span in sentence.spans.items()}
    seen = {
        m: shown.get(m, "") if its == WORD else " " * (its == ASIDE) for m, its in roles.items()
    }

    def spelled(masked: str) -> tuple[str, np.ndarray]:
        """As the model saw it, with the start and the end of each of its `WORDS`."""
        parts = [seen.get(character, character) for character in masked]
        places = np.array([0, *itertools.accumulate(map(len, parts))])
        spans = np.array([word.span() for word in WORDS.finditer(masked)], int).reshape(-1, 2)
        return "".join(parts), places[spans]

    (source, ours), (target, theirs) = spelled(body), spelled(text)
    if found := (yield Align(source, target)):
        weights = found.between(ours + len(found.source) - len(source), theirs)  # After its tag.
    else:
        distances = theirs.mean(1)[:, None] / max(1, len(target)) - ours.mean(1) / len(source)
        weights = np.exp(-20 * abs(distances))
    weights = weights * [bool(source[start:end].strip()) for start, end in ours]
    weights = weights[[word not in roles for word in WORDS.findall(text)]]
    weights /= np.maximum(weights.sum(1, keepdims=True), 1e-9)
    starts = np.array([word.start() for word in WORDS.finditer(body)])

    def shares(text: str, start: int, end: int) -> np.ndarray:
        own = iter(weights @ ((start <= starts) & (starts < end)))
        part = body[start:end]
        return np.array(
            [w in part if w in roles else next(own) for w in WORDS.findall(text)], float
        )

    return shares, not found


def _with_copied_words(
    sentence: Sentence, shown: Mapping[str, str], text: str
) -> tuple[str, set[str]]:
    """Tags inside a word, as in H<sub>2</sub>O, keep their places if the model copied that word.

    The marks of those that it leaves without a place come second.
    """
    paired, unplaced = {*sentence.closers, *sentence.closers.values()}, set()
    for word in _WHOLE_WORD.findall(sentence.body):
        if paired & {*word.strip("".join(paired))} and not (tags := paired & {*word}) & {*text}:
            word = word.translate({ord(mark): shown[mark] for mark in sentence.meanings})
            plain = regex.escape("".join(one for one in word if one not in tags))
            is_closed = all((one in tags) == (its in tags) for one, its in sentence.closers.items())
            if is_closed and all(sentence.spans[mark].text for mark in tags):
                text = regex.sub(rf"(?<!\w){plain}(?!\w)", word, text, 1)
            unplaced |= tags - {*text}
    return text, unplaced


def _inserted(sentence: Sentence, mark: str, text: str, shares: Shares, earliest: int) -> str:
    """`text` with `mark` after the words that come from before it, spaced as in the source."""
    before, _, after = sentence.body.partition(mark)
    ends = before.rstrip()[-1:], after.lstrip()[:1]
    starts = [word.start() for word in WORDS.finditer(text)]
    last = max((word.start() for word in WORDS.finditer(before)), default=len(before))
    gains = np.cumsum(shares(text, 0, len(before)) - _BELONGS) + shares(text, last, len(before))

    def worth(place: int) -> float:
        # Punctuation and other spans survive translation better than word order does.
        sides = zip(ends, (text[place - 1 : place], text[place : place + 1]), strict=True)
        anchors = sum(old == new and not old.isalnum() for old, new in sides)
        return anchors + (gains[count - 1] if (count := np.searchsorted(starts, place)) else 0)

    places = (place.start() for place in _PLACE.finditer(text, earliest))
    place = max(places, key=worth, default=len(text))
    left, right = text[:place], text[place:]
    is_word = sentence.spans[mark].role == WORD
    if left.strip() and (is_word or before.rstrip("".join(sentence.closers))[-1:].isspace()):
        left += " "
    if after[:1].isalnum() and not is_word:  # It stands for a space, as "&nbsp;" does.
        right = right.lstrip(" ")
    elif WORDS.match(right) or (right and not place):
        right = f" {right}"
    return left + mark + right


def _enclosed(sentence: Sentence, opener: str, text: str, shares: Shares) -> tuple[str, bool]:
    """`text` with a pair around its best run of words, and whether even that one hardly fits.

    The run lies within the pair around this one, which has its place, and takes in no other pair.
    """
    closer, (from_start, to_end) = sentence.closers[opener], _edges(sentence, opener)
    around = [mark for mark in sentence.closers if opener in sentence.inside(mark)]
    start, end = 0, len(text)
    if parent := max(around, key=sentence.body.index, default=""):
        start, end = text.index(parent) + 1, text.index(sentence.closers[parent])
    # What comes before a pair that began in an earlier sentence would be inside it.
    if (other := text[start:end][:1]) in sentence.closers and _edges(sentence, other)[0]:
        start = text.index(sentence.closers[other]) + 1
    gains = shares(text, sentence.body.index(opener), sentence.body.index(closer)) - _BELONGS
    best, left, right = -math.inf, *(end if to_end else start,) * 2
    inner, worth, first, depth = MARK.sub("x", sentence.inside(opener)), -math.inf, start, 0
    # A time stamp or an image goes along with the words beside it, but does not stand for them.
    needs_a_word, is_whole = bool(LETTER.search(sentence.inside(opener))), False
    words = [
        (w, gain)
        for w, gain in zip(WORDS.finditer(text), gains, strict=True)
        if start <= w.start() < end
    ]
    for index, (word, gain) in enumerate(words if inner.strip() else ()):
        role = sentence.spans[word[0]].role if word[0] in sentence.spans else WORD
        depth += (role == OPEN) - (role == CLOSE)
        if depth or role == CLOSE:
            worth = -math.inf
            continue
        if worth < 0 and not (from_start and index):
            worth, first, is_whole = 0.0, word.start(), not needs_a_word
        worth += gain / 100 if role == ASIDE and needs_a_word else gain
        is_whole |= role == WORD
        if worth - (not is_whole) > best and not (to_end and index + 1 < len(words)):
            best, left, right = worth - (not is_whole), first, word.end()
    if left < right:  # It encloses as much punctuation as it does in the source.
        left -= min(_punctuation(inner), _punctuation(text[start:left][::-1]))
        right += min(_punctuation(inner[::-1]), _punctuation(text[right:end]))
    left, right = start if from_start else left, end if to_end else right
    is_weak = bool(inner.strip()) and best < _TOO_LITTLE - _BELONGS
    return text[:left] + opener + text[left:right] + closer + text[right:], is_weak


def _turn(sentence: Sentence, text: str, shares: Shares, opener: str) -> tuple[bool, int, bool]:
    """Pairs that have to reach an edge choose first, then outer ones. Unsure ones choose last."""
    depth = sum(opener in sentence.inside(mark) for mark in sentence.closers)
    own = shares(text, *map(sentence.body.index, (opener, sentence.closers[opener])))
    own = own[[not MARK.match(word) for word in WORDS.findall(text)]]
    return not any(_edges(sentence, opener)), depth, bool(own.max(initial=0) < _BELONGS)


def _edges(sentence: Sentence, opener: str) -> tuple[bool, bool]:
    """Whether the pair began in an earlier sentence, and whether it ends in a later one."""
    return not sentence.spans[opener].text, not sentence.spans[sentence.closers[opener]].text


def _punctuation(text: str) -> int:
    """How much of it `text` begins with."""
    return _PUNCTUATION.match(text).end()
