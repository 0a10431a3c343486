"""How a language writes numbers, from Unicode's CLDR through Babel and `unicode-rbnf`.

All words here are `folded`. Nothing is loaded until a number needs it.
"""

import contextlib
import functools
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import regex

from tf_transformer.text import languages
from tf_transformer.text.scripts import folded, without_invisible

_ALSO = {"en": "en_IN", "zh": "zh_Hant"}  # Their lakh and 萬 are met in the language at large.
_LATE = ("pm", "afternoon", "evening", "night")
_LARGEST_SPELLED = 10**13
_NOTHING = "(?!)"


@functools.lru_cache(64)
def of(language: str | None) -> "Locale":
    return Locale(language)


class Locale:
    """A language that is unknown, to us or to CLDR, has English words and no `decimal_sign`."""

    def __init__(self, language: str | None) -> None:
        import babel

        self._base = languages.base(language) if language else ""
        self.cldr: list[Any] = []
        for code in (languages.tag(language or "").replace("-", "_"), self._base):
            try:
                self.cldr.append(babel.Locale.parse(code))
                break
            except (babel.UnknownLocaleError, ValueError):
                continue
        self.decimal_sign = self.cldr[0].number_symbols["latn"]["decimal"] if self.cldr else None
        if not self.cldr:
            self._base, self.cldr = "en", [babel.Locale("en")]
        self.cldr += [babel.Locale.parse(_ALSO[self._base])] if self._base in _ALSO else []
        self.sign_first = self.cldr[0].percent_formats[None].pattern.startswith("%")
        self.has_case = folded(self.cldr[0].currencies.get("EUR", "")).islower()
        self.words_for = functools.lru_cache(4096)(self._words_for)

    def format(self, value: Decimal) -> str:
        from babel.numbers import format_decimal

        return format_decimal(value, locale=self.cldr[0], decimal_quantization=False)

    def count(self, value: Decimal, text: str) -> int:
        """How often `text` has `value` as a word: a cardinal, an ordinal or a month."""
        if value != value.to_integral_value() or abs(value) > _LARGEST_SPELLED:
            return 0
        return sum(bool(word["it"]) for word in self.words_for(int(value)).finditer(folded(text)))

    @functools.cached_property
    def scales(self) -> dict[str, int]:
        """Words and abbreviations that multiply a number, such as "million", "Mio" and "万"."""
        ones = self._spelled(1)
        scales = {  # The patterns for large numbers have no need for "hundred", or for "千".
            word.removeprefix(one).strip(): size
            for size in (100, 1000)
            for word in self._spelled(size) - ones
            for one in ones
        }
        for size, pattern in self._compact:
            if word := folded(regex.sub(r"[0'.]|;.*", "", pattern)).strip():
                scales[word] = size // 10 ** pattern.partition(";")[0].replace("0", "", 1).count(
                    "0"
                )
        return {word: size for word, size in scales.items() if word and word not in ones}

    @functools.cached_property
    def scale_first(self) -> bool:
        """Whether a scale word comes before its number, as in Swahili."""
        return sum(one[0].isalpha() for _, one in self._compact) > len(self._compact) / 3

    @functools.cached_property
    def scale(self) -> regex.Pattern:
        """Matches one of `scales`, in a group whose number is its place among them."""
        return regex.compile("|".join(f"({_inflected(word)})" for word in self.scale_words))

    @functools.cached_property
    def scale_words(self) -> list[str]:
        return sorted(self.scales, key=len, reverse=True)

    @functools.cached_property
    def late(self) -> regex.Pattern:
        """Matches a word for a time of day after noon."""
        tables = (table for use in self.cldr[0].day_periods.values() for table in use.values())
        words = {word for one in tables for name, word in one.items() if name.startswith(_LATE)}
        long = {folded(word) for word in words if len(word) > 1}
        return regex.compile(rf"(?<![a-z])p\.?\s?m\b|{any_of(long)}")

    @functools.cached_property
    def minus(self) -> regex.Pattern:
        """Matches the word for a minus sign."""
        signs = (word.removesuffix(one) for word in self._spelled(-1) for one in self._spelled(1))
        return regex.compile(any_of({sign.strip() for sign in signs} - {""}))

    def _words_for(self, value: int) -> regex.Pattern:
        words = self._spelled(value) | {word for word, size in self.scales.items() if size == value}
        months = (table for use in self.cldr[0].months.values() for table in use.values())
        words |= {folded(table[value]).rstrip(".") for table in months if value in table}
        words = {word for word in words if regex.fullmatch(r"\D{2,}|\p{Lo}", word)}
        if value == 1 and self._base == "en":  # Other languages' articles are their words for 1.
            words |= {"a", "an"}
        # "Sixteen" and "sixty" are tried first, so that neither passes for "six".
        longer = (self._spelled(other) for other in (value + 10, value * 10, value * 100))
        others = set().union(*longer) - words if 0 < value < 10 else ()
        return regex.compile(f"{any_of(others)}|(?P<it>{any_of(words)})")

    def _spelled(self, value: int) -> set[str]:
        """In every gender and case that CLDR has."""
        from unicode_rbnf.engine import RbnfError

        words = set()
        for speller, name in self._rule_sets:
            with contextlib.suppress(RbnfError):  # Not every set has every number.
                word = speller.format_number(value, ruleset_names=[name]).text
                words.add(folded(without_invisible(word)))
        return words

    @functools.cached_property
    def _rule_sets(self) -> list[tuple[Any, str]]:
        from unicode_rbnf import RbnfEngine

        codes = {self._base.replace("nb", "no"), _ALSO.get(self._base, "")}
        spellers = map(RbnfEngine.for_language, codes & {*RbnfEngine.get_supported_languages()})
        return [
            (speller, name)
            for speller in spellers
            for name, rules in speller.rulesets.items()
            if name.startswith("spellout") and not rules.is_private
        ]

    @functools.cached_property
    def _compact(self) -> list[tuple[int, str]]:
        """CLDR's patterns for large numbers, such as "000万" for a million."""
        widths = (width for one in self.cldr for width in one.compact_decimal_formats.values())
        tables = (table for width in widths for table in width.values())
        return [(int(size), one.pattern) for table in tables for size, one in table.items()]


def any_of(words: Iterable[str]) -> str:
    """A pattern. Scripts without case attach articles and prepositions to the front of a word."""
    longest_first = sorted(words, key=len, reverse=True)
    patterns = (r"(?<!\p{Ll})" * word.islower() + _inflected(word) for word in longest_first)
    return "|".join(patterns) or _NOTHING


def _inflected(word: str) -> str:
    """A pattern. A long word may change its last letter, and a short one has to stand alone."""
    stem = word[:-1] if len(word) > 6 and word.islower() else word
    pattern = r"[\s\-]?".join(map(regex.escape, regex.split(r"[\s\-]+", stem)))
    return pattern + (r"(?!\p{Ll})" if len(word) < 4 and word.islower() else r"\p{Ll}*")
