"""ICU's plural and select messages, whose branches are sentences to translate.

`{count, plural, one {One file.} other {# files.}}` is one placeholder in the sentence around it.
"""

import re
from collections.abc import Sequence

_DEEPEST = 8
_HEAD = r"\s*+[\w.]++\s*+,\s*+(?:plural|selectordinal|select)\s*+,"
_COUNT = "{#}"  # What "#" is written as, while its branch is translated.


def _balanced(depth: int) -> str:
    return rf"(?:[^{{}}]++|\{{{_balanced(depth - 1)}\}})*+" if depth else r"[^{}]*+"


PATTERN = rf"\{{(?={_HEAD}){_balanced(_DEEPEST)}\}}"
MESSAGE = re.compile(PATTERN)
_BRANCH = re.compile(rf"\{{({_balanced(_DEEPEST)})\}}")


def divide(text: str) -> list[str]:
    """A message's syntax at the even places and its branches at the odd. Other text stays whole."""
    if not MESSAGE.fullmatch(text):
        return [text]
    parts, done = [], 0
    for branch in _BRANCH.finditer(text, 1):
        start = branch.end(1) - len(branch[1].lstrip())
        parts += [text[done:start], branch[1].strip()]
        done = start + len(parts[-1])
    return [*parts, text[done:]]


def branches(message: str) -> list[str]:
    """The branches of a message, each as a line to translate."""
    return [_as_line(branch) for branch in divide(message)[1::2]]


def filled(message: str, translations: Sequence[str]) -> str:
    """A message with `translations` in the place of its `branches`."""
    parts = divide(message)
    parts[1::2] = map(_as_branch, translations)
    return "".join(parts)


def _as_line(branch: str) -> str:
    """A branch with its `#` written as a placeholder."""
    parts = re.split(rf"(\{{{_balanced(_DEEPEST)}\}})", branch)
    parts[::2] = (re.sub("(?<!&)#", _COUNT, part) for part in parts[::2])
    return "".join(parts)


def _as_branch(translation: str) -> str:
    """Undoes `_as_line`. An apostrophe before a brace would make ICU read the brace as text."""
    return re.sub(r"(?<!')'(?=[{}#]|$)", "''", translation.replace(_COUNT, "#"))
