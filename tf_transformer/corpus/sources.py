"""From a DATA string to the reader for it, and to its size."""

import difflib
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tf_transformer.corpus import download, languages, named, sgml, tmx
from tf_transformer.corpus.aligned import AlignedReader
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.json_lines import JsonLinesReader
from tf_transformer.corpus.reader import Reader, TextFile
from tf_transformer.corpus.tables import TableReader
from tf_transformer.errors import UserError
from tf_transformer.text import compression

logger = logging.getLogger(__name__)

FORMS = (
    "Data is SOURCE_FILE,TARGET_FILE, one file that holds both sides, or a name: "
    f"{', '.join(named.NAMES)} or tfds:NAME/CONFIG:SPLIT."
)

_JSON_START = re.compile(r'\{\s*"[^"]*"\s*:|\[\s*\{\s*"')
_BOTH_SIDES = (".tsv", ".csv", ".jsonl", ".ndjson", ".tmx")


def open_data(data: str, reading: ReadingConfig) -> Reader:
    if _is_named(data):
        return named.open_named(data, reading)
    files = [TextFile(path, reading) for path in _paths(data)]
    return _open_one(files[0], reading) if len(files) == 1 else _open_two(files, reading)


def disk_needed(names: Sequence[str]) -> int:
    """About the bytes that loading `names` would still write: downloaded, unpacked and prepared.

    It creates nothing and uses no network, so a dataset in a bucket counts as not prepared.
    """
    by_path: dict[str, int] = {}
    for data in filter(_is_named, names):
        by_path |= named.disk_needed(data)
    return sum(by_path.values())


def text_bytes(names: Sequence[str]) -> int:
    """About how many bytes of text `names` hold, both sides together, without loading them."""
    return sum(
        named.text_bytes(data) if _is_named(data) else sum(map(_unpacked_size, _paths(data)))
        for data in names
    )


def _is_named(data: str) -> bool:
    return named.is_name(data) and not _path(data).is_file()


def _unpacked_size(path: Path) -> int:
    packed = path.suffix.lower() in compression.SUFFIXES
    return path.stat().st_size * (download.COMPRESSION_RATIO if packed else 1)


def _open_one(file: TextFile, reading: ReadingConfig) -> Reader:
    start = file.start()
    if not start:
        raise UserError(f"{file.name} is empty; give a file that holds sentence pairs.")
    if file.suffix in (".tsv", ".csv"):  # Their first sentence may look like markup.
        return TableReader(file, reading)
    if sgml.is_sgml(file):
        raise UserError(
            f"{file.name} is SGML, which holds one language. Give the source's file and the "
            "reference's as SOURCE_FILE,TARGET_FILE."
        )
    if tmx.is_xml(file):
        return tmx.TmxReader(file, reading)
    if file.suffix in (".jsonl", ".ndjson", ".json") or _JSON_START.match(start):
        return JsonLinesReader(file, reading)
    return TableReader(file, reading)


def _open_two(files: list[TextFile], reading: ReadingConfig) -> Reader:
    source, target = files
    if any(file.suffix in _BOTH_SIDES and _holds_both_sides(file) for file in files):
        raise UserError(
            f"{source.name},{target.name} would pair the lines of one file with those of the "
            "other, but these hold both sides. Give each with a flag of its own."
        )
    endings = [languages.known(file.suffix[1:]) for file in files]
    wanted = [one and languages.base(one) for one in (reading.source_lang, reading.target_lang)]
    if (
        all(endings)
        and endings[0] != endings[1]
        and (wanted[0] == endings[1] or wanted[1] == endings[0])
    ):
        logger.warning(
            f"{source.name} is read as the source and {target.name} as the target, although "
            "--source_lang and --target_lang suggest the reverse. Swap the files if that is wrong."
        )
    if any(map(sgml.is_sgml, files)):
        return sgml.SgmlReader(source, target)
    return AlignedReader(source, target)


def _holds_both_sides(file: TextFile) -> bool:
    """A spreadsheet's single column, saved as .tsv or .csv, does not."""
    start = file.start()
    if file.suffix == ".csv":
        return re.search(r"[^\d\s][,;][^\d\s]", start.partition("\n")[0]) is not None
    return file.suffix != ".tsv" or "\t" in start.rstrip()


def _paths(data: str) -> list[Path]:
    """One path or two. A path may hold commas itself, so every way to cut `data` is tried."""
    cuts = [
        [_path(data[: comma.start()]), _path(data[comma.end() :])]
        for comma in re.finditer(", *", data)
    ]
    whole = [_path(data)]
    found = [whole] if _exists(whole[0]) else [cut for cut in cuts if all(map(_exists, cut))]
    if len(found) > 1:
        ways = " or ".join(f"{source} and {target}" for source, target in found)
        raise UserError(f"{data} could mean {ways}. Rename the files to have no commas.")
    if not found:
        if len(cuts) > 1 and all(_exists(_path(part)) for part in data.split(",")):
            raise UserError(f"{data} names more than two files. Give each corpus its own flag.")
        likeliest = max(cuts or [whole], key=lambda cut: sum(map(_exists, cut)))
        raise _missing(next(path for path in likeliest if not _exists(path)), data)
    for path in found[0]:
        if path.is_dir():
            raise UserError(f"{path} is a directory. {FORMS}")
        if not path.is_file():
            raise UserError(
                f"{path} is a pipe or a device, but a corpus is read more than once. "
                "Save it to a file."
            )
    return found[0]


def _path(text: str) -> Path:
    # The shell expands no ~ after "=" or ",". `Path.expanduser` would raise for an unknown user.
    return Path(os.path.expanduser(text))  # noqa: PTH111


def _exists(path: Path) -> bool:
    return path != Path() and os.path.exists(path)  # noqa: PTH110  Never raises.


def _missing(path: Path, data: str) -> UserError:
    if path == Path():
        return UserError(f'"{data}" lacks the name of a file. {FORMS}')
    close = difflib.get_close_matches(data.partition(":")[0].lower(), named.NAMES, 1, 0.75)
    return UserError(f"{path} does not exist. {f'Did you mean {close[0]}?' if close else FORMS}")
