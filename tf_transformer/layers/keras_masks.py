"""Keras' implicit masks, which travel with a tensor from an embedding with `mask_zero`.

The Transformer itself passes its masks as arguments. These serve the layers in other models.
"""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_transformer import backend
from tf_transformer.backend import Tensor
from tf_transformer.layers.masks import Mask, Segments

_CAUSAL = (
    "This mask looks causal, but a mask with two axes means [batch, keys]. Pass "
    "use_causal_mask=True instead. If it does mark padding, give it as [batch, 1, keys]."
)


@keras.saving.register_keras_serializable("tf_transformer")
class AttachMask(keras.layers.Layer):
    """From [x, is_token] to x with Keras' mask, which later layers follow by themselves."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return ops.copy(inputs[0])

    def compute_mask(self, inputs: Sequence[Tensor], previous_mask: Any = None) -> Tensor:
        return inputs[1]


def padding_of(*inputs: tuple[Any, Any]) -> Tensor | None:
    """One mask [batch, keys] from pairs of an input and a mask that replaces its own, or None."""
    masks = (backend.mask_of(x) if mask is None else mask for x, mask in inputs)
    found = [mask for mask in masks if ops.is_tensor(mask)]
    return functools.reduce(ops.logical_and, found) if found else None


def without_padding(mask: Mask | None, padding: Tensor | None) -> Mask | None:
    """A caller's `mask`, less the keys that Keras' own mask `padding` [batch, keys] hides."""
    if mask is None or mask is padding:
        return padding
    if isinstance(mask, tuple | list) and len(getattr(mask[0], "shape", ())) == 2:
        queries, keys = mask  # Keras stores `Segments` as a plain pair.
        if padding is not None:
            keys = ops.where(padding, ops.cast(keys, "int32"), -1)
        return Segments(queries, keys)
    mask = ops.convert_to_tensor(mask)
    if len(mask.shape) not in (2, 3, 4):
        raise ValueError(f"A mask has 2, 3 or 4 axes, but this one has the shape {mask.shape}.")
    if len(mask.shape) == 2:
        # Sentences of the lengths 1, 2, 3 and so on make a triangle too, but so does their padding.
        is_padding = padding is not None and _is_triangle(padding)
        mask = backend.refuse_unless(is_padding | ~_is_triangle(mask), _CAUSAL, mask)
    if padding is None:
        return mask
    for _ in mask.shape[2:]:
        padding = ops.expand_dims(padding, 1)
    return ops.logical_and(mask, padding)


def _is_triangle(mask: Tensor) -> Tensor:
    """Whether a matrix is the causal mask of 3 or more positions. Smaller ones occur by chance."""
    known = backend.value_if_known(mask)  # NumPy then answers at once, also under XLA.
    library, mask = (ops, mask) if known is None else (np, known)
    rows, columns = library.shape(mask)
    triangle = library.expand_dims(library.arange(rows), 1) >= library.arange(columns)
    is_square = library.logical_and(library.equal(rows, columns), rows > 2)
    return is_square & library.all(library.equal(library.logical_not(mask), ~triangle))
