"""Python functions as TensorFlow graphs, and as XLA programs."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

Tensor = Any  # A TensorFlow tensor, or what Keras converts to one.
Shape = tuple[int | None, ...]


def traced(
    function: Callable[..., Any], **options: Any
) -> tf.types.experimental.PolymorphicFunction:
    """`tf.function`, without its warning about the traces that each replica or model needs."""
    graph = tf.function(function, autograph=False, **options)
    graph._omit_frequent_tracing_warning = True
    return graph


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as one XLA program for each shape of its arguments, which may hold weights."""
    program = traced(function, jit_compile=True)

    def value(argument: Any) -> Any:
        return tf.convert_to_tensor(argument) if isinstance(argument, keras.Variable) else argument

    return lambda *arguments: program(*tf.nest.map_structure(value, arguments))


def is_compiling() -> bool:
    """Whether the ops that are made now go to XLA, as all do on a TPU."""
    return tf.__internal__.get_enclosing_xla_context() is not None
