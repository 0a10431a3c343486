"""One text on its way through an engine."""

import functools
import heapq
import logging
import math
import os
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tf_transformer.errors import UserError
from tf_transformer.files import PathLike
from tf_transformer.formats.engine import Engine, Hypothesis, Languages
from tf_transformer.text import languages, sentences, unknown
from tf_transformer.text.glossary import Glossary
from tf_transformer.text.lines import LINE_LIMIT, clean
from tf_transformer.text.protected import Sentence
from tf_transformer.text.segments import Line, Segmenter
from tf_transformer.translation import asking, batches, repair
from tf_transformer.translation.asking import Output
from tf_transformer.translation.batches import BATCH_SIZE
from tf_transformer.translation.repair import Fault, Translated

Terms = PathLike | Mapping[str, str] | Iterable[Sequence[str]]

_WARNINGS_OF_A_KIND = 5
_NOTHING = Output("", -math.inf, False)  # For a search in which every score was NaN.
_MESSAGES = {
    "tag": "it does not begin with one of the model's tags, such as {detail}.",
    "cut": "a sentence has more than the model's {limit} pieces, so it was translated in parts.",
    "nothing": "the model gave no text for a sentence.",
    "truncated": "the translation hit its length cap, so it is unfinished or repeats itself. "
    "extra_length raises the cap{positions}; no_repeat_ngram_size stops repeats.",
    "loop": "the translation repeats itself; no_repeat_ngram_size stops repeats.",
    "short": "the translation is far shorter than its source, so something may be missing.",
    "guessed": "the model found no place for {detail}, so its place is a guess.",
    "invented": "the translation has a number that the source has not: {detail}.",
    "lost": "the model's vocabulary lacks {detail}, so that is missing from the translation.",
    "unspelled": "the translation is missing a character that the model cannot write.",
    "unscored": "no score, as a side has more than the model's {limit} pieces.",
}

_logger = logging.getLogger("tf_transformer.translator")  # The name by which users know it.


class Translation(Hypothesis):
    """One translation of one line. It unpacks as `text, score, truncated`, and also has `warnings`:
    what could not be kept, or looks wrong.
    """

    warnings: list[str]

    def __new__(
        cls, text: str, score: float, truncated: bool, warnings: Iterable[str] = ()
    ) -> "Translation":
        translation = super().__new__(cls, text, score, truncated)
        translation.warnings = list(warnings)
        return translation

    def _asdict(self) -> dict[str, Any]:
        return super()._asdict() | {"warnings": self.warnings}

    def _replace(self, **changes: Any) -> "Translation":
        return Translation(**self._asdict() | changes)


