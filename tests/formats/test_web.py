import dataclasses
import itertools
import os
import shutil

import pytest
from formats import browser
from formats.browser import typed
from formats.random_models import SENTENCES
from server.serving import GatedEngine, german, serving

from tf_transformer import Corpus, Translator, UserError, interop
from tf_transformer.engines.web.page import about

pytestmark = [pytest.mark.slow, browser.needs_browser]

PARAGRAPH = "I missed the train. Mr. Smith is waiting for me. Where is the nearest station?"
LONG = " ".join(f"The old man has {count} books and reads them." for count in range(2, 400))
PHONE = {"width": 360, "height": 640}


@pytest.fixture(scope="module")
def site(exported):
    return exported("real", "web").path


@pytest.fixture(scope="module")
def python(source):
    return Translator.from_engine(source("real"))


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as context:
        yield context


@pytest.fixture(scope="module")
def url(site):
    with browser.hosted(site) as host:
        yield host.url


@pytest.fixture
def tab(chromium):
    with chromium.new_page() as tab:
        yield tab


@pytest.fixture(scope="module")
def page(chromium, url):
    """The export's page, loaded once."""
    page = chromium.new_page()
    page.goto(url)
    page.get_by_text("Ready.").wait_for()
    return page


@pytest.fixture(scope="module")
def translate(chromium, url):
    return browser.module(chromium.new_page(), url)


def warnings(page):
    return page.locator("#warnings li").all_text_contents()


def is_in_view(page, selector):
    box = page.locator(selector).bounding_box()
    return 0 <= box["y"] <= page.viewport_size["height"] - box["height"]


def test_the_page_translates_what_is_typed_and_sends_it_nowhere(chromium, tab, url, python):
    requests = []
    chromium.on("request", lambda request: requests.append(request.url))
    tab.goto(url)
    tab.get_by_text("Ready.").wait_for()
    loaded = len(requests)
    tab.locator("textarea").press_sequentially(PARAGRAPH)
    tab.get_by_text("Ready.").wait_for()
    assert [tab.locator("output").text_content()] == python.translate([PARAGRAPH], protect=False)
    assert tab.locator("label").all_text_contents() == ["English", "German"]
    assert len(tab.workers) == 1 and len(requests) == loaded > 5
    assert all(request.startswith(url) for request in requests)


def test_it_warns_of_what_did_not_come_through_and_copies_lines_without_words(page, python):
    born, wordless = "I was born in 1987.", "12:30 +49 (0) 89\n\nhttps://example.org/?a=1\n🙂\n"
    [bare] = python.translate([born], protect=False)
    assert "1987" not in bare and typed(page, f"{born}\n{wordless}") == f"{bare}\n{wordless}"
    assert warnings(page) == ["“1987” is not in the translation."]
    assert page.locator("mark").all_text_contents() == [bare]
    assert page.locator("#status").text_content() == "Please check the marked sentences."
    typed(page, "A dog runs.")
    assert not warnings(page) and page.locator("#status").text_content() == "Ready."


def test_numbers_may_be_written_the_targets_way_but_not_changed(page):
    lost = {
        ("1,500.5 at 5:30", "1.500,5 um 5.30"): [],
        ("12,000 and 2024", "12 000 و ٢٠٢٤"): [],
        ("See https://a.org/1, or a@b.org.", "a@b.org oder https://a.org/1."): [],
        ("1.5, 0.05 and 10²", "15, 0,5 und 10"): ["1.5", "0.05", "10²"],
        ("7 of 7 in 1987", "7 von 19870"): ["7", "1987"],
        ("www.a.org/x or a@b.org", "www.a.org/xy oder ab.org"): ["www.a.org/x", "a@b.org"],
    }
    check = "async pair => (await import('/text.js')).missing(...pair)"
    for pair, items in lost.items():
        assert [text[1:].partition("”")[0] for text in page.evaluate(check, list(pair))] == items


