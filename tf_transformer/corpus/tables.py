"""Tables of any format: finds the columns that hold the pairs, and checks each row's width."""

import collections
import functools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tf_transformer.corpus import columns, headers, units
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.headers import Record, is_sentence
from tf_transformer.corpus.reader import Reader, Side, TextFile, Unit
from tf_transformer.errors import UserError
from tf_transformer.text import languages
from tf_transformer.text.lines import clean

logger = logging.getLogger(__name__)

Columns = list[columns.Column]
Rows = Callable[[], Iterable[Record]]
# Starts a pass that yields each row's line, followed by its cells at the given places.
Pick = Callable[[Sequence[int]], Iterator[Any]]

SAMPLE_ROWS = 300
ONE_COLUMN = "If each language has its own file, give SOURCE_FILE,TARGET_FILE; otherwise give"

_CREDIT = "CC-BY"  # Tatoeba's last column.
_KEY = re.compile(rf"[\W\d_]*|{_CREDIT}.*|(?=.*?(?:[\d_]|://))[!-~]+")


def of_grid(file: TextFile, reading: ReadingConfig, top: list[Record], rows: Rows) -> Reader:
    """The reader of rows that may begin with a title and a header, which `top` holds."""
    title, header = headers.split(top, reading)
    for row in top[:title]:
        logger.info(f"{file.name}, line {row.line}: skipped as a title: {row.cells[0][:60]}")
    body = top[title + bool(header) :]
    width, sample = usual_width(body), [row.cells for row in body]
    names = header.cells if header else [""] * width
    if len(names) < width and all(len(row.cells) == width and "\t" in row.text for row in body):
        numbered = width == len(names) + 1 and sample[0][0].isdecimal()  # As R saves them.
        names = ["", *names] if numbered else names + [""] * (width - len(names))
    if not header and reading.header == "auto" and headers.may_be_header(sample, reading):
        logger.warning(
            f"{file.name}, line {body[0].line}: read as a pair, but it may be a header: "
            f"{columns.listed(sample[0])}. Settle it with --header=yes or --header=no."
        )
    first = body[0].line if body else top[-1].line + 1
    is_glossary = 2 * sum(any(map(is_sentence, cells)) for cells in sample) < len(sample)
    pick = functools.partial(_pick, file.name, rows, first, names, is_glossary)
    found = [columns.column(place, name, reading) for place, name in enumerate(names)]
    return of_columns(file, reading, found, sample, pick, ordered=True)


def usual_width(rows: Sequence[Record]) -> int:
    """The commonest number of cells; of equally common ones, the least that can hold a pair."""
    counts = collections.Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(sorted(counts), key=counts.__getitem__, default=1)


def _pick(
    name: str, rows: Rows, first: int, names: list[str], is_glossary: bool, places: Sequence[int]
) -> Iterator[Any]:
    width = len(names)
    for line, cells, text in rows():
        # Where tables were joined end to end, the header comes again.
        if line < first or cells == names or not any(map(clean, cells)):
            continue
        if len(cells) < width:  # Editors drop a line's last tabs, but never its last commas.
            if len(cells) == 1 and cells[0].startswith(("#", "```")):  # A comment, or a fence.
                continue
            fits = len(cells) > max(places) and (any(names) or "\t" in text)
        elif not (fits := len(cells) == width):  # A glossary's note, or a split sentence.
            surplus = "".join(map(clean, cells[max(places) + 1 :]))
            is_prose = any(map(is_sentence, cells[:2])) or re.match("[^\t]*[,;] [^\t]*$", text)
            is_note = width == 2 and (surplus.startswith(_CREDIT) or (is_glossary and not is_prose))
            fits = is_note or not surplus
        if not fits:
            raise UserError(
                f"{name}, line {line}: the table has {width} columns but this row has "
                f"{len(cells)}. Add what is missing, join a sentence that is broken over two "
                "lines, or if one holds a tab or other delimiter, wrap it in quotes."
            )
        yield line, *map(cells.__getitem__, places)


