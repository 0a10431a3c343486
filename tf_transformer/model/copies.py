"""Rebuilding a model from its config, and checking that the copy computes the same."""

import json
from typing import Any

import keras
import numpy as np

from tf_transformer.backend import devices, keras_internals, lora
from tf_transformer.config import TransformerConfig
from tf_transformer.errors import UserError
from tf_transformer.model import forced  # noqa: F401  Registers the class of NLLB-200 and M2M-100.
from tf_transformer.model.transformer import Transformer
from tf_transformer.stored.model_directory import Subclass

_NOT_ARGUMENTS = ("config", "dtype", "name", "trainable", "frozen", "lora_rank")
_ROUNDING = {"float32": 1e-4, "float16": 0.03, "bfloat16": 0.1}  # Of the largest logit.


def new_model(
    config: TransformerConfig, subclass: Subclass | None = None, dtype: str = "float32"
) -> Transformer:
    """An untrained model. A subclass must be one that the program has registered with Keras."""
    if subclass is None:
        return _build(Transformer, config, {}, dtype)
    kind = keras.saving.get_registered_object(subclass.name)
    if not (isinstance(kind, type) and issubclass(kind, Transformer)):
        raise UserError(
            f"The model is of the class {subclass.name!r}, which is not registered as a "
            "Transformer. Import the module that defines it first, or use one of its exports."
        )
    return _build(kind, config, subclass.arguments, dtype)


def float32_copy(model: Transformer) -> Transformer:
    """A copy of the same class, on one device, with LoRA merged and without an optimiser."""
    model.refuse_if_quantized("exported")
    return _copy(model)


def _copy(model: Transformer) -> Transformer:
    try:
        copy = _build(type(model), model.config, _arguments(model))
    except TypeError as error:
        raise _not_repeatable(model, str(error)) from None
    if reason := _fill(copy, model):
        raise _not_repeatable(model, reason)
    return copy


def plain_copy(model: Transformer) -> Transformer | None:
    """A plain `Transformer` that computes the same, or None if a subclass changes the logits."""
    copy = new_model(model.config)
    return None if _fill(copy, model) else copy


def storable(model: Transformer) -> tuple[Transformer, Subclass | None]:
    """A copy whose weights can be stored, and the subclass that is needed to load them."""
    kind = type(model)
    name = keras.saving.get_registered_name(kind)
    if kind is Transformer:
        return _copy(model), None
    if keras.saving.get_registered_object(name) is kind:
        return _copy(model), Subclass(name, _arguments(model, stored=True))
    if (copy := plain_copy(model)) is None:
        raise UserError(
            f"{kind.__name__} could not be opened again, so it was not saved. Register it first: "
            f'keras.saving.register_keras_serializable("my_package")({kind.__name__})'
        )
    return copy, None


def is_portable(model: Transformer) -> bool:
    """Whether an export can be traced from the model itself."""
    model.refuse_if_quantized("exported")
    on_one_device = not keras_internals.is_distributed(model)
    return on_one_device and model.compute_dtype == "float32" and not lora.layers_with(model)


def _build(
    kind: type[Transformer],
    config: TransformerConfig,
    arguments: dict[str, Any],
    dtype: str = "float32",
) -> Transformer:
    """The name is fixed because Keras stores it, and equal weights should give equal files."""
    common = {"config": config.to_dict(), "dtype": dtype, "name": "transformer"}
    return kind.from_config(arguments | common)


def _arguments(model: Transformer, stored: bool = False) -> dict[str, Any]:
    own = {name: value for name, value in model.get_config().items() if name not in _NOT_ARGUMENTS}
    try:
        return json.loads(json.dumps(own)) if stored else own
    except TypeError as error:
        raise _not_repeatable(model, f"in its get_config(), {error}") from None


def _fill(copy: Transformer, model: Transformer) -> str | None:
    """Gives `copy` the weights of `model`. Returns how the two still differ, if they do."""
    logits = _logits(model)
    kinds = [{type(layer) for layer in keras_internals.layers_in(one)[1:]} for one in (model, copy)]
    if lost := kinds[0] - kinds[1]:
        return f"it lacks the {min(kind.__name__ for kind in lost)}"
    for ours, theirs in zip(*map(_dense_layers, (model, copy)), strict=False):
        if ours.quantization_mode:
            theirs.quantize(ours.quantization_mode)
    weights = lora.merged_weights(model)
    if [weight.shape for weight in weights] != [tuple(weight.shape) for weight in copy.weights]:
        return "it has other weights"
    copy.set_weights(weights)
    copy.card = model.card
    if np.abs(_logits(copy) - logits).max() > _ROUNDING[model.compute_dtype] * np.abs(logits).max():
        return "it gives other logits"
    return None


def _dense_layers(model: Transformer) -> list[keras.layers.Dense]:
    return [one for one in keras_internals.layers_in(model) if isinstance(one, keras.layers.Dense)]


def _logits(model: Transformer) -> np.ndarray:
    ids = np.random.default_rng(0).integers(model.config.vocab_size, size=(2, 2, 7), dtype=np.int32)
    with devices.full_float32():
        return np.asarray(model((ids[0], ids[1])))


def _not_repeatable(model: Transformer, reason: str) -> UserError:
    return UserError(
        f"This {type(model).__name__} is not the same when it is made again from its get_config() "
        f"({reason}), so nothing was written. Make changes in a subclass, through "
        "make_encoder_layer and make_decoder_layer, and add its own arguments to get_config()."
    )