def test_sentences_in_small_letters_are_split_but_not_at_abbreviations(page, python):
    sentences = [
        "it is raining.",
        "i am 30.",
        "mr. smith has dogs etc. in his car, e.g. this one.",
        "are you ok?",
    ]
    alone = python.translate(sentences, protect=False, split_sentences=False)
    assert typed(page, " ".join(sentences)) == " ".join(alone)
    assert "Each line is translated on its own" in page.locator("#hint").text_content()


def test_a_long_text_appears_bit_by_bit_and_new_input_drops_it(page):
    [worker] = page.workers
    page.locator("textarea").fill(LONG)
    page.wait_for_function("() => document.querySelector('progress').value > 0")
    assert page.locator("output[aria-busy=true]").text_content().startswith("Der alte Mann")
    assert page.locator("progress").is_visible() and page.locator("#copy").is_disabled()
    page.evaluate("""() => {
        const [source, output] = ["textarea", "output"].map((name) => document.querySelector(name));
        source.value = "The cat sleeps.";
        source.dispatchEvent(new Event("input"));
        window.seen = [output.textContent];
        const observer = new MutationObserver(() => seen.push(output.textContent));
        observer.observe(output, {childList: true});
    }""")
    page.get_by_text("Ready.").wait_for()
    assert set(page.evaluate("seen")) == {"", "Die Katze schläft."}
    # The worker remembers each sentence that it translates.
    assert worker.evaluate("remembered.size") < LONG.count(".") / 2


def test_it_says_when_a_text_or_a_sentence_is_cut(page):
    assert typed(page, "A dog runs." + " " * 100_000 + "Hi.") == "Ein Hund läuft."
    assert "first 100,000 characters" in page.locator("#cut:visible").text_content()
    typed(page, "Tom" + " " * 5000 + "sleeps.")
    assert "A very long sentence was translated in parts." in warnings(page)
    assert page.locator("#cut").is_hidden()


def test_the_keyboard_reaches_the_result_and_both_buttons(page):
    page.bring_to_front()
    typed(page, "A dog runs.\n<3 </>")
    focused = []
    for _ in range(3):
        page.keyboard.press("Tab")
        focused.append(page.evaluate("document.activeElement.id"))
    assert focused == ["clear", "translation", "copy"]
    page.keyboard.press("Enter")
    page.get_by_text("Copied.").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == "Ein Hund läuft.\n<3 </>"
    page.locator("#clear").press("Enter")
    assert page.locator("textarea").input_value() == page.locator("output").text_content() == ""


def test_on_a_phone_nothing_is_too_wide_and_the_status_stays_in_view(page):
    page.set_viewport_size(PHONE)
    typed(page, "I was born in 1987.\n" + "1234567890" * 200)
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    assert page.evaluate("scrollY") > 100 and is_in_view(page, "#status")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_the_loading_bar_counts_the_runtime(tab, site, url):
    model = (site / "model.tflite").stat().st_size
    share = model / (model + (site / "vendor/wasm/litert_wasm_internal.wasm").stat().st_size)
    held = []
    tab.route("**/*.wasm", lambda route: held.append(route))
    tab.goto(url)
    tab.wait_for_function("share => document.querySelector('progress').value >= share", arg=share)
    assert tab.locator("progress").evaluate("bar => bar.value") == pytest.approx(share)
    held[0].abort()
    tab.get_by_text("The translator could not be loaded.").wait_for()


def test_the_page_says_what_it_could_not_load(tab, site, tmp_path):
    (shutil.copytree(site, tmp_path / "site", copy_function=os.symlink) / "model.tflite").unlink()
    with browser.hosted(tmp_path / "site") as host:
        tab.goto(host.url)
        tab.get_by_text("The translator could not be loaded.").wait_for()
    assert "model.tflite could not be fetched (404)" in tab.locator("#status").text_content()
    assert tab.get_by_role("button", name="Try again").is_visible()


def test_the_models_card_is_a_page_in_which_its_html_stays_text(page, tab, url):
    tab.goto(f"{url}/{page.get_by_text('About the model').get_attribute('href')}")
    assert tab.locator("h1").text_content() == "tatoeba-en-de" and tab.locator("td").count()
    card = b"---\nlicense: mit\n---\n<script>x()</script> [a](javascript:x()) ![b](http://c/d)"
    tab.set_content(about(dataclasses.replace(GatedEngine().description, card=card)))
    assert tab.locator("article").inner_text().startswith("<script>x()</script> [a]")
    assert not tab.locator("script, img, [href^=javascript]").count()


