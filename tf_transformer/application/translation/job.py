"""One text on its way through an engine."""

import functools
import heapq
import logging
import math
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tf_transformer.application.protection import coverage, familiarity, messages, protector
from tf_transformer.application.protection.asking import Asking, Fault, Output, Search
from tf_transformer.application.protection.glossary import Glossary, Terms
from tf_transformer.application.protection.sentence import MARK, Sentence
from tf_transformer.application.translation import faults, links
from tf_transformer.application.translation.rounds import in_rounds
from tf_transformer.application.translation.segments import Line, Segmenter
from tf_transformer.engines import alignment, bare, batches
from tf_transformer.engines.batches import BATCH_SIZE
from tf_transformer.engines.engine import Attended, Engine, Hypothesis, Languages
from tf_transformer.errors import UserError
from tf_transformer.text import sentences, unknown
from tf_transformer.text.lines import LINE_LIMIT, clean

_WARNINGS_OF_A_KIND = 5
_NAMES = "Anna, Tom: 25."
# For a source that the model cannot take, or a search in which every score was NaN.
_NOTHING = Output("", -math.inf, faults=(Fault("nothing"),))

_logger = logging.getLogger("tf_transformer.translator")  # The name by which users know it.


class Translation(Hypothesis):
    """One translation of one line. It unpacks as `text, score, truncated`.

    Its `warnings` say what could not be kept, or looks wrong. `sentences` has each sentence of
    `text` with its own warnings, and then the whole text if some belong to no one sentence.
    `alignment` is None unless it was asked for.
    """

    warnings: list[str]
    alignment: list[tuple[int, int]] | None
    sentences: list[tuple[str, list[str]]]

    def __new__(
        cls,
        text: str,
        score: float,
        truncated: bool,
        warnings: Iterable[str] = (),
        alignment: list[tuple[int, int]] | None = None,
        sentences: Iterable[tuple[str, list[str]]] = (),
    ) -> "Translation":
        translation = super().__new__(cls, text, score, truncated)
        translation.warnings, translation.alignment = list(warnings), alignment
        translation.sentences = list(sentences)
        return translation

    def _asdict(self) -> dict[str, Any]:
        asked = {} if self.alignment is None else {"alignment": self.alignment}
        return super()._asdict() | {"warnings": self.warnings} | asked

    def _replace(self, **changes: Any) -> "Translation":
        return Translation(**(self._asdict() | vars(self) | changes))


class _Version(NamedTuple):
    """One translation of a line, and the source and the translation of each sentence in it."""

    whole: Output
    parts: list[tuple[str, Output]]


