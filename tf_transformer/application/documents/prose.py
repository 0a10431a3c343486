"""Tells prose from the patterns, names, addresses and code that documents hold beside it."""

import regex

# A word has no capital in its middle, and no signs but those that join words or stand around them.
_PART = r"(?:\p{Lu}?[\p{Ll}\p{M}]++|[\p{Lu}\p{M}]++s?)"
_WORD = regex.compile(
    rf"(?=.*\p{{L}}\p{{M}}*\p{{L}}) (?:\d++-?|[^\p{{L}}\d\#@./\\$~^]*+) {_PART}"
    rf"(?: (?:[-'’–—_&(,]|[/…](?=..)) {_PART} )*+ [^\w=]*+ \d? | .*\p{{Lo}}.*",
    regex.VERBOSE,
)
_GAP = regex.compile(r"\s+|\.\.\.|\\[nrt]|</?\w[^<>]*>|%(?:\(\w+\))?\w|[{}|]")
# In the pattern of a date or time, letters stand alone or repeat, as in "d MMM" and "yyyyMMdd".
_PATTERN = regex.compile(
    r"(?=.*(?:([yYMdDEHhmsL])\1|LT))(?:(?:(?:([A-Za-z])\2++|T)++|[A-Za-z]|Do|LT)\b|[\W\d])++"
)
_LITERAL = regex.compile(r"\[[^\[\]]*+\]|'[^']*+'")  # The words in a pattern.


def is_prose(text: str) -> bool:
    """Whether it has a word, as "Save" has, and "h:mm a", "logo.png" and "Ctrl+S" have not."""
    is_pattern = _PATTERN.fullmatch(_LITERAL.sub(" ", text))
    return not is_pattern and any(map(_WORD.fullmatch, _GAP.split(text)))
