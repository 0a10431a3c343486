"""Turns a file or stream into text: `xopen` unpacks it, and `chardet` names what is not UTF-8.

The encoding is decided on whole lines, so a pipe gives the same text as a file. A byte that cannot
be decoded becomes a lone surrogate, which no valid text holds.
"""

import codecs
import contextlib
import io
import itertools
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from tf_transformer.errors import UserError
from tf_transformer.files import PathLike

logger = logging.getLogger(__name__)

Source = PathLike | IO[bytes]

COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
BAD_BYTE = "\udcff"
BAD_BYTES = re.compile("[\ud800-\udfff]+")

_MARKS = {"\ufeff".encode(f"utf-{n}-{end}"): f"utf-{n}" for n in (32, 16) for end in ("le", "be")}
_MARKS[codecs.BOM_UTF8] = "utf-8-sig"
_WIDE = ("utf-16-le", "utf-16-be")
_CANDIDATES = (*_WIDE, "cp1252", "cp1251", "cp1253", "cp1256", "cp932", "cp949", "gb18030", "big5")
_CHUNK = 1 << 20
_SAMPLE = 8192

codecs.register_error("tf_transformer.mark", lambda error: (BAD_BYTE, error.end))


def check_encoding(encoding: str) -> None:
    try:
        b"\x00\x00\x00\x00".decode(encoding, "ignore")
    except (LookupError, ValueError):
        raise UserError(
            f"There is no encoding {encoding!r}; give one such as utf-8, cp1251 or shift_jis."
        ) from None


def read_text(source: Source, name: str, encoding: str | None, noticed: set[str]) -> Iterator[str]:
    """Yields the text in chunks. `noticed` has the names already warned about, and gains this."""
    check_encoding(encoding or "utf-8")
    chunks, head = read_bytes(source, name), b""
    while len(head) < _SAMPLE and not re.search(b"[\r\n]", head) and (chunk := next(chunks, b"")):
        head += chunk
    first, chunks = re.split(b"[\r\n]", head[:_SAMPLE])[0], itertools.chain([head], chunks)
    encoding = next((codec for mark, codec in _MARKS.items() if first.startswith(mark)), encoding)
    if not encoding and b"\0" in first and (guess := _guess(first)) in _WIDE:
        encoding = guess
    try:
        if encoding:
            yield from codecs.iterdecode(chunks, encoding, "tf_transformer.mark")
        else:
            yield from _decode_lines(_whole_lines(chunks), name, noticed)
    except UnicodeError as error:
        raise UserError(f"{name} is not {encoding} ({error}); give another --encoding.") from None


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


def _whole_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Cuts the bytes at line ends. XML that is one very long line is cut after a tag."""
    rest = b""
    for chunk in chunks:
        rest += chunk
        end = max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1
        if not end and len(rest) > 4 * _CHUNK:
            end = rest.rfind(b">") + 1 or len(rest)
        yield rest[:end]
        rest = rest[end:]
    yield rest


def _decode_lines(blocks: Iterator[bytes], name: str, noticed: set[str]) -> Iterator[str]:
    """Reads valid UTF-8 as such. The first line that is not ASCII decides about the rest."""
    encoding, number = None, 1
    for block in blocks:
        is_plain = _is_utf8(block, encoding)
        for part in [block] if is_plain else block.splitlines(keepends=True):
            if is_plain or _is_utf8(part, encoding):
                encoding = encoding or (None if part.isascii() else "utf-8")
                yield part.decode()
            else:
                encoding = encoding or _other_encoding(part.strip(b"\0\r\n"), name, number, noticed)
                yield part.decode(encoding or "utf-8", "surrogateescape")
            number += 0 if encoding else part.count(b"\n")


def _is_utf8(data: bytes, encoding: str | None) -> bool:
    """Binary data can be valid UTF-8 by chance, and so can "ß“" in Windows-1252."""
    with contextlib.suppress(UnicodeDecodeError):
        data.decode()
        return encoding == "utf-8" or (b"\xdf" if encoding else b"\0") not in data
    return False


def _other_encoding(line: bytes, name: str, number: int, noticed: set[str]) -> str | None:
    """Windows-1252, or None for a few stray bytes. Any other encoding has to be named."""
    if len(re.findall("[\0\udc80-\udcff]", line.decode(errors="surrogateescape"))) < 4:
        if re.search(b"[\0\x81\x8d\x8f\x90\x9d\xc3\xfd-\xff]", line) or line.isascii():
            return None  # Too little for chardet, and hardly ever in Western text.
    elif (guess := _guess(line)) != "cp1252":
        raise UserError(
            f"{name}, line {number}: this is neither UTF-8 nor Windows-1252, but seems to be "
            f"{guess or 'binary data, such as an archive or an Office file'}. Save it as UTF-8 "
            "text, or give its --encoding, such as cp1251, gbk or shift_jis."
        )
    if name not in noticed:
        noticed.add(name)
        logger.warning(
            f"{name} is not UTF-8 (see line {number}), so it is read as Windows-1252. "
            "If that is wrong, give --encoding."
        )
    return "cp1252"


def _guess(line: bytes) -> str | None:
    import chardet

    sample = line[:_SAMPLE] + b"\n"
    return chardet.detect(sample, include_encodings=_CANDIDATES, compat_names=False)["encoding"]
