"""A document in memory: it gives its texts, and takes their translations back."""

import importlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from tf_transformer.application.documents.rewriting import Answer, Rewriter, Text
from tf_transformer.stored.model_directory import Languages


class Format(NamedTuple):
    """Where a format's function is. Its module is imported when it is first needed."""

    name: str
    module: str
    function: str = "rewrite"


FORMATS = {
    **dict.fromkeys([".po", ".pot"], Format("PO", "po")),
    **dict.fromkeys([".xlf", ".xliff"], Format("XLIFF", "xliff")),
    **dict.fromkeys([".json", ".arb"], Format("JSON", "json")),
    **dict.fromkeys([".html", ".htm", ".xhtml"], Format("HTML", "html")),
    **dict.fromkeys([".md", ".markdown"], Format("Markdown", "markdown")),
    ".srt": Format("SubRip subtitles", "subtitles", "rewrite_srt"),
    ".vtt": Format("WebVTT subtitles", "subtitles", "rewrite_vtt"),
    **dict.fromkeys([".ass", ".ssa"], Format("SubStation subtitles", "subtitles", "rewrite_ass")),
}


class Document:
    """A document of the format that `suffix` names. A damaged one raises `UserError`.

    `languages` are the model's, and `name` is what errors call the document.
    """

    texts: list[Text]

    def __init__(
        self, source: str, suffix: str, languages: Languages, name: str = "The text"
    ) -> None:
        _, module, function = FORMATS[suffix]
        self._rewrite = getattr(importlib.import_module(f"{__package__}.{module}"), function)
        self._languages, self._name = languages, name
        line_ends = set(re.findall(r"\r\n?|\n", source))
        self._line_end = line_ends.pop() if len(line_ends) == 1 else "\n"
        self._source = source.replace(self._line_end, "\n")
        self._rewrite(self._source, rewriter := Rewriter(name, languages, None))
        self.texts = rewriter.texts

    def write(self, translations: Sequence[Answer]) -> tuple[str, list[str]]:
        """The document with one translation for each of `texts`, and the warnings."""
        if len(translations) != len(self.texts):
            raise ValueError(f"There are {len(self.texts)} texts, not {len(translations)}.")
        rewriter = Rewriter(self._name, self._languages, iter(translations))
        text = self._rewrite(self._source, rewriter)
        return text.replace("\n", self._line_end), rewriter.warnings
