"""How the work on one sentence asks the model for things, without calling it.

That work is a generator that yields a question and is sent the answer. So it reads as if it had the
model to itself, while `translation.rounds` puts the questions of all sentences into shared batches.
"""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, TypeVar

Result = TypeVar("Result")


class Search(NamedTuple):
    """Answered by a list of `Output`, best first."""

    source: str
    whole_beam: bool = False  # Otherwise there are only as many as the user asked for.


class Scores(NamedTuple):
    """Answered by each target's log-probability, or by None where the model cannot take a pair."""

    pairs: Sequence[tuple[str, str]]


class Fault(NamedTuple):
    """The reason for a warning. `translation.faults` has the message for each `kind`."""

    kind: str
    detail: str = ""


class Output(NamedTuple):
    """A translation of one sentence."""

    text: str
    score: float = 0.0
    truncated: bool = False
    faults: tuple[Fault, ...] = ()


Asking = Generator[Search | Scores, Any, Result]
