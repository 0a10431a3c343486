"""Whether a translation has the amounts of its source, in any of the ways that are common.

Each number is read as the set of values that it can have. Two numbers match if they share a value,
and do not have different currencies or units.
"""

import dataclasses
import re
import unicodedata
from decimal import Decimal

import regex

from tf_transformer.application.protection import locales, units
from tf_transformer.application.protection.locales import Locale
from tf_transformer.stored.model_directory import Languages
from tf_transformer.text.scripts import folded

_FRACTION, _POWER = "[¼-¾⅐-⅞]", "[⁰¹²³⁴-⁹⁻]"
_DIGITS = rf"""
    (?: \d{{1,3}} (?:[\s،]\d{{3}}(?!\d))++ | (?<![^\s(\p{{Sc}}])\.\d++ | \d++ )
    (?:[.,:'’٫٬．：]\d++)*+ (?: \ ?{_FRACTION} | {_POWER}++ )? | {_FRACTION}
"""
_NUMBER = regex.compile(rf"(?P<minus>(?<![^\s(])[\-−–]\p{{Sc}}?)?(?P<digits>{_DIGITS})", regex.X)
# Letters and digits that are one name: "AB-4471", "7GH4K2" or "12345-BLUE", but not "5kg".
CODE = regex.compile(
    r"""(?<![A-Za-z\d]) (?: (?:[A-Z]{1,16}+-|[A-Za-z]{1,16}+) \d | \d{1,16}+ [A-Z]{1,16}+ \d
                          | \d{3,16}+ -[A-Z]{1,16}+ (?![a-z]) )
    [A-Za-z\d]*+ (?:[\-./][A-Z\d]++(?![a-z]))*+ """,
    regex.X,
)
# What one stand-in replaces: a code, a number with its sign, or a date.
PATTERN = regex.compile(
    rf"""
    {CODE.pattern}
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
_ABBREVIATED = {"k": 10**3, "m": 10**6, "mn": 10**6, "b": 10**9, "bn": 10**9, "tn": 10**12}
_BEFORE_A_YEAR = regex.compile(r"(?r)(?:\d{4}|\d\d?[\-/]\d\d?)[\-–/]")  # "2017-18", "14/6/24".
_SIGN = regex.compile(r"(?r)(?<!\d\s?)(\p{Sc})\s?")
_REACH = 40  # Characters beside a number in which its scale words are looked for.


@dataclasses.dataclass(eq=False)
class _Reading:
    text: str
    values: set[Decimal]
    parts: list["_Reading"]  # Of what may be a time or a date, such as "5.30".
    unit: str = ""

    def matches(self, other: "_Reading") -> bool:
        return bool(self.values & other.values) and len({self.unit, other.unit} - {""}) < 2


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
        if partners := [other for other in others if one.matches(other)]:
            others.remove(min(partners, key=lambda other: len(other.values)))
        else:
            left.append(one)
    return left, others


def _read(text: str, locale: Locale, other: str, others: Locale | None = None) -> list[_Reading]:
    """With `others`, a minus sign, a unit or "p.m." has to show in the `other` text."""
    readings: list[_Reading] = []
    is_late = bool(locale.late.search(folded(text)))
    last_scale, last_end = 1, 0
    codes = [code.span() for code in CODE.finditer(text)]
    for match in _NUMBER.finditer(text):
        digits, before = match["digits"].translate(_SIGNS), folded(text[last_end : match.start()])
        is_code = any(start <= match.start("digits") < end for start, end in codes)
        after = "" if is_code else folded(text[match.end() : match.end() + _REACH])
        plain, sign = _values(digits, locale), _SIGN.match(text, 0, match.start("digits"))
        scale, is_sure, rest = _scale(before, after, locale, is_money=bool(sign))
        values = {value * scale for value in plain} | (set() if is_sure else plain)
        values |= _years(plain, text[: match.start()], digits, after)
        name, unit = units.of(locale).at_start(sign[1] if sign else rest)
        shown = f"{name}{match['digits']}" if sign else f"{match['digits']} {name}".strip()
        # The unit of "7 heures" may rightly go, and scripts without case shorten names freely.
        is_plain = unit and locale.has_case and (sign or len(name) > 1) and "duration" not in unit
        if others and others.has_case and is_plain and not units.of(others).is_in(other, unit):
            readings.append(_Reading(shown, set(), []))
            continue
        parts = [_Reading(shown, {part}, [], unit) for part in _parts(digits, plain)]
        number = _Reading(shown, values, parts, unit)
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


def _parts(digits: str, values: set[Decimal]) -> list[Decimal]:
    """The numbers in a time, a date, a version or a list. A full hour needs no minutes."""
    if values and not re.fullmatch(r"\d\d?\.\d\d", digits):
        return []
    return [*map(Decimal, re.findall(r"\d+", re.sub(r"[.:]00$", "", digits)))]


def _scale(before: str, after: str, locale: Locale, is_money: bool) -> tuple[int, bool, str]:
    """The product of the scale words beside a number, whether it is sure, and the text after them.

    "5 m" may be metres, and "5千米" kilometres.
    """
    if (short := re.match(r"[a-z]+\b", after)) and short[0] in _ABBREVIATED:
        return _ABBREVIATED[short[0]], is_money or len(short[0]) > 1, after
    text = after = after.lstrip(" -")
    if locale.scale_first:
        text = "".join(before.split()[-1:])
    scale, letters = 1, 0
    while word := locale.scale.match(text):
        scale *= locale.scales[locale.scale_words[word.lastindex - 1]]
        letters += len(word[0]) if word[0].islower() else 3
        text = text[word.end() :].lstrip(". ")
    is_sure = scale > 1000 and letters > 2
    return scale, is_sure, text if letters > 2 and not locale.scale_first else after


def _years(values: set[Decimal], before: str, digits: str, after: str) -> set[Decimal]:
    """What else "the 1990s" and the 18 of "2017-18" stand for."""
    if len(digits) == 2 and _BEFORE_A_YEAR.match(before):
        return {value + century for value in values for century in (1900, 2000)}
    is_decade = re.fullmatch(r"(19|20)\d0", digits) and after.lstrip("'’-")[:1].isalpha()
    return {value % 100 for value in values if is_decade}
