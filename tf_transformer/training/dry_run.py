"""What a run would need, worked out before any corpus is downloaded or read."""

import math
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_transformer.backend import devices
from tf_transformer.corpus import sources
from tf_transformer.model import Transformer
from tf_transformer.training import costs
from tf_transformer.training.cluster import count_workers, make_strategy
from tf_transformer.training.plan import Plan
from tf_transformer.training.run import choose_precision

# The text is not read, so it is taken to be like WMT's: 30 pieces a side, three to a row.
_LENGTH, _WIDTH, _FILLED = 30, 96, 0.95
_CACHED_FOR_EACH_BYTE = 0.5


class Forecast(NamedTuple):
    parameters: int
    replicas: int
    device: str
    precision: str
    jit_compile: str
    tokens_per_device: int  # Target tokens of an update.
    device_tokens: int  # The most that a device takes at once.
    micro_batches: int  # For each device.
    device_memory_bytes: int
    flops_per_update: int
    disk_bytes: int
    download_bytes: int  # Of those, for fetching and preparing corpora.

    def summary(self) -> str:
        lines = {
            "Parameters": f"{self.parameters:,}",
            "Devices": f"{self.replicas} x {self.device}, {self.precision}, XLA {self.jit_compile}",
            "Tokens for each": f"{self.tokens_per_device:,} an update",
            "Micro-batches": f"{self.micro_batches}, with --device_tokens={self.device_tokens}",
            "Device memory": f"about {self.device_memory_bytes / 1e9:.3g} GB",
            "Arithmetic": f"about {self.flops_per_update / 1e12:.3g} TFLOP an update",
            "Disk": f"about {self.disk_bytes / 1e9:.3g} GB",
        }
        if self.download_bytes:
            lines["Disk"] += f", {self.download_bytes / 1e9:.3g} of them to fetch the corpora"
        return "\n".join(f"{name + ':':<17}{value}" for name, value in lines.items())


def forecast(plan: Plan) -> Forecast:
    config = plan.training
    if workers := count_workers(config):  # They are taken to be like this one, and not waited for.
        strategy = tf.distribute.get_strategy()
        replicas = workers * max(len(tf.config.get_visible_devices("GPU")), 1)
    else:
        strategy = make_strategy(config)
        replicas = strategy.num_replicas_in_sync
    precision = choose_precision(plan, strategy)
    with keras.StatelessScope(initialize_variables=False):  # Shapes only.
        model = Transformer(plan.model, name="transformer")

    tokens = math.ceil(config.batch_tokens / replicas)
    width = min(_WIDTH, config.batch_tokens)
    rows = math.ceil(tokens / _FILLED / width)
    shapes = [(rows, width)]
    device_tokens = costs.choose_device_tokens(plan, model, precision, strategy, replicas, shapes)
    micro_batches = math.ceil(rows / max(device_tokens // width, 1))
    at_once = math.ceil(rows / micro_batches) * width
    flops = costs.flops_per_target_token(model, np.array([[_LENGTH, _LENGTH]]))

    download = sources.disk_needed(
        list(filter(None, [*plan.data, *plan.eval_data, *plan.test_data]))
    )
    # Besides those that are averaged, the newest two are kept. The model is written beside its old
    # self, and exported.
    copies = 3 * (max(config.average_checkpoints, 2) + 2) + 3
    stored = 4 * copies * model.count_params() + _CACHED_FOR_EACH_BYTE * sources.text_bytes(
        plan.data
    )
    return Forecast(
        parameters=model.count_params(),
        replicas=replicas,
        device=devices.kind(strategy),
        precision=precision,
        jit_compile=devices.choose_xla(config.jit_compile, strategy),
        tokens_per_device=tokens,
        device_tokens=device_tokens,
        micro_batches=micro_batches,
        device_memory_bytes=costs.device_memory(model, precision, at_once, width),
        flops_per_update=round(flops * config.batch_tokens),
        disk_bytes=round(download + stored),
        download_bytes=download,
    )
