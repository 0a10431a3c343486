"""Text in, text out, over any engine."""

import heapq
import logging
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from tf_transformer import files, formats
from tf_transformer.errors import UserError
from tf_transformer.formats.engine import Engine, Hypothesis, Languages
from tf_transformer.text import protected, sentences, unknown
from tf_transformer.text.lines import LINE_LIMIT, clean
from tf_transformer.text.segments import Segment, Segmenter
from tf_transformer.text.vocabulary import Vocabulary

BATCH_SIZE = 64

# A batch holds at most this many pieces, padding included, for each sentence of `batch_size`.
_PIECES_PER_SENTENCE = 32
_WARNINGS_OF_A_KIND = 5
_CHARACTERS_SHOWN = 40
_NOTHING = Hypothesis("", -math.inf, False)  # For a search in which every score was NaN.

_logger = logging.getLogger(__name__)


class Translator:
    """Translates lines of text with a `Transformer` or with any export of one.

    N lines give N lines, in order. Blank lines stay blank, a line of several sentences is
    translated sentence by sentence, and URLs, e-mail addresses and emoji come through unchanged.
    """

    engine: Engine

    def __init__(
        self,
        model: Any,
        vocabulary: Vocabulary,
        source_lang: str | None = None,
        target_lang: str | None = None,
    ) -> None:
        from tf_transformer.formats.model import ModelEngine

        self.engine = ModelEngine(model, vocabulary, languages=Languages(source_lang, target_lang))

    @classmethod
    def from_engine(cls, engine: Engine) -> Self:
        """A translator over an engine that is loaded already."""
        translator = cls.__new__(cls)
        translator.engine = engine
        return translator

    @classmethod
    def load(cls, path: files.PathLike, target_lang: str | None = None) -> Self:
        """Opens a run, a model directory, an export, or a Hub id such as `google-t5/t5-small`.

        A Hub id is imported into the user's cache on first use. `target_lang` chooses among the
        languages of a model that has several.
        """
        return cls.from_engine(formats.load(path, target_lang))

    def save(self, path: files.PathLike, *, float16: bool = False) -> None:
        """Writes a model directory. `float16` halves its size."""
        if not hasattr(self.engine, "save"):
            raise UserError(
                "This translator runs an export, which cannot be saved as a model. "
                "Copy the export's directory, or load the model that it was made from."
            )
        self.engine.save(path, float16=float16)

    def translate(
        self,
        lines: Iterable[str],
        *,
        batch_size: int = BATCH_SIZE,
        split_sentences: bool = True,
        source_lang: str | None = None,
        **decoding_options: Any,
    ) -> list[str]:
        """The best translation of each line. `decoding_options` are `DecodingConfig`'s fields."""
        if decoding_options.setdefault("n_best", 1) != 1:
            raise UserError("translate gives one translation a line; for n_best, call hypotheses.")
        job = Job(self.engine, decoding_options, batch_size, split_sentences, source_lang)
        return [found[0].text for found in job.translate(lines)]

    def hypotheses(
        self,
        lines: Iterable[str],
        *,
        batch_size: int = BATCH_SIZE,
        split_sentences: bool = True,
        source_lang: str | None = None,
        **decoding_options: Any,
    ) -> list[list[Hypothesis]]:
        """Up to `n_best` translations of each line, best first: `text`, `score`, `truncated`."""
        job = Job(self.engine, decoding_options, batch_size, split_sentences, source_lang)
        return job.translate(lines)

    def score(
        self, sources: Iterable[str], targets: Iterable[str], *, batch_size: int = BATCH_SIZE
    ) -> list[float | None]:
        """The log-probability of each target given its source, both taken whole.

        A pair with a blank side, or one that is too long for the model, has None.
        """
        return Job(self.engine, {}, batch_size).score(sources, targets)


