"""Every private part of Keras that this package touches. No other file touches one.

Importing this checks that each still exists. An override of a method that Keras has renamed would
otherwise be passed over in silence.
"""

import contextlib
import inspect
import io
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from unittest import mock

import keras
import tensorflow as tf
from keras.src import backend as keras_backend
from keras.src.saving import saving_lib

from tf_transformer.backend.graphs import Tensor

METHODS = {
    keras.Model: (
        "_compute_loss",
        "_flatten_layers",
        "_get_metrics_result_or_logs",
        "_maybe_symbolic_build",
    ),
    keras_backend: ("get_keras_mask",),
    keras.optimizers.Optimizer: (
        "_apply_weight_decay",
        "_backend_update_step",
        "_get_variable_index",
        "_use_weight_decay",
    ),
    saving_lib: ("H5IOStore", "_save_state"),
}
# Each under the method that sets it. To look at an instance would start TensorFlow's devices.
ATTRIBUTES = {
    keras.Model.compile: ("_compile_metrics", "_loss_tracker"),
    keras.optimizers.Optimizer.learning_rate.fset: ("_learning_rate",),
    keras.optimizers.Adam.build: ("_momentums", "_velocities"),
    keras.layers.Dense.enable_lora: ("_kernel",),
}
_ONE_AT_A_TIME = threading.RLock()  # Two threads may each be tracing a model.


def check() -> None:
    """Raises if Keras no longer has one of `METHODS` and `ATTRIBUTES`."""
    missing = [
        name for owner, names in METHODS.items() for name in names if not hasattr(owner, name)
    ]
    for setter, names in ATTRIBUTES.items():
        missing += [name for name in names if name not in inspect.unwrap(setter).__code__.co_names]
    if missing:
        raise ImportError(
            f"Keras {keras.__version__} has no {', '.join(missing)}, on which tf_transformer "
            "relies to train correctly. Run: pip install 'keras>=3.15,<3.16'"
        )


check()


@contextlib.contextmanager
def replacing(changes: Iterable[tuple[Any, str, Any]]) -> Iterator[None]:
    """Sets each (object, attribute, value) for a while, unseen by Keras' tracking of state."""
    with contextlib.ExitStack() as undo:
        for owner, name, value in changes:
            attributes = vars(owner)
            if name in attributes:
                undo.callback(attributes.__setitem__, name, attributes[name])
            else:
                undo.callback(attributes.pop, name, None)
            attributes[name] = value
        yield


class Model(keras.Model):
    """A model that is built from the start, and whose steps need not return their logs."""

    def final_logs(self) -> dict[str, Any]:
        """The logs of an epoch or of `evaluate`, before any callback sees them."""
        return self.get_metrics_result()

    def _get_metrics_result_or_logs(self, logs: Any) -> dict[str, Any]:
        return self.final_logs()

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """Keras' way of building averages the replicas' input ids, and crashes."""


def layers_in(model: keras.Model) -> list[keras.layers.Layer]:
    return model._flatten_layers()


def is_distributed(model: keras.Model) -> bool:
    return any(isinstance(one.value, tf.distribute.DistributedValues) for one in model.weights)


def mask_of(tensor: Any) -> Tensor | None:
    """The mask that an embedding with `mask_zero` has attached to a tensor."""
    return keras_backend.get_keras_mask(tensor)


def frozen_kernel(dense: keras.layers.Dense) -> keras.Variable:
    """Without what LoRA adds."""
    return dense._kernel


def loss_of(model: keras.Model, **arguments: Any) -> Tensor:
    """The model's `compute_loss`, which need not take `training`."""
    return model._compute_loss(**arguments)


def loss_metric(model: keras.Model) -> keras.metrics.Mean:
    return model._loss_tracker


def compiled_metrics(model: keras.Model) -> keras.metrics.Metric | None:
    """All that `compile` was given, as one metric."""
    return model._compile_metrics


def weights_file(model: keras.Model) -> io.BytesIO:
    """What `save_weights` would write, in memory."""
    content = io.BytesIO()
    store = saving_lib.H5IOStore(content, mode="w")
    saving_lib._save_state(model, store, None, "", set())
    store.close()
    return content


def rate_or_schedule(optimizer: keras.optimizers.Optimizer) -> Any:
    return optimizer._learning_rate


def adam_moments(optimizer: keras.optimizers.Adam, variable: Any) -> tuple[tf.Variable, ...]:
    index = optimizer._get_variable_index(variable)
    return optimizer._momentums[index].value, optimizer._velocities[index].value


class Adam(keras.optimizers.Adam):
    """Keras' Adam, whose `update_step` gets `shared(learning_rate)` in place of the rate."""

    def shared(self, learning_rate: Tensor) -> Any:
        """What is worked out once for all weights."""
        return learning_rate

    def _backend_update_step(self, grads: Any, variables: Any, learning_rate: Tensor) -> None:
        super()._backend_update_step(grads, variables, self.shared(learning_rate))


class Muon(keras.optimizers.Muon):
    """Keras' Muon, with one weight decay for all weights, as the other optimisers have."""

    def _apply_weight_decay(self, variables: Any) -> None:
        keras.optimizers.Optimizer._apply_weight_decay(self, variables)


@contextlib.contextmanager
def as_on_one_device(optimizers: Iterable[keras.optimizers.Optimizer]) -> Iterator[None]:
    """Lets optimisers run inside `strategy.extended.update`, on one device's copy of the weights.

    Keras has no switch for that: it would sum the gradients over the replicas once more, and then
    visit every device. There is no replica context to sum in here, so any way that Keras finds
    around these two methods ends in an error, not in a wrong update. They are replaced in the base
    class, where a subclass's `super()` finds them.
    """
    base, chosen = keras.optimizers.Optimizer, set(map(id, optimizers))

    def for_chosen(name: str, local: Callable[..., None]) -> Any:
        usual = getattr(base, name)

        def method(optimizer: Any, *arguments: Any) -> None:
            (local if id(optimizer) in chosen else usual)(optimizer, *arguments)

        return mock.patch.object(base, name, method)

    with (
        _ONE_AT_A_TIME,
        for_chosen("_backend_update_step", _update_here),
        for_chosen("_apply_weight_decay", _decay_here),
    ):
        yield


def _update_here(optimizer: Any, gradients: Any, variables: Sequence[Any], rate: Any) -> None:
    for gradient, variable in zip(gradients, variables, strict=True):
        optimizer.update_step(gradient, variable.value, rate)


def _decay_here(optimizer: Any, variables: Sequence[Any]) -> None:
    if optimizer.weight_decay is None:
        return
    rate = tf.cast(optimizer.learning_rate, tf.float32)
    for variable in (variable.value for variable in variables):
        if optimizer._use_weight_decay(variable):
            variable.assign_sub(variable * optimizer.weight_decay * tf.cast(rate, variable.dtype))
