"""What each warning says, and the faults that show in any output, protected or not."""

import re
from collections.abc import Iterable

from tf_transformer.application.protection.asking import Fault
from tf_transformer.config import TransformerConfig

_MESSAGES = {
    "no tag": "it does not begin with one of the model's tags, such as {detail}.",
    "unknown tag": "the model does not have the tag {detail}, so it wrote its default language.",
    "direction": "the model did not learn to translate {detail}.",
    "language": "the translation does not seem to be in {detail}; the model may not have learned "
    "this direction.",
    "cut": "a sentence has more than the model's {limit} pieces, so it was translated in parts.",
    "nothing": "the model gave no text for a sentence.",
    "untranslated": '"{detail}" came back untranslated.',
    "truncated": "the translation hit its length cap, so it is unfinished or repeats itself. "
    "extra_length raises the cap{positions}; no_repeat_ngram_size stops repeats.",
    "loop": "the translation repeats itself; no_repeat_ngram_size stops repeats.",
    "omitted": 'the translation seems to leave out "{detail}".',
    "made up": 'the model hardly looked at the source, so "{detail}" may be made up.',
    "foreign": '"{detail}" does not seem to be in a language that the model translates from.',
    "symbols": "the translation differs from its source in {detail}, which may be code.",
    "guessed": "the model found no place for {detail}, so its place is a guess.",
    "order": "the model changed the order of {detail}. They were put back in their order, so they "
    "may be in each other's places; give them names or numbers.",
    "missing": "the translation does not seem to have the source's {detail}.",
    "invented": "the translation has a number that the source has not: {detail}.",
    "term": "the model would not use the glossary's term {detail}.",
    "form": "the glossary's term {detail} may have the wrong ending.",
    "lost": "the model's vocabulary lacks {detail}, so that is missing from the translation.",
    "unspelled": "the translation is missing a character that the model cannot write.",
    "unscored": "no score, as a side has more than the model's {limit} pieces.",
}
_LONGEST_DETAIL = 80
_LOOP = re.compile(r"(?=.{0,3}[^\W\d_])(.{3,40}?)\1\1")


def messages(faults: Iterable[Fault], config: TransformerConfig) -> dict[str, str]:
    """One message for each kind among `faults`."""
    details: dict[str, dict[str, None]] = {}
    for kind, detail in faults:
        details.setdefault(kind, {})[detail] = None
    positions = f", but the model has learned positions for {config.longest_output} pieces only"
    return {
        kind: _MESSAGES[kind].format(
            detail=_shortened((" … " if '"{' in _MESSAGES[kind] else " ").join(its)),
            limit=config.max_length - 1,
            positions=positions if config.longest_output else "",
        )
        for kind, its in details.items()
    }


def _shortened(detail: str) -> str:
    return detail if len(detail) <= _LONGEST_DETAIL else detail[:_LONGEST_DETAIL] + "…"


def of_output(source: str, output: str, truncated: bool) -> list[Fault]:
    """Whether an output is empty, unfinished or goes round in circles."""
    if not output or truncated:
        return [Fault("truncated" if output else "nothing")]
    return [Fault("loop")] * _loops(source, output)


def _loops(source: str, output: str) -> bool:
    """Whether the output has something three times in a row, and the source has nothing so."""
    words = output.split()
    if len(output) < 1.3 * len(source) and len(words) - len(set(words)) < 2:  # This is quicker.
        return False
    plain = f"{source.lower()} ".replace(",", "")
    return bool(_LOOP.search(f"{output} ")) and not _LOOP.search(plain)
