"""Weights as whole numbers, with a scale for each row.

The converter has no int4. In int8 it stores a tied matrix twice, with other scales for looking up
than for the logits.
"""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tf_transformer.engines.tflite.editing import OPS, TYPES, File, add_tensor, is_look_up

_SMALLEST = 1024  # Numbers. A smaller matrix stays in float32, as with the converter.


class _Scales(schema.QuantizationParametersT):
    """They are written once, however many tensors have them, and so are equal zero points."""

    def __init__(self, file: File, scales: np.ndarray) -> None:
        super().__init__(scale=scales.ravel())
        self._written = file.written

    def Pack(self, builder: Any) -> int:
        written, rows = self._written, len(self.scale)
        if rows not in written:
            written[rows] = builder.CreateNumpyVector(np.zeros(rows, np.int64))
        if self not in written:
            scale = builder.CreateNumpyVector(self.scale)
            schema.QuantizationParametersStart(builder)
            schema.QuantizationParametersAddScale(builder, scale)
            schema.QuantizationParametersAddZeroPoint(builder, written[rows])
            written[self] = schema.QuantizationParametersEnd(builder)
        return written[self]


def quantize(file: File, bits: int) -> None:
    """Products then round their other operand to int8 as they run, and look-ups give floats."""
    uses = [
        (graph, op, 0 if is_look_up(file, graph, op) else 1)
        for graph in file.graphs
        for op in graph.operators
        if file.kind(op) == OPS.FULLY_CONNECTED or is_look_up(file, graph, op)
    ]
    tables = {graph.tensors[op.inputs[0]].buffer for graph, op, side in uses if side == 0}
    stored: dict[tuple[int, ...], dict[str, Any]] = {}
    for graph, op, side in uses:
        tensor = graph.tensors[op.inputs[side]]
        matrix = file.values(tensor)
        if matrix is None or min(matrix.shape) < 16 or matrix.size < _SMALLEST:
            continue
        key = (tensor.buffer, *matrix.shape)
        if key not in stored:
            # In 4 bits, the embeddings alone ruin t5-small. And a row has to fill whole bytes.
            in_4_bits = bits == 4 and tensor.buffer not in tables and matrix.shape[1] % 2 == 0
            stored[key] = (_in_4_bits if in_4_bits else _in_8_bits)(file, matrix)
        op.inputs = list(op.inputs)
        op.inputs[side] = add_tensor(graph, op.inputs[side], **stored[key])
        if side:
            op.builtinOptions.asymmetricQuantizeInputs = True
            file.code(OPS.FULLY_CONNECTED, version=12)
        else:
            op.opcodeIndex, op.inputs = file.code(OPS.EMBEDDING_LOOKUP, version=4), op.inputs[::-1]
            op.builtinOptions, op.builtinOptionsType = None, 0


def _in_8_bits(file: File, matrix: np.ndarray) -> dict[str, Any]:
    scales = np.maximum(np.abs(matrix).max(1, keepdims=True), 1e-20) / 127
    return _fields(file, TYPES.INT8, np.round(matrix / scales).astype(np.int8), scales)


def _in_4_bits(file: File, matrix: np.ndarray) -> dict[str, Any]:
    """With so few levels it pays to clip a row's largest values. Each row takes its best scale."""

    def rounded(scales: np.ndarray) -> np.ndarray:
        return np.clip(np.round(matrix / scales), -8, 7)

    widest = np.maximum(np.abs(matrix).max(1, keepdims=True), 1e-20) / 7
    tried = np.array([widest * share for share in np.linspace(0.4, 1, 13)], np.float32)
    errors = [np.square(rounded(one) * one - matrix).sum(1, keepdims=True) for one in tried]
    scales = np.take_along_axis(tried, np.argmin(errors, 0)[None], 0)[0]
    halves = rounded(scales).astype(np.int8).ravel() & 15
    return _fields(file, TYPES.INT4, halves[0::2] | halves[1::2] << 4, scales)


def _fields(file: File, type: int, whole: np.ndarray, scales: np.ndarray) -> dict[str, Any]:
    return {"type": type, "buffer": file.add_buffer(whole), "quantization": _Scales(file, scales)}
