"""TSV and CSV: the delimiter, the quotes, and rows of an unusual width."""

import collections
import csv
import functools
import itertools
import logging
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tf_transformer.corpus import columns, tables
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import Reader, TextFile
from tf_transformer.errors import UserError
from tf_transformer.text.lines import LINE_LIMIT, clean

logger = logging.getLogger(__name__)

_NAMES = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "pipe"}
_EXCEL_HINT = re.compile(r'\s*"?sep=([\t,;|])', re.IGNORECASE)
_MOST_LINES_IN_ROW = 100
_NO_ROW = ("#", "```")  # A comment, or the fence around a table copied from Markdown.

csv.field_size_limit(max(csv.field_size_limit(), LINE_LIMIT))


class _Layout(NamedTuple):
    delimiter: str
    quotes: bool
    first_line: int  # Of the pairs.
    header: list[str] | None
    width: int
    of_terms: bool  # Where no cell is a sentence, a further one is a note and not a torn-off half.


def reader(file: TextFile, reading: ReadingConfig) -> Reader:
    lines, size = [], 0
    for line in file.lines():
        lines.append(line)
        # Enough for `SAMPLE_ROWS` rows, unless they are very long.
        if (
            size := size + max(len(line), bool(line) * 2 * LINE_LIMIT // tables.SAMPLE_ROWS) + 1
        ) > 2 * LINE_LIMIT:
            break
    if hint := _EXCEL_HINT.match(lines[0]):
        lines[0] = ""
    given = [one for one, name in _NAMES.items() if name == reading.delimiter]
    delimiter = given[0] if given else hint[1] if hint else _find_delimiter(file, lines, reading)
    quotes = reading.quoting != "none"
    if reading.quoting == "auto" and delimiter == "\t":
        quotes = _has_spreadsheet_quotes(file)
    title, header, body = tables.split(_sample(lines, delimiter, quotes), reading)
    width, names = tables.usual_width(body), header[1] if header else []
    if names and len(widths := {len(cells) for _, cells in body}) == 1 and width > len(names):
        if width == len(names) + 1 and all(cells[0].isdecimal() for _, cells in body):
            names = ["", *names]  # R leaves its row numbers without a name.
        elif delimiter == "\t":
            names = names + [""] * (min(widths) - len(names))
    if (width := len(names) or width) < 2:
        raise _one_column(file)
    if (
        not header
        and not reading.source_column
        and body
        and all(
            any(_spaced(cells, delimiter)) and '"' not in lines[line - 1] for line, cells in body
        )
    ):
        doubt = f'{file.name}, line {body[0][0]}: a "{delimiter}" with a space after it'
        if width > 2:
            raise UserError(
                f"{doubt} seems to be part of a sentence. Wrap such sentences in quotes, or if it "
                f"does separate cells, give {columns.BY_FLAGS}."
            )
        logger.warning(f"{doubt} is taken to separate source and target. Check that it does.")
    tables.remark(file.name, title, not header and reading.header == "auto", body)
    sample = [cells for _, cells in body]
    of_terms = width == 2 and 2 * sum(
        any(map(tables.is_sentence, cells)) for cells in sample
    ) < len(sample)
    first_line = body[0][0] if body else len(lines) + 1
    layout = _Layout(delimiter, quotes, first_line, header and header[1], width, of_terms)
    pick = functools.partial(_pick, file, layout)
    return tables.reader(file, reading, names or [""] * width, sample, pick)


def _records(
    lines: Iterable[str], delimiter: str, quotes: bool
) -> Iterator[tuple[int, list[str], bool]]:
    """Each row's line, its cells, and whether its quotes are sound. If not, the cells keep them."""
    numbered = enumerate(lines, 1)
    ahead: collections.deque[tuple[int, str]] = collections.deque()
    opening = re.compile(f'(?:^|{re.escape(delimiter)}) *"')
    padding = re.compile(f'(?<=")[ \xa0]+(?={re.escape(delimiter)}|$)')  # `csv` refuses it.

    def following() -> Iterator[str]:
        for place in range(_MOST_LINES_IN_ROW):
            ahead.extend(itertools.islice(numbered, place == len(ahead)))
            yield from (line for _, line in itertools.islice(ahead, place, place + 1))

    while item := (ahead.popleft() if ahead else next(numbered, None)):
        number, text = item
        if not (quotes and '"' in text and opening.search(text)):
            yield number, text.split(delimiter), True
            continue
        for trim in str, functools.partial(padding.sub, ""):
            ended = (
                trim(line).rstrip("\r").replace("\r", " ") + "\n"
                for line in itertools.chain([text], following())
            )
            parser = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                cells, joined = next(parser), list(itertools.islice(ahead, parser.line_num - 1))
                break
            except csv.Error:
                cells, joined = [], []
        # In TSV, a quote never joins lines that are each a whole row.
        whole = (
            delimiter == "\t"
            and joined
            and all(
                line.count("\t") >= max(1, text.count("\t"))
                for _, line in [item, *joined]
                if line.strip()
            )
        )
        for _ in [] if whole else joined:
            ahead.popleft()
        yield (
            (number, text.split(delimiter), False) if whole or not cells else (number, cells, True)
        )


def _sample(lines: list[str], delimiter: str, quotes: bool) -> list[tables.Cells]:
    rows = [
        (line, cells)
        for line, cells, _ in _records(lines, delimiter, quotes)
        if any(map(clean, cells))
    ]
    # Among rows that a program wrote, a first line with a space after each comma is a title.
    prose = [
        len(cells) > 1
        and all(_spaced(cells, delimiter))
        and any(cells[1:])
        and '"' not in lines[line - 1]
        for line, cells in rows
    ]
    count = len(
        list(
            itertools.takewhile(
                bool, (one or len(cells) == 1 for one, (_, cells) in zip(prose, rows, strict=True))
            )
        )
    )
    count = count if 2 * sum(prose) <= len(rows) and count < len(rows) else 0
    return [(line, [delimiter.join(cells)]) for line, cells in rows[:count]] + rows[count:]


def _spaced(cells: list[str], delimiter: str) -> list[bool]:
    """Whether each delimiter looks like a sentence's: a program writes no space after it."""
    return [delimiter in ",;" and cell[0] == " " for cell in cells[1:] if cell.strip()] or [False]


def _find_delimiter(file: TextFile, lines: list[str], reading: ReadingConfig) -> str:
    """The one that gives a header, or else the tab, or else the most regular rows."""
    is_csv, scores = file.suffix == ".csv", {}
    for delimiter in _NAMES:
        rows = _sample(lines, delimiter, reading.quoting != "none")
        _, header, body = tables.split(rows, reading.replace(header="auto"))
        width = len(header[1]) if header else tables.usual_width(body)
        regular = [(line, cells) for line, cells in body if len(cells) == width > 1]
        tight = sum(
            (not all(_spaced(cells, delimiter)) or lines[line - 1].startswith('"'))
            and not any(cell.count('"') % 2 and cell.strip()[0] == '"' for cell in cells)
            for line, cells in regular
        ) / max(len(rows), 1)
        # Outside a .csv, commas in every line are more likely one language's sentences.
        if header or (regular if is_csv or delimiter == "\t" else tight > 0.6):
            is_tsv = delimiter == "\t" and (2 * len(regular) > len(body) or not is_csv)
            scores[delimiter] = bool(header), is_tsv, tight, len(regular)
    if len(best := [one for one in scores if scores[one] == max(scores.values())]) > 1:
        ways = " or by a ".join(_NAMES[one] for one in best)
        raise UserError(
            f"{file.name}: cells could be separated by a {ways}. Say which with --delimiter."
        )
    if not best:
        raise _one_column(file)
    return best[0]


def _has_spreadsheet_quotes(file: TextFile) -> bool:
    """Whether a TSV's quotes wrap cells. In most, they are part of the sentences.

    A spreadsheet wraps every cell that holds a quote or a break. Where there is none, it wraps
    all text, or all that holds a comma. So `"Hi."` among bare sentences is a quotation.
    """
    count: collections.Counter[tuple[str, bool]] = collections.Counter()
    first = 0
    lines, raw = itertools.tee(file.lines())
    texts = enumerate(raw, 1)
    for number, cells, sound in _records(lines, "\t", True):
        text = next(line for place, line in texts if place == number)
        if '"' in text or (number <= tables.SAMPLE_ROWS and sum(map(bool, cells)) > 1):
            for cell in filter(re.compile(r'[^\W\d]|"').search, cells):
                wrapped = sound and ("\n" in cell or '"{}"'.format(cell.replace('"', '""')) in text)
                count[
                    "quote" if re.search('["\t\n]', cell) else "comma" if "," in cell else "other",
                    wrapped,
                ] += 1
                first = first or wrapped * number
            if count["quote", True] + count["quote", False] > 100 or count["other", True] > 1000:
                break
    if lead := count["quote", True] - count["quote", False]:
        return lead > 0
    bare, wrapped_cells = (count["comma", one] + count["other", one] for one in (False, True))
    if first and bare > 2:  # More than a header's.
        logger.info(
            f"{file.name}, line {first}: quotes around a whole cell may be a spreadsheet's or "
            "the sentence's. --quoting settles it."
        )
    return bool(first) and (
        wrapped_cells >= 4 * bare or not count["comma", False] + count["other", True]
    )


def _pick(file: TextFile, layout: _Layout, places: Sequence[int]) -> Iterator[Any]:
    chosen = operator.itemgetter(*places)
    for line, cells, sound in _records(file.lines(), layout.delimiter, layout.quotes):
        # Where tables were joined end to end, the header comes again.
        if line < layout.first_line or cells == layout.header:
            continue
        if not sound and layout.delimiter != "\t":
            raise UserError(
                f"{file.name}, line {line}: a cell opens with a quote that is not closed at its "
                'end. Wrap the cell in quotes and double those inside it (""), or give '
                "--quoting=none if no cell is wrapped."
            )
        if not cells[0][:1].isalnum() and (
            not any(map(clean, cells)) or (len(cells) == 1 and cells[0].startswith(_NO_ROW))
        ):
            continue
        if len(cells) != layout.width and (cure := _fault(cells, layout, max(places))):
            raise UserError(
                f"{file.name}, line {line}: the table has {layout.width} columns but this row "
                f"has {len(cells)}. {cure}."
            )
        yield line, *chosen(cells)


def _fault(cells: list[str], layout: _Layout, last: int) -> str | None:
    """What to do about a row of an unusual width, unless its pair is not in doubt."""
    name = _NAMES[layout.delimiter]
    if len(cells) <= last:
        return f"A {name} is missing, or a sentence is broken over two lines; correct it"
    if (
        layout.of_terms
        and not any(map(tables.is_sentence, cells[: last + 1]))
        and not any(_spaced(cells, layout.delimiter))
    ):
        return None
    if (
        len(cells) < layout.width
    ):  # Editors drop a line's last tabs, but no program its last commas.
        cure = f"Add the missing cell, or wrap in quotes the sentences that hold a {name}"
        return None if layout.header or name == "tab" else cure
    surplus = [cell for cell in cells[last + 1 :] if clean(cell)]
    if not surplus or (layout.width == 2 and surplus[0].startswith(tables.TATOEBA_CREDIT)):
        return None
    action = "replace it with a space" if name == "tab" else "wrap its cell in quotes"
    return f"If a sentence holds a {name}, {action}"


def _one_column(file: TextFile) -> UserError:
    return UserError(
        f"{file.name}: no tab or other delimiter separates a source from a target. If each "
        "language has its own file, give SOURCE_FILE,TARGET_FILE; otherwise give --delimiter."
    )
