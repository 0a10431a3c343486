"""What a run shows and records as it goes: a bar or plain lines, metrics.jsonl, TensorBoard."""

import contextlib
import datetime
import json
import logging
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from rich import progress as bars
from rich.console import Console

from tf_transformer import files
from tf_transformer.training.run_directory import RunDirectory

logger = logging.getLogger(__name__)


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The lines that are whole. A kill or a full disk may have torn the last."""
    records = []
    for line in path.read_bytes().split(b"\n") if path.exists() else ():
        with contextlib.suppress(ValueError):
            records.append(json.loads(line))
    return records


class Reporter:
    def __init__(self, run: RunDirectory, first_step: int) -> None:
        """Forgets the metrics from `first_step` on, since they are about to be written again."""
        self._run = run
        kept = [record for record in read_metrics(run.metrics) if record["step"] < first_step]
        files.write_text(run.metrics, "".join(json.dumps(record) + "\n" for record in kept))
        self._tensorboard = tf.summary.create_file_writer(str(run.logs))
        self._bar = bars.Progress(
            bars.TextColumn("step {task.fields[step]:,}"),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.description}"),
            console=Console(stderr=True),
            disable=not sys.stderr.isatty(),
            redirect_stdout=False,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("starting", total=1.0, step=first_step)

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        with contextlib.nullcontext() if self._bar.disable else self._bar:
            yield

    def advance(self, step: int, progress: float) -> None:
        self._bar.update(self._task, completed=progress, step=step)

    def show(self, record: dict[str, Any], seconds_left: float | None) -> None:
        self._bar.update(self._task, description=_status(record, seconds_left))

    def write(self, record: dict[str, Any], seconds_left: float | None) -> None:
        with self._run.metrics.open("a") as file:
            file.write(json.dumps(record) + "\n")
        # On a full disk, the checkpoint that fails next has the message to give.
        with contextlib.suppress(tf.errors.OpError), self._tensorboard.as_default(record["step"]):
            for name in record.keys() - {"step"}:
                tf.summary.scalar(name, math.nan if record[name] is None else record[name])
            self._tensorboard.flush()
        if self._bar.disable:
            logger.info(f"step {record['step']:,}: {_status(record, seconds_left)}")
        if "bleu" in record:
            each = [f"{key[5:]} {bleu:.2f}, " for key, bleu in record.items() if key[:5] == "bleu_"]
            logger.info(
                f"step {record['step']:,}: validation BLEU {record['bleu']:.2f}, {''.join(each)}"
                f"loss {record['validation_loss']:.3f}"
            )


def _status(record: dict[str, Any], seconds_left: float | None) -> str:
    status = (
        f"loss {math.nan if record['loss'] is None else record['loss']:.3f}, "
        f"{record['tokens_per_second']:,.0f} tokens/s, {record['tflops']:.3g} TFLOP/s"
    )
    if skipped := record.get("skipped_updates"):
        status += f", {skipped:,} skipped"
    if seconds_left is None:
        return status
    return f"{status}, {datetime.timedelta(seconds=round(max(seconds_left, 0)))} left"
