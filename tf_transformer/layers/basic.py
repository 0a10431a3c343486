"""Keras' Dense, normalisations and Dropout, with faster kernels."""

from typing import Any, Self

import keras
from keras import ops

from tf_transformer import backend
from tf_transformer.backend import Shape, Tensor


class Dense(backend.WatchableLayer, backend.StorableDense):
    """activation(x W + b)."""

    def call(self, inputs: Tensor) -> Tensor:
        activation = _swish if self.activation is keras.activations.silu else self.activation
        return backend.linear(inputs, self.float_kernel, self.bias, activation)


@keras.saving.register_keras_serializable("tf_transformer")
class LayerNorm(keras.layers.LayerNormalization):
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, in float32 under every precision."""

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        return backend.layer_norm(x, self.gamma, self.beta, self.epsilon, bool(training))


@keras.saving.register_keras_serializable("tf_transformer")
class RMSNorm(keras.layers.Layer):
    """x / sqrt(mean(x²) + epsilon) * gamma (Zhang and Sennrich, 2019), also in float32."""

    def __init__(self, epsilon: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self.gamma = self.add_weight(input_shape[-1:], "ones", autocast=False, name="gamma")

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        x = ops.cast(inputs, "float32")
        scale = ops.rsqrt(ops.mean(ops.square(x), -1, keepdims=True) + self.epsilon)
        return ops.cast(x * scale * ops.cast(self.gamma, "float32"), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"epsilon": self.epsilon}


Norm = LayerNorm | RMSNorm
NORMS = {"layer": LayerNorm, "rms": RMSNorm}


class Dropout(backend.ReadsPassSeeds, keras.layers.Dropout):
    """Zeroes a share `rate` of its input in training, and scales the rest to keep the mean."""

    @classmethod
    def unless_zero(cls, rate: float, dtype: Any) -> Self | None:
        """For a dropout that the paper lacks, so that by default it costs nothing."""
        return cls(rate, dtype=dtype, name="dropout") if rate else None

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training or not self.rate:
            return inputs
        return backend.dropout(inputs, self.rate, self.seed_generator)


def _swish(x: Tensor) -> Tensor:
    """Keras' swish has a custom gradient, which causes a warning when a SavedModel is loaded."""
    return x * ops.sigmoid(x)
