"""The callback that turns `model.fit` into a run. It decides when to log, save and stop."""

import math
import signal
from typing import Any

import keras

from tf_transformer.backend.optimizers import keeps_overflowing
from tf_transformer.backend.totals import Totals
from tf_transformer.config import TrainingConfig
from tf_transformer.model import Transformer
from tf_transformer.training import schedule
from tf_transformer.training.checkpoints import RunState
from tf_transformer.training.chief import Chief
from tf_transformer.training.cluster import Cluster
from tf_transformer.training.meter import Meter
from tf_transformer.training.signals import StopSignals
from tf_transformer.training.stopwatch import Stopwatch


class Supervisor(keras.callbacks.Callback):
    """Runs on every worker, and has the chief do the writing.

    After a step comes its checkpoint, and only then its review: validation and metrics. So a signal
    never waits for a validation before the run is safe. A resumed run reviews its checkpoint's step
    again, and goes on as if it had never stopped. Between logged steps the supervisor only counts,
    and never waits for a device.
    """

    reads_batch_logs = False

    def __init__(
        self,
        model: Transformer,
        rate: schedule.RunSchedule,
        config: TrainingConfig,
        state: RunState,
        stopwatch: Stopwatch,
        cluster: Cluster,
        chief: Chief | None,
    ) -> None:
        super().__init__()
        self.set_model(model)
        self.config, self.state, self.cluster, self._chief = config, state, cluster, chief
        self.signals = StopSignals()
        self.signal = 0  # The signal that stopped the run, on any worker.
        self.has_stalled = schedule.has_stalled(config, state)
        self._stopwatch, self._meter = stopwatch, Meter(model, rate, config, state)
        self._first_step = state.step
        self._first_line = (state.step // config.log_steps + 1) * config.log_steps

    @property
    def chief(self) -> Chief:
        assert self._chief, "Only the chief has a run directory."
        return self._chief

    @property
    def is_finished(self) -> bool:
        return self.has_stalled or schedule.progress(self.config, self.state) >= 1

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        step, most = self.state.step, self.config.steps_per_execution
        self.model.steps_per_execution = next(
            count for count in range(1, most + 1) if count == most or self._waits_at(step + count)
        )
        if self.cluster.is_chief:
            self.chief.profiler.before(step + 1)
        self._stopwatch.switch("steps" if self._meter.is_warm else "compiling")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        state = self.state
        state.step += self.model.steps_per_execution
        totals = self.model.take_totals() if self._waits_at(state.step) else None
        self._meter.add_seconds(self._agree(self._stopwatch.switch("other")))
        state.validates = self._checkpoint_is_due()
        saves = state.validates or self.signal
        if totals or saves:
            self._meter.collect(self._checked(totals or self.model.take_totals()))
        if self.cluster.is_chief:
            self.chief.profiler.after(state.step)
            self.chief.reporter.advance()
        if saves:
            self.cluster.on_chief(lambda: self.chief.save(self.model))
        if (totals or saves) and not self.signal:
            self.review()
        self.model.stop_training = bool(self.signal) or self.is_finished

    def review(self) -> None:
        """Validates and writes a line of metrics, if they are due."""
        if self.state.validates or self._checkpoint_is_due():
            self.cluster.on_chief(lambda: self.chief.review(self.model))
            self._meter.start_new_line()
            if self.config.early_stopping:  # Only here does training depend on a score.
                self.wait()
                stalled = self.cluster.is_chief and schedule.has_stalled(self.config, self.state)
                self.has_stalled = bool(self.cluster.sum([stalled])[0])
        elif self.state.step % self.config.log_steps == 0:
            if self.cluster.is_chief:
                self.chief.log()
            self._meter.start_new_line()
        elif self.cluster.is_chief:
            self.chief.reporter.show()

    def wait(self) -> None:
        """Waits until the chief has written everything, and fails on all workers if it cannot."""
        self.cluster.on_chief(lambda: self.chief.wait())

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

    def _checkpoint_is_due(self) -> bool:
        used_up = schedule.progress(self.config, self.state) >= 1
        return used_up or self.state.step % self.config.checkpoint_steps == 0

    def _agree(self, seconds: float) -> float:
        """All workers take the chief's clock. All stop if one got a signal or a write failed."""
        received, is_chief = self.signals.received, self.cluster.is_chief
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

    def _checked(self, totals: Totals) -> Totals:
        if not math.isfinite(totals.loss):
            self.cluster.on_chief(lambda: self.chief.give_up("The loss is not finite"))
        if totals.skipped_updates and keeps_overflowing(self.model.optimizer):
            self.cluster.on_chief(lambda: self.chief.give_up("Float16 keeps overflowing"))
        return totals
