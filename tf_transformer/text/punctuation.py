"""Moses' punctuation normalising, which older OPUS-MT models had applied to all their text."""

import functools
import re


@functools.cache
def rules(language: str | None) -> list[tuple[str, str]]:
    """Each pattern with its replacement, in the order in which they apply."""
    from sacremoses import MosesPunctNormalizer

    return [*MosesPunctNormalizer(language).substitutions, (r"^\s+|\s+$", "")]


def normalize(text: str, language: str | None) -> str:
    """Straightens quotes and dashes, and tidies the spaces around punctuation."""
    for pattern, replacement in rules(language):
        text = re.sub(pattern, replacement, text)
    return text
