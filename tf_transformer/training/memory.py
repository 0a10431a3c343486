"""`--device_tokens=auto`: how many tokens a device can take at once."""

import os
from collections.abc import Sequence

import tensorflow as tf

from tf_transformer.backend import devices
from tf_transformer.config import TrainingConfig
from tf_transformer.model import Transformer
from tf_transformer.training import costs
from tf_transformer.training.run_directory import RunDirectory

# The share of a device's memory that the estimate may come to. The rest is for its error, for
# fragmentation, for the all-reduce and for validation. A CPU gets less, because it shares its
# memory with everything else and is killed without a message when it runs out.
_SHARE = {"GPU": 0.6, "TPU": 0.6, "CPU": 0.25}
_TPU_BYTES = 16 * 2**30  # TensorFlow does not tell. No TPU since v3 has less.
_MOST_ON_A_CPU = 8192  # Larger micro-batches are no faster there.
_MOST_ELEMENTS = 2**31 - 1  # Some GPU kernels index a tensor, such as the logits, with int32.
_MULTIPLE = 1024


def choose_device_tokens(
    config: TrainingConfig,
    run: RunDirectory,
    model: Transformer,
    precision: str,
    strategy: tf.distribute.Strategy,
    replicas: int,
    shapes: Sequence[tuple[int, int]],
) -> int:
    """The number that was given, or else the one that the run had, or else as many as fit.

    `shapes` are the (rows, width) of one replica's batches. The model only has to have its shapes.
    """
    if given := config.device_tokens or (run.has_begun() and run.stored_device_tokens()):
        return given
    usual = _MOST_ON_A_CPU
    if config.batch_tokens <= _MOST_ON_A_CPU * replicas:  # Padding alone does not split an update.
        usual = max(usual, *(rows * width for rows, width in shapes))
    if run.has_begun():  # By a release that used this number on all devices, and did not store it.
        return usual
    kind, width = devices.kind(strategy), max(width for _, width in shapes)
    fixed, with_one = (costs.device_memory(model, precision, tokens, width) for tokens in (0, 1))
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
