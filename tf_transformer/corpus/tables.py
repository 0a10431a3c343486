"""Rows of cells, from any format: their title and header, and the columns that hold the pairs."""

import collections
import functools
import itertools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tf_transformer.corpus import columns, units
from tf_transformer.corpus.columns import Label
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import Reader, Side, TextFile
from tf_transformer.errors import UserError
from tf_transformer.text import languages
from tf_transformer.text.lines import clean

logger = logging.getLogger(__name__)

Cells = tuple[int, list[str]]  # A row and its line.
# Starts a pass that yields each row's line, followed by its cells at the given places.
Picker = Callable[[Sequence[int]], Iterator[Any]]

SAMPLE_ROWS = 300
TATOEBA_CREDIT = "CC-BY"

_MOST_TITLE_ROWS = 10
_NUMBERED = re.compile(r"(?:sentence|text|col|column|lang|language)[ _]?[0-9ab]")
_KEY = re.compile(rf"[\W\d_]*|{TATOEBA_CREDIT}.*|(?=.*?(?:[\d_]|://))[!-~]+")


def reader(
    file: TextFile,
    reading: ReadingConfig,
    names: Sequence[str],
    sample: Sequence[Sequence[str]],
    pick: Picker,
    *,
    ordered: bool = True,
) -> Reader:
    """`names` are blank if there is no header. Only if `ordered` may their order say anything."""
    values = [
        [clean(row[place]) for row in sample if place < len(row)] for place in range(len(names))
    ]
    values = [list(filter(None, column)) for column in values]
    texts = [place for place, column in enumerate(values) if _holds_text(column)]
    codes = [place for place, column in enumerate(values) if _holds_languages(column, reading)]
    for skipped in codes, [place for place in texts if _holds_tags(values[place])]:
        if len(rest := [place for place in texts if place not in skipped]) >= 2:
            texts = rest
    codes = [place for place in codes if place not in texts]
    labels = [columns.label(name, reading) for name in names]
    for place, one in enumerate(labels):
        # "id" and "no" are languages, but more often stand over numbers.
        numbers = one.language and values[place] and texts and not _holds_text(values[place])
        is_id = (
            one.language == "id"
            and len(names) > 2
            and "id" not in [languages.base(one) for one in reading.languages if one]
        )
        labels[place] = Label() if numbers or is_id or place in codes else one
        texts = [other for other in texts if not (is_id and other == place)]
    unnamed = not reading.source_column and sum(one != Label() for one in labels) < 2
    if unnamed and len(texts) == 1 < sum(map(bool, values)):
        raise UserError(
            f"{file.name} has one column of text, beside numbers or keys. If each language has "
            f"its own file, give SOURCE_FILE,TARGET_FILE; otherwise give {columns.BY_FLAGS}."
        )
    chosen = columns.choose(names, labels, reading, file.name)
    if not chosen and not ordered and len(texts) != 2:
        raise UserError(
            f"{file.name} has {columns.listed(names)}, which do not say what is source and what "
            f"is target. Give {columns.BY_FLAGS}."
        )
    chosen = chosen or (texts[:2] if texts[1:] else [0, 1])
    places = [f'column {one + 1} "{clean(names[one])}"'.removesuffix(' ""') for one in chosen]
    codes.sort(key=lambda place: columns.label(names[place], reading).role == "target")
    both_named = len(codes) == 2 or (len(codes) == 1 and _pair(values[codes[0]][0]))
    if both_named and any(reading.languages) and not reading.source_column:
        found = units.reader(file, reading, functools.partial(_units, pick, [*chosen, *codes]))
        either = f"{' or '.join(places)}, by each row's own codes"
        return found._replace(sides=[side._replace(place=either) for side in found.sides])
    sides = [Side(place, labels[one].language) for place, one in zip(places, chosen, strict=True)]
    return Reader(file.name, functools.partial(pick, chosen), sides, [file.path])


def _units(pick: Picker, places: list[int]) -> Iterator[units.Unit]:
    for line, source, target, *codes in pick(places):
        first, second = map(languages.tag, codes if codes[1:] else _pair(codes[0]) or ("", ""))
        yield units.Unit(line, {first: source, second: target}, first)


def _pair(code: str) -> list[str]:
    """The two languages of "en-de" or "eng_Latn-deu_Latn"."""
    parts = code.split("-")
    return (
        parts
        if len(parts) == 2 and all(part[:2].islower() and languages.known(part) for part in parts)
        else []
    )


def _holds_text(values: list[str]) -> bool:
    return sum(_KEY.fullmatch(value) is not None for value in values) < 0.9 * len(values)


