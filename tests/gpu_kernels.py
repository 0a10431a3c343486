"""What a graph would do on a GPU. TensorFlow's wheels list their GPU kernels even without one."""

import pytest
import tensorflow as tf
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

needs_the_list = pytest.mark.skipif(
    not tf.test.is_built_with_cuda(), reason="this TensorFlow has no GPU kernels"
)

# These become other ops before anything is placed on a device.
LOWERED = {"While", "StatelessWhile", "If", "StatelessIf", "Placeholder"}


def kernel(node):
    """The GPU's kernel for a node, or None."""

    def allows(constraint):
        given = node.attr[constraint.name]
        return set(given.list.type or [given.type]) <= set(constraint.allowed_values.list.type)

    found = get_registered_kernels_for_op(node.op).kernel
    fitting = [one for one in found if all(map(allows, one.constraint))]
    for device in ("GPU", "DEFAULT"):
        for one in fitting:
            if one.device_type == device:
                return one
    return None


def loop_body(graph):
    (loop,) = [op for op in graph.get_operations() if op.type.endswith("While")]
    with graph.as_default():
        return function_def_to_graph(
            graph._get_function(loop.get_attr("body").name).cached_definition
        )


def copies_to_the_host(graph):
    """The tensors that are made in a GPU's memory and needed in the host's. Each is a wait."""
    return sorted(
        {
            tensor.name
            for op in graph.get_operations()
            for tensor, to_host in zip(op.inputs, _on_host(op, "input"), strict=True)
            if to_host
            and tensor.dtype != tf.resource
            and tensor.op.type != "Const"
            and not _on_host(tensor.op, "output")[tensor.value_index]
        }
    )


def _on_host(op, side):
    tensors = op.inputs if side == "input" else op.outputs
    if op.type in LOWERED:  # Int32 stays on the host, and so does a branch's condition.
        hosted = [tensor.dtype == tf.int32 for tensor in tensors]
        return [True, *hosted[1:]] if side == "input" and op.type.endswith("If") else hosted
    if (found := kernel(op.node_def)) is None:
        return [True] * len(tensors)
    hosted = []
    for argument in getattr(op.op_def, f"{side}_arg"):
        count = op.get_attr(argument.number_attr) if argument.number_attr else 1
        count = len(op.get_attr(argument.type_list_attr)) if argument.type_list_attr else count
        hosted += [argument.name in found.host_memory_arg] * count
    return hosted
