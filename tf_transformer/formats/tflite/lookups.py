"""Rewrites the converter's look-ups in tables, which it leaves in a form that apps pay for.

GPU delegates gather by a vector of ids only. And in int8 the converter stores a tied embedding
twice: with one scale for looking up, and with a scale for each row for the logits.
"""

import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

_OPS = schema.BuiltinOperator


def rewritten(content: bytes, embeddings: np.ndarray) -> bytes:
    file = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    scales = np.maximum(np.abs(embeddings).max(1), 1e-30) / 127
    rounded = np.round(embeddings / scales[:, None]).astype(np.int8)
    for graph in file.subgraphs:
        for op in list(graph.operators):
            table = graph.tensors[op.inputs[0]]
            if _kind(file, op) != _OPS.GATHER or op.builtinOptions.axis or len(table.shape) != 2:
                continue
            if table.type == schema.TensorType.INT8 and tuple(table.shape) == embeddings.shape:
                _look_up_by_rows(file, graph, op, rounded, scales)
            if _kind(file, op) == _OPS.GATHER and len(graph.tensors[op.inputs[1]].shape) > 1:
                _flatten(file, graph, op)
    used = {tensor.buffer for graph in file.subgraphs for tensor in graph.tensors}
    for index in set(range(len(file.buffers))) - used - {one.buffer for one in file.metadata}:
        file.buffers[index].data = None
    return bytes(flatbuffer_utils.convert_object_to_bytearray(file))


def _look_up_by_rows(
    file: Any, graph: Any, op: Any, rounded: np.ndarray, scales: np.ndarray
) -> None:
    """GATHER and DEQUANTIZE become EMBEDDING_LOOKUP, in the logits' matrix if that is the same."""
    [after] = [other for other in graph.operators if op.outputs[0] in other.inputs]
    if _kind(file, after) != _OPS.DEQUANTIZE:
        return
    table = graph.tensors[op.inputs[0]]
    twins = (
        other.buffer
        for each in file.subgraphs
        for other in each.tensors
        if other.type == table.type and tuple(other.shape) == rounded.shape
        if len(other.quantization.scale) == len(rounded)
        if np.abs(_values(file, other).astype(np.int16) - rounded.ravel()).max() <= 1
    )
    table.buffer = next(twins, None) or _add_buffer(file, rounded)
    table.quantization.scale, table.quantization.quantizedDimension = scales, 0
    table.quantization.zeroPoint = np.zeros(len(scales), np.int64)
    op.opcodeIndex = _code(file, _OPS.EMBEDDING_LOOKUP, version=4)
    op.builtinOptions, op.builtinOptionsType, op.outputs = None, 0, after.outputs
    graph.operators.remove(after)
    _flatten(file, graph, op)
    op.inputs = op.inputs[::-1]


def _flatten(file: Any, graph: Any, op: Any) -> None:
    """Has `op`, with the inputs (table, ids), take a vector of ids."""
    (table, ids), [output] = op.inputs, op.outputs
    count, width = int(np.prod(graph.tensors[ids].shape)), graph.tensors[table].shape[1]
    flat_ids, rows = _like(graph, ids, [count]), _like(graph, output, [count, width])
    op.inputs, op.outputs = [table, flat_ids], [rows]
    place = graph.operators.index(op)
    before, after = _reshape(file, graph, ids, flat_ids), _reshape(file, graph, rows, output)
    graph.operators[place : place + 1] = [before, op, after]


def _reshape(file: Any, graph: Any, source: int, result: int) -> Any:
    shape = np.array(graph.tensors[result].shape, np.int32)
    tensor, op = schema.TensorT(), schema.OperatorT()
    tensor.shape, tensor.type = [len(shape)], schema.TensorType.INT32
    tensor.buffer, tensor.name = _add_buffer(file, shape), b"shape/%d" % len(graph.tensors)
    graph.tensors.append(tensor)
    op.opcodeIndex = _code(file, _OPS.RESHAPE)
    op.inputs, op.outputs = [source, len(graph.tensors) - 1], [result]
    return op


def _like(graph: Any, index: int, shape: list[int]) -> int:
    tensor = copy.copy(graph.tensors[index])
    tensor.shape, tensor.shapeSignature = shape, None
    tensor.name = b"flat/%d" % len(graph.tensors)
    graph.tensors.append(tensor)
    return len(graph.tensors) - 1


def _kind(file: Any, op: Any) -> int:
    return flatbuffer_utils.get_builtin_code_from_operator_code(file.operatorCodes[op.opcodeIndex])


def _code(file: Any, kind: int, version: int = 1) -> int:
    kinds = list(map(flatbuffer_utils.get_builtin_code_from_operator_code, file.operatorCodes))
    if kind not in kinds:
        code = schema.OperatorCodeT()
        code.builtinCode, code.deprecatedBuiltinCode, code.version = kind, kind, version
        file.operatorCodes.append(code)
    return [*kinds, kind].index(kind)


def _values(file: Any, tensor: Any) -> np.ndarray:
    return np.frombuffer(file.buffers[tensor.buffer].data, np.int8)


def _add_buffer(file: Any, values: np.ndarray) -> int:
    file.buffers.append(buffer := schema.BufferT())
    buffer.data = np.frombuffer(values.tobytes(), np.uint8)
    return len(file.buffers) - 1
