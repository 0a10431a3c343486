"""The kinds of span. A span is a part of a sentence that has to be in its translation.

A stand-in is a word that the model is shown in a span's place. If the model copies it, the span
takes its place in the translation.
"""

import dataclasses
import html
import re
from collections.abc import Callable, Iterable, Iterator

import regex

from tf_transformer.application.protection import inflection, numbers
from tf_transformer.text.scripts import folded
from tf_transformer.text.sentences import ASIDE, BREAK, WORD

# A letter says nothing about gender or meaning, but only a large model copies one. A small model
# copies the words that it has often seen spelled alike in both languages, and the numbers that are
# too large to spell out and too short to garble.
LETTERS = "X Y Z Q W K"
NAMES = "Tom Maria Anna Paul Peter David Laura Obama Boston Paris China London Berlin Japan Madrid"
NOUNS = "hotel computer taxi radio film problem"
COUNTS = "25 26 28 37 38 63 68 95 35 43 45 46 48 57 58 62 65 67 72 73 75 85"
HOURS = "15 13 14 17 16 18 19 23"
YEARS = "1980 1990 2003 2015 2013 2010 1995 1985"

_LONGEST_SHOWN = 48  # Characters. A model would spend more on copying than on translating.
_NUMERIC = re.compile(  # By its type, as in "%d" and "{0:.2f}", or by its name.
    r"^%(?![a-z]{4})[^%]*[difu](%%)?$|:[^}]*[df]}$|#}$"
    r"|((?<![A-Za-z])(count|num|number|total|amount|n)|Count|Num|Total)(?![a-z])"
)
_ANONYMOUS = re.compile(r"\{(?:[:!].*)?}|%(?![%\d]+$|\d+\$|\(\w.*\)|[\[{]|<.+>\w|#@|\w+%$).*")

Pick = Callable[[str], str]  # Takes from a list of stand-ins one that the sentence has not used.


@dataclasses.dataclass(eq=False)
class Span:
    text: str  # What is written into the translation.
    role: str = WORD  # The mark that masks it while the line is split into sentences.

    def forms(self, pick: Pick) -> Iterable[str]:
        """What the model is shown, attempt by attempt."""
        return ()

    @property
    def fallback(self) -> str:
        """What the model is shown when all `forms` have failed."""
        return ""

    @property
    def keeps_order(self) -> bool:
        """Whether a program tells it from others like it only by its place."""
        return False


class Syntax(Span):
    """It has one right form. If the model does not write that, we put it in."""


class Aside(Syntax):
    """An emoji, a footnote or a comment. It has no part in its sentence, and is never shown."""

    def __init__(self, text: str) -> None:
        super().__init__(text, ASIDE)


class Boundary(Syntax):
    """A tab, a table's bar or a block's tag. No sentence runs across it."""

    def __init__(self, text: str) -> None:
        super().__init__(text, BREAK)


class Code(Syntax):
    """A code span, a path, a flag or a user's handle."""

    def forms(self, pick: Pick) -> Iterator[str]:
        if len(self.text) <= _LONGEST_SHOWN:
            yield self.text
        yield from map(pick, (LETTERS, NAMES, NAMES, COUNTS))


@dataclasses.dataclass(eq=False)
class Placeholder(Syntax):
    """A place that a program fills in, such as `%s` or `{name}`."""

    has_unit: bool = False  # As in "{0} hours".

    def forms(self, pick: Pick) -> Iterator[str]:
        counts = self.has_unit or _NUMERIC.search(self.text)
        if counts:  # A model bends "{count} files left" to fit, but knows "25 files left".
            yield pick(COUNTS)
        if len(self.text) <= _LONGEST_SHOWN and self.text.count(" ") < 3:
            yield self.text
        yield from map(pick, (COUNTS, COUNTS, NAMES) if counts else (LETTERS, NAMES, NAMES, COUNTS))

    @property
    def keeps_order(self) -> bool:
        return bool(_ANONYMOUS.fullmatch(self.text))


class Address(Syntax):
    """A URL or an e-mail address. Models translate the words in one, so it is never shown."""

    def forms(self, pick: Pick) -> Iterator[str]:
        return map(pick, (LETTERS, NAMES, NAMES, COUNTS))


class Entity(Syntax):
    """An escaped sign, such as `&amp;`."""

    def forms(self, pick: Pick) -> Iterable[str]:
        return dict.fromkeys([self.text, html.unescape(self.text)])


@dataclasses.dataclass(eq=False)
class Tag(Syntax):
    """Inline markup. One without `text` is the end of a pair that goes on in another sentence."""

    role: str = ASIDE
    short: str = ""  # It is shown in this form if it is long or holds an address.
    opener: "Tag | None" = None  # Of a tag that closes.

    def forms(self, pick: Pick) -> Iterable[str]:
        is_plain = len(self.text) <= _LONGEST_SHOWN and "://" not in self.text
        return [self.text if is_plain else self.short]


@dataclasses.dataclass(eq=False)
class Meaning(Span):
    """It has many right forms, so it is only ever written over its own stand-in."""

    source: str = ""  # As the sentence has it.

    @property
    def fallback(self) -> str:
        return self.source

    def is_in(self, translation: str) -> bool:
        """Whether the model has written it in a form of its own."""
        return False


class Number(Meaning):
    """A number, a time, a date or a code such as `AB-4471`. `numbers.compare` checks its value."""

    def forms(self, pick: Pick) -> Iterator[str]:
        yield self.source
        # A model that converts years or hours then converts the stand-in too, and is left alone.
        if re.fullmatch(r"(?:1[5-9]|20)\d\d|\d+([./-])\d+\1\d+", self.source):
            yield from map(pick, [YEARS] * 3)
        elif re.fullmatch(r"(1?\d|2[0-4])(:\d\d)?", self.source):
            yield from map(pick, [HOURS] * 3)
        else:
            yield from map(pick, (COUNTS, NAMES if self.text[0].isalpha() else YEARS, COUNTS))

    def is_in(self, translation: str) -> bool:
        """A code has to keep its letters, though another script may translate "G7" or "CO2"."""
        is_short = len(self.text) < 5 and not regex.search(r"\p{Latin}{4}", translation)
        if not numbers.CODE.fullmatch(self.text) or is_short:
            return True
        parts = re.findall(r"[A-Za-z]+|\d+", self.text)
        return bool(re.search(r"(?i)(?<![a-z\d])" + r"\W?".join(parts), translation))


@dataclasses.dataclass(eq=False)
class Term(Meaning):
    """A glossary's term. The model can inflect the wanted word if it finds it in the source."""

    is_inflected: bool = False  # Then it may be another word, as the "shares" of "She shares it".
    may_be_name: bool = False  # It has a capital that the glossary's term has not.

    def forms(self, pick: Pick) -> Iterator[str]:
        yield from dict.fromkeys([self.source, self.text])
        if self.text == self.source:
            yield from map(pick, (LETTERS, NAMES, NAMES))
        elif not self.is_inflected:
            yield from map(pick, (NOUNS, NAMES))

    def is_in(self, translation: str) -> bool:
        if self.text == self.source:
            return folded(self.text) in folded(translation)
        return inflection.contains(translation, self.text)


class ForeignWord(Meaning):
    """A name or a quotation with letters that the model's vocabulary lacks."""

    def forms(self, pick: Pick) -> Iterator[str]:
        yield self.source
        yield from map(pick, (LETTERS, NAMES, NAMES))

    def is_in(self, translation: str) -> bool:
        return folded(self.text) in folded(translation)