class Job:
    """Translates or scores a text, whole or a few lines at a time.

    From call to call it counts lines, for its messages, and moves its random seed on. A `quiet`
    job logs nothing: its warnings are only in the translations.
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
    ) -> None:
        batches.check_batch_size(batch_size)
        self.decoding = engine.decoding.replace(**decoding_options)
        if self.decoding.samples and decoding_options.get("beam_size", 1) != 1:
            raise UserError("Sampling uses no beam; leave out beam_size, or top_k and top_p.")
        if glossary is not None and not protect:
            raise UserError("The bare model takes no glossary; leave it out, or protect the text.")
        self._search_memory = functools.partial(batches.search_memory, engine.config, self.decoding)
        self._search_memory(1)
        self._engine = engine
        self._batch_size = batch_size
        self._protect = protect
        self._quiet = quiet
        self._limit = engine.config.max_length - 1
        source, target = source_lang or engine.languages.source, engine.languages.target
        self._languages = Languages(*(one and languages.base(one) for one in (source, target)))
        # A sentence is counted with the default prefix, and its line may ask for a longer one.
        vocabulary = engine.vocabulary
        prefixes = (vocabulary.prefixes.default, *vocabulary.tags)
        lengths = [len(vocabulary.prefix_ids(prefix)) for prefix in prefixes]
        self._tags_needed = frozenset() if vocabulary.prefixes.default else vocabulary.tags
        self._segment = Segmenter(
            vocabulary,
            self._limit - (max(lengths) - lengths[0]),
            language=source,
            split=split_sentences,
            protect=protect,
            keep_layout=keep_layout,
            glossary=None if glossary is None else _glossary(glossary, Languages(source, target)),
        )
        self._seeds = random.Random(self.decoding.seed)
        self._lines_done = 0
        self._warned: dict[str, int] = {}
        self.lines_with_warnings = 0

    def translate(self, lines: Iterable[str]) -> list[list[Translation]]:
        """The hypotheses of the text's next lines."""
        divided = [self._segment(line) for line in _checked(lines, "lines")]
        tasks = [
            (line.tag, self._task(sentence, line.tag))
            for line in divided
            for cell in line.cells
            for sentence, _ in cell
        ]
        translated = iter(asking.in_rounds(tasks, self._search, self._score))
        return [
            self._combine(line, [next(translated) for cell in line.cells for _ in cell])
            for line in divided
        ]

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[float | None]:
        """The log-probabilities of the text's next pairs."""
        sides = _checked(sources, "sources"), _checked(targets, "targets")
        if len(sides[0]) != len(sides[1]):
            raise UserError(
                f"There are {len(sides[0]):,} sources but {len(sides[1]):,} targets; "
                "each source needs one target."
            )
        pairs = [(clean(source), clean(target)) for source, target in zip(*sides, strict=True)]
        scores = self._score(pairs)
        for pair, score in zip(pairs, scores, strict=True):
            is_too_long = score is None and max(self._counts(pair)) > self._limit
            self._report([Fault("unscored")] * is_too_long)
        return scores

    def _task(self, sentence: Sentence, tag: str) -> asking.Asking[list[Translated]]:
        if not self._protect:
            return repair.bare(sentence)
        known = self._languages._replace(target=None) if tag else self._languages
        return repair.Repair(sentence, self._segment.familiar, known)()

    def _counts(self, pair: tuple[str, str]) -> tuple[int, int]:
        encode = self._engine.vocabulary.encode
        return len(encode(pair[0])), len(encode(pair[1], target=True))

    def _score(self, pairs: Sequence[tuple[str, str]]) -> list[float | None]:
        distinct = list(dict.fromkeys(pairs))
        lengths = {
            index: max(counts)
            for index, counts in enumerate(map(self._counts, distinct))
            if 0 < min(counts) <= max(counts) <= self._limit
        }
        scores: dict[tuple[str, str], float] = {}
        memory = functools.partial(batches.scoring_memory, self._engine.config)
        for batch in batches.batches(lengths, self._batch_size, memory):
            asked = [distinct[index] for index in batch]
            found = self._engine.score([one for one, _ in asked], [other for _, other in asked])
            scores.update(zip(asked, map(float, found), strict=True))
        return list(map(scores.get, pairs))

    def _search(self, sources: Sequence[str]) -> list[list[Output]]:
        """What the engine finds, in the order asked. It is not asked what it cannot take."""
        # A repeated sentence is searched for once, but drawn anew each time.
        first: dict[str, int] = {}
        places = [
            index if self.decoding.samples else first.setdefault(source, index)
            for index, source in enumerate(sources)
        ]
        vocabulary = self._engine.vocabulary
        lengths = {index: len(vocabulary.encode(sources[index])) for index in set(places)}
        lengths = {index: length for index, length in lengths.items() if 0 < length <= self._limit}
        complete = self._segment.familiar.with_its_capital if self._protect else None
        results = {}
        for batch in batches.batches(lengths, self._batch_size, self._search_memory):
            decoding = self.decoding
            if decoding.samples and decoding.seed is not None:
                decoding = decoding.replace(seed=self._seeds.randrange(2**31))
            answers = self._engine.translate([sources[index] for index in batch], decoding)
            for index, found in zip(batch, answers, strict=True):
                source = sources[index]
                texts = (unknown.restore(vocabulary, source, one.text, complete) for one in found)
                # Byte fallback lets a model write anything, line breaks too.
                results[index] = [
                    Output(clean(text), float(one.score), bool(one.truncated), lost, unspelled)
                    for (text, lost, unspelled), one in zip(texts, found, strict=True)
                ]
        return [results.get(index) or [_NOTHING] for index in places]

    def _combine(self, line: Line, parts: Sequence[Sequence[Translated]]) -> list[Translation]:
        """A line's hypotheses from those of its sentences. Scores add up."""
        if self.decoding.samples:
            count = max(map(len, parts), default=1)
            choices = [[found[rank % len(found)] for found in parts] for rank in range(count)]
        else:
            choices = _best_choices(parts, self.decoding.n_best)
        segments = [segment for cell in line.cells for segment in cell]
        common = [Fault("cut")] * any(segment.was_cut for segment in segments)
        if self._tags_needed and not line.tag and any(one.sentence.body for one in segments):
            common.insert(0, Fault("tag", min(self._tags_needed)))
        translations: list[Translation] = []
        for choice in choices:
            texts = (one.text for one in choice)
            cells = [sentences.join([next(texts) for _ in cell]) for cell in line.cells]
            text = "".join(gap + cell for gap, cell in zip(line.gaps, [*cells, ""], strict=True))
            faults = list(dict.fromkeys(common + [fault for one in choice for fault in one.faults]))
            score, truncated = sum(one.score for one in choice), any(o.truncated for o in choice)
            if not translations:
                self._report(faults)
            translations.append(Translation(text, score, truncated, map(self._message, faults)))
        return translations

    def _report(self, faults: Sequence[Fault]) -> None:
        """Counts a line, and logs its warnings."""
        self._lines_done += 1
        self.lines_with_warnings += bool(faults)
        for kind, fault in {fault.kind: fault for fault in faults}.items():
            self._warned[kind] = count = self._warned.get(kind, 0) + 1
            if count <= _WARNINGS_OF_A_KIND and not self._quiet:
                last = " Further lines like it are not reported." * (count == _WARNINGS_OF_A_KIND)
                _logger.warning("line %d: %s%s", self._lines_done, self._message(fault), last)

    def _message(self, fault: Fault) -> str:
        longest = self._engine.config.longest_output
        positions = f", but the model has learned positions for {longest} pieces only"
        return _MESSAGES[fault.kind].format(
            detail=fault.detail, limit=self._limit, positions=positions if longest else ""
        )


def _glossary(terms: Terms, direction: Languages) -> Glossary:
    if isinstance(terms, Mapping):
        return Glossary(terms.items())
    if not isinstance(terms, str | os.PathLike):
        if not isinstance(terms, Iterable):
            raise UserError(f"glossary must be a file, a dict or pairs, not {terms!r:.100}.")
        return Glossary(terms)
    from tf_transformer.corpus import Corpus

    if not (glossary := Glossary(Corpus.load(terms, *direction))):
        raise UserError(f"The glossary {terms} holds no term with its translation.")
    return glossary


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


def _best_choices(parts: Sequence[Sequence[Translated]], count: int) -> list[list[Translated]]:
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
