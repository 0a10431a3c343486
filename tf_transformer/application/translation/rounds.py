"""Runs the work on many sentences at once, so that their questions to the model share batches."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tf_transformer.application.protection.asking import Asking, Result, Search


def in_rounds(
    tasks: Sequence[tuple[str, Asking[Result]]],
    search: Callable[[Sequence[str], bool], Sequence[Any]],
    score: Callable[[Sequence[tuple[str, str]]], Sequence[Any]],
) -> list[Result]:
    """Runs each task to its end. With it comes the tag that goes before its sources."""
    results: dict[int, Result] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(tasks)))
    while answers:
        searches: dict[bool, dict[int, str]] = {}
        scores: dict[int, list[tuple[str, str]]] = {}
        for index, answer in answers.items():
            tag, task = tasks[index]
            try:
                question = task.send(answer)
            except StopIteration as end:
                results[index] = end.value
                continue
            if isinstance(question, Search):
                searches.setdefault(question.whole_beam, {})[index] = _tagged(tag, question.source)
            else:
                scores[index] = [(_tagged(tag, one), other) for one, other in question.pairs]
        found = iter(score([pair for pairs in scores.values() for pair in pairs]))
        answers = {index: list(itertools.islice(found, len(its))) for index, its in scores.items()}
        for whole_beam, sources in searches.items():
            answers.update(zip(sources, search([*sources.values()], whole_beam), strict=True))
    return [results[index] for index in range(len(tasks))]


def _tagged(tag: str, source: str) -> str:
    return f"{tag} {source}" if tag and source else source
