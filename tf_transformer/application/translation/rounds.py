"""Runs the work on many sentences at once, so that their questions to the model share batches."""

from collections.abc import Callable, Sequence
from typing import Any

from tf_transformer.application.protection.asking import Asking, Result, Search


def in_rounds(
    tasks: Sequence[tuple[str, Asking[Result]]],
    search: Callable[[Sequence[str], bool], Sequence[Any]],
    align: Callable[[Sequence[tuple[str, str]]], Sequence[Any]],
) -> list[Result]:
    """Runs each task to its end. With it comes the tag that goes before its sources."""
    results: dict[int, Result] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(tasks)))
    while answers:
        searches: dict[bool, dict[int, str]] = {}
        pairs: dict[int, tuple[str, str]] = {}
        for index, answer in answers.items():
            tag, task = tasks[index]
            try:
                question = task.send(answer)
            except StopIteration as end:
                results[index] = end.value
                continue
            source = f"{tag} {question.source}" if tag and question.source else question.source
            if isinstance(question, Search):
                searches.setdefault(question.whole_beam, {})[index] = source
            else:
                pairs[index] = source, question.target
        answers = dict(zip(pairs, align([*pairs.values()]), strict=True))
        for whole_beam, sources in searches.items():
            answers.update(zip(sources, search([*sources.values()], whole_beam), strict=True))
    return [results[index] for index in range(len(tasks))]
