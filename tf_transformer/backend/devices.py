"""What the devices of a strategy do well."""

import tensorflow as tf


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


def choose_precision(wanted: str, strategy: tf.distribute.Strategy) -> str:
    """Resolves "auto": bfloat16 from Ampere on and on TPUs, float16 on Volta and Turing."""
    if wanted != "auto":
        return wanted
    if kind(strategy) != "GPU":
        return "bfloat16" if kind(strategy) == "TPU" else "float32"
    oldest = min(
        tf.config.experimental.get_device_details(gpu).get("compute_capability") or (0, 0)
        for gpu in tf.config.get_visible_devices("GPU")
    )
    return "bfloat16" if oldest >= (8, 0) else "float16" if oldest >= (7, 0) else "float32"
