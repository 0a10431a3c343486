"""Which words of a translation translate the phrase that a pair of tags encloses.

The model is asked through `score`, which every engine has. The translation is likelier when the
source holds the phrase than when it does not, and a word belongs to the phrase as far as it causes
that lead: it grows where the word is added to those before it, and shrinks when it is taken out.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tf_transformer.application.protection.asking import Asking, Scores
from tf_transformer.application.protection.reading import WORDS
from tf_transformer.application.protection.sentence import LETTER, MARK, Sentence
from tf_transformer.text.sentences import WORD

_MOST_WORDS = 120  # The cost grows with the square of a sentence's length.
_WORTH_INCLUDING = 0.4  # Of the largest gain.
_COST_OF_A_WORD = 0.35  # For each that a choice is longer or shorter than the phrase suggests.
_COST_OF_DISTANCE = 0.3  # For being a whole sentence away from the phrase's place.
_CERTAIN = 3.0


class Evidence(NamedTuple):
    sums: list[float]  # Running sums of the words' weights, which are above zero if they belong.
    length: float  # In words, as the phrase suggests.
    middle: float  # As a share of the sentence.

    def worth(self, run: range) -> float:
        """How well this run of the translation's `WORDS` fits the phrase."""
        distance = abs((run.start + run.stop) / 2 / (len(self.sums) - 1) - self.middle)
        cost = _COST_OF_A_WORD * abs(len(run) - self.length) + _COST_OF_DISTANCE * distance
        return self.sums[run.stop] - self.sums[run.start] - cost


def align(sentence: Sentence, shown: Mapping[str, str], text: str, opener: str) -> Asking[Evidence]:
    """The evidence for the pair that `opener` begins. `text` has the marks of all other spans."""
    shown = {mark: word for mark, word in shown.items() if sentence.spans[mark].role == WORD}
    inner, words = sentence.inside(opener), list(WORDS.finditer(text))
    before, _, after = sentence.body.partition(opener + inner)
    sizes = [len(WORDS.findall(sentence.source(shown, part))) for part in (before, inner, after)]
    middle = (sizes[0] + sizes[1] / 2) / max(1, sum(sizes))
    unplaced = sentence.source({m: word for m, word in shown.items() if m not in text}, inner)
    phrase, small = WORDS.findall(unplaced.lower()), [word[0].lower() for word in words]
    copies = [n for n in range(len(small)) if small[n : n + len(phrase)] == phrase]
    if not phrase:
        weights = [-_CERTAIN] * len(words)
    elif copies and (len(unplaced) > 2 or not LETTER.search(unplaced)):  # A name or a number.
        first = min(copies, key=lambda first: abs(first / len(words) - middle))
        weights = [
            _CERTAIN if 0 <= n - first < len(phrase) else -_CERTAIN for n in range(len(words))
        ]
    else:
        alone = sentence.source(shown, inner).rstrip(".") + "."
        sources = sentence.source(shown), alone, sentence.source(shown, before + after)
        gains = yield from _gains(sources, shown, text, len(phrase) + 1)
        weights = [gain / max(1.0, *gains) - _WORTH_INCLUDING for gain in gains]
    for index, word in enumerate(words):
        if word[0] in sentence.spans:
            weights[index] = _CERTAIN if word[0] in inner else -_CERTAIN
    length = max(1, sizes[1] * len(words) / max(1, sum(sizes))) if inner.strip() else 0
    return Evidence([0.0, *itertools.accumulate(weights)], length, middle)


def _gains(
    sources: Sequence[str], shown: Mapping[str, str], text: str, reach: int
) -> Asking[list[float]]:
    """`sources` are the sentence, the phrase alone, and the sentence without it."""

    def leads(texts: Sequence[str]) -> Asking[list[float]]:
        targets = (" ".join(MARK.sub(lambda m: shown.get(m[0], ""), t).split()) for t in texts)
        scores = yield Scores([(source, target) for target in targets for source in sources])
        return [
            0.0 if None in (whole, alone, rest) else (whole + alone) / 2 - rest
            for whole, alone, rest in zip(scores[::3], scores[1::3], scores[2::3], strict=True)
        ]

    words = list(WORDS.finditer(text))
    if not 0 < len(words) <= _MOST_WORDS:
        return [0.0] * len(words)
    *so_far, whole = yield from leads([*(text[: word.end()] for word in words), text])
    added = [later - earlier for earlier, later in itertools.pairwise([0.0, *so_far])]
    # Only the words near the likeliest get the second test, which costs more.
    top = added.index(max(added))
    near = range(max(0, top - reach), min(len(words), top + reach + 1))
    others = (text[: words[n].start()].rstrip() + text[words[n].end() :] for n in near)
    taken = dict(zip(near, (whole - lead for lead in (yield from leads([*others]))), strict=True))
    return [gain + taken.get(index, gain) for index, gain in enumerate(added)]
