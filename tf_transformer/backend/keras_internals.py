"""Every private part of Keras that this package touches. No other file touches one.

Importing this file checks that each still exists. Otherwise an override of a method that Keras has
renamed would be ignored, and training would go wrong without an error.
"""

import functools
import inspect
import io
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import masking
from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.saving import saving_lib

from tf_transformer.backend.graphs import Tensor

METHODS = {
    keras.Model: (
        "_compute_loss",
        "_flatten_layers",
        "_get_metrics_result_or_logs",
        "_maybe_symbolic_build",
    ),
    masking: ("get_keras_mask",),
    BaseOptimizer: (
        "_apply_weight_decay",
        "_backend_update_step",
        "_get_variable_index",
        "_overwrite_model_variables_with_average_value",
    ),
    saving_lib: ("H5IOStore", "_save_state"),
}
# Each is listed under the method that sets it. Making an instance would start TensorFlow's devices.
ATTRIBUTES = {
    keras.Model.compile: ("_compile_metrics", "_loss_tracker"),
    keras.optimizers.Optimizer.learning_rate.fset: ("_learning_rate",),
    keras.optimizers.Adam.build: ("_momentums", "_velocities"),
    keras.layers.Dense.enable_lora: ("_kernel",),
}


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
    return masking.get_keras_mask(tensor)


def frozen_kernel(dense: keras.layers.Dense) -> keras.Variable:
    """The kernel without what LoRA adds to it."""
    return dense._kernel


def loss_of(model: keras.Model, **arguments: Any) -> Tensor:
    """The model's `compute_loss`, which need not take `training`."""
    return model._compute_loss(**arguments)


def loss_metric(model: keras.Model) -> keras.metrics.Mean:
    return model._loss_tracker


def compiled_metrics(model: keras.Model) -> keras.metrics.Metric | None:
    """All the metrics that `compile` was given, as one metric."""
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
        """Computes once what the updates of all weights have in common."""
        return learning_rate

    def _backend_update_step(self, grads: Any, variables: Any, learning_rate: Tensor) -> None:
        super()._backend_update_step(grads, variables, self.shared(learning_rate))


class Muon(keras.optimizers.Muon):
    """Keras' Muon, with one weight decay for all weights, as the other optimisers have."""

    def _apply_weight_decay(self, variables: Any) -> None:
        super(keras.optimizers.Muon, self)._apply_weight_decay(variables)


class _OnOneDevice(keras.optimizers.Optimizer):
    """Keras' plain versions of the three methods that it makes distributed for TensorFlow.

    Those would sum the gradients over the replicas a second time and then visit every device, and
    Keras has no switch to turn that off.
    """

    def _backend_update_step(self, grads: Any, variables: Sequence[Any], rate: Any) -> None:
        BaseOptimizer._backend_update_step(self, grads, [one.value for one in variables], rate)

    def _apply_weight_decay(self, variables: Sequence[Any]) -> None:
        BaseOptimizer._apply_weight_decay(self, [one.value for one in variables])

    def _overwrite_model_variables_with_average_value(self, variables: Sequence[Any]) -> None:
        BaseOptimizer._overwrite_model_variables_with_average_value(self, variables)


def on_one_device(optimizer: keras.optimizers.Optimizer) -> Any:
    """A view of the optimiser that updates one device's weights, in `strategy.extended.update`.

    The view shares the optimiser's state. Its class has `_OnOneDevice` just above Keras' base
    class, where a subclass's `super()` finds it. There is no replica context in an update, so an
    optimiser that sums over the replicas in some other way fails, and does not train wrongly.
    """
    state = vars(optimizer)
    wrapped = {
        name: keras.tree.map_structure(on_one_device, value)
        for name, value in state.items()
        if isinstance(value[0] if isinstance(value, list) and value else value, BaseOptimizer)
    }
    kind: type = type(optimizer)
    view: Any = object.__new__(_class_on_one_device(kind))
    object.__setattr__(view, "__dict__", state | wrapped if wrapped else state)
    return view


@functools.cache
def _class_on_one_device(kind: type) -> type:
    return type(kind.__name__, (kind, _OnOneDevice), {})