def _holds_languages(values: list[str], reading: ReadingConfig) -> bool:
    named = sum(bool(columns.label(one, reading).language or _pair(one)) for one in values[:50])
    return 2 * named > len(values[:50])


def _holds_tags(values: list[str]) -> bool:
    """Whether a column repeats a few single words, such as the names of domains."""
    return 2 * len(set(values)) <= len(values) and all(
        re.fullmatch(r"[\w#.-]+", one) for one in values
    )


def split(
    rows: list[Cells], reading: ReadingConfig
) -> tuple[list[Cells], Cells | None, list[Cells]]:
    """The title, the header and the pairs among a table's first rows, none of which is blank."""
    top = rows[: _MOST_TITLE_ROWS + 1]
    start = len(list(itertools.takewhile(lambda row: _is_title(row[1]), top)))
    start = start if start < len(top) else 0
    for place, (line, cells) in enumerate(top if reading.header != "no" else []):
        # A row as full as the header is a pair, unless a blank row or a colon shows it a caption.
        set_apart = place and line > rows[place - 1][0] + 1 and _are_captions(rows[:place])
        above = (row for _, row in rows[start:place] if not row[0].rstrip().endswith(":"))
        may_be = set_apart or all(_filled(row) < _filled(cells) for row in above)
        if may_be and _is_header(cells, [row for _, row in rows[place + 1 :]], reading):
            return rows[:place], rows[place], rows[place + 1 :]
    if reading.header == "yes" and rows:
        return rows[:start], rows[start], rows[start + 1 :]
    return rows[:start], None, rows[start:]


def remark(name: str, title: list[Cells], may_have_header: bool, body: list[Cells]) -> None:
    for line, cells in title:
        logger.info(f"{name}, line {line}: skipped as a title: {clean(' '.join(cells))[:60]}")
    sentences = [any(map(is_sentence, cells)) for _, cells in body]
    if may_have_header and len(body) > 2 and all(sentences[1:]) and not sentences[0]:
        logger.warning(
            f"{name}, line {body[0][0]}: read as a pair, but it may be a header: "
            f"{columns.listed(body[0][1])}. Settle it with --header=yes or --header=no."
        )


def usual_width(rows: Sequence[Cells]) -> int:
    """The commonest number of cells; of equally common ones, the least that can hold a pair."""
    counts = collections.Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return max(sorted(counts), key=counts.__getitem__, default=1)


def is_sentence(cell: str) -> bool:
    return cell.rstrip(' "”“»').endswith((".", "!", "?", "。")) or len(cell.split()) > 5


def _filled(cells: list[str]) -> int:
    return sum(bool(clean(cell)) for cell in cells)


def _is_title(cells: list[str]) -> bool:
    """A padded sentence is not: it is the source of a pair whose target is missing."""
    return len(cells) == 1 or (
        not _filled(cells[1:]) and not cells[0].rstrip().endswith((".", "!", "?", "。"))
    )


def _are_captions(rows: list[Cells]) -> bool:
    return all(sum(map(is_sentence, cells)) < 2 for _, cells in rows)


def _is_header(cells: list[str], below: list[list[str]], reading: ReadingConfig) -> bool:
    """Whether two cells name different sides. "German, Deutsch" and "No, Nein" are just pairs."""
    names = [columns.fold(cell) for cell in cells]
    flags = [columns.fold(one or "") for one in (reading.source_column, reading.target_column)]
    if all(flag and flag in names and not flag.isdecimal() for flag in flags):
        return True
    if names in (["0", "1"], ["", "0", "1"]) or len(set(filter(_NUMBERED.fullmatch, names))) > 1:
        return True  # As pandas and the Hub name columns.
    if sum(map(is_sentence, cells)) > 1 or any("://" in name for name in names):
        return False
    # No name comes again in its column, as a site or a language's code does.
    if any(
        cell.strip() and sum(row != cells and row[place : place + 1] == [cell] for row in below) > 1
        for place, cell in enumerate(cells)
    ):
        return False
    asked = {languages.base(one) for one in reading.languages if one}
    named = {
        cell.strip(): one for cell in cells if (one := columns.label(cell, reading)) != Label()
    }
    # "It, Es" is a pair of words, where "it, es" is Italian and Spanish.
    if all(len(cell) <= 3 and cell.istitle() for cell in named):
        named = {
            cell: one
            for cell, one in named.items()
            if one.role or one.language in (asked or {"en", "de"})
        }
    if (
        len(named) == 1 and _filled(cells) == len(set(filter(None, names))) > 1
    ):  # Beside a name that we do not know.
        return any(
            one.language in asked and (len(cell) > 3 or len(cells) > 2)
            for cell, one in named.items()
        )
    return len(set(named.values())) > 1
