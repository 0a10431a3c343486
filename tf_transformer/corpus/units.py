"""Data whose every unit names its own languages, as a translation memory's does."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import Reader, Row, Side, TextFile, Unfinished
from tf_transformer.errors import UserError
from tf_transformer.text import languages

_SAMPLE = 1000


class Unit(NamedTuple):
    line: int
    texts: dict[str, str]  # By language.
    source_lang: str | None


Units = Callable[[], Iterator[Unit]]


def reader(
    file: TextFile, reading: ReadingConfig, units: Units, absent: str = Unfinished()
) -> Reader:
    """`absent` is the side of a unit that lacks the language."""
    chosen = _choose(file.name, units(), *reading.languages)
    sides = [Side("", None if one == "und" else languages.tag(one)) for one in chosen]
    return Reader(file.name, functools.partial(_rows, units, chosen, absent), sides, [file.path])


def _rows(units: Units, wanted: tuple[str, str], absent: str) -> Iterator[Row]:
    for line, texts, _ in units():
        source, target = _closest(wanted, tuple(texts))
        yield line, texts.get(source, absent), texts.get(target, absent)


def _choose(
    name: str, units: Iterator[Unit], source: str | None, target: str | None
) -> tuple[str, str]:
    found: dict[str, None] = {}
    declared = None
    for unit in units if source and target else itertools.islice(units, _SAMPLE):
        found |= dict.fromkeys(unit.texts)
        declared = declared or unit.source_lang
        if source and target and all(_closest((source, target), tuple(unit.texts))):
            return source, target
    if not found:
        raise UserError(f"{name} holds no translation units; check the export.")
    tags = list(dict.fromkeys(map(languages.base, found)))
    tags = tags if len(tags) > 1 else list(found)
    if not source and not target:
        first = (tag for one in (declared, "en" * ("de" in tags)) for tag in _fitting(one, tags))
        source = next(first, tags[0])
    others = [tag for tag in tags if tag not in _fitting(source or target, tags)[:1]]
    if not (source and target) and len(tags) == 2 and len(others) == 1:
        return source or others[0], target or others[0]
    raise UserError(
        f"{name} has the languages {', '.join(list(found)[:50])}. Choose two that are translations "
        "of each other with --source_lang and --target_lang."
    )


@functools.lru_cache(1024)
def _closest(wanted: tuple[str, str], present: tuple[str, ...]) -> tuple[str, str]:
    source = [*_fitting(wanted[0], present), ""][0]
    return source, next((tag for tag in _fitting(wanted[1], present) if tag != source), "")


def _fitting(wanted: str | None, tags: Sequence[str]) -> list[str]:
    """The tags of that language, closest first."""
    closeness = {tag: languages.closeness(wanted, tag) for tag in tags if wanted}
    return sorted(filter(closeness.get, tags), key=lambda tag: -closeness[tag])
