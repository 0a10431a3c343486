"""The loss, speed and learning rate of the steps, gathered into the run's state."""

import math

from tf_transformer.backend.totals import Totals
from tf_transformer.config import TrainingConfig
from tf_transformer.model import Transformer
from tf_transformer.training import schedule
from tf_transformer.training.checkpoints import RunState


class Meter:
    """Counts the seconds of every step, and now and then collects the devices' totals."""

    def __init__(
        self,
        model: Transformer,
        rate: schedule.RunSchedule,
        config: TrainingConfig,
        state: RunState,
    ) -> None:
        self._model, self._rate, self._config, self._state = model, rate, config, state
        self.is_warm = False  # A process's first step is mostly tracing, and is not counted.
        self._uncollected_seconds = 0.0
        self._set_pace()

    def add_seconds(self, seconds: float) -> None:
        self._uncollected_seconds += seconds
        if self.is_warm:
            self._state.seconds += seconds

    def collect(self, totals: Totals) -> None:
        """Takes in the totals of the steps since the last call."""
        state = self._state
        state.skipped_updates += round(totals.skipped_updates)
        state.loss += totals.loss
        state.tokens += totals.tokens
        if last_step := self._model.last_step:
            state.micro_batches = math.ceil(last_step.micro_batches)
        state.tokens_per_second = totals.tokens / self._uncollected_seconds
        if self.is_warm:
            state.timed_seconds += self._uncollected_seconds
            state.timed_tokens += totals.tokens
            state.tokens_per_second = state.timed_tokens / state.timed_seconds
        state.learning_rate = float(self._rate(max(self._updates() - 1, 0)))
        self.is_warm, self._uncollected_seconds = True, 0.0
        self._set_pace()

    def start_new_line(self) -> None:
        """Each line of metrics covers the steps since the line before."""
        state = self._state
        state.loss = state.tokens = state.timed_tokens = state.timed_seconds = 0.0

    def _set_pace(self) -> None:
        """Under a time budget, tells the schedule how fast the budget is being used."""
        if self._config.train_minutes:
            used = schedule.progress(self._config, self._state)
            self._rate.set_pace(self._updates(), used, used / max(self._state.step - 1, 1))

    def _updates(self) -> int:
        return int(self._model.optimizer.iterations.numpy())
