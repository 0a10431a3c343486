"""A model directory of the mean of checkpoints or models. A lone checkpoint opens that way too."""

import atexit
import dataclasses
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tf_transformer import files, importers
from tf_transformer.errors import UserError
from tf_transformer.model import Transformer, copies, storage
from tf_transformer.stored import layout
from tf_transformer.stored.model_directory import Description, find


def average(models: Sequence[files.PathLike], output: files.PathLike) -> None:
    """The result has the languages and search defaults of the first."""
    paths = [
        Path(m).expanduser() if layout.is_checkpoint(m) else importers.model_directory(m)
        for m in models
    ]
    first, *others = map(_description, paths)
    for name, other in zip(models[1:], others, strict=True):
        ours, theirs = (one.config.architecture | {"class": one.subclass} for one in (first, other))
        different = [setting for setting in ours if ours[setting] != theirs[setting]]
        if different or not first.vocabulary.has_the_pieces_of(other.vocabulary):
            raise UserError(
                f"{name} has another {[*different, 'vocabulary'][0]} than {models[0]}, so their "
                "weights cannot be averaged. Give checkpoints of one run."
            )
    model = copies.new_model(first.config, first.subclass)
    model.set_weights(storage.mean(_weights(model, path) for path in paths))
    storage.save_model(model, dataclasses.replace(first, training={}), output)


def as_directory(checkpoint: files.PathLike) -> Path:
    """A model directory that lasts as long as the process."""
    scratch = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    average([checkpoint], directory := scratch / Path(checkpoint).stem)
    return directory


def _description(path: Path) -> Description:
    if not layout.is_checkpoint(path):
        return Description.read(path)
    if not path.is_file():
        there = ", ".join(sorted(one.name for one in path.parent.glob("*.npz"))) or "none"
        raise UserError(f"There is no checkpoint {path}. In that directory are: {there}.")
    run = path.absolute().parent.parent
    if not (run / "train.flags").is_file():
        raise UserError(
            f"The checkpoint {path} is not in its run's checkpoints/, and the run has its shape "
            "and vocabulary. Put it back, and copy what `average` makes of it instead."
        )
    return Description.read(find(run))


def _weights(model: Transformer, path: Path) -> list[np.ndarray]:
    if not layout.is_checkpoint(path):
        return storage.load_model(path)[0].get_weights()
    try:
        weights = storage.checkpoint_weights(model, path)
        if [one.shape for one in weights] == [tuple(one.shape) for one in model.weights]:
            return weights
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError, TypeError):
        pass
    raise UserError(f"The checkpoint {path} is damaged, or is not of the run that it lies in.")
