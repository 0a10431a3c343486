"""Self-attention restricted to a neighbourhood, in O(n·r) time and memory (section 4).

The sequence is cut into blocks of r positions. All that a block's queries may see lies in that
block and the two beside it, so no n-by-n matrix is ever made.
"""

from typing import NamedTuple

from keras import ops

from tf_transformer.backend import Tensor
from tf_transformer.layers.masks import Mask, Segments
from tf_transformer.layers.variants.operands import Operands, Product


def in_blocks(
    operands: Operands, mask: Mask | None, radius: int, causal: bool
) -> tuple[Operands, Tensor]:
    """Cuts the operands into [batch, heads, blocks, positions, depth], and returns their mask too.

    The weighted sum joins the blocks again.
    """
    batch_size, _, length, _ = ops.shape(operands.query)
    size = ops.maximum(ops.minimum(radius, length), 1)
    count = (length + size - 1) // size
    reach = 2 if causal else 3  # In blocks: the one before, its own, and the one after.

    def cut(x: Tensor, before: int, after: int) -> Tensor:
        filling = (before * size, (count + after) * size - length)
        filled = ops.pad(x, [(0, 0), (0, 0), filling, (0, 0)])
        return ops.reshape(
            filled, (batch_size, x.shape[1], before + count + after, size, x.shape[-1])
        )

    def with_neighbours(x: Tensor) -> Tensor:
        blocks = cut(x, 1, reach - 2)
        return ops.concatenate([blocks[:, :, n : n + count] for n in range(reach)], 3)

    starts = ops.reshape(ops.arange(count, dtype="int32") * size, (-1, 1, 1))
    queries = starts + ops.reshape(ops.arange(size, dtype="int32"), (1, -1, 1))
    keys = starts + ops.reshape(ops.arange(-size, (reach - 1) * size, dtype="int32"), (1, 1, -1))
    blocks = operands._replace(
        query=cut(operands.query, 0, 0),
        key=with_neighbours(operands.key),
        value=with_neighbours(operands.value),
        weighted_sum=_Joined(operands.weighted_sum, length),
    )
    return blocks, _allowed(mask, queries, keys, length, radius, causal)


class _Joined(NamedTuple):
    weighted_sum: Product
    length: Tensor

    def __call__(self, weights: Tensor, value: Tensor) -> Tensor:
        blocks = self.weighted_sum(weights, value)
        batch_size, heads, count, size, d_v = ops.shape(blocks)
        return ops.reshape(blocks, (batch_size, heads, count * size, d_v))[:, :, : self.length]


def as_matrix(mask: Mask | None, length: Tensor, radius: int, causal: bool) -> Tensor:
    """[batch, length, length]: the mask with which full attention gives the same result."""
    position = ops.arange(length, dtype="int32")
    queries, keys = ops.reshape(position, (-1, 1)), ops.reshape(position, (1, -1))
    return _allowed(mask, queries, keys, length, radius, causal)


def _allowed(
    mask: Mask | None, queries: Tensor, keys: Tensor, length: Tensor, radius: int, causal: bool
) -> Tensor:
    """[batch, ...] for the positions `queries` and `keys`, which broadcast against each other."""
    near = ops.logical_and(keys >= queries - radius, keys <= queries + (0 if causal else radius))
    exists = ops.logical_and(keys >= 0, keys < length)
    allowed = ops.expand_dims(ops.logical_and(near, exists), 0)
    if mask is None:
        return allowed
    queries, keys = ops.minimum(queries, length - 1), ops.clip(keys, 0, length - 1)
    if isinstance(mask, Segments):
        given = ops.equal(ops.take(mask.queries, queries, 1), ops.take(mask.keys, keys, 1))
    else:
        flat_index = keys
        if len(mask.shape) > 2:  # A single row serves every query, and a single column every key.
            *leading, rows, columns = ops.shape(mask)
            flat_index = ops.minimum(queries, rows - 1) * columns + ops.minimum(keys, columns - 1)
            mask = ops.reshape(mask, (*leading, rows * columns))
        given = ops.cast(ops.take(mask, flat_index, len(mask.shape) - 1), "bool")
    return ops.logical_and(allowed, given)
