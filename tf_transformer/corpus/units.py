"""Data whose every unit names its own languages, as a translation memory's does."""

import functools
from collections.abc import Callable, Iterator

from tf_transformer.corpus import columns
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import Reader, Row, Side, TextFile, Unfinished, Unit
from tf_transformer.errors import UserError
from tf_transformer.text import languages

Units = Callable[[], Iterator[Unit]]


def reader(file: TextFile, reading: ReadingConfig, units: Units, tmx: bool = False) -> Reader:
    """A unit that lacks one of the languages is untranslated, or in TMX has an empty side."""
    chosen = _choose(file.name, units(), reading)
    sides = [Side("", None if one == "und" else languages.tag(one)) for one in chosen]
    rows = functools.partial(_rows, units, chosen, "" if tmx else Unfinished())
    return Reader(file.name, rows, sides, [file.path])


def _rows(units: Units, wanted: tuple[str, str], absent: str) -> Iterator[Row]:
    for line, texts, _ in units():
        source, target = _closest(wanted, tuple(texts))
        yield line, texts.get(source, absent), texts.get(target, absent)


def _choose(name: str, units: Iterator[Unit], reading: ReadingConfig) -> tuple[str, str]:
    """The two languages. Those asked for are sought in the whole file, others in 1,000 units."""
    (source, target), declared = reading.languages, None
    found: dict[str, None] = {}
    for count, unit in enumerate(units, 1):
        found |= dict.fromkeys(unit.texts)
        declared = declared or unit.source_lang
        if source and target and all(_closest((source, target), tuple(found))):
            return source, target
        if count == 1000 and not (source and target):
            break
    if not found:
        raise UserError(f"{name} holds no translation units; check the export.")
    bases = dict.fromkeys(map(languages.base, found))
    tags = found if len(bases) < 2 or (source and target) else bases
    roles = {tag: "source" for tag in tags if declared and languages.closeness(tag, declared)}
    offered = [columns.Column(0, tag, tag, roles.get(tag)) for tag in tags]
    first, second = columns.choose(offered, reading, name)
    return source or first.name, target or second.name


@functools.lru_cache(1024)
def _closest(wanted: tuple[str, str], present: tuple[str, ...]) -> tuple[str, ...]:
    """The tag in `present` that best fits each wanted language, or "" if none does."""
    chosen: tuple[str, ...] = ()
    for language in wanted:
        closeness = functools.partial(languages.closeness, language)
        fitting = [tag for tag in present if closeness(tag) and tag not in chosen]
        chosen += (max(fitting, key=closeness, default=""),)
    return chosen
