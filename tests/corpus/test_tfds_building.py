"""The real WMT14 builder, on stand-in archives from a server on loopback."""

import os
import shutil
import tempfile
import uuid
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import wmt_stand_in

from tf_transformer import Corpus, UserError
from tf_transformer.corpus import prepare, sources, tfds_building, tfds_directories

pytestmark = pytest.mark.slow

TRAIN = [(f"Dog number {n} runs.", f"Hund Nummer {n} läuft.") for n in range(9)]
TEST = [("A bird sings.", "Ein Vogel singt.")]
EUROPARL = "training-parallel-europarl-v7.tgz"
ARCHIVES = {EUROPARL, "training-parallel-commoncrawl.tgz", "training-parallel-nc-v9.tgz", "dev.tgz"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_TRANSFORMER_DATA", "")
    monkeypatch.setenv("TF_TRANSFORMER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    return tmp_path / "tfds"


@pytest.fixture
def wmt(server):
    """The server. TFDS's own downloading and unpacking, which ignore Ctrl-C, fail the test."""
    from tensorflow_datasets.core.download import downloader, extractor

    with (
        wmt_stand_in.served(server.directory, server.url, TRAIN, TEST, TEST),
        mock.patch.object(downloader._Downloader, "download", side_effect=AssertionError),
        mock.patch.object(extractor._Extractor, "extract", side_effect=AssertionError),
    ):
        yield server


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    """TensorFlow's file system in memory, which TFDS's paths are taught to treat as gs://."""
    from etils import epath
    from etils.epath import gpath, register

    monkeypatch.setitem(register._URI_PREFIXES_TO_CLS, "ram://", gpath.PosixGPath)
    monkeypatch.setattr(gpath, "_URI_PREFIXES", ("ram://",))
    monkeypatch.setattr(gpath, "_URI_SCHEMES", {"ram"})
    monkeypatch.setitem(gpath._URI_MAP_ROOT, "ram://", "/ram/")
    monkeypatch.setitem(gpath._PREFIX_TO_BACKEND, "ram", gpath._PREFIX_TO_BACKEND["gs"])
    monkeypatch.setenv("TFDS_DATA_DIR", f"ram://{uuid.uuid4().hex}/tfds")
    (tmp_path / "working").mkdir()
    monkeypatch.chdir(tmp_path / "working")
    return epath.Path(os.environ["TFDS_DATA_DIR"])


def left(directory):
    """All but the lock and the two directories that hold the archives."""
    return {path.name for path in directory.rglob("*")} - {
        ".tf_transformer.lock",
        "downloads",
        "manual",
    }


def test_an_interrupted_download_resumes_and_only_the_dataset_and_archives_remain(wmt, home):
    wmt.faults = ["ctrl-c"]
    with pytest.raises(KeyboardInterrupt):
        Corpus.load("wmt14")
    assert left(home) == {f"{EUROPARL}.partial"}
    (home / ".partial-build" / "of a killed process").mkdir(parents=True)
    assert sorted(Corpus.load("wmt14")) == TRAIN
    assert wmt.requests[:2] == [(EUROPARL, 0), (EUROPARL, 10)] and len(wmt.requests) == 5
    assert left(home / "downloads") == ARCHIVES
    assert {path.name for path in home.glob("[!.]*")} == {"downloads", "wmt14_translate"}
    assert not list(home.rglob("*partial*")) and sources.disk_needed(["wmt14"]) == 0


def test_a_failure_lists_the_missing_archives_and_they_can_be_put_there_by_hand(wmt, home):
    wmt.faults = [None, "drop", 403]
    with pytest.raises(UserError, match="403.*yourself into .*downloads/manual:") as caught:
        Corpus.load("wmt14")
    listed = {line.split()[0] for line in str(caught.value).splitlines()[1:]}
    assert listed == {f"{wmt.url}/{name}" for name in ARCHIVES - {EUROPARL}}
    shutil.copytree(wmt.directory, home / "downloads" / "manual", dirs_exist_ok=True)
    assert sorted(Corpus.load("wmt14")) == TRAIN
    assert len(wmt.requests) == 3 and left(home / "downloads") == ARCHIVES


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("downloads/manual/dev.tgz", "dev.tgz is not the published file"),
        ("wmt14_translate/de-en/1.0.0/shard", "1.0.0 has no dataset_info.json. Delete"),
    ],
)
def test_what_is_in_the_way_is_named_and_left_alone(wmt, home, path, message):
    (home / path).parent.mkdir(parents=True)
    (home / path).write_bytes(b"mine")
    with pytest.raises(UserError, match=message):
        Corpus.load("wmt14")
    assert (home / path).read_bytes() == b"mine" and not wmt.requests


