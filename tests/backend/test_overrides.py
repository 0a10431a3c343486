"""`compute_loss`, `add_loss` and `train_step`, as Keras' guides use them."""

import keras
import pytest
import tensorflow as tf
from bigram import Bigram, flat, strategy_of
from keras import ops
from numpy.testing import assert_allclose
from small_models import SMALL, padded_batch, randomize

import tf_transformer as tft

INPUTS, TARGETS = padded_batch(2)  # Of three replicas, one gets nothing.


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


@pytest.mark.slow
@pytest.mark.parametrize(("replicas", "device_tokens"), [(1, 11), (3, None)])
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

    with strategy_of(replicas).scope():
        model = made(WithTerms)
        model.compile(keras.optimizers.SGD(0.5), device_tokens=device_tokens)
    history = model.fit(INPUTS, TARGETS, shuffle=False, verbose=0).history
    assert history["loss"] == pytest.approx([float(loss)], abs=1e-5)
    assert_allclose(flat(model), flat(plain), atol=5e-6)


class ByTheGuide(Bigram):
    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            loss = self.compute_loss(y=y, y_pred=self(x, training=True))
        self.optimizer.apply(
            tape.gradient(loss, self.trainable_variables), self.trainable_variables
        )
        return {"loss": loss, "rows": tf.shape(y)[0]}


class Extended(Bigram):
    def train_step(self, data):
        return super().train_step(data) | {"rows": tf.shape(data[1])[0]}


def test_a_train_step_may_return_a_dict():
    models, histories = [Bigram(), ByTheGuide(), Extended()], []
    for model in models:
        model.compile(keras.optimizers.SGD(0.5))
        histories.append(model.fit(INPUTS, TARGETS, shuffle=False, verbose=0).history)
    for model, history in zip(models[1:], histories[1:], strict=True):
        assert history == {"loss": pytest.approx(histories[0]["loss"], abs=1e-5), "rows": [2]}
        assert_allclose(flat(model), flat(models[0]), atol=5e-6)
