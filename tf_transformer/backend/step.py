"""The one train step, from top to bottom: forward, gradients, sum, update.

Each replica sums its loss and gradients. After the all-reduce they are divided by the tokens of
the whole update, so every device clips the same gradient and sees any overflow. The update is
therefore the same on one device, on many, and with accumulation.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_transformer.backend import Tensor, devices, graphs, keras_internals, optimizers
from tf_transformer.backend.batches import Batch, IdLimits, as_padded, divide, token_weights
from tf_transformer.backend.passes import forward_pass
from tf_transformer.backend.seeds import PassSeeds
from tf_transformer.backend.xla_kernels import stored

Sums = Sequence[Tensor]  # In float32, with static shapes.
Pass = Callable[[Batch, Tensor], Sums]  # From a part of a batch and its number.


class Totals(NamedTuple):
    """Sums over steps and replicas."""

    loss: float = 0.0
    tokens: float = 0.0
    micro_batches: float = 0.0
    out_of_range_ids: float = 0.0
    steps: float = 0.0
    skipped_updates: float = 0.0  # For an overflow of float16.

    def vector(self) -> Tensor:
        return tf.stack([tf.cast(value, tf.float32) for value in self])


class RunningTotals:
    """They add up on the devices, so the host need not wait. Held here, they are never saved."""

    def __init__(self) -> None:
        self.variable = tf.Variable(list(Totals()), trainable=False)

    def read(self) -> Totals:
        """Waits for the launched steps, and returns the sums since the last `clear`."""
        return Totals(*self.variable.numpy().tolist())

    def clear(self) -> None:
        self.variable.assign(list(Totals()))


class SteppedModel(keras_internals.Model):
    """What the step needs of a model. A subclass sets the first two, and `compile` the rest."""

    id_limits: IdLimits
    with_segments: Callable[..., tuple[Tensor, ...]]
    xla: str  # "off", "attention" or "step".
    device_tokens: int | None
    cpu_lanes: int
    dropout_seed: int
    totals: RunningTotals


def take(model: SteppedModel, data: Any, *, training: bool) -> Tensor:
    """Runs one replica's part of an update or of `evaluate`, and returns its loss per token."""
    data = as_padded(data, model.id_limits)
    whole = functools.partial(_step, model, training)
    return graphs.compiled(whole)(data) if _programs(model) == 1 else whole(data)


def _step(model: SteppedModel, training: bool, data: Any) -> Tensor:
    """`_sums_of_replica` on each replica, then one `_all_reduce`, then `_update` on each device."""
    replica = tf.distribute.get_replica_context()
    compute: Callable[..., Any] = functools.partial(_sums_of_replica, model, training)
    update: Callable[..., Any] = functools.partial(_update, model, training)
    if _programs(model) == 2:
        compute, update = graphs.compiled(compute), graphs.compiled(update)

    def sum_and_update(strategy: tf.distribute.Strategy, sums: Sums) -> None:
        sums = _all_reduce(model, training, sums)
        on_devices = model.totals.variable
        strategy.extended.update(on_devices, lambda _, *sums: update(sums), sums, group=False)

    sums, loss = compute(data, tf.cast(replica.replica_id_in_sync_group, tf.int64))
    replica.merge_call(sum_and_update, (sums,))
    return loss


def _programs(model: SteppedModel) -> int:
    """How many XLA programs to make: one without a strategy, or one each side of the all-reduce."""
    if model.xla != "step" or model.run_eagerly:
        return 0
    if not tf.distribute.has_strategy():
        return 1
    return 0 if devices.kind(model.distribute_strategy) == "TPU" else 2  # A TPU makes its own.


# Forward


