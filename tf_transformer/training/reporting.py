"""What a run shows and records as it goes: a bar or lines, metrics.jsonl, TensorBoard, curves."""

import contextlib
import datetime
import json
import logging
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from rich import progress as bars
from rich.console import Console

from tf_transformer import files
from tf_transformer.evaluation.curves import plot_curves
from tf_transformer.model import Transformer
from tf_transformer.training import schedule
from tf_transformer.training.checkpoints import RunState
from tf_transformer.training.plan import Plan
from tf_transformer.training.stopwatch import Stopwatch
from tf_transformer.training.validation import Validation

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_PLOTS = 60  # Drawing holds Python's lock, which launching a step needs too.


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The lines that are whole. A kill or a full disk may have torn the last."""
    records = []
    for line in path.read_bytes().split(b"\n") if path.exists() else ():
        with contextlib.suppress(ValueError):
            records.append(json.loads(line))
    return records


class Line(NamedTuple):
    """The metrics of one step."""

    record: dict[str, Any]  # For metrics.jsonl.
    status: str  # For the terminal.


class Reporter:
    """`advance` and `show` belong to the training thread. `write` may run in the background."""

    def __init__(
        self,
        plan: Plan,
        model: Transformer,
        state: RunState,
        stopwatch: Stopwatch,
        flops_per_token: float,
    ) -> None:
        """Forgets the metrics from the state's step on, since they will be written again."""
        self._run, self._model, self._config, self._state = plan.run, model, plan.training, state
        self._stopwatch, self._flops_per_token = stopwatch, flops_per_token
        self._next_plot = -math.inf
        kept = [record for record in read_metrics(plan.run.metrics) if record["step"] < state.step]
        files.write_text(plan.run.metrics, "".join(json.dumps(record) + "\n" for record in kept))
        self._tensorboard: Any = None
        self._failed: set[Path] = set()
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
        self._task = self._bar.add_task("starting", total=1.0, step=state.step)

    def showing(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if self._bar.disable else self._bar

    def advance(self) -> None:
        progress = schedule.progress(self._config, self._state)
        self._bar.update(self._task, completed=progress, step=self._state.step)

    def show(self) -> Line:
        """Puts the present step's metrics on the bar, and returns them."""
        state, times = self._state, self._stopwatch.read()
        record = {
            "step": state.step,
            # There is none before the first step, or if every update overflowed float16.
            "loss": state.loss / state.tokens if state.tokens else None,
            "learning_rate": state.learning_rate,
            "tokens_per_second": round(state.tokens_per_second, 1),
            "tflops": float(f"{state.tokens_per_second * self._flops_per_token / 1e12:.4g}"),
            "replicas": self._model.distribute_strategy.num_replicas_in_sync,
            "micro_batches": state.micro_batches,
            "seconds": round(state.seconds, 3),
            "wall_seconds": round(sum(times.values()), 3),
        }
        if self._model.compute_dtype == "float16":
            record["skipped_updates"] = state.skipped_updates
        status = _status(record)
        if state.seconds:
            recurring = sum(times[name] for name in ("steps", "checkpoints", "validation", "other"))
            left = recurring * max(1 / schedule.progress(self._config, state) - 1, 0)
            status += f", {datetime.timedelta(seconds=round(left))} left"
        self._bar.update(self._task, description=status)
        return Line(record, status)

    def write(self, line: Line, validation: Validation | None = None) -> None:
        record, step = dict(line.record), line.record["step"]
        record |= validation.to_metrics() if validation else {}
        # The file comes first, so that a program that sees a line in the log finds its record.
        with self._run.metrics.open("a") as file:
            file.write(json.dumps(record) + "\n")
        if step and self._bar.disable:
            logger.info(f"step {step:,}: {line.status}")
        if validation:
            each = validation.directions or {}
            scores = [f"{validation.bleu:.2f}", *(f"{name} {each[name]:.2f}" for name in each)]
            when = f"step {step:,}" if step else "Before training"
            logger.info(f"{when}: validation BLEU {', '.join(scores)}, loss {validation.loss:.3f}")
        with _only_warning(self._run.logs, self._failed):
            writer = self._tensorboard or tf.summary.create_file_writer(str(self._run.logs))
            self._tensorboard = writer
            with writer.as_default(step):
                for name in record.keys() - {"step"}:
                    tf.summary.scalar(name, math.nan if record[name] is None else record[name])
            writer.flush()
        if validation and time.monotonic() >= self._next_plot:
            self.plot()

    def plot(self) -> None:
        with _only_warning(self._run.curves, self._failed):
            plot_curves(read_metrics(self._run.metrics), self._run.curves)
        self._next_plot = time.monotonic() + _SECONDS_BETWEEN_PLOTS


class Profiler(contextlib.ExitStack):
    """Traces `steps` for TensorBoard. A run that ends before the last writes what it has."""

    def __init__(self, steps: range, directory: Path, steps_done: int) -> None:
        super().__init__()
        self._steps, self._directory, self._is_on = steps, directory, False
        self._marker = contextlib.ExitStack()
        if steps and steps[-1] <= steps_done:
            logger.warning(f"--profile_steps lie before step {steps_done:,}, so none is traced.")

    def before(self, step: int) -> None:
        if step not in self._steps:
            return
        if not self._is_on:
            self._is_on = True
            self.enter_context(_only_warning(self._directory, set()))
            logger.info(f"Profiling. See it with: tensorboard --logdir={self._directory}")
            self.enter_context(tf.profiler.experimental.Profile(str(self._directory)))
            self.enter_context(self._marker)
        self._marker.enter_context(tf.profiler.experimental.Trace("train", step_num=step, _r=1))

    def after(self, step: int) -> None:
        self._marker.close()
        if self._is_on and step >= self._steps[-1]:
            self.close()


@contextlib.contextmanager
def _only_warning(path: Path, failed: set[Path]) -> Iterator[None]:
    """For what only shows the run, and so is not worth ending it. Warns once for each path."""
    try:
        yield
    except Exception as error:
        if path not in failed:
            failed.add(path)
            cause = str(error).strip().partition("\n")[0]
            logger.warning(f"{path} could not be written ({cause}). The run goes on.")


def _status(record: dict[str, Any]) -> str:
    status = (
        f"loss {math.nan if record['loss'] is None else record['loss']:.3f}, "
        f"{record['tokens_per_second']:,.0f} tokens/s, {record['tflops']:.3g} TFLOP/s"
    )
    if skipped := record.get("skipped_updates"):
        status += f", {skipped:,} skipped"
    return status
