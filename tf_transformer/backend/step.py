"""The one train step: the same update on one device, on many, and with accumulation.

Each replica sums its loss and gradients. After the all-reduce they are divided by the tokens of
the whole update, so every device clips the same gradient and sees any overflow.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_transformer.backend import Tensor, keras_internals, lanes, optimizers, replicas
from tf_transformer.backend.batches import Batch, IdLimits, divide, token_weights
from tf_transformer.backend.passes import forward_pass
from tf_transformer.backend.seeds import PassSeeds
from tf_transformer.backend.totals import RunningTotals, Totals, as_vector


class Model(keras_internals.Model):
    """What the step needs of a model. A subclass sets the first two, and `compile` the rest."""

    id_limits: IdLimits
    with_segments: Callable[..., tuple[Tensor, ...]]
    xla: str  # "off", "attention" or "step".
    device_tokens: int | None
    cpu_lanes: int
    dropout_seed: int
    totals: RunningTotals


def take(model: Model, data: Any, *, training: bool) -> Totals:
    """Runs one replica's part of an update or of `evaluate`, and returns its own totals."""
    own = replicas.sum_and_use(
        functools.partial(_sums_of_replica, model, training),
        functools.partial(_update if training else _note, model),
        data,
        devices_of=model.totals.variable,
        compile=model.xla == "step" and not model.run_eagerly,
        trace_once=_has_only_our_layers(model),
    )
    return _totals([own])


def _has_only_our_layers(model: Model) -> bool:
    """A user's subclass may ask which replica it runs on, so it is traced for each of them."""
    modules = {type(layer).__module__ for layer in keras_internals.layers_in(model)}
    return all(module.startswith("tf_transformer.") for module in modules)


def _sums_of_replica(model: Model, training: bool, data: Any, replica_id: Tensor) -> list[Tensor]:
    """The gradients of the summed loss, followed by the `Totals` as a vector."""
    batch = _batch(model, data)
    tokens = tf.reduce_sum(batch.weights)
    summed_loss = functools.partial(_summed_loss, model, len(data[0]))
    variables = [variable.value for variable in model.trainable_variables] if training else []
    # Float16 needs the gradients of a mean, not of a sum, to stay in its range.
    divisor = tf.maximum(tokens, 1.0) if model.compute_dtype == "float16" else 1.0

    def loss_and_gradients(batch: Batch, part: Tensor) -> list[Tensor]:
        if not training:
            return [summed_loss(batch, None)]
        number = tf.cast(part, tf.int64) * model.distribute_strategy.num_replicas_in_sync
        seeds = PassSeeds(model.dropout_seed, model.optimizer.iterations, number + replica_id)
        seeds.reseed(keras_internals.layers_in(model))
        with tf.GradientTape() as tape:
            loss = summed_loss(batch, seeds)
            scaled = model.optimizer.scale_loss(loss / divisor)
        if late := model.trainable_variables[len(variables) :]:
            raise ValueError(
                f"{late[-1].path} or another weight was made during the step, and would never "
                "learn. Build its layer in the model's __init__."
            )
        gradients = tape.gradient(scaled, variables, unconnected_gradients="zero")
        return [loss, *map(_dense, gradients, variables)]

    one_pass = lanes.side_by_side(loss_and_gradients, model.cpu_lanes)
    shapes = [(), *(variable.shape for variable in variables)]
    (loss, *gradients), count = _accumulate(one_pass, batch, model.device_tokens, shapes)
    if tf.is_tensor(divisor):
        gradients = [gradient * divisor for gradient in gradients]
    counted = _without_overflow(model, Totals(loss, tokens)) if training else Totals(loss, tokens)
    mean = tf.math.divide_no_nan(counted.loss, counted.tokens)
    keras_internals.loss_metric(model).update_state(mean, counted.tokens)
    return [*gradients, as_vector(Totals(loss, tokens, count, model.id_limits.count_beyond(batch)))]


