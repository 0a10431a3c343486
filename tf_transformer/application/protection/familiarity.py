"""What a model is used to, as far as its vocabulary tells.

A vocabulary learns whole words only from frequent ones, and numbers its pieces by frequency. So the
fewer pieces a word has, and the lower their ids, the more often the model has seen it.
"""

import functools

import regex

from tf_transformer.text import languages
from tf_transformer.text.vocabulary import Vocabulary

_BYTES = 256  # Their pieces come before those that were learned.
_COMMON = 300  # The rank up to which a word is one like "the" or "is".
_FAR_COMMONER = 4  # Times the rank. "Tom" is, beside the "tom" of "tomorrow".
_WORDS_REMEMBERED = 50_000
_WORD = regex.compile(r"([\p{L}\p{M}]++)((?:['’][\p{L}\p{M}]++)*+)")
_LONG_CAPITALS = regex.compile(r"(?<![\w'’])\p{Lu}{4,}+(?!\w)")
_SMALL_WORD = regex.compile(r"(?<![\w'’])[\p{Ll}\p{Lo}]")


@functools.lru_cache(8)
def of(vocabulary: Vocabulary) -> "Familiarity":
    return Familiarity(vocabulary)


class Familiarity:
    """Threads may share one."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.ids = functools.lru_cache(_WORDS_REMEMBERED)(self._ids)
        self.lacks = functools.lru_cache(_WORDS_REMEMBERED)(self._lacks)

    def pieces(self, word: str) -> int:
        return len(self.ids(word))

    def reads(self, text: str) -> bool:
        return self._vocabulary.unknown_id not in self.ids(text)

    def in_usual_case(self, text: str, language: str | None) -> str:
        """`text` with each word in the case that the model knows best."""
        return _WORD.sub(lambda word: self._usual(word[1], language) + word[2].lower(), text)

    def without_emphasis(self, text: str, language: str | None) -> str:
        """`text` without Capitals For A Title, and without CAPITALS that the model cannot read."""
        if not _SMALL_WORD.search(text):
            inner = (self.ids(word) for word in text.lower().split()[1:-1] if len(word) > 1)
            if any(len(ids) == 1 and ids[0] < _BYTES + _COMMON for ids in inner):
                return capitalized(self.in_usual_case(text, language), language)

        def readable(word: regex.Match) -> str:
            usual = self._usual(word[0], language)
            if self.pieces(usual) > 1 or self.pieces(word[0]) < len(word[0]) - 1:
                return word[0]
            return usual if word.start() else capitalized(usual, language)

        return _LONG_CAPITALS.sub(readable, text)

    def with_its_capital(self, rest: str) -> str:
        """The word that `rest` is the end of, if its first letter is a capital that the model knows
        only as a small letter. T5 writes "öffnen", but of "Öffnen" only "ffnen".
        """
        costs = sorted((self.pieces(letter + rest), letter) for letter in self._only_small)
        is_clear = costs and all(costs[0][0] < cost for cost, _ in costs[1:2])
        return costs[0][1].upper() + rest if is_clear and costs[0][0] <= self.pieces(rest) else ""

    def _usual(self, word: str, language: str | None) -> str:
        small = (
            word.replace("İ", "i").replace("I", "ı") if _has_two_is(language) else word
        ).lower()
        forms = small, capitalized(small, language), upper(small, language)
        lower, title, capitals = map(self.ids, forms)
        if not (lower and title):  # The vocabulary drops these letters.
            return word
        if len(capitals) < min(len(lower), len(title)):
            return forms[2]
        # A capital needs good evidence, since any word may begin a sentence.
        is_far_commoner = (
            len(title) == 1 and (title[0] - _BYTES) * _FAR_COMMONER < lower[0] - _BYTES
        )
        is_name = len(title) < len(lower) or is_far_commoner or (len(word) == 1 and title < lower)
        return forms[1] if is_name else small

    def _ids(self, word: str) -> list[int]:
        return [id for _, id in self._vocabulary.cut(word)]

    def _lacks(self, character: str) -> bool:
        return any(
            id == self._vocabulary.unknown_id or piece.startswith("<0x")
            for piece, id in self._vocabulary.cut(character)
        )

    @functools.cached_property
    def _only_small(self) -> list[str]:
        letters = set("".join(self._vocabulary.side_pieces(target=True)))
        return [one for one in letters if len(one.upper()) == 1 and one.upper() not in letters]


def upper(text: str, language: str | None) -> str:
    """`text` in capitals, by Unicode's special rules for Turkish, Azerbaijani and Greek."""
    text = (text.replace("i", "İ") if _has_two_is(language) else text).upper()
    return text.translate(str.maketrans("ΆΈΉΊΌΎΏ", "ΑΕΗΙΟΥΩ")) if len(text) > 1 else text


def capitalized(text: str, language: str | None) -> str:
    """`text` with a capital at its start, unless a number or a span comes first."""
    first = r"(?<=^[\p{P}\s]*)[\p{Ll}--\p{Georgian}]"  # Georgian begins no word with a capital.
    return regex.sub(first, lambda letter: upper(letter[0], language), text, 1, flags=regex.V1)


def _has_two_is(language: str | None) -> bool:
    return bool(language) and languages.base(language or "") in ("tr", "az")
