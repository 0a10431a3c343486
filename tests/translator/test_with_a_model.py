import functools
import gc
import json
import re
import weakref
from operator import itemgetter
from pathlib import Path

import pytest
from translator.fake_engine import vocabulary

import tf_transformer as tft

# Model-written. `right` is a pattern that only right translations match. Under a model's name is
# what happens if it writes none: a warning that quotes these words, a fluent mistranslation that
# `keeps` these spans, or one that is "beyond it" altogether.
CASES = list(map(json.loads, Path(__file__).with_name("sentences.jsonl").read_bytes().splitlines()))
TERMS = {"workspace": "Arbeitsbereich", "sign in": "anmelden", "save": "sichern", "new": "neu"}
TERMS |= {"driver": "Treiber", "status": "Zustand", "window": "Fenster", "share": "Freigabe"}


@functools.cache
def translations(model):
    translator, found = tft.Translator.load(model, "de"), {}
    for has_terms in (False, True):
        sources = [case["source"] for case in CASES if (case["kind"] == "terms") == has_terms]
        best = translator.hypotheses(sources, keep_layout=True, glossary=TERMS if has_terms else {})
        found |= {source: one for source, [one] in zip(sources, best, strict=True)}
    return found


def check(best, right, warns=None, keeps=None):
    if warns:
        assert warns in " ".join(best.warnings), best
    elif keeps:
        assert all(best.text.count(one) == keeps.count(one) for one in keeps), best
    else:
        assert re.fullmatch(right, best.text) and not best.warnings, (best.text, best.warnings)


def cases(model):
    within_reach = [case for case in CASES if case.get(model) != "beyond it"]
    return pytest.mark.parametrize("case", within_reach, ids=itemgetter("source"))


@pytest.mark.slow
@cases("shipped")
def test_the_shipped_model_is_right_or_warns_or_keeps_the_spans(real_model, case):
    check(translations(real_model)[case["source"]], case["right"], **case.get("shipped", {}))


@pytest.mark.published
@cases("t5")
def test_t5_is_right_or_warns_or_keeps_the_spans(case):
    check(translations("google-t5/t5-small")[case["source"]], case["right"], **case.get("t5", {}))


@pytest.mark.published
@pytest.mark.parametrize(
    "source", ["Install Windows 11 now.", "She shares a room.", "Read the news."]
)
def test_a_word_that_resembles_a_term_keeps_its_right_translation(source):
    [right] = (case["right"] for case in CASES if case["source"] == source)
    assert re.fullmatch(right, translations("google-t5/t5-small")[source].text)


def test_graphs_of_options_that_are_no_longer_used_are_let_go():
    config = tft.TransformerConfig.tiny(vocab_size=len(vocabulary()), d_model=16)
    engine = tft.Translator(tft.Transformer(config), vocabulary()).engine
    graphs = [
        weakref.ref(engine.searcher(engine.decoding.replace(extra_length=n + 1))) for n in range(6)
    ]
    gc.collect()
    assert [graph() is not None for graph in graphs] == [False] * 3 + [True] * 3


@pytest.mark.slow
def test_an_untrained_model_keeps_the_promise_before_and_after_saving(tmp_path):
    import keras

    keras.utils.set_random_seed(0)
    shape = {"num_encoder_layers": 1, "num_decoder_layers": 1, "d_model": 16, "max_length": 24}
    model = tft.Transformer(tft.TransformerConfig.tiny(vocab_size=len(vocabulary()), **shape))
    lines = ["A dog runs. See https://example.com/a 😀 now.", "", "the cat " * 30]
    translator = tft.Translator(model, vocabulary(), "en", "de")
    results = translator.translate(lines, beam_size=1)
    assert len("\n".join(results).splitlines()) == 3
    assert "https://example.com/a" in results[0]
    assert "😀" in results[0]
    assert results[1] == ""

    translator.save(tmp_path / "model")
    loaded = tft.Translator.load(tmp_path / "model")
    assert loaded.engine.languages == ("en", "de")
    assert loaded.translate(lines, beam_size=1) == results