@pytest.mark.parametrize("step", ["shutil.copyfileobj", "tensorflow_datasets.core.writer.Writer"])
@pytest.mark.parametrize(
    ("fault", "raised"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError("Full."), UserError)]
)
def test_a_stopped_build_leaves_only_the_archives(wmt, home, capsys, step, fault, raised):
    with mock.patch(step, side_effect=fault), pytest.raises(raised):
        Corpus.load("wmt14")
    assert left(home) == ARCHIVES and not capsys.readouterr().out


def test_too_little_space_is_found_before_the_first_request(wmt, monkeypatch):
    disk = SimpleNamespace(free=sources.disk_needed(["wmt14"]) - 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    with pytest.raises(UserError, match="needs about .* Make room, or set TFDS_DATA_DIR"):
        Corpus.load("wmt14")
    assert not wmt.requests
    disk.free += 1
    assert len(Corpus.load("wmt14")) == len(TRAIN)


def test_the_real_sizes_need_no_network_and_create_nothing(tmp_path, monkeypatch, caplog):
    with wmt_stand_in.offline():
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        splits = ["wmt14", "wmt14:test", "tfds:wmt14_translate/de-en:validation"]
        assert sources.disk_needed(splits) == 6 * 1_695_017_123
        assert sources.text_bytes(splits) == pytest.approx(1.36e9, rel=0.01)
        czech = ["tfds:wmt14_translate/cs-en"]
        shared = sources.disk_needed(splits) + sources.disk_needed(czech)
        assert shared - sources.disk_needed(splits + czech) == 1_695_017_123
    assert not list(tmp_path.iterdir()) and "WARNING" not in caplog.text


def test_no_two_archives_of_wmt_want_the_same_path(home):
    import tensorflow_datasets as tfds

    files = {
        (archive.path, archive.sha256)
        for name in (f"wmt{year}_translate" for year in range(13, 20))
        for config in tfds.builder_cls(name).builder_configs
        for archive in tfds_building.archives(
            tfds_directories.make_builder(f"{name}/{config}", home)
        )
    }
    assert len(dict(files)) == len(files) > 50


def test_the_manual_lists_the_builders_archives():
    manual = (Path(__file__).parents[2] / "docs" / "data.md").read_text()
    archives = tfds_building.archives(tfds_directories.find_builder("wmt14_translate/de-en"))
    assert {archive.path.name for archive in archives} == ARCHIVES
    for archive in archives:
        assert f"{archive.url} | {archive.size:,} | `{archive.sha256}`" in manual


def test_the_address_of_a_bucket_is_kept_or_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("TFDS_DATA_DIR", "gs://bucket/tfds/")
    assert tfds_directories.home() == "gs://bucket/tfds"
    assert tfds_directories.local_home() == tmp_path / "cache" / "tensorflow_datasets"
    monkeypatch.setenv("TFDS_DATA_DIR", "other://bucket/tfds")
    with pytest.raises(UserError, match="no such address as TFDS_DATA_DIR=other://"):
        tfds_directories.home()


def test_a_bucket_is_filled_and_read(wmt, bucket, tmp_path):
    assert sorted(prepare(Corpus.load("wmt14")).train) == TRAIN
    assert left(tmp_path / "cache" / "tensorflow_datasets") == ARCHIVES
    shutil.rmtree(tmp_path / "cache")
    assert list(Corpus.load("wmt14:test")) == TEST
    assert not (tmp_path / "cache").exists() and not list(Path().iterdir())
    (shard,) = (bucket / "wmt14_translate/de-en/1.0.0").glob("*-test.tfrecord*")
    shard.unlink()
    with pytest.raises(UserError, match="ram://.* is damaged or missing"):
        list(Corpus.load("wmt14:test"))


def test_an_interrupted_upload_is_taken_back(wmt, bucket):
    import tensorflow as tf

    copy, copied = tf.io.gfile.copy, []

    def copy_all_but_the_mark(source, target, overwrite):
        if target.endswith("dataset_info.json"):
            raise KeyboardInterrupt
        copy(source, target, overwrite)
        copied.append(target)

    with (
        mock.patch.object(tf.io.gfile, "copy", copy_all_but_the_mark),
        pytest.raises(KeyboardInterrupt),
    ):
        Corpus.load("wmt14")
    assert sum("tfrecord" in target for target in copied) == 3
    assert not any(map(tf.io.gfile.exists, copied))


@pytest.mark.parametrize("call", ["exists", "GFile"])
def test_a_bucket_that_refuses_is_found_before_the_download(wmt, bucket, call):
    import tensorflow as tf

    denied = tf.errors.PermissionDeniedError(None, None, "No access.")
    with mock.patch.object(tf.io.gfile, call, side_effect=denied):
        assert sources.disk_needed(["wmt14"]) > 0  # It does not ask.
        with pytest.raises(UserError, match="Could not use ram://.*No access. Check"):
            Corpus.load("wmt14")
    assert not wmt.requests
