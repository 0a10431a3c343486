"""The run directory: whose it is, who may write to it, and what a resumed run must not change."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from tf_transformer import files
from tf_transformer.errors import UserError
from tf_transformer.training import older_runs
from tf_transformer.training.checkpoints import Checkpoints

FORMAT_VERSION = 1
_LOCK = ".tf_transformer.lock"
_HARMLESS = {_LOCK, "lost+found", ".DS_Store"}
_DEVICE_TOKENS = re.compile(r"^--device_tokens=(\w*).*\n?", re.MULTILINE)


class RunDirectory:
    def __init__(self, path: files.PathLike) -> None:
        if "://" in str(path):
            raise UserError(f"--model_dir must be a local path, not {path}.")
        self.path = Path(path).expanduser()
        self.model = self.path / "model"
        self.saved_model = self.path / "saved_model"
        self.logs = self.path / "logs"
        self.flags = self.path / "train.flags"
        self.metrics = self.path / "metrics.jsonl"
        self.curves = self.path / "curves.png"
        self.result = self.path / "result.json"
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.identity = self.checkpoints.directory / "run.json"
        self.vocabulary = self.checkpoints.directory / "vocabulary.model"

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Holds the directory for this process. The system lets go of it if the process dies."""
        self._check_is_ours()
        whole = self.path.resolve()
        made = [directory for directory in (whole, *whole.parents) if not directory.exists()]
        self.checkpoints.directory.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / _LOCK)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise UserError(
                f"Another process is training in {self.path}. Stop it, or give another --model_dir."
            ) from None
        try:
            for directory in (self.path, self.checkpoints.directory, self.saved_model):
                files.recover(directory)
            if self.model.exists() and not self.has_begun():
                raise UserError(
                    f"{self.path} holds a model but no checkpoint to resume from. Give another "
                    f"--model_dir; --init_from={self.path} there goes on from this model."
                )
            yield
        finally:
            lock.release()
            with contextlib.suppress(OSError):  # A run that never began leaves nothing behind.
                self.checkpoints.directory.rmdir()
                (self.path / _LOCK).unlink(missing_ok=True)
                for directory in made:
                    directory.rmdir()

    def stored_identity(self) -> dict[str, Any]:
        """What `record` was given, or nothing."""
        if not self.identity.exists() and not self.has_begun():
            return {}
        try:
            stored = json.loads(self.identity.read_bytes())
            version = int(stored.pop("format_version"))
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            raise UserError(
                f"{self.identity} is missing or damaged, so the run cannot be resumed. Restore it, "
                f"or go on in a new --model_dir with --init_from={self.path}."
            ) from None
        if version > FORMAT_VERSION:
            raise UserError(f"{self.path} is a newer version's run; upgrade tf_transformer.")
        return older_runs.completed_identity(stored)

    def check_unchanged(self, identity: dict[str, Any]) -> None:
        """Refuses to resume with another `identity`. Before any checkpoint, all may change."""
        stored = self.stored_identity() if self.has_begun() else {}
        if differences := [
            f"{name} was {stored[name]} and is now {value}"
            for name, value in identity.items()
            if stored.get(name, value) != value
        ]:
            raise UserError(
                f"The run in {self.path} cannot be resumed: {'; '.join(differences)}. "
                f"Resume it with --flagfile={self.flags}, or give another --model_dir. "
                f"--init_from={self.path} there trains its model on other data."
            )

    def record_flags(self, flagfile: str, device_tokens: int) -> None:
        """Writes `train.flags`, with a number in place of `--device_tokens=auto`."""
        others = _DEVICE_TOKENS.sub("", flagfile)
        files.write_text(self.flags, f"--device_tokens={device_tokens}\n{others}")

    def stored_device_tokens(self) -> int | None:
        """The number in `train.flags`, if it has one."""
        flagfile = self.flags.read_text("utf-8", "replace") if self.flags.exists() else ""
        numbers = [int(one) for one in _DEVICE_TOKENS.findall(flagfile) if one.isdecimal()]
        return numbers[-1] if numbers else None

    def record(self, identity: dict[str, Any]) -> None:
        content = {"format_version": FORMAT_VERSION} | identity
        files.write_text(self.identity, json.dumps(content, indent=2) + "\n")

    def has_begun(self) -> bool:
        return any(self.checkpoints.directory.glob("step-*"))

    def _check_is_ours(self) -> None:
        if not self.path.exists() or self.identity.exists():
            return
        if not self.path.is_dir():
            raise UserError(f"--model_dir={self.path} is a file; give a directory.")
        if self.flags.exists() and self.model.is_dir():
            return  # A run without its checkpoints, which is refused with a better message.
        present = [*self.path.iterdir(), *self.checkpoints.directory.glob("*")]
        if foreign := sorted(
            str(path.relative_to(self.path))
            for path in present
            if not (path.name in _HARMLESS or files.is_unfinished(path))
            and not (path == self.checkpoints.directory and path.is_dir())
        ):
            raise UserError(
                f"--model_dir={self.path} holds something other than a run "
                f"({', '.join(foreign[:3])}). Give a new or empty directory."
            )
