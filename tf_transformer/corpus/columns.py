"""What the names of columns, keys and features say, and which two of them are wanted."""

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
    # These may stand beside a language or a role, as in "English sentence".
    "": "text texts sentence sentences sent segment phrase phrases word words term string content "
    "satz column col in lang language",
}
_ROLE_OF = {word: role for role, words in _ROLES.items() for word in words.split()}
_WORD_BREAK = re.compile(r"[\s_/:()\[\]#-]+|\.(?=\w)|(?<=[a-z]{2})(?=[A-Z][a-z])")
_LONGEST = 60


class Label(NamedTuple):
    """What a column's name says. The role "" is that of a name such as "text"."""

    language: str | None = None
    role: str | None = None


def label(name: str, reading: ReadingConfig) -> Label:
    """Understands `en`, `de-AT`, `text_en`, `English (US)`, `Source (en)` and the like."""
    words = [word.casefold() for word in _WORD_BREAK.split(clean(name[: _LONGEST + 1])) if word]
    roles = {_ROLE_OF[word] for word in words if word in _ROLE_OF}
    rest = "-".join(word for word in words if word not in _ROLE_OF)
    if len(name) > _LONGEST or {"source", "target"} <= roles or (roles - {""} and rest == "id"):
        return Label()
    if not rest:
        return Label(None, max(roles, default=None))
    asked = any(one and languages.closeness(one, rest) for one in reading.languages)
    if language := languages.tag(rest) if asked else languages.known(rest):
        return Label(language, max(roles, default=None) or None)
    if not (remark := re.fullmatch(r"(.+?)\s*[(\[](.*)[)\]]", name.strip())):
        return Label()
    outer = label(remark[1], reading)
    regional = outer.language and languages.known(f"{outer.language}-{remark[2]}")
    return outer._replace(language=regional or outer.language)


def choose(
    names: Sequence[str], labels: Sequence[Label], reading: ReadingConfig, where: str
) -> list[int]:
    """The places of source and target, or none if neither flags nor names tell them.

    A language that is asked for is never served by a column of another, or of unknown content.
    """
    if reading.source_column:
        return _by_flags(names, reading, where)
    tagged = [place for place, one in enumerate(labels) if one.language]
    chosen = [_of_language(wanted, names, labels, where) for wanted in reading.languages]
    if chosen[0] == chosen[1]:
        chosen = [None, None]

    def free(side: int, places: Sequence[int]) -> list[int]:
        """Beside two languages, "source" and "reference" say where a sentence was found."""
        if reading.languages[side]:
            return [one for one in places if one not in chosen + tagged and len(tagged) < 2]
        return [one for one in places if one not in chosen and (one in tagged or len(tagged) < 2)]

    for side, role in enumerate(("source", "target")):
        fitting = free(side, [place for place, one in enumerate(labels) if one.role == role])
        if chosen[side] is None and len(fitting) == 1:
            chosen[side] = fitting[0]
    if chosen == [None, None] and not (any(reading.languages) and tagged):
        usual = [_of_language(code, names, labels, where) for code in ("en", "de")]
        if len(tagged) < 2:
            return []
        chosen = [*tagged] if None in usual and len(tagged) == 2 else usual
    for side, wanted in enumerate(reading.languages):
        if chosen[side] is None:
            kinds = [
                tagged,
                *(
                    [p for p, one in enumerate(labels) if one.role in roles]
                    for roles in (("source", "target"), ("",))
                ),
            ]
            kinds.append([0, 1] if len(names) == 2 and not (wanted and tagged) else [])
            others = next(filter(None, (free(side, places) for places in kinds)), [])
            if len(others) != 1 or (chosen[1 - side] is None):
                lack = (
                    f"none is clearly the language {wanted}"
                    if wanted
                    else "it is not clear which two to take"
                )
                raise UserError(
                    f"{where} has {listed(names)}, and {lack}. Give --source_lang and "
                    f"--target_lang as they are named there, or {BY_FLAGS}."
                )
            chosen[side] = others[0]
    return [place for place in chosen if place is not None]


def _by_flags(names: Sequence[str], reading: ReadingConfig, where: str) -> list[int]:
    places = []
    for side, column in (
        ("source", reading.source_column or ""),
        ("target", reading.target_column or ""),
    ):
        found = [place for place, name in enumerate(names) if fold(name) == fold(column)]
        if column.isdecimal() and 1 <= int(column) <= len(names):
            found = [int(column) - 1]
        if len(found) != 1:
            has = f"{listed(names)}, numbered" if any(names) else "no header, and columns"
            raise UserError(
                f"--{side}_column={column} does not name one column: {where} has {has} "
                f"1 to {len(names)}."
            )
        places += found
    if places[0] == places[1]:
        raise UserError(f"{BY_FLAGS} name the same column of {where}; give two.")
    return places


def _of_language(
    wanted: str | None, names: Sequence[str], labels: Sequence[Label], where: str
) -> int | None:
    closeness = [
        wanted and one.language and languages.closeness(wanted, one.language) or 0 for one in labels
    ]
    found = [place for place, one in enumerate(closeness) if one and one == max(closeness)]
    if len(found) > 1:
        raise UserError(
            f"{where} has the language {wanted} more than once, as "
            f"{listed([names[place] for place in found])}. Give it with its region, or {BY_FLAGS}."
        )
    return found[0] if found else None


def fold(name: str) -> str:
    return clean(name).casefold()


def listed(names: Sequence[str]) -> str:
    return ", ".join(f'"{clean(name)[:_LONGEST]}"' for name in names[:30])
