"""Variants of attention. Each runs through `attend`, replacing its inputs or its two products.

There is one file for each:

    cache.py     keys and values of earlier steps, for decoding
    groups.py    heads that share their keys and values
    window.py    attention to nearby positions only
    relative.py  a learned bias for each distance
    rotary.py    queries and keys rotated by their positions
    scoring.py   unscaled and additive scores
    dropout.py   dropout on the attention weights
"""

from typing import Any, NamedTuple

from keras import ops

from tf_transformer import backend
from tf_transformer.backend import Tensor
from tf_transformer.layers import masks
from tf_transformer.layers.variants import cache, groups, relative, window
from tf_transformer.layers.variants.operands import Operands, Product

__all__ = ["Operands", "Options", "Product", "apply", "weights"]


class Options(NamedTuple):
    """The arguments of `MultiHeadAttention` and of its `call` that choose among the variants."""

    mask: masks.Mask | None
    causal: bool
    cache: Any  # A pair of keys and values, or None.
    kv_heads: int
    window: int | None
    relative_bias: Tensor | None


def apply(operands: Operands, options: Options) -> Operands:
    """Adds the mask and the chosen variants to the paper's operands."""
    if options.cache is not None:
        return _with_cache(operands, options)
    if options.window:
        return _in_blocks(operands, options, options.window)
    return _over_all_keys(operands, options)


def weights(operands: Operands, options: Options) -> Tensor:
    """The attention weights as one full matrix. As in Keras, a query that sees nothing has 0s."""
    full = (_over_all_keys if options.cache is None else _with_cache)(operands, options)
    found = backend.softmax(full.score(full.query, full.key), full.mask)
    return found if full.mask is None else found * ops.cast(full.mask, found.dtype)


def _over_all_keys(operands: Operands, options: Options) -> Operands:
    num_queries, num_keys = ops.shape(operands.query)[2], ops.shape(operands.key)[2]
    if options.window:
        mask = window.as_matrix(options.mask, num_queries, options.window, options.causal)
    else:
        mask = masks.as_matrix(options.mask, num_queries, num_keys, options.causal)
    operands = groups.share(operands, options.kv_heads)
    if options.relative_bias is not None:
        offsets = relative.offsets_between(num_queries, num_keys)
        operands = relative.add_bias(operands, options.relative_bias, offsets)
    return _masked(operands, mask)


def _with_cache(operands: Operands, options: Options) -> Operands:
    num_queries = ops.shape(operands.query)[2]
    cached = ops.shape(options.cache[0])[2]
    sizes = num_queries, cached + ops.shape(operands.key)[2]
    mask = masks.as_matrix(options.mask, *sizes, options.causal or bool(options.window), cached)
    if options.window:
        mask = ops.logical_and(mask, cache.offsets(mask) >= -options.window)
    operands = groups.share(cache.prepend(operands, options.cache), options.kv_heads)
    if options.relative_bias is not None:
        seen: Tensor = masks.as_matrix(options.mask, *sizes, causal=True, cached=cached)
        offsets = cache.offsets(ops.any(seen, 1) if len(seen.shape) == 4 else seen)
        operands = relative.add_bias(operands, options.relative_bias, offsets)
    return _masked(operands, mask)


def _in_blocks(operands: Operands, options: Options, radius: int) -> Operands:
    operands = groups.share(operands, options.kv_heads)
    operands, mask = window.in_blocks(operands, options.mask, radius, options.causal)
    if options.relative_bias is not None:
        size, num_keys = ops.shape(operands.query)[-2], ops.shape(operands.key)[-2]
        offsets = ops.expand_dims(relative.offsets_between(size, num_keys, first_key=-size), 1)
        operands = relative.add_bias(operands, options.relative_bias, offsets)
    return _masked(operands, mask)


def _masked(operands: Operands, mask: Tensor | None) -> Operands:
    """A mask without an axis of heads serves all of them."""
    if mask is not None and len(mask.shape) < len(operands.query.shape):
        mask = ops.expand_dims(mask, 1)
    return operands._replace(mask=mask)
