"""Where the files of each kind of model lie, and telling the kinds apart by them."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from tf_transformer import files
from tf_transformer.errors import UserError
from tf_transformer.stored.model_directory import CONFIG, Description, find

SAVED_MODEL = "saved_model.pb"
TFLITE = "model.tflite"
SHORTLIST = "shortlist.npz"
CTRANSLATE2 = "model.bin"
VOCABULARY_MAP = "vmap.txt"
_TFLITE_SIZE = "tflite_bytes"  # In config.json.

# An export's description goes where its runtime does not look: CTranslate2 has a config.json too.
_DESCRIPTION = {"saved_model": "assets.extra", "tflite": ".", "ctranslate2": "tf_transformer"}
_MARKS = {"saved_model": SAVED_MODEL, "tflite": TFLITE, "ctranslate2": CTRANSLATE2}


class Location(NamedTuple):
    format: str  # "model", or the format of an export.
    path: Path


def locate(path: files.PathLike) -> Location:
    """What `path` stands for: a run's model, a SavedModel's newest version, or itself."""
    path = Path(path).expanduser()
    if path.is_file() and path.name in _MARKS.values():
        path = path.parent
    path = find(path)
    if not (path / CONFIG).is_file() and (numbered := versions(path)):
        path = numbered[max(numbered)]
    for format, mark in _MARKS.items():
        home = path / _DESCRIPTION[format]
        if (path / mark).is_file() or (home != path and (home / CONFIG).is_file()):
            return Location(format, path)
    return Location("model", path)


def is_checkpoint(path: files.PathLike) -> bool:
    return Path(path).suffix == ".npz" and not Path(path).expanduser().is_dir()


def versions(base: Path) -> dict[int, Path]:
    """What lies in `base` under a number, as TF Serving expects a model's versions to."""
    children = base.iterdir() if base.is_dir() else ()
    return {int(path.name): path for path in children if path.name.isdecimal()}


def write_description(description: Description, directory: Path, format: str) -> None:
    """Adds the description to an export, with checksums of all that it holds so far."""
    home = directory / _DESCRIPTION[format]
    written = sorted(path for path in directory.rglob("*") if path.is_file())
    home.mkdir(exist_ok=True)
    description.write(home, *(Path(os.path.relpath(path, home)).as_posix() for path in written))
    if format == "tflite":
        content = json.loads((home / CONFIG).read_bytes())
        content[_TFLITE_SIZE] = (directory / TFLITE).stat().st_size
        (home / CONFIG).write_text(json.dumps(content, indent=2) + "\n", "utf-8")


def has_own_tflite(directory: Path) -> bool:
    """Whether an export's file has another size than it had, as the user's own conversion has.

    Damage either keeps the size, or leaves a file that LiteRT refuses.
    """
    try:
        written = json.loads((directory / CONFIG).read_bytes())[_TFLITE_SIZE]
        return bool(written != (directory / TFLITE).stat().st_size)
    except (OSError, ValueError, KeyError, TypeError):  # Reading the description names the cause.
        return False


def read_description(directory: Path, format: str, unchecked: str | None = None) -> Description:
    """An export's description. Refuses an export whose files are missing or changed."""
    home = directory / _DESCRIPTION[format]
    if not (home / CONFIG).is_file():
        raise UserError(
            f"{home / CONFIG} is missing, so {directory} is not a whole export of "
            "tf_transformer's. Copy the whole directory, or export the model again."
        )
    return Description.read(home, unchecked)
