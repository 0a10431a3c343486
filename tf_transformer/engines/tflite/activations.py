"""Graphs that compute in int8, as NPUs do, within ranges that were measured beforehand.

The converter would round the residual stream and its norms too, which costs a third of the BLEU.
Here they stay in float.
"""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from tf_transformer.engines.tflite.editing import OPS, TYPES, File, add_tensor

Ranges = dict[int, tuple[float, float]]  # The least and the greatest value of each tensor.

_KEEP_SCALE = {OPS.RESHAPE, OPS.TRANSPOSE, OPS.STRIDED_SLICE, OPS.REDUCE_MIN, OPS.REDUCE_MAX}
_BETWEEN_PRODUCTS = {*_KEEP_SCALE, OPS.ADD, OPS.SUB, OPS.MUL, OPS.CONCATENATION, OPS.SOFTMAX}


def measure(content: bytes, examples: Iterable[tuple[str, dict[str, Any]]]) -> dict[int, Ranges]:
    """Runs a float32 file. Gives the ranges in each graph that has examples, by its index."""
    file = schema.Model.GetRootAs(content)
    signatures = map(file.SignatureDefs, range(file.SignatureDefsLength()))
    graphs = {one.SignatureKey().decode(): one.SubgraphIndex() for one in signatures}
    with warnings.catch_warnings(action="ignore"):  # That it takes memory.
        interpreter = Interpreter(model_content=content, experimental_preserve_all_tensors=True)
    found: dict[int, Ranges] = {}
    for name, inputs in examples:
        interpreter.get_signature_runner(name)(**inputs)
        if (graph := graphs[name]) not in found:
            tensors = map(
                file.Subgraphs(graph).Tensors, range(file.Subgraphs(graph).TensorsLength())
            )
            found[graph] = {
                index: (0.0, 0.0)
                for index, tensor in enumerate(tensors)
                if tensor.Type() == TYPES.FLOAT32 and file.Buffers(tensor.Buffer()).DataIsNone()
            }
        for index, (least, greatest) in found[graph].items():
            values = interpreter.get_tensor(index, graph)
            found[graph][index] = min(least, values.min()), max(greatest, values.max())
    return found


def quantize(file: File, graph: Any, ranges: Ranges) -> None:
    """The weights are in int8 already. Inputs and outputs stay in float32."""
    ops: list[Any] = []
    twins: dict[int, int] = {}  # The int8 tensor for a float32 one.
    only_in_int8: set[int] = set()

    def int8_like(index: int, scale: Any = None) -> int:
        values = file.values(graph.tensors[index])
        scale = scale or _scale(
            *(ranges[index] if values is None else (values.min(), values.max()))
        )
        buffer = 0 if values is None else _rounded(file, values, scale, np.int8)
        return add_tensor(graph, index, type=TYPES.INT8, quantization=scale, buffer=buffer)

    def in_int8(index: int, scale: Any = None) -> int:
        if graph.tensors[index].type != TYPES.FLOAT32 or (index in twins and not scale):
            return twins.get(index, index)
        if not graph.tensors[new := int8_like(index, scale)].buffer:
            ops.append(file.op(OPS.QUANTIZE, [twins.get(index, index)], new))
        twins.setdefault(index, new)
        return new

    def in_float(indices: Iterable[int]) -> None:
        for index in sorted(only_in_int8.intersection(indices)):
            ops.append(file.op(OPS.DEQUANTIZE, [twins[index]], index))
            only_in_int8.remove(index)

    for op, is_int8 in zip(graph.operators, _which_in_int8(file, graph), strict=True):
        kind, inputs, output = file.kind(op), list(op.inputs), op.outputs[0]
        if not is_int8:
            in_float(inputs)
            ops.append(op)
            continue
        if kind == OPS.CONCATENATION:
            scale = _scale(*ranges[output])
            op.inputs = [in_int8(index, scale) for index in inputs]
        else:
            op.inputs = [*map(in_int8, inputs[:2]), *inputs[2:]]
            first = graph.tensors[op.inputs[0]].quantization
            fixed = dict.fromkeys(_KEEP_SCALE, first) | {OPS.SOFTMAX: _scale(0, 255 / 256)}
            scale = fixed.get(kind)
        if kind == OPS.FULLY_CONNECTED and (bias := inputs[2]) >= 0:
            steps = first.scale * graph.tensors[inputs[1]].quantization.scale
            both = schema.QuantizationParametersT(scale=steps, zeroPoint=[0] * len(steps))
            buffer = _rounded(file, file.values(graph.tensors[bias]), both, np.int32)
            op.inputs[2] = add_tensor(
                graph, bias, type=TYPES.INT32, quantization=both, buffer=buffer
            )
        twins[output] = int8_like(output, scale)
        op.outputs = [twins[output]]
        only_in_int8.add(output)
        ops.append(op)
    in_float(graph.outputs)
    graph.operators = ops


def _which_in_int8(file: File, graph: Any) -> list[bool]:
    """The products, and the simple ops whose results lead to nothing else."""
    is_read_in_int8: dict[int, bool] = {}
    found = []
    for op in reversed(graph.operators):
        kind, types = file.kind(op), [graph.tensors[index].type for index in op.inputs]
        is_int8 = types[0] == TYPES.FLOAT32 and (
            kind == OPS.BATCH_MATMUL
            or (kind == OPS.FULLY_CONNECTED and types[1] == TYPES.INT8)
            or (kind in _BETWEEN_PRODUCTS and is_read_in_int8.get(op.outputs[0], False))
        )
        found.append(is_int8)
        for index in op.inputs:
            is_read_in_int8[index] = is_int8 and is_read_in_int8.get(index, True)
    return found[::-1]


def _scale(least: float, greatest: float) -> Any:
    least, greatest = min(float(least), 0), max(float(greatest), 0)
    step = (greatest - least) / 255 or 1e-6
    zero = round(-128 - least / step)
    return schema.QuantizationParametersT(scale=np.array([step], np.float32), zeroPoint=[zero])


def _rounded(file: File, values: Any, scale: Any, dtype: Any) -> int:
    whole = np.round(values / scale.scale.astype(float)) + scale.zeroPoint
    return file.add_buffer(np.clip(whole, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype))