class Job:
    """One text on its way through an engine, whole or a few lines at a time.

    From call to call it counts lines, for its messages, and moves its random seed on.
    """

    def __init__(
        self,
        engine: Engine,
        decoding_options: Mapping[str, Any],
        batch_size: int = BATCH_SIZE,
        split_sentences: bool = True,
        source_lang: str | None = None,
    ) -> None:
        check_batch_size(batch_size)
        self.decoding = engine.decoding.replace(**decoding_options)
        if self.decoding.samples and decoding_options.get("beam_size", 1) != 1:
            raise UserError("Sampling uses no beam; leave out beam_size, or top_k and top_p.")
        self._engine = engine
        self._batch_size = batch_size
        self._limit = engine.config.max_length - 1
        language = source_lang or engine.languages.source
        # A sentence is counted with the default prefix, and its line may ask for a longer one.
        vocabulary = engine.vocabulary
        prefixes = (vocabulary.prefixes.default, *vocabulary.tags)
        lengths = [len(vocabulary.prefix_ids(prefix)) for prefix in prefixes]
        room = self._limit - (max(lengths) - lengths[0])
        self._tags_needed = frozenset() if vocabulary.prefixes.default else vocabulary.tags
        self._segment = Segmenter(self._count, room, split=split_sentences, language=language)
        self._seeds = random.Random(self.decoding.seed)
        self._cap_advice = "extra_length raises the cap"
        if longest := engine.config.longest_output:
            self._cap_advice += f", but the model has learned positions for {longest} pieces only"
        self._lines_done = 0
        self._warned: dict[str, int] = {}
        self._restored: dict[str, unknown.Restored] = {}  # The best, for each source of this call.

    def translate(self, lines: Iterable[str]) -> list[list[Hypothesis]]:
        """The hypotheses of the text's next lines."""
        self._restored.clear()
        tagged = list(map(self._engine.vocabulary.split_tag, self._cleaned(lines, "lines")))
        divided = [self._segment(line.lstrip() if tag else line, tag) for tag, line in tagged]
        translated = iter(self._translate_segments([part for line in divided for part in line]))
        results = []
        for segments, (tag, line) in zip(divided, tagged, strict=True):
            parts = [next(translated) for _ in segments]
            found = self._combine(parts)
            self._lines_done += 1
            if line and not tag and (tags := self._tags_needed):
                self._warn(f"it does not begin with one of the model's tags, such as {min(tags)}.")
            if any(part.was_cut for part in segments):
                self._warn(
                    f"a sentence has more than the model's {self._limit} pieces, "
                    "so it was translated in parts."
                )
            if any(
                part.sources and not best.text.strip()
                for part, (best, *_) in zip(segments, parts, strict=True)
            ):
                self._warn("the model gave no text for a sentence.")
            self._warn_of_unknown_characters(segments)
            if found[0].truncated:
                self._warn(
                    "the translation hit its length cap, so it is unfinished or repeats itself. "
                    f"{self._cap_advice}; no_repeat_ngram_size stops repeats."
                )
            results.append(found)
        return results

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[float | None]:
        """The log-probabilities of the text's next pairs."""
        sides = self._cleaned(sources, "sources"), self._cleaned(targets, "targets")
        if len(sides[0]) != len(sides[1]):
            raise UserError(
                f"There are {len(sides[0]):,} sources but {len(sides[1]):,} targets; "
                "each source needs one target."
            )
        lengths = {}
        for index, pair in enumerate(zip(*sides, strict=True)):
            self._lines_done += 1
            counts = [self._count(pair[0]), self._count(pair[1], target=True)]
            if max(counts) > self._limit:
                self._warn(f"no score, as a side has more than the model's {self._limit} pieces.")
            elif min(counts):
                lengths[index] = max(counts)
        scores: list[float | None] = [None] * len(sides[0])
        for batch in self._batches(lengths):
            found = self._engine.score(*([side[index] for index in batch] for side in sides))
            for index, value in zip(batch, found, strict=True):
                scores[index] = float(value)
        return scores

    def _cleaned(self, lines: Iterable[str], name: str) -> list[str]:
        if isinstance(lines, str | bytes) or not isinstance(lines, Iterable):
            raise UserError(
                f"{name} must be a list of strings, not one {type(lines).__name__}. "
                'For one line, pass ["A dog runs."].'
            )
        cleaned = []
        for index, line in enumerate(lines):
            if not isinstance(line, str):
                raise UserError(f"{name}[{index}] must be a string, not {type(line).__name__}.")
            if len(line) > LINE_LIMIT:
                raise UserError(
                    f"{name}[{index}] is longer than the limit of {LINE_LIMIT:,} characters; "
                    "pass each paragraph as a string of its own."
                )
            cleaned.append(clean(line))
        return cleaned

    def _count(self, text: str, target: bool = False) -> int:
        return len(self._engine.vocabulary.encode(text, target=target))

    def _translate_segments(self, segments: Sequence[Segment]) -> list[list[Hypothesis]]:
        """Translates each once, and again with other stand-ins if the model garbled one."""
        results: dict[int, list[Hypothesis]] = {}
        for index, (sentence, spans, sources, _) in enumerate(segments):
            if not sources:
                results[index] = [Hypothesis(sentence.restore("", (), spans), 0.0, False)]
        attempt = 0
        while waiting := [index for index in range(len(segments)) if index not in results]:
            asked = [segments[index].sources[attempt] for index in waiting]
            answers = self._search([source for source, _ in asked])
            for index, (_, stand_ins), found in zip(waiting, asked, answers, strict=True):
                sentence, spans, *_ = segments[index]
                if protected.all_copied(stand_ins, found[0].text):
                    results[index] = [
                        one._replace(text=sentence.restore(one.text, stand_ins, spans))
                        for one in found
                    ]
            attempt += 1
        return [results[index] for index in range(len(segments))]

    def _search(self, sources: Sequence[str]) -> list[list[Hypothesis]]:
        """What the engine finds, in the order asked."""
        # A repeated sentence is searched for once, but drawn anew each time.
        first: dict[str, int] = {}
        places = [
            index if self.decoding.samples else first.setdefault(source, index)
            for index, source in enumerate(sources)
        ]
        results = {}
        for batch in self._batches({index: self._count(sources[index]) for index in set(places)}):
            decoding = self.decoding
            if decoding.samples and decoding.seed is not None:
                decoding = decoding.replace(seed=self._seeds.randrange(2**31))
            answers = self._engine.translate([sources[index] for index in batch], decoding)
            for index, found in zip(batch, answers, strict=True):
                source, found = sources[index], found or [_NOTHING]
                texts = [unknown.restore(self._engine.vocabulary, source, o.text) for o in found]
                self._restored[source] = texts[0]
                # Byte fallback lets a model write anything, line breaks too.
                results[index] = [
                    Hypothesis(clean(restored.text), float(one.score), bool(one.truncated))
                    for restored, one in zip(texts, found, strict=True)
                ]
        return [results[index] for index in places]

    def _batches(self, lengths: Mapping[int, int]) -> Iterator[list[int]]:
        """Groups indices of like length, longest first, so that memory runs out early or never."""
        order = sorted(lengths, key=lambda index: (-lengths[index], index))
        start = 0
        while start < len(order):
            fitting = self._batch_size * _PIECES_PER_SENTENCE // max(1, lengths[order[start]])
            size = max(1, min(self._batch_size, fitting))
            yield order[start : start + size]
            start += size

    def _combine(self, segments: Sequence[Sequence[Hypothesis]]) -> list[Hypothesis]:
        """A line's hypotheses from those of its sentences. Scores add up."""
        if self.decoding.samples:
            count = max(map(len, segments))
            choices = [[found[rank % len(found)] for found in segments] for rank in range(count)]
        else:
            choices = _best_choices(segments, self.decoding.n_best)
        return [
            Hypothesis(
                sentences.join(one.text for one in choice),
                sum(one.score for one in choice),
                any(one.truncated for one in choice),
            )
            for choice in choices
        ]

    def _warn_of_unknown_characters(self, segments: Sequence[Segment]) -> None:
        lost, unspelled = [], 0
        for segment in segments:
            if tried := [one.text for one in segment.sources if one.text in self._restored]:
                lost += self._restored[tried[-1]].lost
                unspelled += self._restored[tried[-1]].unspelled
        if lost:
            shown = " ".join(dict.fromkeys(lost))[:_CHARACTERS_SHOWN]
            self._warn(
                f"the model's vocabulary lacks {shown}, so that is missing from the translation.",
                kind="lost",
            )
        if unspelled:
            self._warn("the translation is missing a character that the model cannot write.")

    def _warn(self, message: str, kind: str | None = None) -> None:
        kind = kind or message
        self._warned[kind] = count = self._warned.get(kind, 0) + 1
        if count <= _WARNINGS_OF_A_KIND:
            last = " Further lines like it are not reported." * (count == _WARNINGS_OF_A_KIND)
            _logger.warning("line %d: %s%s", self._lines_done, message, last)


def check_batch_size(batch_size: int) -> None:
    if isinstance(batch_size, bool) or not hasattr(batch_size, "__index__") or batch_size < 1:
        raise UserError(f"batch_size must be a whole number of at least 1, not {batch_size!r}.")


def _best_choices(segments: Sequence[Sequence[Hypothesis]], count: int) -> list[list[Hypothesis]]:
    """The `count` ways to take one hypothesis from each segment that have the best total score."""
    # A path is (score, last hypothesis, the path before it), so that extending one copies nothing.
    paths: list[tuple[float, Any, Any]] = [(0.0, None, None)]
    for found in segments:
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
