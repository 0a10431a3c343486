"""Keras' Dense, normalisations and Dropout, with faster kernels."""

from typing import Any

import keras
from keras import ops

from tf_transformer import backend
from tf_transformer.backend import Shape, Tensor


class Dense(backend.WatchableLayer, keras.layers.Dense):
    """activation(x W + b)."""

    def call(self, inputs: Tensor) -> Tensor:
        activation = _swish if self.activation is keras.activations.silu else self.activation
        return backend.linear(inputs, self.kernel, self.bias, activation)

    def load_own_variables(self, store: Any) -> None:
        """Keeps LoRA's A matrix. Keras would zero A and B, and then neither gets a gradient."""
        first = self.lora_kernel_a.numpy() if self.lora_enabled else None
        super().load_own_variables(store)
        if first is not None:
            self.lora_kernel_a.assign(first)


class LayerNorm(keras.layers.LayerNormalization):
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, in float32 under every precision."""

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        return backend.layer_norm(x, self.gamma, self.beta, self.epsilon, bool(training))


class RMSNorm(keras.layers.Layer):
    """x / sqrt(mean(x²) + epsilon) * gamma (Zhang and Sennrich, 2019), also in float32."""

    def __init__(self, epsilon: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon

    def build(self, input_shape: Shape) -> None:
        self.gamma = self.add_weight(input_shape[-1:], "ones", autocast=False, name="gamma")

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        x = ops.cast(inputs, "float32")
        scale = ops.rsqrt(ops.mean(ops.square(x), -1, keepdims=True) + self.epsilon)
        return ops.cast(x * scale * ops.cast(self.gamma, "float32"), self.compute_dtype)


Norm = LayerNorm | RMSNorm
NORMS = {"layer": LayerNorm, "rms": RMSNorm}


class Dropout(backend.ReadsPassSeeds, keras.layers.Dropout):
    """Zeroes a share `rate` of its input in training, and scales the rest to keep the mean."""

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training or not self.rate:
            return inputs
        return backend.dropout(inputs, self.rate, self.seed_generator)


def _swish(x: Tensor) -> Tensor:
    """Keras' swish has a custom gradient, which causes a warning when a SavedModel is loaded."""
    return x * ops.sigmoid(x)
