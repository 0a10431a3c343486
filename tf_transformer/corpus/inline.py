"""The text of a segment of TMX or XLIFF, without the codes that stand for the original's markup.

Formatting is removed, a line break becomes a space, and a placeholder such as `{name}` stays. A
placeholder whose text the file does not give would leave a gap, so its segment is `Unfinished`.
"""

import re
from collections.abc import Iterator, Mapping

from tf_transformer.corpus import markup
from tf_transformer.corpus.markup import Element
from tf_transformer.corpus.reader import GAP, TextFile, Unfinished
from tf_transformer.errors import UserError
from tf_transformer.text.encodings import BAD_BYTE
from tf_transformer.text.lines import LINE_LIMIT

# The text that codes stand for, by ("data", id) for XLIFF 2's <data> or ("code", id) for a code.
Originals = Mapping[tuple[str, str | None], str]

_PAIRED_CODES = {"bpt", "ept", "it", "bx", "ex", "sc", "ec"}
_SINGLE_CODES = {"ph", "x", "ut", "cp"}
_LONGEST_CODE = 1000  # Characters. Any number of codes may refer to the same long <data>.

_BREAK = re.compile(
    r"(?:<(?:\w+[:-])?|\\)(?:lb|pb|br|break|tab|line|par|n|t)\b|line.?break|^\s+$", re.I
)
_END_OF_FORMATTING_OR_RTF = re.compile(r"</|\}|\{?\\[^}]*$")
_MARKUP = re.compile(r"<[^<>]*>|^<|\\\w")
_OPENING_TAG = re.compile(r"<([\w:-]+)")
_CLOSING_TAG = re.compile(r"</([\w:-]+)")
# Editors such as OmegaT save their codes as text: <f0>, </f0>, <x1/>. HTML's <h1> is not one.
_EDITOR_TAG = re.compile(
    r"</?(?!h[1-6]>)(?P<name>[a-zA-Z]*\d+|(?:g|[be]?x)(?= id=)|(?<=/)g)(?: id=[^<>]*| ?/?)>"
)
_UNKNOWN = "\ufdd1"  # A noncharacter, which marks a code whose text is not known.
_LETTER = "A-Za-z\xc0-\u0dff\u1e00-\u1fff"  # Of the scripts that put spaces between words.
# A code that clings to the end of a word or the start of the text, as a footnote or a bullet does.
_CLINGING = re.compile(
    rf"(?<=[{_LETTER}.!?。]){_UNKNOWN}++(?!\w)|^\s*+{_UNKNOWN}++(?=[{_LETTER}])|^\s*+{_UNKNOWN}++$"
)
_INDENTATION = re.compile(r"[ \t\r]*+\n[ \t\r\n]*+")


def text(element: Element | None, file: TextFile, originals: Originals | None = None) -> str:
    """The text of a translation memory's segment."""
    if element is None:
        return ""
    codes = _codes(element, originals or {}) if len(element) else {}
    words = plain_text(element, file, codes)
    if "<" in words:
        closed = set(_CLOSING_TAG.findall(words))
        words = _EDITOR_TAG.sub(lambda tag: _editor_tag(tag, closed), words)
    if _UNKNOWN in words and _UNKNOWN in (words := _CLINGING.sub("", words)):
        return Unfinished(words.replace(_UNKNOWN, GAP))
    return words


def plain_text(element: Element, file: TextFile, codes: Mapping[Element, str] | None = None) -> str:
    """The text in `element` as one line, with each of `codes` replaced by its value."""
    words = "".join(_parts(element, file, codes or {}))
    if len(words) > LINE_LIMIT:
        raise UserError(
            f"{file.name}, line {element.sourceline}: a segment is longer than the limit of "
            f"{LINE_LIMIT:,} characters; split it."
        )
    return _INDENTATION.sub(" ", words).replace(markup.BAD_BYTE, BAD_BYTE)


def originals_in(unit: Element) -> Originals:
    """What an XLIFF unit says of its codes. A target often repeats only the id of a code."""
    found = {("data", one.get("id")): one.text or "" for one in unit.iter("{*}data")}
    for code in unit.iter("{*}x", "{*}ph"):
        if code.get("id") and (original := _original(code, found)):
            found.setdefault(("code", code.get("id")), original)
    return found


def _original(code: Element, originals: Originals) -> str:
    ways = (
        "".join(code.itertext()),
        originals.get(("data", code.get("dataRef"))),
        *map(code.get, ("equiv-text", "disp", "equiv")),
        originals.get(("code", code.get("id"))),
    )
    return next(filter(None, ways), "")[:_LONGEST_CODE]


def _codes(element: Element, originals: Originals) -> dict[Element, str]:
    """What takes the place of each code in `element`."""
    tags = [f"{{*}}{name}" for name in _PAIRED_CODES | _SINGLE_CODES]
    found = {code: _original(code, originals) for code in element.iter(*tags)}
    closed = set(_CLOSING_TAG.findall(" ".join(found.values())))
    return {code: _replacement(code, original, closed) for code, original in found.items()}


def _replacement(code: Element, original: str, closed: set[str]) -> str:
    kinds = [f"<{code.get(name)}" for name in ("type", "ctype", "subType", "equiv")]
    if "hex" in code.attrib or any(map(_BREAK.search, [original, *kinds])):
        return "\n"
    opening = _OPENING_TAG.match(original)
    if (
        markup.name(code) in _PAIRED_CODES
        or _END_OF_FORMATTING_OR_RTF.match(original)
        or (opening and opening[1] in closed)
    ):
        return ""
    return original if original and not _MARKUP.search(original) else _UNKNOWN


def _editor_tag(tag: re.Match[str], closed: set[str]) -> str:
    """A tag that nothing closes, as in "a<5>b" or "List<T1>", is text."""
    if tag["name"].startswith("br"):
        return " "
    if tag["name"] in closed or tag["name"] in _PAIRED_CODES:
        return ""
    return _UNKNOWN if tag[0].endswith("/>") else tag[0]


def _parts(element: Element, file: TextFile, codes: Mapping[Element, str]) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if child in codes:
            yield codes[child]
        elif isinstance(child.tag, str):
            # Trados keeps the words that a reviewer has struck out.
            if markup.name(child) not in ("note", "prop") and child.get("mtype") != "x-sdl-deleted":
                yield from _parts(child, file, codes)
        elif child.tag.__name__ == "Entity":
            raise UserError(
                f"{file.name}, line {element.sourceline}: the entity {child.text} is never "
                "expanded; write its text in its place."
            )
        yield child.tail or ""
