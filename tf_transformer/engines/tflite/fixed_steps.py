"""The steps of an export with fixed shapes, which takes one sentence at a time."""

import functools
import struct

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers.table import Table

from tf_transformer import runtime
from tf_transformer.config import TransformerConfig
from tf_transformer.engines.numpy_search import NEVER, Best
from tf_transformer.engines.tflite.steps import InPlace, Steps
from tf_transformer.text.shortlist import Shortlist

# Where TFLite's schema puts Model.subgraphs, Model.signature_defs and SignatureDef.subgraph_index.
_GRAPHS, _SIGNATURES, _GRAPH_INDEX = 8, 18, 12


class SplitFile:
    """An export's file, and copies of it in which one signature is the first and only one.

    Any other way to run a signature through LiteRT's public calls copies the cache at every step.
    """

    def __init__(self, content: bytes) -> None:
        self._content, self._file = content, schema.Model.GetRootAs(content)
        signatures = map(self._file.SignatureDefs, range(self._file.SignatureDefsLength()))
        self._names = [signature.SignatureKey().decode() for signature in signatures]
        self.lengths = sorted({int(name.split("_")[1]) for name in self._names})
        self.with_only = functools.cache(self._with_only)

    def _with_only(self, name: str) -> bytes:
        copy, index = bytearray(self._content), self._names.index(name)
        root = Table(copy, *struct.unpack_from("<I", copy))

        def keep_only(field: int, index: int) -> Table:
            """A vector of tables is its length, and then the distance to each."""
            start = root.Vector(root.Offset(field))
            table = root.Indirect(start + 4 * index)
            struct.pack_into("<II", copy, start - 4, 1, table - start)
            return Table(copy, table)

        keep_only(_GRAPHS, self._file.SignatureDefs(index).SubgraphIndex())
        signature = keep_only(_SIGNATURES, index)
        if place := signature.Offset(_GRAPH_INDEX):  # An index of 0 is not stored.
            struct.pack_into("<I", copy, signature.Pos + place, 0)
        return bytes(copy)


class FixedSteps(Steps):
    """Uses the signatures of the smallest length that holds the sentence and its cache so far."""

    def __init__(
        self, file: SplitFile, config: TransformerConfig, shortlist: Shortlist | None, threads: int
    ) -> None:
        self._config, self._has_shortlist = config, shortlist is not None
        self.pieces, self._lengths = np.arange(config.vocab_size, dtype=np.int32), file.lengths

        @functools.cache
        def graph(name: str) -> InPlace:
            graph = InPlace(file.with_only(name), name, threads)
            for key in graph.details:
                graph[key][...] = 0  # A masked entry still counts if it happens to hold NaN.
            return graph

        self._graph = graph
        with runtime.quiet_native_log():  # LiteRT announces its first interpreter.
            self._decoder = graph(f"step_{file.lengths[0]}")

    def begin(self, source_ids: np.ndarray, scoring: bool) -> None:
        # With a shortlist, only the last signature is sure to score every piece.
        lengths = self._lengths[-1:] if scoring and self._has_shortlist else self._lengths
        self._length = next(length for length in lengths if length >= source_ids.size)
        encoder = self._graph(f"encode_{self._length}")
        self._source_ids = source_ids
        self._write_source(encoder)
        encoder.interpreter.invoke()
        self._take_over(encoder)

    def candidates(
        self, live: np.ndarray, ids: np.ndarray, position: int, past: np.ndarray
    ) -> Best:
        n = ids.shape[1]
        end = self._step(ids, position, past, np.eye(n, dtype=bool), self._config.end_id)
        scores, pieces = self._decoder["log_probabilities"], self._decoder["pieces"]
        return Best(scores[None, :n], pieces[None, :n], end if position else end + NEVER)

    def most_scored_at_once(self) -> int:
        return self._decoder["ids"].size

    def scores(
        self, ids: np.ndarray, positions: np.ndarray, past: np.ndarray, following: np.ndarray
    ) -> np.ndarray:
        return self._step(ids, positions, past, np.tri(ids.shape[1], dtype=bool), following[0])

    def _step(
        self,
        ids: np.ndarray,
        positions: np.ndarray | int,
        past: np.ndarray,
        among: np.ndarray,  # [n, n]: which of `ids` see each other.
        asked: np.ndarray | int,
    ) -> np.ndarray:
        """Gives the log-probabilities of `asked`."""
        _, n, used = past.shape
        while used + n > (slots := self._decoder.details["cache_key_0"]["shape"][2]):
            self._length = self._lengths[self._lengths.index(self._length) + 1]
            self._take_over(self._decoder)
        graph = self._decoder
        graph["ids"][:, :n], graph["positions"][:n], graph["asked"][:n] = ids, positions, asked
        graph["mask"][:] = 0
        graph["mask"][:, :n, :used], graph["mask"][:, :n, slots : slots + n] = past, among
        graph.step(used, n)
        return graph["asked_log_probabilities"][None, :n].copy()

    def _take_over(self, earlier: InPlace) -> None:
        """Steps go on at the present length. What other sentences left in its tensors is masked."""
        self._decoder = self._graph(f"step_{self._length}")
        self._write_source(self._decoder)
        for name, tensor in earlier.details.items():
            if name.startswith(("memory", "cache")):
                self._decoder[name][tuple(map(slice, tensor["shape"]))] = earlier[name]

    def _write_source(self, graph: InPlace) -> None:
        graph["source_ids"][:] = self._config.pad_id
        graph["source_ids"][:, : self._source_ids.size] = self._source_ids
