"""A document on disk: its format, its encoding, and its way through a `Job`."""

import contextlib
import io
import logging
import re
from collections.abc import Callable
from pathlib import Path

from tf_transformer.application.documents.document import FORMATS, Document
from tf_transformer.application.translation.job import Job
from tf_transformer.errors import UserError
from tf_transformer.files import PathLike
from tf_transformer.stored.model_directory import Languages
from tf_transformer.text import encodings

# Given the number of texts, it yields a function to call with the number just translated.
Progress = Callable[[int], contextlib.AbstractContextManager[Callable[[int], None]]]

_TEXTS_AT_ONCE = 1024
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")  # By a byte-order mark.
_XML = r"""\A<\?xml[^>]*encoding\s*=\s*["']"""
# What comes before the name of its encoding, in the formats that can state one.
_DECLARATIONS = {
    "po": r'"Content-Type:[^"]*charset=',
    "xliff": _XML,
    "html": rf"""{_XML}|<meta\s[^<>]*charset\s*=\s*["']?""",
}

_logger = logging.getLogger(__name__)


def format_of(path: PathLike) -> str | None:
    """The name of the format that the file's suffix stands for, if it is a document's."""
    found = FORMATS.get(Path(path).suffix.lower())
    return found and found.name


class DocumentFile:
    """A file, read and decoded. `encoding` is for one that neither is UTF-8 nor states its own."""

    def __init__(self, path: PathLike, encoding: str | None = None) -> None:
        self._name, self._suffix = str(path), Path(path).suffix.lower()
        if not format_of(path):
            raise UserError(
                f"The format of {path} is not known. A document's name ends in one of "
                f"{', '.join(FORMATS)}; rename it, or translate it line by line."
            )
        data = b"".join(encodings.read_bytes(path, self._name))
        self._marked = next((one for one in _MARKED if data.startswith("\ufeff".encode(one))), None)
        found = self._declaration(data.decode("latin-1"))
        declared = found and encodings.declared(found[1])
        self._encoding = declared and found and found[1]
        self._source = "".join(
            encodings.read_text(io.BytesIO(data), self._name, encoding or declared)
        )

    def translate(
        self, job: Job, languages: Languages, progress: Progress | None = None
    ) -> tuple[bytes, list[str]]:
        """The translated file and its warnings, which are also logged."""
        document = Document(self._source, self._suffix, languages, self._name)
        lines, translations = [text.line for text in document.texts], []
        with progress(len(lines)) if progress else contextlib.nullcontext(int) as advance:
            for start in range(0, len(lines), _TEXTS_AT_ONCE):
                found = job.translate(lines[start : start + _TEXTS_AT_ONCE])
                translations += [hypotheses[0] for hypotheses in found]
                advance(len(found))
        text, warnings = document.write(translations)
        for warning in warnings:
            _logger.warning("%s, %s", self._name, warning)
        if not lines:
            _logger.info("%s has nothing left to translate.", self._name)
        return self._encoded(text), warnings

    def _declaration(self, text: str) -> re.Match[str] | None:
        before = _DECLARATIONS.get(FORMATS[self._suffix].module)
        return re.search(rf"(?:{before})([\w-]+)", text, re.I) if before else None

    def _encoded(self, text: str) -> bytes:
        """In the encoding that the file marked or declared, if that can be, and else in UTF-8."""
        if self._marked:
            return f"\ufeff{text}".encode(self._marked, "backslashreplace")
        with contextlib.suppress(UnicodeError):
            if self._encoding:
                return text.encode(self._encoding)
        if found := self._declaration(text):
            text = f"{text[: found.start(1)]}UTF-8{text[found.end(1) :]}"
        # Only a JSON string can hold half an emoji, and there it is written with a backslash.
        return text.encode("utf-8", "backslashreplace")
