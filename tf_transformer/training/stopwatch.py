"""Where a run's time goes. Importing this loads no TensorFlow, so that loading it can be timed."""

import contextlib
import time
from collections.abc import Iterator, Mapping

ACTIVITIES = {
    "preparing": "preparing",
    "compiling": "tracing and compiling",
    "steps": "steps",
    "checkpoints": "checkpoints",
    "validation": "validation",
    "test": "test set",
    "export": "export",
    "other": "other",
}


class Stopwatch:
    """Counts every second of the training thread towards exactly one of the `ACTIVITIES`."""

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(ACTIVITIES, 0.0)
        self._activity, self._since = "preparing", time.perf_counter()

    def switch(self, activity: str) -> float:
        """Begins `activity`, and returns the seconds since the last switch."""
        now = time.perf_counter()
        lap = now - self._since
        self._seconds[self._activity] += lap
        self._activity, self._since = activity, now
        return lap

    @contextlib.contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        """Switches to `activity`, and afterwards back to the present one."""
        interrupted = self._activity
        self.switch(activity)
        try:
            yield
        finally:
            self.switch(interrupted)

    def add(self, earlier: Mapping[str, float]) -> None:
        """Includes what a resumed run had spent before."""
        for activity, seconds in earlier.items():
            self._seconds[activity] += seconds

    def read(self) -> dict[str, float]:
        """The seconds of each activity so far. Their sum is the time by the wall clock."""
        running = self._seconds[self._activity] + time.perf_counter() - self._since
        return self._seconds | {self._activity: running}


def summary(times: Mapping[str, float]) -> str:
    """The `time` of `result.json` as a table."""
    whole = times["wall_seconds"]
    lines = [f"Time: {whole:,.1f} s"]
    for activity, label in ACTIVITIES.items():
        lines.append(f"  {label:<22}{times[activity]:>10,.1f} s{times[activity] / whole:>6.0%}")
    return "\n".join(lines)
