"""Scaled dot-product attention and multi-head attention (section 3.2)."""

from typing import Any, NamedTuple

import keras
from keras import ops

from tf_transformer import backend
from tf_transformer.backend import Shape, Tensor
from tf_transformer.layers import variants
from tf_transformer.layers.basic import Dense, Dropout
from tf_transformer.layers.keras_masks import padding_of, without_padding
from tf_transformer.layers.masks import Mask
from tf_transformer.layers.variants import Operands, Product, scoring
from tf_transformer.layers.variants.dropout import drop_weights
from tf_transformer.layers.variants.rotary import rotate_query_and_key


def scaled_dot_product(query: Tensor, key: Tensor) -> Tensor:
    """Q Kᵀ / sqrt(d_k): how well each key matches each query."""
    d_k = query.shape[-1]
    return ops.matmul(query * d_k**-0.5, ops.swapaxes(key, -1, -2))


def attend(
    query: Tensor,  # [batch, heads, queries, d_k]
    key: Tensor,  # [batch, heads, keys, d_k]
    value: Tensor,  # [batch, heads, keys, d_v]
    mask: Tensor | None = None,  # [batch, 1 or heads, queries, keys]
    score: Product = scaled_dot_product,
    weighted_sum: Product = ops.matmul,
) -> Tensor:
    """Attention(Q, K, V) = softmax(Q Kᵀ / sqrt(d_k)) V (Equation 1).

    Where `mask` is False, the score counts as minus infinity, so its weight is 0 (section 3.2.3).
    The defaults are the paper's. A variant passes its own version of one or both products.
    """
    scores = score(query, key)
    weights = backend.softmax(scores, mask)
    return weighted_sum(weights, value)


_compiled_attend = backend.compiled(attend)  # One for all layers, so that they share programs.


class KeyValue(NamedTuple):
    """Keys and values that are already projected and split into heads."""

    key: Tensor  # [batch, heads, length, d_k]
    value: Tensor  # [batch, heads, length, d_v]


