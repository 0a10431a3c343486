"""Translating with a CTranslate2 export. No TensorFlow is needed."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from tf_transformer.config import DecodingConfig
from tf_transformer.engines.ctranslate2.lanes import Lanes
from tf_transformer.engines.engine import (
    Attended,
    Engine,
    EngineConfig,
    Hypothesis,
    refuse_sampling,
)
from tf_transformer.engines.numpy_search import length_penalty
from tf_transformer.errors import UserError
from tf_transformer.stored import layout
from tf_transformer.stored.model_directory import Description

_SHORTEST = 16  # In int8, a sentence is padded to this times a power of 2.

Pieces = list[str]
Pair = tuple[Pieces, Pieces]  # A search has no target.
Steps = list[list[float]]  # At each step, the attention to each source piece.


class _Found(NamedTuple):
    pieces: Pieces
    log_probability: float
    attention: Steps


def most_extra_length(description: Description) -> int:
    """How far an export's table of positions reaches beyond the longest source."""
    return max(description.config.max_length, description.decoding.extra_length)


class CTranslate2Engine(Engine):
    """Greedy search gives the model's output. Beam search is CTranslate2's, with our ranking."""

    def __init__(self, directory: Path, options: EngineConfig) -> None:
        self.adopt(layout.read_description(directory, "ctranslate2"))
        self._most_extra_length = most_extra_length(self.description)
        self._has_map = (directory / layout.VOCABULARY_MAP).is_file()
        pieces = self.vocabulary.pieces(range(len(self.vocabulary)))
        self._ids = {piece: id for id, piece in enumerate(pieces)}
        never = {self.config.pad_id, self.config.start_id} - {self.config.end_id}
        self._never = {pieces[id] for id in never}
        self._end = pieces[self.config.end_id]
        self._lanes = Lanes(directory, options, self._end)

    @classmethod
    def load(cls, directory: Path, options: EngineConfig) -> Self:
        return cls(directory, options)

    def translate(
        self, sentences: Sequence[str], decoding: DecodingConfig
    ) -> list[list[Hypothesis]]:
        [found] = self.translate_batches([sentences], decoding)
        return found

    def translate_batches(
        self, batches: Sequence[Sequence[str]], decoding: DecodingConfig, batch_size: int = 0
    ) -> Iterator[list[list[Hypothesis]]]:
        self._check(decoding)
        pairs = [self._pairs(batch) for batch in batches]
        return self._in_shares(functools.partial(self._translate, decoding), pairs)

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        [scores] = self._in_shares(self._score, [self._pairs(sources, targets)])
        return scores

    def attention(self, sources: Sequence[str], targets: Sequence[str]) -> np.ndarray | None:
        if not self.alignment:  # The export has whichever head came first.
            return None
        pairs = self._pairs(sources, targets)
        [found] = self._in_shares(self._steps, [pairs])
        columns, rows = (max((len(pair[n]) for pair in pairs), default=0) + 1 for n in (0, 1))
        padded = np.zeros((len(pairs), rows, columns), np.float32)
        for place, (source, target), steps in zip(padded, pairs, found, strict=True):
            place[: len(target), : len(source)] = self._rows(steps, len(target))
        return padded

    def _in_shares(
        self, work: Callable[[Any, list[Pair]], list[Any]], batches: list[list[Pair]]
    ) -> Iterator[list[Any]]:
        """For each batch, what `work` gives for its pairs. Each call has one padded length."""
        total = sum(map(len, batches))
        lanes = self._lanes.count(total)
        most, plans = math.ceil(total / lanes), []
        for batch in batches:
            groups: dict[int, list[int]] = {}
            for index, pair in enumerate(batch):
                groups.setdefault(self._padded_length(pair), []).append(index)
            plans.append(
                [g[at : at + most] for g in groups.values() for at in range(0, len(g), most)]
            )
        shares = (
            [batch[n] for n in share]
            for batch, plan in zip(batches, plans, strict=True)
            for share in plan
        )
        with contextlib.closing(self._lanes.map(work, shares, lanes)) as results:
            for plan in plans:
                found = {
                    n: its for share in plan for n, its in zip(share, next(results), strict=True)
                }
                yield [found[index] for index in sorted(found)]

    def _padded_length(self, pair: Pair) -> int:
        """A length that depends on this pair alone, ends included; 0 if any will do.

        The order of attention's sums changes with the padding, and rounding the next product's
        input to int8 magnifies that last bit until other words win.
        """
        translator, length = self._lanes.alone, max(map(len, pair)) + 1
        if translator.device != "cpu" or not translator.compute_type.startswith("int8"):
            return 0
        rounded = max(_SHORTEST, 1 << (length - 1).bit_length())
        return max(length, min(rounded, self.config.max_length))

    def _padded(self, pairs: list[Pair]) -> tuple[list[Pieces], list[Pieces]]:
        """Sources and targets. CTranslate2 pads to the longest, so a last pair sets the length.

        That is all ends, to which a model has little to say.
        """
        if length := max(map(self._padded_length, pairs)):
            pairs = [*pairs, ([self._end] * (length - 1),) * 2]
        return [source for source, _ in pairs], [target for _, target in pairs]

    def _translate(
        self, decoding: DecodingConfig, translator: Any, pairs: list[Pair]
    ) -> list[list[Hypothesis]]:
        """Only a rare sentence is searched for or scored a second time."""
        search, results = functools.partial(self._search, translator, decoding), []
        caps = self.output_caps(np.array([len(source) for source, _ in pairs]), decoding).tolist()
        for pair, cap, beam in zip(pairs, caps, search(pairs, max(caps)), strict=True):
            # CTranslate2 has one cap for a batch, so a sentence may have overrun its own.
            if cap < max(caps) and any(len(one.pieces) >= cap for one in beam):
                [beam] = search([pair], cap)
            if is_banned := any(not one.pieces or self._never & set(one.pieces) for one in beam):
                [beam] = search([pair], cap, ban=True)
            best = _ranked(beam, decoding)
            # A capped output's score lacks its end, and blocking an n-gram is a ban too.
            is_capped = any(len(one.pieces) >= cap for one, _ in best)
            if is_banned or is_capped or decoding.no_repeat_ngram_size:
                scores = self._score(translator, [(pair[0], one.pieces) for one, _ in best])
                beam = [
                    one._replace(log_probability=its)
                    for (one, _), its in zip(best, scores, strict=True)
                ]
                best = _ranked(beam, decoding)
            results.append([self._hypothesis(one, score, cap) for one, score in best])
        return results

    def _search(
        self,
        translator: Any,
        decoding: DecodingConfig,
        pairs: list[Pair],
        cap: int,
        ban: bool = False,
    ) -> list[list[_Found]]:
        """Each source's beam. CTranslate2's length penalty is not the paper's, so it uses none.

        With `ban`, it writes no padding, no second start and no empty translation. Its scores are
        then too high, since it spreads a banned piece's probability over the others.
        """
        results = translator.translate_batch(
            self._padded(pairs)[0],
            beam_size=decoding.beam_size,
            num_hypotheses=decoding.beam_size,
            length_penalty=0,
            no_repeat_ngram_size=decoding.no_repeat_ngram_size,
            suppress_sequences=[[piece] for piece in self._never] if ban else None,
            min_decoding_length=int(ban),
            max_decoding_length=cap,
            max_input_length=0,
            return_scores=True,
            return_attention=bool(self.alignment),
            return_end_token=True,  # Its step reads the last piece.
            use_vmap=self._has_map,
        )
        beams = [
            [
                _Found(pieces[:-1] if pieces[-1:] == [self._end] else pieces, score, steps)
                for pieces, score, steps in itertools.zip_longest(
                    one.hypotheses, one.scores, one.attention
                )
            ]
            for one in results[: len(pairs)]
        ]
        if self.alignment and decoding.beam_size > 1:
            # CTranslate2 4 gives a beam the first step of another sentence's.
            for one in itertools.chain(*beams):
                one.attention[0] = [0.0] * len(one.attention[0])
        return beams

    def _score(self, translator: Any, pairs: list[Pair]) -> list[float]:
        results = translator.score_batch(*self._padded(pairs), max_input_length=0)
        return [sum(result.log_probs) for result in results[: len(pairs)]]

    def _steps(self, translator: Any, pairs: list[Pair]) -> list[Steps]:
        """Only a search gives attention, so this is one that has to begin with the target."""
        sources, targets = self._padded(pairs)[0], [target for _, target in pairs]
        results = translator.translate_batch(
            sources,
            targets + [[]] * (len(sources) - len(pairs)),
            beam_size=1,
            max_decoding_length=max(map(len, targets)) + 1,
            max_input_length=0,
            return_attention=True,
            return_end_token=True,
        )
        return [result.attention[0] for result in results[: len(pairs)]]

    def _rows(self, steps: Steps, pieces: int) -> np.ndarray:
        """A row for each target piece, which is zero if no step tells."""
        first = int(bool(self.alignment and self.alignment.reading))
        rows = np.zeros((pieces, len(steps[0])), np.float32)
        rows[: len(steps) - first] = np.array(steps, np.float32)[first : first + pieces]
        return rows

    def _hypothesis(self, found: _Found, score: float, cap: int) -> Hypothesis:
        ids = [self._ids[piece] for piece in found.pieces]
        fields = self.vocabulary.decode(ids), score, len(ids) >= cap
        if not found.attention:
            return Hypothesis(*fields)
        attended = Attended(*fields)
        attended.ids, attended.attention = ids, self._rows(found.attention, len(ids))
        return attended

    def _pairs(self, sources: Sequence[str], targets: Sequence[str] = ()) -> list[Pair]:
        pieces, encode = self.vocabulary.pieces, self.vocabulary.encode
        return [
            (pieces(encode(source)), pieces(encode(target, target=True)) if targets else [])
            for source, target in itertools.zip_longest(sources, targets)
        ]

    def _check(self, decoding: DecodingConfig) -> None:
        refuse_sampling("A CTranslate2 export", decoding)
        if decoding.extra_length > self._most_extra_length and not self.config.longest_output:
            raise UserError(
                f"This CTranslate2 export holds positions for an extra_length of at most "
                f"{self._most_extra_length}. Export it again with "
                f"--extra_length={decoding.extra_length}."
            )


def _ranked(beam: list[_Found], decoding: DecodingConfig) -> list[tuple[_Found, float]]:
    """The `n_best` of a beam, each with its score under our length penalty."""
    lengths = np.array([len(one.pieces) + 1 for one in beam])
    penalties = length_penalty(lengths, decoding.length_penalty, decoding.beam_style)
    scores = np.array([one.log_probability for one in beam]) / penalties
    return sorted(zip(beam, scores.tolist(), strict=True), key=lambda pair: -pair[1])[
        : decoding.n_best
    ]
