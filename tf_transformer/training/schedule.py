"""A run's budget, and the optimiser and learning rate that fit it."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tf_transformer.backend import Tensor
from tf_transformer.config import TrainingConfig
from tf_transformer.model.optimizer import FusedAdam, Muon, PaperSchedule
from tf_transformer.training.checkpoints import RunState


def progress(config: TrainingConfig, state: RunState) -> float:
    """The share of the budget that is used."""
    if config.train_minutes:
        return state.seconds / (60 * config.train_minutes)
    return state.step / config.train_steps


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
