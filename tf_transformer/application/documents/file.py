"""A document on disk: its format, its encoding, and its way through a `Job`."""

import contextlib
import io
import itertools
import logging
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tf_transformer.application.documents.document import FORMATS, Document, Format
from tf_transformer.application.documents.rewriting import Earlier, Outcome
from tf_transformer.application.progress import progress
from tf_transformer.application.translation.job import Job, Translation
from tf_transformer.errors import UserError
from tf_transformer.files import PathLike
from tf_transformer.stored.model_directory import Languages
from tf_transformer.text import encodings, languages

_TEXTS_SORTED_TOGETHER = 1024
# The work is done in steps. More of them lose less at Ctrl-C, but small batches are slow.
_STEPS = 8
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 8, 128
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")  # By a byte-order mark.
_XML = r"""\A<\?xml[^>]*encoding\s*=\s*["']"""
# What comes before the name of its encoding, in the formats that can state one.
_DECLARATIONS = {
    "po": r'"Content-Type:[^"]*charset=',
    "xliff": _XML,
    "html": rf"""{_XML}|<meta\s[^<>]*charset\s*=\s*["']?""",
}

_START_OF_A_PAGE = (r"<head\b[^<>]*>", r"<html\b[^<>]*>", r"<!doctype[^<>]*>", r"(?=<body\b)")

_logger = logging.getLogger(__name__)


def format_of(path: PathLike) -> Format | None:
    """The format that the file's suffix stands for, if it is a document's."""
    return FORMATS.get(Path(path).suffix.lower())


class DocumentFile:
    """A file to translate, and the `output` that it brings up to date unless told to `overwrite`.

    `encoding` is for an input that neither is UTF-8 nor states its own.
    """

    def __init__(
        self, path: PathLike, encoding: str | None, output: PathLike | None, overwrite: bool
    ) -> None:
        if not (found := format_of(path)):
            raise UserError(
                f"The format of {path} is not known. A document's name ends in one of "
                f"{', '.join(FORMATS)}; rename it, or translate it line by line."
            )
        self._format, self._suffix = found, Path(path).suffix.lower()
        self._input, self._earlier = _Text(path, found, encoding), None
        self._output = Path(output) if output and not overwrite else None
        if found.has_entries and self._output and self._output_bytes():
            try:
                self._earlier = _Text(self._output, found)
            except UserError as error:
                raise UserError(f"{error} To replace this file, give --overwrite.") from None

    def translate(
        self, job: Job, direction: Languages, opened: contextlib.AbstractContextManager[BinaryIO]
    ) -> list[str]:
        """Writes the translation to the stream that `opened` yields, and returns the warnings.

        If anything stops the work, the finished entries are written before that is raised again.
        """
        name, old = self._input.name, self._earlier
        earlier = Earlier(old.name, old.text) if old and old.text.strip() else None
        document = Document(self._input.text, self._suffix, direction, name, earlier)
        doubts = _language_of_kept(document.kept, direction) if earlier else []
        lines, stop = [text.line for text in document.texts], None
        answers: dict[str, Translation] = {}
        with opened as stream:
            try:
                for answer in _translations(job, lines):
                    answers.update(answer)
            except BaseException as error:
                if not (answers and self._format.has_entries):
                    raise
                stop = error
            text, warnings = document.write(list(map(answers.get, lines)))
            data = (old if old and earlier else self._input).encoded(text, self._suffix)
            is_merged = old and not doubts and not document.outcomes[Outcome.REPLACED]
            self._back_up_unless([b"", data, old.data if old and is_merged else b""])
            stream.write(data)
        for warning in (warnings := doubts + warnings):
            _logger.warning("%s, %s", name, warning)
        _summarise(name, document.outcomes)
        if stop:
            _logger.warning("The work was stopped, and the finished entries were written.")
            raise stop
        return warnings

    def _output_bytes(self) -> bytes:
        return self._output.read_bytes() if self._output and self._output.is_file() else b""

    def _back_up_unless(self, expendable: list[bytes]) -> None:
        """Reads the output again, since somebody may have saved it in the meantime."""
        if self._output and self._output_bytes() not in expendable:
            names = (Path(f"{self._output}.~{number}~") for number in itertools.count(1))
            shutil.copy2(self._output, copy := next(one for one in names if not one.exists()))
            _logger.info("%s is replaced, and what it held is saved as %s.", self._output, copy)


