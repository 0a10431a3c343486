"""Scaled dot-product attention and multi-head attention (section 3.2)."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from tf_transformer import backend
from tf_transformer.backend import Shape, Tensor
from tf_transformer.layers import groups, masks, scoring
from tf_transformer.layers import positions as places
from tf_transformer.layers import window as windows
from tf_transformer.layers.basic import Dense
from tf_transformer.layers.masks import Mask
from tf_transformer.layers.scoring import Score

Core = Callable[..., Tensor]  # One of `attend`'s two results.


class KeyValue(NamedTuple):
    """Keys and values that are already projected and split into heads."""

    key: Tensor  # [batch, heads, length, d_k]
    value: Tensor  # [batch, heads, length, d_v]


def attend(
    query: Tensor,
    blocks: Sequence[KeyValue],
    mask: Tensor | None,
    other_score: Score | None = None,
    bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Attention(Q, K, V) = softmax(Q Kᵀ / sqrt(d_k)) V, which is Equation 1.

    Returns that, [batch, heads, queries, d_v], and the softmax, [batch, heads, queries, keys].
    Keys and values come in one block or two, so that a cache need not be copied to extend it.
    A `bias` is added to the scores.
    """

    def scaled_dot_product(query: Tensor, key: Tensor) -> Tensor:
        d_k = query.shape[-1]
        return ops.matmul(query * d_k**-0.5, ops.swapaxes(key, -1, -2))

    score = scaled_dot_product if other_score is None else other_score
    scores = _joined([score(query, block.key) for block in blocks])
    scores = scores if bias is None else scores + ops.cast(bias, scores.dtype)
    weights = backend.softmax(scores, None if mask is None else ops.expand_dims(mask, 1))
    outputs = map(ops.matmul, _divided(weights, blocks), (block.value for block in blocks))
    return functools.reduce(ops.add, outputs), weights


def _joined(scores: Sequence[Tensor]) -> Tensor:
    return scores[0] if len(scores) == 1 else ops.concatenate(scores, -1)


def _divided(weights: Tensor, blocks: Sequence[KeyValue]) -> Sequence[Tensor]:
    if len(blocks) == 1:
        return [weights]
    cached = ops.shape(blocks[0].key)[2]
    return [weights[:, :, :, :cached], weights[:, :, :, cached:]]


def _rotated(
    query: Tensor, new: KeyValue, positions: Tensor | None, cache: KeyValue | None
) -> tuple[Tensor, KeyValue]:
    if positions is None:
        cached = 0 if cache is None else ops.shape(cache[0])[2]
        positions = ops.arange(ops.shape(query)[2]) + cached
    return places.rotate(query, positions), KeyValue(places.rotate(new.key, positions), new.value)


def _output(*arguments: Any) -> Tensor:
    return attend(*arguments)[0]


def _weights(*arguments: Any) -> Tensor:
    return attend(*arguments)[1]


_compiled_output = backend.compiled(_output)  # One for all layers, so that they share programs.


