"""Corpora that are asked for by name: `demo`, `multi30k`, `wmt14`, `cmudict` and any of TFDS."""

from tf_transformer.corpus import aligned, demo, multi30k, pronunciations, tfds
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import Reader, TextFile, of_pairs
from tf_transformer.errors import UserError
from tf_transformer.text import languages

NAMES = ("demo", "multi30k", "wmt14", "cmudict")
SPLITS = ("train", "validation", "test")

_WMT14 = "wmt14_translate/de-en"
# Of both sides together. WMT14's are the sizes on its dataset card at Hugging Face.
_TEXT_BYTES = {
    "demo": {"train": 1_787_000, "validation": 26_000, "test": 27_000},
    "multi30k": {"train": 3_912_000, "validation": 139_000, "test": 133_000},
    "wmt14": {"train": 1_358_407_000, "validation": 736_000, "test": 777_000},
    "cmudict": {"train": 3_887_000, "validation": 33_000, "test": 163_000, "small": 164_000},
}


def is_name(data: str) -> bool:
    return data.partition(":")[0] in NAMES or data.startswith("tfds:")


def open_named(data: str, reading: ReadingConfig) -> Reader:
    name, dataset, split = _parse(data)
    if name == "tfds":
        return tfds.reader(data, dataset, split, reading)
    if name == "cmudict":
        return of_pairs(pronunciations.splits()[split], data, (None, None))
    direction = _direction(name, reading)
    if name == "demo":
        pairs = demo.splits()[split]
        pairs = pairs if direction == ("en", "de") else [(de, en) for en, de in pairs]
        return of_pairs(pairs, f"{data} (synthetic)", direction)
    if name == "wmt14":
        wanted = ReadingConfig(source_lang=direction[0], target_lang=direction[1])
        return tfds.reader(data, dataset, split, wanted)
    files = [TextFile(path, ReadingConfig()) for path in multi30k.paths(split, direction)]
    return aligned.reader(files, reading)._replace(name=data)


def disk_needed(data: str) -> dict[str, int]:
    """The bytes that `open_named` would still write, by path."""
    name, dataset, split = _parse(data)
    if name in ("tfds", "wmt14"):
        return tfds.disk_needed(dataset)
    return multi30k.disk_needed(split) if name == "multi30k" else {}


def text_bytes(data: str) -> int:
    name, dataset, split = _parse(data)
    published = _TEXT_BYTES.get("wmt14" if dataset == _WMT14 else name, {})
    return published.get(split) or tfds.text_bytes(dataset, split)


def _parse(data: str) -> tuple[str, str, str]:
    """The name, the dataset of TFDS if it is one, and the split."""
    name, _, split = data.partition(":")
    if name == "tfds":
        dataset, _, split = split.partition(":")
        return name, dataset, split or "train"
    split = split or "train"
    if split not in (splits := (*SPLITS, "small") if name == "cmudict" else SPLITS):
        raise UserError(f"{name} has no split {split!r}; it has {', '.join(splits)}.")
    return name, _WMT14 if name == "wmt14" else "", split


def _direction(name: str, reading: ReadingConfig) -> tuple[str, str]:
    for direction in ("en", "de"), ("de", "en"):
        if languages.fit(reading.languages, direction):
            return direction
    raise UserError(
        f"{name} is English and German; give --source_lang=en --target_lang=de, or the reverse."
    )
