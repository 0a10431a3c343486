"""The one hook into a forward pass: settings that reach every layer, however deeply it is nested.

Dropout seeds, XLA and watching cannot be arguments of `call`, because a user's subclass would have
to hand each of them on. So whoever calls the model states them for the length of a `with` block:

    with forward_pass(watcher=note_the_output):
        model(inputs)

Layers read them from `current_pass()`. No layer is changed, and other threads see nothing.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_transformer.backend.graphs import Tensor
from tf_transformer.backend.seeds import PassSeeds

# Takes a layer and a function that makes the pending call, to which it may add keyword arguments.
# What it returns becomes the layer's output.
Watcher = Callable[[Any, Callable[..., Any]], Any]


class Layout:
    """The ops whose speed depends on how tensors lie in memory. A runtime may have its own."""

    def matmul(self, rows: Tensor, kernel: Tensor, transposed: bool) -> Tensor:
        return tf.matmul(rows, tf.cast(kernel, rows.dtype), transpose_b=transposed)

    def gather(self, table: Tensor, ids: Tensor) -> Tensor:
        return tf.gather(tf.convert_to_tensor(table), ids)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return tf.transpose(x, axes)


class ForwardPass(NamedTuple):
    """The settings of one call of a model."""

    seeds: PassSeeds | None = None  # Dropout draws from these, and not from its own generator.
    compile_attention: bool = False  # XLA compiles Equation 1 in every attention layer.
    watcher: Watcher | None = None  # Every call of a `WatchableLayer` goes through this.
    layout: Layout = Layout()  # `linear`, `look_up` and `transpose` go through this.
    quantizable: bool = True  # False saves five ops in each attention, but the graph fails in int8.


_DEFAULTS = ForwardPass()
_current = contextvars.ContextVar("forward_pass", default=_DEFAULTS)


def current_pass() -> ForwardPass:
    """The settings of the innermost `forward_pass` block of this thread."""
    return _current.get()


@contextlib.contextmanager
def forward_pass(**settings: Any) -> Iterator[None]:
    """Sets fields of `ForwardPass` for the layers that this thread calls inside the block."""
    token = _current.set(current_pass()._replace(**settings))
    try:
        yield
    finally:
        _current.reset(token)


class WatchableLayer(keras.layers.Layer):
    """A layer whose calls the pass's watcher sees, whatever a subclass does in `call`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = functools.partial(super().__call__, *args, **kwargs)
        watcher = current_pass().watcher
        # A graph that trains is never converted to int8, so it takes the faster softmax.
        with forward_pass(quantizable=current_pass().quantizable and not kwargs.get("training")):
            return call() if watcher is None else watcher(self, call)
