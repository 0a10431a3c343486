"""TFLite exports that a release wrote. Never regenerate them."""

import pytest
from commands import ROOT

from tf_transformer import engines

SENTENCES = ["The dog sees a cat.", "é" * 15]
# What that release gave: texts, their scores, and the scores of the sentences as each other's.
RESULTS = {
    "tflite-dynamic": (["mmmmff", "ieie"], [-10.969, -5.743], [-200.327, -79.320]),
    "tflite-fixed": (["\ufffd" * 3 + "T" * 15, "T" * 37], [-25.237, -34.614], [-200.223, -79.295]),
}


@pytest.mark.parametrize("name", RESULTS)
def test_it_translates_and_scores_as_it_did(name):
    texts, scores, of_pairs = RESULTS[name]
    engine = engines.load(ROOT / "tests/stored" / name)
    found = [best for [best] in engine.translate(SENTENCES, engine.decoding)]
    assert [one.text for one in found] == texts
    assert [one.score for one in found] == pytest.approx(scores, abs=0.05)
    assert engine.score(SENTENCES, SENTENCES[::-1]) == pytest.approx(of_pairs, abs=0.05)
    assert engine.attention(SENTENCES, SENTENCES) is None
