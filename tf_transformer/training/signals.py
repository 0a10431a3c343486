"""Signals that ask a run to save and stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1")  # SLURM can send the last before it preempts a job.


class StopSignals:
    """Notes a signal instead of ending the process. A second Ctrl-C does end it."""

    def __init__(self) -> None:
        self.received = 0

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        may_catch = threading.current_thread() is threading.main_thread()
        numbers = [getattr(signal, name) for name in _NAMES if may_catch and hasattr(signal, name)]
        previous = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _note(self, number: int, frame: Any) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number
