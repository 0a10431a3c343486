"""A model with the real train step and no attention, which is traced and compiled in a moment.

It serves the tests of what the step does with gradients, whatever model they came from.
"""

import functools

import keras
import numpy as np
import tensorflow as tf
from small_models import randomize

import tf_transformer as tft
from tf_transformer.backend.batches import IdLimits
from tf_transformer.backend.trainer import Trainer
from tf_transformer.model.loss import SmoothedCrossEntropy
from tf_transformer.training.cluster import logical_cpus

logical_cpus(8)  # While tests are collected, before TensorFlow has computed anything.


class Bigram(Trainer):
    """Predicts each token from the one before it."""

    def __init__(self, **options):
        super().__init__(**options)
        self.id_limits = IdLimits(23, 0)
        self.embedding = tft.layers.PositionalEmbedding(23, 8, dtype=self.dtype_policy)
        self.dense = keras.layers.Dense(8, dtype=self.dtype_policy)
        self.embedding.build((None, None))
        self.dense.build((None, None, 8))
        self.built = True
        randomize(self)

    def with_segments(self, inputs):
        source, target = (tf.cast(ids, tf.int32) for ids in inputs[:2])
        return source, target, tf.ones_like(source), tf.ones_like(target)

    def call(self, inputs, training=False):
        return self.embedding.logits(self.dense(self.embedding(inputs[1])))

    def compile(self, optimizer, loss=None, **options):
        super().compile(optimizer, loss or SmoothedCrossEntropy(), **options)


@functools.cache  # Two strategies would give all-reduces of different shapes the same number.
def strategy_of(replicas):
    """Two replicas reduce by collectives, as GPUs do; more, as `--cpu_replicas` does."""
    if replicas == 1:
        return tf.distribute.get_strategy()
    reduction = tf.distribute.ReductionToOneDevice() if replicas > 2 else None
    return tf.distribute.MirroredStrategy(logical_cpus(replicas), reduction)


def flat(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])
