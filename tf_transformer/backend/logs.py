"""What `fit` reports, and the callbacks that read or add to it."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_transformer.backend.totals import Totals


class StepLogs(dict[str, Any]):
    """What Keras expects of a step. This replica's `Totals` are attributes of it."""

    @classmethod
    def of(cls, totals: Totals) -> "StepLogs":
        logs = cls(loss=tf.math.divide_no_nan(totals.loss, totals.tokens))
        vars(logs).update(totals._asdict())
        return logs


def reads_batch_logs(callback: Any) -> bool:
    """One that acts after each batch, but not on its logs, can set `reads_batch_logs = False`."""
    acts = any(
        getattr(getattr(callback, name), "__func__", None)
        is not getattr(keras.callbacks.Callback, name)
        for name in ("on_batch_end", "on_train_batch_end")
    )
    return getattr(callback, "reads_batch_logs", acts)


def scorers_first(callbacks: Sequence[Any]) -> list[Any]:
    """Lets callbacks follow the score that another names in `adds_score`, of which more is better.

    Keras calls them in their order, and knows the direction of compiled metrics only.
    """
    scores = [one.adds_score for one in callbacks if hasattr(one, "adds_score")]
    for one in callbacks:
        if getattr(one, "monitor", None) in scores and getattr(one, "mode", None) == "auto":
            one.mode = "max"
    return sorted(callbacks, key=lambda one: not hasattr(one, "adds_score"))
