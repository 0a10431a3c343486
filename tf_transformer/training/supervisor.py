"""The callback that turns `model.fit` into a run: budget, checkpoints and validation."""

import contextlib
import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from tf_transformer.backend import lora
from tf_transformer.backend.optimizers import keeps_overflowing
from tf_transformer.backend.totals import Totals
from tf_transformer.config import TrainingConfig
from tf_transformer.errors import UserError
from tf_transformer.evaluation.curves import plot_curves
from tf_transformer.model import Transformer
from tf_transformer.training import checkpoints, schedule
from tf_transformer.training.checkpoints import RunState
from tf_transformer.training.cluster import Cluster
from tf_transformer.training.profiler import Profiler
from tf_transformer.training.reporting import Reporter, read_metrics
from tf_transformer.training.run_directory import RunDirectory
from tf_transformer.training.validation import Validation, Validator

logger = logging.getLogger(__name__)

_SIGNALS = ("SIGINT", "SIGTERM", "SIGUSR1")  # SLURM can send the last before it preempts a job.


class Chief(NamedTuple):
    """What only the chief has."""

    run: RunDirectory
    validator: Validator
    reporter: Reporter
    profiler: Profiler
    flops_per_token: float


class Supervisor(keras.callbacks.Callback):
    """After a step comes its checkpoint, and only then its review: validation and metrics.

    So a signal never waits for a validation before the run is safe. A resumed run reviews its
    checkpoint's step again, and goes on as if it had never stopped. Between logged steps it only
    counts, and never waits for a device.
    """

    reads_batch_logs = False

    def __init__(
        self,
        model: Transformer,
        rate: schedule.RunSchedule,
        config: TrainingConfig,
        state: RunState,
        cluster: Cluster,
        chief: Chief | None,
    ) -> None:
        super().__init__()
        self.set_model(model)
        self.config, self.state, self.cluster, self._chief = config, state, cluster, chief
        self.signal = 0  # The signal that stopped the run, on any worker.
        self._rate, self._received = rate, 0
        self._saved_step = self._first_step = self._collected_step = state.step
        self._first_line = (state.step // config.log_steps + 1) * config.log_steps
        self._uncollected_seconds = 0.0
        self._set_pace()

    @property
    def chief(self) -> Chief:
        assert self._chief, "Only the chief has a run directory."
        return self._chief

    @property
    def is_finished(self) -> bool:
        used_up = schedule.progress(self.config, self.state) >= 1
        return used_up or schedule.has_stalled(self.config, self.state)

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        """These stop the run after this step. A second Ctrl-C stops it at once."""

        def note(number: int, frame: Any) -> None:
            if self._received == number == signal.SIGINT:
                raise KeyboardInterrupt
            self._received = number

        may_catch = threading.current_thread() is threading.main_thread()
        caught = [getattr(signal, name) for name in _SIGNALS if may_catch and hasattr(signal, name)]
        previous = {number: signal.signal(number, note) for number in caught}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)
            self.signal = self.signal or self._received

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        step, most = self.state.step, self.config.steps_per_execution
        self.model.steps_per_execution = next(
            count for count in range(1, most + 1) if count == most or self._waits_at(step + count)
        )
        if self.cluster.is_chief:
            self.chief.profiler.before(step + 1)
        self._began = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        state = self.state
        state.step += self.model.steps_per_execution
        totals = self.model.take_totals() if self._waits_at(state.step) else None
        seconds = self._agree(time.perf_counter() - self._began)
        self._uncollected_seconds += seconds
        if self._collected_step > self._first_step:  # A process's first step is mostly tracing.
            state.seconds += seconds
        state.validates = self._validation_is_due()
        if totals or self.signal or state.validates:
            self._collect(totals or self.model.take_totals())
        if self.cluster.is_chief:
            self.chief.profiler.after(state.step)
            self.chief.reporter.advance(state.step, schedule.progress(self.config, state))
        if self.signal or state.validates:
            self.save()
        if not self.signal and self._collected_step == state.step:
            self.review()
        self.model.stop_training = bool(self.signal) or self.is_finished

    def review(self) -> None:
        """Validates and writes a line of metrics, if they are due."""
        state, scores = self.state, {}
        if validates := state.validates or self._validation_is_due():
            bleu, loss = self.validate()
            state.scores.append((state.step, bleu))
            scores = {"bleu": bleu, "validation_loss": loss}
        logs = validates or state.step % self.config.log_steps == 0
        if self.cluster.is_chief:
            self._report(scores, logs)
        if logs:
            state.loss = state.tokens = state.timed_tokens = state.timed_seconds = 0.0

    def save(self) -> None:
        self.cluster.on_chief(self._write_checkpoint)

    def validate(self) -> Validation:
        """Scores the model as it stands, and keeps it if it is the best yet."""

        def on_chief() -> bytes:
            self.chief.validator.model.set_weights(lora.merged_weights(self.model))
            return np.array(self.chief.validator.validate_and_keep([self.state.step])).tobytes()

        return Validation(*np.frombuffer(self.cluster.from_chief(on_chief)).tolist())

    def steps_to_average(self) -> list[int]:
        return [step for step, _ in self.state.scores[-self.config.average_checkpoints :]]

    def _waits_at(self, step: int) -> bool:
        """Whether the host is known beforehand to need this step's results."""
        config, own = self.config, step - self._first_step
        if config.train_minutes:  # The rate needs a pace before the first line is logged.
            edge = step < self._first_line and own.bit_count() == 1
        else:
            edge = step == config.train_steps
        profile = config.profiled and step in (config.profiled.start - 1, config.profiled[-1])
        regular = step % config.log_steps == 0 or step % config.checkpoint_steps == 0
        return own == 1 or edge or regular or bool(profile)

    def _collect(self, totals: Totals) -> None:
        """Takes in what the steps since the last call have left on the devices."""
        state, optimizer = self.state, self.model.optimizer
        if not math.isfinite(totals.loss):
            raise self._diverged("The loss is not finite")
        if totals.skipped_updates and keeps_overflowing(optimizer):
            raise self._diverged("Float16 keeps overflowing")
        state.skipped_updates += round(totals.skipped_updates)
        state.loss += totals.loss
        state.tokens += totals.tokens
        state.micro_batches = math.ceil(self.model.last_step.micro_batches)
        state.tokens_per_second = totals.tokens / self._uncollected_seconds
        if self._collected_step > self._first_step:
            state.timed_seconds += self._uncollected_seconds
            state.timed_tokens += totals.tokens
            state.tokens_per_second = state.timed_tokens / state.timed_seconds
        state.learning_rate = float(self._rate(max(int(optimizer.iterations.numpy()) - 1, 0)))
        self._collected_step, self._uncollected_seconds = state.step, 0.0
        self._set_pace()

    def _set_pace(self) -> None:
        used = schedule.progress(self.config, self.state)
        if self.config.train_minutes:
            each = used / max(self.state.step - 1, 1)
            self._rate.set_pace(int(self.model.optimizer.iterations.numpy()), used, each)

    def _validation_is_due(self) -> bool:
        used_up = schedule.progress(self.config, self.state) >= 1
        return used_up or self.state.step % self.config.checkpoint_steps == 0

    def _agree(self, seconds: float) -> float:
        """All workers take the chief's clock, and stop if any of them got a signal."""
        mine = [round(seconds * 1e9) * self.cluster.is_chief]
        mine += [self._received == signal.SIGINT, self._received not in (0, signal.SIGINT)]
        nanoseconds, interrupted, terminated = self.cluster.sum(mine).tolist()
        self.signal = signal.SIGINT if interrupted else signal.SIGTERM if terminated else 0
        return nanoseconds / 1e9

    def _write_checkpoint(self) -> None:
        values = checkpoints.snapshot(self.model)
        if not all(np.isfinite(value).all() for value in values.values()):
            raise self._diverged("A weight is not finite")
        try:
            self.chief.run.checkpoints.save(values, self.state)
        except OSError as error:
            raise UserError(
                f"The checkpoint of step {self.state.step} could not be written in "
                f"{self.chief.run.path}: {error.strerror or error}. Make room; the same command "
                f"then goes on from step {self._saved_step}."
            ) from None
        self._saved_step = self.state.step

    def _report(self, scores: dict[str, float], logs: bool) -> None:
        state, chief = self.state, self.chief
        if scores:
            each = chief.validator.each_direction
            scores = scores | {f"bleu_{name}": bleu for name, bleu in each.items()}
        record = {
            "step": state.step,
            "loss": state.loss / state.tokens if state.tokens else None,  # All overflowed.
            "learning_rate": state.learning_rate,
            "tokens_per_second": round(state.tokens_per_second, 1),
            "tflops": float(f"{state.tokens_per_second * chief.flops_per_token / 1e12:.4g}"),
            "replicas": self.cluster.strategy.num_replicas_in_sync,
            "micro_batches": state.micro_batches,
            "seconds": round(state.seconds, 3),
            **scores,
        }
        if self.model.compute_dtype == "float16":
            record["skipped_updates"] = state.skipped_updates
        progress = schedule.progress(self.config, state)
        left = state.seconds * (1 / progress - 1) if state.seconds else None
        chief.reporter.show(record, left)
        if logs:
            chief.reporter.write(record, left)
        if scores:
            chief.run.checkpoints.keep_only(self.steps_to_average())
            plot_curves(read_metrics(chief.run.metrics), chief.run.curves)

    def _diverged(self, what: str) -> UserError:
        saved = self._saved_step
        kept = f"The checkpoint of step {saved} is kept" if saved else "No checkpoint was made yet"
        return UserError(
            f"{what} at step {self.state.step}. {kept}. Go on with a lower "
            "--learning_rate, more --warmup_steps, --clip_norm=1 or --precision=float32."
        )
