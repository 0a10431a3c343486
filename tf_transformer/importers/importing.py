"""What every import goes through, and the cache in which a Hub id finds its model directory."""

import dataclasses
import gc
import logging
import shutil
import urllib.parse
from pathlib import Path
from typing import Protocol

import filelock
import numpy as np

from tf_transformer import files, runtime
from tf_transformer.config import TransformerConfig
from tf_transformer.errors import UserError
from tf_transformer.importers import hub, m2m, marian, t5
from tf_transformer.importers.tensors import Weights
from tf_transformer.stored import targets
from tf_transformer.stored.model_directory import Description, Languages
from tf_transformer.text import languages

logger = logging.getLogger(__name__)


class Importer(Protocol):
    """A module that knows one `model_type` of `transformers`."""

    def describe(self, folder: hub.Folder, settings: dict, wanted: Languages) -> Description:
        """Everything but the weights, from the small files. `settings` is its config.json.

        `wanted` matters only to a model that is imported for one direction.
        """

    def prepare(self, weights: Weights, description: Description) -> Description:
        """Leaves one tensor for each of the model's weights. They may settle a setting."""

    def their_name(self, path: str, config: TransformerConfig) -> str:
        """The checkpoint's name for one of `Transformer.named_weights`."""


_IMPORTERS: dict[str, Importer] = {"m2m_100": m2m, "marian": marian, "mt5": t5, "t5": t5}


def import_model(
    source: files.PathLike,
    output: files.PathLike,
    *,
    source_lang: str | None = None,
    target_lang: str | None = None,
    prefix: str | None = None,
) -> Description:
    """Writes the model in a folder, or with a name on the Hugging Face Hub, to a new `output`.

    For a model of several languages, `target_lang` chooses among its own prefixes, or `prefix` is
    the text to put before every source. NLLB-200 and M2M-100 need `source_lang` too.
    """
    if target_lang and prefix is not None:
        raise UserError("Give either target_lang or prefix, not both.")
    with files.atomic_directory(Path(output).expanduser()) as partial:
        folder = hub.open_folder(str(source))
        importer, description = _describe(folder, Languages(source_lang, target_lang))
        if prefix is None:
            description = targets.with_language(description, target_lang, str(folder))
        else:
            description = targets.with_prefix(description, prefix, str(folder))
        return _write(folder, importer, description, partial)


def cached(name: str, target_lang: str | None) -> Path:
    """The model directory of a Hub id, for all its languages. Only the first call goes online.

    A wrong `target_lang` is refused before the wait for any weights.
    """
    path = cache_path(name)
    if stored := _stored(path):
        targets.with_language(stored, target_lang, name, insist=False)
        return path
    folder = hub.open_folder(name)
    importer, description = _describe(folder, Languages(None, target_lang))
    targets.with_language(description, target_lang, name, insist=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_name(f"{path.name}.lock")):
        if not _stored(path):  # Unless another process was quicker.
            logger.info(f"Importing {name} into {path}. This happens once.")
            shutil.rmtree(path, ignore_errors=True)
            _write(folder, importer, description, path)
            gc.collect()  # A Keras model holds cycles, and this one is about to be loaded again.
    return path


def cache_path(name: str) -> Path:
    """Each revision has a directory of its own, even one with slashes such as `refs/pr/3`."""
    owner, _, model = name.partition("/")
    return files.cache_directory() / "models" / owner / urllib.parse.quote(model, safe="@")


def _stored(path: Path) -> Description | None:
    """None if the import is missing or damaged."""
    try:
        return Description.read(path)
    except UserError:
        return None


def _describe(folder: hub.Folder, wanted: Languages) -> tuple[Importer, Description]:
    settings = folder.json("config.json")
    if (importer := _IMPORTERS.get(kind := str(settings.get("model_type")))) is None:
        raise UserError(
            f"{folder} has model_type={kind}. These can be imported: {', '.join(_IMPORTERS)}."
        )
    try:
        description = importer.describe(folder, settings, wanted)
    except (KeyError, TypeError, AttributeError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"The config.json or the tokeniser of {folder} is damaged: {fault}."
        ) from None
    source = description.languages.source or (wanted.source and languages.tag(wanted.source))
    if not languages.fit([wanted.source], [source]):
        raise UserError(f"{folder} translates from {source} only; leave out source_lang.")
    pair = description.languages._replace(source=source)
    return importer, dataclasses.replace(description, languages=pair)


def _write(
    folder: hub.Folder, importer: Importer, description: Description, output: Path
) -> Description:
    from rich import console, progress

    description = dataclasses.replace(description, card=folder.card(), origin=folder.origin)
    try:
        with runtime.quiet_native_log():
            from tf_transformer.decoding.calibration import calibrated
            from tf_transformer.model import copies, storage
    except ModuleNotFoundError:
        raise UserError(f"Importing {folder} needs TensorFlow, which is not installed.") from None
    weights = folder.weights()
    description = importer.prepare(weights, description)
    model = copies.new_model(description.config, description.subclass)
    stderr = console.Console(stderr=True)
    watched = stderr.is_terminal or stderr.is_jupyter
    with progress.Progress(
        console=stderr, transient=True, redirect_stdout=False, disable=not watched
    ) as bar:
        for path, weight in bar.track(model.named_weights().items(), description="Importing"):
            value = weights.read(name := importer.their_name(path, description.config))
            value = value.T if weight.name == "kernel" else value  # Theirs are [out, in].
            if value.shape != weight.shape or not np.isfinite(value).all():
                raise UserError(
                    f"{name} in {folder} is not finite, or does not fit its config.json."
                )
            weight.assign(value.astype(np.float32, copy=False))
            weights.discard([name])
    if weights.names:
        raise UserError(f"{folder} has weights that are not supported, such as {weights.names[0]}.")
    description = calibrated(model, description)
    storage.save_model(model, description, output)
    return description
