"""A model directory: its description, and its weights in Keras' `.weights.h5` format."""

import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import h5py
import numpy as np

from tf_transformer import files
from tf_transformer.backend import keras_internals, lora
from tf_transformer.config import TransformerConfig
from tf_transformer.errors import UserError
from tf_transformer.model import copies
from tf_transformer.model.transformer import Transformer
from tf_transformer.stored.model_directory import CONFIG, WEIGHTS, Description

_ARCHITECTURE = "tf_transformer_architecture"


def save_model(
    model: Transformer,
    description: Description,
    path: files.PathLike,
    *,
    float16: bool = False,
    replace: bool = False,
) -> None:
    """Writes a model directory atomically. `float16` halves its size.

    Pass a model from `copies`, because Keras would also write a compiled model's optimiser.
    """
    # Made in memory, because HDF5 crashes the process when a write to disk fails.
    weights = keras_internals.weights_file(model)
    weights = _halved(weights) if float16 else weights
    with h5py.File(weights, "r+") as file:
        file.attrs[_ARCHITECTURE] = json.dumps(model.config.architecture)
    with files.atomic_directory(path, replace=replace) as partial:
        (partial / WEIGHTS).write_bytes(weights.getbuffer())
        description.write(partial, WEIGHTS)


def load_model(directory: Path, may_be_quantized: bool = False) -> tuple[Transformer, Description]:
    """The model in `directory`, computing in float32 whatever it was trained in."""
    description = Description.read(directory)
    model = copies.new_model(description.config, description.subclass)
    model.card = description.card
    try:
        model.load_weights(directory / WEIGHTS)
        if _count_arrays(directory / WEIGHTS) != len(model.weights):
            raise ValueError  # Keras ignores weights that it has no place for.
    except (OSError, ValueError, KeyError):
        raise UserError(
            f"{directory / WEIGHTS} is damaged, or is not the model that config.json describes."
        ) from None
    _refuse_edited_settings(directory, description.config)
    if not may_be_quantized:
        model.refuse_if_quantized("trained, averaged or run in half precision")
    return model, description


def checkpoint_weights(model: Transformer, path: Path) -> list[np.ndarray]:
    """What a run's checkpoint holds for `model.set_weights`, with any LoRA merged."""
    with np.load(path) as archive:
        return [lora.merged(archive, f"model/{name}") for name in model.named_weights()]


def mean(each: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """The mean of several models' weights. Only one model's are in memory at a time."""
    sums: list[np.ndarray] = []
    count = 0
    for weights in each:
        sums, count = sums or [np.zeros(weight.shape) for weight in weights], count + 1
        for total, weight in zip(sums, weights, strict=True):
            total += weight
    return [(total / count).astype(np.float32) for total in sums]


def _refuse_edited_settings(directory: Path, config: TransformerConfig) -> None:
    """Settings such as `num_heads` change what the weights mean, but not their shapes."""
    with h5py.File(directory / WEIGHTS, "r") as file:
        trained = json.loads(file.attrs.get(_ARCHITECTURE, "{}"))  # Early files have no record.
    for name, value in config.architecture.items():
        if trained.get(name, value) != value:
            raise UserError(
                f"{directory / CONFIG} has {name}={value}, but the weights were trained with "
                f"{trained[name]}. Set it back: trained weights keep their architecture."
            )


def _count_arrays(path: Path) -> int:
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        return sum(isinstance(file[name], h5py.Dataset) for name in names)


def _halved(source: io.BytesIO) -> io.BytesIO:
    destination = io.BytesIO()
    with h5py.File(source, "r") as full, h5py.File(destination, "w") as half:

        def copy(name: str, item: h5py.Dataset | h5py.Group) -> None:
            if isinstance(item, h5py.Group):
                half.require_group(name)
            elif item.dtype == np.int8:
                half[name] = item[()]
            elif np.abs(item[()]).max() > np.finfo(np.float16).max:
                raise UserError(f"The weight {name} is too large for float16; save in float32.")
            else:
                half[name] = item[()].astype(np.float16)

        full.visititems(copy)
    return destination
