"""How the work on one sentence asks the model for things, without calling it.

That work is a generator that yields a question and is sent the answer. So it reads as if it had the
model to itself, while `in_rounds` puts the questions of all sentences into the same batches.
"""

import itertools
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

from tf_transformer.text import sentences

Result = TypeVar("Result")


class Output(NamedTuple):
    """A hypothesis as the model wrote it, on one line."""

    text: str
    score: float
    truncated: bool
    lost: Sequence[str] = ()  # The source's characters that the vocabulary lacks and it does too.
    unspelled: int = 0  # Characters that the model wanted to write, and could not.


class Searches(NamedTuple):
    """Answered by a list of `Output` for each source, best first. None are empty."""

    sources: Sequence[str]


class Scores(NamedTuple):
    """Answered by each target's log-probability, or by None where the model cannot take a pair."""

    pairs: Sequence[tuple[str, str]]


Asking = Generator[Searches | Scores, Any, Result]


def joined(parts: Sequence[Output]) -> Output:
    """The output for a sentence, from those for its parts."""
    return Output(
        sentences.join(part.text for part in parts),
        sum(part.score for part in parts),
        any(part.truncated for part in parts),
        [run for part in parts for run in part.lost],
        sum(part.unspelled for part in parts),
    )


def in_rounds(
    tasks: Sequence[tuple[str, Asking[Result]]],
    search: Callable[[Sequence[str]], Sequence[Any]],
    score: Callable[[Sequence[tuple[str, str]]], Sequence[Any]],
) -> list[Result]:
    """Runs each task to its end. With it comes the tag that goes before its sources."""
    results: dict[int, Result] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(tasks)))
    while answers:
        searches, scores = {}, {}
        for index, answer in answers.items():
            tag, task = tasks[index]
            try:
                question = task.send(answer)
            except StopIteration as end:
                results[index] = end.value
                continue
            if isinstance(question, Searches):
                searches[index] = [_tagged(tag, source) for source in question.sources]
            else:
                scores[index] = [(_tagged(tag, one), other) for one, other in question.pairs]
        answers = _answered(searches, search) | _answered(scores, score)
    return [results[index] for index in range(len(tasks))]


def _tagged(tag: str, source: str) -> str:
    return f"{tag} {source}" if tag and source else source


def _answered(questions: dict[int, Any], answer: Callable[[Any], Sequence[Any]]) -> dict[int, Any]:
    answers = iter(answer([item for items in questions.values() for item in items]))
    return {
        index: list(itertools.islice(answers, len(items))) for index, items in questions.items()
    }
