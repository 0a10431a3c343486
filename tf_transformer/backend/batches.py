"""One replica's share of an update, and its division into micro-batches."""

import dataclasses
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras import ops

from tf_transformer.backend import Tensor
from tf_transformer.errors import UserError


class Batch(NamedTuple):
    """The model's four inputs, and what it should predict."""

    source_ids: Tensor  # [rows, source_width]
    decoder_input_ids: Tensor  # [rows, target_width]
    source_segments: Tensor  # [rows, source_width]
    target_segments: Tensor  # [rows, target_width]
    target_ids: Tensor  # [rows, target_width]
    weights: Tensor  # [rows, target_width]: 0 for padding

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(self[:4])


@dataclasses.dataclass(frozen=True)
class IdLimits:
    """The sizes of a model's tables. GPUs and XLA raise no error for a look-up beyond them."""

    vocab_size: int
    pad_id: int
    positions: int | None = None  # In a sentence.

    def count_beyond(self, batch: Batch) -> Tensor:
        ids = (batch.source_ids, batch.decoder_input_ids, batch.target_ids)
        beyond = [(part < 0) | (part >= self.vocab_size) for part in ids]
        if (far := self.positions) is not None:
            segments = (batch.source_segments, batch.target_segments)
            beyond += [(part[:, far:] == part[:, :-far]) & (part[:, far:] > 0) for part in segments]
        return tf.add_n([tf.reduce_sum(tf.cast(part, tf.float32)) for part in beyond])

    def error(self) -> UserError:
        message = (
            f"A batch holds ids outside 0 to {self.vocab_size - 1}. Make the model with "
            f"vocab_size=len(vocabulary), and pad with its pad_id, {self.pad_id}."
        )
        if self.positions:
            message += f" Or a sentence is longer than the {self.positions} positions learned."
        return UserError(message)


def token_weights(target_ids: Tensor, pad_id: int, sample_weight: Tensor | None) -> Tensor:
    """Each token's weight in the loss, 0 for padding. `sample_weight` is per row or per token."""
    weights = tf.cast(tf.not_equal(target_ids, pad_id), tf.float32)
    if sample_weight is None:
        return weights
    sample_weight = tf.cast(sample_weight, tf.float32)
    return weights * (sample_weight[:, None] if sample_weight.shape.rank == 1 else sample_weight)


def divide(batch: Batch, device_tokens: int | None) -> Batch:
    """Splits each field into equal micro-batches, along a new first axis.

    A micro-batch has at most `device_tokens` tokens on either side, padding included, but at least
    one row. Rows of weight 0 fill the last one. An empty batch becomes one token of weight 0, so
    that no kernel sees an empty tensor.
    """
    rows = _at_least_one(ops.shape(batch.target_ids)[0])
    widths = [_at_least_one(ops.shape(field)[1]) for field in batch]
    count, size = 1, rows
    if device_tokens is not None:
        most_rows = _at_least_one(device_tokens // _larger(widths[0], widths[1]))
        count = (rows + most_rows - 1) // most_rows
        size = (rows + count - 1) // count

    def divided(field: Tensor, width: Tensor) -> Tensor:
        height, present = ops.shape(field)
        filled = tf.pad(field, [[0, count * size - height], [0, width - present]])
        return tf.reshape(filled, [count, size, width])

    return Batch(*map(divided, batch, widths))


def iterator_of(data: Any, strategy: tf.distribute.Strategy) -> Any:
    """An iterator over one batch, whose shapes are left open so that one graph serves all."""
    data = keras.tree.lists_to_tuples(keras.utils.pack_x_y_sample_weight(*data))

    def loosened(tensor: Tensor) -> Tensor:
        return tf.compat.v1.placeholder_with_default(tensor, [None] * tensor.shape.rank)

    dataset = tf.data.Dataset.from_tensors(data)
    dataset = dataset.map(lambda *parts: tf.nest.map_structure(loosened, parts))
    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread is slow to stop; see `data.dataset`.
    dataset = dataset.with_options(options)
    return iter(strategy.experimental_distribute_dataset(dataset))


def _larger(a: Tensor, b: Tensor) -> Tensor:
    """Sizes that are known stay Python integers, so that static shapes stay static."""
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else tf.maximum(a, b)


def _at_least_one(size: Tensor) -> Tensor:
    return _larger(size, 1)
