"""WMT14 as the real TFDS builder makes it, from stand-in archives and with no network.

    environment = wmt_stand_in.prepare(tmp_path, train, validation, test)

Under `environment`, in this process or another, `wmt14` is those English-German pairs.
"""

import contextlib
import hashlib
import io
import socket
import tarfile
from pathlib import Path
from unittest import mock

from tf_transformer.corpus import Corpus

_TRAINING = {
    "training-parallel-europarl-v7.tgz": "training/europarl-v7.de-en",
    "training-parallel-commoncrawl.tgz": "commoncrawl.de-en",
    "training-parallel-nc-v9.tgz": "training/news-commentary-v9.de-en",
}


def prepare(directory, train, validation, test) -> dict[str, str]:
    """Runs the builder on (English, German) pairs. Returns the variables that lead to them."""
    environment = {"TFDS_DATA_DIR": str(directory), "TF_TRANSFORMER_DATA": ""}
    with archives(directory, train, validation, test), mock.patch.dict("os.environ", environment):
        Corpus.load("wmt14")
    return environment


@contextlib.contextmanager
def archives(directory, train, validation, test):
    """Within the block, TFDS takes archives of these pairs in `directory` for the real ones."""
    with offline(), _pinned(Path(directory, "downloads", "manual"), train, validation, test):
        yield


@contextlib.contextmanager
def served(directory, address, train, validation, test):
    """Within the block, the builder wants archives of these pairs from `address`.

    They are written to `directory`, for the caller to serve on loopback.
    """
    import tensorflow_datasets as tfds
    from tensorflow_datasets.translate import wmt

    def moved(url):
        return f"{address}/{url.rpartition('/')[2]}"

    get_url = wmt.SubDataset.get_url
    with _pinned(directory, train, validation, test):
        infos = tfds.builder_cls("wmt14_translate").url_infos
        with (
            mock.patch.dict(infos, {moved(url): info for url, info in infos.items()}),
            mock.patch.object(wmt.SubDataset, "get_url", lambda *a: [*map(moved, get_url(*a))]),
        ):
            yield


@contextlib.contextmanager
def _pinned(manual, train, validation, test):
    """Writes the archives, and gives the builder their checksums."""
    import tensorflow_datasets as tfds

    manual.mkdir(parents=True, exist_ok=True)
    train = list(train)
    for part, (archive, stem) in enumerate(_TRAINING.items()):
        _write(manual / archive, _plain(stem, train[part :: len(_TRAINING)]))
    english, german = zip(*test, strict=True)
    sgml = {
        "dev/newstest2014-deen-ref.en.sgm": _sgml(english),
        "dev/newstest2014-deen-src.de.sgm": _sgml(german),
    }
    _write(manual / "dev.tgz", _plain("dev/newstest2013", list(validation)) | sgml)

    infos = tfds.builder_cls("wmt14_translate").url_infos
    checksums = {
        url: _checksum(manual / info.filename)
        for url, info in infos.items()
        if (manual / info.filename).exists()
    }
    with mock.patch.dict(infos, checksums):
        yield


@contextlib.contextmanager
def offline():
    """Fails whatever would leave this machine, before it does."""
    from tensorflow_datasets.core.utils import gcs_utils

    refuse = {"side_effect": AssertionError("TFDS reached for the network.")}
    with (
        mock.patch.object(socket, "getaddrinfo", **refuse),
        mock.patch.object(socket.socket, "connect", **refuse),
        mock.patch.object(
            gcs_utils, "exists", **refuse
        ),  # Its client does not use Python's sockets.
    ):
        yield


def _plain(stem, pairs):
    return {
        f"{stem}.{language}": "".join(f"{pair[side]}\n" for pair in pairs)
        for side, language in enumerate(("en", "de"))
    }


def _sgml(sentences):
    segments = "".join(f'<seg id="{n}">{text}</seg>\n' for n, text in enumerate(sentences, 1))
    return f'<refset>\n<doc docid="1">\n{segments}</doc>\n</refset>\n'


def _write(path, members):
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, text in members.items():
            member, content = tarfile.TarInfo(name), text.encode()
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def _checksum(path):
    from tensorflow_datasets.core.download import checksums

    content = path.read_bytes()
    return checksums.UrlInfo(len(content), hashlib.sha256(content).hexdigest(), path.name)
