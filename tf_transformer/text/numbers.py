"""Numbers, times, dates, amounts and codes, and the forms in which a translation may have them."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator

import regex

from tf_transformer.text.spans import LETTER

_CODE_PART = r"(?: [A-Z]{1,16}+(?![a-z]) | [A-Za-z]{0,16}+\d[A-Za-z0-9]*+ )"
_TIME_OF_DAY = r"\ ?(?:[ap]\.m\.(?!\s*+$)|[ap]\.m|[ap]m|[AP]M)(?!\w)"
_UNIT = r"(?:km/h|[kcmµμn]m|[kmµμ]g|[mcd]l|mph|[kMG](?:Hz|Wh?)|[kKMGT]i?B|px|ms)[²³]?"
# A code has letters that are no word or ending: "A320" and "AB-4471", but not "3rd" or "mid-1990s".
PATTERN = regex.compile(
    rf"""
    (?P<code> (?<!{LETTER}) (?!\d\d?[AP]M\b) (?:[A-Z]{{1,16}}+-|\d{{1,16}}+-(?=[A-Z]++\d)){{0,4}}
        (?: [A-Za-z]{{1,16}}+\d | \d{{1,16}}+(?:[a-z]{{0,4}}+[A-Z]|[a-z]{{1,4}}+\d)
          | (?<=[A-Z]-)\d )
        [A-Za-z\d]*+ (?:[\-./]{_CODE_PART})*+ )
  | (?: (?<![^\s(])[\-−+] )? [\p{{Sc}}\#]?
    (?: \d{{1,3}} (?:\s\d{{3}}(?!\d))++ | \d++ ) (?: [.,:'’/\-–]\d++ )*+
    (?: \s?[%‰] | \s?\p{{Sc}}(?!\d) | \s?°[CF]? | \s?{_UNIT}(?![\w'’]) | {_TIME_OF_DAY} )?
    """,
    regex.VERBOSE | regex.V1,
)
UNITS = re.compile(r"[^\W\d_]+[²³]?|[^\w\s.,:'’/\-–−]")
DATE = re.compile(r"(?:1[5-9]|20)\d\d|\d{1,4}([./-])\d\d?\1\d{1,4}")  # Or a year.

_GROUP = re.compile(r"(\D?)(\d+)")
_THOUSANDS = r"[.,'’\s]?"
_MIXED = re.compile(r",\d{3}\.\d|\.\d{3},\d")
_UNMIXED = re.compile(r"([.,])\d{3}\1\d+\D*$")
_OTHER_DIGIT = re.compile(r"(?![0-9])\d")

# How the cardinals and ordinals from zero to twelve begin. Elsewhere digits have to stay digits.
_SMALL_NUMBERS = {
    "en": "zero one|first|once two|second|twice three|third four five|fifth six seven eight "
    "nine|ninth ten eleven twelve|twelfth",
    "de": "null ein|erst zwei|beide drei|dritt vier fünf sechs sieben|sieb acht neun zehn "
    "elf zwölf",
    "fr": "zéro un|premi deux|second trois quatre|quatr cinq six sept huit neuf|neuv dix onz douz",
    "es": "cero un|primer dos|segund tres|tercer cuatro|cuart cinco|quint seis|sext siete|séptim "
    "ocho|octav nueve|noven diez|décim once doce",
    "it": "zero un|prim due|second tre|terz quattro|quart cinque|quint sei|sest "
    "sette|sett otto|ott nove|non dieci|decim undic dodic",
    "pt": "zero um|primeir dois|duas|segund três|terceir quatro|quart cinco|quint seis|sext "
    "sete|sétim oito|oitav nove|non dez|décim onze doze",
    "nl": "nul [eé][eé]n|eerst twee drie|derde vier vijf zes zeven acht negen tien elf twaalf",
    "ro": "zero un|prim doi|două trei patru cinci [șş]ase [șş]apte opt nouă zece unsprezece "
    "do(?:i|uă)sprezece",
}
_ENDING = r"(?:[aeos]|[ao]s|e[mnrs]?|s?te[mnrs]?|t?h|de|i?ème|er|ère|imo|ima|mal|fach\w*)?"


def copies(number: str, text: str, *, exact: bool = False) -> Iterator[tuple[int, int]]:
    """Where `text` has the digits of `number`, with any language's separators unless `exact`."""
    if not text.isascii():
        text = _in_ascii(text)
    for match in _forms(number, exact).finditer(text):
        # "1,275,50" has lost the difference between its thousands and its cents.
        if not (_MIXED.search(number) and _UNMIXED.search(match[0])):
            yield match.span()


def spelled(number: str, text: str, language: str | None) -> Iterator[tuple[int, int]]:
    """Where `text` has a small `number` as a word. With no `language`, in any that is known."""
    groups = _GROUP.findall(number)
    if len(groups) == 1 and len(groups[0][1]) < 3 and number[0] not in "-−":
        value = int(groups[0][1])
        tables = [words for code, words in _SMALL_NUMBERS.items() if language in (code, None)]
        if stems := [stem for words in tables for stem in words.split()[value : value + 1]]:
            for match in re.finditer(rf"(?i)\b(?:{'|'.join(stems)}){_ENDING}\b", text):
                yield match.span()


def as_words(language: str | None, values: Iterable[int] = (5, 10, 3)) -> dict[str, str]:
    """Small numbers, by their words in this language, as far as it has one word for each."""
    stems = _SMALL_NUMBERS.get(language or "", "").split()
    words = {stems[value].partition("|")[0]: str(value) for value in values if stems}
    return {word: value for word, value in words.items() if word.isalpha()}


def _in_ascii(text: str) -> str:
    return _OTHER_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0])), text)


@functools.lru_cache(4096)
def _forms(number: str, exact: bool) -> re.Pattern[str]:
    pattern = r"(?:[-−–]|(?i:minus) )\D?" if number[0] in "-−" else r"(?<!\d)(?<!\d[.,:])"
    for index, (separator, digits) in enumerate(_GROUP.findall(_in_ascii(number))):
        if not index:
            threes = [digits[max(0, end - 3) : end] for end in range(len(digits), 0, -3)]
            pattern += digits if exact else _THOUSANDS.join(threes[::-1])
        elif separator in "-–/":  # A range may get a word: "10 bis 15".
            pattern += rf"(?:\.? ?[-–] ?|[/.:]|\.? [^\W\d]{{1,4}} ){digits}"
        elif len(digits) == 3:
            pattern += _THOUSANDS + digits
        else:
            pattern += rf"(?:[.,:'’٫]| ?h ?){digits}"
    before, *_, after = map(re.escape, re.split(r"\d+", number))
    return re.compile(rf"(?:{before})?{pattern}(?![.,:]?\d)(?:{after}(?!\w))?")
