"""Downloads that time out, resume, stop at Ctrl-C and are checked against a SHA-256."""

import contextlib
import dataclasses
import errno
import hashlib
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tf_transformer.errors import UserError

logger = logging.getLogger(__name__)

# About how many times larger compressed text is when unpacked.
COMPRESSION_RATIO = 3

_TIMEOUT = 30.0  # Seconds without a byte.
_PAUSE = 2.0  # Seconds between tries.
_TRIES = 3  # In a row that bring nothing new.


@dataclasses.dataclass(frozen=True)
class Download:
    """A published file, and the `path` that it has here once it is whole and checked."""

    url: str
    size: int
    sha256: str
    path: Path

    @property
    def partial(self) -> Path:
        """Where its bytes gather until then."""
        return self.path.with_name(f"{self.path.name}.partial")

    def bytes_missing(self) -> int:
        """How much is still to come, going by sizes alone."""
        return max(0, self.size - max(_size(self.path), _size(self.partial)))

    def is_intact(self, path: Path) -> bool:
        """Whether `path` holds the published bytes."""
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256


def data_directory() -> Path | None:
    """Where the user keeps named corpora, if they have said."""
    chosen = os.environ.get("TF_TRANSFORMER_DATA")
    return Path(chosen).expanduser() if chosen else None


@contextlib.contextmanager
def lock(directory: Path) -> Iterator[None]:
    """Lets one process at a time write to `directory`; workers on a machine start together."""
    import filelock

    directory.mkdir(parents=True, exist_ok=True)
    file_lock = filelock.FileLock(directory / ".tf_transformer.lock")
    try:
        held = file_lock.acquire(timeout=1)
    except filelock.Timeout:
        logger.info(f"Waiting for another process that is writing to {directory}.")
        held = file_lock.acquire()
    with held:
        yield


def check_space(directory: Path, needed: int, name: str, variable: str) -> None:
    """Refuses to start what cannot end. Setting `variable` moves `directory`."""
    free = shutil.disk_usage(directory).free
    if free < needed:
        raise UserError(
            f"{name} needs about {_readable(needed)} in {directory}, which has {_readable(free)} "
            f"free. Make room, or set {variable} to a directory on a larger disk."
        )


def fetch(downloads: Sequence[Download], by_hand: str) -> None:
    """Brings each file to its path. The caller holds the `lock`.

    `by_hand` is the directory that takes the files from a user who must get them another way.
    """
    missing = []
    for one in downloads:
        if one.is_intact(one.path):
            one.partial.unlink(missing_ok=True)
        else:
            missing.append(one)
    for place, one in enumerate(missing):
        try:
            _fetch_one(one)
        except KeyboardInterrupt:
            if kept := _what_is_kept(one):
                logger.warning(kept.strip())
            raise
        except _Failure as failure:
            listed = "".join(f"\n  {file.url} ({_readable(file.size)})" for file in missing[place:])
            raise UserError(
                f"Could not download {one.url} ({failure}). {_what_is_kept(one)}Try again, or "
                f"fetch these yourself into {by_hand}:{listed}"
            ) from None
        finally:
            if not _size(one.partial):
                one.partial.unlink(missing_ok=True)


class _Failure(Exception):
    """Why a download is given up."""


def _fetch_one(download: Download) -> None:
    from rich import console, progress

    download.path.parent.mkdir(parents=True, exist_ok=True)
    if _size(download.partial):
        logger.info(f"Resuming from {download.partial}.")
    columns = (*progress.Progress.get_default_columns(), progress.DownloadColumn())
    with progress.Progress(*columns, console=console.Console(stderr=True)) as bar:
        task = bar.add_task(f"Downloading {download.path.name}", total=download.size)
        _receive_with_retries(download, lambda done: bar.update(task, completed=done))
    if not download.is_intact(download.partial):
        download.partial.unlink()
        raise _Failure(f"what came does not have the SHA-256 {download.sha256}; it is thrown away")
    download.partial.replace(download.path)


def _receive_with_retries(download: Download, show: Callable[[int], None]) -> None:
    import http.client
    import urllib.error

    furthest, fruitless = _size(download.partial), 0
    while _size(download.partial) < download.size:
        try:
            _receive(download, show)
        except (OSError, http.client.HTTPException) as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise _Failure(f"the disk is full; make room in {download.path.parent}") from None
            cause = f"nothing came for {_TIMEOUT:g} s" if isinstance(error, TimeoutError) else error
            status = error.code if isinstance(error, urllib.error.HTTPError) else None
            refused = status is not None and status < 500 and status not in (408, 429)
            # A server that cannot resume sends the same bytes again, which is no progress.
            reached = _size(download.partial)
            fruitless = 0 if reached > furthest else fruitless + 1
            furthest = max(furthest, reached)
            if refused or fruitless == _TRIES:
                raise _Failure(cause) from None
            logger.info(f"{download.path.name}: {cause}. Trying again.")
            time.sleep(_PAUSE)


def _receive(download: Download, show: Callable[[int], None]) -> None:
    """Asks once for the rest of the file."""
    import urllib.request

    done = _size(download.partial)
    headers = {"Range": f"bytes={done}-"} if done else {}
    request = urllib.request.Request(download.url, headers=headers)
    with urllib.request.urlopen(request, timeout=_TIMEOUT) as response:
        if response.status != 206:  # The server has ignored the range.
            done = 0
        # Checked first, so that a proxy's login page does not cost what has been kept.
        if response.length not in (None, download.size - done):
            offered = done + response.length
            raise _Failure(f"the server offers {offered:,} bytes, not {download.size:,}")
        with download.partial.open("ab" if done else "wb") as file:
            while done < download.size:
                # Unlike `read`, this holds nothing back that a timeout would lose.
                if not (chunk := response.read1(min(1 << 20, download.size - done))):
                    raise ConnectionError("the connection was closed early")
                done += file.write(chunk)
                show(done)


def _what_is_kept(download: Download) -> str:
    if not (size := _size(download.partial)):
        return ""
    return (
        f"The first {_readable(size)} are kept in {download.partial}, and the next run goes on "
        "from there. "
    )


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _readable(size: int) -> str:
    from rich import filesize

    return filesize.decimal(size)
