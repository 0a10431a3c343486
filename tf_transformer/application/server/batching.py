"""Merges the sentences of concurrent requests into batches for one engine."""

import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from tf_transformer.config import DecodingConfig
from tf_transformer.engines import batches
from tf_transformer.engines.engine import Engine, Hypothesis
from tf_transformer.stored.model_directory import Description

# The clients of a batch usually come straight back. The next batch waits for them for at most this
# share of the time that the last one took, so an idle server and a lone client never wait.
_PATIENCE = 0.15


class ClientLeft(Exception):
    """Nobody waits for this request any more."""


@dataclasses.dataclass(eq=False)
class Client:
    """Stands for one request."""

    has_left: bool = False


class _Item(NamedTuple):
    """A sentence to translate or, without `decoding`, a pair to score."""

    client: Client
    decoding: DecodingConfig | None
    texts: Sequence[str]
    length: int  # In tokens.
    rank: int  # The lowest goes first.
    result: Future


class Batcher:
    """Owns the engine, and calls it from one thread of its own.

    Requests take turns. A sentence's rank is the number of batches run before it came, plus its
    place in its request. So a short request overtakes most of a long one, and nothing waits for
    ever. `on_batch` is told the size of each batch.
    """

    def __init__(self, engine: Engine, batch_size: int, on_batch: Callable[[int], None]) -> None:
        self.engine = engine
        self._batch_size = batch_size
        self._on_batch = on_batch
        self._waiting: list[_Item] = []
        self._batches_run = 0
        self._arrival = threading.Condition()
        threading.Thread(target=self._run_forever, name="batcher", daemon=True).start()

    def ask(
        self, client: Client, decoding: DecodingConfig | None, rows: Sequence[Sequence[str]]
    ) -> list[Any]:
        """Waits for the engine's answer to each row, which is a source or a source and a target."""
        encode, items = self.engine.vocabulary.encode, []
        for rank, texts in enumerate(rows, self._batches_run):
            length = max(len(encode(text, target=bool(side))) for side, text in enumerate(texts))
            items.append(_Item(client, decoding, texts, length, rank, Future()))
        with self._arrival:
            self._waiting += items
            self._arrival.notify()
        return [item.result.result() for item in items]

    def _run_forever(self) -> None:
        while True:
            with self._arrival:
                self._arrival.wait_for(lambda: self._waiting)
                batch = self._take_batch()
            if not batch:
                continue
            start = time.monotonic()
            outcomes = self._run(batch)
            patience = _PATIENCE * (time.monotonic() - start)
            self._batches_run += 1
            with self._arrival:
                expected = len({item.client for item in batch + self._waiting})
                for item, outcome in outcomes:
                    if isinstance(outcome, Exception):
                        item.result.set_exception(outcome)
                    else:
                        item.result.set_result(outcome)
                self._arrival.wait_for(functools.partial(self._has_enough, expected), patience)

    def _has_enough(self, clients: int) -> bool:
        is_full = len(self._waiting) >= self._batch_size
        return is_full or len({item.client for item in self._waiting}) >= clients

    def _take_batch(self) -> list[_Item]:
        """The first in rank, with those of the next that have its search and a similar length."""
        queue = []
        for item in sorted(self._waiting, key=lambda item: item.rank):
            if item.client.has_left:
                item.result.set_exception(ClientLeft())
            else:
                queue.append(item)
        alike = [place for place, item in enumerate(queue) if item.decoding == queue[0].decoding]
        lengths = {place: queue[place].length for place in alike[: self._batch_size]}

        def memory(length: int) -> int:
            if (decoding := queue[0].decoding) is None:
                return batches.scoring_memory(self.engine.config, length)
            return batches.search_memory(self.engine.config, decoding, length)

        # A batch is filled from its longest sentence down. Those too long to share one with the
        # first in rank are left for later, so that it does not run in a small batch of leftovers.
        while chosen := next(batches.batches(lengths, self._batch_size, memory), []):
            if 0 in chosen:
                break
            del lengths[chosen[0]]
        self._waiting = [item for place, item in enumerate(queue) if place not in chosen]
        return [queue[place] for place in chosen]

    def _run(self, batch: list[_Item]) -> list[tuple[_Item, Any]]:
        """Each item with its answer, or with the exception that its own request caused."""
        self._on_batch(len(batch))
        sources, *targets = map(list, zip(*(item.texts for item in batch), strict=True))
        try:
            if (decoding := batch[0].decoding) is None:
                return list(zip(batch, self.engine.score(sources, *targets), strict=True))
            return list(zip(batch, self.engine.translate(sources, decoding), strict=True))
        except Exception as error:
            if len(clients := {item.client for item in batch}) == 1:
                return [(item, error) for item in batch]
        shares = ([item for item in batch if item.client is client] for client in clients)
        return [outcome for share in shares for outcome in self._run(share)]


class QueuedEngine(Engine):
    """The engine as one request sees it: in its own direction, and behind the batcher."""

    def __init__(self, batcher: Batcher, client: Client, direction: Description) -> None:
        self.adopt(direction)
        self._batcher, self._client = batcher, client

    def translate(
        self, sentences: Sequence[str], decoding: DecodingConfig
    ) -> list[list[Hypothesis]]:
        rows = [[self._with_prefix(sentence)] for sentence in sentences]
        return self._batcher.ask(self._client, decoding, rows)

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        rows = list(zip(map(self._with_prefix, sources), targets, strict=True))
        return self._batcher.ask(self._client, None, rows)

    def _with_prefix(self, source: str) -> str:
        """The real engine adds the prefix of its own target language, unless it finds another."""
        prefix = self.vocabulary.prefixes.default
        is_own = prefix == self._batcher.engine.vocabulary.prefixes.default
        return source if is_own or self.vocabulary.split_tag(source)[0] else f"{prefix} {source}"
