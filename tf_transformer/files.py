"""Files and directories that appear whole or not at all: written beside, then renamed."""

import contextlib
import errno
import os
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path

from tf_transformer.errors import UserError

PathLike = str | os.PathLike[str]

_PARTIAL = ".partial-"
_PREVIOUS = ".previous-"
_WRITING = "While writing "
_CURES = {
    errno.ENOSPC: "Make room, or write to another disk",
    errno.EDQUOT: "Make room within your quota, or write to another disk",
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or write to another disk",
    errno.EROFS: "Write to another directory",
}


def cache_directory() -> Path:
    """Where downloads and tokenised corpora are kept between runs."""
    if chosen := os.environ.get("TF_TRANSFORMER_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tf_transformer"


@contextlib.contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` if the block succeeds."""
    path = Path(path).resolve()
    if path.is_dir():
        raise UserError(f"{path} is a directory; give the name of a file.")
    with _writing(path) as partial:
        yield partial
        _sync(partial)
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)


def write_text(path: PathLike, text: str) -> None:
    """Writes `text` as UTF-8, whole or not at all."""
    with atomic_file(path) as partial:
        partial.write_bytes(text.encode())


@contextlib.contextmanager
def atomic_directory(path: PathLike, *, replace: bool = False) -> Iterator[Path]:
    """Yields a directory to fill, which becomes `path` if the block succeeds.

    A `path` that holds anything is refused, unless `replace` says that the caller made it. Then
    the files that the user has added to it are kept.
    """
    path = Path(path).resolve()
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is a file; give the name of a new directory.")
    if not replace and path.exists() and any(path.iterdir()):
        raise UserError(f"{path} is not empty; give a new directory, or move that one away.")
    with _writing(path) as partial:
        partial.mkdir()
        yield partial
        if replace and path.exists():
            ours = [entry.name for entry in partial.iterdir()]
            shutil.copytree(
                path,
                partial,
                symlinks=True,
                ignore=lambda directory, _: ours if Path(directory) == path else (),
                dirs_exist_ok=True,
            )
        for written in partial.rglob("*"):
            if written.is_file() and not written.is_symlink():
                _sync(written)
        previous = path.with_name(_PREVIOUS + path.name)
        try:
            if replace and path.exists():
                shutil.rmtree(previous, ignore_errors=True)
                path.rename(previous)
            elif path.exists():
                path.rmdir()
            partial.rename(path)
        finally:
            if replace and previous.exists() and not path.exists():
                previous.rename(path)
        if replace:
            shutil.rmtree(previous, ignore_errors=True)


@contextlib.contextmanager
def scratch_directory(parent: Path) -> Iterator[Path]:
    """Yields a directory that is removed afterwards, or after a kill by `recover`."""
    with _unwinding_on_signals(), tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=parent) as name:
        yield Path(name)


def explain_failed_write(error: BaseException) -> str | None:
    """The file, the cause and the cure, if a full disk or the like is behind `error`.

    TensorFlow, HDF5 and others raise errors of their own, but all quote the system's message.
    """
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    said = " ".join(map(str, chain))
    notes = [note for one in chain for note in getattr(one, "__notes__", ())]
    names = [note.removeprefix(_WRITING) for note in notes if note.startswith(_WRITING)]
    cures = _CURES
    if names and _PARTIAL in said:  # Elsewhere, it may as well be a file that is read.
        cures = _CURES | {errno.EACCES: "Write to a directory that is yours"}
    names += [str(one.filename) for one in chain if isinstance(one, OSError) and one.filename]
    for number, cure in cures.items():
        if os.strerror(number) in said:
            name = names[0] if names else "standard output or a log"
            return f"Could not write {name}: {os.strerror(number)}. {cure}."
    return None


def is_unfinished(path: Path) -> bool:
    """Whether `path` is the leftover of a write that was killed."""
    return path.name.startswith((_PARTIAL, _PREVIOUS))


def recover(directory: Path) -> None:
    """Undoes the writes in `directory` that were killed. No other process may be writing there."""
    for previous in directory.glob(_PREVIOUS + "*"):
        original = previous.with_name(previous.name.removeprefix(_PREVIOUS))
        if not original.exists():
            previous.rename(original)
    for leftover in filter(is_unfinished, directory.glob(".*")):
        if leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            leftover.unlink()


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[Path]:
    """Yields a name beside `path`, under which nothing is left however the block ends."""
    # The name keeps its ending, by which Keras and matplotlib choose a format.
    partial = path.with_name(f"{_PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")
    with _unwinding_on_signals():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
        except Exception as error:
            if _PARTIAL not in str(path) and not isinstance(error, UserError):
                error.add_note(f"{_WRITING}{path}")
            raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            with contextlib.suppress(OSError):  # It was a directory, or never came to be.
                partial.unlink()


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Turns a signal that would end the process on the spot into `SystemExit`."""

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    may_catch = threading.current_thread() is threading.main_thread()
    fatal = [one for one in numbers if may_catch and signal.getsignal(one) == signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, leave)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _sync(path: Path) -> None:
    with path.open("rb+" if os.name == "nt" else "rb") as file:
        os.fsync(file.fileno())
