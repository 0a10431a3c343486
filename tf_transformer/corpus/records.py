"""Records with keys: JSON, JSON Lines and Parquet. The pairs may be nested in them."""

import collections
import functools
import itertools
import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tf_transformer.corpus import columns, tables
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import Reader, TextFile, library_errors
from tf_transformer.errors import UserError
from tf_transformer.text.lines import clean

logger = logging.getLogger(__name__)

Record = dict[str, Any]
Records = Callable[[TextFile], Iterator[tuple[int, Record]]]
Path = tuple[str, ...]  # The keys that lead to a value, such as ("turns", "en").

# A number stays as it was written, since a spreadsheet's "1984" may be a whole sentence.
_JSON = json.JSONDecoder(strict=False, parse_int=str, parse_float=str)
_NOT_SPACE = re.compile(r"\S")
_ONE_FOR_EACH = 'Each pair needs an object of its own, such as {"source": "...", "target": "..."}.'
_DEEPEST = 20
_MOST_KEYS = 1000


def reader(records: Records, file: TextFile, reading: ReadingConfig) -> Reader:
    first = [_unwrap(record) for _, record in itertools.islice(records(file), tables.SAMPLE_ROWS)]
    # The first record may be the one that lacks a key, so the usual keys count too.
    keys = collections.Counter(itertools.chain(*first))
    paths: list[Path] = [(k,) for k, n in keys.items() if k in first[0] or 2 * n >= len(first)]
    nested = list(dict.fromkeys(path for record in first for path in _nested_text(record)))
    nested = nested[:_MOST_KEYS]
    if len(paths) > _MOST_KEYS:
        raise UserError(f"{file.name} has an object of {len(paths):,} keys. {_ONE_FOR_EACH}")
    if reading.source_column:
        paths = list(dict.fromkeys(paths + nested))
    elif nested:
        paths = _choose_object(file, reading, first, paths, nested)
    if len(paths) < 2:
        raise UserError(f"{file.name} lacks a record of two keys, for a source and a target.")
    found, sample = _table(first, paths, reading)
    pick = functools.partial(_pick, records, file, paths)
    return tables.of_columns(file, reading, found, sample, pick, ordered=False)


def _unwrap(record: Record) -> Record:
    """The Hub's corpora have `{"translation": {"en": ..., "de": ...}}`."""
    return record["translation"] if isinstance(record.get("translation"), dict) else record


def _nested_text(value: Any, path: Path = (), depth: int = 0) -> Iterator[Path]:
    """The path of each string with a letter that lies below a record's own keys."""
    if isinstance(value, str) and depth > 1 and any(map(str.isalpha, value)):
        yield path
    elif isinstance(value, dict) and depth < _DEEPEST:
        for key, inner in value.items():
            yield from _nested_text(inner, (*path, key), depth + 1)
    elif isinstance(value, list) and depth < _DEEPEST:
        for inner in value[: tables.SAMPLE_ROWS]:
            yield from _nested_text(inner, path, depth + 1)


def _choose_object(
    file: TextFile, reading: ReadingConfig, first: list[Record], own: list[Path], nested: list[Path]
) -> list[Path]:
    """The keys of the object that names a source and a target. Nothing else is taken for them."""
    inner = [path for path in nested if len(path) > 1]
    parents = {path[:1] for path in inner}
    own = [path for path in own if path not in parents]
    objects: dict[Path, list[Path]] = {(): own}
    for path in inner:
        objects.setdefault(path[:-1], []).append(path)
    named = []
    for paths in objects.values():
        found, sample = _table(first, paths, reading)
        filled = [
            one
            for one, path in zip(found, paths, strict=True)
            if path in nested or any(row[one.place] for row in sample)
        ]
        texts = [one for one in filled if tables.content(one, sample, reading) == "text"]
        if columns.name_two_sides(texts):
            named.append(paths)
    if len(named) != 1 and own not in named:
        keys = columns.listed([".".join(path) for path in dict.fromkeys(own + nested)])
        raise UserError(
            f"{file.name} has the keys {keys}, and it is not clear which two hold the pairs. "
            f"Name them with {columns.BY_FLAGS}."
        )
    if named[1:]:
        logger.warning(
            f"{file.name}: the pairs under {columns.listed(named[1][0][:-1])} are not read. To "
            f"read those instead, give {columns.BY_FLAGS}, as in {'.'.join(named[1][0])}."
        )
    return named[0]


