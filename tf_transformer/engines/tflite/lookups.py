"""Rewrites the converter's look-ups in tables, which it leaves in a form that apps pay for.

GPU delegates gather by a vector of ids only. And in int8 the converter stores a tied embedding
twice: with one scale for looking up, and with a scale for each row for the logits. It also
turns a shortlist's rows into floats before their product.
"""

import copy
import functools
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

_OPS = schema.BuiltinOperator


def rewritten(content: bytes, embeddings: np.ndarray, output_matrix: np.ndarray) -> bytes:
    file = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    inputs = _Table(file, embeddings)
    outputs = inputs if np.array_equal(embeddings, output_matrix) else _Table(file, output_matrix)
    for graph in file.subgraphs:
        _gather_before_dequantizing(file, graph)
        for op in list(graph.operators):
            table = graph.tensors[op.inputs[0]]
            if _kind(file, op) != _OPS.GATHER or op.builtinOptions.axis or len(table.shape) != 2:
                continue
            if table.type == schema.TensorType.INT8 and tuple(table.shape) == embeddings.shape:
                _read_by_rows(file, graph, op, inputs, outputs)
            if _kind(file, op) == _OPS.GATHER and len(graph.tensors[op.inputs[1]].shape) > 1:
                _flatten(file, graph, op)
        _drop_unread_values(graph)
    used = {tensor.buffer for graph in file.subgraphs for tensor in graph.tensors}
    for index in set(range(len(file.buffers))) - used - {one.buffer for one in file.metadata}:
        file.buffers[index].data = None
    return bytes(flatbuffer_utils.convert_object_to_bytearray(file))


class _Table:
    """A matrix in int8, with a scale for each row. Its buffers are added when they are needed."""

    def __init__(self, file: Any, matrix: np.ndarray) -> None:
        self._file, self._matrix = file, matrix
        self.scales = np.maximum(np.abs(matrix).max(1), 1e-30) / 127

    @functools.cached_property
    def buffer(self) -> int:
        """That of the logits' matrix, if it is the same."""
        rounded = np.round(self._matrix / self.scales[:, None]).astype(np.int8)
        twins = (
            other.buffer
            for graph in self._file.subgraphs
            for other in graph.tensors
            if other.type == schema.TensorType.INT8 and tuple(other.shape) == rounded.shape
            if len(other.quantization.scale) == len(rounded)
            if np.abs(_values(self._file, other).astype(np.int16) - rounded.ravel()).max() <= 1
        )
        return next(twins, None) or _add_buffer(self._file, rounded)

    @functools.cached_property
    def scales_buffer(self) -> int:
        return _add_buffer(self._file, self.scales)


def _gather_before_dequantizing(file: Any, graph: Any) -> None:
    """Where two look-ups share a table, the converter turns all of it into floats first."""
    for op in [op for op in graph.operators if _kind(file, op) == _OPS.DEQUANTIZE]:
        [table], gathers = op.inputs, _readers(graph, op.outputs[0])
        is_int8 = graph.tensors[table].type == schema.TensorType.INT8
        if not is_int8 or {_kind(file, one) for one in gathers} != {_OPS.GATHER}:
            continue
        graph.operators.remove(op)
        for gather in gathers:
            rows, late = _like(graph, table, graph.tensors[gather.outputs[0]].shape), copy.copy(op)
            graph.tensors[rows].buffer = 0
            late.inputs, late.outputs = [rows], gather.outputs
            gather.inputs, gather.outputs = [table, gather.inputs[1]], [rows]
            graph.operators.insert(graph.operators.index(gather) + 1, late)


def _read_by_rows(file: Any, graph: Any, op: Any, inputs: _Table, outputs: _Table) -> None:
    """Takes out the DEQUANTIZE after a GATHER, for a shortlist's product or EMBEDDING_LOOKUP."""
    [after] = _readers(graph, op.outputs[0])
    if _kind(file, after) != _OPS.DEQUANTIZE:
        return
    graph.operators.remove(after)
    table = _like(graph, op.inputs[0], graph.tensors[op.inputs[0]].shape)
    op.inputs = [table, op.inputs[1]]
    user = _readers(graph, after.outputs[0])[0]
    if _kind(file, user) == _OPS.FULLY_CONNECTED and user.inputs[1] == after.outputs[0]:
        graph.tensors[table].buffer = outputs.buffer
        _multiply_in_int8(file, graph, op, user, outputs)
        return
    graph.tensors[table].buffer = inputs.buffer
    _set_scales(graph.tensors[table], inputs.scales)
    op.opcodeIndex = _code(file, _OPS.EMBEDDING_LOOKUP, version=4)
    op.builtinOptions, op.builtinOptionsType, op.outputs = None, 0, after.outputs
    _flatten(file, graph, op)
    op.inputs = op.inputs[::-1]


def _multiply_in_int8(file: Any, graph: Any, gather: Any, product: Any, table: _Table) -> None:
    """The rows stay whole numbers, and their scales multiply the product's columns."""
    (whole, ids), [rows], [result] = gather.inputs, gather.outputs, product.outputs
    for index in (whole, rows):
        _set_scales(graph.tensors[index], np.ones(1, np.float32))
    unscaled = _like(graph, result, graph.tensors[result].shape)
    product.inputs, product.outputs = [product.inputs[0], rows, -1], [unscaled]
    # Asymmetric inputs would have the runtime keep the sums of the first rows that it sees.
    product.builtinOptions.asymmetricQuantizeInputs = False
    every, chosen = (
        _like(graph, result, shape) for shape in (table.scales.shape, graph.tensors[ids].shape)
    )
    graph.tensors[every].buffer = table.scales_buffer
    choose, scale = copy.copy(gather), schema.OperatorT()
    choose.inputs, choose.outputs = [every, ids], [chosen]
    scale.opcodeIndex = _code(file, _OPS.MUL)
    scale.inputs, scale.outputs = [unscaled, chosen], [result]
    scale.builtinOptions = schema.MulOptionsT()
    scale.builtinOptionsType = schema.BuiltinOptions.MulOptions
    place = graph.operators.index(product)
    graph.operators[place : place + 1] = [choose, product, scale]


def _set_scales(tensor: Any, scales: np.ndarray) -> None:
    tensor.quantization = schema.QuantizationParametersT()
    tensor.quantization.scale = scales
    tensor.quantization.zeroPoint = np.zeros(len(scales), np.int64)


def _readers(graph: Any, index: int) -> list[Any]:
    return [op for op in graph.operators if index in op.inputs]


def _drop_unread_values(graph: Any) -> None:
    """Buffer 0 is always empty."""
    read = {*graph.outputs, *(index for op in graph.operators for index in op.inputs)}
    for index, tensor in enumerate(graph.tensors):
        if index not in read:
            tensor.buffer = 0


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
