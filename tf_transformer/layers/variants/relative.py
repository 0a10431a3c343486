"""Relative positions (Raffel et al., 2020), which replace the sinusoids added to embeddings.

Scores then depend only on distances, so sentences that are packed into one row need not restart
their positions at 0.
"""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from tf_transformer import backend
from tf_transformer.backend import Shape, Tensor
from tf_transformer.layers.variants.operands import Operands, Product


@keras.saving.register_keras_serializable("tf_transformer")
class RelativePositions(keras.layers.Layer):
    """A learned bias on each head's scores, chosen by the key's distance from the query.

    Half of the buckets hold one distance each. The others hold ever wider ranges, up to
    `max_distance`. Unless the layer is `causal`, earlier and later keys each get half of the
    buckets. All layers of a stack share one of these.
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
        # Initialise the bias at the scores' scale, since it is the only signal of position.
        initializer = keras.initializers.RandomNormal(stddev=1.0)
        # Muon and weight decay skip weights that are named "embeddings".
        self.bias = self.add_weight(
            (self.buckets, self.num_heads), initializer, autocast=False, name="embeddings"
        )

    def call(self, ids: Tensor) -> Tensor:
        """The bias for each offset from -max_distance to max_distance: [offsets, heads].

        It does not depend on `ids`, but a layer of a Functional model needs an input.
        """
        offset = np.arange(-self.max_distance, self.max_distance + 1)
        count = self.buckets if self.causal else self.buckets // 2
        distance = np.maximum(-offset, 0) if self.causal else np.abs(offset)
        exact = count // 2
        share = np.log(np.maximum(distance, 1) / exact) / np.log(self.max_distance / exact)
        # Rounding must not push a distance that begins a bucket into the one before.
        far = np.minimum(exact + np.floor(share * (count - exact) + 1e-9), count - 1)
        bucket = np.where(distance < exact, distance, far)
        if not self.causal:
            bucket += count * (offset > 0)
        return backend.look_up(self.bias, bucket.astype("int32"))

    def get_config(self) -> dict[str, Any]:
        names = ("num_heads", "buckets", "max_distance", "causal")
        return super().get_config() | {name: getattr(self, name) for name in names}


def add_bias(operands: Operands, by_offset: Tensor, offsets: Tensor) -> Operands:
    """Biases the scores by `offsets` [batch, ...], each a key's position minus its query's."""
    reach, rank = by_offset.shape[0] // 2, len(offsets.shape)
    bias = backend.look_up(by_offset, ops.cast(ops.clip(offsets, -reach, reach) + reach, "int32"))
    bias = backend.transpose(bias, (0, rank, *range(1, rank)))  # [batch, heads, ...]
    return operands._replace(score=_Biased(operands.score, bias))


def offsets_between(num_queries: Tensor, num_keys: Tensor, first_key: Tensor = 0) -> Tensor:
    """[1, queries, keys], for keys that start `first_key` positions after the queries do."""
    # In floats, because GPUs subtract int32 on the host.
    query, key, first = (
        ops.cast(n, "float32") for n in (ops.arange(num_queries), ops.arange(num_keys), first_key)
    )
    return ops.reshape(key + first, (1, 1, -1)) - ops.reshape(query, (1, -1, 1))


class _Biased(NamedTuple):
    score: Product
    bias: Tensor

    def __call__(self, query: Tensor, key: Tensor) -> Tensor:
        scores = self.score(query, key)
        return scores + ops.cast(self.bias, scores.dtype)
