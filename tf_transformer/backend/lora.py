"""Low-rank adaptation (Hu et al., 2021) of a whole model, using that of Keras' Dense layer."""

import contextlib
from collections.abc import Mapping

import keras
import numpy as np

from tf_transformer.backend import keras_internals


def enable(model: keras.Model, rank: int) -> None:
    """Freezes every weight, and gives each Dense layer a trainable change of that rank."""
    for weight in model.weights:
        weight.trainable = False
    for layer in keras_internals.layers_in(model):
        if isinstance(layer, keras.layers.Dense):
            with name_scope_of(layer):
                layer.enable_lora(rank)


def name_scope_of(dense: keras.layers.Dense) -> contextlib.ExitStack:
    """Gives weights that are added later the kernel's path."""
    scopes = contextlib.ExitStack()
    for name in dense.kernel.path.split("/")[:-2]:
        scopes.enter_context(keras.name_scope(name))
    return scopes


def layers_with(model: keras.Model) -> list[keras.layers.Layer]:
    return [one for one in keras_internals.layers_in(model) if getattr(one, "lora_enabled", False)]


def merged_weights(model: keras.Model) -> list[np.ndarray]:
    """What `get_weights` would give for the same model without LoRA."""
    values = {id(weight): weight.numpy() for weight in model.weights}
    for layer in layers_with(model):
        a, b = values.pop(id(layer.lora_kernel_a)), values.pop(id(layer.lora_kernel_b))
        kernel = id(keras_internals.frozen_kernel(layer))
        change = layer.lora_alpha / layer.lora_rank * (a @ b)
        values[kernel] = values[kernel] + change
    return list(values.values())


def merged(stored: Mapping[str, np.ndarray], path: str) -> np.ndarray:
    """The stored weight at `path`, with its low-rank change added if it has one."""
    layer, _, name = path.rpartition("/")
    if name != "kernel" or f"{layer}/lora_kernel_a" not in stored:
        return stored[path]
    return stored[path] + stored[f"{layer}/lora_kernel_a"] @ stored[f"{layer}/lora_kernel_b"]
