import gc
import json
import re
import weakref
from pathlib import Path

import pytest
from translator.fake_engine import vocabulary

import tf_transformer as tft

# Model-written. `right` is a pattern for the whole translation.
CASES = list(map(json.loads, Path(__file__).with_name("sentences.jsonl").read_bytes().splitlines()))


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(None, id="shipped", marks=pytest.mark.slow),
        pytest.param("google-t5/t5-small", id="t5", marks=pytest.mark.published),
    ],
)
def translated(request, real_model):
    translator = tft.Translator.load(request.param or real_model, "de")
    sources = [case["source"] for case in CASES]
    found = translator.hypotheses(sources, keep_layout=True)
    return {source: best for source, [best] in zip(sources, found, strict=True)}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["source"])
def test_what_models_get_wrong_on_their_own_comes_out_right(translated, case):
    best = translated[case["source"]]
    assert re.fullmatch(case["right"], best.text), best.text
    assert best.warnings == []


def test_graphs_of_options_that_are_no_longer_used_are_let_go():
    config = tft.TransformerConfig.tiny(vocab_size=len(vocabulary()), d_model=16)
    engine = tft.Translator(tft.Transformer(config), vocabulary()).engine
    graphs = [
        weakref.ref(engine.searcher(engine.decoding.replace(beam_size=n + 1))) for n in range(9)
    ]
    gc.collect()
    assert [graph() is not None for graph in graphs] == [False] * 5 + [True] * 4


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
