"""More training pairs, of kinds that users send and corpora lack, made from the corpus itself."""

import random
import re
from collections.abc import Callable, Iterable, Iterator

from tf_transformer.text import languages
from tf_transformer.text.vocabulary import Vocabulary

Pair = tuple[str, str]

_LONGEST = 120  # Characters. Short pairs teach the same at less cost.
_WORD = re.compile(r"(?<![\w'’-])[^\W\d_]{3,}(?![\w'’-])")
_NUMBER = re.compile(r"(?<![\w.,:])\d+(?![.,:]?\d|\w)")
_PLACEHOLDERS = (
    *("%s", "%d", "%({word})s", "%{digit}$s", "${digit}", "{{{digit}}}", "{{{word}}}"),
    *("{{{{{word}}}}}", "${{{word}}}", "`{word}`"),
)
# A resumed run must get the same pairs, so these stay as they are. A dash matches no word.
_TWO_TO_TEN = {
    "en": "two three four five six seven eight nine ten",
    "de": "zwei drei vier fünf sechs sieben acht neun zehn",
    "fr": "deux trois quatre cinq six sept huit neuf dix",
    "es": "dos tres cuatro cinco seis siete ocho nueve diez",
    "it": "due tre quattro cinque sei sette otto nove dieci",
    "pt": "dois três quatro cinco seis sete oito nove dez",
    "nl": "twee drie vier vijf zes zeven acht negen tien",
    "ro": "doi trei patru cinci - - opt nouă zece",
}


class Augmented:
    """The corpus, with a variant after some of its pairs. Each iteration gives the same ones.

    A kind of variant is made of the next pair that suits it whenever it is due, so its share does
    not depend on how many suit it, as long as enough do.
    """

    def __init__(
        self,
        corpus: Iterable[Pair],
        vocabulary: Vocabulary,
        direction: tuple[str | None, str | None],
        seed: int,
    ) -> None:
        self._corpus, self._vocabulary, self._seed = corpus, vocabulary, seed
        self._number_words = [
            _TWO_TO_TEN.get(languages.base(language), "").split() if language else []
            for language in direction
        ]
        # Shares of the pairs. That of capitals is small, because they take three times the tokens.
        self._shares: dict[Callable[[Pair, random.Random], Pair | None], float] = {
            _in_capitals: 0.005,
            _without_final_stop: 0.01,
            self._with_another_number: 0.015,
            _with_something_to_copy: 0.015,
        }

    def __iter__(self) -> Iterator[Pair]:
        chance = random.Random(self._seed)
        due = dict.fromkeys(self._shares, 0)
        for source, target in self._corpus:
            yield source, target
            for kind, share in self._shares.items():
                due[kind] += chance.random() < share
                if due[kind] and max(len(source), len(target)) <= _LONGEST:
                    tag, text = self._vocabulary.split_tag(source)
                    if variant := kind((text, target), chance):
                        due[kind] -= 1
                        yield tag + variant[0], variant[1]

    def _with_another_number(self, pair: Pair, chance: random.Random) -> Pair | None:
        """In place of one that both sides have, as digits or as a word."""
        digits = str(chance.randrange(2, 10 ** chance.choice((1, 2, 2, 3, 3, 4, 4))))
        if variant := _replaced(pair, _shared(_NUMBER, pair), digits, chance):
            return variant
        words = [[match[0].lower() for match in _WORD.finditer(side)] for side in pair]
        both = zip(*self._number_words, strict=False)
        spelled = [(a, b) for a, b in both if words[0].count(a) == words[1].count(b) == 1]
        return _replaced(pair, spelled, digits, chance)


def _in_capitals(pair: Pair, chance: random.Random) -> Pair | None:
    return None if pair[0] == pair[0].upper() else (pair[0].upper(), pair[1].upper())


def _without_final_stop(pair: Pair, chance: random.Random) -> Pair | None:
    if not all(re.search(r"\w[.。]$", side) for side in pair):
        return None
    return pair[0][:-1], pair[1][:-1]


def _with_something_to_copy(pair: Pair, chance: random.Random) -> Pair | None:
    """A new name or a placeholder, in place of a noun or name that both sides spell alike."""
    shared = [words for words in _shared(_WORD, pair) if not all(map(str.islower, words))]
    if not shared:
        return None
    one, other = (chance.choice(_WORD.findall(side)).lower() for side in pair)
    if chance.random() < 0.5:
        new = (one[: chance.randint(2, 4)] + other[-chance.randint(2, 4) :]).capitalize()
    else:
        new = chance.choice(_PLACEHOLDERS).format(word=one, digit=chance.randint(1, 3))
    return _replaced(pair, shared, new, chance)


def _shared(pattern: re.Pattern[str], pair: Pair) -> list[Pair]:
    """What each side has once, whatever its case. It is given as each side has it."""
    sides = [pattern.findall(side) for side in pair]
    small = [[word.lower() for word in side] for side in sides]
    return [
        (word, sides[1][small[1].index(key)])
        for word, key in zip(sides[0], small[0], strict=True)
        if small[0].count(key) == small[1].count(key) == 1
    ]


def _replaced(pair: Pair, choices: list[Pair], new: str, chance: random.Random) -> Pair | None:
    if not choices:
        return None
    source, target = (
        re.sub(rf"(?i)(?<![\w'’-]){old}(?![\w'’])", lambda _: new, side, count=1)
        for old, side in zip(chance.choice(choices), pair, strict=True)
    )
    return (source, target) if new in source and new in target else None