@keras.saving.register_keras_serializable("tf_transformer")
class MultiHeadAttention(keras.layers.Layer):
    """Concat(head_1, ..., head_h) Wᴼ, where head_i = Attention(Q W_iᵠ, K W_iᴷ, V W_iⱽ).

    `key_dim` and `value_dim` are the paper's d_k and d_v. By default d_k is the query's width
    over `num_heads`, and d_v is d_k. The output is as wide as the query.

    `attention` is "scaled_dot_product", "dot_product" or "additive". With a `window` of r, a
    position attends only to itself and to those at most r away. With `jit_compile`, XLA compiles
    Equation 1, once for each shape. That suits a machine, not a model, so it is not saved.

    With fewer `num_kv_heads`, groups of heads share their keys and values. `rotary` turns queries
    and keys by their positions.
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
            raise ValueError(f"rotary turns pairs, so key_dim must be even, not {self.d_k}.")
        value_shape = value_shape or query_shape

        def projection(name: str, width: int | None, units: int) -> Dense:
            dense = Dense(units, use_bias=self.use_bias, dtype=self.dtype_policy, name=name)
            dense.build((None, None, width))
            return dense

        keys, values = self.num_kv_heads * self.d_k, self.num_kv_heads * self.d_v
        self.query_dense = projection("query", d_model, self.num_heads * self.d_k)
        self.key_dense = projection("key", (key_shape or value_shape)[-1], keys)
        self.value_dense = projection("value", value_shape[-1], values)
        self.output_dense = projection("output", self.num_heads * self.d_v, d_model)
        self.score_vector = None
        if self.attention == "additive":
            self.score_vector = self.add_weight(
                shape=(self.num_kv_heads, self.d_k),
                initializer=keras.initializers.RandomNormal(stddev=self.d_k**-0.5),
                name="score_vector",
            )

    def project(self, value: Tensor, key: Tensor | None = None) -> KeyValue:
        """Keys and values, to be computed once where many steps attend to them."""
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
    ) -> Any:
        """Lets `query` [batch, queries, width] attend to `value`, or by default to itself.

        `value` is [batch, keys, any width] or the result of `project`. `attention_mask` is
        [batch, keys], [batch, queries, keys] or `Segments`. A `cache` holds earlier positions,
        which come first among the keys; a window then counts those that the mask allows.
        `positions` [queries] are for `rotary`; by default they count on from the cache.
        `relative_bias` is the result of `RelativePositions.by_offset`.

        Returns the output; then, with a cache, the new positions' `KeyValue` for the caller to
        append; then, if asked, the weights [batch, heads, queries, keys].
        """
        knows_positions = self.window is not None or self.rotary or relative_bias is not None
        if knows_positions and (value is not None or key is not None):
            raise ValueError(
                "A window and positions are for self-attention; pass neither value nor key."
            )
        value = query if value is None else value
        if attention_mask is None and cache is None:
            attention_mask = backend.mask_of(value)
        new = value if isinstance(value, KeyValue) else self.project(value, key)
        batch_size, queries = ops.shape(query)[:2]
        query = self._split_heads(self.query_dense(query), self.d_k)
        if self.rotary:
            query, new = _rotated(query, new, positions, cache)
        blocks = [new] if cache is None else [KeyValue(*cache), new]

        seen = query, blocks, attention_mask, use_causal_mask, relative_bias
        attend_to = self._to_all if self.window is None or cache is not None else self._to_nearby
        heads = attend_to(_compiled_output if self.jit_compile else _output, *seen)
        heads = ops.transpose(heads, (0, 2, 1, 3))
        joined = ops.reshape(heads, (batch_size, queries, self.num_heads * self.d_v))

        results = [self.output_dense(joined)]
        if cache is not None:
            results.append(new)
        if return_attention_scores:
            results.append(self._to_all(_weights, *seen))
        return results[0] if len(results) == 1 else tuple(results)

    def _to_all(
        self,
        core: Core,
        query: Tensor,
        blocks: Sequence[KeyValue],
        given: Mask | None,
        causal: bool,
        by_offset: Tensor | None,
    ) -> Tensor:
        queries, bias = ops.shape(query)[2], None
        if by_offset is not None and len(blocks) == 1:
            bias = places.bias_at(by_offset, places.offsets_between(queries, queries))
        elif by_offset is not None:
            past = self._mask(given, queries, blocks, causal=True)
            bias = places.bias_at(by_offset, places.offsets_in_cache(past))
        return self._attend(core, query, blocks, self._mask(given, queries, blocks, causal), bias)

    def _to_nearby(
        self,
        core: Core,
        query: Tensor,
        blocks: Sequence[KeyValue],
        given: Mask | None,
        causal: bool,
        by_offset: Tensor | None,
    ) -> Tensor:
        def in_a_block(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
            bias = None if by_offset is None else windows.bias(by_offset, query, key)
            return self._attend(core, query, [KeyValue(key, value)], mask, bias)

        assert self.window
        key, value = blocks[0]
        return windows.attend_nearby(in_a_block, query, key, value, given, self.window, causal)

    def _attend(
        self,
        core: Core,
        query: Tensor,
        blocks: Sequence[KeyValue],
        mask: Tensor | None,
        bias: Tensor | None,
    ) -> Tensor:
        if self.num_kv_heads < self.num_heads:
            core = functools.partial(groups.attend_in_groups, core)
        score = scoring.other_score(self.attention, self.score_vector)
        return core(query, blocks, mask, score, bias)

    def _mask(
        self, given: Mask | None, queries: Tensor, blocks: Sequence[KeyValue], causal: bool
    ) -> Tensor | None:
        """[batch, queries, keys]: what the given mask, causality and the window all allow."""
        keys = sum(ops.shape(block.key)[2] for block in blocks)
        if self.window is None:
            return masks.as_matrix(given, queries, keys, causal)
        if len(blocks) == 1:
            return windows.as_matrix(given, queries, self.window, causal)
        return windows.latest(masks.as_matrix(given, queries, keys, True), self.window)

    def _split_heads(self, x: Tensor, depth: int) -> Tensor:
        batch_size, length = ops.shape(x)[:2]
        x = ops.reshape(x, (batch_size, length, x.shape[-1] // depth, depth))
        return ops.transpose(x, (0, 2, 1, 3))

    def get_config(self) -> dict[str, Any]:
        names: tuple[str, ...] = ("num_heads", "key_dim", "value_dim", "attention", "window")
        names += ("num_kv_heads", "use_bias", "rotary")
        return super().get_config() | {name: getattr(self, name) for name in names}
