"""Corpora of TensorFlow Datasets.

The prepared files are read here rather than by `tf.data`. That is quicker for plain text, and
running any op would fix TensorFlow's devices before training has chosen its strategy.
"""

import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tf_transformer.corpus import columns, download, tfds_building, tfds_directories
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import Reader, Row, Side
from tf_transformer.errors import UserError

# A TFRecord is its length, the length's checksum, the data, and the data's checksum.
_HEAD = struct.Struct("<QI")
_TAIL_SIZE = 4


def reader(name: str, dataset: str, split: str, reading: ReadingConfig) -> Reader:
    builder = tfds_directories.find_builder(dataset)
    keys = _choose_keys(builder.info, dataset, reading)
    if not tfds_directories.is_prepared(builder):
        builder = tfds_building.prepared_builder(dataset)
    if builder.info.file_format and builder.info.file_format.value != "tfrecord":
        raise UserError(f"{builder.data_dir} is not in TFRecord format; prepare it as such.")
    shards = _shards(builder, dataset, split)
    local = [] if tfds_directories.is_remote(builder.data_dir) else shards
    sides = [Side(f'feature "{key.name}"', key.language) for key in keys]
    rows = functools.partial(_rows, builder.data_dir, shards, keys[0].name, keys[1].name)
    return Reader(name, rows, sides, [Path(shard.filename) for shard in local])


def _rows(directory: str, shards: Sequence[Any], source: str, target: str) -> Iterator[Row]:
    from etils import epath
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto import tf_example_pb2

    parse, numbers = tf_example_pb2.Example.FromString, itertools.count(1)
    with tfds_directories.remote_errors(directory):
        for shard in shards:
            try:
                with epath.Path(shard.filename).open("rb") as file:
                    for record in _records(file.read, shard.skip, shard.take):
                        features = parse(record).features.feature
                        yield next(numbers), _text(features[source]), _text(features[target])
            except (DecodeError, FileNotFoundError, IndexError, struct.error):
                raise UserError(
                    f"{shard.filename} is damaged or missing. Delete {directory} to have it "
                    "prepared again."
                ) from None


def disk_needed(dataset: str) -> dict[str, int]:
    """About the bytes that opening `dataset` would still write, by path. No bucket is asked."""
    return tfds_building.disk_needed(tfds_directories.find_builder(dataset, local_only=True))


def text_bytes(dataset: str, split: str) -> int:
    """About the size of a split: that of its records, or else of all the archives, unpacked."""
    builder = tfds_directories.find_builder(dataset, local_only=True)
    if not tfds_directories.is_prepared(builder):
        packed = sum(archive.size for archive in tfds_building.archives(builder))
        return packed * download.COMPRESSION_RATIO
    return sum(
        Path(shard.filename).stat().st_size * shard.take // shard.examples_in_shard
        for shard in _shards(builder, dataset, split)
    )


def _shards(builder: Any, dataset: str, split: str) -> Sequence[Any]:
    try:
        return builder.info.splits[split].file_instructions
    except (AssertionError, KeyError, ValueError):
        splits = ", ".join(builder.info.splits)
        raise UserError(f"{dataset} has no split {split!r}; it has {splits}.") from None


def _records(read: Callable[[int], bytes], skip: int, take: int) -> Iterator[bytes]:
    for place in range(skip + take):
        size, _ = _HEAD.unpack(read(_HEAD.size))
        record = read(size + _TAIL_SIZE) if size < 2**30 else b""
        if len(record) != size + _TAIL_SIZE:
            raise struct.error("a record is cut short")
        if place >= skip:
            yield record[:size]


def _text(feature: Any) -> str:
    return feature.bytes_list.value[0].decode(errors="surrogateescape")


def _choose_keys(info: Any, dataset: str, reading: ReadingConfig) -> Sequence[columns.Column]:
    import tensorflow_datasets as tfds

    features = dict(info.features.items()) if hasattr(info.features, "items") else {}
    keys = [key for key, feature in features.items() if isinstance(feature, tfds.features.Text)]
    if len(keys) < 2:
        raise UserError(f"{dataset} does not hold pairs of texts; name a translation dataset.")
    found = [columns.column(place, key, reading) for place, key in enumerate(keys)]
    if reading.source_column:
        return columns.by_flags(found, reading, dataset)
    if set(info.supervised_keys or ()) == set(keys) and not all(one.language for one in found):
        found.sort(key=lambda one: info.supervised_keys.index(one.name))
    return columns.choose(found, reading, dataset)
