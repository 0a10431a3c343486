"""TSV and CSV: which character separates the cells, and whether quotes wrap them."""

import collections
import csv
import functools
import itertools
import logging
import re
from collections.abc import Iterable, Iterator

from tf_transformer.corpus import columns, headers, tables
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.headers import Record
from tf_transformer.corpus.reader import Reader, TextFile
from tf_transformer.errors import UserError
from tf_transformer.text.lines import LINE_LIMIT, clean

logger = logging.getLogger(__name__)

_DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_EXCEL_HINT = re.compile(r'\s*"?sep=([\t,;|])', re.IGNORECASE)

csv.field_size_limit(max(csv.field_size_limit(), LINE_LIMIT))


def reader(file: TextFile, reading: ReadingConfig) -> Reader:
    lines = list(itertools.islice(file.lines(), 2 * tables.SAMPLE_ROWS))
    if hint := _EXCEL_HINT.match(lines[0]):
        lines[0] = ""
    given = _DELIMITERS.get(reading.delimiter) or (hint and hint[1])
    delimiter = given or _find_delimiter(file, lines, reading)
    quotes = reading.quoting != "none"
    if reading.quoting == "auto" and delimiter == "\t":
        quotes = _has_spreadsheet_quotes(file)
    if tables.usual_width(top := _top(lines, delimiter, quotes)) < 2:
        raise UserError(
            f"{file.name}: no tab or other delimiter separates a source from a target. "
            f"{tables.ONE_COLUMN} --delimiter."
        )
    spaced = all('"' not in row.text and any(_in_prose(row, delimiter)) for row in top)
    if spaced and not reading.source_column and not headers.split(top, reading)[1]:
        doubt = f'{file.name}, line {top[0].line}: a "{delimiter}" with a space after it'
        if tables.usual_width(top) > 2:
            cure = f"Wrap such sentences in quotes, or give {columns.BY_FLAGS}."
            raise UserError(f"{doubt} seems to be part of a sentence. {cure}")
        logger.warning(f"{doubt} is taken to separate source and target. Check that it does.")
    return tables.of_grid(file, reading, top, functools.partial(_rows, file, delimiter, quotes))


def _rows(file: TextFile, delimiter: str, quotes: bool) -> Iterator[Record]:
    return _parse(file.lines(), delimiter, quotes, file.name)


def _parse(lines: Iterable[str], delimiter: str, quotes: bool, name: str = "") -> Iterator[Record]:
    """The rows in `lines`. A quote that is not closed is an error if the file's `name` is given."""
    # `csv` takes neither a CR in a line nor spaces after a closing quote.
    padding = re.compile(f'(?<=[^"]")[ \xa0]+(?={re.escape(delimiter)}|$)')
    numbered = enumerate(lines, 1)
    for number, text in numbered:
        if not quotes or '"' not in text:
            yield Record(number, text.split(delimiter), text)
            continue
        ahead, again = itertools.tee(itertools.chain([text], (line for _, line in numbered)))
        tidy = (padding.sub("", line.rstrip("\r").replace("\r", " ")) + "\n" for line in ahead)
        try:
            rows = csv.reader(tidy, delimiter=delimiter, skipinitialspace=True, strict=bool(name))
            cells = next(rows)
            yield Record(number, cells, "\n".join(itertools.islice(again, rows.line_num)))
        except csv.Error:
            raise UserError(
                f"{name}, line {number}: a cell opens with a quote that is not closed at its end. "
                'Wrap the cell in quotes and double those inside it (""), or give --quoting=none.'
            ) from None


def _top(lines: list[str], delimiter: str, quotes: bool) -> list[Record]:
    """The first rows that are not blank. A title with a comma in it stays one cell."""
    rows = [row for row in _parse(lines, delimiter, quotes) if any(map(clean, row.cells))]
    prose = [all(_in_prose(row, delimiter)) for row in rows]
    tight = (n for n, row in enumerate(rows) if len(row.cells) > 1 and not prose[n])
    title = next(tight, 0) if 2 * sum(prose) <= len(rows) else 0
    return [row._replace(cells=[row.text]) for row in rows[:title]] + rows[title:]


def _in_prose(row: Record, delimiter: str) -> list[bool]:
    """Whether each delimiter has a space after it, as in a sentence. Programs write none."""
    cells = re.sub('"[^"]*"', "_", row.text).split(delimiter)[1:]
    return [delimiter in ",;" and cell[0] == " " for cell in cells if cell.strip()] or [False]


def _find_delimiter(file: TextFile, lines: list[str], reading: ReadingConfig) -> str:
    """The one that gives a header, or else the tab, or else the most regular rows."""
    is_csv, scores = file.suffix == ".csv", {}
    for name, delimiter in _DELIMITERS.items():
        rows = _top(lines, delimiter, delimiter != "\t" and reading.quoting != "none")
        title, header = headers.split(rows, reading.replace(header="auto"))
        width = len(header.cells) if header else tables.usual_width(rows)
        regular = [row for row in rows if len(row.cells) == width > 1]
        outside = [row for row in regular if delimiter in re.sub('"[^"]*"', "", row.text)]
        tight = sum(not all(_in_prose(row, delimiter)) for row in outside) / max(len(rows), 1)
        # Outside a .csv, commas in every line are more likely one language's sentences.
        if header or (regular if is_csv or name == "tab" else tight > 0.6):
            is_tsv = name == "tab" and (2 * len(regular) > len(rows) - title or not is_csv)
            scores[name] = bool(header), is_tsv, tight, len(regular)
    if len(best := [name for name in scores if scores[name] == max(scores.values())]) > 1:
        ways = " or by a ".join(best)
        raise UserError(f"{file.name}: cells could be separated by a {ways}. Give --delimiter.")
    return _DELIMITERS[best[0]] if best else "\t"


def _has_spreadsheet_quotes(file: TextFile) -> bool:
    """Whether a TSV's quotes wrap cells. In most, they are part of the sentences.

    A spreadsheet wraps every cell that holds a quote or a break. Where there is none, it wraps
    all text, or all that holds a comma. So `"Hi."` among bare sentences is a quotation.
    """
    count: collections.Counter[str] = collections.Counter()
    try:
        for line, cells, text in _rows(file, "\t", quotes=True):
            if '"' not in text and (line > tables.SAMPLE_ROWS or not all(cells[1:] or [""])):
                continue
            if any("\n" in cell and "\t" in cell for cell in cells):
                return False  # A quotation that goes on in the next row.
            for cell in filter(re.compile(r'[^\W\d]|"').search, cells):
                kind = "quote" if re.search('["\t\n]', cell) else "comma" if "," in cell else "text"
                is_bare = cell.strip() in map(str.strip, text.split("\t"))
                count[f"bare {kind}" if is_bare else kind] += 1
            if count["bare quote"] or count["quote"] > 50:
                break
    except UserError:
        return False
    wrapped, bare = count["comma"] + count["text"], count["bare comma"] + count["bare text"]
    if count["bare quote"] or count["quote"] or not wrapped:
        return count["quote"] > 0 and not count["bare quote"]
    if bare > 2:  # More than a header's.
        logger.info(f"{file.name}: quotes around cells may be text or not; --quoting settles it.")
    return wrapped >= 4 * bare or not count["bare comma"] + count["text"]