def test_the_server_shows_the_same_page_and_translates_for_it(tab):
    with serving(engine := GatedEngine(), key="sesame", protect=False) as server:
        tab.goto(server.url)
        tab.get_by_text("Your text is sent to this server").wait_for()
        assert not typed(tab, "A dog runs in 1987.\nIt is endless.")
        assert "needs the right access key" in tab.locator("#status").text_content()
        tab.get_by_label("Access key").fill("sesame")
        tab.keyboard.press("Enter")
        tab.get_by_text("Please check").wait_for()
        assert tab.locator("output").text_content() == "Ein Hund rennt in 1978.\nIt is endless."
        number, unfinished = warnings(tab)
        assert "“1987”" in number and "unfinished" in unfinished

        engine.close()
        tab.locator("textarea").fill(f"A dog runs. {LONG}")
        engine.step()
        tab.get_by_text("Ein Hund rennt.").wait_for()
        tab.locator("textarea").fill("A dog.")
        engine.open()
        tab.get_by_text("Ready.").wait_for()
        assert tab.locator("output").text_content() == german("A dog.") and len(engine.seen) < 50
    assert not typed(tab, "Is anybody there?")
    assert "The server cannot be reached." in tab.locator("#status").text_content()


@pytest.mark.release
@pytest.mark.skipif(not browser.FIREFOX, reason="there is no Firefox")
def test_the_page_translates_and_warns_in_firefox(site, python, tmp_path):
    text = f"{PARAGRAPH} I was born in 1987."
    translation, warning = browser.typed_in_firefox(site, text, tmp_path)
    assert [translation] == python.translate([text], protect=False) and "“1987”" in warning


def test_the_module_equals_python(translate, python, real_data):
    pairs = itertools.islice(Corpus.load(f"{real_data}/tatoeba/test.tsv"), 0, 200, 8)
    sources = [source for source, _ in pairs]
    for beam in (1, 4):
        bare = python.translate(sources, beam_size=beam, split_sentences=False, protect=False)
        assert translate(sources, beamSize=beam, splitSentences=False) == bare


def test_the_module_cleans_text_and_loses_no_part_of_it(translate, python):
    untidy = "\ufeff The  cafe\u0301\tis open.\r\n\r\nA dog runs."
    long = " and ".join(["the old man reads a book in the garden"] * 8) + "."
    lines, whole, halved = translate([untidy, long, "Tom sleeps " * 64 + "dog " * 128])
    with pytest.raises(Exception, match="room for a beamSize of 1 to 4, not 5"):
        translate(["Hi."], beamSize=5)
    assert lines.split("\n") == python.translate(["The café is open.", "", "A dog runs."])
    assert [whole] == python.translate([long], protect=False)
    assert "Tom" in halved and "Hund" in halved


def test_the_module_blocks_repeats_and_stops_at_the_cap_as_python_does(tab, source, exported):
    bare = Translator.from_engine(source("relative")).translate(SENTENCES, protect=False)
    with browser.hosted(exported("relative", "web").path) as host:
        assert browser.module(tab, host.url)(SENTENCES) == bare


@pytest.mark.release
@pytest.mark.parametrize("has_jspi", [False, True])
def test_it_translates_under_webgpu(chromium, url, python, has_jspi):
    with browser.launched(chromium.browser.browser_type, *browser.SOFTWARE_GPU) as with_gpu:
        tab = with_gpu.new_page()
        if not has_jspi:
            tab.add_init_script("delete WebAssembly.Suspending; delete WebAssembly.promising")
        found = browser.module(tab, url, "webgpu")(["Hi."])
    assert found == python.translate(["Hi."], protect=False)


def test_without_npm_the_cure_is_named(source, tmp_path, monkeypatch):
    monkeypatch.setenv("TF_TRANSFORMER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="Install Node.js"):
        interop.export(source("relative"), "web", tmp_path / "site")
    assert not (tmp_path / "site").exists()
