"""Hands batches to a step on all replicas, without waiting for any result."""

import itertools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_transformer.backend import Tensor, devices, graphs
from tf_transformer.backend.batches import iterator_of

logger = logging.getLogger(__name__)

_MANY_SHAPES = 12


class Launcher:
    """Runs `step` on all replicas, in one graph for all shapes. A TPU gets a graph per shape.

    With `loops`, the graph fetches its own batches and takes several steps for each call. With
    `keeps_logs`, the dict that the step returns is kept for `logs`.
    """

    counts_shapes = False  # Set it to warn when XLA has had to compile for many shapes.

    def __init__(
        self,
        step: Callable[[Any], Any],
        strategy: tf.distribute.Strategy,
        eagerly: bool,
        loops: bool,
        keeps_logs: bool = False,
    ) -> None:
        self._keeps_logs = keeps_logs
        self._logs: Any = {}
        self._step, self._strategy, self._eagerly = step, strategy, eagerly
        self._is_tpu = devices.kind(strategy) == "TPU"
        self._shapes: set[Any] = set()
        self._graphs: dict[Any, Callable[[Any], Any]] = {}
        self._loop = loops and not (eagerly or self._is_tpu) and graphs.traced(self._take_steps)

    def __call__(self, iterator: Any, steps: int) -> None:
        """Takes a step, and then up to `steps` - 1 more, as far as the data goes."""
        if not hasattr(iterator, "element_spec"):  # From `train_on_batch` or `test_on_batch`.
            iterator, steps = iterator_of(next(iterator), self._strategy), 1
        elif self._loop:
            with tf.device("CPU"):
                count = tf.constant(steps)
            self._loop(iterator, count)
            return
        step = self._for_batches_of(iterator)
        for data in itertools.chain([next(iterator)], itertools.islice(iterator, steps - 1)):
            if self.counts_shapes:
                self._count_shape(data)
            self._logs = step(data)

    def logs(self) -> dict[str, Any]:
        """Waits for the last step, and returns its dict as a mean over the replicas."""
        return {
            name: np.mean(self._strategy.experimental_local_results(value), 0).tolist()
            for name, value in self._logs.items()
        }

    def _count_shape(self, data: Any) -> None:
        self._shapes.add(tuple(t.shape for t in tf.nest.flatten(data, expand_composites=True)))
        if len(self._shapes) == _MANY_SHAPES:
            self.counts_shapes = False
            logger.warning(
                f"The batches have had {_MANY_SHAPES} shapes, and XLA compiles the step anew for "
                'each. Pad to a few shapes, use make_dataset, or compile(jit_compile="off").'
            )

    def _for_batches_of(self, iterator: Any) -> Callable[[Any], Any]:
        if self._eagerly:
            return self._on_all_replicas
        specs = tuple(tf.nest.flatten(iterator.element_spec))
        if specs not in self._graphs:
            signature = None if self._is_tpu else [iterator.element_spec]
            self._graphs[specs] = graphs.traced(self._on_all_replicas, input_signature=signature)
        return self._graphs[specs]

    def _on_all_replicas(self, data: Any) -> dict[str, Any]:
        def on_one(data: Any) -> dict[str, Any]:
            logs = self._step(data)
            return dict(logs) if self._keeps_logs and isinstance(logs, dict) else {}

        return self._strategy.run(on_one, (data,))

    def _take_steps(self, iterator: Any, count: Tensor) -> None:
        """The step is traced in place: a function that is called in a loop cannot all-reduce."""

        def fail() -> Tensor:
            with tf.control_dependencies(
                tf.nest.flatten(iterator.get_next(), expand_composites=True)
            ):
                return tf.identity(0)

        def take_one(left: Tensor) -> list[Tensor]:
            batch = iterator.get_next_as_optional()

            def with_batch() -> Tensor:
                self._on_all_replicas(batch.get_value())
                return left - 1

            def at_the_end() -> Tensor:
                """Keras learns that the data has ended from the error of a call that finds none."""
                return tf.cond(left == count, fail, lambda: tf.constant(0))

            return [tf.cond(batch.has_value(), with_batch, at_the_end)]

        tf.while_loop(lambda left: left > 0, take_one, [count], parallel_iterations=1)
