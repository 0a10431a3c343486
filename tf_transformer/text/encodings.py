"""Turns a file or stream into text. No encoding is ever guessed.

Text is what its byte-order mark says, or else what the user or the format says, or else UTF-8.
"""

import codecs
import contextlib
import io
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from tf_transformer.errors import UserError
from tf_transformer.files import PathLike

Source = PathLike | IO[bytes]

COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
BAD_BYTE = "\udcff"  # Stands for an undecodable byte. No valid text holds a lone surrogate.
BAD_BYTES = re.compile("[\ud800-\udfff]+")

_MARKS = {"\ufeff".encode(f"utf-{n}-{end}"): f"utf-{n}" for n in (32, 16) for end in ("le", "be")}
_MARKS[codecs.BOM_UTF8] = "utf-8-sig"
# UTF-16 without a mark passes for UTF-8 that is full of NULs.
_NOT_UTF8 = re.compile("[\0\ud800-\udfff]")
_CHUNK = 1 << 20

codecs.register_error("tf_transformer.mark", lambda error: (BAD_BYTE, error.end))


def check_encoding(encoding: str) -> None:
    try:
        b"\x00\x00\x00\x00".decode(encoding, "ignore")
    except (LookupError, ValueError):
        raise UserError(
            f"There is no encoding {encoding!r}; give one such as utf-8, cp1251 or shift_jis."
        ) from None


def declared(encoding: str) -> str | None:
    """The codec for a name that a file gives in ASCII, unless it is unknown or cannot be so."""
    with contextlib.suppress(LookupError, UnicodeError):
        if "<".encode(encoding) == b"<":
            codec = codecs.lookup(encoding).name
            # Each of these includes the other, and files that name the lesser use the rest too.
            return {"ascii": "utf-8", "iso8859-1": "cp1252"}.get(codec, codec)
    return None


def read_text(source: Source, name: str, encoding: str | None = None) -> Iterator[str]:
    """Yields the text in chunks, up to the first byte that cannot be decoded, which is refused."""
    feeds = returns = 0
    for chunk in read_marked(source, name, encoding):
        bad = find_bad_byte(chunk, encoding)
        yield (chunk := chunk[: bad.start()] if bad else chunk)
        feeds, returns = feeds + chunk.count("\n"), returns + chunk.count("\r")
        if bad:
            raise UserError(
                f"{name}, line {(feeds or returns) + 1}: this is not {encoding or 'UTF-8'} text. "
                "Save it as UTF-8, or give its --encoding, such as cp1252, cp1251, gbk or "
                "utf-16-le. An archive or an Office file has to be unpacked or exported first."
            )


def read_marked(source: Source, name: str, encoding: str | None = None) -> Iterator[str]:
    """Yields the text in chunks, with `BAD_BYTE` for what cannot be decoded."""
    check_encoding(encoding := encoding or "utf-8")
    chunks, head = read_bytes(source, name), b""
    while len(head) < 4 and b"\n" not in head and (chunk := next(chunks, b"")):
        head += chunk
    encoding = next((codec for mark, codec in _MARKS.items() if head.startswith(mark)), encoding)
    try:
        yield from codecs.iterdecode(
            itertools.chain([head], chunks), encoding, "tf_transformer.mark"
        )
    except UnicodeError as error:
        raise UserError(f"{name} is not {encoding} ({error}); give another --encoding.") from None


def find_bad_byte(text: str, encoding: str | None) -> re.Match[str] | None:
    """Where text from `read_marked` first shows that it was not in this encoding."""
    return (BAD_BYTES if encoding else _NOT_UTF8).search(text)


def read_bytes(source: Source, name: str) -> Iterator[bytes]:
    """Yields the bytes as soon as they have arrived, unpacked if they are compressed."""
    from xopen import xopen

    with contextlib.ExitStack() as stack:
        try:
            if isinstance(source, str | os.PathLike):
                source = stack.enter_context(Path(source).open("rb"))
        except OSError as error:
            raise UserError(f"{name} cannot be read: {error.strerror}. Check the path.") from None
        try:
            unpacked: Any = xopen(io.BufferedReader(_Borrowed(source)), "rb", threads=0)
            yield from iter(lambda: unpacked.read1(_CHUNK), b"")
        except Exception as error:  # The decompressors' errors share no base class.
            raise UserError(f"{name} is cut short or damaged ({error}); get it again.") from None


class _Borrowed(io.RawIOBase):
    """A stream that `xopen` cannot close. Its first read is long enough to tell the format."""

    def __init__(self, stream: Any) -> None:
        self._read, self._least = getattr(stream, "read1", stream.read), 6

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        while 0 < len(data) < self._least and b"\n" not in data and (more := self._read(1)):
            data += more
        self._least, buffer[: len(data)] = 0, data
        return len(data)
