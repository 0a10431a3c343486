"""What `fit` reports, and the callbacks that read or add to it."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_transformer.backend.totals import Totals


class StepLogs(dict[str, Any]):
    """The dict that Keras expects from a step, with this replica's `Totals` as attributes."""

    @classmethod
    def of(cls, totals: Totals) -> "StepLogs":
        logs = cls(loss=tf.math.divide_no_nan(totals.loss, totals.tokens))
        vars(logs).update(totals._asdict())
        return logs


def reads_batch_logs(callback: Any) -> bool:
    """Whether a callback acts after each batch, unless it has set `reads_batch_logs = False`."""
    acts = any(
        getattr(getattr(callback, name), "__func__", None)
        is not getattr(keras.callbacks.Callback, name)
        for name in ("on_batch_end", "on_train_batch_end")
    )
    return getattr(callback, "reads_batch_logs", acts)


def scorers_first(callbacks: Sequence[Any]) -> list[Any]:
    """Orders the callbacks so that others can monitor a score that one names in `adds_score`.

    Those that monitor it are also told that higher is better, which Keras cannot know.
    """
    scores = [one.adds_score for one in callbacks if hasattr(one, "adds_score")]
    for one in callbacks:
        if getattr(one, "monitor", None) in scores and getattr(one, "mode", None) == "auto":
            one.mode = "max"
    return sorted(callbacks, key=lambda one: not hasattr(one, "adds_score"))
