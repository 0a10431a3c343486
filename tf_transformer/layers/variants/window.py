"""Self-attention restricted to a neighbourhood, in O(n·r) time and memory (section 4).

The sequence is cut into blocks of r positions. All that a block's queries may see lies in that
block and the two beside it, so no n-by-n matrix is ever made.
"""

from collections.abc import Callable

from keras import ops

from tf_transformer.backend import Tensor
from tf_transformer.layers import positions
from tf_transformer.layers.masks import Mask, Segments


def attend_nearby(
    attend: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Mask | None,
    radius: int,
    causal: bool,
) -> Tensor:
    """`attend(query, key, value, mask)` block by block; all are [batch, heads, length, depth]."""
    batch_size, heads, length, _ = ops.shape(query)
    size = ops.maximum(ops.minimum(radius, length), 1)
    count = (length + size - 1) // size
    reach = 2 if causal else 3  # In blocks: the one before, its own, and the one after.

    def in_blocks(x: Tensor, before: int, after: int) -> Tensor:
        filling = (before * size, (count + after) * size - length)
        filled = ops.pad(x, [(0, 0), (0, 0), filling, (0, 0)])
        return ops.reshape(
            filled, (batch_size, x.shape[1], before + count + after, size, x.shape[-1])
        )

    def with_neighbours(x: Tensor) -> Tensor:
        blocks = in_blocks(x, 1, reach - 2)
        return ops.concatenate([blocks[:, :, n : n + count] for n in range(reach)], 3)

    starts = ops.reshape(ops.arange(count, dtype="int32") * size, (-1, 1, 1))
    queries = starts + ops.reshape(ops.arange(size, dtype="int32"), (1, -1, 1))
    keys = starts + ops.reshape(ops.arange(-size, (reach - 1) * size, dtype="int32"), (1, 1, -1))
    allowed = _allowed(mask, queries, keys, length, radius, causal)
    output = attend(in_blocks(query, 0, 0), with_neighbours(key), with_neighbours(value), allowed)
    return ops.reshape(output, (batch_size, heads, count * size, value.shape[-1]))[:, :, :length]


def bias(by_offset: Tensor, query: Tensor, key: Tensor) -> Tensor:
    """[1, heads, 1, queries, keys]: the bias of relative positions, the same in every block."""
    size = ops.shape(query)[-2]
    offsets = positions.offsets_between(size, ops.shape(key)[-2], first_key=-size)
    return ops.expand_dims(positions.bias_at(by_offset, offsets), 2)


def as_matrix(mask: Mask | None, length: Tensor, radius: int, causal: bool) -> Tensor:
    """[batch, length, length]: the mask under which full attention gives the same."""
    position = ops.arange(length, dtype="int32")
    queries, keys = ops.reshape(position, (-1, 1)), ops.reshape(position, (1, -1))
    return _allowed(mask, queries, keys, length, radius, causal)


def latest(mask: Tensor, radius: int) -> Tensor:
    """Of the entries of a cache that `mask` allows, a query's own and the `radius` before it."""
    return ops.logical_and(mask, positions.offsets_in_cache(mask) >= -radius)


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
        if len(mask.shape) == 3:
            keys += ops.minimum(queries, ops.shape(mask)[1] - 1) * length
            mask = ops.reshape(mask, (ops.shape(mask)[0], ops.shape(mask)[1] * length))
        given = ops.cast(ops.take(mask, keys, 1), "bool")
    return ops.logical_and(allowed, given)
