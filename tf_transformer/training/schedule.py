"""What a run does when: its budget, its pauses, its validations and its learning rate."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tf_transformer.backend import Tensor
from tf_transformer.config import TrainingConfig
from tf_transformer.model.optimizer import FusedAdam, Muon, PaperSchedule
from tf_transformer.training.checkpoints import RunState

# A token that a beam searches costs about as much as one that is trained on.
_VALIDATION_SHARE = 0.1
_FREE_TOKENS = 100_000  # Validation may search so many, however short the run is.


def progress(config: TrainingConfig, state: RunState) -> float:
    """The share of the budget that is used."""
    if config.train_minutes:
        return state.seconds / (60 * config.train_minutes)
    return state.step / config.train_steps


def waits_at(config: TrainingConfig, first_step: int, step: int) -> bool:
    """Whether a process that began after `first_step` knows beforehand that it needs this step."""
    if config.train_minutes:  # The rate needs a pace before the first line is logged.
        has_logged = step // config.log_steps > first_step // config.log_steps
        edge = not has_logged and (step - first_step).bit_count() == 1
    else:
        edge = step in (first_step + 1, config.train_steps)
    profile = config.profiled and step in (config.profiled.start - 1, config.profiled[-1])
    regular = step % config.log_steps == 0 or step % config.checkpoint_steps == 0
    return edge or regular or bool(profile)


def call_sizes(config: TrainingConfig, first_step: int, most: int) -> Iterator[int]:
    """The steps of each call from Python: `most`, but none past a step that the run waits for."""
    done = first_step
    for step in itertools.count(first_step + 1):
        if step - done == most or waits_at(config, first_step, step):
            yield step - done
            done = step


def validation_interval(config: TrainingConfig, searched_tokens: int) -> int:
    """One in so many checkpoints can be validated, within validation's share of the work."""
    allowed = _VALIDATION_SHARE * config.checkpoint_steps * config.batch_tokens
    return max(math.ceil(searched_tokens / allowed), 1)


def validates(
    config: TrainingConfig, state: RunState, searched_tokens: int, is_fine_tune: bool
) -> bool:
    """Whether the step's checkpoint is validated. The work decides, and never the clock."""
    number = state.step // config.checkpoint_steps
    is_needed = config.early_stopping or progress(config, state) >= 1
    is_first = number == (0 if is_fine_tune else 1)
    is_free = number * searched_tokens <= _FREE_TOKENS
    is_due = number % validation_interval(config, searched_tokens) == 0
    return bool(is_needed or is_first or is_free or is_due)


def has_stalled(config: TrainingConfig, state: RunState) -> bool:
    """Whether the last `early_stopping` validations all failed to beat an earlier one."""
    scores = [score for _, score in state.scores if score is not None]
    if not config.early_stopping or not scores:
        return False
    return len(scores) - 1 - scores.index(max(scores)) >= config.early_stopping


class RunSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """A run's rate, worked out inside the step from the number of updates so far.

    A step cannot see the clock. Under a time budget it goes by the pace that it was last told.
    """

    def __init__(self, config: TrainingConfig, d_model: int) -> None:
        self._config, self._paper = config, PaperSchedule(d_model, config.warmup_steps)
        # An update, the share of the budget that was used by then, and the share that each uses.
        pace = [0.0, 0.0, 0.0 if config.train_minutes else 1 / config.train_steps]
        self.pace = tf.Variable(pace, trainable=False)

    def set_pace(self, updates: int, used: float, used_by_each: float) -> None:
        self.pace.assign([float(updates), used, used_by_each])

    def __call__(self, steps_done: Tensor) -> Tensor:
        config, done = self._config, ops.cast(steps_done, "float32")
        peak = config.learning_rate or self._paper.peak
        if config.decay == "linear" or (config.decay == "auto" and config.train_minutes):
            then, used, used_by_each = tf.unstack(self.pace)
            left = 1 - used - (done - then) * used_by_each
            return (
                peak * ops.minimum(1, (done + 1) / config.warmup_steps) * ops.clip(2 * left, 0, 1)
            )
        return peak / self._paper.peak * self._paper(done)

    def get_config(self) -> dict[str, Any]:
        """Keras' `compile` asks for one. A run's optimiser is made from its flags instead."""
        return {}


def make_optimizer(config: TrainingConfig, schedule: RunSchedule) -> keras.optimizers.Optimizer:
    optimizer = {"adam": FusedAdam, "muon": Muon}[config.optimizer](
        schedule, weight_decay=config.weight_decay or None, global_clipnorm=config.clip_norm
    )
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta", "embeddings"])
    return optimizer
