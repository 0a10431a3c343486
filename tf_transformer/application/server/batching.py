"""Merges the sentences of concurrent requests into batches for one engine."""

import ctypes
import dataclasses
import functools
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Literal, NamedTuple

import numpy as np
from starlette.exceptions import HTTPException

from tf_transformer.config import DecodingConfig
from tf_transformer.engines import batches
from tf_transformer.engines.engine import Engine, Hypothesis
from tf_transformer.stored.model_directory import Description

STOPPED = "The model has stopped, so the server must be restarted."

# The clients of a batch usually come straight back. The next batch waits for them for at most this
# share of the time that the last one took, so an idle server and a lone client never wait.
_PATIENCE = 0.15
_BATCH_SECONDS = 1.0

# A search with these options, or the name of the engine's method for pairs.
Question = DecodingConfig | Literal["score", "attention"]

_logger = logging.getLogger(__name__)
# glibc would keep for each of the engine's threads the most memory that it has ever needed.
_trim_memory = sys.platform == "linux" and getattr(ctypes.CDLL(None), "malloc_trim", None)


class ClientLeft(Exception):
    """Nobody waits for this request any more."""


@dataclasses.dataclass(eq=False)
class Client:
    """Stands for one request."""

    has_left: bool = False
    is_long: bool = False

    def check(self) -> None:
        if self.has_left:
            raise ClientLeft


class _Item(NamedTuple):
    client: Client
    question: Question
    texts: Sequence[str]
    length: int  # In tokens.
    rank: int  # The lowest goes first.
    result: Future


def log_failure(what: str, error: BaseException) -> None:
    """An exception's message may quote users' text, so only its type and place are logged."""
    where = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    _logger.error("%s failed with %s:\n%s", what, type(error).__name__, where)


