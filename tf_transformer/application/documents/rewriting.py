"""The one thing that a format is given: a way to have its pieces translated.

A format is a function `rewrite(source, rewriter)` that returns the new document. It runs twice:
once to collect the texts, each of which is its own answer, and again with the translations.
"""

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, NoReturn, TypeVar

from tf_transformer.application.documents.line import Escape, Line, Unusable
from tf_transformer.application.documents.pieces import Piece, flatten, raw, texts_in
from tf_transformer.application.documents.prose import is_prose
from tf_transformer.application.translation.job import Translation
from tf_transformer.errors import UserError
from tf_transformer.stored.model_directory import Languages
from tf_transformer.text import languages
from tf_transformer.text.lines import LINE_LIMIT

Parsed = TypeVar("Parsed")


class Text(NamedTuple):
    """One or more whole sentences to translate."""

    name: str  # For warnings, such as "line 12" or "key menu.save".
    line: str


class Earlier(NamedTuple):
    """An output that exists already."""

    name: str
    text: str


class Outcome(enum.Enum):
    """What became of a text, as the summary says it."""

    TRANSLATED = "translated"
    KEPT = "kept"
    SAME = "kept though the same as the source"
    REPLACED = "replaced"
    NOT_PROSE = "left alone as not prose"
    UNUSABLE = "left untranslated"
    UNFINISHED = "unfinished"


class Rewriter:
    """One pass over a document. An answer of None means that the work stopped before that text."""

    def __init__(
        self,
        name: str,
        direction: Languages,
        answers: Iterator[Translation | None] | None = None,
        earlier: Earlier | None = None,
    ) -> None:
        self.name = name
        self.source_lang, self.target_lang = (one and _bcp47(one) for one in direction)
        self.texts: list[Text] = []
        self.warnings: list[str] = []
        self.outcomes: dict[Outcome, list[str]] = {outcome: [] for outcome in Outcome}  # Places.
        self.kept: list[str] = []
        self._direction, self._answers, self._earlier = direction, answers, earlier

    def read_earlier(self, read: Callable[[str, "Rewriter"], Parsed]) -> Parsed | None:
        """The output that exists already, if one does, as the format's `read` gives it."""
        if not self._earlier:
            return None
        try:
            return read(self._earlier.text, Rewriter(self._earlier.name, self._direction))
        except UserError as error:
            raise UserError(f"{error} To replace this file, give --overwrite.") from None

    def translate(
        self, pieces: Sequence[Piece], place: str | int, escape: Escape | None = None
    ) -> list[Piece]:
        """The pieces with their words translated. A text whose answer is unusable stays as it is.

        `place` is the name of an entry, or the number of the line on which the pieces begin.
        """
        translated = []
        for text in texts_in(pieces):
            translated += (
                [text] if isinstance(text, Piece) else self._ask(Line(text), place, escape)
            )
            if isinstance(place, int):
                place += (text.raw if isinstance(text, Piece) else raw(flatten(text))).count("\n")
        return translated

    def translate_entry(
        self, pieces: Sequence[Piece], name: str, escape: Escape | None = None
    ) -> str | None:
        """A translation to put beside its source, or None if a part of it is unusable."""
        failed = self.outcomes[Outcome.UNUSABLE], self.outcomes[Outcome.UNFINISHED]
        before = sum(map(len, failed))
        translated = self.translate(pieces, name, escape)
        return raw(translated) if sum(map(len, failed)) == before else None

    def keep(self, translation: str, name: str, outcome: Outcome | None = None) -> None:
        """Counts a translation that was there already."""
        self.outcomes[outcome or Outcome.KEPT].append(name)
        self.kept.append(translation)

    def leave(self, text: str, place: str | int) -> None:
        """Counts a text that is not prose. Nobody would miss one that has no letters."""
        if any(map(str.isalpha, text)):
            self.outcomes[Outcome.NOT_PROSE].append(_name(place))

    def is_source(self, named: str) -> bool:
        """Whether this is the model's source language."""
        return languages.base(named) == (self.source_lang and languages.base(self.source_lang))

    def check_language(self, named: str | None, side: str) -> None:
        """Refuses a file that names another "source" or "target" language than the model's."""
        ours = self.source_lang if side == "source" else self.target_lang
        if named and ours and languages.base(named) not in (languages.base(ours), "und"):
            raise UserError(
                f"{self.name} names {named} as its {side} language, but the model's is {ours}. "
                f"Choose another model or --{side}_lang, or correct the language in the file."
            )

    def warn(self, place: str | int, message: str) -> None:
        self.warnings.append(f"{_name(place)}: {message}")

    def refuse(self, line: int, fault: str) -> NoReturn:
        """Refuses a damaged document."""
        raise UserError(
            f"{self.name}, line {line}: {fault}. Correct it, or get the file again if it is cut "
            "short."
        )

    def _ask(self, line: Line, place: str | int, escape: Escape | None) -> list[Piece]:
        if len(line.text) > LINE_LIMIT:
            raise UserError(
                f"{self.name}, {_name(place)}: the text is longer than the limit of "
                f"{LINE_LIMIT:,} characters. Divide it into paragraphs."
            )
        if not is_prose(line.text):
            self.leave(line.text, place)
            return line.source
        self.texts.append(Text(_name(place), line.text))
        if self._answers is None:
            return line.source
        pieces, outcome = line.source, Outcome.UNFINISHED
        if answer := next(self._answers):
            for warning in answer.warnings:
                self.warn(place, line.spelled_out(warning))
            try:
                pieces, outcome = line.pieces(answer.text, escape), Outcome.TRANSLATED
            except Unusable as fault:
                outcome = Outcome.UNUSABLE
                self.warn(place, f"{fault}, so this text is left untranslated.")
        self.outcomes[outcome].append(_name(place))
        return pieces


def _name(place: str | int) -> str:
    return f"line {place}" if isinstance(place, int) else place


def _bcp47(language: str) -> str:
    """A language's tag as documents write it, such as `pt-BR` or `zh-Hant`."""
    first, *rest = languages.tag(language).split("-")
    return "-".join([first, *(part.title() if len(part) == 4 else part.upper() for part in rest)])
