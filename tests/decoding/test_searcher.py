"""The compiled search against the uncompiled one, and when it is chosen."""

import itertools
import logging

import numpy as np
import pytest
import tensorflow as tf
from formats.random_models import SENTENCES, random_engine
from small_models import RELATIVE, ROTARY, SMALL, pad, randomize, sentences, small_model

import tf_transformer as tft
from tf_transformer import engines
from tf_transformer.config import DecodingConfig
from tf_transformer.decoding.beam_search import NEVER
from tf_transformer.decoding.searcher import Searcher, choose_xla
from tf_transformer.engines import bare
from tf_transformer.engines.ensemble import Ensemble
from tf_transformer.engines.model import ModelEngine

SHORT = {"max_length": 12}


class Damped(tft.layers.DecoderLayer):
    def add_and_norm(self, x, sublayer, norm, training):
        return norm(x + 0.5 * sublayer(x))


class InPython(tft.layers.DecoderLayer):
    """XLA cannot compile a call into Python."""

    def add_and_norm(self, x, sublayer, norm, training):
        same = tf.ensure_shape(tf.numpy_function(np.copy, [x], x.dtype), x.shape)
        return super().add_and_norm(same, sublayer, norm, training)


def model_with(layer, **settings):
    class Subclass(tft.Transformer):
        def make_decoder_layer(self, **settings):
            return layer(**settings)

    return randomize(Subclass(tft.TransformerConfig(**SMALL | SHORT | settings)))


MODELS = {
    "a large vocabulary": lambda: small_model(vocab_size=1100, **ROTARY | SHORT),
    "a window": lambda: small_model(attention_window=2, **RELATIVE | SHORT),
    "a subclass": lambda: model_with(Damped, positions="learned", attention="additive"),
    "an ensemble": lambda: Ensemble([small_model(**SHORT), small_model(d_model=8, **SHORT)]),
}
OPTIONS = {
    "beam_size": [1, 3, 4, 5],
    "beam_style": ["paper", "marian"] * 2,
    "length_penalty": [0, 0.6, 1, 2],
    "extra_length": [0, 3, 6, 9],
    "no_repeat_ngram_size": [0, 1, 2, 3],
}


def hypotheses(searcher, source_ids, n_best=1, seed=0, batches=1):
    """Each one's sentence, cap and pieces, and the scores."""
    found = itertools.chain(*searcher(np.array_split(source_ids, batches), n_best, seed))
    real = [
        ((row, cap, pieces[:length].tolist()), score)
        for row, (*fields, cap) in enumerate(found)
        for pieces, length, score in zip(*fields, strict=True)
        if score > NEVER / 2
    ]
    return tuple(zip(*real, strict=True))


def programs(searcher):
    return searcher.programs.experimental_get_tracing_count()


@pytest.mark.slow
@pytest.mark.parametrize(("case", "name"), list(enumerate(MODELS)))
def test_both_forms_find_the_same(case, name):
    """Each value of each option is dealt to one model, which then takes several sets of weights."""
    generator = np.random.default_rng(21)
    options = {key: generator.permutation(values)[case].item() for key, values in OPTIONS.items()}
    model, decoding = MODELS[name](), DecodingConfig(**options)
    plain, compiled = Searcher(model, decoding, "off"), Searcher(model, decoding, "on")
    at_cap = set()
    for seed in range(12):
        for one in getattr(model, "models", [model]):
            table = randomize(one, seed).embedding.output_matrix
            table.assign(table * np.where(np.arange(table.shape[0]) == 3, 4, 1.5)[:, None])
        source_ids = pad(sentences(2 + seed % 7, seed, longest=11))
        n_best = 1 + seed % decoding.beam_size
        (pieces, scores), expected = (hypotheses(s, source_ids, n_best) for s in (compiled, plain))
        assert pieces == expected[0]
        assert scores == pytest.approx(expected[1], abs=1e-3)
        at_cap |= {len(ids) == cap for _, cap, ids in pieces}
    assert at_cap == {True, False}
    assert (programs(compiled), programs(plain)) == (1, 0)


@pytest.mark.slow
def test_compiled_sampling_repeats_its_seed_and_draws_anew_in_each_call():
    decoding = DecodingConfig(top_p=0.9, n_best=2, extra_length=4)
    searcher = Searcher(small_model(**SHORT), decoding, "on")
    source_ids = pad(sentences(1, 0) * 3)
    first, again, other = (
        hypotheses(searcher, source_ids, 2, seed, 3) for seed in (1, 1, 2**31 - 1)
    )
    assert first == again != other
    assert [row for row, _, _ in first[0]] == [0, 0, 1, 1, 2, 2]
    assert len({tuple(ids) for _, _, ids in first[0]}) > 2


@pytest.mark.parametrize("config", [tft.TransformerConfig.tiny(), tft.TransformerConfig.big()])
def test_batches_of_the_default_size_come_to_six_shapes_at_most(config):
    searcher = Searcher(type("Model", (), {"config": config}), DecodingConfig(), "on")
    batches = list(itertools.product(range(1, 65), range(2, 257)))
    shapes = [searcher.padded_shape(*batch) for batch in batches]
    assert len(set(shapes)) <= 6 and (64, 64) in shapes
    assert all(shape.length >= length for shape, (_, length) in zip(shapes, batches, strict=True))


