"""XML, element by element. No entity is expanded, and no other file is opened."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from tf_transformer.corpus.reader import TextFile
from tf_transformer.errors import UserError
from tf_transformer.text.encodings import BAD_BYTES

Element = Any  # Of lxml.

_ROOT = re.compile(r"<(?:\w+:)?(tmx|xliff|dataset)[\s/>]")
# Editors write control characters and halves of an emoji, for which a parser refuses all the file.
_CONTROL = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CONTROL_REFERENCE = re.compile(r"&#(?:x0*(?:1?[\da-fA-F]|(?i:fff[ef]))|0*(?:[12]?\d|3[01]));")
_SURROGATE = re.compile(r"&#x0*[dD][89a-fA-F]\w\w;")
BAD_BYTE = "\ufdd0"  # Marks an undecodable byte. XML does not allow the usual mark, a surrogate.


def root(file: TextFile) -> str | None:
    """The root, "tmx", "xliff" or "dataset"; "xml" for any other, and None if it is not XML."""
    found = _ROOT.search(file.start) if file.start.startswith("<") else None
    if file.start.startswith(("<?xml", "<!")):
        return found[1] if found else "xml"
    return found[1] if found and not found.start() else None


def elements(file: TextFile, *names: str) -> Iterator[Element]:
    """Yields each element with one of these names, and frees it when the next is asked for."""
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
            parser.feed(BAD_BYTES.sub(BAD_BYTE, _SURROGATE.sub(BAD_BYTE, ready)).encode())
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


def name(element: Element) -> str:
    """The tag without its namespace."""
    return element.tag.rpartition("}")[2]
