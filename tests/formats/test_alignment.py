"""Alignments and coverage: the arithmetic, each engine's attention, and choosing the heads."""

import dataclasses
import json

import numpy as np
import pytest
import tensorflow as tf
from formats.random_models import SENTENCES, random_engine, vocabulary
from numpy.testing import assert_allclose

import tf_transformer as tft
from tf_transformer import UserError, engines
from tf_transformer.attention_maps import maps
from tf_transformer.decoding.alignment import attention
from tf_transformer.decoding.calibration import calibrated
from tf_transformer.engines import Engine, Languages, alignment, bare, ensemble
from tf_transformer.engines.engine import Attended
from tf_transformer.engines.model import ModelEngine
from tf_transformer.stored.model_directory import AlignmentSettings, Description
from tf_transformer.text.paired_vocabulary import PairedVocabulary
from tf_transformer.text.prefixes import Prefixes

TARGETS = SENTENCES[1:] + SENTENCES[:1]
DROPPED = "The goods were made in the U.S. Buyers were not told.", "Die Waren kamen aus den USA."


class Mute(Engine):
    translate = score = None

    def __init__(self, vocabulary):
        self.vocabulary = vocabulary
        self.config = tft.TransformerConfig.tiny(max_length=80, **vocabulary.special_ids)


class Copying(Mute):
    """The nth time that a target has a piece, it attends to the source's nth."""

    def attention(self, sources, targets):
        ours, theirs = self.padded_ids(sources), self.padded_ids(targets, target=True)
        counts = [np.tril(ids[:, :, None] == ids[:, None]).sum(2) for ids in (ours, theirs)]
        same = theirs[:, :, None] == ours[:, None]
        return (same & (counts[1][:, :, None] == counts[0][:, None])).astype(np.float32)


def paired():
    """As an imported model's: it has a tag, forces a first piece, normalises, and lacks pieces."""
    own = vocabulary()
    pieces = [piece for piece in own.side_pieces() if not piece.startswith("<0x")]
    ids = own.special_ids | {"unknown_id": own.unknown_id}
    return PairedVocabulary(
        own.proto, own.proto, [*pieces, ">>de<<", "deu"], ids, ["en"] * 2, "deu"
    )


@pytest.mark.parametrize(
    "source, target, expected",
    [
        ("dog 東 sleeps", "dog 東 sleeps", [(0, 0), (1, 1), (2, 2)]),
        ("\ufeff big\tcafe\u0301  dog", "big café \ufeff dog", [(1, 0), (2, 1), (3, 3)]),
        ("dog … “man” is", "dog … “man” is", [(0, 0), (1, 1), (2, 2), (3, 3)]),
        ("the man", "man the", [(0, 1), (1, 0)]),
        (" ", "dog", []),
        ("dog", "", []),
    ],
)
@pytest.mark.parametrize("make", [vocabulary, paired])
def test_links_count_the_words_of_str_split(make, source, target, expected):
    assert alignment.links(Copying(make()), [(source, target)]) == [expected]


def test_a_prefix_has_no_links_and_is_never_left_out():
    prefixed = vocabulary().with_prefixes(Prefixes({"de": "QQQQQQ:"}, "QQQQQQ:"))
    for used, tag in ((prefixed, ""), (prefixed, "QQQQQQ: "), (paired(), ">>de<< ")):
        [found] = alignment.align(Copying(used), [(tag + "the man", "the man")])
        assert found.links() == [(bool(tag), 0), (bool(tag) + 1, 1)]
        assert not found.uncovered()


def test_what_cannot_be_aligned_is_none_or_refused():
    assert alignment.align(Mute(vocabulary()), [("dog", "dog")]) == [None]
    with pytest.raises(UserError, match="gives no alignments"):
        alignment.links(Mute(vocabulary()), [("dog", "dog")])
    with pytest.raises(UserError, match="Pair 2 has .* pieces on one side, and the model takes 79"):
        alignment.links(Copying(vocabulary()), [("dog", "dog"), ("dog", "dog " * 80)])


def test_a_stretch_without_attention_is_quoted_in_whole_words():
    source = "the man 1234567 89 is"
    [found] = alignment.align(Copying(vocabulary()), [(source, "the man is")])
    assert [source[start:end] for start, end in found.uncovered()] == ["1234567 89"]


@pytest.mark.parametrize("second", ["The dog is", "20 dog is"])
def test_a_sentence_that_gets_a_little_attention_is_still_left_out(second):
    source, cut = f"the man. {second}", vocabulary().cut
    pieces, first = ([piece for piece, _ in cut(text)] for text in (source, "the man."))
    weights = np.eye(len(first), len(pieces)) + 0.4 / len(first)
    weights[:, : len(first)] -= 0.4 / len(first)
    found = alignment.Alignment(source, "the man.", pieces, first, weights, 0.095)
    assert found.uncovered() == [(9, len(source))]


