"""What the graphs would do on a GPU, by TensorFlow's own list of its kernels."""

import gpu_kernels
import pytest
import tensorflow as tf
from small_models import small_model

from tf_transformer.config import DecodingConfig
from tf_transformer.decoding.search import search

pytestmark = [pytest.mark.slow, gpu_kernels.needs_the_list]

IDS = tf.TensorSpec([None, None], tf.int32)


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16", "mixed_float16"])
def test_every_op_of_the_train_step_can_be_placed_on_a_gpu(policy):
    model = small_model(dtype=policy, dropout=0.1)
    model.compile(device_tokens=100)
    model.build_optimizer()
    step = tf.function(model.train_step, autograph=False).get_concrete_function(((IDS,) * 4, IDS))
    graph = step.graph.as_graph_def()
    nodes = [*graph.node, *(node for body in graph.library.function for node in body.node_def)]
    assert {"ResourceApplyAdam", "Bitcast", "Softmax"} <= {node.op for node in nodes}
    placed = [node for node in nodes if node.op not in gpu_kernels.LOWERED]
    assert not {node.op: node.name for node in placed if not gpu_kernels.kernel(node)}
    assert not gpu_kernels.kernel(tf.compat.v1.NodeDef(op="StringLower"))


def test_a_beam_step_tells_the_host_only_whether_a_sentence_is_done():
    model = small_model(vocab_size=4000)
    graph = tf.function(lambda ids: search(model, ids, DecodingConfig()), autograph=False)
    body = gpu_kernels.loop_body(graph.get_concrete_function(IDS).graph)
    assert gpu_kernels.copies_to_the_host(body) == ["while/Any:0"]
