"""One layer of the encoder (section 3.1)."""

import keras

from tf_transformer import backend
from tf_transformer.backend import Shape, Tensor
from tf_transformer.layers.keras_masks import without_padding
from tf_transformer.layers.residual import ResidualLayer, given


@keras.saving.register_keras_serializable("tf_transformer")
class EncoderLayer(ResidualLayer):
    """Self-attention, then the feed-forward network."""

    def build(self, x_shape: Shape) -> None:
        self.self_attention, self.self_attention_norm = self._new_attention(
            "self_attention", x_shape
        )
        self.feed_forward, self.feed_forward_norm = self._new_feed_forward(x_shape)

    def call(
        self,
        x: Tensor,
        attention_mask: Tensor | None = None,
        training: bool = False,
        relative_bias: Tensor | None = None,
        use_causal_mask: bool = False,
    ) -> Tensor:
        """x is [batch, length, d_model]. `use_causal_mask` makes it a language model's layer."""
        attention_mask = without_padding(attention_mask, backend.mask_of(x))
        options = given(relative_bias=relative_bias, use_causal_mask=use_causal_mask or None)

        def attend_to_itself(x: Tensor) -> Tensor:
            return self.self_attention(x, attention_mask=attention_mask, **options)

        x = self.add_and_norm(x, attend_to_itself, self.self_attention_norm, training)
        return self.add_and_norm(x, self.feed_forward, self.feed_forward_norm, training)

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return x_shape
