"""A table's first rows: which are its title, which its header, and where its pairs begin."""

import re
from typing import NamedTuple

from tf_transformer.corpus import columns
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.text import languages
from tf_transformer.text.lines import clean

_STOPS = (".", "!", "?", "。")
_CODE = re.compile(r"(?:[a-z]{2,3}|[A-Z]{2,3})(?:[_-]\w{2,4})?")
_NUMBERED = re.compile(r"(?:sentence|text|col|column|lang|language)[ _]?[0-9ab]")


class Record(NamedTuple):
    """A table's row, with its text if it comes from a line."""

    line: int
    cells: list[str]
    text: str = ""


def split(rows: list[Record], reading: ReadingConfig) -> tuple[int, Record | None]:
    """The number of title rows, and the header, which follows them. No row is blank."""
    top = rows[:11]
    start = next((place for place, row in enumerate(top) if not _is_title(row.cells)), 0)
    for place, row in enumerate(top if reading.header != "no" else []):
        # A row as full as the header is a pair, unless a colon or a blank row makes it a caption.
        above = [one.cells for one in rows[start:place] if one.cells[0].strip()[-1:] != ":"]
        pairs = [cells for cells in above if _filled(cells) >= _filled(row.cells)]
        if row.line > rows[place - 1].line + 1:
            pairs = [cells for cells in pairs if sum(map(is_sentence, cells)) > 1]
        if not pairs and _is_header(row.cells, [one.cells for one in rows[place + 1 :]], reading):
            return place, row
    return start, rows[start] if reading.header == "yes" and rows else None


def may_be_header(rows: list[list[str]], reading: ReadingConfig) -> bool:
    """Whether the first row, which `split` did not take for a header, deserves a warning."""
    sentences = [any(map(is_sentence, cells)) for cells in rows]
    if len(rows) < 2 or sentences[0] or len(set(rows[0])) == 1:
        return False
    first = [columns.column(0, cell, reading) for cell in rows[0] if clean(cell)]
    # Many words of three letters, such as "cat" and "sun", are also a language's code.
    has_language = any(one.language == "en" or one.language and len(one.name) != 3 for one in first)
    all_codes = all(one.language or one.role or _CODE.fullmatch(one.name) for one in first)
    return has_language or all_codes or (len(rows) > 2 and all(sentences[1:]))


def is_sentence(cell: str) -> bool:
    return cell.rstrip(' "”“»').endswith(_STOPS) or len(cell.split()) > 5


def _filled(cells: list[str]) -> int:
    return sum(map(bool, map(clean, cells)))


def _is_title(cells: list[str]) -> bool:
    """Only the first cell is filled. If that is a sentence, it is a pair without its target."""
    return len(cells) == 1 or not (_filled(cells[1:]) or cells[0].rstrip().endswith(_STOPS))


def _is_header(cells: list[str], below: list[list[str]], reading: ReadingConfig) -> bool:
    """Whether two cells name different sides. "German, Deutsch" and "No, Nein" are just pairs."""
    names = list(map(columns.fold, cells))
    flags = columns.fold(reading.source_column), columns.fold(reading.target_column)
    if all(flag and flag in names and not flag.isdecimal() for flag in flags):
        return True
    if names in (["0", "1"], ["", "0", "1"]) or len(set(filter(_NUMBERED.fullmatch, names))) > 1:
        return True  # As pandas and the Hub name columns.
    found = [columns.column(place, cell, reading) for place, cell in enumerate(cells)]
    for one in filter(lambda one: one.name, found):
        # A cell is data if it is a URL, or a language code above other codes.
        under = [cell for row in below if row != cells for cell in row[one.place :][:1]]
        is_code = one.language and cells[3:] and under and all(map(languages.known, under[:3]))
        if "://" in one.name or is_code:
            return False
    asked = {languages.base(one) for one in reading.languages if one}
    named = [one for one in found if one.language or one.role]
    if all(len(one.name) <= 3 and one.name.istitle() for one in named):  # "It, Es" are words.
        named = [one for one in named if one.role or one.language in (asked or ("en", "de"))]
    if len(named) == 1 < _filled(cells) and not any(map(is_sentence, cells)):
        return named[0].language in asked  # The other name is one that we do not know.
    return len({(one.language, one.role) for one in named}) > 1
