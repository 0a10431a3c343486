"""What models are stored as. Each export has a folder, with its writer beside its engine."""

import difflib
import importlib
import os
from collections.abc import Sequence
from pathlib import Path

from tf_transformer import files
from tf_transformer.errors import UserError
from tf_transformer.formats import hub, layout, targets
from tf_transformer.formats.engine import Engine, EngineConfig

# The module and class of each, which is imported only when it is needed.
_ENGINES = {
    "model": ("model", "ModelEngine"),
    "saved_model": ("saved_model.engine", "SavedModelEngine"),
    "tflite": ("tflite.engine", "TFLiteEngine"),
    "ctranslate2": ("ctranslate2.engine", "CTranslate2Engine"),
}


def resolve(model: files.PathLike, target_lang: str | None = None) -> files.PathLike:
    """`model` if it is a directory. A checkpoint is made one, and a Hub id is imported, once."""
    if layout.is_checkpoint(model):
        from tf_transformer.formats import averaging

        return averaging.as_directory(model)
    if not isinstance(model, str) or not hub.could_be_id(model):
        return model
    from tf_transformer.formats import importing

    # Where there is a directory `runs`, `runs/mien` is a typing error and nothing for the Hub.
    parent = Path(model).parent
    if parent.is_dir() and not importing.cache_path(model).is_dir():
        names = [path.name for path in parent.iterdir()]
        alike = difflib.get_close_matches(Path(model).name, names, 1)
        advice = f"Did you mean {parent / alike[0]}?" if alike else "Check the path."
        raise UserError(
            f"The model {model} is not a directory. {advice} It is not taken for a Hub id, "
            f"because {parent} is a directory here; `import --from` would fetch it."
        )
    return importing.cached(model, target_lang)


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
    format, directory = layout.locate(resolve(path, target_lang))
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
    engine = getattr(module, name).load(directory, options)
    engine.adopt(targets.with_language(engine.description, target_lang, str(path), insist=insist))
    return engine
