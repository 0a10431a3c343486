"""The frame of a step: each replica works alone, and each device uses the sum of all results."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_transformer.backend import Tensor, devices, graphs
from tf_transformer.backend.xla_kernels import stored

Sums = Sequence[Tensor]  # In float32, with static shapes.


def sum_and_use(
    produce: Callable[[Any, Tensor], Sums],
    use: Callable[[Sums], None],
    data: Any,
    *,
    devices_of: tf.Variable,
    compile: bool,
    trace_once: bool = False,
) -> Tensor:
    """Sums `produce(data, replica_id)` over the replicas, and returns this replica's last result.

    `use` then runs once on each device that holds `devices_of`. Inside it, a mirrored variable
    stands for that device's copy. With `compile`, both functions are XLA programs, and one
    all-reduce of one vector lies between them. Without a strategy they are a single program.
    With `trace_once`, all replicas run the graph that the first one traced.
    """
    if compile and not tf.distribute.has_strategy():

        def use_joined(sums: Sums) -> None:
            use(_with_vectors_joined(sums))

        def whole(data: Any) -> Tensor:
            return sum_and_use(produce, use_joined, data, devices_of=devices_of, compile=False)

        return graphs.compiled(whole)(data)
    replica = tf.distribute.get_replica_context()
    shapes: list[tf.TensorShape] = []
    # A TPU traces one replica, compiles all of this, and joins the all-reduces by itself.
    is_tpu = devices.kind(replica.strategy) == "TPU"
    packs = replica.num_replicas_in_sync > 1 and not is_tpu

    def send(data: Any, replica_id: Tensor) -> tuple[Sums, Tensor]:
        sums = produce(data, replica_id)
        shapes[:] = [part.shape for part in sums]
        return [_packed(sums)] if packs else sums, sums[-1]

    def receive(sums: Sums) -> None:
        use(_unpacked(sums[0], shapes) if packs else sums)

    programs: Sequence[Callable[..., Any]] = (send, receive)
    if trace_once and packs and not tf.executing_eagerly():
        # Every replica gets the first one's result from a merge call.
        programs = replica.merge_call(lambda _: [_SharedGraph(f, compile) for f in (send, receive)])
    elif compile and not is_tpu:
        programs = [graphs.compiled(function) for function in programs]
    run_send, run_receive = programs

    def across_replicas(strategy: tf.distribute.Strategy, sent: Sums) -> None:
        # TensorFlow numbers each new strategy's all-reduces from the start, and fails if one has
        # another shape than an earlier one of that number. So `evaluate` sums on the host.
        if packs and len(shapes) == 1:
            sums = [strategy.reduce("SUM", sent[0], axis=None)]
        else:
            sums = strategy.extended.batch_reduce_to("SUM", [(part, devices_of) for part in sent])
        strategy.extended.update(devices_of, lambda _, *sums: run_receive(sums), sums, group=False)

    sent, own = run_send(data, tf.cast(replica.replica_id_in_sync_group, tf.int64))
    replica.merge_call(across_replicas, (sent,))
    return own


class _SharedGraph:
    """A function that is traced on one device, and called on each with that device's variables.

    `tf.function` traces again for every device, because a graph captures the variables of the
    device that traced it. Captures are only extra arguments, so each device can pass its own.
    """

    def __init__(self, function: Callable[..., Any], compile: bool) -> None:
        self._function = graphs.traced(function, jit_compile=compile or None)
        self._graphs: dict[Any, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        specs = tuple(map(tf.type_spec_from_value, tf.nest.flatten(arguments)))
        if specs not in self._graphs:
            self._graphs[specs] = self._function.get_concrete_function(*arguments)
        graph = self._graphs[specs]
        graph.set_external_captures([_on_this_device(one) for one in graph.captured_inputs])
        return graph(*arguments)


def _on_this_device(captured: Tensor) -> Tensor:
    """For the handle of any copy of a distributed variable, the handle of this device's copy."""
    variable = tf.distribute.get_strategy().extended.value_container(captured)
    return captured if variable is captured else variable.handle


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
