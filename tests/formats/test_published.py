"""The published T5 checkpoints, which `make test-published` downloads."""

import itertools
import sys

import pytest
import tensorflow as tf
from commands import python, tool
from formats import browser
from formats import t5_checks as checks
from formats.checkpoints import needs_peers

from tf_transformer import Corpus, Translator, UserError, interop
from tf_transformer.evaluation.scores import bleu

pytestmark = [pytest.mark.published, needs_peers]

SMALL, BASE, FLAN = "google-t5/t5-small", "google-t5/t5-base", "google/flan-t5-small"


@pytest.fixture(scope="module")
def news(real_data):
    stem = real_data / "wmt14-sample" / "newstest2014"
    return list(Corpus.load(f"{stem}.en,{stem}.de"))


@pytest.mark.parametrize("name", [SMALL, FLAN, BASE])
def test_it_equals_transformers(news, tmp_path, name):
    pairs = news[::30][:100]
    checks.run_peer(tmp_path, name, probes=pairs)
    engine, expected = Translator.load(name, "de").engine, checks.recorded(tmp_path, "published")
    checks.assert_equal_ids(engine.vocabulary, pairs, expected)
    error = checks.largest_logit_error(engine.model, tmp_path, "published")
    order = sorted(range(100), key=lambda n: len(pairs[n][0]))
    batches = ([pairs[n][0] for n in order[start : start + 25]] for start in range(0, 100, 25))
    ours = itertools.chain.from_iterable(checks.greedy(engine, batch) for batch in batches)
    theirs = checks.their_greedy(expected[n] for n in order)
    same = sum(one == other for one, other in zip(ours, theirs, strict=True))
    print(f"{name}: logits within {error:.1g}, and {same} of 100 greedy translations are the same")
    assert error < 1e-3 and same >= 99


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in other units elsewhere")
def test_importing_t5_base_holds_no_third_copy_of_its_weights(tmp_path):
    code = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = tool("import_model", f"--from={BASE}", "--target_lang=de", f"--output={tmp_path}/m")
    peak = int(python(code, *command).stdout.split()[-1]) * 1024
    print(f"Importing {BASE} peaks at {peak / 1e9:.2f} GB")
    assert peak < 3e9


def test_the_saved_model_takes_plain_english(news, tmp_path):
    sources = [source for source, _ in news[:20]]
    path = interop.export(SMALL, "saved_model", tmp_path, target_lang="de").path
    served = tf.saved_model.load(str(path)).signatures["serving_default"](text=tf.constant(sources))
    expected = Translator.load(SMALL, "de").translate(sources, split_sentences=False, protect=False)
    assert [text.decode() for text in served["translation"].numpy()] == expected


def test_int8_exports_lose_at_most_half_a_bleu(news, tmp_path):
    sources, references = zip(*news[::6][:500], strict=True)

    def score(model):
        found = Translator.load(model, "de").translate(sources, split_sentences=False)
        return bleu(found, references)

    scores = {"model": score(SMALL)}
    for format in ("tflite", "web", "ctranslate2"):
        report = interop.export(SMALL, format, tmp_path / format, "int8", target_lang="de")
        scores[format] = score(report.path)
    print(scores)
    assert scores["model"] > 25 and min(scores.values()) >= scores["model"] - 0.5


@browser.needs_browser
def test_the_page_translates_the_news_in_int8(tmp_path):
    text = "The city council approved a plan on Tuesday to rebuild the flooded bridge."
    site = interop.export(SMALL, "web", tmp_path / "site", "int8", target_lang="de").path
    with browser.opened(site) as (page, _):
        print(found := browser.typed(page, text))
    assert found.startswith("Der Stadtrat") and "Dienstag" in found and "Brücke" in found
    assert "t5-small" in (site / "README.md").read_text("utf-8").lower()


def test_flan_overflows_float16(tmp_path):
    with pytest.raises(UserError, match="overflows float16: the output of its layer"):
        interop.export(FLAN, "ctranslate2", tmp_path / "export", "float16", target_lang="de")
