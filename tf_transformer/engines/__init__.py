"""What can translate: the Keras model, and each export, whose writer lies beside its engine.

An engine of your own subclasses `Engine`, and needs only `translate` and `score`.
"""

import importlib
import os
from collections.abc import Sequence

from tf_transformer import files, importers, runtime
from tf_transformer.engines.engine import Engine, EngineConfig, Hypothesis
from tf_transformer.errors import UserError
from tf_transformer.stored import layout, targets
from tf_transformer.stored.model_directory import Languages

__all__ = ["Engine", "Hypothesis", "Languages"]

# The module and class of each, which is imported only when it is needed.
_ENGINES = {
    "model": ("model", "ModelEngine"),
    "saved_model": ("saved_model.engine", "SavedModelEngine"),
    "tflite": ("tflite.engine", "TFLiteEngine"),
    "ctranslate2": ("ctranslate2.engine", "CTranslate2Engine"),
}


def load(
    path: files.PathLike,
    target_lang: str | None = None,
    *,
    insist: bool = True,
    ensemble: Sequence[files.PathLike] = (),
    jit_compile: str = "auto",
    precision: str = "auto",
) -> Engine:
    """The engine for a run, a checkpoint, a model directory, an export or a Hub id.

    `target_lang` and `insist` are those of `targets.with_language`. `jit_compile` and `precision`
    are those of `EngineConfig`; an engine refuses a value that it cannot honour.
    """
    options = EngineConfig(jit_compile=jit_compile, precision=precision)
    if ensemble:
        names = [path, *([ensemble] if isinstance(ensemble, str | os.PathLike) else ensemble)]
        engines = [load(name, target_lang, insist=insist, **options.to_dict()) for name in names]
        return importlib.import_module(f"{__name__}.ensemble").of(engines, names)
    format, directory = layout.locate(importers.resolve(path, target_lang))
    home, name = _ENGINES[format]
    try:
        with runtime.quiet_native_log():  # TensorFlow prints before it reads its log level.
            module = importlib.import_module(f"{__name__}.{home}")
    except ModuleNotFoundError as error:
        if error.name != "tensorflow":
            raise
        raise UserError(
            f"{directory} needs TensorFlow, which is not installed. Install it, or give a TFLite "
            "or CTranslate2 export."
        ) from None
    engine = getattr(module, name).load(directory, options)
    engine.adopt(targets.with_language(engine.description, target_lang, str(path), insist=insist))
    return engine
