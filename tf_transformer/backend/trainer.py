"""`compile`, `fit` and `evaluate`, over a step that is right on any number of devices.

Stock Keras averages each replica's mean loss, clips and looks for float16 overflow before the
all-reduce, and cannot accumulate or use XLA under a strategy. So `fit` and `evaluate` keep their
loops, callbacks and metrics, and get their step from `step.py`.
"""

import inspect
import logging
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_transformer import runtime
from tf_transformer.backend import Tensor, devices, graphs, keras_internals, step
from tf_transformer.backend.batches import token_weights
from tf_transformer.backend.launcher import Launcher
from tf_transformer.backend.optimizers import keeps_overflowing, with_wrapped
from tf_transformer.backend.step import RunningTotals, Totals
from tf_transformer.config import TrainingConfig
from tf_transformer.errors import UserError

logger = logging.getLogger(__name__)

StepFunction = Callable[[Any], dict[str, Any]]  # From an iterator to Keras' logs.


class Trainer(step.SteppedModel):
    """A model from ids to logits, whose subclass gives it `id_limits` and `with_segments`."""

    train_function: StepFunction | None
    test_function: StepFunction | None
    # How many steps each call takes in turn, for a `fit` that has to pause at certain steps.
    call_sizes: Iterator[int] | None = None
    _logs_each_batch = True
    _own_logs: Any = dict  # A function that gives what a subclass's step last returned.

    def compile(
        self,
        optimizer: Any,
        loss: Any,
        *,
        metrics: Sequence[Any] | None = None,
        jit_compile: bool | str = "auto",
        device_tokens: int | None = None,
        cpu_lanes: int = 1,
        steps_per_execution: int | None = 1,
        **kwargs: Any,
    ) -> None:
        """Keras' `compile`, where `loss` gives one value per token from (target_ids, logits).

        Padding counts neither in the loss nor in `metrics`. `jit_compile` is "auto", "off",
        "attention" or "step". A device takes at most `device_tokens` tokens at once, and sums the
        gradients of the parts. `cpu_lanes` parts of a batch are computed side by side.
        """
        if isinstance(jit_compile, bool):
            jit_compile = "step" if jit_compile else "off"
        if isinstance(device_tokens, str):
            raise UserError(f"device_tokens must be a number here, not {device_tokens!r}.")
        settings = TrainingConfig(
            jit_compile=jit_compile,
            device_tokens=device_tokens,
            cpu_lanes=cpu_lanes,
            steps_per_execution=steps_per_execution,
        )
        _refuse_what_would_train_wrongly(optimizer, loss, kwargs.get("loss_weights"))
        self.build_lazy_layers()
        self.device_tokens = device_tokens
        self.xla = devices.choose_xla(settings.jit_compile, self.distribute_strategy)
        if cpu_lanes > 1 and not devices.is_one_plain_cpu(self.distribute_strategy, self.xla):
            raise UserError("cpu_lanes is for one CPU device without XLA; leave it out.")
        self.cpu_lanes = cpu_lanes
        steps = devices.choose_steps(settings.steps_per_execution, self.distribute_strategy)
        self.dropout_seed = random.getrandbits(30)  # `keras.utils.set_random_seed` governs it.
        metrics = [*(metrics or ()), *(kwargs.pop("weighted_metrics", None) or ())]
        with self.distribute_strategy.scope():
            self.totals = RunningTotals()
            super().compile(
                optimizer,
                loss,
                weighted_metrics=metrics or None,
                jit_compile=False,
                steps_per_execution=steps,
                **kwargs,
            )
            if (all_metrics := keras_internals.compiled_metrics(self)) is not None:
                logits = tf.zeros([1, 1, self.id_limits.vocab_size])
                all_metrics.build(tf.zeros([1, 1], tf.int32), logits)
        devices.warn_of_new_gpus()
        if runtime.too_late_for_onednn and devices.kind(self.distribute_strategy) == "CPU":
            runtime.too_late_for_onednn = False  # Said once.
            logger.warning(
                "TensorFlow was imported before tf_transformer, so oneDNN may be off and training "
                f"half as fast. Import tf_transformer first, or set {runtime.ONEDNN}=1."
            )

    def get_compile_config(self) -> dict[str, Any]:
        """What `model.save` keeps. XLA and lanes belong to a machine, and are not kept."""
        config = super().get_compile_config()
        return config and config | {"jit_compile": "auto", "device_tokens": self.device_tokens}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.build_optimizer()

    def build_lazy_layers(self) -> None:
        """Calls the model once, if a subclass has layers that make their weights only then."""
        if not all(layer.built for layer in keras_internals.layers_in(self)[1:]):
            with self.distribute_strategy.scope():
                self((tf.ones([1, 1], tf.int32),) * 2)

    def build_optimizer(self) -> None:
        if not self.optimizer.built:
            with self.distribute_strategy.scope():
                self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        given = inspect.signature(super().fit).bind(*args, **kwargs).arguments
        if isinstance(given.get("x"), tf.data.Dataset | tf.distribute.DistributedDataset):
            given.setdefault("shuffle", False)  # Or Keras warns about its own default.
        callbacks = keras.tree.flatten(given.get("callbacks") or ())
        if isinstance(given.get("callbacks"), list | tuple):
            given["callbacks"] = _scorers_first(callbacks)
        if self.compiled:
            _refuse_to_reduce_a_schedule(self.optimizer, callbacks)
        shows_batches = given.get("verbose") not in (0, 2)
        self._logs_each_batch = shows_batches or any(map(_reads_batch_logs, callbacks))
        try:
            return super().fit(**given)
        finally:
            self._logs_each_batch = True

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor | None = None,
        y_pred: Tensor | None = None,
        sample_weight: Tensor | None = None,
        training: bool = True,
    ) -> Tensor:
        """The mean loss of the tokens that are not padding, plus what layers gave `add_loss`.

        The step weights each part of a batch by its tokens. So an override gives the same update on
        any devices if its terms are also means over tokens, or depend only on the weights.
        """
        token_loss = self.loss.call if isinstance(self.loss, keras.losses.Loss) else self.loss
        losses = token_loss(y, y_pred)
        if losses.shape.rank != 2:
            raise ValueError(f"The loss must give one value for each token, not {losses.shape}.")
        weights = token_weights(y, self.id_limits.pad_id, sample_weight)
        mean = tf.math.divide_no_nan(tf.reduce_sum(losses * weights), tf.reduce_sum(weights))
        return sum((tf.reduce_sum(tf.cast(term, tf.float32)) for term in self.losses), mean)

    def train_step(self, data: Any) -> dict[str, Any]:
        """One replica's part in an update."""
        return {"loss": step.take(self, data, training=True)}

    def test_step(self, data: Any) -> dict[str, Any]:
        """One replica's part in `evaluate`."""
        return {"loss": step.take(self, data, training=False)}

    def make_train_function(self, force: bool = False) -> None:
        if force or self.train_function is None:
            self.build_optimizer()
            self.train_function = self._step_function(self.train_step, training=True)

    def make_test_function(self, force: bool = False) -> None:
        if force or self.test_function is None:
            self.test_function = self._step_function(self.test_step, training=False)

    def take_totals(self) -> Totals:
        """Waits for the devices, and returns the sums over the steps since the last call."""
        totals = self.totals.read()
        self.totals.clear()
        if totals.out_of_range_ids:
            raise self.id_limits.error()
        return totals

    def check_ids(self) -> None:
        """Waits for the devices, and raises if a batch held an id that the model does not have."""
        if self.compiled and self.totals.read().out_of_range_ids:
            self.take_totals()

    def final_logs(self) -> dict[str, Any]:
        self.check_ids()
        logs = self._with_own_logs(super().final_logs())
        if self.totals.read().skipped_updates:
            if keeps_overflowing(self.optimizer):
                self.totals.clear()
                raise UserError(
                    "Float16 keeps overflowing, so the model no longer learns. Use a lower rate, "
                    'clipping, or dtype="mixed_bfloat16" or "float32".'
                )
            if not keras_internals.loss_metric(self).count.numpy():  # No batch had a finite loss.
                logs["loss"] = math.nan
        return logs

    def save(self, *args: Any, **kwargs: Any) -> Any:
        self.check_ids()
        return super().save(*args, **kwargs)

    def save_weights(self, *args: Any, **kwargs: Any) -> Any:
        self.check_ids()
        return super().save_weights(*args, **kwargs)

    def _step_function(self, one_step: Callable[[Any], Any], training: bool) -> StepFunction:
        is_ours = getattr(one_step, "__func__", None) in (Trainer.train_step, Trainer.test_step)
        strategy, loops = self.distribute_strategy, self.steps_per_execution > 1 and is_ours
        launch = Launcher(one_step, strategy, self.run_eagerly, loops, keeps_logs=not is_ours)
        launch.counts_shapes = self.xla == "step"
        logs = graphs.traced(self.get_metrics_result)

        def function(iterator: Any) -> dict[str, Any]:
            sizes = self.call_sizes if training else None
            try:
                launch(iterator, next(sizes) if sizes else self.steps_per_execution)
            except tf.errors.InvalidArgumentError as error:  # A CPU's look-up does complain.
                if f"is not in [0, {self.id_limits.vocab_size})" in error.message:
                    raise self.id_limits.error() from None
                raise
            self._own_logs = launch.logs
            if not hasattr(iterator, "element_spec"):  # A single batch has no epoch to end.
                self.check_ids()
            # Keras turns logs into Python's numbers at once, and so would wait for the step.
            return self._with_own_logs(logs()) if self._logs_each_batch or not training else {}

        return function

    def _with_own_logs(self, metrics: dict[str, Any]) -> dict[str, Any]:
        """Adds what a subclass's step returned, including its loss if it updated no metric."""
        own = self._own_logs()
        if "loss" in own and not keras_internals.loss_metric(self).count.numpy():
            metrics = metrics | {"loss": own["loss"]}
        return own | metrics


