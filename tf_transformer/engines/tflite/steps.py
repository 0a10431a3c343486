"""What the TFLite engine needs of an export's graphs, whether their shapes are fixed or dynamic."""

import abc

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tf_transformer import runtime
from tf_transformer.engines.numpy_search import Best


def new_interpreter(content: bytes, threads: int) -> Interpreter:
    with runtime.quiet_native_log():  # LiteRT announces its first one.
        interpreter = Interpreter(model_content=content, num_threads=threads)
        interpreter.allocate_tensors()
    return interpreter


class InPlace:
    """The first graph of a file. LiteRT reads and writes only that one's tensors in place."""

    def __init__(self, content: bytes, signature: str, threads: int) -> None:
        self.interpreter = new_interpreter(content, threads)
        # No runner is kept: the interpreter refuses to run while one refers to it.
        runner = self.interpreter.get_signature_runner(signature)
        self.details = runner.get_input_details() | runner.get_output_details()
        self._views = {
            name: self.interpreter.tensor(t["index"]) for name, t in self.details.items()
        }
        self.caches = [name for name in self.details if name.startswith("cache_")]

    def __getitem__(self, name: str) -> np.ndarray:
        """A view of a tensor, which must be let go before the graph is resized or run."""
        return self._views[name]()

    def step(self, used: int, n: int) -> None:
        """Runs a decoder's step, and appends `n` entries to the `used` ones of its cache."""
        self.interpreter.invoke()
        for name in self.caches:
            self[name][:, :, used : used + n] = self[name.replace("cache", "new")][:, :, :n]


class Steps(abc.ABC):
    """Runs the decoder on one batch, and keeps its cache. Only one thread may use it at a time.

    Each step appends an entry to the cache for each of its `ids` [live, n]. `past`
    [live, n, entries] says which of the earlier entries each of them sees.
    """

    # The ids that can be written, in order. Steps take and give places in this list.
    pieces: np.ndarray

    @abc.abstractmethod
    def begin(self, source_ids: np.ndarray, scoring: bool) -> None:
        """Encodes padded sources, and empties the cache. For `scoring`, `pieces` are all ids."""

    @abc.abstractmethod
    def candidates(
        self, live: np.ndarray, ids: np.ndarray, position: int, past: np.ndarray
    ) -> np.ndarray | Best:
        """What may follow each hypothesis of the `live` sentences, for `numpy_search`.

        That is never padding, a second start, or the end at once. The result may be a view of the
        runtime's memory, which must be let go before the next step.
        """

    @abc.abstractmethod
    def most_scored_at_once(self) -> int:
        """The largest n that `scores` takes for the present batch."""

    @abc.abstractmethod
    def scores(
        self, ids: np.ndarray, positions: np.ndarray, past: np.ndarray, following: np.ndarray
    ) -> np.ndarray:
        """The log-probabilities of `following` [batch, n], where `ids` are n pieces in a row."""

    @abc.abstractmethod
    def attention(self, source_ids: np.ndarray, target_ids: np.ndarray) -> np.ndarray:
        """That of `Engine.attention`, for padded pairs."""
