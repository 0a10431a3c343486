"""Tables whose cells a library parses: JSON Lines, Parquet and spreadsheets."""

import functools
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tf_transformer.corpus import columns, tables
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import Reader, TextFile, library
from tf_transformer.errors import UserError
from tf_transformer.text.lines import clean

Records = Iterator[tuple[int, dict[str, Any]]]

# A number stays as it was written, since a spreadsheet's "1984" may be a whole sentence.
_decode = json.JSONDecoder(strict=False, parse_int=str, parse_float=str).decode


def reader(
    records: Callable[[TextFile], Records], file: TextFile, reading: ReadingConfig
) -> Reader:
    """Records are flat, or the Hub's `{"translation": {"en": ..., "de": ...}}`."""
    first = [_flat(record) for _, record in itertools.islice(records(file), tables.SAMPLE_ROWS)]
    if len(keys := list(first[0] if first else ())) < 2:
        raise UserError(
            f"{file.name} does not begin with a record of two keys, for a source and a target."
        )
    sample = [
        [cell if isinstance(cell, str) else "" for cell in map(one.get, keys)] for one in first
    ]
    pick = functools.partial(_pick, records, file, keys)
    return tables.reader(file, reading, keys, sample, pick, ordered=False)


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    return record["translation"] if isinstance(record.get("translation"), dict) else record


def _pick(
    records: Callable[[TextFile], Records], file: TextFile, keys: list[str], places: Sequence[int]
) -> Iterator[Any]:
    for line, record in records(file):
        cells = [_flat(record).get(keys[place], ...) for place in places]
        for place, cell in zip(places, cells, strict=True):
            if cell is not None and not isinstance(cell, str):
                fault = "is missing" if cell is ... else f"must be a string, not {cell!r:.40}"
                raise UserError(
                    f'{file.name}, line {line}: the key "{keys[place]}" {fault}. Correct it, with '
                    f"null if there is no text, or choose other keys with {columns.BY_FLAGS}."
                )
        yield line, *(cell or "" for cell in cells)


def json_records(file: TextFile) -> Records:
    for number, line in enumerate(file.lines(), 1):
        start = line[:1] if line.startswith("{") else clean(line)
        if not start or start.startswith(("#", "//", "```")):
            continue
        try:
            if start[0] == "{":
                yield number, _decode(line.lstrip("\ufeff"))
                continue
            cause = (
                'a JSON array, which `jq -c ".[]"` turns into JSON Lines'
                if start[0] == "["
                else "not a JSON object"
            )
        except json.JSONDecodeError as error:
            cause = f"not valid JSON ({error.msg}, column {error.colno})"
        except RecursionError:
            cause = "nested too deeply"
        raise UserError(
            f"{file.name}, line {number}: {cause}. Each line must be one whole object, such as "
            '{"source": "...", "target": "..."}.'
        )


def parquet_records(file: TextFile) -> Records:
    with file.open() as stream, library("pyarrow.parquet", "parquet", file) as parquet:
        batches = parquet.ParquetFile(stream).iter_batches(4096, use_threads=False)
        yield from enumerate((record for batch in batches for record in batch.to_pylist()), 1)


def sheet_reader(file: TextFile, reading: ReadingConfig) -> Reader:
    """Of several sheets with pairs in them, this takes the one that has a header."""
    with file.open() as stream, library("python_calamine", "xlsx", file) as calamine:
        book = calamine.CalamineWorkbook.from_filelike(stream)
        names = [name for name in book.sheet_names if reading.sheet in (None, name)]
        grids = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names
        }
    sheets = {
        name: [
            (line, list(map(_shown, row)))
            for line, row in enumerate(grid, 1)
            if clean("".join(map(str, row)))
        ]
        for name, grid in grids.items()
    }
    parts = {
        name: tables.split(rows, reading)
        for name, rows in sheets.items()
        if tables.usual_width(rows) > 1
    }
    if len(found := [name for name in parts if parts[name][1]] or list(parts)) != 1:
        raise UserError(
            f"{file.name} has the sheets {columns.listed(book.sheet_names)}. Choose with --sheet "
            "one that has two columns."
        )
    title, header, body = parts[found[0]]
    tables.remark(file.name, title, not header and reading.header == "auto", body)
    keys = header[1] if header else [""] * tables.usual_width(body)
    sample = [cells for _, cells in body[: tables.SAMPLE_ROWS]]
    return tables.reader(file, reading, keys, sample, functools.partial(_pick_cells, body, keys))


def _shown(cell: Any) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)


def _pick_cells(
    rows: list[tables.Cells], header: list[str], places: Sequence[int]
) -> Iterator[Any]:
    return ((line, *(cells[place] for place in places)) for line, cells in rows if cells != header)
