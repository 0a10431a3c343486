"""What a model costs to train, from the shapes of its weights, and what a device can take."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_transformer.backend import devices
from tf_transformer.model import Transformer
from tf_transformer.training import older_runs
from tf_transformer.training.plan import Plan

# The share of a device's memory that the estimate may come to. The rest is for its error, for
# fragmentation, for the all-reduce and for validation. A CPU gets less, because it shares its
# memory with everything else and is killed without a message when it runs out.
_SHARE = {"GPU": 0.6, "TPU": 0.6, "CPU": 0.25}
_TPU_BYTES = 16 * 2**30  # TensorFlow does not tell. No TPU since v3 has less.
_MOST_ON_A_CPU = 8192  # Larger micro-batches are no faster there.
_MOST_ELEMENTS = 2**31 - 1  # Some GPU kernels index a tensor, such as the logits, with int32.
_MULTIPLE = 1024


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


def choose_device_tokens(
    plan: Plan,
    model: Transformer,
    precision: str,
    strategy: tf.distribute.Strategy,
    replicas: int,
    shapes: Sequence[tuple[int, int]],
) -> int:
    """The number that was given, or else the one that the run had, or else as many as fit.

    `shapes` are the (rows, width) of one replica's batches. The model only has to have its shapes.
    """
    config, has_begun = plan.training, plan.run.has_begun()
    if given := config.device_tokens or (has_begun and plan.run.stored_device_tokens()):
        return given
    usual = older_runs.DEVICE_TOKENS if has_begun else _MOST_ON_A_CPU
    if config.batch_tokens <= usual * replicas:  # Padding alone does not split an update.
        usual = max(usual, *(rows * width for rows, width in shapes))
    if has_begun:
        return usual
    kind, width = devices.kind(strategy), max(width for _, width in shapes)
    fixed, with_one = (device_memory(model, precision, tokens, width) for tokens in (0, 1))
    fitting = (_SHARE[kind] * device_bytes(strategy) - fixed) / (with_one - fixed)
    fitting = min(fitting, _MOST_ELEMENTS / model.config.vocab_size)
    tokens = max(int(fitting / _MULTIPLE), 1) * _MULTIPLE
    return min(tokens, usual) if kind == "CPU" else tokens


def device_bytes(strategy: tf.distribute.Strategy) -> int:
    """The memory that TensorFlow may use on the smallest of this process's devices."""
    if devices.kind(strategy) == "TPU":
        return _TPU_BYTES
    if devices.kind(strategy) == "CPU":
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        return memory // strategy.num_replicas_in_sync
    # Only a session reports the limit of a GPU's allocator, which it shares with eager mode.
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        listed = session.list_devices()
    return min(device.memory_limit_bytes for device in listed if device.device_type == "GPU")


def _matrices(model: Transformer) -> Iterator[tuple[int, Any]]:
    """The side whose tokens each layer's matrix multiplies, 0 or 1, and its shape."""
    for path, weight in model.named_weights().items():
        if path.endswith("/kernel"):
            reads_memory = "cross_attention/key" in path or "cross_attention/value" in path
            yield int(path.startswith("decoder") and not reads_memory), weight.shape