@keras.saving.register_keras_serializable("tf_transformer")
class MultiHeadAttention(backend.WatchableLayer):
    """Concat(head_1, ..., head_h) Wᴼ, where head_i = Attention(Q W_iᵠ, K W_iᴷ, V W_iⱽ).

    Each of the three projections is one matrix for all heads, whose result is then split.
    `key_dim` and `value_dim` are the paper's d_k and d_v. By default d_k is the query's width
    divided by `num_heads`, and d_v is d_k. The output is as wide as the query.

    The other arguments choose from `variants/`. `attention` is "scaled_dot_product",
    "dot_product" or "additive". With a `window` of r, a position attends only to those at most r
    away. With fewer `num_kv_heads`, groups of heads share their keys and values. `rotary` rotates
    queries and keys by their positions. `dropout` is the rate on the attention weights.

    With `jit_compile`, XLA compiles Equation 1 once for each shape. Whether that pays depends on
    the machine, so the setting is not saved.
    """

    def __init__(
        self,
        num_heads: int,
        key_dim: int | None = None,
        value_dim: int | None = None,
        attention: str = "scaled_dot_product",
        window: int | None = None,
        *,
        jit_compile: bool = False,
        num_kv_heads: int | None = None,
        use_bias: bool = True,
        rotary: bool = False,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads
        self.key_dim = key_dim
        self.value_dim = value_dim
        self.attention = attention
        self.window = window
        self.jit_compile = jit_compile
        self.num_kv_heads = num_heads if num_kv_heads is None else num_kv_heads
        self.use_bias = use_bias
        self.rotary = rotary
        self.supports_masking = True
        self.weights_dropout = Dropout.unless_zero(dropout, self.dtype_policy)
        if attention not in scoring.KINDS:
            raise ValueError(f"attention must be one of {scoring.KINDS}, not {attention!r}.")
        if rotary and attention == "additive":
            raise ValueError('rotary needs a dot product, not attention="additive".')
        for name in ("num_heads", "key_dim", "value_dim", "window", "num_kv_heads"):
            if (size := getattr(self, name)) is not None and size < 1:
                raise ValueError(f"{name} must be at least 1, not {size}.")
        if num_heads % self.num_kv_heads:
            raise ValueError(
                f"num_heads ({num_heads}) must be a multiple of num_kv_heads ({num_kv_heads})."
            )

    def build(
        self, query_shape: Shape, value_shape: Shape | None = None, key_shape: Shape | None = None
    ) -> None:
        d_model = query_shape[-1] or 0
        if self.key_dim is None and d_model % self.num_heads:
            raise ValueError(
                f"The input's width ({d_model}) must be a multiple of num_heads "
                f"({self.num_heads}), unless key_dim is given."
            )
        self.d_k = self.key_dim or d_model // self.num_heads
        self.d_v = self.value_dim or self.d_k
        if self.rotary and self.d_k % 2:
            raise ValueError(f"For rotary, key_dim must be even, not {self.d_k}.")
        value_shape = value_shape or query_shape

        def projection(name: str, width: int | None, units: int) -> Dense:
            dense = Dense(units, use_bias=self.use_bias, dtype=self.dtype_policy, name=name)
            dense.trainable = self.trainable
            dense.build((None, None, width))
            return dense

        key_width, value_width = self.num_kv_heads * self.d_k, self.num_kv_heads * self.d_v
        self.query_dense = projection("query", d_model, self.num_heads * self.d_k)
        self.key_dense = projection("key", (key_shape or value_shape)[-1], key_width)
        self.value_dense = projection("value", value_shape[-1], value_width)
        self.output_dense = projection("output", self.num_heads * self.d_v, d_model)
        self.score_vector = None
        if self.attention == "additive":
            self.score_vector = self.add_weight(
                shape=(self.num_kv_heads, self.d_k),
                initializer=keras.initializers.RandomNormal(stddev=self.d_k**-0.5),
                name="score_vector",
            )

    def project(self, value: Tensor, key: Tensor | None = None) -> KeyValue:
        """K Wᴷ and V Wⱽ, split into heads.

        Decoding projects the encoder's output once and reuses it at every step.
        """
        return KeyValue(
            self._split_heads(self.key_dense(value if key is None else key), self.d_k),
            self._split_heads(self.value_dense(value), self.d_v),
        )

    def empty_cache(self, batch_size: Tensor) -> KeyValue:
        """The cache before the first step."""
        shapes = ((batch_size, self.num_kv_heads, 0, depth) for depth in (self.d_k, self.d_v))
        return KeyValue(*(ops.zeros(shape, self.compute_dtype) for shape in shapes))

    def call(
        self,
        query: Tensor,
        value: Tensor | KeyValue | None = None,
        key: Tensor | None = None,
        attention_mask: Mask | None = None,
        use_causal_mask: bool = False,
        cache: KeyValue | None = None,
        return_attention_scores: bool = False,
        positions: Tensor | None = None,
        relative_bias: Tensor | None = None,
        query_mask: Tensor | None = None,
        value_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        training: bool | None = None,
    ) -> Any:
        """Lets `query` [batch, queries, width] attend to `value`, or by default to itself.

        `value` is [batch, keys, any width] or the result of `project`. `attention_mask` is
        [batch, keys], [batch, queries, keys], [batch, heads, queries, keys] or `Segments`. Keys
        that Keras' masks mark as padding are hidden too, unless there is a `cache`. That holds
        earlier positions, which come first among the keys. `positions` [queries] are for `rotary`,
        and by default continue from the cache. `relative_bias` comes from `RelativePositions`.

        Returns the output. With a cache, the new positions' `KeyValue` follows, for the caller to
        append. With `return_attention_scores`, the weights [batch, heads, queries, keys] come last.
        """
        self._check_self_attention(value, key, relative_bias)
        if value is None:
            value, value_mask = query, query_mask if value_mask is None else value_mask
        padding = None if cache is not None else padding_of((value, value_mask), (key, key_mask))
        attention_mask = without_padding(attention_mask, padding)

        query = self._split_heads(self.query_dense(query), self.d_k)
        projected = value if isinstance(value, KeyValue) else self.project(value, key)
        if self.rotary:
            query, key = rotate_query_and_key(query, projected.key, positions, cache)
            projected = KeyValue(key, projected.value)

        score = scoring.choose(self.attention, self.score_vector) or scaled_dot_product
        plain = Operands(
            query, projected.key, projected.value, mask=None, score=score, weighted_sum=ops.matmul
        )
        options = variants.Options(
            attention_mask, use_causal_mask, cache, self.num_kv_heads, self.window, relative_bias
        )
        operands = variants.apply(plain, options)  # For the paper's model, this only adds the mask.
        if self.weights_dropout:
            operands = drop_weights(operands, self.weights_dropout)
        if self.jit_compile or backend.current_pass().compile_attention:
            heads = _compiled_attend(*operands)
        else:
            heads = attend(*operands)
        output = self.output_dense(self._concatenate_heads(heads))

        results = [output]
        if cache is not None:
            results.append(projected)
        if return_attention_scores:
            results.append(variants.weights(plain, options))
        return results[0] if len(results) == 1 else tuple(results)

    def _split_heads(self, x: Tensor, depth: int) -> Tensor:
        """[batch, length, heads * depth] to [batch, heads, length, depth]."""
        batch_size, length = ops.shape(x)[:2]
        x = ops.reshape(x, (batch_size, length, x.shape[-1] // depth, depth))
        return backend.transpose(x, (0, 2, 1, 3))

    def _concatenate_heads(self, heads: Tensor) -> Tensor:
        """[batch, heads, length, d_v] to [batch, length, heads * d_v]."""
        batch_size, _, length, _ = ops.shape(heads)
        x = backend.transpose(heads, (0, 2, 1, 3))
        return ops.reshape(x, (batch_size, length, self.num_heads * self.d_v))

    def _check_self_attention(self, value: Any, key: Any, relative_bias: Tensor | None) -> None:
        knows_positions = self.window is not None or self.rotary or relative_bias is not None
        if knows_positions and (value is not None or key is not None):
            raise ValueError(
                "A window and positions are for self-attention; pass neither value nor key."
            )

    def get_config(self) -> dict[str, Any]:
        names: tuple[str, ...] = ("num_heads", "key_dim", "value_dim", "attention", "window")
        names += ("num_kv_heads", "use_bias", "rotary")
        dropout = {"dropout": self.weights_dropout.rate} if self.weights_dropout else {}
        return super().get_config() | {name: getattr(self, name) for name in names} | dropout