def _table(
    first: list[Record], paths: list[Path], reading: ReadingConfig
) -> tuple[list[columns.Column], list[list[str]]]:
    """A column for each path, and the text of the first rows."""
    found = [
        columns.column(place, path[-1], reading)._replace(name=clean(".".join(path)))
        for place, path in enumerate(paths)
    ]
    rows = itertools.zip_longest(*(_values(first, path)[: tables.SAMPLE_ROWS] for path in paths))
    return found, [[cell if type(cell) is str else "" for cell in row] for row in rows]


def _values(value: Any, path: Path) -> list[Any]:
    """What is at `path`: a value for each item of the lists on the way, and `...` if missing."""
    if not path:
        return [value]
    if isinstance(value, list):
        return [found for item in value for found in _values(item, path)]
    return _values(value.get(path[0], ...) if isinstance(value, dict) else value and ..., path[1:])


def _pick(records: Records, file: TextFile, paths: list[Path], places: Sequence[int]) -> Any:
    chosen = [paths[place] for place in places]
    for line, record in records(file):
        values = [_values(_unwrap(record), path) for path in chosen]
        for row in itertools.zip_longest(*values, fillvalue=...):
            for path, cell in zip(chosen, row, strict=True):
                if not isinstance(cell, str | None):
                    fault = "is missing" if cell is ... else f"must be a string, not {cell!r:.40}"
                    raise UserError(
                        f'{file.name}, line {line}: the key "{".".join(path)}" {fault}. Correct '
                        "it, with null if there is no text, or choose other keys with "
                        f"{columns.BY_FLAGS}."
                    )
            yield line, *(cell or "" for cell in row)


def json_records(file: TextFile) -> Iterator[tuple[int, Record]]:
    """JSON Lines are streamed. An array, or an object of several lines, is read whole."""
    opening, line_end, _ = file.start.partition("\n")
    is_one_line = line_end and opening.rstrip().endswith("}")
    is_document = file.suffix == ".json" and opening[0] == "{" and not is_one_line
    if opening[0] == "[" or opening.rstrip() == "{" or is_document:
        return _decode("".join(file.text()), file, 1)
    lines = (
        (number, line)
        for number, line in enumerate(file.lines(), 1)
        if line[:1] == "{" or (clean(line) and not clean(line).startswith(("#", "//", "```")))
    )
    return (record for number, line in lines for record in _decode(line, file, number))


def _decode(text: str, file: TextFile, line: int) -> Iterator[tuple[int, Record]]:
    """Each object in `text`, with `line`, where `text` begins. An array's are numbered from it."""
    text, end = text.lstrip("\ufeff"), 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = _JSON.raw_decode(text, start.start())
        except (json.JSONDecodeError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            cause = re.sub(r"line \d+ ", "", str(error))
            raise UserError(
                f"{file.name}, line {line}: not valid JSON ({cause}). Correct it, or get the file "
                "again if it is cut short."
            ) from None
        for number, record in enumerate(value if isinstance(value, list) else [value], line):
            if not isinstance(record, dict):
                raise UserError(f"{file.name}, line {number}: not a JSON object. {_ONE_FOR_EACH}")
            yield number, record


def parquet_records(file: TextFile) -> Iterator[tuple[int, Record]]:
    with file.open() as stream, library_errors(file, extra="parquet"):
        from pyarrow.parquet import ParquetFile

        batches = ParquetFile(stream).iter_batches(4096, use_threads=False)
        yield from enumerate((record for batch in batches for record in batch.to_pylist()), 1)
