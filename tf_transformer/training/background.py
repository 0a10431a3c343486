"""A thread for the work that training need not wait for."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self


class Background:
    """Does tasks one at a time, in the order given, and none after one has failed.

    So the files of a run change in the same order as if the training thread wrote them, and a run
    that is killed at any moment can be resumed.
    """

    def __init__(self) -> None:
        self.error: Exception | None = None
        self._thread = ThreadPoolExecutor(max_workers=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        """Finishes the tasks. After Ctrl-C, it only finishes the one that has begun."""
        self._thread.shutdown(cancel_futures=kind is KeyboardInterrupt)

    def submit(self, task: Callable[..., object], *arguments: Any) -> Future[None]:
        def unless_one_has_failed() -> None:
            try:
                if self.error is None:
                    task(*arguments)
            except Exception as error:
                self.error = error

        return self._thread.submit(unless_one_has_failed)

    def wait(self, task: Future[None] | None = None) -> None:
        """Waits for one task, or else for all. If any has failed, this raises its error."""
        (task or self.submit(lambda: None)).result()
        if self.error:
            raise self.error
