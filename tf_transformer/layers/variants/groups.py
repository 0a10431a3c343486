"""Grouped-query attention (Ainslie et al., 2023): neighbouring heads share keys and values."""

from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from tf_transformer.backend import Tensor


def attend_in_groups(
    attend: Callable[..., Tensor],
    query: Tensor,
    blocks: Sequence[Any],
    mask: Tensor | None,
    score: Any,
    bias: Tensor | None,
) -> Tensor:
    """`attend` with a group's heads as more queries of one head, so that no key is copied.

    Tensors are [batch, heads, ..., queries, last]; `mask` has no axis for the heads.
    """
    heads, groups = query.shape[1], blocks[0].key.shape[1]
    size, queries = heads // groups, ops.shape(query)[-2]

    def merged(x: Tensor) -> Tensor:
        batch_size, _, *between, _, last = ops.shape(x)
        if between:  # A window's blocks.
            x = ops.moveaxis(ops.reshape(x, (batch_size, groups, size, *between, -1)), 2, -2)
        return ops.reshape(x, (batch_size, groups, *between, size * queries, last))

    if mask is not None and mask.shape[-2] != 1:
        mask = ops.concatenate([mask] * size, -2)
    output = attend(merged(query), blocks, mask, score, None if bias is None else merged(bias))
    batch_size, _, *between, _, last = ops.shape(output)
    if between:
        output = ops.moveaxis(ops.reshape(output, (batch_size, groups, *between, size, -1)), -2, 2)
    return ops.reshape(output, (batch_size, heads, *between, queries, last))
