"""Whether a model's values fit in float16. After training in bfloat16, they often do not."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tf_transformer import backend
from tf_transformer.layers.basic import Dense
from tf_transformer.layers.feed_forward import FeedForward
from tf_transformer.layers.residual import ResidualLayer
from tf_transformer.model.transformer import Transformer
from tf_transformer.text.vocabulary import Vocabulary

LARGEST = float(np.finfo(np.float16).max)
_PAIRS = (
    ("Yes.", "Ja."),
    ("The bank cut its forecast for 2024 by 1.5%, she said.", "Die Bank senkte ihre Prognose."),
    ("Two dogs are playing in the snow", "Zwei Hunde spielen im Schnee"),
)


def overflow(model: Transformer, vocabulary: Vocabulary) -> str | None:
    """Describes the first weight or layer output that is too large, or returns None."""
    sizes = {f"its weight {name}": _size(weight) for name, weight in model.named_weights().items()}

    def note_size(layer: Any, call: Callable[[], Any]) -> Any:
        output = call()
        if isinstance(layer, Dense | FeedForward | ResidualLayer):
            name = f"the output of its layer {layer.path.partition('/')[2]}"
            sizes[name] = max(sizes.get(name, 0), _size(output))
        return output

    config = model.config
    with backend.forward_pass(watcher=note_size):
        for source, target in _PAIRS:
            source_ids = [*vocabulary.encode(source)[: config.max_length - 1], config.end_id]
            target_ids = [config.start_id, *vocabulary.encode(target, target=True)]
            model((np.array([source_ids]), np.array([target_ids[: config.max_length]])))
    for name, size in sizes.items():
        if size > LARGEST:
            return f"{name} reaches {size:,.0f}, and float16 ends at {LARGEST:,.0f}"
    return None


def _size(tensor: Any) -> float:
    return float(np.abs(tensor.numpy()).max())