def _translations(job: Job, lines: list[str]) -> Iterator[dict[str, Translation]]:
    """A few lines at a time, for the bar and for Ctrl-C. Those of like length go together."""
    distinct = enumerate(dict.fromkeys(lines))
    ranked = sorted((index // _TEXTS_SORTED_TOGETHER, len(line), line) for index, line in distinct)
    size = min(max(len(ranked) // _STEPS, _FEWEST_AT_ONCE), _MOST_AT_ONCE)
    with progress(len(ranked) if sys.stderr.isatty() else None, "texts") as advance:
        for start in range(0, len(ranked), size):
            some = [line for *_, line in ranked[start : start + size]]
            yield {line: found[0] for line, found in zip(some, job.translate(some), strict=True)}
            advance(len(some))


def _language_of_kept(kept: list[str], direction: Languages) -> list[str]:
    """A warning if they are in a third language. JSON does not name its own, and PO need not."""
    text = " ".join(kept).lower()
    is_neither = all(one and languages.rules_out(text, one) for one in direction)
    if is_neither and (found := languages.identify(text)):
        return [f"output: its translations seem to be in {found}, not in {direction.target}."]
    return []


def _summarise(name: str, outcomes: dict[Outcome, list[str]]) -> None:
    """Says nothing if every text was translated. It names a few of those that need a look."""
    parts = []
    for outcome, places in outcomes.items():
        if places or outcome is Outcome.TRANSLATED:
            examples = "; ".join(places[:3] + ["..."] * (len(places) > 3))
            needs_a_look = outcome in (Outcome.SAME, Outcome.REPLACED, Outcome.NOT_PROSE)
            parts.append(f"{len(places):,} {outcome.value}" + f" ({examples})" * needs_a_look)
    if len(parts) > 1 or not outcomes[Outcome.TRANSLATED]:
        _logger.info("%s: %s.", name, ", ".join(parts))


class _Text:
    """A file, read and decoded."""

    def __init__(self, path: PathLike, format: Format, encoding: str | None = None) -> None:
        self.name, self._module = str(path), format.module
        self.data = data = b"".join(encodings.read_bytes(path, self.name))
        self._marked = next((one for one in _MARKED if data.startswith("\ufeff".encode(one))), None)
        found = self._declaration(data.decode("latin-1"))
        declared = found and encodings.declared(found[1])
        self._encoding = declared and found and found[1]
        self.text = "".join(encodings.read_text(io.BytesIO(data), self.name, encoding or declared))

    def encoded(self, text: str, suffix: str) -> bytes:
        """In the encoding that the file marked or declared, if that can be, and else in UTF-8."""
        if self._marked:
            return f"\ufeff{text}".encode(self._marked, "backslashreplace")
        with contextlib.suppress(UnicodeError):
            if self._encoding:
                return text.encode(self._encoding)
        if found := self._declaration(text):
            text = f"{text[: found.start(1)]}UTF-8{text[found.end(1) :]}"
        elif suffix in (".html", ".htm") and not text.isascii():  # Browsers assume Windows-1252.
            # A fragment has no such place, and takes the encoding of the page that includes it.
            places = (re.search(place, text, re.I) for place in _START_OF_A_PAGE)
            if found := next(filter(None, places), None):
                text = f'{text[: found.end()]}<meta charset="utf-8">{text[found.end() :]}'
        # Only a JSON string can hold half an emoji, and there it is written with a backslash.
        return text.encode("utf-8", "backslashreplace")

    def _declaration(self, text: str) -> re.Match[str] | None:
        before = _DECLARATIONS.get(self._module)
        return re.search(rf"(?:{before})([\w-]+)", text, re.I) if before else None
