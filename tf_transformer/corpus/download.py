"""Downloads that time out, resume, stop at Ctrl-C and are checked against a SHA-256."""

import contextlib
import errno
import hashlib
import logging
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tf_transformer.errors import UserError

logger = logging.getLogger(__name__)

COMPRESSION_RATIO = 3  # About how many times larger compressed text is when unpacked.

_TIMEOUT = 30.0  # Seconds without a byte.
_PAUSE = 2.0  # Seconds between tries.
_TRIES = 3  # In a row that bring nothing new.


class Download(NamedTuple):
    """A published file. Its bytes gather in `partial`, and are `path` once whole and checked."""

    url: str
    size: int
    sha256: str
    path: Path

    @property
    def partial(self) -> Path:
        return self.path.with_name(f"{self.path.name}.partial")

    def bytes_missing(self) -> int:
        return max(0, self.size - max(_size(self.path), _size(self.partial)))

    def is_intact(self, path: Path) -> bool:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256
        return False

    def check(self, path: Path) -> None:
        """Refuses a wrong copy. It may be the user's own, so it is not overwritten."""
        if path.exists() and not self.is_intact(path):
            raise UserError(
                f"{path} is not the published file: its SHA-256 is not {self.sha256}. Delete it "
                f"to have it downloaded, or replace it with {self.url}."
            )


def data_directory() -> Path | None:
    """Where the user keeps named corpora, if they have said."""
    return Path(chosen).expanduser() if (chosen := os.environ.get("TF_TRANSFORMER_DATA")) else None


@contextlib.contextmanager
def lock(directory: Path) -> Iterator[None]:
    """Lets one process at a time write to `directory`; workers on a machine start together."""
    import filelock

    file_lock = filelock.FileLock(directory / ".tf_transformer.lock")
    try:
        held = file_lock.acquire(timeout=1)
    except filelock.Timeout:
        logger.info(f"Waiting for another process that is writing to {directory}.")
        held = file_lock.acquire()
    with held:
        yield


def check_space(directory: Path, needed: int, name: str, variable: str) -> None:
    """Refuses a download that does not fit. The environment `variable` moves `directory`."""
    if (free := shutil.disk_usage(directory).free) < needed:
        raise UserError(
            f"{name} needs about {needed:,} bytes in {directory}, which has {free:,} free. "
            f"Make room, or set {variable} to a directory on a larger disk."
        )


def fetch(downloads: Sequence[Download], by_hand: str) -> None:
    """Downloads each file. The caller holds the `lock`. `by_hand` is where users may put a copy."""
    missing = [one for one in downloads if not one.is_intact(one.path)]
    for place, one in enumerate(missing):
        try:
            _fetch(one)
        except (OSError, ValueError) as error:
            listed = "".join(f"\n  {file.url} ({file.size:,} bytes)" for file in missing[place:])
            cure = f"Try again, or fetch these yourself into {by_hand}:{listed}"
            raise UserError(f"Could not download {one.url} ({error}). {cure}") from None
        finally:
            if kept := _size(one.partial):
                logger.warning(f"{kept:,} bytes are kept in {one.partial} for the next run.")
    for one in downloads:
        one.partial.unlink(missing_ok=True)


def _fetch(download: Download) -> None:
    import http.client

    download.path.parent.mkdir(parents=True, exist_ok=True)
    furthest, fruitless = _size(download.partial), 0
    while _size(download.partial) < download.size:
        try:
            _receive(download)
        except (OSError, http.client.HTTPException) as error:
            # A server that cannot resume sends the same bytes again, which is no progress.
            fruitless = 0 if _size(download.partial) > furthest else fruitless + 1
            furthest = max(furthest, _size(download.partial))
            status, full = getattr(error, "code", 500), getattr(error, "errno", 0) == errno.ENOSPC
            if full or fruitless == _TRIES or (status < 500 and status not in (408, 429)):
                raise OSError(error) from None
            time.sleep(_PAUSE)
    if not download.is_intact(download.partial):
        download.partial.unlink()
        raise ValueError(f"what came does not have the SHA-256 {download.sha256}")
    download.partial.replace(download.path)


def _receive(download: Download) -> None:
    """Asks once for the rest of the file. Neither pooch nor TFDS can resume, so this is ours."""
    from urllib.request import Request, urlopen

    from rich import console, progress

    done = _size(download.partial)
    request = Request(download.url, headers={"Range": f"bytes={done}-"} if done else {})
    with urlopen(request, timeout=_TIMEOUT) as response:
        done *= response.status == 206  # Or the server has ignored the range.
        # Checked first, so that a proxy's login page does not cost what has been kept.
        if response.length not in (None, download.size - done):
            raise ValueError(f"the server offers {done + response.length:,} bytes")
        bar = progress.Progress(console=console.Console(stderr=True), redirect_stdout=False)
        task = bar.add_task(f"Downloading {download.path.name}", total=download.size)
        with download.partial.open("ab" if done else "wb") as file, bar:
            # Unlike `read`, this holds nothing back that a timeout would lose.
            while file.tell() < download.size and (chunk := response.read1(1 << 20)):
                file.write(chunk)
                bar.update(task, completed=file.tell())
    if _size(download.partial) < download.size:
        raise ConnectionError("the connection was closed early")


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
