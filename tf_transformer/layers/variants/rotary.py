"""Rotary positions (Su et al., 2021), which replace the sinusoids that are added to embeddings.

Scores then depend only on distances, so sentences that are packed into one row need not restart
their positions at 0.
"""

from collections.abc import Sequence

from keras import ops

from tf_transformer.backend import Tensor
from tf_transformer.layers.embedding import sinusoids


def rotate(x: Tensor, positions: Tensor) -> Tensor:
    """Rotates x [batch, heads, length, depth] by `positions`, [length] or [batch, length].

    Dimensions i and i + depth/2 form a point, which turns by the angle of the i-th sinusoid.
    """
    sines_and_cosines = ops.expand_dims(sinusoids(positions, x.shape[-1], interleaved=False), -3)
    sin, cos = ops.split(sines_and_cosines, 2, -1)
    first, second = ops.split(ops.cast(x, "float32"), 2, -1)
    rotated = [first * cos - second * sin, first * sin + second * cos]
    return ops.cast(ops.concatenate(rotated, -1), x.dtype)


def rotate_query_and_key(
    query: Tensor, key: Tensor, positions: Tensor | None, cache: Sequence[Tensor] | None
) -> tuple[Tensor, Tensor]:
    """Rotates both. Positions start at 0 by default, or after the cached ones."""
    if positions is None:
        cached = 0 if cache is None else ops.shape(cache[0])[2]
        positions = ops.arange(ops.shape(query)[2]) + cached
    return rotate(query, positions), rotate(key, positions)
