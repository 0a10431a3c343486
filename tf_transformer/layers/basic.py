"""Keras' Dense, LayerNormalization and Dropout, with the same weights and faster kernels."""

import keras
from keras import ops

from tf_transformer import backend
from tf_transformer.backend import Tensor


class Dense(keras.layers.Dense):
    """activation(x W + b)."""

    def call(self, inputs: Tensor) -> Tensor:
        activation = _swish if self.activation is keras.activations.silu else self.activation
        return backend.linear(inputs, self.kernel, self.bias, activation)


class LayerNorm(keras.layers.LayerNormalization):
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, in float32 under every precision."""

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        return backend.layer_norm(x, self.gamma, self.beta, self.epsilon, bool(training))


class Dropout(keras.layers.Dropout):
    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training or not self.rate:
            return inputs
        return backend.dropout(inputs, self.rate, self.seed_generator)


def _swish(x: Tensor) -> Tensor:
    """Keras' own has a custom gradient, about which loading a SavedModel warns."""
    return x * ops.sigmoid(x)
