"""Whether a translation has the numbers of its source, in any of the ways that are common.

Each number is read as the set of values that it can have. Two numbers match if they share a value.
"""

import dataclasses
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

import regex

from tf_transformer.application.protection import locales
from tf_transformer.application.protection.locales import Locale
from tf_transformer.stored.model_directory import Languages
from tf_transformer.text.scripts import folded

_FRACTION, _POWER = "[¼-¾⅐-⅞]", "[⁰¹²³⁴-⁹⁻]"
_DIGITS = rf"""
    (?: \d{{1,3}} (?:[\s،]\d{{3}}(?!\d))++ | (?<![^\s(\p{{Sc}}])\.\d++ | \d++ )
    (?:[.,:'’٫٬．：]\d++)*+ (?: \ ?{_FRACTION} | {_POWER}++ )? | {_FRACTION}
"""
_NUMBER = regex.compile(rf"(?P<minus>(?<![^\s(])[\-−–]\p{{Sc}}?)?(?P<digits>{_DIGITS})", regex.X)
# What one stand-in replaces: a number with its sign, a date, or a code such as "AB-4471".
PATTERN = regex.compile(
    rf"""
    (?<![A-Za-z\d]) (?:[A-Z]{{1,16}}+-|[A-Za-z]{{1,16}}+) \d [A-Za-z\d]*+ (?:[\-./][A-Z\d]++)*+
  | (?:(?<![^\s(])[\-−+])? [\p{{Sc}}\#]? (?:{_DIGITS}) (?:[/\-–](?:{_DIGITS}))*+ [%‰\p{{Sc}}]?
    """,
    regex.X,
)
ANY_DIGIT = re.compile(rf"\d|{_FRACTION}")
_SIGNS = str.maketrans("٫٬،．：’", ".,,.:'")
_THREES = re.compile(r"(?<![\d.,])[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3}){0,4}(?![.,]?\d)")
_GROUPED = re.compile(r"(\d{1,3}([.,'\s])(?:\d{2,3}\2)*\d{3})(?:(?!\2)[.,](\d+))?")
_PM = regex.compile(r"\s?(?<![a-z])p\.?\s?m\b")
_COUNTS_ONE = regex.compile(r"(?<!\d)1[.\-]?\s?\p{L}|\p{Sc}1")
_LAST_WORD = regex.compile(r"\w++(?=\p{P}|$)")
_UP_TO = regex.compile(r"\s?(?:[\-–~〜]|\p{L}{1,5})\s?\p{Sc}?")
_REACH = 40  # Characters beside a number in which its scale words are looked for.


@dataclasses.dataclass(eq=False)
class _Reading:
    text: str
    values: set[Decimal]
    parts: list["_Reading"]  # Of what may be a time or a date, such as "5.30".


def compare(source: str, translation: str, languages: Languages) -> tuple[list[str], list[str]]:
    """The source's numbers that the translation lacks, and those that it has without reason."""
    ours, theirs = locales.of(languages.source), locales.of(languages.target)
    wanted = _read(source, ours, folded(translation), theirs)
    lost, added = _unmatched(wanted, _read(translation, theirs, folded(source)))
    parts = ([part for one in side for part in one.parts or [one]] for side in (lost, added))
    lost, added = _unmatched(*parts)

    def surplus(number: _Reading) -> list[int]:
        """How many more words for it the translation has than the source."""
        # The "ein" of "ein Hund" is no word for the 1 of "room 1", which counts nothing.
        is_label = number in lost and number.values == {1} and not _COUNTS_ONE.search(source)
        text = " ".join(_LAST_WORD.findall(translation)) if is_label else translation
        return [
            theirs.count(v, text) - ours.count(v, source) * (not is_label) for v in number.values
        ]

    return (
        [one.text for one in lost if max(surplus(one), default=0) <= 0],
        [one.text for one in added if one.text != "00" and min(surplus(one), default=0) >= 0],
    )


def within(text: str) -> list[str]:
    """The numbers in `text`, as `compare` gives them."""
    return [match["digits"] for match in _NUMBER.finditer(text)]


def localized(text: str, languages: Languages) -> str:
    """`text` as it is, unless its "3.141" or "1,500" would be misread in the target language."""
    if not _THREES.search(text):
        return text
    ours, theirs = locales.of(languages.source), locales.of(languages.target)
    if None in (ours.decimal_sign, theirs.decimal_sign) or ours.decimal_sign == theirs.decimal_sign:
        return text
    return _THREES.sub(lambda number: theirs.format(*_values(number[0], ours)), text)


def _unmatched(ours: list[_Reading], theirs: list[_Reading]) -> tuple[list[_Reading], ...]:
    left, others = [], list(theirs)
    for one in sorted(ours, key=lambda one: len(one.values)):
        if partners := [other for other in others if one.values & other.values]:
            others.remove(min(partners, key=lambda other: len(other.values)))
        else:
            left.append(one)
    return left, others


