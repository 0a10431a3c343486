"""WMT's test sets: XML since 2021, and before that SGML, whose bare `&` no XML parser takes."""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

from tf_transformer.corpus import markup
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import TextFile
from tf_transformer.corpus.units import Unit
from tf_transformer.errors import UserError
from tf_transformer.text import languages
from tf_transformer.text.lines import LINE_LIMIT, clean

SAME_ORDER = "Give files that have the same documents and segments in the same order."

_START = re.compile(r"(?:<[?!][^>]*>\s*)*<(?:srcset|refset|tstset|mteval|doc|seg)[\s>]", re.I)
_TAG = re.compile(r"<(doc|seg|/seg)(\s[^<>]*)?>", re.I)
_ID = re.compile(r"""\s(?:doc)?id\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+))""", re.I)
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#\d{1,6}|#x[0-9a-fA-F]{1,5});")


class Segment(NamedTuple):
    line: int
    text: str
    place: str | None  # Its document and number.


class Author(NamedTuple):
    role: str  # "src", "ref" or "hyp".
    language: str
    name: str


def xml_segments(file: TextFile) -> Iterator[tuple[int, str, dict[Author, str]]]:
    """Each segment's line, its document and number, and its text by each author."""
    for document in markup.elements(file, "doc"):
        found: dict[str, tuple[int, dict[Author, str]]] = {}
        for part in document.iterchildren("src", "ref", "hyp"):
            name = part.get("system") or part.get("translator", "")
            author = Author(part.tag, languages.tag(part.get("lang", "und")), name)
            for number, segment in enumerate(part.iter("seg"), 1):
                place = f"segment {segment.get('id', number)} of the document {document.get('id')}"
                texts = found.setdefault(place, (segment.sourceline, {}))[1]
                texts[author] = markup.text(segment, file, editor_tags=False)
        yield from ((line, place, texts) for place, (line, texts) in found.items())


def xml_units(file: TextFile, reading: ReadingConfig) -> Iterator[Unit]:
    """The source, and the first reference in each language."""
    for line, _, texts in xml_segments(file):
        by_language = {one.language: texts[one] for one in reversed(texts) if one.role != "hyp"}
        yield Unit(
            line, by_language, next((one.language for one in texts if one.role == "src"), None)
        )


def is_sgml(file: TextFile) -> bool:
    return _START.match(file.start) is not None


def sgml_segments(file: TextFile) -> Iterator[Segment]:
    document = place = text = ""
    opened = 0  # The line of the <seg> that is open.
    for number, line in enumerate(file.lines(), 1):
        position = 0
        for tag in _TAG.finditer(line):
            kind = tag[1].lower()
            if bool(opened) != (kind == "/seg"):
                raise _unbalanced(file, opened, number)
            if kind == "doc":
                document = _id(tag[2])
            elif kind == "seg":
                opened, text, position = number, "", tag.end()
                place = f"segment {_id(tag[2])} of the document {document}"
            else:
                text += line[position : tag.start()].lstrip()
                yield Segment(
                    opened, _ENTITY.sub(lambda found: html.unescape(found[0]), text), place
                )
                opened = 0
        if opened and (part := line[position:].strip()):
            text += f"{part} "
            if len(text) > LINE_LIMIT:
                raise _unbalanced(file, opened, number)
    if opened:
        raise _unbalanced(file, opened, opened)


def _unbalanced(file: TextFile, opened: int, number: int) -> UserError:
    cause = "<seg> is not closed; add </seg>" if opened else "</seg> closes nothing; add <seg>"
    return UserError(f"{file.name}, line {opened or number}: {cause}.")


def _id(attributes: str | None) -> str:
    found = _ID.search(attributes or "")
    return clean("".join(found.groups(""))) if found else ""
