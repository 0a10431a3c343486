"""Has TensorFlow Datasets build a dataset, so that it appears whole or not at all.

TFDS downloads and unpacks on threads that have no timeout, do not resume and outlive Ctrl-C. So
we do both first. Its builder then finds the files in place, and builds in a scratch directory.
"""

import contextlib
import io
import itertools
import logging
import re
import shutil
import uuid
from pathlib import Path
from typing import Any

from tf_transformer import files
from tf_transformer.corpus import download
from tf_transformer.corpus import tfds_directories as directories
from tf_transformer.errors import UserError

logger = logging.getLogger(__name__)

# Prepared files against their archives, which also hold other languages. WMT14 de-en is near 1.
_PREPARED_RATIO = 2
# Each is the name of two different WMT archives, which one manual directory cannot both hold.
_AMBIGUOUS = ("wiki-titles.tgz", "training-parallel-ep-v8.tgz")


def prepared_builder(dataset: str) -> Any:
    """The builder of `dataset`, which is downloaded and built first if need be."""
    local = directories.local_home()
    with download.lock(local):
        builder = directories.find_builder(dataset)
        if directories.is_prepared(builder):  # By the process that held the lock.
            return builder
        scratch = local / ".partial-build"
        shutil.rmtree(scratch, ignore_errors=True)  # A killed process leaves it.
        _check_destination(builder)
        remote = directories.is_remote(builder.data_dir)
        variable = "TF_TRANSFORMER_CACHE" if remote else "TFDS_DATA_DIR"
        download.check_space(local, sum(disk_needed(builder).values()), dataset, variable)
        logger.info(f"Downloading and preparing {dataset} in {builder.data_dir}, once.")
        for archive in archives(builder):
            archive.check(archive.path)
        download.fetch(archives(builder), by_hand=str(_manual()))
        try:
            built = _build(dataset, scratch)
            (_upload if remote else _move)(built, builder.data_path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    if archives(builder):
        logger.info(f"{dataset} is prepared; it no longer needs the archives in {_manual()}.")
    return directories.find_builder(dataset)


def disk_needed(builder: Any) -> dict[str, int]:
    """About the bytes that preparing would still write on this machine, by path."""
    if directories.is_prepared(builder):
        return {}
    downloads = archives(builder)
    built = sum(one.size for one in downloads) * (download.COMPRESSION_RATIO + _PREPARED_RATIO)
    return {str(one.path): one.bytes_missing() for one in downloads} | {builder.data_dir: built}


def archives(builder: Any) -> list[download.Download]:
    """What `builder` will ask for, as far as that is known beforehand. TFDS fetches the rest."""
    from tensorflow_datasets.core.download import checksums
    from tensorflow_datasets.translate import wmt

    own = builder.url_infos or {}
    if isinstance(builder, wmt.WmtTranslate):
        language, _ = builder.builder_config.language_pair
        subsets = [wmt.DATASET_MAP[name] for name in itertools.chain(*builder.subsets.values())]
        urls = [url for subset in subsets for url in subset.get_url(language)]
    else:  # Of several, only the builder's code knows which belong to this config.
        urls = list(own) if len(own) == 1 else []
    known = checksums.get_all_url_infos() | own
    return [
        download.Download(url, int(info.size), info.checksum, _manual() / info.filename)
        for url in dict.fromkeys(urls)
        if (info := known.get(url))
        and info.filename not in (None, *_AMBIGUOUS)
        and re.match(r"https?://(?!drive.google.com)", url)  # TFDS knows how to confirm there.
    ]


def _manual() -> Path:
    return directories.local_home() / "downloads" / "manual"


def _check_destination(builder: Any) -> None:
    """Checks that the dataset can be stored, before the time is spent on building it."""
    if directories.is_remote(builder.data_dir):
        with directories.remote_errors(builder.data_dir_root):
            probe = builder.data_dir_root / f".partial-{uuid.uuid4().hex[:8]}"
            probe.write_text("May this process write here?")
            probe.unlink()
    elif builder.data_path.is_dir() and any(builder.data_path.iterdir()):
        raise UserError(
            f"{builder.data_dir} has no {directories.INFO}. Delete it to have it prepared again."
        )


def _build(dataset: str, scratch: Path) -> Path:
    """Returns the directory under `scratch` that holds the dataset."""
    import tensorflow_datasets as tfds

    builder = directories.make_builder(dataset, scratch)
    unpacked = scratch / "extracted"
    # The bucket holds copies of a few small datasets only, and is slow to refuse when offline.
    config = tfds.download.DownloadConfig(
        try_download_gcs=False, manual_dir=_manual(), extract_dir=unpacked
    )
    try:
        for archive in archives(builder):
            _unpack(archive.path, unpacked)
        # It would announce the scratch directory as the home of the dataset.
        with contextlib.redirect_stdout(io.StringIO()):
            builder.download_and_prepare(download_config=config)
    except Exception as error:  # Its network, checksum and archive errors share no base class.
        cause = " ".join(str(error).split())[:500] or type(error).__name__
        raise UserError(
            f"TensorFlow Datasets could not prepare {dataset}: {cause} Check the connection and "
            f"the free space, or download the archives yourself into {_manual()}."
        ) from error
    return Path(builder.data_dir)


def _unpack(archive: Path, directory: Path) -> None:
    """Unpacks `archive` under the name by which TFDS recognises an extraction of its own."""
    import tensorflow_datasets as tfds

    method = tfds.download.Resource(path=archive).extract_method
    if method == tfds.download.ExtractMethod.NO_EXTRACT:
        return
    logger.info(f"Unpacking {archive.name}.")
    for name, member in tfds.download.iter_archive(archive, method):
        path = directory / f"{method.name}.{archive.name}" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            shutil.copyfileobj(member, file)


def _move(built: Path, destination: Any) -> None:
    with files.atomic_directory(destination) as partial:
        for file in list(built.iterdir()):
            shutil.move(file, partial)


def _upload(built: Path, destination: Any) -> None:
    """A bucket cannot rename a directory at once, so the file that marks it as whole goes last."""
    from etils import epath

    logger.info(f"Copying to {destination}.")
    with directories.remote_errors(destination):
        destination.mkdir(parents=True, exist_ok=True)
        try:
            for file in sorted(built.iterdir(), key=lambda file: file.name == directories.INFO):
                epath.Path(file).copy(destination / file.name, overwrite=True)
        except BaseException:
            with contextlib.suppress(Exception):  # The first error is the one to report.
                if not (destination / directories.INFO).exists():  # Or another has finished.
                    destination.rmtree()
            raise
