"""The position-wise feed-forward network (section 3.3)."""

from typing import Any

import keras
from keras import ops

from tf_transformer.backend import Shape, Tensor, WatchableLayer
from tf_transformer.layers.basic import Dense, Dropout


@keras.saving.register_keras_serializable("tf_transformer")
class FeedForward(WatchableLayer):
    """FFN(x) = max(0, x W₁ + b₁) W₂ + b₂ (Equation 2).

    `inner_dense` is W₁, b₁ and the activation, with `d_ff` units. `output_dense` is W₂ and b₂, and
    brings the width back to that of x. `dropout`, which the paper lacks, comes between the two.
    """

    def __init__(
        self,
        d_ff: int,
        activation: str = "relu",
        use_bias: bool = True,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.d_ff = d_ff
        self.activation = activation
        self.use_bias = use_bias
        self.supports_masking = True
        self.inner_dropout = Dropout.unless_zero(dropout, self.dtype_policy)

    def build(self, input_shape: Shape) -> None:
        activation = _gelu_tanh if self.activation == "gelu_tanh" else self.activation
        self.inner_dense = self._new_dense("inner", input_shape[-1], self.d_ff, activation)
        self.output_dense = self._new_dense("output", self.d_ff, input_shape[-1])

    def _new_dense(self, name: str, width: Any, units: Any, activation: Any = None) -> Dense:
        dense = Dense(units, activation, self.use_bias, dtype=self.dtype_policy, name=name)
        dense.trainable = self.trainable
        dense.build((None, None, width))
        return dense

    def call(self, inputs: Tensor) -> Tensor:
        return self.output_dense(self._dropped(self.inner_dense(inputs)))

    def _dropped(self, x: Tensor) -> Tensor:
        return self.inner_dropout(x) if self.inner_dropout else x

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        names = ("d_ff", "activation", "use_bias")
        dropout = {"dropout": self.inner_dropout.rate} if self.inner_dropout else {}
        return super().get_config() | {name: getattr(self, name) for name in names} | dropout


@keras.saving.register_keras_serializable("tf_transformer")
class GatedFeedForward(FeedForward):
    """(activation(x W₁ + b₁) ⊙ (x V + c)) W₂ + b₂: SwiGLU, GEGLU or ReGLU (Shazeer, 2020)."""

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.linear_dense = self._new_dense("linear", input_shape[-1], self.d_ff)

    def call(self, inputs: Tensor) -> Tensor:
        inner = self.inner_dense(inputs) * self.linear_dense(inputs)
        return self.output_dense(self._dropped(inner))


def _gelu_tanh(x: Tensor) -> Tensor:
    return ops.gelu(x, approximate=True)
