"""What every form of corpus provides, and the files that it is read from."""

import contextlib
import functools
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.errors import UserError
from tf_transformer.text import encodings, lines

# The line (or, without lines, the pair's number), the source and the target, not cleaned yet.
Row = tuple[int, str, str]

# XML and PO declare their encoding. An editor that saves them as Unicode or Windows-1252 leaves
# the declaration as it was, so of those the bytes are believed instead.
_DECLARED = re.compile(rb'(?:\A\s*<\?xml[^>]*encoding *= *.|\n"Content-Type:.*charset=)([\w.-]+)')
_UNRELIABLE = re.compile(r"utf.*|.*ascii|.*1252|iso.?8859.1|latin.?1", re.I)
_START = 16384

GAP = "\ufffc"  # Stands where a placeholder was, whose text the file does not give.


class Unfinished(str):
    """A side that is counted but never used. It is empty, has a `GAP`, or is a draft."""


class Unit(NamedTuple):
    """One sentence in each of its languages, as a translation memory stores it."""

    line: int
    texts: dict[str, str]  # By language.
    source_lang: str | None


class Side(NamedTuple):
    """Where in the data a side is, in words, and its language if the data names it."""

    place: str
    language: str | None = None


class Reader(NamedTuple):
    """One corpus in one form. Each call of `rows` starts a pass over it."""

    name: str
    rows: Callable[[], Iterator[Row]]
    sides: Sequence[Side]
    files: Sequence[Path] = ()


def of_pairs(pairs: Sequence[Sequence[str]], name: str, languages: Sequence[str | None]) -> Reader:
    rows = [(number, source, target) for number, (source, target) in enumerate(pairs, 1)]
    return Reader(name, rows.__iter__, [Side("", language) for language in languages])


class TextFile:
    """A file, or a `member` of a zip file, that is read many times but warned about only once."""

    def __init__(
        self, path: Path, reading: ReadingConfig, name: str = "", member: str = ""
    ) -> None:
        self.name = name or str(path)
        self.path = path.absolute()  # The working directory may change between passes.
        inner = Path((member or path.name).lower())
        self.suffix = (Path(inner.stem) if inner.suffix in encodings.COMPRESSED else inner).suffix
        self._member, self._given_encoding = member, reading.encoding
        self._noticed: set[str] = set()

    def open(self) -> IO[bytes]:
        return (zipfile.Path(self.path, self._member) if self._member else self.path).open("rb")

    def lines(self) -> Iterator[str]:
        """Lines that are not cleaned yet. Old Macs end them with CR, but break a cell with LF."""
        returns, feeds = len(re.findall("\r(?![\r\n])", self.start)), self.start.count("\n")
        return lines.split_lines(self.text(), self.name, returns >= lines.MANY_RETURNS * feeds > 0)

    def text(self) -> Iterator[str]:
        """Chunks of any length."""
        with self.open() as stream:
            yield from encodings.read_text(stream, self.name, self._encoding, self._noticed)

    @functools.cached_property
    def start(self) -> str:
        """The first characters that are not white space, by which a format is recognised."""
        start = ""
        for chunk in self.text():
            if len(start := (start + chunk).lstrip("\ufeff \t\r\n")) >= _START:
                break
        return start[:_START]

    @functools.cached_property
    def _encoding(self) -> str | None:
        with self.open() as stream, contextlib.suppress(UserError):
            found = _DECLARED.search(next(encodings.read_bytes(stream, self.name), b"")[:_START])
            if found and not self._given_encoding and not _UNRELIABLE.fullmatch(found[1].decode()):
                encodings.check_encoding(found[1].decode())
                return found[1].decode()
        return self._given_encoding


@contextlib.contextmanager
def library_errors(file: TextFile, extra: str) -> Iterator[None]:
    """Explains why the library that comes with an `extra` could not read `file`."""
    try:
        yield
    except UserError:
        raise
    except ImportError:
        raise UserError(f"{file.name} needs an extra: pip install '.[{extra}]'") from None
    except Exception as error:  # A library's errors share no base class.
        raise UserError(f"{file.name} is damaged ({error}); save it again.") from None
