"""How the work on one sentence asks the model for things, without calling it.

That work is a generator that yields a question and is sent the answer. So it reads as if it had the
model to itself, while `translation.rounds` puts the questions of all sentences into shared batches.
"""

from collections.abc import Generator
from typing import Any, NamedTuple, TypeVar

from tf_transformer.engines.alignment import Alignment

Result = TypeVar("Result")


class Search(NamedTuple):
    """Answered by a list of `Output`, best first."""

    source: str
    whole_beam: bool = False  # Otherwise there are only as many as the user asked for.


class Align(NamedTuple):
    """Answered by an `Alignment`, or by None if the engine has none for this pair."""

    source: str
    target: str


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
    alignment: Alignment | None = None  # Of the question and the answer, as the model had them.


Asking = Generator[Search | Align, Any, Result]