def test_a_row_is_the_mean_of_the_chosen_heads_at_their_steps(source):
    engine, settings = (
        source("relative"),
        AlignmentSettings(((0, 3),), ((1, 0), (1, 2)), 0, 0, True),
    )
    heads = maps.measure(engine, SENTENCES[0], TARGETS[0])["cross"].weights
    expected = (heads[0, 3, 1:] + heads[1, 0, :-1] + heads[1, 2, :-1]) / 3
    ids = engine.padded_ids(SENTENCES), engine.padded_ids(TARGETS, target=True)
    found = attention(engine.model, *map(tf.constant, ids), settings)[0]
    assert_allclose(found[: len(expected), : expected.shape[1]], expected, atol=1e-5)


def test_an_ensemble_aligns_as_its_first_model():
    first, second = random_engine(num_decoder_layers=1), random_engine()
    both = ensemble.of([first, second], "ab").attention(SENTENCES, TARGETS)
    assert_allclose(both, first.attention(SENTENCES, TARGETS), atol=1e-5)


def test_a_subclass_that_hides_its_attention_has_no_alignment():
    class Doubled(tft.layers.MultiHeadAttention):
        def call(self, query, value=None, attention_mask=None, use_causal_mask=False, cache=None):
            return 2 * super().call(query, value, None, attention_mask, use_causal_mask, cache)

    class Layer(tft.layers.DecoderLayer):
        def make_attention(self, **settings):
            return Doubled(**settings)

    class Model(tft.Transformer):
        def make_decoder_layer(self, **settings):
            return Layer(**settings)

    engine = ModelEngine(Model(random_engine(num_decoder_layers=1).config), vocabulary())
    assert alignment.align(engine, [("dog", "Hund")]) == [None]


def test_stored_settings_come_back_and_wrong_ones_are_refused(source, tmp_path):
    settings = AlignmentSettings(((0, 1),), (), 0.07, 1, False)
    dataclasses.replace(source("relative").description, alignment=settings).write(tmp_path)
    assert Description.read(tmp_path).alignment == settings
    content = json.loads((tmp_path / "config.json").read_text())
    assert content["format_version"] == 1
    content["alignment"]["reading"] = [[2, 0]]
    (tmp_path / "config.json").write_text(json.dumps(content))
    with pytest.raises(UserError, match="heads that the model has"):
        Description.read(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["relative", "post_norm", "real"])
def test_ctranslate2_gives_its_layers_attention_forced_and_from_the_search(name, source, loaded):
    export, model = loaded(name, "ctranslate2"), source(name).model
    sources = SENTENCES[:3]
    found = [best for [best] in export.translate(sources, export.decoding)]
    assert all(isinstance(best, Attended) for best in found)

    def expected(text, ids):
        padded = tf.constant(export.padded_ids([text])), tf.constant([[*ids, export.config.end_id]])
        return attention(model, *padded, export.alignment)[0, :-1, :-1]

    for text, best in zip(sources, found, strict=True):
        # The first step of a beam is another sentence's, and no step reads a capped output's last.
        assert_allclose(best.attention[1:-1], expected(text, best.ids)[1:-1], atol=1e-4)
        assert export.alignment.reading or not best.attention[0].any()
    for text, target, forced in zip(
        sources, TARGETS, export.attention(sources, TARGETS[:3]), strict=False
    ):
        rows = expected(text, export.vocabulary.encode(target, target=True))
        assert_allclose(forced[: len(rows), : rows.shape[1]], rows, atol=1e-4)


@pytest.mark.slow
def test_an_older_ctranslate2_export_translates_without_alignments(exported):
    engine = engines.load(exported("real", "ctranslate2", "int8").path)
    engine.adopt(dataclasses.replace(engine.description, alignment=None))
    [[best]] = engine.translate(["I like dogs."], engine.decoding)
    assert best.text == "Ich mag Hunde."
    assert alignment.align(engine, [("I like dogs.", best)]) == [None]


@pytest.mark.slow
def test_the_shipped_model_aligns_and_finds_a_dropped_sentence(source, loaded):
    whole = "I have seen the dog.", "Ich habe den Hund gesehen."
    for engine in (source("real"), loaded("real", "ctranslate2", "int8")):
        kept, cut = alignment.align(engine, [whole, DROPPED])
        assert kept.links() == [(0, 0), (1, 1), (2, 4), (3, 2), (4, 3)]
        assert not kept.uncovered()
        assert [cut.source[start:end] for start, end in cut.uncovered()] == [
            "Buyers were not told."
        ]


@pytest.mark.slow
def test_saving_chooses_the_heads_that_follow_names(real_model, tmp_path):
    engines.load(real_model).save(tmp_path / "model")
    engine = engines.load(tmp_path / "model")
    assert engine.alignment[:2] == (((0, 0),), ((1, 0), (1, 2), (1, 3)))
    assert 0.08 < engine.alignment.threshold < 0.11


def test_a_model_that_shows_nothing_keeps_the_default_and_raises_no_alarm():
    engine = random_engine(num_decoder_layers=1)
    default = AlignmentSettings.default(engine.config)
    japanese = dataclasses.replace(engine.description, languages=Languages("ja", "de"))
    assert calibrated(None, japanese).alignment == default
    found = bare.search(engine, SENTENCES, engine.decoding)
    pairs = [(text, best) for text, [best] in zip(SENTENCES, found, strict=True)]
    assert not any(one and one.uncovered() for one in alignment.align(engine, pairs))
