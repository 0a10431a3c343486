"""Code that exists because of TensorFlow, a device or Keras' internals, and not the paper.

The layers use only the names below. The rest is the train step, which begins in `trainer.py`.
"""

from tf_transformer.backend.dense import StorableDense
from tf_transformer.backend.graphs import Shape, Tensor, compiled
from tf_transformer.backend.keras_internals import mask_of
from tf_transformer.backend.passes import WatchableLayer, current_pass, forward_pass
from tf_transformer.backend.primitives import (
    cross_entropy,
    dropout,
    layer_norm,
    linear,
    look_up,
    refuse_unless,
    softmax,
    transpose,
    value_if_known,
)
from tf_transformer.backend.seeds import ReadsPassSeeds

__all__ = [
    "ReadsPassSeeds",
    "Shape",
    "StorableDense",
    "Tensor",
    "WatchableLayer",
    "compiled",
    "cross_entropy",
    "current_pass",
    "dropout",
    "forward_pass",
    "layer_norm",
    "linear",
    "look_up",
    "mask_of",
    "refuse_unless",
    "softmax",
    "transpose",
    "value_if_known",
]
