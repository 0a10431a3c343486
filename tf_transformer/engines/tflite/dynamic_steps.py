"""The steps of an export with dynamic shapes. The cache lives in the interpreter's own tensors."""

import numpy as np

from tf_transformer.config import TransformerConfig
from tf_transformer.engines.numpy_search import NEVER
from tf_transformer.engines.tflite.steps import InPlace, Steps
from tf_transformer.text.shortlist import Shortlist

_STEPS_AHEAD = 8  # A search's cache grows by this many steps, because each resizing copies it.
_WORTH_KEEPING = 0.75  # Finished sentences are dropped when fewer than this share are live.
_MOST_SCORES = 2**24  # Log-probabilities that one step gives back when it scores pairs.


class DynamicSteps(Steps):
    def __init__(
        self, content: bytes, config: TransformerConfig, shortlist: Shortlist | None, threads: int
    ) -> None:
        self._config, self._shortlist = config, shortlist
        self._graph = InPlace(content, "decode_step", threads)

    def begin(self, source_ids: np.ndarray, scoring: bool) -> None:
        config, runner = self._config, self._graph.interpreter.get_signature_runner
        source_mask = source_ids != config.pad_id
        # These inputs stay the same from step to step.
        self._memory = runner("encode")(source_ids=source_ids) | {"source_mask": source_mask}
        self.pieces = np.arange(config.vocab_size, dtype=np.int32)
        if self._shortlist:
            unpadded = np.where(source_mask, source_ids, config.end_id)
            allowed = self._shortlist.allowed(unpadded) | scoring
            needed = allowed.any(0) | np.isin(self.pieces, [config.pad_id, config.start_id])
            self.pieces = self.pieces[needed]
            self._memory |= runner("look_up")(pieces=self.pieces)
            bias = self._memory.pop("bias")
            self._memory["output_bias"] = np.where(allowed[:, needed], bias, NEVER)
        *never, self._end = np.searchsorted(
            self.pieces, [config.pad_id, config.start_id, config.end_id]
        )
        self._never = sorted(set(never) - {self._end})
        self._steps_ahead = 1 if scoring else _STEPS_AHEAD
        self._sentences = np.arange(len(source_ids))  # What the tensors' rows hold.
        self._n = self._slots = self._forgotten = 0

    def candidates(
        self, live: np.ndarray, ids: np.ndarray, position: int, past: np.ndarray
    ) -> np.ndarray:
        next_piece = self._step(live, ids, position, past, np.eye(ids.shape[1], dtype=bool))
        next_piece[:, :, self._never] = NEVER
        if position == 0:
            next_piece[:, :, self._end] = NEVER
        return next_piece

    def most_scored_at_once(self) -> int:
        return max(1, _MOST_SCORES // (len(self._sentences) * len(self.pieces)))

    def scores(
        self, ids: np.ndarray, positions: np.ndarray, past: np.ndarray, following: np.ndarray
    ) -> np.ndarray:
        every = self._step(self._sentences, ids, positions, past, np.tri(ids.shape[1], dtype=bool))
        return np.take_along_axis(every, following[:, :, None], 2)[:, :, 0]

    def attention(self, source_ids: np.ndarray, target_ids: np.ndarray) -> np.ndarray:
        run = self._graph.interpreter.get_signature_runner("source_attention")
        return run(source_ids=source_ids, target_ids=target_ids)["attention"]

    def _step(
        self,
        live: np.ndarray,
        ids: np.ndarray,
        positions: np.ndarray | int,
        past: np.ndarray,
        among: np.ndarray,  # [n, n]: which of `ids` see each other.
    ) -> np.ndarray:
        _, n, entries = past.shape
        is_wasteful = len(live) < _WORTH_KEEPING * len(self._sentences)
        if is_wasteful or n != self._n or entries - self._forgotten + n > self._slots:
            self._resize(live, n, entries - self._forgotten)
        rows, used = np.searchsorted(self._sentences, live), entries - self._forgotten

        mask = np.zeros((len(self._sentences), n, self._slots + n), bool)
        mask[rows, :, :used], mask[:, :, self._slots :] = past[:, :, self._forgotten :], among
        last = np.zeros((len(self._sentences), n), np.int32)
        last[rows] = self.pieces[ids]
        for name, value in (("ids", last), ("positions", positions), ("mask", mask)):
            self._graph[name][...] = value
        self._graph.step(used, n)
        scores = self._graph["log_probabilities"]
        return scores if len(rows) == len(scores) else scores[rows]

    def _resize(self, live: np.ndarray, n: int, used: int) -> None:
        """Keeps the `live` sentences and the entries within the window, with room for more."""
        window, rows = self._config.attention_window, np.searchsorted(self._sentences, live)
        first = max(0, used - n * window) if window else 0
        kept = {name: self._graph[name][rows, :, first:used] for name in self._graph.caches if used}
        self._sentences, self._n, self._slots = live, n, used - first + n * self._steps_ahead
        self._forgotten += first

        memory = {
            name: value if name == "output_embeddings" else value[live]
            for name, value in self._memory.items()
        }
        shapes = {name: value.shape for name, value in memory.items()}
        shapes |= {"ids": (len(live), n), "positions": (n,)}
        shapes["mask"] = (len(live), n, self._slots + n)
        for name in self._graph.caches:
            _, heads, _, depth = self._graph.details[name]["shape"]
            shapes[name] = (len(live), heads, self._slots, depth)
        for name, shape in shapes.items():
            self._graph.interpreter.resize_tensor_input(self._graph.details[name]["index"], shape)
        self._graph.interpreter.allocate_tensors()

        for name, value in memory.items():
            self._graph[name][...] = value
        for name in self._graph.caches:
            self._graph[name][...] = 0  # A masked entry still counts if it happens to hold NaN.
        for name, value in kept.items():
            self._graph[name][:, :, : used - first] = value
