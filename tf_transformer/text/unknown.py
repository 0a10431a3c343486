"""Characters that a vocabulary without byte fallback lacks, on their way through a model.

The model reads one unknown piece for each run of them, and tends to copy it: "Peña" comes out as
"Pe⁇a". Here the source's characters take the place of those marks again.
"""

import itertools
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from tf_transformer.text.vocabulary import SPACE, UNKNOWN_MARK, Vocabulary

_REST = re.compile(r"[^\W\d_]+")
_CONTEXT = 8  # Characters on each side by which a mark is matched with its run.


class Restored(NamedTuple):
    text: str
    lost: list[str]  # The source's runs that the model did not copy.
    unspelled: int  # Marks that stood for nothing in the source, and were left out.


class _Run(NamedTuple):
    text: str
    before: str  # Backwards, so that on both sides the nearest character comes first.
    after: str


def restore(
    vocabulary: Vocabulary,
    source: str,
    translation: str,
    complete: Callable[[str], str] | None = None,
) -> Restored:
    """`translation` with each mark replaced by the source's run that has the most like setting.

    A word that begins with any other mark is what `complete` makes of its rest, unless that is "".
    """
    if vocabulary.has_byte_fallback:
        return Restored(translation, [], 0)
    runs = _runs(vocabulary, source)
    # Unless it is told otherwise, SentencePiece puts spaces around the mark.
    padded = vocabulary.decode([vocabulary.unknown_id]) != UNKNOWN_MARK
    parts = re.split(f" ?{UNKNOWN_MARK} ?" if padded else UNKNOWN_MARK, translation)
    marks = _between(parts, [UNKNOWN_MARK] * (len(parts) - 1))
    pairs = itertools.product(range(len(marks)), range(len(runs)))
    chosen: dict[int, int] = {}
    for mark, run in sorted(pairs, key=lambda pair: -_likeness(marks[pair[0]], runs[pair[1]])):
        if mark not in chosen and run not in chosen.values():
            chosen[mark] = run
    text, unspelled = parts[0], 0
    for mark, part in enumerate(parts[1:]):
        filling = runs[chosen[mark]].text if mark in chosen else ""
        if not filling and complete and not text[-1:].isalpha() and (rest := _REST.match(part)):
            filling = complete(rest[0]).removesuffix(rest[0])
        unspelled += not filling
        text += filling + (part.lstrip(" ") if not filling and text.endswith(" ") else part)
    lost = [run.text for index, run in enumerate(runs) if index not in chosen.values()]
    return Restored(text, lost, unspelled)


def characters(vocabulary: Vocabulary, text: str, *, target: bool = False) -> str:
    """The characters of `text` that the model does not see."""
    return "".join(run.text for run in _runs(vocabulary, text, target))


def _runs(vocabulary: Vocabulary, text: str, target: bool = False) -> list[_Run]:
    parts, runs = [""], []
    for piece, id in vocabulary.cut(vocabulary.split_tag(text)[1], target=target):
        surface = piece.replace(SPACE, " ")
        if id == vocabulary.unknown_id and surface.strip():
            parts[-1] += " " * surface.startswith(" ")
            parts.append("")
            runs.append(surface.strip())
        else:
            parts[-1] += surface
    return _between(parts, runs)


def _between(parts: list[str], runs: list[str]) -> list[_Run]:
    return [
        _Run(run, before[::-1][:_CONTEXT], after[:_CONTEXT])
        for run, (before, after) in zip(runs, itertools.pairwise(parts), strict=True)
    ]


def _likeness(one: _Run, other: _Run) -> int:
    sides = [one.before, other.before], [one.after, other.after]
    return sum(len(os.path.commonprefix(side)) for side in sides)