class Batcher:
    """Calls the engine from one thread of its own, and tells `on_batch` each batch's size.

    Requests take turns. A sentence's rank is the number of batches run before it came, plus its
    place in its request. So a new request overtakes most of an old one, and nothing waits for ever.
    Between `smallest` and `largest`, the batch size follows what the engine can do in a second.
    """

    def __init__(
        self, engine: Engine, smallest: int, largest: int, on_batch: Callable[[int], None]
    ) -> None:
        self.engine, self._has_stopped = engine, False
        self._batch_size, self._smallest, self._largest = smallest, smallest, largest
        self._on_batch = on_batch
        self._waiting: list[_Item] = []  # They stay here until they have their answers.
        self._batches_run = 0
        self._arrival = threading.Condition()
        threading.Thread(target=self._run_forever, name="batcher", daemon=True).start()

    def ask(self, client: Client, question: Question, rows: Sequence[Sequence[str]]) -> list[Any]:
        """Waits for the engine's answer to each row, which is a source or a source and a target."""
        encode, items = self.engine.vocabulary.encode, []
        for rank, texts in enumerate(rows, self._batches_run):
            length = max(len(encode(text, target=bool(side))) for side, text in enumerate(texts))
            items.append(_Item(client, question, texts, length, rank, Future()))
        with self._arrival:
            self.check_health()
            self._waiting += items
            self._arrival.notify()
        return [item.result.result() for item in items]

    def check_health(self) -> None:
        if self._has_stopped:
            raise HTTPException(503, STOPPED)

    def _run_forever(self) -> None:
        try:
            while True:
                self._run_next()
        except BaseException as error:
            log_failure("The thread that runs the model", error)
            with self._arrival:
                self._has_stopped = True
                self._answer([(item, HTTPException(503, STOPPED)) for item in self._waiting])

    def _run_next(self) -> None:
        with self._arrival:
            self._arrival.wait_for(lambda: self._waiting)
            self._answer([(item, ClientLeft()) for item in self._waiting if item.client.has_left])
            if not self._waiting:
                return
            batch = self._choose_batch()
        start = time.perf_counter()
        outcomes = self._run(batch)
        seconds = time.perf_counter() - start
        self._batches_run += 1
        if isinstance(batch[0].question, DecodingConfig):  # The others take far less time.
            fitting = int(len(batch) * _BATCH_SECONDS / seconds)
            self._batch_size = min(max(self._smallest, fitting), self._largest)
        with self._arrival:
            enough = functools.partial(self._has_enough, self._count_clients())
            self._answer(outcomes)
        if _trim_memory and seconds > _BATCH_SECONDS / 5:  # Beside so much work, it is free.
            _trim_memory(0)
        with self._arrival:
            self._arrival.wait_for(enough, _PATIENCE * seconds)

    def _answer(self, outcomes: list[tuple[_Item, Any]]) -> None:
        for item, outcome in outcomes:
            if isinstance(outcome, Exception):
                item.result.set_exception(outcome)
            else:
                item.result.set_result(outcome)
        self._waiting = [item for item in self._waiting if not item.result.done()]

    def _count_clients(self) -> int:
        return len({item.client for item in self._waiting})

    def _has_enough(self, clients: int) -> bool:
        return len(self._waiting) >= self._batch_size or self._count_clients() >= clients

    def _choose_batch(self) -> list[_Item]:
        """The first in rank, with those of the next that have its question and a similar length."""
        queue = sorted(self._waiting, key=lambda item: item.rank)
        question = queue[0].question
        alike = [item for item in queue if item.question == question][: self._batch_size]
        lengths = {place: item.length for place, item in enumerate(alike)}

        def memory(length: int) -> int:
            if isinstance(question, DecodingConfig):
                return self.engine.search_memory(question, length)
            return batches.scoring_memory(self.engine.config, length)

        # A batch is filled from its longest sentence down. Those too long to share one with the
        # first in rank are left for later, so that it does not run in a small batch of leftovers.
        while 0 not in (chosen := next(batches.batches(lengths, self._batch_size, memory))):
            del lengths[chosen[0]]
        return [alike[place] for place in chosen]

    def _run(self, batch: list[_Item]) -> list[tuple[_Item, Any]]:
        """Each item with its answer, or with the exception that its own request caused."""
        self._on_batch(len(batch))
        sources, *targets = map(list, zip(*(item.texts for item in batch), strict=True))
        try:
            if isinstance(question := batch[0].question, DecodingConfig):
                return list(zip(batch, self.engine.translate(sources, question), strict=True))
            found = getattr(self.engine, question)(sources, *targets)
            return list(zip(batch, [None] * len(batch) if found is None else found, strict=True))
        except Exception as error:
            if len(clients := {item.client for item in batch}) == 1:
                return [(item, error) for item in batch]
        shares = ([item for item in batch if item.client is client] for client in clients)
        return [outcome for share in shares for outcome in self._run(share)]


class QueuedEngine(Engine):
    """The engine as one request sees it: in its own direction, and behind a batcher."""

    def __init__(self, batcher: Batcher, client: Client, direction: Description) -> None:
        self.adopt(direction)
        self._batcher, self._client = batcher, client

    def translate(
        self, sentences: Sequence[str], decoding: DecodingConfig
    ) -> list[list[Hypothesis]]:
        return self._ask(decoding, sentences)

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        return self._ask("score", sources, targets)

    def attention(self, sources: Sequence[str], targets: Sequence[str]) -> np.ndarray | None:
        found = self._ask("attention", sources, targets)
        if any(one is None for one in found):
            return None
        shape = np.max([one.shape for one in found], 0)  # They may come from several batches.
        return np.stack([np.pad(one, [(0, more) for more in shape - one.shape]) for one in found])

    def _ask(self, question: Question, sources: Sequence[str], *targets: Sequence[str]) -> Any:
        rows = list(zip(map(self._with_prefix, sources), *targets, strict=True))
        return self._batcher.ask(self._client, question, rows)

    def _with_prefix(self, source: str) -> str:
        """The real engine adds the prefix of its own target language, unless it finds another."""
        prefix = self.vocabulary.prefixes.default
        is_own = prefix == self._batcher.engine.vocabulary.prefixes.default
        return source if is_own or self.vocabulary.split_tag(source)[0] else f"{prefix} {source}"
