"""Embeddings, positions and the tied output projection (sections 3.4 and 3.5)."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tf_transformer import backend
from tf_transformer.backend import Shape, Tensor
from tf_transformer.layers.basic import Dropout
from tf_transformer.layers.masks import positions_in

POSITIONS = ("sinusoids", "learned", "sines_then_cosines", None)
OUT_OF_POSITIONS = "A sentence is longer than the {} positions that were learned."


def sinusoids(positions: Tensor, d_model: int, interleaved: bool = True) -> Tensor:
    """The positional encoding of section 3.5, in float32:

        PE(pos, 2i)   = sin(pos / 10000^(2i/d_model))
        PE(pos, 2i+1) = cos(pos / 10000^(2i/d_model))

    Unless they are `interleaved`, all sines come before all cosines.
    """
    dimension = np.arange(d_model)
    if not interleaved:
        dimension = np.concatenate([dimension[0::2], dimension[1::2]])
    i, is_cosine = dimension // 2, dimension % 2
    frequency = 10000.0 ** (-2 * i / d_model)
    angle = ops.expand_dims(ops.cast(positions, "float32"), -1) * frequency.astype("float32")
    # cos(angle) = sin(angle + π/2), so a single op gives both the sines and the cosines.
    return ops.sin(angle + (is_cosine * np.pi / 2).astype("float32"))


@keras.saving.register_keras_serializable("tf_transformer")
class PositionalEmbedding(keras.layers.Layer):
    """Dropout(embedding * sqrt(d_model) + sinusoids). `logits` projects back by the same matrix.

    With `positions="learned"`, a trained vector for each of `max_length` positions replaces the
    sinusoids. "sines_then_cosines" is the sinusoids in Marian's order. None adds nothing, and is
    for layers with relative or rotary positions.

    `scale` replaces sqrt(d_model), and `logit_scale` multiplies the logits. Without `tie_output`,
    the logits have a matrix of their own. With `mask_zero`, id 0 is padding, on either side: it
    takes up no position, and later layers get Keras' mask.
    """

    def __init__(
        self,
        vocab_size: int,
        d_model: int,
        dropout: float = 0.0,
        positions: str | None = "sinusoids",
        max_length: int | None = None,
        output_bias: bool = False,
        scale: float | None = None,
        logit_scale: float = 1.0,
        tie_output: bool = True,
        mask_zero: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.vocab_size = vocab_size
        self.d_model = d_model
        self.dropout = dropout
        self.positions = positions
        self.max_length = max_length
        self.output_bias = output_bias
        self.scale = d_model**0.5 if scale is None else scale
        self.logit_scale = logit_scale
        self.tie_output = tie_output
        self.mask_zero = mask_zero
        self.autocast = False  # Half precision would round ids and positions that come as floats.
        if positions not in POSITIONS:
            raise ValueError(f"positions must be one of {POSITIONS}, not {positions!r}.")
        if (positions == "learned") != bool(max_length):
            raise ValueError('positions="learned" and max_length go together; give both or none.')
        self.output_dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")

    def build(self, ids_shape: Shape | None = None) -> None:
        def weight(name: str, shape: Shape, stddev: float) -> keras.Variable:
            initializer = keras.initializers.RandomNormal(stddev=stddev) if stddev else "zeros"
            return self.add_weight(shape=shape, initializer=initializer, autocast=False, name=name)

        # Initialise so that scaled embeddings and logits each have variance 1. A shared matrix
        # takes the smaller of the two standard deviations.
        matrix = (self.vocab_size, self.d_model)
        logits_stddev = self.d_model**-0.5 / self.logit_scale
        stddev = min(1 / self.scale, logits_stddev) if self.tie_output else 1 / self.scale
        self.embeddings = weight("embeddings", matrix, stddev)
        if not self.tie_output:
            self.output_embeddings = weight("output_embeddings", matrix, logits_stddev)
        if self.positions == "learned":  # At first as large as the sinusoids are.
            shape = (self.max_length, self.d_model)
            self.position_embeddings = weight("position_embeddings", shape, 0.5**0.5)
        self.bias = weight("bias", (self.vocab_size,), 0) if self.output_bias else None

    def call(self, ids: Tensor, positions: Tensor | None = None, training: bool = False) -> Tensor:
        """[batch, length] to [batch, length, d_model]. Positions count from 0 unless given."""
        if isinstance(ids, dict):  # See `logits`.
            return self._project(ops.cast(ids["states"], self.compute_dtype))
        if positions is None and self.mask_zero:
            positions = positions_in(ops.not_equal(ids, 0))
        elif positions is None:
            positions = ops.arange(ops.shape(ids)[-1], dtype="int32")
        embedded = backend.look_up(self.embeddings, ops.cast(ids, "int32"))
        x = ops.cast(embedded, "float32") * self.scale
        x = x + self.encoding(positions) if self.positions else x
        return self.output_dropout(ops.cast(x, self.compute_dtype), training=training)

    def encoding(self, positions: Tensor) -> Tensor:
        """The vector of each position, in float32."""
        if self.positions != "learned":
            return sinusoids(positions, self.d_model, self.positions == "sinusoids")
        positions = backend.refuse_unless(
            ops.all(ops.less(positions, self.max_length)),
            OUT_OF_POSITIONS.format(self.max_length),
            ops.cast(positions, "int32"),
        )
        return ops.cast(backend.look_up(self.position_embeddings, positions), "float32")

    @property
    def output_matrix(self) -> keras.Variable:
        """The matrix [vocab_size, d_model] that gives the logits."""
        return self.embeddings if self.tie_output else self.output_embeddings

    def logits(self, x: Tensor) -> Tensor:
        """[..., d_model] to [..., vocab_size], in float32."""
        if isinstance(x, keras.KerasTensor) or backend.mask_of(x) is not None:
            return self({"states": x})  # Keras records, and masks, only what a layer's call gives.
        return self._project(x)

    def _project(self, x: Tensor) -> Tensor:
        x = x if self.logit_scale == 1 else x * self.logit_scale
        bias = None if self.bias is None else ops.cast(self.bias, x.dtype)
        return ops.cast(backend.linear(x, self.output_matrix, bias, transposed=True), "float32")

    def compute_mask(self, ids: Any, previous_mask: Any = None) -> Tensor | None:
        if isinstance(ids, dict):
            return previous_mask and previous_mask["states"]
        return ops.not_equal(ids, 0) if self.mask_zero else previous_mask

    def compute_output_spec(self, ids: Any, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        if isinstance(ids, dict):
            return keras.KerasTensor((*ids["states"].shape[:-1], self.vocab_size), "float32")
        return super().compute_output_spec(ids, *args, **kwargs)

    def compute_output_shape(self, ids_shape: Shape) -> Shape:
        return (*ids_shape, self.d_model)

    def get_config(self) -> dict[str, Any]:
        names = ("vocab_size", "d_model", "dropout", "positions", "max_length", "output_bias")
        variants = ("scale", "logit_scale", "tie_output", "mask_zero")
        return super().get_config() | {name: getattr(self, name) for name in names + variants}
