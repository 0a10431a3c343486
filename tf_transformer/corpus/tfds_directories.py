"""Where a dataset of TensorFlow Datasets is, or is to be: on this machine or in a bucket.

A path that may be in a bucket is an `etils.epath.Path`, as in TFDS. That goes through
`tf.io.gfile`, which runs no op.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_transformer import files
from tf_transformer.corpus import download
from tf_transformer.errors import UserError

# TFDS takes a directory that has this file for a prepared dataset.
INFO = "dataset_info.json"


def is_remote(path: files.PathLike) -> bool:
    return "://" in os.fspath(path)


def home() -> str:
    """The directory that gets newly prepared datasets."""
    from etils import epath

    chosen = os.environ.get("TFDS_DATA_DIR") or str(_in_cache())
    try:
        return os.fspath(epath.Path(chosen).expanduser())
    except KeyError:
        raise UserError(
            f"TensorFlow Datasets knows no such address as TFDS_DATA_DIR={chosen}. Give a "
            "directory on this machine, or gs://BUCKET/DIRECTORY."
        ) from None


def local_home() -> Path:
    """The directory on this machine for downloading and building."""
    return _in_cache() if is_remote(home()) else Path(home())


def find_builder(dataset: str, *, local_only: bool = False) -> Any:
    """The builder in the first place that has it prepared, or else in the place to prepare it."""
    _builder_class(dataset)  # Says so if TFDS is missing, before `home` needs its paths.
    data = download.data_directory()
    target = local_home() if local_only else home()
    usual = None if os.environ.get("TFDS_DATA_DIR") else Path.home() / "tensorflow_datasets"
    for place in filter(None, (data and data / "tensorflow_datasets", target, usual)):
        if is_prepared(builder := make_builder(dataset, place)):
            return builder
    return make_builder(dataset, target)


def is_prepared(builder: Any) -> bool:
    with remote_errors(builder.data_dir):
        # Asked about a dataset that is not there, the builder logs a warning.
        return (builder.data_path / INFO).exists() and builder.is_prepared()


def make_builder(dataset: str, directory: files.PathLike) -> Any:
    from tensorflow_datasets import core

    builder_class, config = _builder_class(dataset), dataset.partition("/")[2]
    # A builder looks for its metadata in TFDS's own bucket, and leaves a temporary directory behind
    # each time. TFDS has no switch for that, so the method is replaced while the builder is made.
    with (
        core.utils.temporary_assignment(core.DatasetInfo, "initialize_from_bucket", lambda _: None),
        remote_errors(directory),
    ):
        return builder_class(data_dir=directory, config=config or None)


@contextlib.contextmanager
def remote_errors(path: files.PathLike) -> Iterator[None]:
    """Explains a bucket's refusal, if `path` is in one."""
    if not is_remote(path):
        yield
        return
    import tensorflow as tf

    try:
        yield
    except (OSError, tf.errors.OpError) as error:
        raise UserError(
            f"Could not use {os.fspath(path)}: {' '.join(str(error).split())[:500]} Check the "
            "bucket's name and your access to it, or set TFDS_DATA_DIR to a local directory."
        ) from None


def _in_cache() -> Path:
    return files.cache_directory() / "tensorflow_datasets"


def _builder_class(dataset: str) -> Any:
    try:
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise UserError(
            f"{dataset} needs TensorFlow Datasets ({error}). Install it with "
            "`pip install tensorflow-datasets importlib-resources`."
        ) from None

    name, _, config = dataset.partition("/")
    # Asked for a name that it lacks, TFDS would look for it among community datasets online.
    if name not in tfds.list_builders(with_community_datasets=False):
        raise UserError(f"TensorFlow Datasets has no {name!r}; see its catalogue for the name.")
    builder_class = tfds.builder_cls(name)
    configs = builder_class.builder_configs
    if config and config not in configs:
        raise UserError(
            f"{name} has no config {config!r}; it has {', '.join(list(configs)[:40]) or 'none'}. "
            "Each serves both directions: choose one with --source_lang and --target_lang."
        )
    return builder_class
