"""Choosing XLA, precision, steps per call and prefetching to suit a strategy's devices."""

import contextlib
import functools
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

logger = logging.getLogger(__name__)

_BATCHES_AHEAD = 2
_STEPS_PER_CALL = 10


def kind(strategy: tf.distribute.Strategy) -> str:
    """Which of "CPU", "GPU" and "TPU" a strategy computes on."""
    try:
        return tf.DeviceSpec.from_string(strategy.extended.worker_devices[0]).device_type
    except RuntimeError:  # The default strategy names no device, and takes a GPU if there is one.
        return "GPU" if tf.config.get_visible_devices("GPU") else "CPU"


def is_one_plain_cpu(strategy: tf.distribute.Strategy, xla: str) -> bool:
    return kind(strategy) == "CPU" and strategy.num_replicas_in_sync == 1 and xla == "off"


def choose_xla(wanted: str, strategy: tf.distribute.Strategy) -> str:
    """Resolves "auto". On a CPU, XLA costs seconds for each shape and gains nothing."""
    if kind(strategy) == "TPU":
        return "step"  # A TPU runs nothing else.
    if wanted != "auto":
        return wanted
    return "step" if kind(strategy) == "GPU" else "off"


def choose_steps(wanted: int | None, strategy: tf.distribute.Strategy) -> int:
    """Resolves "auto". A call ends only after its all-reduce, so GPUs idle between calls."""
    return wanted or (1 if kind(strategy) == "CPU" else _STEPS_PER_CALL)


def choose_precision(wanted: str, strategy: tf.distribute.Strategy) -> str:
    """Resolves "auto": bfloat16 from Ampere on and on TPUs, float16 on Volta and Turing."""
    if wanted != "auto":
        return wanted
    if kind(strategy) != "GPU":
        return "bfloat16" if kind(strategy) == "TPU" else "float32"
    oldest = min(_gpu_capabilities())
    return "bfloat16" if oldest >= (8, 0) else "float16" if oldest >= (7, 0) else "float32"


@contextlib.contextmanager
def full_float32() -> Iterator[None]:
    """Turns TF32 off, for results that are compared. It moves logits by a thousandth on a GPU.

    An XLA program keeps the precision that it was compiled with.
    """
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def prefetched(dataset: tf.data.Dataset, strategy: tf.distribute.Strategy) -> Any:
    """The dataset, with each device's next batches copied to it while it computes."""
    if strategy.num_replicas_in_sync == 1 and kind(strategy) == "CPU":
        return dataset
    with strategy.scope():
        is_one_gpu = not tf.distribute.has_strategy()
    if is_one_gpu:
        return dataset.apply(tf.data.experimental.prefetch_to_device("GPU:0", _BATCHES_AHEAD))
    options = tf.distribute.InputOptions(experimental_per_replica_buffer_size=_BATCHES_AHEAD)
    return strategy.experimental_distribute_dataset(dataset, options)


@functools.cache
def warn_of_new_gpus() -> None:
    """Warns once of a GPU without built kernels. TensorFlow's own warning is in its C++ log."""
    header = Path(tf.sysconfig.get_include(), "third_party/gpus/cuda/cuda_config.h")
    listed = re.findall("COMPUTE_CAPABILITIES (.*)", header.read_text() if header.exists() else "")
    built = [divmod(int(number), 10) for number in re.findall(r"\d+", "".join(listed))]
    for major, minor in sorted(set(_gpu_capabilities())) if built else ():
        if major and not any((major, 0) <= one <= (major, minor) for one in built):
            logger.warning(
                f"This TensorFlow has no kernels built for a GPU of compute capability {major}."
                f"{minor}. CUDA will compile them, which can take 30 minutes before the first "
                "step. Set CUDA_CACHE_MAXSIZE=4294967296 to keep them, or use a newer TensorFlow."
            )


def _gpu_capabilities() -> list[tuple[int, int]]:
    return [
        tf.config.experimental.get_device_details(gpu).get("compute_capability") or (0, 0)
        for gpu in tf.config.get_visible_devices("GPU")
    ]
