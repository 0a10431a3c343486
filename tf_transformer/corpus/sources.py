"""From a DATA string to the reader for it, and to its size."""

import difflib
import functools
import itertools
import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from tf_transformer.corpus import (
    aligned,
    columns,
    delimited,
    download,
    markup,
    memories,
    named,
    records,
    units,
    wmt,
    workbooks,
)
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import Reader, Side, TextFile
from tf_transformer.errors import UserError
from tf_transformer.text import languages
from tf_transformer.text.encodings import COMPRESSED

FORMS = (
    "Data is SOURCE_FILE,TARGET_FILE, one file that holds both sides, or a name: "
    f"{', '.join(named.NAMES)} or tfds:NAME/CONFIG:SPLIT."
)

BINARY = (".zip", ".parquet", ".xlsx", ".xlsm", ".xls", ".ods")

_JSON = (".jsonl", ".ndjson", ".json")
_JSON_START = re.compile(r'\{\s*"[^"]*"\s*:|\[\s*\{\s*"')
_PO_START = re.compile(r'(?:#.*+\s*+)*+msg(?:id|ctxt)\s+"')
_UNITS = {
    "tmx": memories.tmx_units,
    "xliff": memories.xliff_units,
    "po": memories.po_units,
    "dataset": wmt.xml_units,
}
_RECORDS = {"json": records.json_records, ".parquet": records.parquet_records}
_NO_PAIRS = {
    "empty": "empty; give a file that holds sentence pairs",
    "sgml": "SGML, which holds one language. Give SOURCE_FILE,TARGET_FILE",
    "xml": "XML, but not TMX, XLIFF or WMT's; export it as one of those",
}
# In a zip file: directories, hidden files, and what is written about the corpus.
_BESIDE_THE_DATA = re.compile(
    r"/$|(?:^|/)(?:\.[^./]|__MACOSX|(?:_|readme|licen[sc]e|info\b|thumbs\.db|desktop\.ini)[^/]*$)",
    re.I,
)


def open_data(data: str, reading: ReadingConfig) -> Reader:
    if _is_named(data):
        return named.open_named(data, reading)
    files = [TextFile(path, reading) for path in _paths(data)]
    # One side's text may well be JSON, if its name does not say so.
    candidates = (file for file in files if file.suffix in _JSON or form(file) != "json")
    if files[1:] and any(map(holds_both_sides, candidates)):
        cause = (
            "would pair the lines of one file with those of the other, but these hold both sides"
        )
        raise UserError(f"{data} {cause}. Give each with a flag of its own.")
    found = aligned.reader(files, reading) if files[1:] else open_file(files[0], reading)
    sides = zip(found.sides, reading.languages, strict=True)
    return found._replace(sides=[Side(place, own or asked) for (place, own), asked in sides])


def form(file: TextFile) -> str:
    """What a file is: by its ending if that can be trusted, and otherwise by how it begins."""
    if file.suffix in (*BINARY, ".tsv", ".csv"):  # A table's first sentence may look like markup.
        return file.suffix
    if wmt.is_sgml(file):
        return "sgml"
    if file.suffix in (".po", ".pot") or _PO_START.match(file.start):
        return "po"
    is_json = file.suffix in _JSON or _JSON_START.match(file.start)
    return markup.root(file) or ("json" if is_json else "text")


def holds_both_sides(file: TextFile) -> bool:
    """A spreadsheet's single column, saved as .tsv or .csv, does not."""
    if file.suffix == ".csv":
        return re.search(r"[^\d\s][,;][^\d\s]", file.start.partition("\n")[0]) is not None
    if file.suffix == ".tsv":
        return "\t" in file.start.rstrip()
    return form(file) not in ("text", "sgml")


