"""What exists because of TensorFlow, a device or Keras' internals. It knows no Transformer.

The layers use only the names below. The rest is the train step, which begins in `trainer.py`.
"""

from tf_transformer.backend.graphs import Shape, Tensor, compiled
from tf_transformer.backend.keras_internals import mask_of
from tf_transformer.backend.primitives import (
    cross_entropy,
    dropout,
    layer_norm,
    linear,
    look_up,
    refuse_unless,
    softmax,
)

__all__ = [
    "Shape",
    "Tensor",
    "compiled",
    "cross_entropy",
    "dropout",
    "layer_norm",
    "linear",
    "look_up",
    "mask_of",
    "refuse_unless",
    "softmax",
]
