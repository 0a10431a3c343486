"""What a translation leaves out or makes up, by the attention that the source's words got."""

import dataclasses
import math
from collections.abc import Callable

import regex

from tf_transformer.application.protection.asking import Fault, Output
from tf_transformer.text import sentences
from tf_transformer.text.alignment import Alignment
from tf_transformer.text.vocabulary import SPACE

# A stop with three words on each side, which "Mr." and "Mt." seldom have, and before a new start.
_STOP = regex.compile(
    r"(?<=\S \S+ \S*)[\p{STerm}…][\p{Pe}\p{Pf}\p{Pi}\"']*+ (?=[^\p{Ll}\d\p{Sc}]\S*+ \S++ \S)"
)
_NEGLECTED = 0.5  # Of the attention that one piece of the translation gives.
_WARY = 2  # Times the model's threshold. Asking again needs less reason than a warning does,
_LONGER = 1.3  # but then the answer has to show by its length that something was missing.
_BESIDE = 3  # Words. Those at the edge of a dropped sentence still get some attention.
# Of a step's attention, the source's words get about half and its end the rest. Models differ.
_LOOKED, _OF_THE_USUAL = 0.2, 0.4


def of(output: Output) -> float:
    return output.alignment.coverage if output.alignment else -math.inf


def omissions(output: Output) -> list[Fault]:
    found = output.alignment
    return [Fault("omitted", found.source[a:b]) for a, b in found.uncovered()] if found else []


def omits_more(retry: Output, first: Output) -> bool:
    return bool(omissions(retry)) and not omissions(first)


def neglected(found: Alignment) -> int:
    """How many long words got little attention. It is too unsure to warn by, but ranks answers."""
    strengths = iter(found.weights.sum(0) * len(found.weights) / found.weights.sum())
    words = regex.split(f"(?={SPACE})", " ".join(found.source_pieces))
    most = [(word, max((next(strengths) for _ in word.split()), default=0)) for word in words]
    return sum(sum(map(str.isalpha, word)) > 3 and its < _NEGLECTED for word, its in most)


def is_made_up(found: Alignment | None, sample: Callable[[], Alignment | None]) -> bool:
    """Whether the model hardly looked at the source, beside a `sample` of a right translation."""
    if not found or (share := found.weights.sum(1).mean()) > _LOOKED:
        return False
    usual = sample()
    return bool(usual and share < _OF_THE_USUAL * usual.weights.sum(1).mean())


def doubtful_stop(source: str, output: Output) -> int:
    """The end of the stop in `source` that is nearest to the words left out, or 0 if none is."""
    if not output.alignment or not _STOP.search(source):
        return 0
    tag = max(0, output.alignment.source.find(source))
    wary = dataclasses.replace(output.alignment, threshold=_WARY * output.alignment.threshold)
    near = [
        (len(source[min(stop.end(), end - tag) : max(stop.end(), start - tag)].split()), stop.end())
        for start, end in wary.uncovered()
        for stop in _STOP.finditer(source)
    ]
    distance, place = min(near, default=(0, 0))
    return place if distance <= _BESIDE else 0


def restores(apart: Output, whole: Output) -> bool:
    is_longer = len(apart.text) > _LONGER * len(whole.text)
    return of(apart) > of(whole) and (is_longer or bool(omissions(whole)))


def joined(first: Output, second: Output) -> Output:
    """Two sentences as one answer, which covers its source as well as the worse of them does."""
    worse, better = sorted((first, second), key=of)
    faults = *first.faults, *second.faults, *omissions(better)
    text = sentences.join([first.text, second.text])
    truncated = first.truncated or second.truncated
    return Output(text, first.score + second.score, truncated, faults, worse.alignment)
