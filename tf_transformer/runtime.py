"""What has to be settled before TensorFlow is imported: oneDNN, GPU memory and its log."""

import contextlib
import logging
import os
import platform
import re
import sys
import tempfile
import threading
from collections.abc import Iterator

ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"

too_late_for_onednn = False

# How the lines of absl, TensorFlow, LiteRT and CTranslate2 begin.
_CHATTER = re.compile(
    rb"^([IWE]\d{4} \d\d:|\d{4}-\d\d-\d\d [\d:.]+: [IWE] |WARNING: All log messages before"
    rb"|To enable the following instructions|\w+\.cc\(\d+\) LOG\(INFO\)"
    rb"|INFO: \w+ TensorFlow Lite|\[[^]]+\] \[ctranslate2\]).*\n?",
    re.MULTILINE,
)
_holding = threading.Lock()


def choose_defaults() -> None:
    """Turns oneDNN on and TensorFlow's C++ log off, unless the user has set either."""
    global too_late_for_onednn
    if ONEDNN not in os.environ and platform.machine().lower() in ("x86_64", "amd64"):
        if "tensorflow" in sys.modules:
            too_late_for_onednn = True
        else:
            os.environ[ONEDNN] = "1"
    os.environ.setdefault(LOG_LEVEL, "3")
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")


def share_the_gpu() -> None:
    """Has TensorFlow take GPU memory as it needs it. By default it takes all at once."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def cores() -> int:
    """How many CPU cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _is_an_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


@contextlib.contextmanager
def quiet_native_log() -> Iterator[None]:
    """Holds stderr back, and drops the runtimes' log lines from it unless the block fails."""
    if os.environ.get(LOG_LEVEL) != "3" or sys.stderr is None or not _holding.acquire(False):
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.callback(_holding.release)
        for logger in map(logging.getLogger, ("tensorflow", "absl")):  # In a notebook too.
            logger.addFilter(_is_an_error)
            stack.callback(logger.removeFilter, _is_an_error)
        held = stack.enter_context(tempfile.TemporaryFile())
        original = stack.enter_context(os.fdopen(os.dup(2), "wb"))
        sys.stderr.flush()
        os.dup2(held.fileno(), 2)
        failed = False
        try:
            yield
        except Exception:
            failed = True
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original.fileno(), 2)
            held.seek(0)
            original.write(held.read() if failed else _CHATTER.sub(b"", held.read()))
