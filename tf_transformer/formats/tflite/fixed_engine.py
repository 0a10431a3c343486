"""Translating with a TFLite export of fixed shapes, a sentence at a time on each core."""

import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tf_transformer.config import DecodingConfig
from tf_transformer.errors import UserError
from tf_transformer.formats import numpy_search
from tf_transformer.formats.engine import Engine, Hypothesis
from tf_transformer.formats.tflite.engine import count_threads, refuse_sampling
from tf_transformer.formats.tflite.graphs import new_interpreter
from tf_transformer.model_directory import Description


class Signature:
    """Its inputs and outputs are `arrays`, which the runtime reads and writes in place.

    LiteRT's public calls would copy the cache at every step, for any graph but a file's first.
    """

    def __init__(self, interpreter: Any, name: str) -> None:
        runner, native = interpreter.get_signature_runner(name), interpreter._interpreter
        graph = native.GetSubgraphIndexFromSignature(name)
        native.AllocateTensors(graph)
        tensors = runner.get_input_details() | runner.get_output_details()
        self.arrays = {
            key: native.tensor(native, one["index"], graph) for key, one in tensors.items()
        }
        for array in self.arrays.values():
            array[...] = 0  # A masked entry still counts if it happens to hold NaN.
        self.run = functools.partial(native.Invoke, graph)


class Lane:
    """Decodes one sentence, in the smallest bucket that holds it and its cache so far."""

    def __init__(self, content: bytes, threads: int, pad_id: int) -> None:
        interpreter = new_interpreter(content, threads)
        names = interpreter.get_signature_list()
        self._lengths = sorted({int(name.partition("_")[2]) for name in names})
        self._pad_id = pad_id
        self._signature = functools.cache(functools.partial(Signature, interpreter))

    def begin(self, source_ids: Sequence[int], in_last_bucket: bool = False) -> None:
        lengths = self._lengths[-1:] if in_last_bucket else self._lengths
        self._length = next(length for length in lengths if length >= len(source_ids))
        encode = self._signature(f"encode_{self._length}")
        encode.arrays["source_ids"][:] = self._pad_id
        encode.arrays["source_ids"][0, : len(source_ids)] = source_ids
        encode.run()
        self._take_over(encode)

    def step(
        self, ids: np.ndarray, positions: Any, past: np.ndarray, among: np.ndarray, asked: Any
    ) -> dict[str, np.ndarray]:
        """Adds `ids` [n] to the cache. They see its `past` [n, used], and `among` [n, n]."""
        n, used = past.shape
        while used + n > self._step.arrays["cache_key_0"].shape[2]:
            self._length = self._lengths[self._lengths.index(self._length) + 1]
            self._take_over(self._step)
        arrays = self._step.arrays
        slots = arrays["cache_key_0"].shape[2]
        arrays["ids"][0, :n], arrays["positions"][:n], arrays["asked"][:n] = ids, positions, asked
        mask = arrays["mask"][0]
        mask[:] = 0
        mask[:n, :used], mask[:n, slots : slots + n] = past, among
        self._step.run()
        for name, new in arrays.items():
            if name.startswith("new"):
                arrays[f"cache{name[3:]}"][:, :, used : used + n] = new[:, :, :n]
        return arrays

    def _take_over(self, earlier: Signature) -> None:
        """Steps go on in the present bucket. What is left in it from other sentences is masked."""
        self._step = self._signature(f"step_{self._length}")
        self._step.arrays["source_ids"][:] = self._pad_id
        for name, values in earlier.arrays.items():
            if name.startswith(("source", "memory", "cache")):
                self._step.arrays[name][tuple(map(slice, values.shape))] = values


