"""One layer of the decoder (section 3.1)."""

from typing import Any

import keras

from tf_transformer import backend
from tf_transformer.backend import Shape, Tensor
from tf_transformer.layers.attention import KeyValue
from tf_transformer.layers.keras_masks import without_padding
from tf_transformer.layers.residual import ResidualLayer, given


@keras.saving.register_keras_serializable("tf_transformer")
class DecoderLayer(ResidualLayer):
    """Masked self-attention, attention over the encoder's output, then the feed-forward network."""

    def build(self, x_shape: Shape, memory_shape: Shape) -> None:
        self.self_attention, self.self_attention_norm = self._new_attention(
            "self_attention", x_shape
        )
        self.cross_attention, self.cross_attention_norm = self._new_attention(
            "cross_attention", x_shape, memory_shape
        )
        self.feed_forward, self.feed_forward_norm = self._new_feed_forward(x_shape)

    def call(
        self,
        x: Tensor,
        memory: Tensor | KeyValue,
        attention_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        use_causal_mask: bool = True,
        cache: KeyValue | None = None,
        training: bool = False,
        positions: Tensor | None = None,
        relative_bias: Tensor | None = None,
    ) -> Any:
        """x is [batch, length, d_model]; `memory` is the encoder's output, or its projection.

        The masks are for self-attention and for the memory, shaped as `MultiHeadAttention` takes
        them. With a `cache` of earlier positions, returns (output, the new positions' `KeyValue`).
        `positions` and `relative_bias` go to self-attention.
        """
        if cache is None:
            attention_mask = without_padding(attention_mask, backend.mask_of(x))
        new_key_value = None

        def attend_to_itself(x: Tensor) -> Tensor:
            nonlocal new_key_value
            result = self.self_attention(
                x,
                attention_mask=attention_mask,
                use_causal_mask=use_causal_mask,
                cache=cache,
                **given(positions=positions, relative_bias=relative_bias),
            )
            if cache is None:
                return result
            output, new_key_value = result
            return output

        def attend_to_memory(x: Tensor) -> Tensor:
            return self.cross_attention(x, memory, attention_mask=memory_mask)

        x = self.add_and_norm(x, attend_to_itself, self.self_attention_norm, training)
        x = self.add_and_norm(x, attend_to_memory, self.cross_attention_norm, training)
        x = self.add_and_norm(x, self.feed_forward, self.feed_forward_norm, training)
        return x if cache is None else (x, new_key_value)

    def compute_output_shape(self, x_shape: Shape, memory_shape: Shape) -> Shape:
        return x_shape
