"""The Transformer of "Attention Is All You Need", for machine translation.

The core has the paper: the model in `layers/` and `model/`, its batches in `data/`, its train step
in `backend/step.py`, a run in `training/`, and the search in `decoding/`. `corpus/` reads text,
`text/` tokenises it, `stored/` and `importers/` open models, and `engines/` runs and exports them.

`application/` builds on an engine, and has no TensorFlow. `cli/` has the commands of both.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tf_transformer import runtime
from tf_transformer.errors import UserError

if TYPE_CHECKING:
    from tf_transformer import layers as layers
    from tf_transformer.application.translator import Translator
    from tf_transformer.attention_maps import show_attention
    from tf_transformer.config import TransformerConfig
    from tf_transformer.corpus import Corpus
    from tf_transformer.data import make_dataset
    from tf_transformer.model import Transformer
    from tf_transformer.text.vocabulary import Vocabulary
    from tf_transformer.training.bleu_callback import BleuCallback

__version__ = "0.2.0"
__all__ = [
    "BleuCallback",
    "Corpus",
    "Transformer",
    "TransformerConfig",
    "Translator",
    "UserError",
    "Vocabulary",
    "make_dataset",
    "show_attention",
]

# Imported on first use, so that only the paths that need TensorFlow wait for it.
_HOMES = {
    "BleuCallback": "training.bleu_callback",
    "Corpus": "corpus",
    "Transformer": "model",
    "TransformerConfig": "config",
    "Translator": "application.translator",
    "Vocabulary": "text.vocabulary",
    "make_dataset": "data",
    "show_attention": "attention_maps",
}

runtime.choose_defaults()


def __getattr__(name: str) -> Any:
    if name != "layers" and name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with runtime.quiet_native_log():
        module = importlib.import_module(f"{__name__}.{_HOMES.get(name, name)}")
    globals()[name] = module if name == "layers" else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
