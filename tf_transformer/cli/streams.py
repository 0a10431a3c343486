"""Lines in as they arrive, and lines out whole or not at all."""

import contextlib
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from tf_transformer import files
from tf_transformer.errors import UserError

Row = tuple[str, ...]  # One line from each of the inputs.

CHUNK_CHARACTERS = 250_000  # With one line more, this bounds the text that is in memory.
_PAUSE = 0.01  # Seconds of silence on a pipe after which its writer is taken to be waiting.
_NOT_REPLACEABLE = (stat.S_IFCHR, stat.S_IFIFO)  # Such as /dev/null and >(gzip > out.gz).


def chunks(rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
    """Lists of `size` rows, or fewer if they are long."""
    chunk, weight = [], 0
    for row in rows:
        chunk.append(row)
        weight += sum(map(len, row))
        if len(chunk) == size or weight >= CHUNK_CHARACTERS:
            yield chunk
            chunk, weight = [], 0
    if chunk:
        yield chunk


class Arrivals:
    """Like `chunks`, for a pipe or terminal: a chunk also ends where the writer pauses."""

    def __init__(self, rows: Iterable[Row], size: int) -> None:
        self._size = size
        self._chunk: list[Row] = []
        self._weight = 0
        self._ended = False
        self._error: Exception | None = None
        self._changed = threading.Condition()
        # A daemon, because nothing can interrupt a read that waits.
        threading.Thread(target=self._read, args=(rows,), daemon=True).start()

    def __iter__(self) -> Iterator[list[Row]]:
        while chunk := self._take():
            yield chunk
        if self._error:
            raise self._error

    def _full(self) -> bool:
        return len(self._chunk) >= self._size or self._weight >= CHUNK_CHARACTERS

    def _take(self) -> list[Row]:
        with self._changed:
            self._changed.wait_for(lambda: self._chunk or self._ended)
            self._changed.wait_for(lambda: self._full() or self._ended, _PAUSE)
            chunk, self._chunk, self._weight = self._chunk, [], 0
            self._changed.notify()
        return chunk

    def _read(self, rows: Iterable[Row]) -> None:
        try:
            for row in rows:
                with self._changed:
                    self._chunk.append(row)
                    self._weight += sum(map(len, row))
                    if len(self._chunk) == 1 or self._full():
                        self._changed.notify()
                    self._changed.wait_for(lambda: not self._full())
        except Exception as error:
            self._error = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify()


@contextlib.contextmanager
def open_input(name: str | None, flag: str) -> Iterator[BinaryIO]:
    """Yields the file of that name, or stdin for none or "-"."""
    if name is None or name == "-":
        if sys.stdin is None:
            raise UserError(f"Standard input is closed; give {flag}=FILE.")
        if _status(sys.stdin) is None:
            yield sys.stdin.buffer
            return
    elif not Path(name).exists():
        raise UserError(f"{flag}={name} does not exist; check the path.")
    elif Path(name).is_dir():
        raise UserError(f"{flag}={name} is a directory; give the name of a text file.")
    # Unbuffered, because a buffer's lock is held while a thread waits to read. Closing the stream
    # would then hang, and if it were sys.stdin's, Python would abort at exit.
    file = sys.stdin.fileno() if name is None or name == "-" else name
    with open(file, "rb", buffering=0, closefd=isinstance(file, str)) as stream:
        yield stream


def name_of(stream: BinaryIO) -> str:
    """What messages call a stream from `open_input`."""
    name = getattr(stream, "name", None)
    return name if isinstance(name, str) else "standard input"


def is_file(stream: BinaryIO) -> bool:
    """Whether this is a regular file, which never keeps its reader waiting."""
    status = _status(stream)
    return status is not None and stat.S_ISREG(status.st_mode)


def check_is_not_input(output: str | None, inputs: Mapping[str, object]) -> None:
    """Refuses to write a file that is being read. `inputs` are paths or streams, by flag."""
    to_stdout = output in (None, "-")
    written = _status(sys.stdout if to_stdout else output)
    if written is None or not stat.S_ISREG(written.st_mode):
        return
    for flag, source in inputs.items():
        if (read := _status(source)) and os.path.samestat(read, written):
            name = "Standard output" if to_stdout else f"--output={output}"
            raise UserError(f"{name} is the same file as {flag}; write to another file.")


@contextlib.contextmanager
def open_output(name: str | None) -> Iterator[Callable[[Iterable[str]], None]]:
    """Yields a function that writes lines as UTF-8, to a file or to stdout for none or "-"."""
    with open_binary_output(name) as stream:

        def write(lines: Iterable[str]) -> None:
            stream.write("".join(f"{line}\n" for line in lines).encode())
            stream.flush()

        yield write


@contextlib.contextmanager
def open_binary_output(name: str | None) -> Iterator[BinaryIO]:
    """Yields stdout for none or "-", or else a file that appears if the block succeeds."""
    with contextlib.ExitStack() as stack:
        if name is None or name in ("-", "/dev/stdout"):
            stream = sys.stdout.buffer
        elif (status := _status(name)) and stat.S_IFMT(status.st_mode) in _NOT_REPLACEABLE:
            stream = stack.enter_context(Path(name).open("wb"))
        else:
            try:
                stream = stack.enter_context(
                    stack.enter_context(files.atomic_file(name)).open("wb")
                )
            except OSError as error:
                raise UserError(f"--output={name} cannot be written: {error.strerror}.") from None
        yield stream
        stream.flush()


def can_show_progress(output: str | None) -> bool:
    """Whether stderr is a terminal on which no lines of `output` will appear."""
    return sys.stderr.isatty() and not (output in (None, "-") and sys.stdout.isatty())


def _status(source: object) -> os.stat_result | None:
    try:
        if isinstance(source, str | os.PathLike):
            return Path(source).stat()
        return os.fstat(source.fileno())  # type: ignore[attr-defined]
    except (OSError, ValueError, AttributeError):
        return None
