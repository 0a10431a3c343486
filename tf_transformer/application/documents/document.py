"""A document in memory: it gives its texts, and takes their translations back."""

import functools
import importlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from tf_transformer.application.documents.rewriting import Earlier, Rewriter, Text
from tf_transformer.application.translation.job import Translation
from tf_transformer.stored.model_directory import Languages


class Format(NamedTuple):
    """Where a format's function is. Its module is imported when it is first needed."""

    name: str
    module: str
    function: str = "rewrite"

    @property
    def has_entries(self) -> bool:
        """Whether its texts have keys, by which a later run finds those that are translated."""
        return self.module in ("po", "xliff", "json")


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

    `languages` are the model's, and `name` is what errors call the document. If there is an
    `earlier` output, the result is that with what it lacks.
    """

    texts: list[Text]

    def __init__(
        self,
        source: str,
        suffix: str,
        languages: Languages,
        name: str = "The text",
        earlier: Earlier | None = None,
    ) -> None:
        _, module, function = FORMATS[suffix]
        self._rewrite = getattr(importlib.import_module(f"{__package__}.{module}"), function)
        self._source, self._line_end = _with_line_feeds(source)
        if earlier:
            text, self._line_end = _with_line_feeds(earlier.text)
            earlier = earlier._replace(text=text)
        self._rewriter = functools.partial(Rewriter, name, languages, earlier=earlier)
        self._rewrite(self._source, rewriter := self._rewriter())
        self.texts, self.outcomes, self.kept = rewriter.texts, rewriter.outcomes, rewriter.kept

    def write(self, translations: Sequence[Translation | None]) -> tuple[str, list[str]]:
        """The document with one translation for each of `texts`, and the warnings.

        None stands for an unfinished one. Afterwards, `outcomes` tells what became of each text.
        """
        if len(translations) != len(self.texts):
            raise ValueError(f"There are {len(self.texts)} texts, not {len(translations)}.")
        text = self._rewrite(self._source, rewriter := self._rewriter(iter(translations)))
        self.outcomes = rewriter.outcomes
        return text.replace("\n", self._line_end), rewriter.warnings


def _with_line_feeds(text: str) -> tuple[str, str]:
    """The text with "\\n" for its line end, and that line end. Mixed ones stay as they are."""
    line_ends = set(re.findall(r"\r\n?|\n", text))
    line_end = line_ends.pop() if len(line_ends) == 1 else "\n"
    return text.replace(line_end, "\n"), line_end