def open_file(file: TextFile, reading: ReadingConfig) -> Reader:
    """The reader for one file that holds both sides."""
    kind = form(file)
    if fault := _NO_PAIRS.get(kind if kind in BINARY or file.start else "empty"):
        raise UserError(f"{file.name} is {fault}.")
    if kind in _UNITS:
        found = functools.partial(_UNITS[kind], file, reading)
        return units.reader(file, reading, found, tmx=kind == "tmx")
    if kind in _RECORDS:
        return records.reader(_RECORDS[kind], file, reading)
    if kind == ".zip":
        return _open_zip(file, reading)
    return (workbooks.reader if kind in BINARY else delimited.reader)(file, reading)


def _open_zip(file: TextFile, reading: ReadingConfig) -> Reader:
    """A zip of one corpus file, or of one for each language, as OPUS's `Books.de-en.de`."""
    try:
        with zipfile.ZipFile(file.path) as archive:
            members = sorted(archive.namelist())
            names = [one for one in members if not _BESIDE_THE_DATA.search(one.replace("\\", "/"))]
            packed = [TextFile(file.path, reading, f"{file.name}/{name}", name) for name in names]
            for name in names:
                archive.open(name).close()  # Fails now if it is encrypted.
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise UserError(f"{file.name} cannot be unpacked ({error}); download it again.") from None
    if len(packed) == 1 and packed[0].suffix != ".zip":
        return open_file(packed[0], reading)
    offered = []
    for place, name in enumerate(names):
        opus = re.fullmatch(r".*\.(\w+)-(\w+)\.(\1|\2)", name)  # Its ".ids" is no language.
        if language := languages.tag(opus[3]) if opus else languages.of_file(name):
            offered.append(columns.Column(place, name, language))
    chosen = columns.choose(offered, reading, file.name) if offered[1:] else ()
    tags = [one.language for one in chosen if one.language]
    if len({tuple(columns.remainder(one.name, tags)) for one in chosen}) != 1:
        raise UserError(
            f"{file.name} holds {columns.listed(members) or 'nothing'}; unpack it and give "
            "SOURCE_FILE,TARGET_FILE. Files are paired only if named alike, as a.en and a.de are."
        )
    found = aligned.reader([packed[one.place] for one in chosen], ReadingConfig())
    return found._replace(name=file.name, sides=[Side(one.name, one.language) for one in chosen])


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
    packed = path.suffix.lower() in (*COMPRESSED, ".zip", ".parquet", ".xlsx")
    return path.stat().st_size * (download.COMPRESSION_RATIO if packed else 1)


def _paths(data: str) -> list[Path]:
    """One path or two. A path may hold commas itself, so every way to cut `data` is tried."""
    cuts = [[_path(data[: c.start()]), _path(data[c.end() :])] for c in re.finditer(", *", data)]
    whole = [_path(data)]
    found = [whole] if _exists(whole[0]) else [cut for cut in cuts if all(map(_exists, cut))]
    if len(found) > 1:
        ways = " or ".join(f"{source} and {target}" for source, target in found)
        raise UserError(f"{data} could mean {ways}. Rename the files to have no commas.")
    if not found:
        if len(cuts) > 1 and all(_exists(_path(part)) for part in data.split(",")):
            raise UserError(f"{data} names more than two files. Give each corpus its own flag.")
        likeliest = max(cuts or [whole], key=lambda cut: sum(map(_exists, cut)))
        if (path := next(path for path in likeliest if not _exists(path))) == Path():
            raise UserError(f'"{data}" lacks the name of a file. {FORMS}')
        close = difflib.get_close_matches(data.partition(":")[0].lower(), named.NAMES, 1, 0.75)
        raise UserError(f"{path} does not exist. {f'Did you mean {close[0]}?' if close else FORMS}")
    for path in itertools.filterfalse(Path.is_file, found[0]):
        pipe = "a pipe or a device, but a corpus is read more than once. Save it to a file."
        raise UserError(f"{path} is {f'a directory. {FORMS}' if path.is_dir() else pipe}")
    return found[0]


def _path(text: str) -> Path:
    # The shell expands no ~ after "=" or ",". `Path.expanduser` would raise for an unknown user.
    return Path(os.path.expanduser(text))  # noqa: PTH111


def _exists(path: Path) -> bool:
    return path != Path() and os.path.exists(path)  # noqa: PTH110  Never raises.
