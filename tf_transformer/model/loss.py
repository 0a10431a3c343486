"""Cross-entropy with label smoothing (section 5.4)."""

from typing import Any

import keras
from keras import ops

from tf_transformer import backend
from tf_transformer.backend import Tensor
from tf_transformer.config import TrainingConfig


@keras.saving.register_keras_serializable("tf_transformer")
class SmoothedCrossEntropy(keras.losses.Loss):
    """-Σ q log softmax(logits). The target q spreads `label_smoothing` evenly over the whole
    vocabulary, and gives the rest to the right token.
    """

    def __init__(
        self, label_smoothing: float = TrainingConfig.label_smoothing, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.label_smoothing = label_smoothing

    def call(self, target_ids: Tensor, logits: Tensor) -> Tensor:
        """The loss of each token."""
        ids, rows = ops.reshape(target_ids, (-1,)), ops.reshape(logits, (-1, logits.shape[-1]))
        loss = backend.cross_entropy(rows, ops.cast(ids, "int64"), self.label_smoothing)
        return ops.reshape(loss, ops.shape(target_ids))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"label_smoothing": self.label_smoothing}
