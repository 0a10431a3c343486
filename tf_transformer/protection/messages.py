"""ICU's plural and select messages, whose branches are sentences to translate.

`{count, plural, one {One file.} other {# files.}}` is one placeholder in the sentence around it.
"""

import re
from collections.abc import Iterator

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


def branches(line: str) -> list[str]:
    """The branches of a line's messages, in order, each as a line to translate."""
    return [_as_line(one) for message in MESSAGE.findall(line) for one in divide(message)[1::2]]


def filled(line: str, translations: Iterator[str]) -> str:
    """`line` with the next of `translations` in the place of each of its `branches`."""

    def message(match: re.Match) -> str:
        parts = divide(match[0])
        parts[1::2] = [_as_branch(next(translations)) for _ in parts[1::2]]
        return "".join(parts)

    return MESSAGE.sub(message, line)


def _as_line(branch: str) -> str:
    """A branch with its `#` written as a placeholder."""
    parts = re.split(rf"(\{{{_balanced(_DEEPEST)}\}})", branch)
    parts[::2] = (re.sub("(?<!&)#", _COUNT, part) for part in parts[::2])
    return "".join(parts)


def _as_branch(translation: str) -> str:
    """Undoes `_as_line`. An apostrophe before a brace would make ICU read the brace as text."""
    return re.sub(r"(?<!')'(?=[{}#]|$)", "''", translation.replace(_COUNT, "#"))
