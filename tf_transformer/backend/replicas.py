"""The frame of a step: each replica works alone, and each device uses the sum of all results."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_transformer.backend import Tensor, devices, graphs
from tf_transformer.backend.xla_kernels import stored

Sums = Sequence[Tensor]  # In float32, of static shapes.


def sum_and_use(
    produce: Callable[[Any], Sums],
    use: Callable[[Sums], None],
    data: Any,
    *,
    devices_of: tf.Variable,
    compile: bool,
) -> Tensor:
    """Sums `produce(data)` over the replicas, and returns the last of this replica's own.

    `use` then runs once on each device that holds `devices_of`, where a mirrored variable stands
    for that device's copy. With `compile`, both are XLA programs, and one all-reduce of one vector
    lies between them. Without a strategy nothing does, and they are one program.
    """
    if compile and not tf.distribute.has_strategy():

        def whole(data: Any) -> Tensor:
            return sum_and_use(
                produce, lambda sums: use(_with_vectors_joined(sums)), data,
                devices_of=devices_of, compile=False,
            )  # fmt: skip

        return graphs.compiled(whole)(data)
    replica = tf.distribute.get_replica_context()
    shapes: list[tf.TensorShape] = []
    # A TPU compiles all of this by itself, and joins the all-reduces as suits it.
    is_tpu = devices.kind(replica.strategy) == "TPU"
    packs = replica.num_replicas_in_sync > 1 and not is_tpu
    program = graphs.compiled if compile and not is_tpu else lambda function: function

    def send(data: Any) -> tuple[Sums, Tensor]:
        sums = produce(data)
        shapes[:] = [part.shape for part in sums]
        return [_packed(sums)] if packs else sums, sums[-1]

    def receive(sums: Sums) -> None:
        use(_unpacked(sums[0], shapes) if packs else sums)

    def across_replicas(strategy: tf.distribute.Strategy, sent: Sums) -> None:
        # TensorFlow numbers each new strategy's all-reduces from the start, and fails if one has
        # another shape than its namesake had. So `evaluate`'s few numbers go by the host.
        if packs and len(shapes) == 1:
            sums = [strategy.reduce("SUM", sent[0], axis=None)]
        else:
            sums = strategy.extended.batch_reduce_to("SUM", [(part, devices_of) for part in sent])
        strategy.extended.update(
            devices_of, lambda _, *sums: program(receive)(sums), sums, group=False
        )

    sent, own = program(send)(data)
    replica.merge_call(across_replicas, (sent,))
    return own


def _with_vectors_joined(sums: Sums) -> Sums:
    """The same sums. XLA updates all weights whose gradients share a buffer in a few kernels."""
    vectors = [part for part in sums if part.shape.rank == 1]
    joined = iter(_unpacked(stored(_packed(vectors)), [part.shape for part in vectors]))
    return [next(joined) if part.shape.rank == 1 else part for part in sums]


def _packed(sums: Sums) -> Tensor:
    return tf.concat([tf.reshape(part, [-1]) for part in sums], 0)


def _unpacked(vector: Tensor, shapes: Sequence[tf.TensorShape]) -> Sums:
    parts = tf.split(vector, [math.prod(shape) for shape in shapes])
    return [tf.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]
