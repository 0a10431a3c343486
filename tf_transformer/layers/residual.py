"""What encoder and decoder layers share: their settings, and "Add & Norm" (section 3.1)."""

from collections.abc import Callable
from typing import Any

from tf_transformer.backend import Shape, Tensor, WatchableLayer
from tf_transformer.layers.attention import MultiHeadAttention
from tf_transformer.layers.basic import NORMS, Dropout, Norm
from tf_transformer.layers.feed_forward import FeedForward, GatedFeedForward


def given(**arguments: Any) -> dict[str, Any]:
    """Drops arguments that are None, so a subclass's `call` need not accept unused options."""
    return {name: value for name, value in arguments.items() if value is not None}


class ResidualLayer(WatchableLayer):
    """Wraps each sub-layer as LayerNorm(x + Dropout(Sublayer(x))).

    With `norm_first` it is x + Dropout(Sublayer(LayerNorm(x))), and a stack of such layers needs
    one more LayerNorm at its end. `norm="rms"` replaces LayerNorm with RMSNorm, and `gated`
    replaces the feed-forward network with `GatedFeedForward`. The arguments from `key_dim` to
    `rotary` go to `MultiHeadAttention`, and `window` and `rotary` apply to self-attention only.
    `attention_dropout` and `activation_dropout` are the `dropout` of the two kinds of sub-layer.
    """

    def __init__(
        self,
        num_heads: int,
        d_ff: int,
        dropout: float = 0.0,
        activation: str = "relu",
        norm_first: bool = False,
        layer_norm_epsilon: float = 1e-6,
        key_dim: int | None = None,
        value_dim: int | None = None,
        attention: str = "scaled_dot_product",
        window: int | None = None,
        *,
        jit_compile: bool = False,
        num_kv_heads: int | None = None,
        use_bias: bool = True,
        rotary: bool = False,
        norm: str = "layer",
        gated: bool = False,
        attention_dropout: float = 0.0,
        activation_dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads
        self.d_ff = d_ff
        self.dropout = dropout
        self.activation = activation
        self.norm_first = norm_first
        self.layer_norm_epsilon = layer_norm_epsilon
        self.key_dim = key_dim
        self.value_dim = value_dim
        self.attention = attention
        self.window = window
        self.jit_compile = jit_compile
        self.num_kv_heads = num_kv_heads
        self.use_bias = use_bias
        self.rotary = rotary
        self.norm = norm
        self.gated = gated
        self.attention_dropout = attention_dropout
        self.activation_dropout = activation_dropout
        self.supports_masking = True
        if norm not in NORMS:
            raise ValueError(f"norm must be one of {tuple(NORMS)}, not {norm!r}.")
        self.residual_dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")

    def make_attention(self, **settings: Any) -> MultiHeadAttention:
        """Override it to use a subclass. Its `name` is self_attention or cross_attention."""
        return MultiHeadAttention(**settings)

    def make_feed_forward(self, **settings: Any) -> FeedForward:
        """Override it to use a subclass of `FeedForward`."""
        return (GatedFeedForward if self.gated else FeedForward)(**settings)

    def add_and_norm(
        self, x: Tensor, sublayer: Callable[[Tensor], Tensor], norm: Norm, training: bool
    ) -> Tensor:
        """LayerNorm(x + Dropout(Sublayer(x))), or its pre-norm form."""

        def dropout(x: Tensor) -> Tensor:
            return self.residual_dropout(x, training=training)

        if self.norm_first:
            return x + dropout(sublayer(norm(x, training=training)))
        return norm(x + dropout(sublayer(x)), training=training)

    def _new_attention(self, name: str, *shapes: Shape) -> tuple[MultiHeadAttention, Norm]:
        to_itself = name == "self_attention"
        layer = self.make_attention(
            num_heads=self.num_heads,
            key_dim=self.key_dim,
            value_dim=self.value_dim,
            attention=self.attention,
            window=self.window if to_itself else None,
            jit_compile=self.jit_compile,
            num_kv_heads=self.num_kv_heads,
            use_bias=self.use_bias,
            rotary=self.rotary and to_itself,
            dtype=self.dtype_policy,
            name=name,
            **given(dropout=self.attention_dropout or None),
        )
        return self._with_norm(layer, *shapes)

    def _new_feed_forward(self, shape: Shape) -> tuple[FeedForward, Norm]:
        layer = self.make_feed_forward(
            d_ff=self.d_ff,
            activation=self.activation,
            use_bias=self.use_bias,
            dtype=self.dtype_policy,
            name="feed_forward",
            **given(dropout=self.activation_dropout or None),
        )
        return self._with_norm(layer, shape)

    def _with_norm(self, layer: Any, *shapes: Shape) -> tuple[Any, Norm]:
        norm = NORMS[self.norm](
            epsilon=self.layer_norm_epsilon, dtype=self.dtype_policy, name=f"{layer.name}_norm"
        )
        if not self.trainable:  # Keras passes this on only to layers that exist already.
            layer.trainable = norm.trainable = False
        layer.build(*shapes)
        norm.build(shapes[0])
        return layer, norm

    def get_config(self) -> dict[str, Any]:
        names = ("num_heads", "d_ff", "dropout", "activation", "norm_first", "layer_norm_epsilon")
        attention = ("key_dim", "value_dim", "attention", "window", "num_kv_heads", "rotary")
        others = ("use_bias", "norm", "gated", "attention_dropout", "activation_dropout")
        settings = {name: getattr(self, name) for name in names + attention + others}
        return super().get_config() | settings
