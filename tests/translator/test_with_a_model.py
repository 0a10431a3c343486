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

# Model-written. `right` is a pattern for the whole translation. Where the shipped model cannot
# get that, `shipped` is a pattern that only checks the span, or says what happens instead.
CASES = list(map(json.loads, Path(__file__).with_name("sentences.jsonl").read_bytes().splitlines()))
TERMS = {
    "workspace": "Arbeitsbereich",
    "sign in": "anmelden",
    "save": "sichern",
    "driver": "Treiber",
}


@functools.cache
def translations(model):
    sources = [case["source"] for case in CASES]
    found = tft.Translator.load(model, "de").hypotheses(sources, keep_layout=True, glossary=TERMS)
    return {source: best for source, [best] in zip(sources, found, strict=True)}


def check(best, right):
    assert right == "warns" or re.fullmatch(right, best.text), best.text
    assert bool(best.warnings) == (right == "warns"), best


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [one for one in CASES if one.get("shipped") != "beyond it"], ids=itemgetter("source")
)
def test_what_the_shipped_model_gets_wrong_comes_out_right_or_warns(real_model, case):
    check(translations(real_model)[case["source"]], case.get("shipped", case["right"]))


@pytest.mark.published
@pytest.mark.parametrize("case", CASES, ids=itemgetter("source"))
def test_t5_comes_out_right(case):
    check(translations("google-t5/t5-small")[case["source"]], case["right"])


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
