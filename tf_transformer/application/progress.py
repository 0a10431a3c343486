"""A progress bar on stderr."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress(total: int | None, unit: str = "lines") -> Iterator[Callable[[int], None]]:
    """Yields a function that moves a bar on. Without a `total`, there is no bar."""
    if not total:
        yield lambda count: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(), bars.MofNCompleteColumn(), unit, bars.TimeRemainingColumn()
    # rich would send stdout to the bar's console too, which is stderr.
    with bars.Progress(
        "Translating", *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda count: bar.advance(task, count)
