"""What exists because of TensorFlow, a device or Keras' internals. It knows no Transformer.

The layers use only the names below. The rest is the train step, which begins in `trainer.py`.
"""

from tf_transformer import runtime

runtime.load_tensorflow()

from tf_transformer.backend.graphs import Shape, Tensor, compiled  # noqa: E402
from tf_transformer.backend.primitives import (  # noqa: E402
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
    "refuse_unless",
    "softmax",
]