def of_columns(
    file: TextFile, reading: ReadingConfig, found: Columns, sample: Any, pick: Pick, ordered: bool
) -> Reader:
    """Chooses two of the columns that were `found`. `sample` has the cells of the first rows.

    If their names say nothing and the columns are `ordered`, the first two with text are taken.
    """
    held = {one: content(one, sample, reading) for one in found}
    texts = [one for one in found if held[one] == "text"]
    codes = [one for one in found if held[one] == "languages" and texts[1:]]
    texts = texts if texts[1:] else [one for one in found if held[one] in ("text", "tags")] or found
    if reading.source_column:
        chosen: Sequence[columns.Column] = columns.by_flags(found, reading, file.name)
    elif len(texts) == 1:
        cure = f"{ONE_COLUMN} {columns.BY_FLAGS}."
        raise UserError(f"{file.name} has one column of text, beside numbers or keys. {cure}")
    else:
        in_order = ordered and not any(one.language or one.role for one in texts)
        chosen = columns.choose(texts[:2] if in_order else texts, reading, file.name)
    said = [f'column {one.place + 1} "{one.name}"'.removesuffix(' ""') for one in chosen]
    places = [one.place for one in (*chosen, *sorted(codes, key=lambda one: one.role == "target"))]
    has_codes = len(codes) == 2 or (len(codes) == 1 and _pair("".join(sample[0][places[2] :][:1])))
    if has_codes and any(reading.languages) and not reading.source_column:
        reader = units.reader(file, reading, functools.partial(_units, pick, places))
        either = f"{' or '.join(said)} by each row's codes"
        return reader._replace(sides=[Side(either, side.language) for side in reader.sides])
    sides = [Side(words, one.language) for words, one in zip(said, chosen, strict=True)]
    return Reader(file.name, functools.partial(pick, places[:2]), sides, [file.path])


def content(one: columns.Column, sample: list[list[str]], reading: ReadingConfig) -> str:
    """What a column holds: "text", "languages", "keys" (numbers, ids) or "tags" (domains)."""
    values = [clean(cell) for row in sample for cell in row[one.place :][:1] if clean(cell)]
    repeats = 2 * len(set(values)) <= len(values) and not re.search(r"[^\w#-]", "".join(values))
    # In a narrow table, "cat" and "sun" are words, not language codes, unless they repeat.
    may_be_codes = repeats or (values and len(sample[0]) > 3)
    codes = [_pair(value) or (may_be_codes and languages.known(value)) for value in values[:50]]
    if 2 * sum(map(bool, codes)) > len(codes):
        return "languages"
    says_id = one.language == "id" and "ind" not in one.name.casefold()  # Indonesian, or a key.
    if says_id and "id" not in map(languages.base, filter(None, reading.languages)):
        return "text" if " " in "".join(values) else "keys"
    # The first value may be a name. Under a language, only whole numbers are keys ("No", "Nr").
    is_key = str.isdecimal if one.language else _KEY.fullmatch
    keys = [bool(is_key(value)) for value in values[len(values) > 3 :]]
    if sum(keys) >= 0.9 * len(keys) > 0 and one.role in (None, "text"):
        return "keys"
    return "tags" if repeats and not one.language and not one.role else "text"


def _units(pick: Pick, places: list[int]) -> Iterator[Unit]:
    for line, source, target, *codes in pick(places):
        first, second = map(languages.tag, codes if codes[1:] else _pair(codes[0]) or ("", ""))
        yield Unit(line, {first: source, second: target}, first)


def _pair(code: str) -> tuple[str, ...]:
    """The two languages of "en-de" or "eng_Latn-deu_Latn"."""
    found = re.fullmatch(r"([a-z]{2}\w{0,6})-([a-z]{2}\w{0,6})", code)
    return found.groups() if found and all(map(languages.known, found.groups())) else ()
