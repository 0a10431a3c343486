"""What models are stored as. Each export has a folder, with its writer beside its engine."""

import importlib

from tf_transformer import files
from tf_transformer.errors import UserError
from tf_transformer.formats import layout
from tf_transformer.formats.engine import Engine

# The module and class of each, which is imported only when it is needed.
_ENGINES = {
    "model": ("model", "ModelEngine"),
    "saved_model": ("saved_model.engine", "SavedModelEngine"),
    "tflite": ("tflite.engine", "TFLiteEngine"),
    "ctranslate2": ("ctranslate2.engine", "CTranslate2Engine"),
}


def load(path: files.PathLike) -> Engine:
    """The engine for a run, a model directory or an export."""
    format, directory = layout.locate(path)
    home, name = _ENGINES[format]
    try:
        module = importlib.import_module(f"{__name__}.{home}")
    except ModuleNotFoundError as error:
        if error.name != "tensorflow":
            raise
        raise UserError(
            f"{directory} needs TensorFlow, which is not installed. Install it, or give a TFLite "
            "or CTranslate2 export."
        ) from None
    return getattr(module, name).load(directory)
