"""Translating with a CTranslate2 export. No TensorFlow is needed."""

import functools
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from tf_transformer import runtime
from tf_transformer.config import DecodingConfig
from tf_transformer.engines.engine import Engine, EngineConfig, Hypothesis, count_threads
from tf_transformer.engines.numpy_search import length_penalty
from tf_transformer.errors import UserError
from tf_transformer.stored import layout
from tf_transformer.stored.model_directory import Description

try:
    import ctranslate2
except ImportError:
    raise UserError("This format needs CTranslate2: pip install ctranslate2") from None

logger = logging.getLogger(__name__)

_MOST_LANES = 8  # Batches that a CPU searches side by side; each needs its own memory.
_FEWEST_IN_A_LANE = 4  # Sentences. With fewer, the threads share each op instead.

Pieces = list[str]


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
        self._directory, self._options = directory.resolve(), options
        self._stamp = _stamp(directory)
        self._alone = self._open_on_a_gpu() or self._open("cpu", 1, count_threads(_MOST_LANES))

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
        """All batches are queued before any is awaited, so that no core waits for another."""
        self._check(decoding)
        translator, share = self._translator_for(sum(map(len, batches)))
        search = functools.partial(self._search, translator, decoding, max_batch_size=share)
        queued = []
        for sources in map(self._pieces, batches):
            caps = self.output_caps(np.array(list(map(len, sources)), int), decoding).tolist()
            queued.append((sources, caps, search(sources, max(caps)) if sources else []))
        for sources, caps, results in queued:
            yield self._hypotheses(sources, caps, [one.result() for one in results], decoding)

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        return self._score(self._pieces(sources), self._pieces(targets, target=True))

    def _search(
        self,
        translator: Any,
        decoding: DecodingConfig,
        sources: list[Pieces],
        cap: int,
        ban: bool = False,
        max_batch_size: int = 0,
    ) -> list[Any]:
        """Starts a search. Its length penalty is not the paper's, so it uses none.

        With `ban`, it writes no padding, no second start and no empty translation. Its scores are
        then too high, since it spreads a banned piece's probability over the others.
        """
        return translator.translate_batch(
            sources,
            asynchronous=True,
            max_batch_size=max_batch_size,
            beam_size=decoding.beam_size,
            num_hypotheses=decoding.beam_size,
            length_penalty=0,
            no_repeat_ngram_size=decoding.no_repeat_ngram_size,
            suppress_sequences=[[piece] for piece in self._never] if ban else None,
            min_decoding_length=int(ban),
            max_decoding_length=cap,
            max_input_length=0,
            return_scores=True,
            use_vmap=self._has_map,
        )

    def _hypotheses(
        self, sources: list[Pieces], caps: list[int], results: list[Any], decoding: DecodingConfig
    ) -> list[list[Hypothesis]]:
        """Ranks a batch's beams. Only a rare sentence is searched for or scored a second time."""
        found, misscored = [], []
        for index, (source, cap, result) in enumerate(zip(sources, caps, results, strict=True)):
            again = functools.partial(self._search, self._alone, decoding, [source], cap)
            # CTranslate2 has one cap for a batch, so a sentence may have overrun its own.
            if cap < max(caps) and max(map(len, result.hypotheses)) >= cap:
                result = again()[0].result()
            if is_banned := any(not one or self._never & set(one) for one in result.hypotheses):
                result = again(ban=True)[0].result()
            found.append(best := _ranked(result.hypotheses, result.scores, decoding))
            # A capped output's score lacks its end, and blocking an n-gram is a ban too.
            is_capped = any(len(pieces) >= cap for pieces, _ in best)
            if is_banned or is_capped or decoding.no_repeat_ngram_size:
                misscored.append(index)

        if misscored:
            pairs = [(sources[index], pieces) for index in misscored for pieces, _ in found[index]]
            scores = iter(self._score([one for one, _ in pairs], [other for _, other in pairs]))
            for index in misscored:
                beam = [pieces for pieces, _ in found[index]]
                found[index] = _ranked(beam, [next(scores) for _ in beam], decoding)
        return [
            [Hypothesis(self._text(pieces), score, len(pieces) >= cap) for pieces, score in best]
            for best, cap in zip(found, caps, strict=True)
        ]

    def _text(self, pieces: Pieces) -> str:
        return self.vocabulary.decode(self._ids[piece] for piece in pieces)

    def _score(self, sources: list[Pieces], targets: list[Pieces]) -> list[float]:
        translator, share = self._translator_for(len(sources))
        results = translator.score_batch(sources, targets, max_batch_size=share, max_input_length=0)
        return [sum(result.log_probs) for result in results]

    def _pieces(self, sentences: Sequence[str], target: bool = False) -> list[Pieces]:
        vocabulary = self.vocabulary
        return [vocabulary.pieces(vocabulary.encode(text, target=target)) for text in sentences]

    def _translator_for(self, sentences: int) -> tuple[Any, int]:
        """Which translator suits so many sentences, and how many each of its lanes should take."""
        are_many = sentences >= _FEWEST_IN_A_LANE * min(count_threads(), _MOST_LANES)
        translator = self._in_lanes if are_many else self._alone
        return translator, math.ceil(sentences / translator.num_translators)

    @functools.cached_property
    def _in_lanes(self) -> Any:
        """It loads the weights once more, so it is not made before many sentences need it."""
        lanes = min(count_threads(), _MOST_LANES)
        if lanes == 1 or self._alone.device != "cpu" or _stamp(self._directory) != self._stamp:
            return self._alone
        return self._open("cpu", lanes, count_threads() // lanes)

    def _open_on_a_gpu(self) -> Any:
        if not ctranslate2.get_cuda_device_count():
            return None
        try:
            translator = self._open("cuda", 1, 1)
            translator.score_batch([list(self._never)], [[]])  # Only this loads CUDA's libraries.
        except RuntimeError as error:
            logger.warning(f"CTranslate2 cannot use the GPU, so it runs on the CPU: {error}")
            return None
        return translator

    def _open(self, device: str, lanes: int, threads: int) -> Any:
        precision, supported = self._options.precision, ctranslate2.get_supported_compute_types
        where = "this CPU" if device == "cpu" else "this GPU"
        self._options.refuse_unsupported(f"A CTranslate2 export on {where}", *supported(device))
        with runtime.quiet_native_log():  # It remarks that a CPU runs float16 weights in float32.
            return ctranslate2.Translator(
                str(self._directory),
                device,
                compute_type="default" if precision == "auto" else precision,
                inter_threads=lanes,
                intra_threads=threads,
                max_queued_batches=lanes,  # So that Ctrl-C has few to wait for.
            )

    def _check(self, decoding: DecodingConfig) -> None:
        if decoding.samples:
            raise UserError(
                "The CTranslate2 engine cannot sample; leave top_k and top_p out, or use the model "
                "directory."
            )
        if decoding.extra_length > self._most_extra_length and not self.config.longest_output:
            raise UserError(
                f"This CTranslate2 export holds positions for an extra_length of at most "
                f"{self._most_extra_length}. Export it again with "
                f"--extra_length={decoding.extra_length}."
            )


def _ranked(
    beam: list[Pieces], log_probabilities: list[float], decoding: DecodingConfig
) -> list[tuple[Pieces, float]]:
    """The `n_best` of a beam, each with its score under our length penalty."""
    lengths = np.array([len(pieces) + 1 for pieces in beam])
    penalties = length_penalty(lengths, decoding.length_penalty, decoding.beam_style)
    pairs = zip(beam, (log_probabilities / penalties).tolist(), strict=True)
    return sorted(pairs, key=lambda pair: -pair[1])[: decoding.n_best]


def _stamp(directory: Path) -> tuple[int, int] | None:
    """Changes if the export is removed or replaced while it is in use."""
    path = directory / layout.CTRANSLATE2
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.is_file() else None
