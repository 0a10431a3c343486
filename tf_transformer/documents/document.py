"""A document in memory: it gives its texts, and takes their translations back."""

import importlib
import re
from collections.abc import Sequence

from tf_transformer.documents.rewriting import Answer, Rewriter, Text
from tf_transformer.model_directory import Languages

# By suffix, each format's module and function. A module is imported when it is first needed.
FORMATS = {
    **dict.fromkeys([".po", ".pot"], ("po", "rewrite")),
    **dict.fromkeys([".xlf", ".xliff"], ("xliff", "rewrite")),
    **dict.fromkeys([".json", ".arb"], ("json", "rewrite")),
    **dict.fromkeys([".html", ".htm", ".xhtml"], ("html", "rewrite")),
    **dict.fromkeys([".md", ".markdown"], ("markdown", "rewrite")),
    ".srt": ("subtitles", "rewrite_srt"),
    ".vtt": ("subtitles", "rewrite_vtt"),
    **dict.fromkeys([".ass", ".ssa"], ("subtitles", "rewrite_ass")),
}


class Document:
    """A document of the format that `suffix` names. A damaged one raises `UserError`.

    `languages` are the model's, and `name` is what errors call the document.
    """

    texts: list[Text]

    def __init__(
        self, source: str, suffix: str, languages: Languages, name: str = "The text"
    ) -> None:
        module, function = FORMATS[suffix]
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
