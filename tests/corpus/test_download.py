"""Downloading, through Multi30k, from a server on loopback."""

import concurrent.futures
import errno
import gzip
import hashlib
import shutil
from types import SimpleNamespace
from unittest import mock

import pytest

from tf_transformer import Corpus, UserError
from tf_transformer.corpus import download, multi30k, sources

NAME = "multi30k:validation"
PAIRS = [("A dog runs on the grass.", "Ein Hund rennt auf dem Gras.")]


@pytest.fixture
def cache(server, tmp_path, monkeypatch):
    """Where the stand-in for Multi30k's validation set is downloaded to."""
    for name, text in zip(("val.en.gz", "val.de.gz"), PAIRS[0], strict=True):
        (server.directory / name).write_bytes(content := gzip.compress(f"{text}\n".encode()))
        monkeypatch.setitem(multi30k.SIZES, name, len(content))
        monkeypatch.setitem(multi30k.SHA256, name, hashlib.sha256(content).hexdigest())
    monkeypatch.setattr(multi30k, "URL", server.url)
    monkeypatch.setenv("TF_TRANSFORMER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TF_TRANSFORMER_DATA", str(tmp_path / "data"))
    return tmp_path / "cache" / "multi30k"


def names(directory):
    return sorted(path.name for path in directory.iterdir())


def starts(server):
    return [start for name, start in server.requests if name == "val.en.gz"]


def test_a_download_happens_once_and_repairs_the_cache(server, cache, capsys):
    assert list(Corpus.load(NAME)) == PAIRS
    output = capsys.readouterr()
    assert "Downloading val.en.gz" in output.err and not output.out
    (cache / "val.de.gz").write_bytes(b"damaged")
    assert list(Corpus.load(NAME, "de", "en")) == [PAIRS[0][::-1]]
    assert [name for name, _ in server.requests] == ["val.en.gz", "val.de.gz", "val.de.gz"]


def test_the_data_directory_comes_first_and_is_checked(server, cache, tmp_path):
    own = shutil.copytree(server.directory, tmp_path / "data" / "multi30k")
    cache.mkdir(parents=True)
    (cache / "val.en.gz.partial").write_bytes(b"given up")
    assert sources.disk_needed([NAME]) == 0
    assert list(Corpus.load(NAME)) == PAIRS and not names(cache)
    (own / "val.de.gz").write_bytes(gzip.compress(b"Eine Katze.\n"))
    with pytest.raises(UserError, match="val.de.gz is not the published file"):
        Corpus.load(NAME)
    assert not server.requests


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[::-1]), "SHA-256"),
        (lambda path: path.write_bytes(b"Log in"), "offers 6 bytes"),
        (lambda path: path.unlink(), "404"),
    ],
)
def test_a_wrong_file_is_not_kept_or_asked_for_again(server, cache, spoil, message):
    spoil(server.directory / "val.en.gz")
    with pytest.raises(UserError, match=f"{message}.*TF_TRANSFORMER_DATA:\n.*en.gz.*\n.*de.gz"):
        Corpus.load(NAME)
    assert not names(cache) and len(server.requests) == 1


def test_tries_go_on_while_they_bring_something(server, cache, monkeypatch):
    monkeypatch.setattr(download, "_TIMEOUT", 0.5)
    server.faults = ["drop", 503, "stall", "drop", 429, "drop"]
    assert list(Corpus.load(NAME)) == PAIRS
    assert starts(server) == [0, 10, 10, 20, 30, 30, 40]
    assert names(cache) == ["val.de.gz", "val.en.gz"]


def test_a_stall_times_out_and_the_next_run_resumes(server, cache, monkeypatch, caplog):
    server.faults = ["drop", 503, 503, "silent"]
    with monkeypatch.context() as patch:
        patch.setattr(download, "_TIMEOUT", 0.5)
        with pytest.raises(UserError, match="timed out"):
            Corpus.load(NAME)
    assert names(cache) == ["val.en.gz.partial"]
    assert f"kept in {cache / 'val.en.gz.partial'}" in caplog.text
    whole = sum(path.stat().st_size for path in server.directory.iterdir())
    assert sources.disk_needed([NAME, NAME]) == whole - 10
    assert list(Corpus.load(NAME)) == PAIRS and starts(server)[-1] == 10
    assert names(cache) == ["val.de.gz", "val.en.gz"] and sources.disk_needed([NAME]) == 0


def test_a_server_that_cannot_resume(server, cache):
    server.resumes, server.faults = False, ["drop"] * 4
    with pytest.raises(UserError, match="closed early"):
        Corpus.load(NAME)
    assert list(Corpus.load(NAME)) == PAIRS


def test_ctrl_c_ends_a_stall_at_once_and_names_what_is_kept(server, cache, caplog):
    server.faults = ["ctrl-c"]
    with pytest.raises(KeyboardInterrupt):
        Corpus.load(NAME)
    assert len(server.requests) == 1
    assert f"10 bytes are kept in {cache / 'val.en.gz.partial'}" in caplog.text
    assert names(cache) == ["val.en.gz.partial"]


def test_too_little_space_is_found_before_the_first_request(server, cache, monkeypatch):
    needed = sources.disk_needed([NAME])
    assert not cache.parent.exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=needed - 1))
    with pytest.raises(UserError, match=f"needs about {needed} bytes.*TF_TRANSFORMER_CACHE"):
        Corpus.load(NAME)
    assert not server.requests


def test_a_disk_that_fills_up_is_not_tried_again(cache):
    full = OSError(errno.ENOSPC, "No space left on device")
    with (
        mock.patch.object(download, "_receive", side_effect=full) as receive,
        pytest.raises(UserError, match="No space left"),
    ):
        Corpus.load(NAME)
    assert receive.call_count == 1


def test_workers_that_start_together_download_once(server, cache):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda name: list(Corpus.load(name)), [NAME] * 3)) == [PAIRS] * 3
    assert len(server.requests) == 2


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_the_published_sizes(real_data, split):
    paths = multi30k.paths(split, ("en", "de"))
    assert all(path.stat().st_size == multi30k.SIZES[path.name] for path in paths)
    text = sum(len(gzip.decompress(path.read_bytes())) for path in paths)
    assert sources.text_bytes([f"multi30k:{split}"]) == pytest.approx(text, rel=0.01)
