"""Adding characters to a vocabulary, and rows for them to a trained model."""

import io
import itertools

import keras
import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
from small_models import ROTARY, small_model

from tf_transformer import Corpus, Transformer, Translator, UserError, Vocabulary
from tf_transformer.data.tokenizer import tokenizer_for
from tf_transformer.model.growing import grow
from tf_transformer.text.paired_vocabulary import PairedVocabulary
from tf_transformer.text.prefixes import Prefixes

OLD = list(itertools.islice(Corpus.load("demo"), 200))
NEW = [("The {dog} sees Peña.", "Der {Hund} sieht Ærø."), ("The dog\x01 \ufffd", "東京 ５ ǅ")]


def learned(texts, **options):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=proto, vocab_size=90, hard_vocab_limit=False,
        character_coverage=1, minloglevel=2, pad_id=0, unk_id=1, bos_id=2, eos_id=3, **options,
    )  # fmt: skip
    return proto.getvalue()


@pytest.fixture(scope="module")
def vocabularies():
    """Of T5's kind, with a prefix; of BPE without byte fallback; and of OPUS-MT's kind."""
    texts = sum(OLD, ())
    sides = [learned(side) for side in zip(*OLD, strict=True)]
    pieces = {piece: 0 for proto in sides for piece in Vocabulary(proto).side_pieces()}
    ids = {"pad_id": 0, "unknown_id": 1, "start_id": 2, "end_id": 3}
    return {
        "unigram": Vocabulary(learned(texts)).with_prefixes(Prefixes({"de": "The"}, "The")),
        "bpe": Vocabulary(learned(texts, model_type="bpe")),
        "paired": PairedVocabulary(*sides, list(pieces), ids),
    }


@pytest.mark.parametrize("kind", ["unigram", "bpe", "paired"])
def test_characters_are_added_and_nothing_else_changes(vocabularies, kind):
    old = vocabularies[kind]
    new = old.with_characters(OLD + NEW)
    assert new.pieces(range(len(old))) == old.pieces(range(len(old)))
    added = new.pieces(range(len(old), len(new)))
    # They are the characters as the vocabulary normalises them.
    assert set("{}ñÆø東京5ž") <= set(added) and not set("\x01\ufffd５ǅ") & set(added)
    assert new.options == old.options
    assert new.contents == old.with_characters(NEW[::-1]).contents
    assert new.with_characters(NEW) is new
    graph = tokenizer_for(new)
    for target, texts in enumerate(zip(*OLD, ("Still ☃ unknown", "☃"), strict=True)):
        assert all(new.encode(t, target=target) == old.encode(t, target=target) for t in texts)
        ids = graph.encode(tf.constant([text := NEW[0][target]]), target=bool(target))
        assert ids.to_list() == [new.encode(text, target=target)]
        assert new.decode(ids[0].numpy()).endswith(text)
        assert graph.decode(ids)[0].numpy().decode().endswith(text)


@pytest.mark.parametrize("kind", ["unigram", "bpe", "paired"])
def test_the_tokenizer_for_datasets_gives_the_ids_of_encode(vocabularies, kind):
    import keras_nlp

    vocabulary = vocabularies[kind] if kind != "bpe" else Vocabulary.train(OLD, 330)
    texts = [*OLD[0], "", "Ma\u0308nner  😀", "東京 ５"]
    dataset = tf.data.Dataset.from_tensor_slices(texts)
    for target in (False, True):
        tokenizer = vocabulary.tokenizer(target=target)
        expected = [vocabulary.encode(text, target=target) for text in texts]
        assert [ids.numpy().tolist() for ids in dataset.map(tokenizer)] == expected
        assert next(iter(dataset.batch(9).map(tokenizer))).to_list() == expected
        assert list(np.asarray(tokenizer(texts[3]))) == expected[3]
    assert isinstance(tokenizer, keras_nlp.tokenizers.SentencePieceTokenizer) == (kind != "paired")


def test_a_piece_that_only_the_table_of_ids_lacks_is_given_an_id(vocabularies):
    whole = vocabularies["paired"]
    [word] = whole.pieces(whole.encode("Hund", target=True)[:1])
    table = [piece for piece in whole.table if piece != word]
    old = PairedVocabulary(*whole.protos, table, whole.special_ids | {"unknown_id": 1})
    new = old.with_characters([("dog", "Hund")])
    assert (new.table, new.protos) == ([*table, word], old.protos)


def test_a_vocabulary_with_byte_fallback_lacks_nothing():
    vocabulary = Vocabulary.train(OLD, 330)
    assert vocabulary.with_characters(NEW) is vocabulary


@pytest.mark.parametrize("changes", [{}, ROTARY], ids=["tied", "untied with a bias"])
def test_old_logits_stay_and_the_new_rows_fit_the_corpus(vocabularies, changes):
    old, new = vocabularies["unigram"], vocabularies["unigram"].with_characters(NEW)
    model = small_model(vocab_size=len(old), **changes)
    started, fitted = grow(model, new), grow(model, new, NEW * 8)
    ids = np.int32([old.encode(OLD[0][0])]), np.int32([old.encode(OLD[0][1])])
    np.testing.assert_allclose(fitted(ids)[..., : len(old)], model(ids), atol=1e-5)
    for matrix in (started.embedding.embeddings, started.embedding.output_matrix):
        assert len(np.unique(matrix.numpy(), axis=0)) == len(new)
    before, after = (
        Translator(one, new).score(*zip(*NEW, strict=True)) for one in (started, fitted)
    )
    assert after[0] > before[0] + 1 and after[1] > before[1] + 1


def test_a_subclass_keeps_its_class_its_own_weights_and_its_lora(vocabularies):
    class WithPrior(Transformer):
        def build(self, input_shape=None):
            if not self.built:
                self.prior = keras.layers.Dense(self.config.vocab_size, name="prior")
                self.prior.build((None, 3))
            super().build(input_shape)

    old, new = vocabularies["bpe"], vocabularies["bpe"].with_characters(NEW)
    model = WithPrior(small_model(vocab_size=len(old)).config)
    model.enable_lora(2)
    model.card = b"Credit"
    grown = grow(model, new, NEW)
    assert (type(grown), grown.lora_rank, grown.card) == (WithPrior, 2, b"Credit")
    assert len(grown.trainable_weights) == len(model.trainable_weights)
    kernel = np.asarray(grown.prior.kernel)
    np.testing.assert_array_equal(kernel[:, : len(old)], model.prior.kernel)
    np.testing.assert_array_equal(kernel[:, -1], kernel[:, old.unknown_id])


def test_the_vocabulary_of_another_model_is_refused(vocabularies):
    vocabulary = vocabularies["bpe"]
    with pytest.raises(UserError, match="with_characters"):
        grow(small_model(vocab_size=len(vocabulary) + 1), vocabulary)
    with pytest.raises(UserError, match="end_id"):
        grow(small_model(end_id=5), vocabulary)
