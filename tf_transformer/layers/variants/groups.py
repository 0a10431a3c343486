"""Grouped-query attention (Ainslie et al., 2023): neighbouring heads share keys and values."""

from typing import NamedTuple

from keras import ops

from tf_transformer.backend import Tensor
from tf_transformer.layers.variants.operands import Operands, Product


def share(operands: Operands, groups: int) -> Operands:
    """Lets the query's heads use keys and values that have only `groups` heads."""
    if groups == operands.query.shape[1]:
        return operands
    return operands._replace(
        score=_InGroups(operands.score, groups),
        weighted_sum=_InGroups(operands.weighted_sum, groups),
    )


class _InGroups(NamedTuple):
    """Treats the heads of a group as more queries of one head, so that no key is copied."""

    product: Product
    groups: int

    def __call__(self, x: Tensor, shared: Tensor) -> Tensor:
        """x is [batch, heads, queries, width]. Under a window, an axis of blocks follows heads."""
        batch_size, heads, *blocks, queries, width = ops.shape(x)
        groups, size = self.groups, heads // self.groups
        if blocks:
            x = ops.moveaxis(ops.reshape(x, (batch_size, groups, size, *blocks, -1)), 2, -2)
        x = ops.reshape(x, (batch_size, groups, *blocks, size * queries, width))
        y = self.product(x, shared)
        width = ops.shape(y)[-1]
        if blocks:
            y = ops.moveaxis(ops.reshape(y, (batch_size, groups, *blocks, size, -1)), -2, 2)
        return ops.reshape(y, (batch_size, heads, *blocks, queries, width))