def _forward(model: SteppedModel, num_inputs: int, batch: Batch, seeds: PassSeeds | None) -> Tensor:
    """The summed loss, with dropout if there are seeds. The user's batch had `num_inputs`.

    Attention is compiled only inside this pass. So translating with the same model needs no
    program for each length, and its exports hold no XLA.
    """
    with forward_pass(seeds=seeds, compile_attention=model.xla == "attention"):
        training, tokens = seeds is not None, tf.reduce_sum(batch.weights)
        logits = model(batch.inputs[:num_inputs], training=training)
        # A share of nothing but padding counts for nothing, but a mean over it must not be NaN.
        any_real_id = int(model.id_limits.pad_id == 0)
        mean = keras_internals.loss_of(  # It calls `Trainer.compute_loss`, or a subclass's.
            model,
            x=batch.inputs[:num_inputs],
            y=tf.where(tokens > 0, batch.target_ids, any_real_id),
            y_pred=logits,
            sample_weight=tf.where(tokens > 0, batch.weights, 1.0),
            training=training,
        )
    if (metrics := keras_internals.compiled_metrics(model)) is not None:
        metrics.update_state(batch.target_ids, logits, batch.weights)
    if mean is None or mean.shape.rank:
        raise ValueError(f"compute_loss must return one number, not {mean}.")
    return tf.cast(mean, tf.float32) * tokens


# Gradients


def _sums_of_replica(
    model: SteppedModel, training: bool, data: Any, replica_id: Tensor
) -> tuple[Sums, Tensor]:
    """The gradients of the summed loss followed by the `Totals`, and the loss per token."""
    batch = _batch(model, data)
    tokens = tf.reduce_sum(batch.weights)
    variables = [variable.value for variable in model.trainable_variables] if training else []
    # Float16 needs the gradients of a mean, not of a sum, to stay in its range.
    divisor = tf.maximum(tokens, 1.0) if model.compute_dtype == "float16" else 1.0

    def loss_and_gradients(part: Batch, number: Tensor) -> Sums:
        if not training:
            return [_forward(model, len(data[0]), part, None)]
        number = tf.cast(number, tf.int64) * model.distribute_strategy.num_replicas_in_sync
        seeds = PassSeeds(model.dropout_seed, model.optimizer.iterations, number + replica_id)
        seeds.reseed(keras_internals.layers_in(model))
        with tf.GradientTape() as tape:
            loss = _forward(model, len(data[0]), part, seeds)
            scaled = model.optimizer.scale_loss(loss / divisor)
        if late := model.trainable_variables[len(variables) :]:
            raise ValueError(
                f"{late[-1].path} or another weight was made during the step, and would never "
                "learn. Build its layer in the model's __init__."
            )
        gradients = tape.gradient(scaled, variables, unconnected_gradients="zero")
        return [loss, *map(_dense, gradients, variables)]

    one_pass = functools.partial(in_lanes, loss_and_gradients, model.cpu_lanes)
    shapes = [(), *(variable.shape for variable in variables)]
    (loss, *gradients), count = _accumulate(one_pass, batch, model.device_tokens, shapes)
    if tf.is_tensor(divisor):
        gradients = [gradient * divisor for gradient in gradients]
    totals = Totals(loss, tokens, count, model.id_limits.count_beyond(batch))
    counted = _without_overflow(model, totals) if training else totals
    mean = tf.math.divide_no_nan(counted.loss, counted.tokens)
    keras_internals.loss_metric(model).update_state(mean, counted.tokens)
    sums = [*gradients, totals.vector()]
    return [_packed(sums)] if _packs(model) else sums, tf.math.divide_no_nan(loss, tokens)


def _batch(model: SteppedModel, data: Any) -> Batch:
    inputs, target_ids, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    if target_ids is None:
        raise ValueError("A batch is ((source_ids, decoder_input_ids), target_ids).")
    target_ids = tf.cast(target_ids, tf.int32)
    weights = token_weights(target_ids, model.id_limits.pad_id, sample_weight)
    return Batch._make((*model.with_segments(inputs), target_ids, weights))


def _dense(gradient: Any, variable: tf.Variable) -> Tensor:
    """A look-up's gradient is sparse, and a graph may not know its shape."""
    dense = tf.convert_to_tensor(gradient)
    dense.set_shape(variable.shape)
    return dense


# Sum: over a CPU's lanes, over micro-batches, and over replicas


