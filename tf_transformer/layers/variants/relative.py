"""Two ways to tell self-attention where its keys are, in place of adding to the embeddings.

Both depend on distances alone, so a row of several sentences needs no more than its mask.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from tf_transformer import backend
from tf_transformer.backend import Shape, Tensor
from tf_transformer.layers.embedding import sinusoids


def given(**arguments: Tensor | None) -> dict[str, Tensor]:
    """Those that are not None: a subclass written for the paper's positions need not take them."""
    return {name: value for name, value in arguments.items() if value is not None}


def rotate(x: Tensor, positions: Tensor) -> Tensor:
    """Rotary positions (Su et al., 2021), for x [batch, heads, length, depth].

    Dimensions i and i + depth/2 are a point, turned by the angle of the paper's i-th sinusoid.
    `positions` is [length] or [batch, length].
    """
    angles = ops.expand_dims(sinusoids(positions, x.shape[-1], interleaved=False), -3)
    sin, cos = ops.split(angles, 2, -1)
    first, second = ops.split(ops.cast(x, "float32"), 2, -1)
    turned = [first * cos - second * sin, first * sin + second * cos]
    return ops.cast(ops.concatenate(turned, -1), x.dtype)


class RelativePositions(keras.layers.Layer):
    """A learned bias on each head's scores, by the key's distance (Raffel et al., 2020).

    Half of the buckets hold one distance each, and the others ever more, up to `max_distance`.
    Unless it is `causal`, each direction has its own half. All layers of a stack share one.
    """

    def __init__(
        self, num_heads: int, buckets: int, max_distance: int, causal: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads
        self.buckets = buckets
        self.max_distance = max_distance
        self.causal = causal

    def build(self, input_shape: Shape | None = None) -> None:
        # As large as the scores are, since nothing else tells one position from another.
        initializer = keras.initializers.RandomNormal(stddev=1.0)
        # By this name Muon and weight decay leave it alone, as they do any table.
        self.bias = self.add_weight(
            (self.buckets, self.num_heads), initializer, autocast=False, name="embeddings"
        )

    def by_offset(self) -> Tensor:
        """[2 max_distance + 1, heads], from a key that far before its query to one as far after."""
        offset = np.arange(-self.max_distance, self.max_distance + 1)
        count = self.buckets if self.causal else self.buckets // 2
        distance = np.maximum(-offset, 0) if self.causal else np.abs(offset)
        exact = count // 2
        share = np.log(np.maximum(distance, 1) / exact) / np.log(self.max_distance / exact)
        # Rounding must not push a distance that begins a bucket into the one before.
        far = np.minimum(exact + np.floor(share * (count - exact) + 1e-9), count - 1)
        bucket = np.where(distance < exact, distance, far) + count * (offset > 0) * (
            not self.causal
        )
        return backend.look_up(self.bias, bucket.astype("int32"))


def bias_at(by_offset: Tensor, offsets: Tensor) -> Tensor:
    """[batch, heads, ...] for `offsets` [batch, ...], each a key's position less its query's."""
    reach, rank = by_offset.shape[0] // 2, len(offsets.shape)
    bias = backend.look_up(by_offset, ops.cast(ops.clip(offsets, -reach, reach) + reach, "int32"))
    return ops.transpose(bias, (0, rank, *range(1, rank)))


def offsets_between(queries: Tensor, keys: Tensor, first_key: Tensor = 0) -> Tensor:
    """[1, queries, keys], for keys that start `first_key` positions after the queries do."""
    # In floats, because GPUs subtract int32 on the host.
    query, key, first = (
        ops.cast(n, "float32") for n in (ops.arange(queries), ops.arange(keys), first_key)
    )
    return ops.reshape(key + first, (1, 1, -1)) - ops.reshape(query, (1, -1, 1))


def offsets_in_cache(mask: Tensor) -> Tensor:
    """[batch, queries, keys]. The entries that `mask` allows are a query's past, then its own."""
    allowed = ops.cast(mask, "float32")
    return ops.cumsum(allowed, axis=2) - ops.sum(allowed, -1, keepdims=True)
