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
    start_id: int = dataclasses.field(default=-1, compare=False)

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


def as_padded(data: Any, limits: IdLimits) -> Any:
    """A user's batch without ragged tensors. The batches of `make_dataset` pass untouched."""
    inputs, target_ids, weights = keras.utils.unpack_x_y_sample_weight(data)
    if target_ids is None or not isinstance(inputs, tuple | list) or len(inputs) != 2:
        return data
    source_ids, read, target_ids = (filled(ids, limits.pad_id) for ids in (*inputs, target_ids))
    # Rows that are padded on the left and then shifted ask to predict the start from padding.
    is_start = (read == limits.pad_id) & (target_ids == limits.start_id)
    target_ids = tf.where(is_start, tf.cast(limits.pad_id, target_ids.dtype), target_ids)
    return keras.utils.pack_x_y_sample_weight((source_ids, read), target_ids, filled(weights, 0))


def filled(rows: Any, filler: int) -> Any:
    """A ragged tensor with its rows filled up on the right. Anything else is left as it is."""
    return rows.to_tensor(filler) if isinstance(rows, tf.RaggedTensor) else rows


def ragged_like(ids: Any, logits: Tensor) -> Any:
    """The logits, cut to the rows of `ids` if those are ragged."""
    is_ragged = isinstance(ids, tf.RaggedTensor)
    return tf.RaggedTensor.from_tensor(logits, ids.row_lengths()) if is_ragged else logits


def find_start(decoder_input_ids: Tensor, limits: IdLimits) -> tuple[Tensor, Tensor]:
    """For rows that may be padded on the left: their ids, and which places follow that padding.

    The padding may come before or after the start, and T5 starts with the padding id itself. So all
    of it becomes the start, and only the last place before the first word counts as a token.
    """
    is_pad = decoder_input_ids == limits.pad_id
    is_word = ~is_pad & (decoder_input_ids != limits.start_id)
    leads = is_pad & (tf.cumsum(tf.cast(is_word, tf.int32), 1) == 0)
    count = tf.reduce_sum(tf.cast(leads, tf.int32), 1, keepdims=True)
    first = count - int(limits.start_id == limits.pad_id)
    is_token = tf.range(tf.shape(decoder_input_ids)[1]) >= first
    return tf.where(leads, limits.start_id, decoder_input_ids), is_token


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
        if isinstance(tensor, tf.RaggedTensor):
            return tensor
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