def in_lanes(function: Pass, lanes: int, batch: Batch, number: Tensor) -> Sums:
    """Sums `function` over shares of the rows, which a CPU's cores compute side by side.

    TensorFlow normally splits each op among the cores, but a small model's ops finish before a
    second thread has woken. Cores that each take some rows through the whole model never wait.
    """
    if lanes == 1:
        return function(batch, number)
    rows, results = tf.shape(batch.target_ids)[0], []
    for lane in range(lanes):
        start, end = rows * lane // lanes, rows * (lane + 1) // lanes
        # A lane that gets nothing takes a row of weight 0, so no kernel sees an empty tensor.
        share = Batch._make(field[start : tf.maximum(end, start + 1)] for field in batch)
        share = share._replace(weights=share.weights * tf.cast(end > start, tf.float32))
        results.append(function(share, number * lanes + lane))
    return [tf.add_n(parts) for parts in zip(*results, strict=True)]


def _accumulate(
    function: Pass, batch: Batch, device_tokens: int | None, shapes: Sequence[Any]
) -> tuple[Sums, Tensor]:
    """Sums `function`'s results, of `shapes`, over micro-batches. Also returns their number."""
    divided = divide(batch, device_tokens)
    count = tf.shape(divided.target_ids)[0]

    def micro_batch(index: Tensor) -> Sums:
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


def _all_reduce(model: SteppedModel, training: bool, sums: Sums) -> Sums:
    strategy = tf.distribute.get_strategy()
    # TensorFlow numbers each new strategy's all-reduces from the start, and fails if one has
    # another shape than an earlier one of that number. So `evaluate` sums on the host.
    if _packs(model) and not training:
        return [strategy.reduce("SUM", sums[0], axis=None)]
    return strategy.extended.batch_reduce_to("SUM", [(one, model.totals.variable) for one in sums])


def _packs(model: SteppedModel) -> bool:
    """Whether the sums travel as one vector. A TPU joins its all-reduces by itself."""
    strategy = model.distribute_strategy
    return strategy.num_replicas_in_sync > 1 and devices.kind(strategy) != "TPU"


def _packed(sums: Sums) -> Tensor:
    return tf.concat([tf.reshape(part, [-1]) for part in sums], 0)


def _unpacked(vector: Tensor, shapes: Sequence[Any]) -> Sums:
    parts = tf.split(vector, [math.prod(shape) for shape in shapes])
    return [tf.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]


# Update


def _update(model: SteppedModel, training: bool, sums: Sums) -> None:
    """Runs once on each device, where a mirrored variable stands for that device's copy."""
    variables = model.trainable_variables if training else []
    if _packs(model):
        sums = _unpacked(sums[0], [*(one.shape for one in variables), [len(Totals._fields)]])
    elif _programs(model) == 1:
        # XLA updates all weights whose gradients share a buffer in a few kernels.
        vectors = [part for part in sums if part.shape.rank == 1]
        joined = iter(_unpacked(stored(_packed(vectors)), [part.shape for part in vectors]))
        sums = [next(joined) if part.shape.rank == 1 else part for part in sums]
    totals = Totals(*tf.unstack(sums[-1]))
    if training:
        per_token = tf.math.divide_no_nan(1.0, totals.tokens)
        gradients = [gradient * per_token for gradient in sums[:-1]]
        applied = optimizers.apply_here(model.optimizer, gradients, variables, totals.loss)
        totals = _without_overflow(model, totals)._replace(steps=1, skipped_updates=~applied)
    else:
        totals = Totals(out_of_range_ids=totals.out_of_range_ids)
    model.totals.variable.assign_add(totals.vector())


def _without_overflow(model: SteppedModel, totals: Totals) -> Totals:
    """Leaves out the loss of an update that float16 skips, so that the means stay finite."""
    if not optimizers.scales_loss(model.optimizer):
        return totals
    finite = tf.math.is_finite(totals.loss)
    return totals._replace(
        loss=tf.where(finite, totals.loss, 0.0), tokens=tf.where(finite, totals.tokens, 0.0)
    )