class Job:
    """Translates or scores a text, whole or a few lines at a time.

    From call to call it counts lines, for its messages, and moves its random seed on. A `quiet`
    job logs nothing: its warnings are only in the translations. Another job may take this
    one's `glossary`, so that it is read only once. With `alignments`, each translation has its
    (source word, target word) links, as `str.split` counts the words of the line and the text.
    """

    def __init__(
        self,
        engine: Engine,
        decoding_options: Mapping[str, Any],
        batch_size: int = BATCH_SIZE,
        split_sentences: bool = True,
        source_lang: str | None = None,
        *,
        protect: bool = True,
        keep_layout: bool = False,
        glossary: Terms | None = None,
        quiet: bool = False,
        alignments: bool = False,
    ) -> None:
        batches.check_batch_size(batch_size)
        self.decoding = engine.decoding.replace(**decoding_options)
        if self.decoding.samples and decoding_options.get("beam_size", 1) != 1:
            raise UserError("Sampling uses no beam; leave out beam_size, or top_k and top_p.")
        if glossary is not None and not protect:
            raise UserError("The bare model takes no glossary; leave it out, or protect the text.")
        batches.search_memory(engine.config, self.decoding, 1)  # It refuses an absurd search.
        self._engine = engine
        self._batch_size = batch_size
        self._protect = protect
        self._quiet = quiet
        self._alignments = alignments
        if alignments and not self._can_align():
            raise UserError("This model gives no alignments. If it is an export, export it again.")
        self._limit = engine.config.max_length - 1
        self._familiar = familiarity.of(engine.vocabulary)
        direction = Languages(source_lang or engine.languages.source, engine.languages.target)
        self.glossary = None if glossary is None else Glossary.load(glossary, direction)
        self._segment = Segmenter(
            engine,
            source_lang,
            split=split_sentences,
            protect=protect,
            keep_layout=keep_layout,
            glossary=self.glossary,
        )
        self._seeds = random.Random(self.decoding.seed)
        self._lines_done = 0
        self._warned: dict[str, int] = {}
        self.lines_with_warnings = 0

    def translate(self, lines: Iterable[str]) -> list[list[Translation]]:
        """The hypotheses of the text's next lines."""
        texts = _checked(lines, "lines")
        segmented = [*map(self._segment, texts)]
        found = self._translate(segmented)
        results = [[*map(self._translation, versions)] for versions in found]
        if self._alignments:
            for text, line, versions, its in zip(texts, segmented, found, results, strict=True):
                for version, translation in zip(versions, its, strict=True):
                    pairs = [(source, output.text) for source, output in version.parts]
                    whole = text, translation.text
                    translation.alignment = links.of_line(
                        whole, pairs, line.direction.tag, self._align
                    )
        for best, *_ in found:
            self._report(faults.messages(best.whole.faults, self._engine.config))
        return results

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[float | None]:
        """The log-probabilities of the text's next pairs."""
        pairs = [(clean(one), clean(other)) for one, other in checked_pairs(sources, targets)]
        scores = bare.score(self._engine, pairs, self._batch_size)
        for pair, score in zip(pairs, scores, strict=True):
            is_too_long = score is None and max(bare.count_pieces(self._engine, pair)) > self._limit
            self._report(faults.messages([Fault("unscored")] * is_too_long, self._engine.config))
        return scores

    def _translation(self, version: _Version) -> Translation:
        def warnings(output: Output) -> list[str]:
            return [*faults.messages(output.faults, self._engine.config).values()]

        warned = [(one.text.strip(), warnings(one)) for _, one in version.parts]
        if {*version.whole.faults} - {fault for _, one in version.parts for fault in one.faults}:
            warned.append((version.whole.text, warnings(version.whole)))
        return Translation(*version.whole[:3], warnings(version.whole), sentences=warned)

    def _translate(self, lines: Sequence[Line]) -> list[list[_Version]]:
        has_beam = self.decoding.beam_size > 1 and not self.decoding.samples
        model = protector.Model(self._familiar, has_beam, self._can_align)
        work = (
            functools.partial(protector.translate, model=model) if self._protect else _unprotected
        )
        # Each task is a generator that yields questions. `in_rounds` batches them, and `_search`
        # and `_align` put them to the engine.
        tasks = [
            (line.direction.tag, work(segment.sentence))
            for line in lines
            for cell in line.cells
            for segment in cell
        ]
        done = iter(in_rounds(tasks, self._search, self._align))
        found = [
            self._combine(line, [next(done) for cell in line.cells for _ in cell]) for line in lines
        ]
        return self._with_branches(lines, found) if any(line.messages for line in lines) else found

    def _with_branches(
        self, lines: Sequence[Line], found: list[list[_Version]]
    ) -> list[list[_Version]]:
        """An ICU message comes through as a placeholder. Now its branches are translated."""
        branches = [
            self._segment.branch(text, line.direction)
            for line in lines
            for message in line.messages
            for text in messages.branches(message)
        ]
        translated = (best.whole for best, *_ in self._translate(branches))
        for line, versions in zip(lines, found, strict=True):
            for message in line.messages:
                own = [next(translated) for _ in messages.branches(message)]
                new = messages.filled(message, [one.text for one in own])
                for index, (whole, parts) in enumerate(versions):
                    parts = [(s, o._replace(text=o.text.replace(message, new))) for s, o in parts]
                    whole = _summed(whole.text.replace(message, new, 1), [whole, *own])
                    versions[index] = _Version(whole, parts)
        return found

    def _can_align(self) -> bool:
        return bool(self._engine.alignment or self._sample)

    @functools.cached_property
    def _sample(self) -> alignment.Alignment | None:
        """The alignment of a pair that is right in many languages, if the engine gives any."""
        return self._align([(_NAMES, _NAMES)])[0]

    def _align(
        self, pairs: Sequence[tuple[str, str | Hypothesis]]
    ) -> list[alignment.Alignment | None]:
        return alignment.align(self._engine, pairs, self._batch_size)

    def _search(self, sources: Sequence[str], whole_beam: bool) -> list[list[Output]]:
        decoding = self.decoding
        if whole_beam:
            decoding = decoding.replace(n_best=decoding.beam_size)
        found = bare.search(self._engine, sources, decoding, self._batch_size, self._seeds)
        pairs = [(source, one) for source, its in zip(sources, found, strict=True) for one in its]
        asked = [(s, one if isinstance(one, Attended) else clean(one.text)) for s, one in pairs]
        aligned = self._align(asked) if self._protect else [None] * len(pairs)
        outputs = (self._output(*pair, its) for pair, its in zip(pairs, aligned, strict=True))
        return [[next(outputs) for _ in its] or [_NOTHING] for its in found]

    def _output(
        self, source: str, found: Hypothesis, aligned: alignment.Alignment | None
    ) -> Output:
        complete = self._familiar.with_its_capital if self._protect else None
        text, lost, unspelled = unknown.restore(
            self._engine.vocabulary, source, found.text, complete
        )
        text = clean(text)  # Byte fallback lets a model write anything, line breaks too.
        own = faults.of_output(source, text, found.truncated)
        own += [Fault("lost", run) for run in lost if text] + [Fault("unspelled")] * bool(unspelled)
        own += [Fault("made up", text)] * coverage.is_made_up(aligned, lambda: self._sample)
        return Output(text, float(found.score), bool(found.truncated), tuple(own), aligned)

    def _combine(self, line: Line, parts: list[list[Output]]) -> list[_Version]:
        """A line's hypotheses from those of its sentences."""
        segments = [segment for cell in line.cells for segment in cell]
        for segment, found in zip(segments, parts, strict=True):
            own = [Fault("cut")] * segment.was_cut
            if self._protect and line.direction.is_foreign(MARK.sub("", segment.sentence.body)):
                own.append(Fault("foreign", segment.text.strip()))
            found[:] = (one._replace(faults=(*own, *one.faults)) for one in found)
        if self.decoding.samples:
            count = max(map(len, parts), default=1)
            choices = [[found[rank % len(found)] for found in parts] for rank in range(count)]
        else:
            choices = _best_choices(parts, self.decoding.n_best)
        has_words = any(segment.sentence.body for segment in segments)
        versions = []
        for choice in choices:
            texts = (one.text for one in choice)
            cells = [sentences.join([next(texts) for _ in cell]) for cell in line.cells]
            text = "".join(gap + cell for gap, cell in zip(line.gaps, [*cells, ""], strict=True))
            own = line.direction.check(text) if has_words and self._protect else []
            own += line.direction.faults * has_words
            whole = _summed(text, [Output("", faults=tuple(own)), *choice])
            versions.append(
                _Version(whole, [*zip((s.text for s in segments), choice, strict=True)])
            )
        return versions

    def _report(self, warnings: Mapping[str, str]) -> None:
        """Counts a line, and logs its warnings, which are given by their kind."""
        self._lines_done += 1
        self.lines_with_warnings += bool(warnings)
        for kind, message in warnings.items():
            self._warned[kind] = count = self._warned.get(kind, 0) + 1
            if count <= _WARNINGS_OF_A_KIND and not self._quiet:
                last = " Further lines like it are not reported." * (count == _WARNINGS_OF_A_KIND)
                _logger.warning("line %d: %s%s", self._lines_done, message, last)


