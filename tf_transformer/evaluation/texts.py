"""Files of hypotheses and references: their text without its markup, lined up by sentence."""

import contextlib
import itertools
import logging
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from tf_transformer.corpus import Corpus, ReadingConfig, sources, wmt
from tf_transformer.corpus.reader import TextFile
from tf_transformer.errors import UserError
from tf_transformer.text import languages
from tf_transformer.text.lines import clean, read_lines

logger = logging.getLogger(__name__)

System = tuple[str, list[str]]  # A name, and a translation of each sentence.


class Texts(NamedTuple):
    systems: list[System]
    reference_sets: list[list[str]]
    target_lang: str | None
    sources: Sequence[str] = ()


class Version(NamedTuple):
    """One system's or translator's text. A line is None where WMT's XML has nothing to score."""

    name: str
    lines: Sequence[str | None]
    language: str | None = None
    places: Sequence[str | None] = ()  # Each line's document and number, if the format has them.


def read(stream: IO[bytes], name: str, role: str, reading: ReadingConfig) -> list[Version]:
    """The versions in a file: WMT's XML may hold several for the `role`, "hyp" or "ref".

    Of a file that holds both sides, this is the target side.
    """
    with contextlib.ExitStack() as stack:
        path = Path(name)
        if getattr(stream, "name", None) != name or not path.is_file():
            # A format is recognised before it is read, and a pipe can be read only once.
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "input"
            with path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        file = TextFile(path, reading, name)
        if sources.form(file) == "dataset":
            return _from_xml(file, role, reading.target_lang)
        if sources.form(file) == "sgml":
            segments = list(wmt.sgml_segments(file))
            lines, places = [clean(one.text) for one in segments], [one.place for one in segments]
            return [Version(name, lines, languages.of_file(name), places)]
        if sources.holds_both_sides(file):
            logger.info(f"{name} holds both sides, and its target side is scored.")
            corpus = Corpus([sources.open_file(file, reading)])
            return [Version(name, [target for _, target in corpus])]
        lines = list(read_lines(path, encoding=reading.encoding, name=name))
        return [Version(name, lines, languages.of_file(name))]


def _from_xml(file: TextFile, role: str, target_lang: str | None) -> list[Version]:
    segments = list(wmt.xml_segments(file))
    everyone = dict.fromkeys(author for segment in segments for author in segment.texts)
    translations = [one for one in everyone if one.role != "src"]
    fitting = [
        one
        for one in translations
        if languages.closeness(target_lang or one.language, one.language)
    ]
    # A translator's text may be scored as a system's, and a system's serve as the reference.
    authors = [one for one in fitting if one.role == role] or fitting
    if len({one.language for one in authors}) != 1:
        has = ", ".join(dict.fromkeys(one.language for one in translations))
        raise UserError(
            f"{file.name} has translations into {has}; choose with --target_lang."
            if translations
            else f"{file.name} holds no <ref> or <hyp>; give a file that holds translations."
        )
    return [
        Version(
            f"{file.name}:{one.name}" if authors[1:] else file.name,
            [_line(segment, one) for segment in segments],
            one.language or None,
            [segment.place for segment in segments],
        )
        for one in authors
    ]


def _line(segment: wmt.Versions, author: wmt.Author) -> str | None:
    is_scored = author in segment.texts and not segment.in_test_suite
    return clean(segment.texts[author]) if is_scored else None


def line_up(systems: list[Version], references: list[Version], target_lang: str | None) -> Texts:
    """Leaves out the segments that have no reference, and checks that the others match up."""
    rows = itertools.zip_longest(*(one.lines for one in references), fillvalue="")
    has_reference = [any(line is not None for line in row) for row in rows]
    if left_out := has_reference.count(False):
        logger.info(f"{left_out:,} segments are left out: test suites, or without a reference.")
        systems = [_select(one, has_reference) for one in systems]
        references = [_select(one, has_reference) for one in references]
    versions = systems + references
    # Blank lines at the end count only as far as another file has text there. A blank last
    # hypothesis is a translation, and must not shorten the test set.
    count, longest = max((_length(one), one.name) for one in references)
    if not count:
        raise UserError(f"{longest} holds no text, so there is nothing to score against.")
    if len({len(one.lines) for one in versions}) == 1:
        count = max(map(_length, versions))
    marked = next((one for one in references if one.places), references[0])
    for one in versions:
        if not _length(one) <= count <= len(one.lines):
            raise UserError(
                f"{one.name} has {_length(one)} lines but {longest} has {count}. Each hypothesis "
                "needs its reference on the same line; look for one that is missing or broken "
                "in two."
            )
        for place, expected in zip(one.places, marked.places, strict=False):
            if place != expected:
                raise UserError(
                    f"{one.name} has {place} where {marked.name} has {expected}. {wmt.SAME_ORDER}"
                )
    return Texts(
        [(one.name, [line or "" for line in one.lines[:count]]) for one in systems],
        [[line or "" for line in one.lines[:count]] for one in references],
        target_lang or references[0].language,
    )


def _select(version: Version, keep: list[bool]) -> Version:
    """The lines to `keep`. A version of another length may have only those already."""
    if not _length(version) <= len(keep) <= len(version.lines):
        return version
    lines, places = (list(itertools.compress(one, keep)) for one in (version.lines, version.places))
    return version._replace(lines=lines, places=places)


def _length(version: Version) -> int:
    """The number of the last line that is not blank."""
    return max((number for number, line in enumerate(version.lines, 1) if line != ""), default=0)
