"""The paper's optimiser and learning rate (section 5.3)."""

from typing import Any

import keras
from keras import ops

from tf_transformer.backend import Tensor
from tf_transformer.backend.optimizers import FusedAdam, Muon
from tf_transformer.config import TrainingConfig

__all__ = ["FusedAdam", "Muon", "PaperSchedule", "paper_optimizer"]


@keras.saving.register_keras_serializable("tf_transformer")
class PaperSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """d_model^-0.5 * min(step^-0.5, step * warmup_steps^-1.5), where the first step is 1."""

    def __init__(self, d_model: int, warmup_steps: int = TrainingConfig.warmup_steps) -> None:
        self.d_model = d_model
        self.warmup_steps = warmup_steps
        self.peak = (d_model * warmup_steps) ** -0.5

    def __call__(self, steps_done: Tensor) -> Tensor:
        step = ops.cast(steps_done, "float32") + 1
        return self.d_model**-0.5 * ops.minimum(ops.rsqrt(step), step * self.warmup_steps**-1.5)

    def get_config(self) -> dict[str, Any]:
        return {"d_model": self.d_model, "warmup_steps": self.warmup_steps}


def paper_optimizer(d_model: int) -> keras.optimizers.Optimizer:
    """Adam with β₁ = 0.9, β₂ = 0.98 and ε = 10⁻⁹, on the schedule of Equation 3.

    It is the default of `compile`. A run makes its own, in `training.schedule.make_optimizer`.
    """
    return FusedAdam(PaperSchedule(d_model), beta_1=0.9, beta_2=0.98, epsilon=1e-9)
