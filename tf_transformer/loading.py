"""How `Transformer.load` reaches the code that opens stored models.

Opening a checkpoint or a Hub id builds a `Transformer`, so that code lies above `model/`, which
may not import it. The package's `__init__.py`, which lies above both, registers it here.
"""

from collections.abc import Callable
from typing import Any

Opener = Callable[[Any, str | None], Any]  # From a path and a target language to the model.

_opener: Opener


def register(opener: Opener) -> None:
    """Sets the function that `open_model` calls."""
    global _opener
    _opener = opener


def open_model(path: Any, target_lang: str | None) -> Any:
    """The `Transformer` of a run, a checkpoint, a model directory or a Hub id."""
    return _opener(path, target_lang)
