"""Two files, whose nth lines or SGML segments translate each other."""

import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from tf_transformer.corpus import wmt
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import Reader, Row, Side, TextFile
from tf_transformer.errors import UserError
from tf_transformer.text import languages
from tf_transformer.text.lines import clean

logger = logging.getLogger(__name__)


def reader(files: Sequence[TextFile], reading: ReadingConfig) -> Reader:
    name = ",".join(file.name for file in files)
    ends = [languages.of_file(file.name) for file in files]
    if ends[0] == ends[1]:
        ends = [None, None]
    elif not languages.fit(reading.languages, ends):
        doubt = (
            f"By their names, {name} go from {ends[0] or '?'} to {ends[1] or '?'}, not as the "
            "model or --source_lang and --target_lang say. Swap the files, or correct the flags."
        )
        if all(ends) and languages.fit(reading.languages, ends[::-1]):
            raise UserError(doubt)
        logger.warning(doubt)  # An ending such as .mt need not be a language.
        ends = [None, None]
    rows = functools.partial(_segments if any(map(wmt.is_sgml, files)) else _lines, *files)
    sides = [Side(Path(file.name).name, end) for file, end in zip(files, ends, strict=True)]
    return Reader(name, rows, sides, [file.path for file in files])


def _lines(one: TextFile, other: TextFile) -> Iterator[Row]:
    pairs = itertools.zip_longest(one.lines(), other.lines())
    last = 0  # The last line with text on either side. Blank ones after it are no pairs.
    both_have_text = True
    for number, (source, target) in enumerate(pairs, 1):
        if source is None or target is None:
            rest = itertools.chain([(source, target)], pairs)
            if not both_have_text or any(clean(left or right or "") for left, right in rest):
                _check_lengths(one, other, "lines")
            return
        both_have_text = _has_text(source) and _has_text(target)
        if both_have_text or _has_text(source) or _has_text(target):
            if number > last + 1:
                yield from ((blank, "", "") for blank in range(last + 1, number))
            last = number
            yield number, source, target


def _has_text(line: str) -> bool:
    return line[:1].isalnum() or bool(clean(line))


def _segments(one: TextFile, other: TextFile) -> Iterator[Row]:
    for source, target in itertools.zip_longest(_units(one), _units(other)):
        if source is None or target is None:
            _check_lengths(one, other, "segments")
        elif source.place and target.place and source.place != target.place:
            raise UserError(
                f"{one.name}, line {source.line}, has {source.place} where {other.name}, line "
                f"{target.line}, has {target.place}. {wmt.SAME_ORDER}"
            )
        else:
            yield source.line, source.text, target.text


def _units(file: TextFile) -> Iterator[wmt.Segment]:
    """SGML's segments, or the lines of plain text without the blank ones at its end."""
    if wmt.is_sgml(file):
        return wmt.sgml_segments(file)
    return (wmt.Segment(number, line, None) for number, line, _ in _lines(file, file))


def _check_lengths(source: TextFile, target: TextFile, unit: str) -> None:
    sources, targets = (sum(1 for _ in _units(file)) for file in (source, target))
    if sources != targets:
        raise UserError(
            f"The sides are of unequal length: {source.name} has {sources} {unit} but "
            f"{target.name} has {targets}. Each must translate the one at the same place in the "
            "other file; look for one that is missing or broken in two."
        )
