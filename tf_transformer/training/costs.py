"""What a model costs to train, from the shapes of its weights: arithmetic and device memory."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tf_transformer.model import Transformer


def flops_per_target_token(model: Transformer, lengths: np.ndarray) -> float:
    """The matrix products, forward and backward, of pairs of `lengths` [pairs, 2], unpadded."""
    source, target = lengths.T.astype(np.float64)
    tokens = source.sum(), target.sum()
    products = tokens[1] * model.config.d_model * model.config.vocab_size
    products += sum(tokens[side] * math.prod(shape) for side, shape in _matrices(model))
    attention = model.encoder_layers[0].self_attention
    comparisons = len(model.encoder_layers) * source @ source
    comparisons += len(model.decoder_layers) * target @ (source + target)
    products += comparisons * attention.num_heads * (attention.d_k + attention.d_v)
    return 6 * products / tokens[1]  # A multiplication and an addition, once forward, twice back.


def device_memory(model: Transformer, precision: str, tokens: int, width: int) -> int:
    """Bytes for a compiled step on `tokens` of each side at once, in rows of `width`.

    The weights, Adam's two moments and the gradient are float32. The backward pass needs the
    result of each product, attention's weights, and each sub-layer's input and output.
    """
    config, size = model.config, 4 if precision == "float32" else 2
    encoder, decoder = len(model.encoder_layers), len(model.decoder_layers)
    kept = sum(shape[1] for _, shape in _matrices(model))
    kept += (encoder + 2 * decoder) * config.num_heads * width
    kept += (3 * encoder + 5 * decoder) * config.d_model
    half_weights = 0 if precision == "float32" else size
    return model.count_params() * (16 + half_weights) + size * tokens * (kept + config.vocab_size)


def _matrices(model: Transformer) -> Iterator[tuple[int, Any]]:
    """The side whose tokens each layer's matrix multiplies, 0 or 1, and its shape."""
    for path, weight in model.named_weights().items():
        if path.endswith("/kernel"):
            reads_memory = "cross_attention/key" in path or "cross_attention/value" in path
            yield int(path.startswith("decoder") and not reads_memory), weight.shape
