"""Costly inputs of tests, such as runs and exports, made once for all of pytest's workers."""

import os
import shutil
from pathlib import Path

from filelock import FileLock

ROOT = (
    "TF_TRANSFORMER_TESTS_MADE"  # conftest.py names a directory here, and the workers inherit it.
)


def once(name, make):
    """The path that `make(path)` wrote, in this worker or another. Copy it before changing it."""
    path = Path(os.environ[ROOT], name)
    made = path.with_name(f"{name}.made")
    with FileLock(path.with_name(f"{name}.lock")):
        if not made.exists():
            shutil.rmtree(path, ignore_errors=True)  # What a failed attempt left.
            make(path)
            made.touch()
    return path
