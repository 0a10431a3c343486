"""`Corpus`: sentence pairs that can be read again and again."""

import collections
import copy
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from tf_transformer.corpus import sources
from tf_transformer.corpus.config import ReadingConfig
from tf_transformer.corpus.reader import Reader, Row, Unfinished, of_pairs
from tf_transformer.corpus.report import Reading
from tf_transformer.errors import UserError
from tf_transformer.files import PathLike
from tf_transformer.text import languages
from tf_transformer.text.lines import clean, is_damaged

logger = logging.getLogger(__name__)


class Corpus:
    """Yields `(source, target)` pairs of clean NFC text, streamed and unfiltered.

    Only a memory's unfinished units are left out. Make one with `load` or `from_pairs`.
    `name` is what messages call it.
    """

    def __init__(self, readers: Sequence[Reader]) -> None:
        self.name = " + ".join(reader.name for reader in readers)
        self._readers = readers
        self._stamps = {path: _stamp(path) for reader in readers for path in reader.files}
        self._keep: bytes | None = None  # For each row, whether it belongs to this corpus.
        self._length: int | None = None
        self._warned = False

    @classmethod
    def load(
        cls,
        data: PathLike | Sequence[PathLike],
        source_lang: str | None = None,
        target_lang: str | None = None,
        **reading: Any,
    ) -> Self:
        """Opens `SOURCE_FILE,TARGET_FILE`, one file with both sides, or a name like `multi30k`.

        A sequence of these is read one after another. `reading` takes the other fields of
        `ReadingConfig`.
        """
        reading |= {"source_lang": source_lang, "target_lang": target_lang}
        config = ReadingConfig.from_dict(reading)
        items = [data] if isinstance(data, str | os.PathLike) else list(data)
        if not items:
            raise UserError(f"No data was given. {sources.FORMS}")
        return cls([sources.open_data(os.fspath(item), config) for item in items])

    @classmethod
    def from_pairs(cls, pairs: Iterable[Sequence[str]], name: str = "the given pairs") -> Self:
        """Copies `(source, target)` pairs into memory."""
        checked = []
        for number, pair in enumerate(pairs, 1):
            is_pair = isinstance(pair, Iterable) and not isinstance(pair, str | dict)
            sides = tuple(pair) if is_pair else ()
            if len(sides) != 2 or not all(isinstance(side, str) for side in sides):
                raise UserError(f"Pair {number} must be two strings, not {pair!r:.100}.")
            checked.append((sides[0], sides[1]))
        return cls([of_pairs(checked, name, (None, None))])

    def __iter__(self) -> Iterator[tuple[str, str]]:
        count = 0
        for reader, (number, raw_source, raw_target) in self._rows():
            if type(raw_target) is Unfinished or type(raw_source) is Unfinished:
                continue
            source, target = clean(raw_source), clean(raw_target)
            suspect = not self._warned and ("\ufffd" in source or "\ufffd" in target)
            if suspect and is_damaged(raw_source + raw_target):
                self._warned = True
                logger.warning(
                    f"{reader.name}, line {number}: a byte that cannot be decoded is read as "
                    "U+FFFD, as any later ones will be. Correct it, or give the file's --encoding."
                )
            count += 1
            yield source, target
        self._length = count

    def __len__(self) -> int:
        """The number of pairs. The first call reads the corpus, unless a pass has ended before."""
        if self._length is None:
            self._length = sum(1 for _ in self._finished())
        return self._length

    def __bool__(self) -> bool:
        return next(self._finished(), None) is not None

    def __repr__(self) -> str:
        return f"<Corpus {self.name}>"

    @property
    def files(self) -> list[Path]:
        """The files that it is read from."""
        return list(self._stamps)

    @property
    def languages(self) -> list[str | None]:
        """Those of source and target, as far as the data or the caller has named them."""
        named = [[reader.sides[side].language for reader in self._readers] for side in (0, 1)]
        found = [next(filter(None, side), None) for side in named]
        if not all(languages.fit(found, direction) for direction in zip(*named, strict=True)):
            raise UserError(f"The parts of {self.name} differ in their languages; take each alone.")
        return found

    def readings(self) -> list[Reading]:
        """The columns, the direction and the first pair of each part."""
        return list(map(Reading.of, self._readers))

    def sizes(self) -> list[int]:
        """The number of rows in each part."""
        counts = collections.Counter(id(reader) for reader, _ in self._rows())
        return [counts[id(reader)] for reader in self._readers]

    def _finished(self) -> Iterator[Row]:
        return (row for _, row in self._rows() if Unfinished not in map(type, row))

    def _rows(self) -> Iterator[tuple[Reader, Row]]:
        if self._keep is not None:
            for path, stamp in self._stamps.items():
                if _stamp(path) != stamp:
                    raise UserError(f"{path} has changed since it was first read; start again.")
        rows = ((reader, row) for reader in self._readers for row in reader.rows())
        return rows if self._keep is None else itertools.compress(rows, self._keep)

    def _select(self, keep: bytes) -> Self:
        """The pairs for which `keep`, which has a byte for each, is 1."""
        selected = copy.copy(self)
        if self._keep is not None:
            choices = iter(keep)
            keep = bytes(kept and next(choices) for kept in self._keep)
        selected._keep, selected._length, selected._warned = keep, keep.count(1), True
        selected._stamps = {path: _stamp(path) for path in self._stamps}
        return selected


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None
