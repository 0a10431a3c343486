"""What a model is used to, as far as its vocabulary tells.

A vocabulary learns whole words only from frequent ones, and numbers its pieces by frequency. So the
fewer pieces a word has, and the lower their ids, the more often the model has seen it.
"""

import collections
import functools
import unicodedata

import regex

from tf_transformer.text.vocabulary import Vocabulary

# A script is known if it has this share of the pieces, or this many. T5 has 80 Cyrillic ones.
_SHARE_OF_A_SCRIPT, _PIECES_OF_A_SCRIPT = 0.01, 200
_COMMON = 300  # Ranks.
_WORDS_REMEMBERED = 50_000
_BYTES = 256  # Their pieces come before those that were learned.
_FAR_COMMONER = 4  # Times the rank. "Tom" is, beside the "tom" of "tomorrow".
_WORD = regex.compile(r"[\p{L}\p{M}]++(?:['’][\p{L}\p{M}]++)*+")
_ENDING = regex.compile(r"['’].*")


class Familiarity:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.ids = functools.lru_cache(_WORDS_REMEMBERED)(self._ids)
        self.lacks = functools.lru_cache(_WORDS_REMEMBERED)(self._lacks)

    def pieces(self, word: str) -> int:
        return len(self.ids(word))

    def is_common(self, word: str) -> bool:
        """Whether this is a word like "the" or "is"."""
        return self.pieces(word) == 1 and self.ids(word)[0] < _BYTES + _COMMON

    def is_foreign(self, word: str) -> bool:
        """Whether the model cannot read this word: it is in another script, or a name with a
        letter that the model never saw.
        """
        letters = [letter for letter in word if not letter.isascii() and letter.isalpha()]
        if any(_script(letter) not in self._scripts for letter in letters):
            return True
        return word[0].isupper() and any(
            self.lacks(letter) and (not word.isupper() or self.lacks(letter.lower()))
            for letter in letters
        )

    def usual_case(self, text: str) -> str:
        """`text` with each word in the case that the model knows best."""
        return _WORD.sub(lambda word: self._usual_case(word[0]), text)

    def with_its_capital(self, rest: str) -> str:
        """The word that `rest` is the end of, if its first letter is a capital that the model knows
        only as a small letter. T5 writes "öffnen", but of "Öffnen" only "ffnen".
        """
        costs = sorted((self.pieces(letter + rest), letter) for letter in self._only_small)
        is_clear = costs and all(costs[0][0] < cost for cost, _ in costs[1:2])
        return costs[0][1].upper() + rest if is_clear and costs[0][0] <= self.pieces(rest) else ""

    def _usual_case(self, word: str) -> str:
        stem = _ENDING.sub("", word)
        lower, title, upper = (
            self.ids(form) for form in (stem.lower(), stem.title(), stem.upper())
        )
        form = stem.lower()
        if not (lower and title):  # The vocabulary drops these letters.
            return word
        # A capital needs good evidence, since any word may begin a sentence.
        ranks = title[0] - _BYTES, lower[0] - _BYTES
        is_far_commoner = len(title) == 1 and ranks[0] * _FAR_COMMONER < ranks[1]
        if len(title) < len(lower) or is_far_commoner or (len(stem) == 1 and title < lower):
            form = stem.title()
        if len(upper) < min(len(lower), len(title)):
            form = stem.upper()
        return form + word[len(stem) :].lower()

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

    @functools.cached_property
    def _scripts(self) -> set[str]:
        endings = collections.Counter(piece[-1] for piece in self._vocabulary.side_pieces())
        counts: collections.Counter[str] = collections.Counter()
        for letter, count in endings.items():
            counts[_script(letter)] += count * letter.isalpha()
        least = min(_PIECES_OF_A_SCRIPT, _SHARE_OF_A_SCRIPT * counts.total())
        # "º" and the apostrophe "ʼ" belong to no script of their own.
        return {"LATIN", "MODIFIER", *(script for script in counts if counts[script] >= least)}


def _script(letter: str) -> str:
    name = unicodedata.name(unicodedata.normalize("NFKC", letter)[0], "?")
    return name.replace("-", " ").replace("IDEOGRAPHIC", "CJK").split()[0]
