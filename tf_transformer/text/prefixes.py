"""What goes before a source to tell a model what to write.

It is `translate English to German:` for T5, `<2de>` for MADLAD-400, and a tag such as `>>de<<` for
OPUS-MT and for our own models.
"""

import dataclasses
import functools
import re
from typing import Any

from tf_transformer.errors import UserError
from tf_transformer.text import languages

TAG = re.compile(r">>([A-Za-z0-9_-]{1,30})<<")
_OPUS_CODES = {"pob": "pt-br", "zhs": "zh-hans", "zht": "zh-hant"}  # ISO 639 does not have these.
_NORWEGIAN = {"no": "nb", "nb": "no"}  # Written Norwegian is Bokmål, unless it is called Nynorsk.


def language_tag(code: str) -> str:
    """The standard tag for a model's code of a language: `de` for `deu`, `pt-br` for `pob`."""
    return _OPUS_CODES.get(code) or languages.tag(code)


@dataclasses.dataclass(frozen=True)
class Prefixes:
    """A source may begin with the prefix of any language. One that does not gets `default`."""

    by_language: dict[str, str] = dataclasses.field(default_factory=dict)
    default: str = ""
    # What the model was trained on, such as ("en de", "de en"). Empty if that was not recorded.
    directions: tuple[str, ...] = dataclasses.field(default=(), compare=False)

    def __post_init__(self) -> None:
        texts = [*dict.values(self.by_language), self.default, *self.directions]
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("a prefix is not text")

    def __bool__(self) -> bool:
        return bool(self.by_language or self.default)

    def to_dict(self) -> dict[str, Any]:
        """Without `directions`, which are stored where older releases do not look."""
        return {"by_language": self.by_language, "default": self.default}

    def language_for(self, wanted: str) -> str | None:
        """The key of `by_language` that means `wanted`, if any. A tie is an error."""
        if wanted in self.by_language:
            return wanted
        tag = language_tag(wanted)
        best = self._closest(tag) or self._closest(_NORWEGIAN.get(languages.base(tag), tag))
        best = [code for code in best if self.by_language[code] == self.default] or best
        if len(best) > 1:
            raise UserError(
                f"The model has several variants of {wanted}. Choose one of "
                f"{', '.join(sorted(best))}."
            )
        return best[0] if best else None

    def _closest(self, tag: str) -> list[str]:
        fits = {code: _fit(tag, language_tag(code)) for code in self.by_language}
        most = max(fits.values(), default=0)
        return [code for code, fit in fits.items() if fit and fit == most]

    @functools.cached_property
    def pattern(self) -> str:
        """Matches the prefix of a language, in Python and in TensorFlow."""
        longest_first = sorted(self.by_language.values(), key=len, reverse=True)
        return "|".join(map(re.escape, longest_first))


def _fit(wanted: str, offered: str) -> int:
    """3 for the same tag, 2 for a variant that agrees, 1 if either names no variant, else 0."""
    if wanted == offered:
        return 3
    if not languages.closeness(wanted, offered):
        return 0
    if "-" in wanted and languages.script(wanted) != languages.script(offered):
        return 0  # Plain `zh` is in Simplified characters, so it does not serve for `zh-tw`.
    return 2 if "-" in wanted and "-" in offered else 1
