"""The position-wise feed-forward network (section 3.3)."""

from typing import Any

import keras

from tf_transformer.backend import Shape, Tensor
from tf_transformer.layers.basic import Dense


@keras.saving.register_keras_serializable("tf_transformer")
class FeedForward(keras.layers.Layer):
    """FFN(x) = max(0, x W₁ + b₁) W₂ + b₂, with `d_ff` inner units. The output is as wide as x."""

    def __init__(self, d_ff: int, activation: str = "relu", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.d_ff = d_ff
        self.activation = activation
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self.inner_dense = Dense(self.d_ff, self.activation, dtype=self.dtype_policy, name="inner")
        self.output_dense = Dense(input_shape[-1], dtype=self.dtype_policy, name="output")
        self.inner_dense.build(input_shape)
        self.output_dense.build((*input_shape[:-1], self.d_ff))

    def call(self, inputs: Tensor) -> Tensor:
        return self.output_dense(self.inner_dense(inputs))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"d_ff": self.d_ff, "activation": self.activation}
