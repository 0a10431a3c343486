"""Translating with a TFLite export, on LiteRT and NumPy alone."""

import contextlib
import functools
import os
import threading
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tf_transformer import runtime
from tf_transformer.config import DecodingConfig
from tf_transformer.errors import UserError
from tf_transformer.formats import layout, numpy_search
from tf_transformer.formats.engine import Engine, EngineConfig, Hypothesis
from tf_transformer.formats.tflite.graphs import Decoder, Graphs, has_fixed_shapes
from tf_transformer.model_directory import Description
from tf_transformer.text.shortlist import Shortlist

_MOST_THREADS = 4
_FEWEST_IN_A_LANE = 4  # Sentences. With fewer, the threads share each op instead.
_MOST_SCORES = 2**24  # Log-probabilities that one call gives back when it scores pairs.


class TFLiteEngine(Engine):
    """A batch is dealt out to an interpreter for each core. Threads that call it take turns."""

    def __init__(self, description: Description, content: bytes, directory: Path) -> None:
        self.adopt(description)
        self._content, self._threads = content, count_threads()
        self._graphs, self._turn = Graphs(self._content, self._threads), threading.Lock()
        has_shortlist = self._graphs.has_shortlist
        self._shortlist = Shortlist.load(directory / layout.SHORTLIST) if has_shortlist else None

    @staticmethod
    def load(directory: Path, options: EngineConfig) -> Engine:
        """The engine for either kind of export."""
        options.refuse_unsupported("A TFLite export")
        description = layout.read_description(directory, "tflite")
        content = (directory / layout.TFLITE).read_bytes()
        if not has_fixed_shapes(content):
            return TFLiteEngine(description, content, directory)
        from tf_transformer.formats.tflite.fixed_engine import FixedShapesEngine

        return FixedShapesEngine(description, content, (directory / layout.SHORTLIST).exists())

    def translate(
        self, sentences: Sequence[str], decoding: DecodingConfig
    ) -> list[list[Hypothesis]]:
        refuse_sampling(decoding)
        count, search = self._threads, functools.partial(self._search, decoding)
        with self._turn, _clearing_tracebacks():
            if count == 1 or len(sentences) < count * _FEWEST_IN_A_LANE:
                return search(self._graphs, sentences) if sentences else []
            with ThreadPoolExecutor(count) as pool:
                shares = (sentences[lane::count] for lane in range(count))
                found = list(pool.map(search, self._lanes, shares))
        return [found[index % count][index // count] for index in range(len(sentences))]

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        source_ids, target_ids = self.padded_ids(sources), self.padded_ids(targets, target=True)
        size = max(1, _MOST_SCORES // (target_ids.shape[1] * self.config.vocab_size))
        scores = []
        for start in range(0, len(source_ids), size):
            with self._turn:
                scores += self._score(source_ids[start:][:size], target_ids[start:][:size])
        return scores

    @functools.cached_property
    def _lanes(self) -> list[Graphs]:
        """Each holds the weights once more, so none is made before a batch needs it."""
        return [Graphs(self._content, 1) for _ in range(self._threads)]

    def _search(
        self, decoding: DecodingConfig, graphs: Graphs, sentences: Sequence[str]
    ) -> list[list[Hypothesis]]:
        config, source_ids = self.config, self.padded_ids(sentences)
        caps = self.output_caps((source_ids != config.pad_id).sum(1) - 1, decoding)
        # The search counts in places among `pieces`, which without a shortlist are the ids.
        pieces, allowed = self._candidates(source_ids)
        pad, start, end = np.searchsorted(pieces, [config.pad_id, config.start_id, config.end_id])
        never = sorted({pad, start} - {end})
        memory = graphs.memory(source_ids, config.pad_id, pieces, allowed)
        decoder = Decoder(graphs.decode, memory, config.attention_window)

        def step(live: np.ndarray, ids: np.ndarray, parents: np.ndarray) -> np.ndarray:
            next_piece = decoder.advance(live, pieces[ids], parents)
            next_piece[:, :, never] = numpy_search.NEVER
            if ids.shape[2] == 1:  # No translation is empty.
                next_piece[:, :, end] = numpy_search.NEVER
            if decoding.no_repeat_ngram_size:
                numpy_search.block_repeats(next_piece, ids[:, :, 1:], decoding.no_repeat_ngram_size)
            return next_piece

        results = numpy_search.beam_search(
            step,
            caps,
            start_id=start,
            end_id=end,
            beam_size=decoding.beam_size,
            alpha=decoding.length_penalty,
            n_best=decoding.n_best,
            style=decoding.beam_style,
        )
        decode = self.vocabulary.decode
        return [
            [
                Hypothesis(decode(pieces[ids].tolist()), score, len(ids) >= cap)
                for ids, score in found
            ]
            for found, cap in zip(results, caps.tolist(), strict=True)
        ]

    def _score(self, source_ids: np.ndarray, target_ids: np.ndarray) -> list[float]:
        """One call, with a target's pieces where a search has a beam's hypotheses."""
        config, decode, (batch_size, length) = self.config, self._graphs.decode, target_ids.shape
        pieces = np.arange(config.vocab_size, dtype=np.int32)
        memory = self._graphs.memory(source_ids, config.pad_id, pieces, True)
        decode.allocate(memory, batch_size, length, slots=1)
        ids = np.pad(target_ids[:, :-1], [(0, 0), (1, 0)], constant_values=config.start_id)
        mask = np.pad(np.tri(length, dtype=bool), [(0, 0), (1, 0)])
        decode.run(ids=ids, positions=np.arange(length), mask=mask)
        scores = np.take_along_axis(decode["log_probabilities"], target_ids[:, :, None], 2)
        return (scores[:, :, 0] * (target_ids != config.pad_id)).sum(1).tolist()

    def _candidates(self, source_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray | bool]:
        """The pieces to score, and which of them each sentence may use [batch, pieces]."""
        config = self.config
        if self._shortlist is None:
            return np.arange(config.vocab_size, dtype=np.int32), True
        unpadded = np.where(source_ids == config.pad_id, config.end_id, source_ids)
        allowed = self._shortlist.allowed(unpadded)
        needed = allowed.max(0)
        needed[[config.pad_id, config.start_id]] = True
        return np.flatnonzero(needed).astype(np.int32), allowed[:, needed]


@contextlib.contextmanager
def _clearing_tracebacks() -> Iterator[None]:
    """A notebook keeps Ctrl-C's traceback, and a view of a tensor in it would block all use."""
    try:
        yield
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)
        raise


def refuse_sampling(decoding: DecodingConfig) -> None:
    if decoding.samples:
        raise UserError(
            "A TFLite export cannot sample; leave top_k and top_p out, or use the model directory."
        )


def count_threads() -> int:
    """One for each core that this process may use, or as many as OMP_NUM_THREADS says."""
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(chosen)) if chosen.isdecimal() else min(runtime.cores(), _MOST_THREADS)