@pytest.mark.slow
def test_a_compiled_search_runs_no_more_rows_than_the_batch_size():
    engine = random_engine(num_decoder_layers=1)
    engine.jit_compile = "on"
    sources = [f"{SENTENCES[0]} {number}" for number in range(27)]
    assert all(bare.search(engine, sources, engine.decoding, batch_size=9))
    programs = engine.searcher(engine.decoding).programs
    [program] = programs._list_all_concrete_functions()
    assert program.inputs[0].shape[0] == 9


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [kind])
    monkeypatch.setattr("tf_transformer.decoding.searcher._STEPS_THAT_REPAY_COMPILING", 100)


@pytest.mark.slow
def test_a_gpu_compiles_once_that_pays(as_on_a_gpu):
    engine = random_engine(num_decoder_layers=1)
    searcher = engine.searcher(engine.decoding)
    [[expected]] = engine.translate(SENTENCES[:1], engine.decoding)
    assert programs(searcher) == 0
    batches = [SENTENCES[:1], [], *[SENTENCES[::-1]] * 20]
    first, none, *others = engine.translate_batches(batches, engine.decoding)
    assert programs(searcher) == 1 and none == []
    expected = [expected._replace(score=pytest.approx(expected.score, abs=1e-3))]
    assert [first[0], *(found[-1] for found in others)] == [expected] * 21


def test_auto_never_compiles_on_a_cpu_or_for_seeded_sampling(monkeypatch):
    seeded = DecodingConfig(top_k=2, seed=1)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    assert choose_xla("auto", DecodingConfig()) == "off"
    assert choose_xla("on", seeded) == "on"
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [kind])
    assert choose_xla("auto", seeded) == "off"
    assert choose_xla("auto", seeded.replace(seed=None)) == "auto"


@pytest.mark.slow
def test_what_xla_cannot_compile_still_translates_unless_it_was_asked_for(as_on_a_gpu, caplog):
    model, source_ids = model_with(InPython), pad(sentences(2, 0))
    decoding = DecodingConfig(beam_size=1, extra_length=2)
    with pytest.raises(tft.UserError, match="XLA could not run the search.*jit_compile=off"):
        hypotheses(Searcher(model, decoding, "on"), source_ids)
    searcher = Searcher(model, decoding, "auto")
    expected = hypotheses(searcher, source_ids)
    with caplog.at_level(logging.WARNING):
        assert all(hypotheses(searcher, source_ids) == expected for _ in range(40))
    assert caplog.text.count("goes on uncompiled") == 1


@pytest.mark.slow
def test_it_follows_the_weights_of_a_mirrored_model_in_mixed_precision():
    exact = random_engine(num_decoder_layers=1)
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        model = tft.Transformer(exact.config, dtype="mixed_bfloat16")
        engine = ModelEngine(model, exact.vocabulary, exact.decoding, jit_compile="on")
        before = engine.translate(SENTENCES, engine.decoding)
    model.set_weights(exact.model.get_weights())
    before, after, expected = (
        [best.score for [best] in found]
        for found in (before, *(one.translate(SENTENCES, one.decoding) for one in (engine, exact)))
    )
    assert after == pytest.approx(expected, rel=0.05) and after != expected
    assert before != pytest.approx(expected, rel=0.05)


@pytest.mark.slow
def test_half_precision_is_asked_for_and_loses_no_weights(tmp_path):
    exact = random_engine(num_decoder_layers=1)
    exact.save(tmp_path / "model")
    half = engines.load(tmp_path / "model", precision="float16", jit_compile="off")
    assert (half.model.compute_dtype, half.jit_compile) == ("float16", "off")
    half.save(tmp_path / "again")
    again = engines.load(tmp_path / "again", ensemble=[tmp_path / "model"], jit_compile="on")
    assert (again.model.models[0].compute_dtype, again.jit_compile) == ("float32", "on")
    np.testing.assert_equal(again.model.models[0].get_weights(), exact.model.get_weights())

    exact.model.decoder_layers[0].feed_forward.output_dense.bias.assign(np.full(32, 1e5))
    exact.save(tmp_path / "large")
    with pytest.raises(tft.UserError, match="overflows float16.*Use precision=bfloat16"):
        engines.load(tmp_path / "large", precision="float16")
    with pytest.raises(tft.UserError, match="jit_compile must be one of auto, off, on"):
        engines.load(tmp_path / "model", jit_compile="step")


@pytest.mark.slow
def test_other_beam_sizes_share_a_graph_and_nothing_evicts_the_default():
    engine = random_engine(num_decoder_layers=1)
    default, sentences = engine.decoding, SENTENCES[:2]
    searcher = engine.searcher(default)
    found = [
        engine.translate(sentences, default.replace(beam_size=n, n_best=n)) for n in range(1, 8)
    ]
    assert [len(beams[0]) for beams in found] == list(range(1, 8))
    graphs = searcher.graph, searcher.any_beam
    assert [graph.experimental_get_tracing_count() for graph in graphs] == [1, 1]
    for n in range(10, 20):
        engine.searcher(default.replace(extra_length=n))
    assert engine.searcher(default) is searcher

    engine.decoding = two = default.replace(beam_size=2, n_best=2)
    texts = [
        [[one.text for one in beam] for beam in its]
        for its in (found[1], engine.translate(sentences, two))
    ]
    assert texts[0] == texts[1]
