import itertools
import shutil

import pytest
from formats import browser
from formats.random_models import SENTENCES

from tf_transformer import Corpus, Translator, UserError, interop

pytestmark = [pytest.mark.slow, browser.needs_browser]

PARAGRAPH = "I missed the train. Mr. Smith is waiting for me. Where is the nearest station?"


@pytest.fixture(scope="module")
def site(exported):
    return exported("real", "web").path


@pytest.fixture(scope="module")
def python(source):
    return Translator.from_engine(source("real"))


def test_the_page_translates_what_is_typed_and_sends_it_nowhere(site, python):
    with browser.opened(site) as (page, requests):
        page.get_by_text("Ready.").wait_for()
        loaded = len(requests)
        assert [browser.typed(page, PARAGRAPH)] == python.translate([PARAGRAPH], protect=False)
        assert page.locator("label").all_text_contents() == ["English", "German"]
        assert len(page.workers) == 1 and len(requests) == loaded > 5
        assert all(request.url.startswith(page.url) for request in requests)


def test_the_page_says_what_it_could_not_load(site, tmp_path):
    (shutil.copytree(site, tmp_path / "site") / "model.tflite").unlink()
    with browser.opened(tmp_path / "site") as (page, _):
        page.get_by_text("That failed").wait_for()
        assert "model.tflite could not be fetched (404)" in page.locator("#status").text_content()


def test_the_module_equals_python(site, python, real_data):
    pairs = itertools.islice(Corpus.load(f"{real_data}/tatoeba/test.tsv"), 200)
    sources = [source for source, _ in pairs]
    with browser.module(site) as translate:
        for beam in (1, 4):
            bare = python.translate(sources, beam_size=beam, split_sentences=False, protect=False)
            assert translate(sources, beamSize=beam, splitSentences=False) == bare


def test_the_module_cleans_text_and_loses_no_part_of_it(site, python):
    untidy = "\ufeff The  cafe\u0301\tis open.\r\n\r\nA dog runs."
    long = " and ".join(["the old man reads a book in the garden"] * 8) + "."
    with browser.module(site) as translate:
        lines, whole, halved = translate([untidy, long, "Tom sleeps " * 150 + "dog " * 150])
        with pytest.raises(Exception, match="room for a beamSize of 1 to 4, not 5"):
            translate(["Hi."], beamSize=5)
    assert lines.split("\n") == python.translate(["The café is open.", "", "A dog runs."])
    assert (
        [whole] == python.translate([long], protect=False) and "Tom" in halved and "Hund" in halved
    )


def test_the_module_blocks_repeats_and_stops_at_the_cap_as_python_does(source, exported):
    bare = Translator.from_engine(source("pre_norm")).translate(SENTENCES, protect=False)
    with browser.module(exported("pre_norm", "web").path) as translate:
        assert translate(SENTENCES) == bare


def test_it_translates_under_webgpu(site, python):
    with browser.module(site, "webgpu") as translate:
        assert translate(["A dog runs."]) == python.translate(["A dog runs."])


def test_without_npm_the_cure_is_named(source, tmp_path, monkeypatch):
    monkeypatch.setenv("TF_TRANSFORMER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="Install Node.js"):
        interop.export(source("pre_norm"), "web", tmp_path / "site")
    assert not (tmp_path / "site").exists()