def _dense(gradient: Any, variable: tf.Variable) -> Tensor:
    """A look-up's gradient is sparse, and a graph may not know its shape."""
    dense = tf.convert_to_tensor(gradient)
    dense.set_shape(variable.shape)
    return dense


def _update(model: Model, sums: Sequence[Tensor]) -> None:
    totals = _totals(sums)
    per_token = tf.math.divide_no_nan(1.0, totals.tokens)
    gradients = [gradient * per_token for gradient in sums[:-1]]
    applied = optimizers.apply_here(
        model.optimizer, gradients, model.trainable_variables, totals.loss
    )
    model.totals.add(_without_overflow(model, totals)._replace(steps=1, skipped_updates=~applied))


def _note(model: Model, sums: Sequence[Tensor]) -> None:
    """Records a step of `evaluate` as the last step, without adding it to the training totals."""
    totals = _totals(sums)
    model.totals.add(Totals(out_of_range_ids=totals.out_of_range_ids))
    model.totals.last_step.assign(as_vector(totals))


def _totals(sums: Sequence[Tensor]) -> Totals:
    return Totals(*tf.unstack(sums[-1]))


def _without_overflow(model: Model, totals: Totals) -> Totals:
    """Leaves out the loss of an update that float16 skips, so that the means stay finite."""
    if not optimizers.scales_loss(model.optimizer):
        return totals
    finite = tf.math.is_finite(totals.loss)
    return totals._replace(
        loss=tf.where(finite, totals.loss, 0.0), tokens=tf.where(finite, totals.tokens, 0.0)
    )


def _batch(model: Model, data: Any) -> Batch:
    inputs, target_ids, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    if target_ids is None:
        raise ValueError("A batch is ((source_ids, decoder_input_ids), target_ids).")
    target_ids = tf.cast(target_ids, tf.int32)
    weights = token_weights(target_ids, model.id_limits.pad_id, sample_weight)
    return Batch._make((*model.with_segments(inputs), target_ids, weights))


def _summed_loss(model: Model, inputs: int, batch: Batch, seeds: PassSeeds | None) -> Tensor:
    """A forward pass, with dropout if there are seeds. `compute_loss` gets so many `inputs`.

    Attention is compiled only inside this pass. So translating with the same model needs no
    program for each length, and its exports hold no XLA.
    """
    with forward_pass(seeds=seeds, compile_attention=model.xla == "attention"):
        training, tokens = seeds is not None, tf.reduce_sum(batch.weights)
        logits = model(batch.inputs, training=training)
        # A share of nothing but padding counts for nothing, but a mean over it must not be NaN.
        mean = keras_internals.loss_of(
            model,
            x=batch.inputs[:inputs],
            y=tf.where(tokens > 0, batch.target_ids, int(model.id_limits.pad_id == 0)),
            y_pred=logits,
            sample_weight=tf.where(tokens > 0, batch.weights, 1.0),
            training=training,
        )
    if (metrics := keras_internals.compiled_metrics(model)) is not None:
        metrics.update_state(batch.target_ids, logits, batch.weights)
    if mean is None or mean.shape.rank:
        raise ValueError(f"compute_loss must return one number, not {mean}.")
    return tf.cast(mean, tf.float32) * tokens


def _accumulate(
    function: lanes.Pass, batch: Batch, device_tokens: int | None, shapes: Sequence[Any]
) -> tuple[list[Tensor], Tensor]:
    """Sums `function`'s results, of `shapes`, over micro-batches. Also returns their number."""
    divided = divide(batch, device_tokens)
    count = tf.shape(divided.target_ids)[0]

    def micro_batch(index: Tensor) -> list[Tensor]:
        return function(Batch._make(field[index] for field in divided), index)

    if device_tokens is None:
        return micro_batch(tf.constant(0)), count
    _, sums = tf.while_loop(
        lambda index, _: index < count,
        lambda index, sums: (index + 1, list(map(tf.add, sums, micro_batch(index)))),
        (0, [tf.zeros(shape) for shape in shapes]),
        parallel_iterations=1,  # Or several micro-batches would be in memory at once.
    )
    return sums, count