def _unprotected(sentence: Sentence) -> Asking[list[Output]]:
    """The translations as the model writes them."""
    if not sentence.body:
        return [Output(sentence.head + sentence.tail)]
    found = yield Search(sentence.source({}))
    return [one._replace(text=one.text + sentence.tail) for one in found]


def _summed(text: str, parts: Sequence[Output]) -> Output:
    """The output whose `text` is made of these parts."""
    score, truncated = sum(one.score for one in parts), any(one.truncated for one in parts)
    return Output(text, score, truncated, tuple(fault for one in parts for fault in one.faults))


def checked_pairs(sources: Iterable[str], targets: Iterable[str]) -> list[tuple[str, str]]:
    sides = _checked(sources, "sources"), _checked(targets, "targets")
    if len(sides[0]) != len(sides[1]):
        raise UserError(
            f"There are {len(sides[0]):,} sources but {len(sides[1]):,} targets; "
            "each source needs one target."
        )
    return list(zip(*sides, strict=True))


def _checked(lines: Iterable[str], name: str) -> list[str]:
    if isinstance(lines, str | bytes) or not isinstance(lines, Iterable):
        raise UserError(
            f"{name} must be a list of strings, not one {type(lines).__name__}. "
            'For one line, pass ["A dog runs."].'
        )
    lines = list(lines)
    for index, line in enumerate(lines):
        if not isinstance(line, str):
            raise UserError(f"{name}[{index}] must be a string, not {type(line).__name__}.")
        if len(line) > LINE_LIMIT:
            raise UserError(
                f"{name}[{index}] is longer than the limit of {LINE_LIMIT:,} characters; "
                "pass each paragraph as a string of its own."
            )
    return lines


def _best_choices(parts: Sequence[Sequence[Output]], count: int) -> list[list[Output]]:
    """The `count` ways to take one hypothesis from each part that have the best total score."""
    if count == 1:
        return [[found[0] for found in parts]]
    # A path is (score, last hypothesis, the path before it), so that extending one copies nothing.
    paths: list[tuple[float, Any, Any]] = [(0.0, None, None)]
    for found in parts:
        longer = ((path[0] + one.score, one, path) for path in paths for one in found)
        paths = heapq.nlargest(count, longer, key=lambda path: path[0])
    choices = []
    for path in paths:
        choice = []
        while path[2] is not None:
            choice.append(path[1])
            path = path[2]
        choices.append(choice[::-1])
    return choices
