"""Making a model directory of something else: a published model, or a run's checkpoints."""

import difflib
from pathlib import Path
from typing import Any

from tf_transformer import files
from tf_transformer.errors import UserError
from tf_transformer.importers import hub
from tf_transformer.stored import layout


def resolve(model: files.PathLike, target_lang: str | None = None) -> files.PathLike:
    """`model` if it is a directory. A checkpoint is made one, and a Hub id is imported, once."""
    if layout.is_checkpoint(model):
        from tf_transformer.importers import averaging

        return averaging.as_directory(model)
    if not isinstance(model, str) or not hub.could_be_id(model):
        return model
    from tf_transformer.importers import importing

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


def model_directory(model: files.PathLike, target_lang: str | None = None) -> Path:
    """Where the Keras model is that `model` stands for. An export has none."""
    found = layout.locate(resolve(model, target_lang))
    if found.format != "model":
        raise UserError(f"{model} is an export; give the run or model that it was made from.")
    return found.path


def open_model(model: files.PathLike, target_lang: str | None = None) -> Any:
    """The `Transformer` of a run, a checkpoint, a model directory or a Hub id."""
    from tf_transformer.model import storage

    return storage.load_model(model_directory(model, target_lang), may_be_quantized=True)[0]
