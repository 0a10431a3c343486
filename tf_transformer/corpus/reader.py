"""What every form of corpus provides, and the files that it is read from."""

import collections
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

# XML and PO declare their encoding.
_DECLARED = re.compile(rb'(?:\A\s*<\?xml[^>]*encoding *= *.|\n"Content-Type:.*charset=)([\w.-]+)')
_START = 16384
_FEW_LINES = 5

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
    """A file, or a `member` of a zip file, that is read many times."""

    def __init__(
        self, path: Path, reading: ReadingConfig, name: str = "", member: str = ""
    ) -> None:
        self.name = name or str(path)
        self.path = path.absolute()  # The working directory may change between passes.
        inner = Path((member or path.name).lower())
        self.suffix = (Path(inner.stem) if inner.suffix in encodings.COMPRESSED else inner).suffix
        self._member, self._given_encoding = member, reading.encoding
        self._is_damage_slight = False

    def open(self) -> IO[bytes]:
        return (zipfile.Path(self.path, self._member) if self._member else self.path).open("rb")

    def lines(self) -> Iterator[str]:
        """Lines that are not cleaned yet. Old Macs end them with CR, but break a cell with LF."""
        returns, feeds = len(re.findall("\r(?![\r\n])", self.start)), self.start.count("\n")
        return lines.split_lines(self.text(), self.name, returns >= lines.MANY_RETURNS * feeds > 0)

    def text(self) -> Iterator[str]:
        """Chunks of any length. A few bad bytes are marked, so that their pairs can be dropped."""
        with self.open() as stream:
            for chunk in encodings.read_marked(stream, self.name, self._encoding):
                if not self._is_damage_slight and encodings.find_bad_byte(chunk, self._encoding):
                    self._check_damage()
                yield chunk

    def _check_damage(self) -> None:
        """Refuses a file with more than a few bad bytes, as it is in another encoding."""
        total = bad = sound = 0  # A sound line shows the encoding: it is valid, and not ASCII.
        with self.open() as stream:
            for chunk in encodings.read_marked(stream, self.name, self._encoding):
                for line in filter(None, chunk.splitlines()):
                    is_bad = bool(encodings.find_bad_byte(line, self._encoding))
                    total, bad = total + 1, bad + is_bad
                    sound += not is_bad and not line.isascii()
        if bad > max(total / 100, min(_FEW_LINES, sound + total / 20)):
            with self.open() as stream:  # This raises the error, with the first such line.
                collections.deque(encodings.read_text(stream, self.name, self._encoding), 0)
        self._is_damage_slight = True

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
        with self.open() as stream:
            found = _DECLARED.search(next(encodings.read_bytes(stream, self.name), b"")[:_START])
        return self._given_encoding or (encodings.declared(found[1].decode()) if found else None)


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
