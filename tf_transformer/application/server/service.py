"""The served model: its directions of translation, and a `Job` for each request."""

import contextlib
import dataclasses
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from starlette.exceptions import HTTPException

from tf_transformer.application.protection.glossary import Terms
from tf_transformer.application.server.batching import Batcher, Client, QueuedEngine
from tf_transformer.application.server.limits import Limits
from tf_transformer.application.server.metrics import Metrics
from tf_transformer.application.translation.job import Job, Translation
from tf_transformer.engines.batches import BATCH_SIZE
from tf_transformer.engines.engine import Engine
from tf_transformer.stored import targets
from tf_transformer.stored.model_directory import Description, Languages
from tf_transformer.text import languages

_LINE_END = re.compile(r"(\r\n?|\n)")
_SHORT = 200  # Characters. A request with more is long.
_LINES_AT_ONCE = 256
# Working on a text takes far more memory than the text. So of the requests whose sizes have the
# same power of two, only so many characters are worked on at once.
_CHARACTERS_AT_ONCE = 2**17


class Service:
    """What both protocols translate with. `job_options` are those of `Job`.

    `source_lang` and `target_lang` name the languages of a model that does not know its own.
    """

    def __init__(
        self,
        engine: Engine,
        limits: Limits,
        decoding_options: Mapping[str, Any],
        *,
        batch_size: int = BATCH_SIZE,
        source_lang: str | None = None,
        target_lang: str | None = None,
        keep_layout: bool = False,
        glossary: Terms | None = None,
        **job_options: Any,
    ) -> None:
        self.limits, self.keep_layout, self.metrics = limits, keep_layout, Metrics()
        source, target = engine.languages
        named = Languages(source_lang or source, target or target_lang)
        self.default = dataclasses.replace(engine.description, languages=named)
        # Under the model's own codes for its target languages, or under None if it has no choice.
        self.directions: dict[str | None, Description] = {
            code: targets.with_language(self.default, code, "The model")
            for code in engine.vocabulary.prefixes.by_language
        } or {None: self.default}
        # One long sentence takes as long as five short ones, so no bound on a batch would keep a
        # short request from waiting. It runs beside the long ones instead.
        on_batch = self.metrics.batch_sentences.observe
        self._short = Batcher(engine, batch_size, batch_size, on_batch)
        self._long = Batcher(engine, max(1, batch_size // 8), batch_size, on_batch)
        powers = range(limits.max_characters.bit_length() + 1)
        self._turns = [threading.Semaphore(_CHARACTERS_AT_ONCE >> power or 1) for power in powers]
        self._decoding_options = dict(decoding_options)
        self._job_options: dict[str, Any] = job_options | {
            "batch_size": batch_size,
            "keep_layout": keep_layout,
            "quiet": True,
        }
        self.decoding, self._glossary = engine.decoding, glossary
        first = self.job(Client())
        self.decoding, self._glossary = first.decoding, first.glossary
        # A wrong option fails here, and no request waits for a graph to be traced, for the engine's
        # lanes or for the language identifier. Protection asks for the whole beam to try again.
        for n_best in {1, self.decoding.beam_size}:
            self.job(Client(), n_best=n_best).translate(["Hello."])
        first.translate([f"{count} days." for count in range(32)])
        languages.identify("Which language is this in?")

    def job(self, client: Client, direction: Description | None = None, **decoding: Any) -> Job:
        """A new job, so that nothing carries over from one request to another."""
        direction = direction or self.default
        has_glossary = direction.languages.target == self.default.languages.target
        # Another beam size may have to be traced first.
        is_slow = client.is_long or decoding.get("beam_size") not in (None, self.decoding.beam_size)
        job = _ClientsJob(
            QueuedEngine(self._long if is_slow else self._short, client, direction),
            self._decoding_options | decoding,
            glossary=self._glossary if has_glossary else None,
            **self._job_options,
        )
        job.client = client
        return job

    def check_health(self) -> None:
        self._short.check_health()
        self._long.check_health()

    @contextlib.contextmanager
    def turn(self, client: Client, texts: Sequence[str]) -> Iterator[None]:
        """Refuses too much text, or waits for room. An empty text counts as one character."""
        self.check_health()
        if (size := sum(len(text) or 1 for text in texts)) > self.limits.max_characters:
            raise HTTPException(
                413,
                f"The request has {size:,} characters, and this server's limit is "
                f"{self.limits.max_characters:,}. Send the text in several requests.",
            )
        client.is_long = size > _SHORT
        with self._turns[size.bit_length()]:
            client.check()
            yield


class _ClientsJob(Job):
    """Takes a few lines at a time, which bounds its memory and its work for a client that left."""

    client: Client

    def translate(self, lines: Iterable[str]) -> list[list[Translation]]:
        lines, found = list(lines), []
        asked, empty = [line for line in lines if line], [Translation("", 0.0, False)]
        for start in range(0, len(asked), _LINES_AT_ONCE):
            self.client.check()
            found += super().translate(asked[start : start + _LINES_AT_ONCE])
        remaining = iter(found)
        return [next(remaining) if line else empty for line in lines]


def translate_by_line(job: Job, texts: Sequence[str]) -> list[list[Translation]]:
    """As `job.translate`, but a text may have several lines, and its line ends are kept."""
    divided = [_LINE_END.split(text) for text in texts]
    found = iter(job.translate([line for parts in divided for line in parts[::2]]))
    results = []
    for parts in divided:
        lines, versions = [next(found) for _ in parts[::2]], []
        for rank in range(max(map(len, lines))):
            chosen = [line[min(rank, len(line) - 1)] for line in lines]
            parts[::2], scores, truncated = zip(*chosen, strict=True)
            warnings = [
                f"line {number}: {warning}" if len(lines) > 1 else warning
                for number, line in enumerate(chosen, 1)
                for warning in line.warnings
            ]
            versions.append(Translation("".join(parts), sum(scores), any(truncated), warnings))
        results.append(versions)
    return results
