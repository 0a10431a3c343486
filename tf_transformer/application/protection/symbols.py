"""One check for all syntax that `finding` does not know. It only warns, since it cannot be sure."""

import unicodedata

import regex

from tf_transformer.application.protection.asking import Fault
from tf_transformer.application.protection.sentence import MARK

_BRACKETS = "[]{}<>|"
_SYMBOLS = _BRACKETS + "\\_^`*=@"
_CODE_LIKE = regex.compile(
    r"""(?<![\w\[{<]) (?: [\[{<]++ [\w.\-]++ [\]}>]++ | \[ [^\[\]=]*+ = [^\[\]]*+ \]
                      | (?<![^\s("']) [:\#$%@~^]++ [A-Za-z] \w*+ [:\#$%@~^]*+ | \w++ = \S*\w )""",
    regex.VERBOSE,
)


def changed(source: str, translation: str) -> list[Fault]:
    """The words that look like code, and the symbols, that did not come through as they were."""
    ours, theirs = (
        unicodedata.normalize("NFKC", MARK.sub(" ", text)) for text in (source, translation)
    )
    words = [word for word in _CODE_LIKE.findall(ours) if theirs.count(word) < ours.count(word)]
    signs = [sign for sign in _SYMBOLS if ours.count(sign) != theirs.count(sign)]
    signs = [sign for sign in signs if sign in ours or sign in _BRACKETS]
    bearers = [word for word in f"{ours} {theirs}".split() if {*word} & {*signs}]
    return [Fault("symbols", word) for word in words or bearers[:3]]
