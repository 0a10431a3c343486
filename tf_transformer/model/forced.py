"""A Transformer that is told which language to write by the first piece of its own output."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tf_transformer.backend import Tensor
from tf_transformer.config import TransformerConfig
from tf_transformer.errors import UserError
from tf_transformer.layers import KeyValue
from tf_transformer.model.transformer import Transformer

_CERTAIN = 30.0  # A logit beside which a million others of 0 have no probability in float32.


@keras.saving.register_keras_serializable("tf_transformer")
class ForcedFirstPiece(Transformer):
    """Every output begins with `first_id`, as those of NLLB-200 and M2M-100 do.

    The model forces it, so no search has to, and neither has an export that is traced from it.
    """

    def __init__(self, config: TransformerConfig, first_id: int, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.first_id = first_id

    def decode(
        self, ids: Tensor, positions: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, list[KeyValue]]:
        logits, additions = super().decode(ids, positions, *args, **kwargs)
        if logits.shape[-1] != self.config.vocab_size:
            raise UserError("NLLB-200 and M2M-100 cannot be exported with a shortlist.")
        forced = np.float32(_CERTAIN) * (np.arange(self.config.vocab_size) == self.first_id)
        is_first = ops.expand_dims(ops.cast(ops.equal(positions, 0), "float32"), -1)
        return logits * (1 - is_first) + forced * is_first, additions

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"first_id": self.first_id}
