"""The callback that turns `model.fit` into a run. It decides when to log, save and stop."""

import contextlib
import itertools
import math
import signal
import threading
from collections.abc import Iterator
from typing import Any

import keras

from tf_transformer.backend.optimizers import keeps_overflowing
from tf_transformer.config import TrainingConfig
from tf_transformer.model import Transformer
from tf_transformer.training import schedule
from tf_transformer.training.checkpoints import RunState
from tf_transformer.training.chief import Chief
from tf_transformer.training.cluster import Cluster
from tf_transformer.training.stopwatch import Stopwatch

_SIGNALS = ("SIGINT", "SIGTERM", "SIGUSR1")  # SLURM can send the last before it preempts a job.


class Supervisor(keras.callbacks.Callback):
    """Runs on every worker, and has the chief do the writing. Other workers have no `chief`.

    After a step comes its checkpoint, and only then its review: validation and metrics. So a signal
    never waits for a validation before the run is safe. A resumed run reviews its checkpoint's step
    again, and goes on as if it had never stopped. Between logged steps the supervisor only counts,
    and never waits for a device.
    """

    reads_batch_logs = False
    chief: Chief

    def __init__(
        self,
        model: Transformer,
        rate: schedule.RunSchedule,
        config: TrainingConfig,
        state: RunState,
        stopwatch: Stopwatch,
        cluster: Cluster,
    ) -> None:
        super().__init__()
        self.set_model(model)
        self.config, self.state, self.cluster = config, state, cluster
        self.received = 0  # The last signal to this worker.
        self.signal = 0  # The signal that stopped the run, on any worker.
        self.has_stalled = schedule.has_stalled(config, state)
        self._rate, self._stopwatch, self._first_step = rate, stopwatch, state.step
        self._uncollected_seconds = 0.0
        self._set_pace()

    @property
    def is_finished(self) -> bool:
        return self.has_stalled or schedule.progress(self.config, self.state) >= 1

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Notes a signal instead of ending the process. A second Ctrl-C does end it."""

        def note(number: int, frame: Any) -> None:
            if self.received == number == signal.SIGINT:
                raise KeyboardInterrupt
            self.received = number

        with contextlib.ExitStack() as stack:
            for name in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
                if number := getattr(signal, name, 0):
                    previous = signal.signal(number, note)
                    stack.callback(signal.signal, number, previous or signal.SIG_DFL)
            yield

    def on_train_begin(self, logs: Any = None) -> None:
        sizes = schedule.call_sizes(self.config, self._first_step, self.model.steps_per_execution)
        self.model.call_sizes, self._call_sizes = itertools.tee(sizes)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self.cluster.is_chief:
            self.chief.profiler.before(self.state.step + 1)
        # A process's first step is mostly tracing, and is not counted.
        self._stopwatch.switch("steps" if self.state.step > self._first_step else "compiling")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        state, is_warm = self.state, self.state.step > self._first_step
        state.step += next(self._call_sizes)
        if waits := schedule.waits_at(self.config, self._first_step, state.step):
            self.model.totals.read()  # Waiting for the devices is time in steps.
        seconds = self._agree(self._stopwatch.switch("other"))
        self._uncollected_seconds += seconds
        state.seconds += seconds * is_warm
        if not is_warm:  # A fine-tune's first validation must not slow the steps that count.
            self.wait()
        state.validates = self._checkpoint_is_due()
        saves = state.validates or self.signal
        if waits or saves:
            self._collect(is_warm)
        if self.cluster.is_chief:
            self.chief.profiler.after(state.step)
            self.chief.reporter.advance()
        if saves:
            self.cluster.on_chief(lambda: self.chief.save())
        if (waits or saves) and not self.signal:
            self.review()
        self.model.stop_training = bool(self.signal) or self.is_finished

    def review(self) -> None:
        """Validates and writes a line of metrics, if they are due."""
        state = self.state
        has_checkpoint = state.validates or self._checkpoint_is_due()
        if has_checkpoint or state.step % self.config.log_steps == 0:
            self.cluster.on_chief(lambda: self.chief.review(has_checkpoint))
            state.loss = state.tokens = state.timed_tokens = state.timed_seconds = 0.0
        elif self.cluster.is_chief:
            self.chief.reporter.show()
        if has_checkpoint and self.config.early_stopping:  # Only here does training need a score.
            self.wait()
            self.has_stalled = self.cluster.on_chief(
                lambda: schedule.has_stalled(self.config, state)
            )

    def wait(self) -> None:
        """Waits until the chief has written everything, and fails on all workers if it cannot."""
        self.cluster.on_chief(lambda: self.chief.wait())

    def _checkpoint_is_due(self) -> bool:
        used_up = schedule.progress(self.config, self.state) >= 1
        return used_up or self.state.step % self.config.checkpoint_steps == 0

    def _agree(self, seconds: float) -> float:
        """All workers take the chief's clock. All stop if one got a signal or a write failed."""
        received, is_chief = self.received, self.cluster.is_chief
        mine = [
            round(seconds * 1e9) * is_chief,
            received == signal.SIGINT,
            received not in (0, signal.SIGINT),
            is_chief and self.chief.has_failed,
        ]
        nanoseconds, interrupted, terminated, failed = self.cluster.sum(mine).tolist()
        if failed:
            self.wait()
        self.signal = signal.SIGINT if interrupted else signal.SIGTERM if terminated else 0
        return nanoseconds / 1e9

    def _collect(self, is_warm: bool) -> None:
        """Takes the devices' totals of the steps since the last call into the run's state."""
        state, totals = self.state, self.model.take_totals()
        if not math.isfinite(totals.loss):
            self.cluster.on_chief(lambda: self.chief.give_up("The loss is not finite"))
        if totals.skipped_updates and keeps_overflowing(self.model.optimizer):
            self.cluster.on_chief(lambda: self.chief.give_up("Float16 keeps overflowing"))
        state.skipped_updates += round(totals.skipped_updates)
        state.loss += totals.loss
        state.tokens += totals.tokens
        replicas = self.cluster.strategy.num_replicas_in_sync
        state.micro_batches = math.ceil(totals.micro_batches / (totals.steps * replicas))
        state.tokens_per_second = totals.tokens / self._uncollected_seconds
        if is_warm:
            state.timed_seconds += self._uncollected_seconds
            state.timed_tokens += totals.tokens
            state.tokens_per_second = state.timed_tokens / state.timed_seconds
        state.learning_rate = float(self._rate(max(self._updates() - 1, 0)))
        self._uncollected_seconds = 0.0
        self._set_pace()

    def _set_pace(self) -> None:
        """Under a time budget, tells the schedule how fast the budget is being used."""
        if self.config.train_minutes:
            used = schedule.progress(self.config, self.state)
            self._rate.set_pace(self._updates(), used, used / max(self.state.step - 1, 1))

    def _updates(self) -> int:
        return int(self.model.optimizer.iterations.numpy())
