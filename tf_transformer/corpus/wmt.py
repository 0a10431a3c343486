"""WMT's test sets: XML since 2021, and before that SGML, whose bare `&` no XML parser takes."""

import collections
import html
import re
from collections.abc import Iterator
from typing import NamedTuple

from tf_transformer.corpus import inline, markup
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import TextFile, Unit
from tf_transformer.errors import UserError
from tf_transformer.text import languages
from tf_transformer.text.lines import clean

SAME_ORDER = "Give files that have the same documents and segments in the same order."

_START = re.compile(r"(?:<[?!][^>]*>\s*)*<(?:srcset|refset|tstset|mteval|doc|seg)[\s>]", re.I)
_TAG = re.compile(
    r"<doc(?P<doc>\s[^<>]*|)>|</seg>"
    r"|<seg(?P<seg>\s[^<>]*|)>(?P<text>(?:[^<]++|<(?!/?seg[\s>]|doc[\s>]))*+)(?P<end></seg>)?",
    re.I,
)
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


class Versions(NamedTuple):
    """One segment of WMT's XML, as each author has it."""

    line: int
    place: str  # Its document and number.
    texts: dict[Author, str]
    in_test_suite: bool  # Such documents probe systems, and are no part of the test set.


def xml_segments(file: TextFile) -> Iterator[Versions]:
    for document in markup.elements(file, "doc"):
        found: dict[tuple[str, int], Versions] = {}
        first_counts: dict[str, int] = {}
        for part in document.iterchildren("src", "ref", "hyp"):
            name = part.get("system") or part.get("translator", "")
            author = Author(part.tag, languages.tag(part.get("lang", "und")), name)
            counts: collections.Counter[str] = collections.Counter()  # Ids may begin again.
            for number, segment in enumerate(part.iter("seg"), 1):
                place = f"segment {segment.get('id', number)} of the document {document.get('id')}"
                counts[place] += 1
                new = Versions(segment.sourceline, place, {}, "testsuite" in document.attrib)
                texts = found.setdefault((place, counts[place]), new).texts
                texts[author] = inline.plain_text(segment, file)
            for place, count in counts.items():
                if count != first_counts.setdefault(place, count):
                    raise UserError(
                        f"{file.name}, line {part.sourceline}: {place} occurs more often on one "
                        "side than on the other. Give each segment an id of its own."
                    )
        yield from found.values()


def xml_units(file: TextFile, reading: ReadingConfig) -> Iterator[Unit]:
    """The source, and the first reference in each language."""
    for line, _, texts, in_test_suite in xml_segments(file):
        if not in_test_suite:
            sides = {one.language: texts[one] for one in reversed(texts) if one.role != "hyp"}
            yield Unit(
                line, sides, next((one.language for one in texts if one.role == "src"), None)
            )


def is_sgml(file: TextFile) -> bool:
    return _START.match(file.start) is not None


def sgml_segments(file: TextFile) -> Iterator[Segment]:
    """Test sets are small, so this holds one whole."""
    text, document, line, counted = "\n".join(file.lines()), "", 1, 0
    for tag in _TAG.finditer(text):
        line, counted = line + text.count("\n", counted, tag.start()), tag.start()
        if tag["doc"] is not None:
            document = _id(tag["doc"])
        elif not tag["end"]:
            raise UserError(f"{file.name}, line {line}: <seg> is not closed, or </seg> not opened.")
        else:
            words = " ".join(filter(None, map(str.strip, tag["text"].split("\n"))))
            words = _ENTITY.sub(lambda entity: html.unescape(entity[0]), words)
            yield Segment(line, words, f"segment {_id(tag['seg'])} of the document {document}")


def _id(attributes: str) -> str:
    return clean("".join(found.groups(""))) if (found := _ID.search(attributes)) else ""
