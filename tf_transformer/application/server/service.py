"""The served model: its directions of translation, and a `Job` for each request."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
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

_LINE_END = re.compile(r"(\r\n?|\n)")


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
        protect: bool = True,
        glossary: Terms | None = None,
        **job_options: Any,
    ) -> None:
        self.limits, self.protect, self.metrics = limits, protect, Metrics()
        source, target = engine.languages
        named = Languages(source_lang or source, target or target_lang)
        self.default = dataclasses.replace(engine.description, languages=named)
        # Under the model's own codes for its target languages, or under None if it has no choice.
        self.directions: dict[str | None, Description] = {
            code: targets.with_language(self.default, code, "The model")
            for code in engine.vocabulary.prefixes.by_language
        } or {None: self.default}
        self._batcher = Batcher(engine, batch_size, self.metrics.batch_sentences.observe)
        self._decoding_options = dict(decoding_options)
        self._job_options: dict[str, Any] = job_options | {
            "batch_size": batch_size,
            "protect": protect,
            "quiet": True,
        }
        self._glossary = glossary
        first = self.job(Client())
        self.decoding, self._glossary = first.decoding, first.glossary
        # A wrong option fails here, and no request waits for a graph to be traced. Protection asks
        # for the whole beam when it tries a sentence again.
        for n_best in {1, self.decoding.beam_size}:
            self.job(Client(), n_best=n_best).translate(["Hello."])

    def job(self, client: Client, direction: Description | None = None, **decoding: Any) -> Job:
        """A new job, so that nothing carries over from one request to another."""
        direction = direction or self.default
        has_glossary = direction.languages.target == self.default.languages.target
        return Job(
            QueuedEngine(self._batcher, client, direction),
            self._decoding_options | decoding,
            glossary=self._glossary if has_glossary else None,
            **self._job_options,
        )

    def check_size(self, texts: Sequence[str]) -> None:
        """Refuses a request with too much text. An empty text counts as one character."""
        if (size := sum(len(text) or 1 for text in texts)) > self.limits.max_characters:
            raise HTTPException(
                413,
                f"The request has {size:,} characters, and this server's limit is "
                f"{self.limits.max_characters:,}. Send the text in several requests.",
            )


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
