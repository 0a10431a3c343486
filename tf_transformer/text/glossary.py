"""Terms whose translation the user has chosen."""

from collections.abc import Iterable, Iterator, Sequence

import regex

from tf_transformer.errors import UserError
from tf_transformer.text import spans
from tf_transformer.text.lines import clean
from tf_transformer.text.spans import Span

_TOKEN = regex.compile(rf"{spans.LETTER}++|\S", regex.V1)

Key = tuple[str, ...]


class Glossary:
    """Finds terms as whole words, in a time that does not depend on how many there are.

    A term in small letters matches in any case. One with a capital matches as it is written, and in
    text that is all in capitals, so that `Apple` is no `apple`. Of equal terms the first counts.
    """

    def __init__(self, pairs: Iterable[Sequence[str]]) -> None:
        self._terms: dict[Key, dict[Key, str | None]] = {}  # By small letters, then as written.
        self._lengths: dict[str, set[int]] = {}  # Of the terms that begin with a token.
        for pair in pairs:
            is_pair = isinstance(pair, tuple | list) and len(pair) == 2
            if not is_pair or not all(isinstance(side, str) for side in pair):
                raise UserError(f"A glossary's entry must be two strings, not {pair!r:.100}.")
            source, target = (clean(spans.without_invisible(side)) for side in pair)
            if source and target:
                written = _key(_TOKEN.findall(source))
                small = _key(token.lower() for token in written)
                forms = self._terms.setdefault(small, {})
                forms.setdefault(written, None if source == target else target)
                self._lengths.setdefault(small[0], set()).add(len(small))

    def __len__(self) -> int:
        return sum(map(len, self._terms.values()))

    def find(self, text: str) -> list[tuple[int, int, Span]]:
        """The terms of `text` in order, each with its start and end. The longest go first."""
        taken, found = bytearray(len(text)), []
        for start, end, target in sorted(self._matches(text), key=lambda one: one[0] - one[1]):
            if not any(taken[start:end]):
                taken[start:end] = b"\1" * (end - start)
                source = text[start:end]
                stand_ins = spans.LIKE_A_NAME if target is None else ("term", "noun", "noun")
                span = Span(target or source, spans.WORD, "term", source, stand_ins)
                found.append((start, end, span))
        return sorted(found, key=lambda one: one[0])

    def _matches(self, text: str) -> Iterator[tuple[int, int, str | None]]:
        tokens = list(_TOKEN.finditer(text))
        written = _key(token[0] for token in tokens)
        small, in_capitals = _key(token.lower() for token in written), text.isupper()
        for first, token in enumerate(small):
            for length in self._lengths.get(token, ()):
                key = small[first : first + length]
                if len(key) < length or not (forms := self._terms.get(key)):
                    continue
                fitting = written[first : first + length], key, *(forms if in_capitals else ())
                if form := next((form for form in fitting if form in forms), None):
                    yield tokens[first].start(), tokens[first + length - 1].end(), forms[form]


def _key(tokens: Iterable[str]) -> Key:
    return tuple(token.replace("’", "'") for token in tokens)
