"""TensorFlow's wheels list their GPU kernels even where there is no GPU."""

import pytest
import tensorflow as tf
from small_models import small_model
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

# These become other ops before anything is placed on a device.
LOWERED = {"While", "StatelessWhile", "If", "StatelessIf", "Placeholder"}


def has_gpu_kernel(node):
    def allows(constraint):
        given = node.attr[constraint.name]
        return set(given.list.type or [given.type]) <= set(constraint.allowed_values.list.type)

    return any(
        kernel.device_type in ("GPU", "DEFAULT") and all(map(allows, kernel.constraint))
        for kernel in get_registered_kernels_for_op(node.op).kernel
    )


@pytest.mark.slow
@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow has no GPU kernels")
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16", "mixed_float16"])
def test_every_op_of_the_train_step_can_be_placed_on_a_gpu(policy):
    model = small_model(dtype=policy, dropout=0.1)
    model.compile(device_tokens=100)
    model.build_optimizer()
    ids = tf.TensorSpec([None, None], tf.int32)
    step = tf.function(model.train_step, autograph=False).get_concrete_function(((ids,) * 4, ids))
    graph = step.graph.as_graph_def()
    nodes = [*graph.node, *(node for body in graph.library.function for node in body.node_def)]
    assert {"ResourceApplyAdam", "Bitcast", "Softmax"} <= {node.op for node in nodes}
    lacking = {
        node.op: node.name for node in nodes if node.op not in LOWERED and not has_gpu_kernel(node)
    }
    assert not lacking
    assert not has_gpu_kernel(tf.compat.v1.NodeDef(op="StringLower"))
