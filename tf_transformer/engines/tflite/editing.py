"""A converted file as objects that can be changed, and the one change that every file gets."""

import collections
import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

OPS, TYPES = schema.BuiltinOperator, schema.TensorType


class _AlignedBuffer(schema.BufferT):
    """The schema's own class aligns to 4 bytes, and LiteRT then copies int64 and warns of it."""

    def Pack(self, builder: Any) -> int:
        builder.Prep(16, 0 if self.data is None else len(self.data))
        return super().Pack(builder)


class File:
    def __init__(self, content: bytes) -> None:
        self.model = flatbuffer_utils.read_model_from_bytearray(content)
        self.graphs = self.model.subgraphs
        self.written: dict[Any, int] = {}  # Where `to_bytes` has put what several tensors share.
        self._kinds = [
            max(c.builtinCode, c.deprecatedBuiltinCode) for c in self.model.operatorCodes
        ]

    def to_bytes(self) -> bytes:
        """Without unread values, empty scales and the inner tensors' long names."""
        used = {entry.buffer for entry in self.model.metadata or ()}
        for graph in self.graphs:
            read = {*graph.outputs, *(index for op in graph.operators for index in op.inputs)}
            outer = {*graph.inputs, *graph.outputs}
            for index, tensor in enumerate(graph.tensors):
                tensor.buffer = tensor.buffer if index in read else 0  # That is always empty.
                tensor.name = tensor.name if index in outer else None
                if tensor.quantization and tensor.quantization.scale is None:
                    tensor.quantization = None
                used.add(tensor.buffer)
        self.model.buffers = [
            _AlignedBuffer(buffer.data if index in used else None)
            for index, buffer in enumerate(self.model.buffers)
        ]
        self.written.clear()
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self.model))

    def kind(self, op: Any) -> int:
        return self._kinds[op.opcodeIndex]

    def values(self, tensor: Any) -> np.ndarray | None:
        """Those of a float32 constant."""
        data = self.model.buffers[tensor.buffer].data
        if data is None or tensor.type != TYPES.FLOAT32:
            return None
        return np.frombuffer(data, np.float32).reshape(tensor.shape)

    def add_buffer(self, values: np.ndarray) -> int:
        data = np.frombuffer(values.tobytes(), np.uint8)
        self.model.buffers.append(schema.BufferT(data=data))
        return len(self.model.buffers) - 1

    def code(self, kind: int, version: int = 1) -> int:
        """The index of a kind of op. A runtime that is older than `version` refuses the file."""
        if kind not in self._kinds:
            self._kinds.append(kind)
            self.model.operatorCodes.append(schema.OperatorCodeT(min(kind, 127), None, 1, kind))
        code = self.model.operatorCodes[index := self._kinds.index(kind)]
        code.version = max(code.version, version)
        return index

    def op(self, kind: int, inputs: list[int], output: int, options: Any = None) -> Any:
        op = schema.OperatorT(self.code(kind), inputs, [output], builtinOptions=options)
        if options:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        return op


def add_tensor(graph: Any, like: int, **changes: Any) -> int:
    tensor = copy.copy(graph.tensors[like])
    if "shape" in changes:
        tensor.shapeSignature = None
    for name, value in changes.items():
        setattr(tensor, name, value)
    graph.tensors.append(tensor)
    return len(graph.tensors) - 1


def float_ops(file: File) -> dict[str, int]:
    """How many ops of each kind compute in float, in one encoder and one step."""
    names = {code: name for name, code in vars(OPS).items()}
    by_kind = {s.signatureKey.rstrip(b"_0123456789"): s for s in file.model.signatureDefs}
    found: collections.Counter[str] = collections.Counter()
    for kind in by_kind.keys() & {b"encode", b"step", b"decode_step"}:
        graph = file.graphs[by_kind[kind].subgraphIndex]
        floats = (
            op for op in graph.operators if graph.tensors[op.outputs[0]].type == TYPES.FLOAT32
        )
        found.update(names[file.kind(op)] for op in floats if file.kind(op) != OPS.DEQUANTIZE)
    return dict(sorted(found.items()))


def is_look_up(file: File, graph: Any, op: Any) -> bool:
    """Whether `op` takes rows of a matrix."""
    if file.kind(op) != OPS.GATHER or op.builtinOptions.axis or op.builtinOptions.batchDims:
        return False
    table, ids = (graph.tensors[index] for index in op.inputs)
    return len(table.shape) == 2 and ids.type == TYPES.INT32


def flatten_look_ups(file: File) -> None:
    """GPU delegates take a vector of ids only, and so does the op that looks up int8 rows."""
    for graph in file.graphs:
        for op in list(graph.operators):
            if is_look_up(file, graph, op) and len(graph.tensors[op.inputs[1]].shape) != 1:
                place = graph.operators.index(op)
                graph.operators[place : place + 1] = _flattened(file, graph, op)


def _flattened(file: File, graph: Any, op: Any) -> list[Any]:
    (table, ids), [output] = op.inputs, op.outputs
    *outer, width = graph.tensors[output].shape
    count = int(np.prod(outer))

    def constant(*values: int) -> int:
        buffer = file.add_buffer(np.array(values, np.int32))
        return add_tensor(graph, ids, shape=[len(values)], buffer=buffer)

    def computed(like: int, *shape: int) -> int:
        return add_tensor(graph, like, shape=shape, buffer=0)

    flat, rows = computed(ids, count), computed(output, count, width)
    op.inputs, op.outputs = [table, flat], [rows]
    if graph.tensors[ids].shapeSignature is None:
        ops = [file.op(OPS.RESHAPE, [ids, constant(count)], flat), op]
        shape = constant(*outer, width)
    else:
        leading, shape = computed(ids, len(outer)), computed(ids, len(outer) + 1)
        joining = schema.ConcatenationOptionsT()
        ops = [
            file.op(OPS.RESHAPE, [ids, constant(-1)], flat),
            op,
            file.op(OPS.SHAPE, [ids], leading, schema.ShapeOptionsT(TYPES.INT32)),
            file.op(OPS.CONCATENATION, [leading, constant(width)], shape, joining),
        ]
    return [*ops, file.op(OPS.RESHAPE, [rows, shape], output)]