def _read(text: str, locale: Locale, other: str, others: Locale | None = None) -> list[_Reading]:
    """With `others`, a minus sign or "p.m." has to show in the `other` text's value or words."""
    readings: list[_Reading] = []
    is_late = bool(locale.late.search(folded(text)))
    last_scale, last_end = 1, 0
    for match in _NUMBER.finditer(text):
        digits, before = match["digits"].translate(_SIGNS), folded(text[last_end : match.start()])
        after = folded(text[match.end() : match.end() + _REACH])
        plain = _values(digits, locale)
        scale, is_sure = _scale(before, after, locale)
        values = {value * scale for value in plain} | (set() if is_sure else plain)
        values |= _abridged(plain, before, after)
        number = _Reading(match["digits"], values, _parts(digits, match["digits"], plain))
        if is_late or (":" in digits and not _PM.search(other)):
            _add_afternoon(
                number, bool(others and _PM.match(after) and not others.late.search(other))
            )
        if match["minus"]:
            must_show = others and not others.minus.search(other)
            number.values = {-value for value in values} | (set() if must_show else values)
        if readings and scale > last_scale == 1 and _UP_TO.fullmatch(before):  # "3 to 5 million"
            readings[-1].values |= {value * scale for value in readings[-1].values}
        if scale < last_scale and not locale.scale.sub("", before).strip():  # "1億2000万"
            readings[-1].values = {a + b for a in readings[-1].values for b in number.values}
        else:
            readings.append(number)
        last_scale, last_end = scale, match.end()
    return readings


def _add_afternoon(number: _Reading, must_show: bool) -> None:
    """An hour up to 12 may be on a 24-hour clock in the other text, or has to be."""
    hour = number.parts[0] if number.parts else number
    later = {value % 12 + 12 for value in hour.values if 0 < value <= 12}
    if later and must_show:
        number.values, hour.values = set(), set()
    hour.values |= later


def _values(digits: str, locale: Locale) -> set[Decimal]:
    if fraction := re.search(f"{_FRACTION}$", digits):
        wholes = _values(digits[:-1].strip() or "0", locale)
        return {whole + Decimal(f"{unicodedata.numeric(fraction[0]):.3}") for whole in wholes}
    if power := re.search(f"{_POWER}+$", digits):
        exponent = unicodedata.normalize("NFKC", power[0][:2]).replace("−", "-")
        bases = _values(digits[: power.start()], locale)
        return {base ** int(exponent) for base in bases if base and exponent.lstrip("-").isdigit()}
    values = set()
    grouped = _GROUPED.fullmatch(digits)
    is_ambiguous = re.fullmatch(r"\d+[.,]\d{3}", digits)  # A thousand, or one?
    if grouped and int(digits[0]) and not (is_ambiguous and grouped[2] == locale.decimal_sign):
        values.add(Decimal(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"))
    if re.fullmatch(r"\d*[.,]?\d+", digits) and not (values and locale.decimal_sign):
        values.add(Decimal(digits.replace(",", ".")))
    return values


def _parts(digits: str, text: str, values: set[Decimal]) -> list[_Reading]:
    """The numbers in a time, a date, a version or a list. A full hour needs no minutes."""
    if values and not re.fullmatch(r"\d\d?\.\d\d", digits):
        return []
    groups = re.findall(r"\d+", re.sub(r"[.:]00$", "", digits))
    return [_Reading(text, {Decimal(group)}, []) for group in groups]


def _scale(before: str, after: str, locale: Locale) -> tuple[int, bool]:
    """The product of the scale words beside a number, and whether they can only be that.

    "5 m" may be metres, and "5千米" kilometres.
    """
    text = "".join(before.split()[-1:]) if locale.scale_first else after.lstrip(" -")
    scale, letters = 1, 0
    while word := locale.scale.match(text):
        scale *= locale.scales[locale.scale_words[word.lastindex - 1]]
        letters += len(word[0]) if word[0].islower() else 3
        text = text[word.end() :].lstrip()
    return scale, scale > 1000 and letters > 2


def _abridged(values: set[Decimal], before: str, after: str) -> set[Decimal]:
    """What else "3bn", "the 1990s" and the 18 of "2017-18" stand for."""

    def others(value: Decimal) -> Iterator[Decimal]:
        if re.match(r"[kmbt][a-z]?\b", after):
            yield from (value * 1000**power for power in range(1, 5))
        if 1900 <= value < 2100 and value % 10 == 0 and after.lstrip("'’-")[:1].isalpha():
            yield value % 100
        if value < 100 and before in ("-", "–", "/"):
            yield from (value + 1900, value + 2000)

    return {other for value in values for other in others(value)}
