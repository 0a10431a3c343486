"""The arguments of Equation 1, as one record that each variant takes and returns."""

from typing import NamedTuple, Protocol

from tf_transformer.backend import Tensor


class Product(Protocol):
    """One of the two matrix products of Equation 1.

    A variant's product is a named tuple with a `__call__`, and not a closure, because XLA must see
    the tensors in it as arguments.
    """

    def __call__(self, left: Tensor, right: Tensor, /) -> Tensor: ...


class Operands(NamedTuple):
    """The arguments of `attention.attend`, in its order."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    score: Product  # From queries and keys to scores.
    weighted_sum: Product  # From weights and values to the output.
