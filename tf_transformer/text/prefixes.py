"""What goes before a source to tell a model what to write.

It is `translate English to German:` for T5, `<2de>` for MADLAD-400, and a tag such as `>>de<<` for
OPUS-MT and for our own models.
"""

import dataclasses
import functools
import re

TAG = re.compile(r">>([A-Za-z0-9_-]{1,30})<<")


@dataclasses.dataclass(frozen=True)
class Prefixes:
    """A source may begin with the prefix of any language. One that does not gets `default`."""

    by_language: dict[str, str] = dataclasses.field(default_factory=dict)
    default: str = ""

    def __post_init__(self) -> None:
        texts = [*dict.values(self.by_language), self.default]
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("a prefix is not text")

    def __bool__(self) -> bool:
        return bool(self.by_language or self.default)

    @functools.cached_property
    def pattern(self) -> str:
        """Matches the prefix of a language, in Python and in TensorFlow."""
        longest_first = sorted(self.by_language.values(), key=len, reverse=True)
        return "|".join(map(re.escape, longest_first))
