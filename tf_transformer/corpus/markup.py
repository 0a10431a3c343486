"""XML, element by element, and the text in it. No entity is expanded, and no other file opened."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from tf_transformer.corpus.reader import TextFile
from tf_transformer.errors import UserError
from tf_transformer.text.encodings import BAD_BYTE, BAD_BYTES
from tf_transformer.text.lines import LINE_LIMIT

Element = Any  # Of lxml.

_ROOT = re.compile(r"<(?:\w+:)?(tmx|xliff|dataset)[\s/>]")
# Editors write control characters and halves of an emoji, for which a parser refuses all the file.
_CONTROL = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CONTROL_REFERENCE = re.compile(r"&#(?:x0*(?:1?[\da-fA-F]|(?i:fff[ef]))|0*(?:[12]?\d|3[01]));")
_SURROGATE = re.compile(r"&#x0*[dD][89a-fA-F]\w\w;")
_BAD_BYTE = "\ufdd0"  # A noncharacter, which XML allows, as it does not allow surrogates.
_CODES = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec", "cp"}  # These hold no text.
_BREAK = re.compile(r"(?:^|[<\\:-])(?:lb|pb|br|tab|line|par|n|t)\b|(?:line.?|^)break|^\s+$", re.I)
_BREAK_NAMED_BY = ("type", "ctype", "subType", "equiv", "equiv-text", "disp")
# What editors such as OmegaT show in place of the original's markup, and save as text.
_EDITOR_TAG = re.compile(r"""</?[a-zA-Z]*\d+ ?/?>|<(?:g|[be]?x) id=[^<>]*>|</g>""")
_ORIGINAL_DATA = "ancestor::*[local-name()='unit']/*/*[local-name()='data'][@id=$key]/text()"
_INDENTATION = re.compile(r"[ \t\r]*+\n[ \t\r\n]*+")


def root(file: TextFile) -> str | None:
    """The root, "tmx", "xliff" or "dataset"; "xml" for any other, and None if it is not XML."""
    found = _ROOT.search(file.start) if file.start.startswith("<") else None
    if file.start.startswith(("<?xml", "<!")):
        return found[1] if found else "xml"
    return found[1] if found and not found.start() else None


def elements(file: TextFile, *names: str) -> Iterator[Element]:
    """Each element of these names as it ends. It is forgotten once the next is asked for."""
    from lxml import etree

    tags = [f"{{*}}{name}" for name in names]
    parser = etree.XMLPullParser(tag=tags, encoding="utf-8", resolve_entities=False)
    rest, begun = "", False
    for chunk in itertools.chain(file.text(), [None]):
        if len(rest := rest + (chunk or "")) < 1 << 16 and chunk is not None:
            continue
        if not begun:  # XML allows nothing before its declaration, but editors leave blank lines.
            rest, begun = re.sub(r"\A(\s+)(<\?xml[^>]*>)", r"\2\1", rest), True
        end = (chunk is not None and rest.rfind(">") + 1) or len(rest)
        ready, rest = _CONTROL.sub(" ", _CONTROL_REFERENCE.sub(" ", rest[:end])), rest[end:]
        try:
            parser.feed(BAD_BYTES.sub(_BAD_BYTE, _SURROGATE.sub(_BAD_BYTE, ready)).encode())
            if chunk is None:
                parser.close()
        except etree.XMLSyntaxError as error:
            raise UserError(
                f"{file.name}, line {error.lineno}: not well-formed XML ({error.msg}). Write & and "
                "< as &amp; and &lt;, close every tag, and export it again if it is cut short."
            ) from None
        for _, element in parser.read_events():
            yield element
            element.clear()
            if element.getprevious() is not None:
                element.getparent().remove(element.getprevious())


def text(element: Element | None, file: TextFile, editor_tags: bool = True) -> str:
    """The words in `element` without inline markup, of which a line break leaves a space."""
    if element is None:
        return ""
    words = "".join(_parts(element, file))
    if len(words) > LINE_LIMIT:
        raise UserError(
            f"{file.name}, line {element.sourceline}: a segment is longer than the limit of "
            f"{LINE_LIMIT:,} characters; split it."
        )
    if editor_tags:
        words = _EDITOR_TAG.sub(lambda tag: "\n" * tag[0].startswith("<br"), words)
    return _INDENTATION.sub(" ", words).replace(_BAD_BYTE, BAD_BYTE)


def _parts(element: Element, file: TextFile) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if isinstance(child.tag, str) and child.tag.rpartition("}")[2] in _CODES:
            said = [*child.itertext(), *(child.get(name, "") for name in _BREAK_NAMED_BY)]
            if key := child.get("dataRef"):  # XLIFF 2 keeps the original's markup apart.
                said += child.xpath(_ORIGINAL_DATA, key=key)
            yield "\n" * ("hex" in child.attrib or any(map(_BREAK.search, said)))
        elif isinstance(child.tag, str):
            yield from _parts(child, file)
        elif child.tag.__name__ == "Entity":
            raise UserError(
                f"{file.name}, line {element.sourceline}: the entity {child.text} is never "
                "expanded; write its text in its place."
            )
        yield child.tail or ""
