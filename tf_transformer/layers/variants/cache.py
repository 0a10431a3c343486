"""Attending to a cache of earlier positions as well as to the new ones.

Joining the two would copy the whole cache at every step. So keys and values stay in two parts, and
each product is taken part by part.
"""

from collections.abc import Sequence
from typing import NamedTuple

from keras import ops

from tf_transformer.backend import Tensor
from tf_transformer.layers.variants.operands import Operands, Product


def prepend(operands: Operands, cache: Sequence[Tensor]) -> Operands:
    """Puts the cache's keys and values before the new ones."""
    cached_keys, cached_values = cache
    return operands._replace(
        key=(cached_keys, operands.key),
        value=(cached_values, operands.value),
        score=_ScoreInParts(operands.score),
        weighted_sum=_sum_in_parts,
    )


def offsets(mask: Tensor) -> Tensor:
    """Each key's position minus its query's, as [batch, queries, keys].

    In beam search the cache holds the tokens of every hypothesis. `mask` selects those of the
    query's own hypothesis, and distances count only those.
    """
    allowed = ops.cast(mask, "float32")
    return ops.cumsum(allowed, axis=len(mask.shape) - 1) - ops.sum(allowed, -1, keepdims=True)


class _ScoreInParts(NamedTuple):
    score: Product

    def __call__(self, query: Tensor, keys: Sequence[Tensor]) -> Tensor:
        return ops.concatenate([self.score(query, key) for key in keys], -1)


def _sum_in_parts(weights: Tensor, values: Sequence[Tensor]) -> Tensor:
    cached, new = values
    length = ops.shape(cached)[2]
    on_cached, on_new = weights[:, :, :, :length], weights[:, :, :, length:]
    return ops.matmul(on_cached, cached) + ops.matmul(on_new, new)
