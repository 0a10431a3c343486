"""The `tf.data` pipeline that `model.fit` reads."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_transformer.backend import devices
from tf_transformer.config import TrainingConfig, TransformerConfig
from tf_transformer.data.token_cache import tokenize
from tf_transformer.data.updates import Updates
from tf_transformer.text.pairs import as_pairs
from tf_transformer.text.vocabulary import Vocabulary


def make_dataset(
    corpus: Iterable[tuple[str, str]],
    vocabulary: Vocabulary,
    batch_tokens: int = 4096,
    *,
    max_length: int = TransformerConfig.max_length,
    seed: int = TrainingConfig.seed,
    subword_dropout: float = TrainingConfig.subword_dropout,
) -> tf.data.Dataset:
    """One epoch of updates with about `batch_tokens` target tokens each, reshuffled every time.

    `corpus` may be a `tf.data.Dataset` of string pairs too.
    An element is `((source_ids, decoder_input_ids, source_segments, target_segments), target_ids)`,
    with several sentences to a row. Made in a strategy's scope, its rows divide evenly among the
    replicas. Pairs with a side of more than `max_length` pieces are left out, with a warning.
    `subword_dropout` cuts that share of the pieces in two, others in each epoch.
    """
    TrainingConfig(batch_tokens=batch_tokens, seed=seed, subword_dropout=subword_dropout)
    TransformerConfig(max_length=max_length)
    tokenized = tokenize(as_pairs(corpus), vocabulary, max_length)
    updates = Updates(tokenized, vocabulary, batch_tokens, subword_dropout)
    indices = tf.data.Dataset.range(updates.per_epoch)
    keys = _fresh_seed(seed).flat_map(lambda fresh: indices.map(lambda index: (fresh, index)))
    return _batches(updates, keys, updates.per_epoch, tf.int32)


def run_dataset(updates: Updates, seed: int, first_step: int) -> tf.data.Dataset:
    """Epoch after epoch, beginning after `first_step` updates at no cost.

    The ids are int64, because TensorFlow would leave int32 on the host until the step needs them.
    """
    steps = tf.data.Dataset.counter(first_step)
    keys = steps.map(lambda n: (epoch_seed(seed, n // updates.per_epoch), n % updates.per_epoch))
    return _batches(updates, keys, tf.data.INFINITE_CARDINALITY, tf.int64)


def on_devices(
    updates: Updates, seed: int, first_step: int, strategy: tf.distribute.Strategy
) -> Any:
    """`run_dataset`, with each replica's rows sent ahead to its device."""
    with strategy.scope():
        dataset = run_dataset(updates, seed, first_step)
    return devices.prefetched(dataset, strategy)


def epoch_seed(seed: int, epoch: Any) -> Any:
    return seed * 2**32 + epoch


def _fresh_seed(seed: int) -> tf.data.Dataset:
    """One number, another for each iteration.

    `Dataset.random` would mix in the process's global seed, and then workers could disagree.
    """
    numbers = tf.raw_ops.RandomDatasetV2(
        seed=seed,
        seed2=1,  # Two zeros mean "no seed".
        seed_generator=tf.raw_ops.DummySeedGenerator(),
        rerandomize_each_iteration=True,
        output_types=[tf.int64],
        output_shapes=[[]],
    )
    return tf.data.experimental.from_variant(numbers, tf.TensorSpec([], tf.int64)).take(1)


def _batches(
    updates: Updates, keys: tf.data.Dataset, count: int, dtype: tf.DType
) -> tf.data.Dataset:
    """The updates that `keys`, pairs of (an epoch's seed, an index), name."""
    replicas = tf.distribute.get_strategy().num_replicas_in_sync

    def rows(seed: np.ndarray, index: np.ndarray) -> Sequence[np.ndarray]:
        return updates.rows(int(seed), int(index), replicas)

    def batch(seed: tf.Tensor, index: tf.Tensor) -> tuple[Any, tf.Tensor]:
        fields = tf.numpy_function(rows, [seed, index], [tf.int32] * 5)
        *inputs, target_ids = (
            tf.ensure_shape(tf.cast(field, dtype), [None, None]) for field in fields
        )
        return tuple(inputs), target_ids

    # Every worker makes the same update and takes its replicas' rows; there are no files to share.
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    # There is nothing to tune, and under a strategy TensorFlow 2.22 can wait a minute for each
    # replica's tuning thread whenever an iterator is dropped.
    options.autotune.enabled = False
    batches = keys.map(batch).apply(tf.data.experimental.assert_cardinality(count))
    return batches.prefetch(4).with_options(options)