class FixedShapesEngine(Engine):
    """Threads that call it take turns."""

    def __init__(self, description: Description, content: bytes, shortlisted: bool = False) -> None:
        self.adopt(description)
        self._shortlisted = shortlisted  # Then only the last bucket is sure to score every piece.
        self._turn = threading.Lock()
        self._new_lane = functools.partial(Lane, content, pad_id=self.config.pad_id)
        self._threads = count_threads()
        self._alone = self._new_lane(self._threads)

    def translate(
        self, sentences: Sequence[str], decoding: DecodingConfig
    ) -> list[list[Hypothesis]]:
        refuse_sampling(decoding)
        for name in ("beam_size", "extra_length", "no_repeat_ngram_size"):
            wanted, room = getattr(decoding, name), getattr(self.decoding, name)
            if wanted > room and not (room and name == "no_repeat_ngram_size"):
                raise UserError(
                    f"This export has fixed shapes, with room for {name}={room}. For {wanted}, "
                    f"export it again with --{name}={wanted}."
                )
        return self._each(functools.partial(self._search, decoding), sentences)

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        return self._each(self._score, list(zip(sources, targets, strict=True)))

    @functools.cached_property
    def _lanes(self) -> list[Lane]:
        """Each holds the weights once more, so none is made before a batch needs it."""
        return [self._new_lane(1) for _ in range(self._threads)]

    def _each(self, work: Callable[[Lane, Any], Any], items: Sequence[Any]) -> list[Any]:
        with self._turn:
            if self._threads == 1 or len(items) < 2 * self._threads:
                return [work(self._alone, item) for item in items]
            waiting, results = list(enumerate(items))[::-1], {}

            def drain(lane: Lane) -> None:
                for index, item in _taken(waiting):
                    results[index] = work(lane, item)

            with ThreadPoolExecutor(self._threads) as pool:
                try:
                    list(pool.map(drain, self._lanes))
                finally:
                    waiting.clear()  # After Ctrl-C, each lane finishes its sentence only.
            return [results[index] for index in range(len(items))]

    def _search(self, decoding: DecodingConfig, lane: Lane, sentence: str) -> list[Hypothesis]:
        end_id, [source_ids] = self.config.end_id, self.padded_ids([sentence])
        lane.begin(source_ids)
        history = np.zeros((1, 0), bool)  # The cache's entries that each hypothesis descends from.

        def step(live: np.ndarray, ids: np.ndarray, parents: np.ndarray) -> numpy_search.Best:
            nonlocal history
            _, n, length = ids.shape
            past, itself = history[parents[0]], np.eye(n, dtype=bool)
            found = lane.step(ids[0, :, -1], length - 1, past, itself, end_id)
            history = np.concatenate([past, itself], 1)
            best = numpy_search.Best(
                found["log_probabilities"][None, :n],
                found["pieces"][None, :n],
                found["asked_log_probabilities"][None, :n] + numpy_search.NEVER * (length == 1),
            )
            if decoding.no_repeat_ngram_size:
                numpy_search.block_repeats(best, ids[:, :, 1:], decoding.no_repeat_ngram_size)
            return best

        [cap] = caps = self.output_caps(np.array([len(source_ids) - 1]), decoding)
        [found] = numpy_search.beam_search(
            step,
            caps,
            start_id=self.config.start_id,
            end_id=end_id,
            beam_size=decoding.beam_size,
            alpha=decoding.length_penalty,
            n_best=decoding.n_best,
            style=decoding.beam_style,
        )
        decode = self.vocabulary.decode
        return [Hypothesis(decode(ids), score, bool(len(ids) >= cap)) for ids, score in found]

    def _score(self, lane: Lane, pair: tuple[str, str]) -> float:
        """With a target's next few pieces where a search has a beam's hypotheses."""
        lane.begin(self.padded_ids(pair[:1])[0], in_last_bucket=self._shortlisted)
        [target] = self.padded_ids(pair[1:], target=True)
        inputs, total = np.append(self.config.start_id, target), 0.0
        for start in range(0, len(target), self.decoding.beam_size):
            n = min(self.decoding.beam_size, len(target) - start)
            places, past = np.arange(start, start + n), np.ones((n, start), bool)
            found = lane.step(inputs[places], places, past, np.tri(n), target[places])
            total += float(found["asked_log_probabilities"][:n].sum())
        return total


def _taken(items: list[Any]) -> Iterable[Any]:
    """Items from the end of a list that other threads take from too."""
    try:
        while True:
            yield items.pop()
    except IndexError:
        return