def _reads_batch_logs(callback: Any) -> bool:
    """Whether a callback acts after each batch, unless it has set `reads_batch_logs = False`."""
    acts = any(
        getattr(getattr(callback, name), "__func__", None)
        is not getattr(keras.callbacks.Callback, name)
        for name in ("on_batch_end", "on_train_batch_end")
    )
    return getattr(callback, "reads_batch_logs", acts)


def _scorers_first(callbacks: Sequence[Any]) -> list[Any]:
    """Orders the callbacks so that others can monitor a score that one names in `adds_score`.

    Those that monitor it are also told that higher is better, which Keras cannot know.
    """
    scores = [one.adds_score for one in callbacks if hasattr(one, "adds_score")]
    for one in callbacks:
        if getattr(one, "monitor", None) in scores and getattr(one, "mode", None) == "auto":
            one.mode = "max"
    return sorted(callbacks, key=lambda one: not hasattr(one, "adds_score"))


def _refuse_what_would_train_wrongly(optimizer: Any, loss: Any, loss_weights: Any) -> None:
    if loss_weights:
        raise UserError("loss_weights is not supported; omit it.")
    if any(getattr(one, "gradient_accumulation_steps", None) for one in with_wrapped(optimizer)):
        raise UserError(
            "gradient_accumulation_steps would weigh tokens unequally. Use larger batches "
            "and compile(device_tokens=N) instead."
        )
    if not (callable(loss) and _takes_logits(loss)):
        raise UserError(
            "The model gives logits, so this loss will not do. Omit it, or pass "
            "keras.losses.SparseCategoricalCrossentropy(from_logits=True)."
        )


def _takes_logits(loss: Any) -> bool:
    """False if the loss has `from_logits=False` as an attribute, a setting or a default."""
    if hasattr(loss, "from_logits"):
        return loss.from_logits
    if isinstance(loss, keras.losses.Loss):
        return loss.get_config().get("from_logits", True)
    parameter = inspect.signature(loss).parameters.get("from_logits")
    return parameter is None or parameter.default is not False


def _refuse_to_reduce_a_schedule(optimizer: Any, callbacks: Sequence[Any]) -> None:
    rates = map(keras_internals.rate_or_schedule, with_wrapped(optimizer))
    if any(isinstance(one, keras.callbacks.ReduceLROnPlateau) for one in callbacks) and any(
        isinstance(rate, keras.optimizers.schedules.LearningRateSchedule) for rate in rates
    ):
        raise UserError(
            "ReduceLROnPlateau cannot change a schedule, such as the paper's. Compile with an "
            "optimiser that has a plain rate, such as keras.optimizers.Adam(1e-3)."
        )
