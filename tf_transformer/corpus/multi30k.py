"""Multi30k's files: found in the data directory or the cache, or downloaded."""

from collections.abc import Sequence
from pathlib import Path

from tf_transformer import files
from tf_transformer.corpus import download

URL = (
    "https://raw.githubusercontent.com/multi30k/dataset/"
    "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw"
)
SHA256 = {
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
}
SIZES = dict(zip(SHA256, (568_929, 637_044, 21_650, 24_681, 21_077, 22_890), strict=True))
_STEMS = {"train": "train", "validation": "val", "test": "test_2016_flickr"}


def paths(split: str, languages: Sequence[str]) -> list[Path]:
    """The checked file of each language."""
    downloads = _downloads(split, languages)
    for one in downloads:
        if own := _own_copy(one):
            one.check(own)
            one.partial.unlink(missing_ok=True)
    to_cache = [one for one in downloads if not _own_copy(one)]
    if any(one.partial.exists() or not one.is_intact(one.path) for one in to_cache):
        with download.lock(cache := files.cache_directory()):
            needed = sum(disk_needed(split).values())
            download.check_space(cache, needed, "multi30k", "TF_TRANSFORMER_CACHE")
            download.fetch(to_cache, "multi30k/ under the directory in TF_TRANSFORMER_DATA")
    return [_own_copy(one) or one.path for one in downloads]


def disk_needed(split: str) -> dict[str, int]:
    """The bytes that `paths` would still write, by path."""
    downloads = _downloads(split, ("en", "de"))
    return {str(one.path): one.bytes_missing() for one in downloads if not _own_copy(one)}


def _downloads(split: str, languages: Sequence[str]) -> list[download.Download]:
    names = [f"{_STEMS[split]}.{language}.gz" for language in languages]
    cache = files.cache_directory() / "multi30k"
    return [
        download.Download(f"{URL}/{one}", SIZES[one], SHA256[one], cache / one) for one in names
    ]


def _own_copy(file: download.Download) -> Path | None:
    directory = download.data_directory()
    path = directory and directory / "multi30k" / file.path.name
    return path if path and path.is_file() else None
