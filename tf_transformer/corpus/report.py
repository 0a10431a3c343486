"""What cleaning did to a corpus, for people and for programs."""

import dataclasses
import itertools
import re
from typing import Any, Self

from tf_transformer.corpus.filters import WORDS
from tf_transformer.corpus.reader import Reader, Unfinished
from tf_transformer.text.lines import clean

_ROLES = "source", "target"
_BAR = 24
_EXCERPT = 40
# Signs of text that was prepared for another tool, and the share of sentences that shows each.
_PREPARED = {
    "tokenised": (re.compile(r"\w [.,](?: |$)"), 0.5),
    "escaped": (re.compile(r"&(?:apos|quot|amp|lt|gt|#\d+);"), 0.02),
    "cut into subwords": (re.compile(r"\w@@ |▁"), 0.1),
}


@dataclasses.dataclass(frozen=True)
class Reading:
    """How one piece of data was read. Each field after `data` has the source's and the target's."""

    data: str
    columns: list[str]
    languages: list[str | None]
    first_pair: list[str]
    looks: list[str]  # Of either side: "tokenised", "escaped" or "cut into subwords".

    @classmethod
    def of(cls, reader: Reader) -> Self:
        finished = (row[1:] for row in reader.rows() if Unfinished not in map(type, row))
        sides = list(zip(*itertools.islice(finished, 300), strict=True))
        looks = [
            look
            for look, (sign, share) in _PREPARED.items()
            if any(sum(map(bool, map(sign.search, side))) > share * len(side) for side in sides)
        ]
        places, languages = map(list, zip(*reader.sides, strict=True))
        return cls(reader.name, places, languages, [clean(side[0])[:300] for side in sides], looks)

    def summary(self) -> str:
        lines = [f"{self.data} is read as {' to '.join(one or '?' for one in self.languages)}:"]
        for role, column, text in zip(_ROLES, self.columns, self.first_pair, strict=False):
            lines.append(f"  {role}{column and f', {column}'}: {_excerpt(text, 2 * _EXCERPT)}")
        return "\n".join(lines)


@dataclasses.dataclass(frozen=True)
class Example:
    """A dropped pair. In data without lines, `line` is the pair's number."""

    data: str
    line: int
    source: str
    target: str


@dataclasses.dataclass(frozen=True)
class Bin:
    """How many kept sources and targets are `shortest` to `longest` characters long."""

    shortest: int
    longest: int
    source: int
    target: int


@dataclasses.dataclass(frozen=True)
class Report:
    """Counts of pairs. `read` is the sum of the kept, the held out and the dropped."""

    data: str
    read: int
    kept: int
    held_out: int  # For validation.
    dropped: dict[str, int]
    examples: dict[str, list[Example]]
    lengths: list[Bin]
    readings: list[Reading]
    replacement_characters: int  # Kept pairs that hold U+FFFD.
    held_out_for_test: int = 0

    def to_json(self) -> dict[str, Any]:
        """The report as plain values, ready for `json.dumps`."""
        return dataclasses.asdict(self)

    def summary(self) -> str:
        dropped = sum(self.dropped.values())
        sets = {"validation": self.held_out, "test": self.held_out_for_test}
        held_out = "".join(f", {size:,} held out for {name}" for name, size in sets.items() if size)
        lines = [one.summary() for one in self.readings] + [
            f"{self.data}: {self.read:,} pairs read, {self.kept:,} kept{held_out}, "
            f"{dropped:,} dropped"
        ]
        for reason, words in WORDS.items():
            if count := self.dropped[reason]:
                lines.append(f"  {count:>9,}  {words}")
                lines += [" " * 13 + self._show(one) for one in self.examples[reason]]
        return "\n".join(lines + self._histogram())

    def _show(self, example: Example) -> str:
        # The first line has given the directories.
        place = "" if example.data == self.data else re.sub(r"[^,:]*/", "", f"{example.data}, ")
        return f"{place}line {example.line}: {_excerpt(example.source)} {_excerpt(example.target)}"

    def _histogram(self) -> list[str]:
        if not self.lengths:
            return []
        most = max(max(bin.source, bin.target) for bin in self.lengths)
        rows = [f"  {'characters':>11}  {'source':>9} {'':<{_BAR}}  {'target':>9}"]
        for bin in self.lengths:
            bars = [
                f"{count:>9,} {'#' * -(-count * _BAR // most):<{_BAR}}"
                for count in (bin.source, bin.target)
            ]
            rows.append(f"  {f'{bin.shortest}-{bin.longest}':>11}  {'  '.join(bars)}".rstrip())
        return rows


def _excerpt(text: str, most: int = _EXCERPT) -> str:
    return f'"{text}"' if len(text) <= most else f'"{text[: most - 3]}..."'
