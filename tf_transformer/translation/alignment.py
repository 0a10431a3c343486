"""Which words of a translation translate some words of its source.

The model is asked through `score`, which every engine has. The translation is likelier when the
source holds the phrase than when it does not, and a word belongs to the phrase as far as it causes
that lead: it grows where the word is added to those before it, and shrinks when it is taken out.
"""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import regex

from tf_transformer.text.protected import LETTER, MARK, Sentence
from tf_transformer.text.spans import LETTER as SPACED_LETTER
from tf_transformer.text.spans import OWN_MARKS, WORD
from tf_transformer.translation.asking import Asking, Scores
from tf_transformer.translation.checking import Reading, without

WORDS = regex.compile(rf"{SPACED_LETTER}++(?:['’]{SPACED_LETTER}++)*+|[\w{OWN_MARKS}]", regex.V1)

_MOST_WORDS = 120  # The cost grows with the square of a sentence's length.
_CLEAR_GAIN = 8.0  # In log-probability, over both tests. Chance seldom gives as much.
_WORTH_INCLUDING = 0.4  # Of the largest gain.
_COST_OF_A_WORD = 0.35  # For each that a choice is longer or shorter than the phrase suggests.
_COST_OF_DISTANCE = 0.3  # For being a whole sentence away from the phrase's place.
_CERTAIN = 3.0


class Evidence(NamedTuple):
    weights: list[float]  # For each of the translation's `WORDS`; above zero if it belongs.
    length: float  # In words, as the phrase suggests.
    middle: float  # As a share of the sentence.
    is_clear: bool

    def best(self, free: Collection[int], first: int | None, last: int | None) -> range | None:
        """The likeliest run of `free` words, which begins at `first` or ends at `last` if given."""
        sums, count = [0.0, *itertools.accumulate(self.weights)], len(self.weights)

        def worth(run: range) -> float:
            distance = abs((run.start + run.stop) / 2 / count - self.middle)
            cost = _COST_OF_A_WORD * abs(len(run) - self.length) + _COST_OF_DISTANCE * distance
            return sums[run.stop] - sums[run.start] - cost

        runs = (
            range(start, end + 1)
            for start in sorted(free)
            for end in itertools.takewhile(free.__contains__, range(start, count))
            if first in (None, start) and last in (None, end)
        )
        return max(runs, key=worth, default=None)


def align(sentence: Sentence, reading: Reading, start: int, end: int) -> Asking[Evidence]:
    """The evidence for the phrase `sentence.body[start:end]`."""
    shown = {m: word for m, word in reading.shown.items() if sentence.spans[m].role == WORD}
    body, words = sentence.body, list(WORDS.finditer(reading.text))
    parts = body[:start], body[start:end], body[end:]
    before, phrase, after = (WORDS.findall(sentence.source(shown, part)) for part in parts)
    scale = len(words) / max(1, len(before + phrase + after))
    middle = (len(before) + len(phrase) / 2) / max(1, len(before + phrase + after))
    # Spans that the translation has kept need no evidence.
    unmatched = MARK.sub(lambda mark: "" if mark[0] in reading.written else mark[0], parts[1])
    weights, is_clear = [0.0] * len(words), True
    if not before and not after:
        weights = [_CERTAIN] * len(words)
    elif not LETTER.search(sentence.source(shown, unmatched)):
        weights = [-_CERTAIN] * len(words)
    elif copies := _copies(phrase, [reading.as_written(word[0]) for word in words]):
        first = min(copies, key=lambda first: abs(first - len(before) * scale))
        weights = [_CERTAIN * (-1) ** (not 0 <= n - first < len(phrase)) for n in range(len(words))]
    else:
        alone = sentence.source(shown, parts[1]).rstrip(".") + "."
        sources = sentence.source(shown), alone, sentence.source(shown, parts[0] + parts[2])
        gains = yield from _gains(sources, reading, words, len(phrase) + 1)
        largest = max([1.0, *gains])
        weights = [gain / largest - _WORTH_INCLUDING for gain in gains]
        is_clear = largest >= _CLEAR_GAIN
    for index, word in enumerate(words):
        if word[0] in sentence.spans:
            weights[index] = _CERTAIN if word[0] in parts[1] else -_CERTAIN
    return Evidence(weights, max(1, len(phrase) * scale), middle, is_clear)


def _copies(phrase: Sequence[str], words: Sequence[str]) -> list[int]:
    """Where the translation has the phrase itself, as it has a name. Short words are no proof."""
    small, others = ([word.lower() for word in side] for side in (phrase, words))
    found = [n for n in range(len(others)) if others[n : n + len(small)] == small]
    return found if sum(map(len, phrase)) > 2 else []


def _gains(
    sources: Sequence[str], reading: Reading, words: Sequence[regex.Match], reach: int
) -> Asking[list[float]]:
    """Only the words within `reach` of the likeliest get the second test, which costs more."""
    if not 0 < len(words) <= _MOST_WORDS:
        return [0.0] * len(words)
    text = reading.text
    *leads, whole = yield from _leads(sources, reading, [*(text[: w.end()] for w in words), text])
    added = [later - earlier for earlier, later in itertools.pairwise([0.0, *leads])]
    top = added.index(max(added))
    near = range(max(0, top - reach), min(len(words), top + reach + 1))
    leads = yield from _leads(sources, reading, [without(text, *words[n].span()) for n in near])
    taken = {index: whole - lead for index, lead in zip(near, leads, strict=True)}
    return [gain + taken.get(index, gain) for index, gain in enumerate(added)]


def _leads(sources: Sequence[str], reading: Reading, texts: Sequence[str]) -> Asking[list[float]]:
    """`sources` are the sentence, the phrase alone, and the sentence without it."""
    scores = yield Scores([(one, reading.as_written(text)) for text in texts for one in sources])
    return [
        0.0 if None in (whole, alone, rest) else (whole + alone) / 2 - rest
        for whole, alone, rest in zip(scores[::3], scores[1::3], scores[2::3], strict=True)
    ]
