"""Terms whose translation the user has chosen."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import regex

from tf_transformer.application.protection import inflection
from tf_transformer.application.protection.spans import Term
from tf_transformer.errors import UserError
from tf_transformer.files import PathLike
from tf_transformer.stored.model_directory import Languages
from tf_transformer.text import languages
from tf_transformer.text.lines import clean
from tf_transformer.text.scripts import SPACED_LETTER, folded, without_invisible
from tf_transformer.text.sentences import WORD

_TOKEN = regex.compile(rf"[{SPACED_LETTER}--\p{{Hangul}}]++|\p{{Hangul}}++|\S\p{{M}}*+", regex.V1)
# Japanese changes script between words, so "京都" in "東京都" is the middle of one.
_WITHIN_A_WORD = regex.compile(r"\p{Han}{2}|[\p{Katakana}ー]{2}")
_HANGUL = regex.compile(r"\p{Hangul}")
_KEY_LETTERS = 3


class _Entry(NamedTuple):
    words: list[str]
    target: str | None  # None for a term that stays as it is.


class Glossary:
    """Finds terms as whole words, also inflected. It never changes, so threads may share it.

    A term in small letters matches in any case. One with a capital matches as it is written, and in
    text that is all in capitals, so that `Apple` is no `apple`. Of equal terms the first counts.
    """

    def __init__(self, pairs: Iterable[Sequence[str]]) -> None:
        self._entries: dict[tuple[str, ...], list[_Entry]] = {}  # By how each word begins.
        self._lengths: set[int] = set()
        for pair in pairs:
            is_pair = isinstance(pair, tuple | list) and len(pair) == 2
            if not is_pair or not all(isinstance(side, str) for side in pair):
                raise UserError(f"A glossary's entry must be two strings, not {pair!r:.100}.")
            source, target = (clean(without_invisible(side)) for side in pair)
            if source and target:
                words = _TOKEN.findall(source.replace("’", "'"))
                entry = _Entry(words, None if source == target else target)
                self._entries.setdefault(tuple(map(_key, words)), []).append(entry)
                self._lengths.add(len(words))

    @classmethod
    def load(cls, terms: "Terms", direction: Languages) -> "Glossary":
        """From a file, a dict or pairs. A `Glossary` is given back as it is."""
        if isinstance(terms, Glossary):
            return terms
        if isinstance(terms, Mapping):
            return cls(terms.items())
        if not isinstance(terms, str | os.PathLike):
            if not isinstance(terms, Iterable):
                raise UserError(f"glossary must be a file, a dict or pairs, not {terms!r:.100}.")
            return cls(terms)
        from tf_transformer.corpus import Corpus

        try:
            glossary = cls(Corpus.load(terms, *direction))
        except UserError as error:
            if "--encoding" not in str(error):  # That flag is for the text, not for its glossary.
                raise
            raise UserError(f"Save the glossary {terms} as UTF-8 (in Excel: CSV UTF-8).") from None
        if not len(glossary):
            raise UserError(f"The glossary {terms} holds no term with its translation.")
        return glossary

    def __len__(self) -> int:
        return sum(map(len, self._entries.values()))

    def find(self, text: str, language: str | None = None) -> list[tuple[int, int, Term]]:
        """The terms of `text` in order, each with its start and end. The longest go first."""
        taken, found = bytearray(len(text)), []
        is_japanese = language and languages.base(language) == "ja"
        matches = sorted(self._matches(text, language), key=lambda one: one[0] - one[1])
        for start, end, term in matches:
            if is_japanese and start and _WITHIN_A_WORD.match(text, start - 1):
                continue
            if not any(taken[start:end]):
                taken[start:end] = b"\1" * (end - start)
                found.append((start, end, term))
        return sorted(found, key=lambda one: one[0])

    def _matches(self, text: str, language: str | None) -> Iterator[tuple[int, int, Term]]:
        tokens = list(_TOKEN.finditer(text.replace("’", "'")))
        keys, in_capitals = [_key(token[0]) for token in tokens], text.isupper()

        def distance(word: str, term: str) -> int:
            """0 for the word as it is written, 1 in another case, 2 inflected, and else 3."""
            capitals = zip(word, term, strict=False)
            is_as_written = all(one.isupper() == other.isupper() for one, other in capitals)
            if term != term.lower() and not in_capitals and not is_as_written:
                return 3
            if word.lower() == term.lower():
                return int(word != term)
            is_near = len(word) <= len(term) + inflection.LONGEST_ENDING
            return 3 - (is_near and inflection.is_form_of(word.lower(), term.lower(), language))

        for length in self._lengths:
            for first in range(len(tokens) - length + 1):
                entries = self._entries.get(tuple(keys[first : first + length]), ())
                words = [token[0] for token in tokens[first : first + length]] if entries else []
                ranked = [(max(map(distance, words, entry.words)), entry) for entry in entries]
                worst, entry = min(ranked, key=lambda one: one[0], default=(3, None))
                if entry and worst < 3:
                    start, end = tokens[first].start(), tokens[first + length - 1].end()
                    if _HANGUL.match(words[-1]):  # What follows is a particle, and stays.
                        worst, end = 0, end - len(words[-1]) + len(entry.words[-1])
                    source = text[start:end]
                    is_name = source.istitle() and worst > (not start)
                    yield (
                        start,
                        end,
                        Term(entry.target or source, WORD, source, worst == 2, is_name),
                    )


def _key(word: str) -> str:
    """The beginning that a word shares with its inflected forms."""
    return folded(word[0] if _HANGUL.match(word) else word)[:_KEY_LETTERS]


Terms = PathLike | Mapping[str, str] | Iterable[Sequence[str]] | Glossary
