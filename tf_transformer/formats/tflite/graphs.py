"""One interpreter of a TFLite export: its signatures, and the cache that lives in its tensors."""

from typing import Any

import numpy as np

from tf_transformer import runtime
from tf_transformer.errors import UserError
from tf_transformer.formats.numpy_search import NEVER

try:
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.interpreter import Interpreter
except ImportError:
    raise UserError("TFLite needs LiteRT: pip install ai-edge-litert") from None

_STEPS_AHEAD = 8  # The cache grows by this many steps at once, because each resizing copies it.
_WORTH_KEEPING = 0.75  # Finished sentences are dropped when fewer than this share are live.


def new_interpreter(content: bytes, threads: int) -> Any:
    with runtime.quiet_native_log():
        interpreter = Interpreter(model_content=content, num_threads=threads)
        interpreter.allocate_tensors()
    return interpreter


def has_fixed_shapes(content: bytes) -> bool:
    """The signatures of such a file end in their lengths."""
    return schema.Model.GetRootAs(content).SignatureDefs(0).SignatureKey()[-1:].isdigit()


class Graphs:
    """It has one set of tensors, so only one thread may use it at a time."""

    def __init__(self, content: bytes, threads: int) -> None:
        self._interpreter = new_interpreter(content, threads)
        self.decode = DecodeStep(self._interpreter)
        self.has_shortlist = "look_up" in self._interpreter.get_signature_list()

    def memory(
        self, source_ids: np.ndarray, pad_id: int, pieces: np.ndarray, allowed: np.ndarray | bool
    ) -> dict[str, np.ndarray]:
        """The inputs of `decode_step` that stay the same from step to step.

        With a shortlist, `pieces` are scored, and each sentence may use those that are `allowed`.
        """
        # No runner is kept: the interpreter refuses to run while one refers to it.
        memory = self._interpreter.get_signature_runner("encode")(source_ids=source_ids)
        if self.has_shortlist:
            memory |= self._interpreter.get_signature_runner("look_up")(pieces=pieces)
            allowed = np.broadcast_to(allowed, (len(source_ids), len(pieces)))
            memory["output_bias"] = np.where(allowed, memory.pop("bias"), NEVER)
        return memory | {"source_mask": source_ids != pad_id}


class DecodeStep:
    """The `decode_step` graph. Its tensors are read and written in place, and keep their values."""

    def __init__(self, interpreter: Any) -> None:
        self._interpreter = interpreter
        signature = interpreter.get_signature_runner("decode_step")
        self._inputs = signature.get_input_details()
        self._tensors = self._inputs | signature.get_output_details()
        self.caches = [name for name in self._inputs if name.startswith("cache_")]

    def __getitem__(self, name: str) -> np.ndarray:
        """A view of a tensor, which must be let go before the next `allocate` or `run`."""
        return self._interpreter.tensor(self._tensors[name]["index"])()

    def allocate(self, memory: dict[str, np.ndarray], batch: int, n: int, slots: int) -> None:
        """Makes room for `n` new pieces a sentence, with an empty cache of `slots` entries."""
        shapes = {"ids": (batch, n), "positions": (n,), "mask": (batch, n, slots + n)}
        shapes |= {name: value.shape for name, value in memory.items()}
        for name in self.caches:
            _, heads, _, depth = self._inputs[name]["shape"]
            shapes[name] = (batch, heads, slots, depth)
        for name, shape in shapes.items():
            self._interpreter.resize_tensor_input(self._inputs[name]["index"], shape)
        self._interpreter.allocate_tensors()
        for name, value in memory.items():
            self[name][...] = value
        for name in self.caches:
            self[name][...] = 0  # A masked entry still counts if it happens to hold NaN.

    def run(self, **inputs: np.ndarray | int) -> None:
        for name, value in inputs.items():
            self[name][...] = value
        self._interpreter.invoke()


class Decoder:
    """One batch's cache. It has an entry for each hypothesis of each step, and is never reordered.

    `_history` [rows, n, used] marks the entries that a hypothesis descends from.
    """

    def __init__(
        self, graph: DecodeStep, memory: dict[str, np.ndarray], window: int | None
    ) -> None:
        self._graph, self._memory, self._window = graph, memory, window
        self._sentences = np.arange(len(memory["source_mask"]))  # What the graph's rows hold.
        self._history = np.zeros((len(self._sentences), 1, 0), bool)
        self._slots = 0

    def advance(self, live: np.ndarray, ids: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """A `numpy_search.Step`. Its result may be a view, to be let go before the next."""
        _, n, length = ids.shape
        _, last_n, used = self._history.shape
        rows = np.searchsorted(self._sentences, live)
        history = self._history[rows[:, None], parents]
        wasteful = len(live) < _WORTH_KEEPING * len(self._sentences)
        if wasteful or n != last_n or used + n > self._slots:
            first = max(0, used - n * self._window) if self._window else 0  # None looks further.
            self._resize(live, rows, n, first, used)
            rows, history, used = np.arange(len(live)), history[:, :, first:], used - first

        mask = np.zeros((len(self._sentences), n, self._slots + n), bool)
        mask[rows, :, :used] = history
        mask[:, :, self._slots :] = np.eye(n, dtype=bool)
        last = np.zeros((len(self._sentences), n), np.int32)
        last[rows] = ids[:, :, -1]
        self._graph.run(ids=last, positions=length - 1, mask=mask)

        for name in self._graph.caches:
            self._graph[name][:, :, used : used + n] = self._graph[name.replace("cache", "new")]
        self._history = np.concatenate([mask[:, :, :used], mask[:, :, self._slots :]], 2)
        scores = self._graph["log_probabilities"]
        return scores if len(rows) == len(scores) else scores[rows]

    def _resize(self, live: np.ndarray, rows: np.ndarray, n: int, first: int, end: int) -> None:
        """Keeps the `live` sentences only, with room for more steps."""
        used = end - first
        kept = {name: self._graph[name][rows, :, first:end] for name in self._graph.caches if used}
        self._sentences, self._slots = live, used + n * _STEPS_AHEAD
        memory = {
            name: value if name == "output_embeddings" else value[live]
            for name, value in self._memory.items()
        }
        self._graph.allocate(memory, len(live), n, self._slots)
        for name, entries in kept.items():
            self._graph[name][:, :, :used] = entries
