"""The currency or unit of an amount, by the names that CLDR has for it."""

import functools

import regex

from tf_transformer.application.protection import locales
from tf_transformer.text.scripts import folded

# The word for a currency is the one that its name shares with another country's.
_CURRENCIES = {"$": "USD CAD", "€": "EUR EUR", "£": "GBP EGP", "₹": "INR PKR", "¥": "JPY CNY"}
_UNITS = """length-kilometer length-meter length-centimeter length-millimeter length-mile
    length-yard length-foot length-inch mass-kilogram mass-gram mass-milligram mass-pound
    volume-liter volume-milliliter volume-gallon digital-kilobyte digital-megabyte digital-gigabyte
    digital-terabyte temperature-celsius temperature-fahrenheit concentr-percent duration-second
    duration-minute duration-hour duration-day duration-week duration-month duration-year"""
_ALSO = {"per cent": "concentr-percent", "kilo": "mass-kilogram", "metre": "length-meter"}
_ALSO |= {"kilometre": "length-kilometer", "litre": "volume-liter", "yen": "¥", "yuan": "¥"}
_ALSO |= {"chf": "chf", "franc": "chf", "franken": "chf"}
_WORDS_TOO = {"", "in", "to", "s", "d", "j", "г"}  # As in "5 in all", "1990s" and "2005 г."


@functools.lru_cache(64)
def of(locale: locales.Locale) -> "Units":
    return Units(locale)


class Units:
    """A language's and the English ones, `folded`. All dollars count as one, as do all pounds."""

    def __init__(self, locale: locales.Locale) -> None:
        from babel.units import format_unit

        self._units = _ALSO | {sign: sign for sign in _CURRENCIES}
        for cldr in (locales.of("en").cldr[0], locale.cldr[0]):
            for sign, codes in _CURRENCIES.items():
                names = [folded(cldr.currencies.get(code, code)) for code in codes.split()]
                shared = set.intersection(*({*regex.findall(r"\w{3,}", one)} for one in names))
                self._units |= dict.fromkeys([*names, *shared, *codes.lower().split()], sign)
            for unit in _UNITS.split():
                long = [format_unit(count, unit, "long", locale=cldr) for count in (1, 2, 5)]
                for text in (*long, format_unit(5, unit, "short", locale=cldr)):
                    name = " ".join(regex.sub(r"[\d.]", "", folded(text)).split())
                    self._units.setdefault(name, "£" if unit == "mass-pound" else unit)
        self._name = regex.compile(locales.any_of(self._units.keys() - _WORDS_TOO))

    def at_start(self, text: str) -> tuple[str, str]:
        """The name that `text` begins with, and its unit. Both are empty if it has none."""
        name = self._name.match(text)
        return (name[0], self._unit(name[0])) if name else ("", "")

    def is_in(self, text: str, unit: str) -> bool:
        return unit in map(self._unit, self._name.findall(text))

    def _unit(self, name: str) -> str:
        """An inflected name is known by its beginning."""
        stems = (name[:end] for end in range(len(name), min(len(name) - 1, 3), -1))
        return next((self._units[stem] for stem in stems if stem in self._units), "")
