"""Hands batches to a step on all replicas, without waiting for any result."""

import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_transformer.backend import Tensor, devices, graphs
from tf_transformer.backend.batches import iterator_of


class Launcher:
    """One graph serves all shapes, except on a TPU, where each shape has a static one."""

    def __init__(
        self, step: Callable[[Any], Any], strategy: tf.distribute.Strategy, eagerly: bool
    ) -> None:
        self._step, self._strategy, self._eagerly = step, strategy, eagerly
        self._is_tpu = devices.kind(strategy) == "TPU"
        self._graphs: dict[Any, Callable[[Any], None]] = {}
        self._loop = graphs.traced(self._take_steps)

    def __call__(self, iterator: Any, steps: int) -> None:
        """Takes a step, and then up to `steps` - 1 more, as far as the data goes."""
        if not hasattr(iterator, "element_spec"):  # From `train_on_batch` or `test_on_batch`.
            iterator, steps = iterator_of(next(iterator), self._strategy), 1
        step = self._for_batches_of(iterator)
        step(next(iterator))
        if self._eagerly or self._is_tpu:
            for data in itertools.islice(iterator, steps - 1):
                step(data)
        elif steps > 1:
            with tf.device("CPU"):
                more = tf.constant(steps - 1)
            self._loop(iterator, more)

    def _for_batches_of(self, iterator: Any) -> Callable[[Any], None]:
        if self._eagerly:
            return self._on_all_replicas
        specs = tuple(tf.nest.flatten(iterator.element_spec))
        if specs not in self._graphs:
            self._graphs[specs] = self._trace(iterator.element_spec)
        return self._graphs[specs]

    def _trace(self, spec: Any) -> Callable[[Any], None]:
        """Over plain tensors: inside a loop, passing a `PerReplica` leaves unfed placeholders."""

        def on_tensors(*tensors: Tensor) -> None:
            self._on_all_replicas(tf.nest.pack_sequence_as(spec, tensors, expand_composites=True))

        signature = None if self._is_tpu else tf.nest.flatten(spec, expand_composites=True)
        graph = graphs.traced(on_tensors, input_signature=signature)
        return lambda data: graph(*tf.nest.flatten(data, expand_composites=True))

    def _on_all_replicas(self, data: Any) -> None:
        def on_one(data: Any) -> None:
            self._step(data)

        self._strategy.run(on_one, (data,))

    def _take_steps(self, iterator: Any, count: Tensor) -> None:
        step = self._for_batches_of(iterator)

        def take_one(left: Tensor) -> list[Tensor]:
            batch = iterator.get_next_as_optional()

            def with_batch() -> Tensor:
                step(batch.get_value())
                return left - 1

            return [tf.cond(batch.has_value(), with_batch, lambda: tf.zeros_like(left))]

        tf.while_loop(lambda left: left > 0, take_one, [count], parallel_iterations=1)
