"""Optimisers, and applying one to a device's copy of the weights."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tf_transformer.backend import Tensor, keras_internals

_GIVEN_UP = 0.5  # A loss scale that low means that the model itself overflows.


@keras.saving.register_keras_serializable("tf_transformer")
class FusedAdam(keras_internals.Adam):
    """Keras' Adam with the paper's constants, in one kernel for each weight instead of a dozen."""

    def __init__(
        self, learning_rate: Any, beta_2: float = 0.98, epsilon: float = 1e-9, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, beta_2=beta_2, epsilon=epsilon, **kwargs)
        if self.amsgrad:
            raise ValueError("FusedAdam has no amsgrad; use keras.optimizers.Adam.")

    def shared(self, learning_rate: Tensor) -> dict[str, Tensor]:
        step = ops.cast(self.iterations + 1, "float32")
        scalars = {
            "lr": learning_rate,
            "beta1": self.beta_1,
            "beta2": self.beta_2,
            "beta1_power": self.beta_1**step,
            "beta2_power": self.beta_2**step,
            "epsilon": self.epsilon,
        }
        return {name: ops.cast(value, "float32") for name, value in scalars.items()}

    def update_step(self, gradient: Tensor, variable: Tensor, scalars: dict[str, Tensor]) -> None:
        momentum, velocity = keras_internals.adam_moments(self, variable)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=momentum.handle,
            v=velocity.handle,
            grad=tf.convert_to_tensor(gradient),
            **scalars,
        )


@keras.saving.register_keras_serializable("tf_transformer")
class Muon(keras_internals.Muon):
    """Keras' Muon for the layers' matrices, and the paper's Adam for all other weights."""

    def __init__(self, learning_rate: Any, **kwargs: Any) -> None:
        defaults = {"adam_beta_2": 0.98, "epsilon": 1e-9, "weight_decay": None}
        super().__init__(learning_rate, **defaults | kwargs)


def with_wrapped(optimizer: Any) -> Iterator[Any]:
    """The optimiser, and every optimiser that it wraps."""
    yield optimizer
    wrapped = getattr(optimizer, "inner_optimizer", None)
    for inner in [wrapped] if wrapped else getattr(optimizer, "optimizers", ()):
        yield from with_wrapped(inner)


def scales_loss(optimizer: Any) -> bool:
    """Whether it is made for float16, and skips an update that overflows."""
    return isinstance(optimizer, keras.optimizers.LossScaleOptimizer)


def keeps_overflowing(optimizer: Any) -> bool:
    """Whether the loss scale has reached its floor. This waits for the devices."""
    return scales_loss(optimizer) and optimizer.dynamic_scale.numpy() <= _GIVEN_UP


def apply_here(
    optimizer: Any, gradients: Sequence[Tensor], variables: Sequence[Any], loss: Tensor
) -> Tensor:
    """Applies gradients that are summed over the replicas already. Returns whether it did."""
    optimizer = keras_internals.on_one_device(optimizer)
    if scales_loss(optimizer):
        return _apply_if_finite(optimizer, gradients, variables, loss)
    optimizer.apply(list(gradients), variables)
    return tf.constant(True)


def _apply_if_finite(
    scaler: Any, gradients: Sequence[Tensor], variables: Sequence[Any], loss: Tensor
) -> Tensor:
    """What `LossScaleOptimizer.apply` does, without the branch that makes a GPU's host wait."""
    scale, inner = scaler.dynamic_scale.value, scaler.inner_optimizer
    finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(t)) for t in (loss, *gradients)])
    state = [variable.value for variable in (*variables, *inner.variables)]
    before = [variable.read_value() for variable in state]
    inner.apply([gradient / scale for gradient in gradients], variables)
    for variable, old in zip(state, before, strict=True):
        variable.assign(tf.where(finite, variable, old))

    streak = scaler.step_counter.value
    grows = finite & (streak + 1 >= scaler.dynamic_growth_steps)
    scale.assign(tf.maximum(scale * tf.where(grows, 2.0, tf.where(finite, 1.0, 0.5)), _GIVEN_UP))
    streak.assign((streak + 1) * tf.cast(finite & ~grows, streak.dtype))
    return finite
