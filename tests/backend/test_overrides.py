"""`compute_loss`, `add_loss` and `train_step`, as Keras' guides use them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops
from numpy.testing import assert_allclose
from small_models import SMALL, padded_batch, randomize

import tf_transformer as tft
from tf_transformer.training.cluster import logical_cpus

logical_cpus(8)  # While tests are collected, before TensorFlow has computed anything.

pytestmark = pytest.mark.slow

INPUTS, TARGETS = padded_batch(3)  # Of four replicas, one gets nothing.


class Penalised(tft.layers.EncoderLayer):
    def call(self, x, attention_mask=None, training=False):
        self.add_loss(0.1 * ops.sum(ops.square(self.self_attention.query_dense.kernel)))
        return super().call(x, attention_mask, training)


class WithTerms(tft.Transformer):
    def make_encoder_layer(self, **settings):
        return Penalised(**settings)

    def compute_loss(self, x, y, y_pred, sample_weight):
        largest = ops.sum(ops.max(y_pred, -1) * sample_weight) / ops.sum(sample_weight)
        return super().compute_loss(x, y, y_pred, sample_weight) + largest


def made(kind):
    return randomize(kind(tft.TransformerConfig(**SMALL)))


def flat(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


@pytest.mark.parametrize(("replicas", "device_tokens"), [(1, 11), (4, None)])
def test_added_terms_make_the_same_update_on_any_devices(replicas, device_tokens):
    plain = made(tft.Transformer)
    with tf.GradientTape() as tape:
        logits = plain(INPUTS)
        losses = keras.losses.categorical_crossentropy(
            tf.one_hot(TARGETS, 23), logits, from_logits=True, label_smoothing=0.1
        )
        loss = tf.reduce_mean((losses + tf.reduce_max(logits, -1))[TARGETS != 0])
        loss += 0.1 * tf.reduce_sum(plain.encoder_layers[0].self_attention.query_dense.kernel ** 2)
    keras.optimizers.SGD(0.5).apply(tape.gradient(loss, plain.weights), plain.weights)

    strategy = tf.distribute.get_strategy()
    if replicas > 1:
        reduction = tf.distribute.ReductionToOneDevice()
        strategy = tf.distribute.MirroredStrategy(logical_cpus(replicas), reduction)
    with strategy.scope():
        model = made(WithTerms)
        model.compile(keras.optimizers.SGD(0.5), device_tokens=device_tokens)
    history = model.fit(INPUTS, TARGETS, shuffle=False, verbose=0).history
    assert history["loss"] == pytest.approx([float(loss)], abs=1e-5)
    assert_allclose(flat(model), flat(plain), atol=5e-6)


class ByTheGuide(tft.Transformer):
    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            loss = self.compute_loss(y=y, y_pred=self(x, training=True))
        self.optimizer.apply(
            tape.gradient(loss, self.trainable_variables), self.trainable_variables
        )
        return {"loss": loss, "rows": tf.shape(y)[0]}


class Extended(tft.Transformer):
    def train_step(self, data):
        return super().train_step(data) | {"rows": tf.shape(data[1])[0]}


def test_a_train_step_may_return_a_dict():
    models, histories = [made(kind) for kind in (tft.Transformer, ByTheGuide, Extended)], []
    for model in models:
        model.compile(keras.optimizers.SGD(0.5))
        histories.append(model.fit(INPUTS, TARGETS, shuffle=False, verbose=0).history)
    for model, history in zip(models[1:], histories[1:], strict=True):
        assert history == {"loss": pytest.approx(histories[0]["loss"], abs=1e-5), "rows": [3]}
        assert_allclose(flat(model), flat(models[0]), atol=5e-6)
