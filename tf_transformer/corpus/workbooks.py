"""Spreadsheets: .xlsx, .xls and .ods."""

import contextlib
import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from tf_transformer.corpus import columns, headers, tables
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import Reader, TextFile, library_errors
from tf_transformer.errors import UserError
from tf_transformer.text.lines import clean

# calamine fills in every cell between the first and the last, so one stray cell costs gigabytes.
# A sheet may span this many cells, and this many more for each byte of its file.
_CELLS, _CELLS_PER_BYTE = 3_000_000, 10
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]+)(\d+)[^<>]*+(?<!/)>\s*+(?!</)""")
_ODS_ROW_OR_CELL = re.compile(
    rb'<table:table-(row|cell)(?=[\s/>])(?=[^<>]*?-repeated="(\d+)"|)([^<>]*value-type)?'
)


def reader(file: TextFile, reading: ReadingConfig) -> Reader:
    """Of several sheets with two columns or more, this takes the one that has a header."""
    with file.open() as stream, library_errors(file, extra="xlsx"):
        from python_calamine import CalamineWorkbook

        _check_before_loading(file, stream)
        book = CalamineWorkbook.from_filelike(stream)
        names = [name for name in book.sheet_names if reading.sheet in (None, name)]
        sheets = [list(_rows(file, book.get_sheet_by_name(name))) for name in names]
    sheets = [rows for rows in sheets if tables.usual_width(rows) > 1]
    sheets = [rows for rows in sheets if headers.split(rows[:99], reading)[1]] or sheets
    if len(sheets) != 1:
        raise UserError(
            f"{file.name} has the sheets {columns.listed(book.sheet_names)}. Choose with --sheet "
            "one that has at least two columns, one for each language."
        )
    return tables.of_grid(file, reading, sheets[0][: tables.SAMPLE_ROWS], sheets[0].__iter__)


def _rows(file: TextFile, sheet: Any) -> Iterator[headers.Record]:
    """The rows that are not blank, with numbers as a spreadsheet shows them."""
    _check_size(file, sheet.total_height + 1, sheet.total_width + 1)
    for number, row in enumerate(sheet.to_python(skip_empty_area=False), 1):
        if row.count("") < len(row):
            cells = [f"{cell:.15g}" if type(cell) is float else str(cell) for cell in row]
            if clean("".join(cells)):
                yield headers.Record(number, cells)


def _check_before_loading(file: TextFile, stream: IO[bytes]) -> None:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(stream) as archive:
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]*\.xml", name):
                _check_size(file, *_xlsx_size(archive.read(name)))
            elif name == "content.xml":
                for sheet in archive.read(name).split(b"</table:table>"):
                    _check_size(file, *_ods_size(sheet))
    stream.seek(0)


def _xlsx_size(sheet: bytes) -> tuple[int, int]:
    """The last row and the last column that have a value."""
    height, letters = 0, set()
    for cell in _FILLED_CELL.finditer(sheet):
        height = max(height, int(cell[2]))
        letters.add(cell[1])
    return height, max(map(_column_number, letters), default=0)


def _ods_size(sheet: bytes) -> tuple[int, int]:
    """The same for OpenDocument, whose rows and cells say only how often they repeat."""
    height = width = row = column = 0
    for tag in _ODS_ROW_OR_CELL.finditer(sheet):
        repeats = int(tag[2] or 1)
        row, column = (row + repeats, 0) if tag[1] == b"row" else (row, column + repeats)
        if tag[3]:
            height, width = row, max(width, column)
    return height, width


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[::-1]))


def _check_size(file: TextFile, height: int, width: int) -> None:
    if height * width > _CELLS + _CELLS_PER_BYTE * file.path.stat().st_size:
        raise UserError(
            f"{file.name} has a sheet of {height:,} rows and {width:,} columns that is nearly "
            "empty. Delete the stray cells far from the table (Ctrl+End finds the last), or copy "
            "the table to a new workbook."
        )
