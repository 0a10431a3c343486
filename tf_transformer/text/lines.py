"""Splits text into lines and cleans them. All text that a user gives passes through here."""

import re
import unicodedata
from collections.abc import Iterator

from tf_transformer.errors import UserError
from tf_transformer.text import encodings
from tf_transformer.text.encodings import Source

LINE_LIMIT = 1_000_000  # Characters.

_BREAKS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_INVISIBLE = re.compile("\ufeff|\x1b\\[[0-9;]*m")  # Byte-order marks and a terminal's colours.
_ANY_LINE_END = re.compile("\r\n?|\n")
MANY_RETURNS = 5  # Carriage returns for each line feed, from which on they end lines.


def clean(text: str) -> str:
    """`text` as one trimmed NFC line: breaks, tabs and other controls become a space."""
    if not text.isprintable():
        text = _BREAKS.sub(" ", _INVISIBLE.sub("", text))
        text = encodings.BAD_BYTES.sub("\ufffd", text)
    return unicodedata.normalize("NFC", text).strip()


def is_damaged(raw: str) -> bool:
    """Whether text that has not been cleaned yet holds a byte that could not be decoded."""
    return not raw.isprintable() and encodings.BAD_BYTES.search(raw) is not None


def read_lines(
    source: Source, *, encoding: str | None = None, name: str | None = None
) -> Iterator[str]:
    """Yields each line of a file or binary stream, cleaned, blank ones too.

    On a pipe or terminal a line comes as soon as it has arrived. `name` is what messages call
    the source.
    """
    return map(clean, read_raw_lines(source, name or str(source), encoding))


def read_raw_lines(source: Source, name: str, encoding: str | None = None) -> Iterator[str]:
    """Each line as it is, without its line end."""
    return split_lines(encodings.read_text(source, name, encoding), name)


def split_lines(chunks: Iterator[str], name: str, old_mac: bool = False) -> Iterator[str]:
    """The lines of a text. One over `LINE_LIMIT` is an error. With `old_mac`, a CR ends a line."""
    count = 0
    for lines, unfinished in _split(chunks, old_mac or None):
        if max(map(len, lines), default=0) > LINE_LIMIT or len(unfinished) > LINE_LIMIT + 1:
            lines = lines[: [len(line) > LINE_LIMIT for line in (*lines, unfinished)].index(True)]
            yield from lines
            raise UserError(
                f"{name}, line {count + len(lines) + 1}: longer than the limit of {LINE_LIMIT:,} "
                "characters. Put each sentence or paragraph on a line of its own."
            )
        count += len(lines)
        yield from lines


def _split(chunks: Iterator[str], old_mac: bool | None) -> Iterator[tuple[list[str], str]]:
    """Yields, for each chunk, the lines that it completes and the line that is still open.

    A lone CR does not end a line, unless the text has no LF, or several CRs before its first LF.
    """
    rest, after_return = "", False
    for chunk in filter(None, chunks):
        rest += chunk.removeprefix("\n") if after_return else chunk
        if old_mac is None:
            first, feed, _ = rest.partition("\n")
            if first[:-1].count("\r") >= MANY_RETURNS or feed:
                old_mac = first[:-1].count("\r") >= MANY_RETURNS
        if old_mac:
            after_return = rest.endswith("\r")
            *lines, rest = _ANY_LINE_END.split(rest)
        else:
            *lines, rest = rest.replace("\r\n", "\n").split("\n")
        yield lines, rest
    if rest:
        lines = rest.split("\r") if old_mac is None else [rest.removesuffix("\r")]
        yield lines if lines[-1] else lines[:-1], ""
