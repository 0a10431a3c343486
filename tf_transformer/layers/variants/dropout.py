"""Dropout on the attention weights. The paper has none."""

from collections.abc import Callable
from typing import NamedTuple

from keras import ops, tree

from tf_transformer.backend import Tensor
from tf_transformer.layers.variants.operands import Operands, Product


def drop_weights(operands: Operands, dropout: Callable[[Tensor], Tensor]) -> Operands:
    """Draws the factors beforehand, since a compiled `attend` is shared and so can hold no seed."""
    num_keys = sum(ops.shape(part)[-2] for part in tree.flatten(operands.key))
    ones = ops.ones((*ops.shape(operands.query)[:-1], num_keys), operands.query.dtype)
    if (factors := dropout(ones)) is ones:  # This is no training pass.
        return operands
    return operands._replace(weighted_sum=_Dropped(operands.weighted_sum, factors))


class _Dropped(NamedTuple):
    weighted_sum: Product
    factors: Tensor

    def __call__(self, weights: Tensor, value: Tensor) -> Tensor:
        return self.weighted_sum(weights * self.factors, value)
