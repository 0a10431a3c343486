"""What was trained is what is saved and exported, or there is an error."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops
from numpy.testing import assert_allclose
from small_models import SMALL, padded_batch, randomize, small_model

import tf_transformer as tft
from tf_transformer import UserError, interop

INPUTS, TARGETS = padded_batch()


class Scaled(tft.layers.FeedForward):
    def call(self, x):
        return 3 * super().call(x)


class ScaledDecoderLayer(tft.layers.DecoderLayer):
    def make_feed_forward(self, **settings):
        return Scaled(**settings)


class Unregistered(tft.Transformer):
    def make_decoder_layer(self, **settings):
        return ScaledDecoderLayer(**settings)


@keras.saving.register_keras_serializable("tests")
class Registered(Unregistered):
    def __init__(self, config, note="", **options):
        super().__init__(config, **options)
        self.note = note

    def get_config(self):
        return super().get_config() | {"note": self.note}


class OnlyItsLoss(tft.Transformer):
    def compute_loss(self, *arguments, **named):
        return 2 * super().compute_loss(*arguments, **named)


@pytest.fixture(scope="module")
def vocabulary():
    return tft.Vocabulary.train(tft.Corpus.load("demo:validation"), 400)


def made(kind, **options):
    return randomize(kind(tft.TransformerConfig(**SMALL | {"vocab_size": 400}), **options))


def test_a_registered_subclass_opens_with_its_class_and_arguments(vocabulary, tmp_path):
    model = made(Registered, note="kept")
    tft.Translator(model, vocabulary).save(tmp_path / "model")
    opened = tft.Transformer.load(tmp_path / "model")
    assert (type(opened), opened.note) == (Registered, "kept")
    assert_allclose(opened(INPUTS), model(INPUTS), atol=1e-6)

    path = tmp_path / "model" / "config.json"
    assert json.loads(path.read_text())["format_version"] == 2
    for name in ("elsewhere>Registered", "os.system"):
        path.write_text(path.read_text().replace("tests>Registered", name))
        with pytest.raises(UserError, match=f"'{name}'.*Import the module"):
            tft.Translator.load(tmp_path / "model")
        path.write_text(path.read_text().replace(name, "tests>Registered"))


def test_what_could_not_be_opened_again_is_not_saved(vocabulary, tmp_path):
    with pytest.raises(UserError, match="Unregistered could not be opened.*Register"):
        tft.Translator(made(Unregistered), vocabulary).save(tmp_path / "model")
    patched = made(tft.Transformer)
    patched.decoder_layers[0].feed_forward.call = lambda x: x
    with pytest.raises(UserError, match="other logits"):
        tft.Translator(patched, vocabulary).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_subclass_that_changes_only_the_training_is_saved_as_a_plain_model(vocabulary, tmp_path):
    tft.Translator(made(OnlyItsLoss), vocabulary).save(tmp_path / "model")
    assert type(tft.Translator.load(tmp_path / "model").model) is tft.Transformer
    assert json.loads((tmp_path / "model" / "config.json").read_text())["format_version"] == 1


def test_ctranslate2_refuses_changed_layers(vocabulary, tmp_path):
    engine = tft.Translator(made(Registered), vocabulary).engine
    with pytest.raises(UserError, match="cannot express what this Registered changes"):
        interop.export(engine, "ctranslate2", tmp_path / "export")


@pytest.mark.slow
def test_lora_learns_only_its_factors_and_is_merged_on_saving(vocabulary, tmp_path):
    model = made(tft.Transformer)
    before, frozen = model(INPUTS), {id(weight): weight.numpy() for weight in model.weights}
    model.enable_lora(rank=2)
    assert_allclose(model(INPUTS), before, atol=1e-6)
    assert len(model.named_weights()) == len(model.weights) == len(frozen) + 2 * 16
    model.compile(keras.optimizers.SGD(0.5))
    model.fit(INPUTS, TARGETS, epochs=2, verbose=0)
    assert all((w.numpy() == frozen[id(w)]).all() for w in model.weights if id(w) in frozen)
    assert np.abs(model(INPUTS) - before).max() > 0.01

    tft.Translator(model, vocabulary).save(tmp_path / "model")
    merged = tft.Transformer.load(tmp_path / "model")
    assert len(merged.weights) == len(frozen)
    assert_allclose(merged(INPUTS), model(INPUTS), atol=1e-4)
    model.save(tmp_path / "whole.keras")
    again = keras.saving.load_model(tmp_path / "whole.keras")
    assert_allclose(again(INPUTS), model(INPUTS), atol=1e-4)
    assert len(again.trainable_weights) == 2 * 16


@pytest.mark.slow
def test_a_classifier_trains_on_the_encoders_states():
    model = small_model()
    ids = keras.Input((None,), dtype="int32")
    pooled = keras.layers.GlobalAveragePooling1D()(model.encoder_states(ids), mask=ids != 0)
    classifier = keras.Model(ids, keras.layers.Dense(1)(pooled))
    classifier.compile(keras.optimizers.Adam(0.01), "mse")
    before = model.encoder_states(INPUTS[0])
    losses = classifier.fit(INPUTS[0], np.arange(5.0), epochs=10, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    assert np.abs(model.encoder_states(INPUTS[0]) - before).max() > 0.01


def test_layers_follow_mask_zero_when_no_mask_is_given():
    embedding = keras.layers.Embedding(23, 16, mask_zero=True)
    first, second = (tft.layers.EncoderLayer(num_heads=2, d_ff=8) for _ in range(2))
    decoder, attention = (
        tft.layers.DecoderLayer(num_heads=2, d_ff=8),
        tft.layers.MultiHeadAttention(2),
    )

    def outputs(source):
        memory, x = second(first(embedding(source))), embedding(np.array([[2, 7]]))
        return ops.concatenate([memory[:, :3], decoder(x, memory), attention(x, memory)], 1)

    assert_allclose(outputs(np.array([[5, 6, 3, 0, 0]])), outputs(np.array([[5, 6, 3]])), atol=1e-5)


def test_a_dataset_of_string_pairs_serves_as_a_corpus(vocabulary):
    pairs = list(tft.Corpus.load("demo:validation"))
    given = tf.data.Dataset.from_tensor_slices(tuple(map(list, zip(*pairs, strict=True))))
    assert tft.Vocabulary.train(given, 400).proto == vocabulary.proto
    ours, theirs = (next(iter(tft.make_dataset(one, vocabulary)))[1] for one in (given, pairs))
    assert (ours.numpy() == theirs.numpy()).all()
    for wrong, message in ((given.batch(2), "single"), (given.repeat(), "never ends")):
        with pytest.raises(UserError, match=message):
            tft.make_dataset(wrong, vocabulary)
