"""Tables whose cells a library parses: JSON Lines, Parquet and spreadsheets."""

import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tf_transformer.corpus import columns, headers, tables
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import Reader, TextFile
from tf_transformer.errors import UserError
from tf_transformer.text.lines import clean

Records = Callable[[TextFile], Iterator[tuple[int, dict[str, Any]]]]

# A number stays as it was written, since a spreadsheet's "1984" may be a whole sentence.
_decode = json.JSONDecoder(strict=False, parse_int=str, parse_float=str).decode


def reader(records: Records, file: TextFile, reading: ReadingConfig) -> Reader:
    first = [_flat(record) for _, record in itertools.islice(records(file), tables.SAMPLE_ROWS)]
    if len(keys := list(first[0] if first else ())) < 2:
        raise UserError(f"{file.name} lacks a record of two keys, for a source and a target.")
    sample = [[one[key] if type(one.get(key)) is str else "" for key in keys] for one in first]
    pick = functools.partial(_pick, records, file, keys)
    return tables.of_columns(file, reading, keys, sample, pick, ordered=False)


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """The Hub's corpora have `{"translation": {"en": ..., "de": ...}}`."""
    return record["translation"] if isinstance(record.get("translation"), dict) else record


def _pick(records: Records, file: TextFile, keys: list[str], places: Sequence[int]) -> Any:
    for line, record in records(file):
        cells = {keys[place]: _flat(record).get(keys[place], ...) for place in places}
        for key, cell in cells.items():
            if not isinstance(cell, str | None):
                fault = "is missing" if cell is ... else f"must be a string, not {cell!r:.40}"
                raise UserError(
                    f'{file.name}, line {line}: the key "{key}" {fault}. Correct it, with null if '
                    f"there is no text, or choose other keys with {columns.BY_FLAGS}."
                )
        yield line, *(cell or "" for cell in cells.values())


def json_records(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(file.lines(), 1):
        if line[:1] != "{" and (not clean(line) or clean(line).startswith(("#", "//", "```"))):
            continue
        try:
            record, cause = _decode(line.lstrip("\ufeff")), "not a JSON object"
        except (json.JSONDecodeError, RecursionError) as error:
            record, cause = None, f"not valid JSON ({str(error).replace('line 1 ', '')})"
        if not isinstance(record, dict):
            raise UserError(
                f"{file.name}, line {number}: {cause}. Each line must be one whole object, such as "
                """{"source": "...", "target": "..."}. `jq -c ".[]"` makes that of an array."""
            )
        yield number, record


def parquet_records(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    with file.open() as stream, _needing("parquet", file):
        from pyarrow.parquet import ParquetFile

        batches = ParquetFile(stream).iter_batches(4096, use_threads=False)
        yield from enumerate((record for batch in batches for record in batch.to_pylist()), 1)


def sheet_reader(file: TextFile, reading: ReadingConfig) -> Reader:
    """Of several sheets with two columns, this takes the one that has a header."""
    sheets = {}
    with file.open() as stream, _needing("xlsx", file):
        from python_calamine import CalamineWorkbook

        book = CalamineWorkbook.from_filelike(stream)
        for name in filter(lambda name: reading.sheet in (None, name), book.sheet_names):
            grid = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            shown = ([f"{c:.15g}" if type(c) is float else str(c) for c in row] for row in grid)
            rows = [headers.Record(*row) for row in enumerate(shown, 1) if clean("".join(row[1]))]
            if tables.usual_width(rows) > 1:
                sheets[name] = rows
    found = [rows for rows in sheets.values() if headers.split(rows[:99], reading)[1]]
    if len(found := found or list(sheets.values())) != 1:
        has = f"{file.name} has the sheets {columns.listed(book.sheet_names)}"
        raise UserError(f"{has}. Choose with --sheet one that has a column for each language.")
    return tables.of_grid(file, reading, found[0][: tables.SAMPLE_ROWS], found[0].__iter__)


@contextlib.contextmanager
def _needing(extra: str, file: TextFile) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise UserError(f"{file.name} needs an extra: pip install '.[{extra}]'") from None
    except Exception as error:  # A library's errors share no base class.
        raise UserError(f"{file.name} is damaged ({error}); save it again.") from None
