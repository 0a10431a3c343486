"""The other ways to score a key against a query that section 3.2.1 discusses.

Each takes queries [batch, heads, ..., queries, d_k] and keys [batch, heads, ..., keys, d_k], and
gives [batch, heads, ..., queries, keys].
"""

from typing import NamedTuple

from keras import ops

from tf_transformer.backend import Tensor
from tf_transformer.layers.variants.operands import Product

KINDS = ("scaled_dot_product", "dot_product", "additive")


def dot_product(query: Tensor, key: Tensor) -> Tensor:
    """Q Kᵀ, without the scale."""
    return ops.matmul(query, ops.swapaxes(key, -1, -2))


class Additive(NamedTuple):
    """vᵀ tanh(q + k) (Bahdanau et al., 2015)."""

    vector: Tensor  # [heads, d_k]

    def __call__(self, query: Tensor, key: Tensor) -> Tensor:
        hidden = ops.tanh(ops.expand_dims(query, -2) + ops.expand_dims(key, -3))
        heads, depth = self.vector.shape
        vector = ops.reshape(self.vector, (heads, *[1] * (len(hidden.shape) - 3), depth))
        return ops.sum(hidden * vector, -1)


def choose(kind: str, vector: Tensor | None) -> Product | None:
    """The score function of that kind, or None for the paper's."""
    others: dict[str, Product] = {"additive": Additive(vector), "dot_product": dot_product}
    return others.get(kind)
