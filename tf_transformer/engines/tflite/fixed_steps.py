"""The steps of an export with fixed shapes, which takes one sentence at a time."""

import functools
import struct
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers.table import Table

from tf_transformer.config import TransformerConfig
from tf_transformer.engines.numpy_search import NEVER, Best
from tf_transformer.engines.tflite.steps import InPlace, Steps, new_interpreter
from tf_transformer.errors import UserError
from tf_transformer.text.shortlist import Shortlist

# Where TFLite's schema puts Model.subgraphs, Model.signature_defs, SignatureDef.subgraph_index,
# and the two graphs of a loop.
_GRAPHS, _SIGNATURES, _GRAPH_INDEX, _LOOP = 8, 18, 12, (4, 6)


class SplitFile:
    """An export's file, and copies of it that have only some of its signatures.

    LiteRT packs the weights once for each graph of a file, used or not. And its public calls copy
    the cache at every step, for any graph but the first.
    """

    def __init__(self, content: bytes) -> None:
        self._content, file = content, schema.Model.GetRootAs(content)
        signatures = map(file.SignatureDefs, range(file.SignatureDefsLength()))
        self.names = [signature.SignatureKey().decode() for signature in signatures]
        self.lengths = sorted(int(name[7:]) for name in self.names if name.startswith("encode_"))
        self.with_only = functools.cache(self._with_only)

    def _with_only(self, *names: str) -> bytes:
        copy = bytearray(self._content)
        file, root = schema.Model.GetRootAs(copy), Table(copy, *struct.unpack_from("<I", copy))
        graphs: list[int] = []

        def renumber(table: Table, field: int) -> None:
            place = table.Offset(field)  # An index of 0 is not stored, and it stays 0.
            graphs.append(struct.unpack_from("<I", copy, table.Pos + place)[0] if place else 0)
            if place:
                struct.pack_into("<I", copy, table.Pos + place, len(graphs) - 1)

        def keep_only(field: int, indices: list[int]) -> None:
            """A vector of tables is its length, and then the distance to each."""
            start = root.Vector(root.Offset(field))
            tables = [root.Indirect(start + 4 * index) for index in indices]
            distances = [table - start - 4 * n for n, table in enumerate(tables)]
            struct.pack_into(f"<{len(tables) + 1}I", copy, start - 4, len(tables), *distances)

        kept = [index for index, name in enumerate(self.names) if name in names]
        for index in kept:
            renumber(file.SignatureDefs(index)._tab, _GRAPH_INDEX)
        for graph in map(file.Subgraphs, graphs[:]):
            for op in map(graph.Operators, range(graph.OperatorsLength())):
                if op.BuiltinOptionsType() == schema.BuiltinOptions.WhileOptions:
                    for field in _LOOP:
                        renumber(op.BuiltinOptions(), field)
        keep_only(_GRAPHS, graphs)
        keep_only(_SIGNATURES, kept)
        return bytes(copy)


class FixedSteps(Steps):
    """Uses the signatures of the smallest length that holds the sentence and its cache so far."""

    _length: int
    _decoder: InPlace

    def __init__(
        self, file: SplitFile, config: TransformerConfig, shortlist: Shortlist | None, threads: int
    ) -> None:
        self._config, self._has_shortlist = config, shortlist is not None
        self.pieces, self._lengths = np.arange(config.vocab_size, dtype=np.int32), file.lengths

        @functools.cache
        def decoder(length: int) -> InPlace:
            graph = InPlace(file.with_only(f"step_{length}"), f"step_{length}", threads)
            for key in graph.details:
                graph[key][...] = 0  # A masked entry still counts if it happens to hold NaN.
            return graph

        @functools.cache
        def others(length: int) -> dict[str, Any]:
            names = (f"{kind}_{length}" for kind in ("encode", "search", "source_attention"))
            interpreter = new_interpreter(file.with_only(*names), threads)
            return {
                name.rpartition("_")[0]: interpreter.get_signature_runner(name)
                for name in interpreter.get_signature_list()
            }

        self._decoder_for, self._others = decoder, others
        others(file.lengths[0])

    def search(self, source_ids: np.ndarray) -> tuple[list[int], float, bool]:
        """What the file's own search finds: the pieces, their score, and if they hit the cap."""
        encoded = self._encode(source_ids, self._lengths)
        found = self._others(self._length)["search"](**encoded)
        ids = found["ids"][0, : found["length"][0]]
        return ids.tolist(), found["score"].item(), bool(found["truncated"].item())

    def attention(self, source_ids: np.ndarray, target_ids: np.ndarray) -> np.ndarray:
        longer = max(source_ids.size, target_ids.size)
        length = next((length for length in self._lengths if length >= longer), None)
        if length is None:
            return np.zeros((1, target_ids.size, source_ids.size), np.float32)
        source_ids, target_ids = self._padded(source_ids, length), self._padded(target_ids, length)
        run = self._others(length)["source_attention"]
        return run(source_ids=source_ids, target_ids=target_ids)["attention"]

    def begin(self, source_ids: np.ndarray, scoring: bool) -> None:
        # With a shortlist, only the last signature is sure to score every piece.
        lengths = self._lengths[-1:] if scoring and self._has_shortlist else self._lengths
        self._take_over(self._encode(source_ids, lengths))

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
            self._length = _shortest(self._lengths, self._length + 1)
            kept = ("source_ids", "memory", "cache")
            self._take_over(
                {n: self._decoder[n] for n in self._decoder.details if n.startswith(kept)}
            )
        graph = self._decoder
        graph["ids"][:, :n], graph["positions"][:n], graph["asked"][:n] = ids, positions, asked
        graph["mask"][:] = 0
        graph["mask"][:, :n, :used], graph["mask"][:, :n, slots : slots + n] = past, among
        graph.step(used, n)
        return graph["asked_log_probabilities"][None, :n].copy()

    def _encode(self, source_ids: np.ndarray, lengths: list[int]) -> dict[str, np.ndarray]:
        self._length = _shortest(lengths, source_ids.size)
        source = {"source_ids": self._padded(source_ids, self._length)}
        return source | self._others(self._length)["encode"](**source)

    def _take_over(self, inputs: dict[str, np.ndarray]) -> None:
        """Steps go on at the present length. What other sentences left in its tensors is masked."""
        self._decoder = self._decoder_for(self._length)
        self._decoder["source_ids"][:] = self._config.pad_id
        for name, value in inputs.items():
            self._decoder[name][tuple(map(slice, value.shape))] = value

    def _padded(self, ids: np.ndarray, length: int) -> np.ndarray:
        padded = np.full((1, length), self._config.pad_id, np.int32)
        padded[:, : ids.size] = ids
        return padded


def _shortest(lengths: list[int], needed: int) -> int:
    if needed > lengths[-1]:  # Only the user's own file can lack the model's limit.
        raise UserError(
            f"A sentence or its translation does not fit the file's longest signatures, of "
            f"{lengths[-1]} tokens. Convert the longer ones too."
        )
    return next(length for length in lengths if length >= needed)
