"""What the names of columns, keys and files say, and which two of them are source and target."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.errors import UserError
from tf_transformer.text import languages
from tf_transformer.text.lines import clean

BY_FLAGS = "--source_column and --target_column"

_ROLES = {
    "source": "source src original orig input quelle ausgangstext quelltext originaltext",
    "target": "target tgt trg translation output reference ref ziel zieltext übersetzung",
    "text": "text texts sentence sentences sent segment phrase phrases word words term string "
    "content satz column col in lang language",
}
_ROLE_OF = {word: role for role, words in _ROLES.items() for word in words.split()}
_WORD_BREAK = re.compile(r"[\s_/:()\[\]#-]+|\.(?=\w)|(?<=[a-z]{2})(?=[A-Z][a-z])")


class Column(NamedTuple):
    place: int
    name: str
    language: str | None = None
    role: str | None = None  # "source", "target", or "text" for either.


def column(place: int, name: str, reading: ReadingConfig) -> Column:
    """Understands `en`, `de-AT`, `text_en`, `English (US)`, `Source (en)` and the like."""
    name = clean(name[:60])
    words = [word.casefold() for word in _WORD_BREAK.split(name) if word]
    role = min((_ROLE_OF[word] for word in words if word in _ROLE_OF), default=None)
    rest = "-".join(word for word in words if word not in _ROLE_OF)
    asked = any(one and languages.closeness(one, rest) for one in reading.languages)
    language = languages.tag(rest) if asked else languages.known(rest)
    if rest == "id" and role:  # As in "source_id".
        return Column(place, name)
    if language or not rest:
        return Column(place, name, language, None if language and role == "text" else role)
    if not (remark := re.fullmatch(r"(.+?) ?[(\[](.*)[)\]]", name)):
        return Column(place, name)
    outer = column(place, remark[1], reading)
    regional = outer.language and languages.known(f"{outer.language}-{remark[2]}")
    return outer._replace(name=name, language=regional or outer.language)


def choose(texts: Sequence[Column], reading: ReadingConfig, where: str) -> tuple[Column, Column]:
    """The two columns that best fit the languages and roles, in their order if nothing decides.

    Where columns name languages, one that is asked for must be among them.
    """
    tagged = [one for one in texts if one.language]
    named = [one for one in texts if one.language or one.role]
    wanted = reading.languages if tagged else (None, None)
    # Beside two languages, "source" and "reference" say where a sentence was found.
    usable = tagged if tagged[1:] else named if named[1:] or any(wanted) else texts
    unassigned = {languages.base(one.language or "") for one in tagged if not one.role}
    if not any(wanted) and {"en", "de"} <= unassigned:
        wanted = "en", "de"

    def fit(one: Column, language: str | None, role: str) -> int:
        if language and one.language:
            return 10 * languages.closeness(language, one.language) or -99
        return 2 if one.role == role else int(one.role in (None, "text"))

    pairs = itertools.permutations(usable, 2)
    fits = {(a, b): fit(a, wanted[0], "source") + fit(b, wanted[1], "target") for a, b in pairs}
    most = max([0, *fits.values()])
    best = [pair for pair in fits if fits[pair] == most]
    if len(set(map(frozenset, best))) != 1:
        raise UserError(
            f"{where} has {listed([one.name for one in texts])}, and it is not clear which two "
            f"are {wanted[0] or 'the source'} and {wanted[1] or 'the target'}. Name them with "
            f"--source_lang and --target_lang, or in a table with {BY_FLAGS}."
        )
    return best[0]


def name_two_sides(texts: Sequence[Column]) -> bool:
    """Whether the names alone show that there is a pair. "source" beside "text" is an origin."""
    meanings = {one.language or one.role for one in texts} - {None}
    return len(meanings) > 1 and meanings != {"source", "text"}


def by_flags(found: Sequence[Column], reading: ReadingConfig, where: str) -> list[Column]:
    """The columns of --source_column and --target_column: by number, name or innermost key."""
    chosen = []
    for side, flag in ("source", reading.source_column), ("target", reading.target_column):
        chosen += (
            [one for one in found if str(one.place + 1) == flag]
            or [one for one in found if fold(one.name) == fold(flag)]
            or [one for one in found if one.name.endswith(f".{flag}")]
        )
        if len(set(chosen)) != 1 + (side == "target"):
            raise UserError(
                f"--{side}_column={flag} does not name one column of its own: {where} has "
                f"{listed([one.name for one in found])}, numbered 1 to {len(found)}."
            )
    return chosen


def remainder(name: str, tags: Sequence[str]) -> list[str]:
    """The words of a file's name that say neither its side nor one of the languages `tags`."""
    return [
        word
        for word in _WORD_BREAK.split(name.casefold())
        if _ROLE_OF.get(word) not in ("source", "target")
        and not any(word in tag.split("-") or languages.closeness(word, tag) for tag in tags)
    ]


def fold(name: str | None) -> str:
    """A name in the form in which names are compared."""
    return clean((name or "")[:60]).casefold()


def listed(names: Sequence[str]) -> str:
    return ", ".join(f'"{clean(name[:60])}"' for name in names[:50])
