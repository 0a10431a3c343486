"""What HTML and XML share: entities, and the attributes in a start tag as it was written."""

import html
import re

from tf_transformer.application.documents.pieces import Kind, Piece, words

_ENTITY = re.compile(r"(&#?\w+;?)")
_ATTRIBUTE = re.compile(
    r"""^<[^\s/>]++|(?P<name>[^\s/>=]++)(?:\s*+=\s*+(?P<value>"[^"]*+"|'[^']*+'|[^\s>]*+))?"""
)


def escape(text: str) -> str:
    return html.escape(text, quote=False)


def words_with_entities(raw: str) -> list[Piece]:
    pieces = []
    for index, part in enumerate(_ENTITY.split(raw)):
        pieces += [Piece(Kind.WORDS, part, html.unescape(part))] if index % 2 else words(part)
    return pieces


def with_attribute(tag: str, name: str, value: str) -> str:
    """The start tag with this attribute changed or added, and all else as it was."""
    end = 0
    for match in _ATTRIBUTE.finditer(tag):
        if (match["name"] or "").lower() == name.lower():
            quote = "'" if (match["value"] or "").startswith("'") else '"'
            start = (
                tag[: match.start("value")] if match["value"] else f"{tag[: match.end('name')]}="
            )
            return start + _quoted(value, quote) + tag[match.end() :]
        end = match.end()
    return f"{tag[:end]} {name}={_quoted(value, chr(34))}{tag[end:]}"


def _quoted(value: str, quote: str) -> str:
    return quote + escape(value).replace(quote, html.escape(quote)) + quote
