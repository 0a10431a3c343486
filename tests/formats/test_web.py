import dataclasses
import itertools
import json
import os
import re
import shutil
import textwrap

import pytest
from formats import browser
from formats.browser import typed
from server.serving import GatedEngine, german, serving, until

from tf_transformer import Corpus, Translator, UserError, engines, interop
from tf_transformer.engines import alignment
from tf_transformer.engines.web.page import about
from tf_transformer.text import sentences

pytestmark = [pytest.mark.slow, browser.needs_browser]

PARAGRAPH = "I missed the train. Mr. Smith is waiting for me. Where is the nearest station?"
LONG = " ".join(f"The old man has {count} books and reads them." for count in range(2, 400))
EMAIL = """Dear Tom,
thank you for the letter that you sent me last week, and for the
pictures of your new house. I hope that I can visit you in
Boston next summer.

- buy milk
- call the doctor

Mary Jackson
12 Park Street
London"""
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


@pytest.fixture
def served():
    with serving(engine := GatedEngine()) as server:
        server.engine = engine
        yield server


def call(page, function, *arguments):
    """A function of text.js."""
    script = """async ([name, rest]) => {
        const found = (await import("/text.js"))[name](...rest);
        return Array.from(found);
    }"""
    return page.evaluate(script, [function, list(arguments)])


def status(page):
    return page.locator("#status").text_content()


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
    assert "“1987” is not in the translation." in warnings(page)
    assert page.locator("mark").all_text_contents() == [bare]
    assert page.locator("#status").text_content() == "Please check the marked sentences."
    typed(page, "A dog runs.")
    assert not warnings(page) and page.locator("#status").text_content() == "Ready."


def test_what_is_not_a_plain_word_must_come_through_but_numbers_may_be_written_otherwise(page):
    lost = {
        ("1,500.5 at 5:30", "1.500,5 um 5.30"): [],
        ("12,000 and 2024", "12 000 و ٢٠٢٤"): [],
        ("See https://a.org/1, or a@b.org.", "a@b.org oder https://a.org/1."): [],
        ("€15, 20% and -5 in 10-13", "15 €, 20 % und −5 in 10 bis 13"): [],
        ("Tom's well-known U.S. team & I, e.g. 2.5kg", "2,5 kg"): [],
        ("-€5", "-5 €"): [],
        ("1.5, 0.05 and 10²", "15, 0,5 und 10"): ["1.5", "0.05", "10²"],
        ("7 of 7 in 1987", "7 von 19870"): ["7", "1987"],
        ("www.a.org/x or a@b.org", "www.a.org/xy oder ab.org"): ["www.a.org/x", "a@b.org"],
        ("€15, $3 and -5°", "-15, 3 Dollar und 5 Grad"): ["€", "15", "$", "-5", "°"],
        ("B12, 123-BLUE at amazon.com", "Aber12, 123-blau"): ["B12", "123-BLUE", "amazon.com"],
        ("{name} %s <b> #cats my_file 😀", "Name"): [
            "{name}",
            "%s",
            "<b>",
            "#cats",
            "my_file",
            "😀",
        ],
    }
    for pair, items in lost.items():
        assert [text[1:].partition("”")[0] for text in call(page, "missing", *pair)] == items


def test_the_model_loses_no_price_sign_code_or_emoji_unmarked(page):
    kept = {
        "The price is €15.": "€",
        "The house costs $3 million.": "$",
        "It is -5 degrees.": "-5",
        "You can find it at amazon.com.": "amazon.com",
        "Order B12 is ready.": "B12",
        "I love you 😀": "😀",
        "Hello {name}, welcome!": "{name}",
    }
    lines = typed(page, "\n".join(kept)).split("\n")
    lost = {line: item for line, item in zip(lines, kept.values(), strict=True) if item not in line}
    assert len(lost) > 4 and set(lost) <= set(page.locator("mark").all_text_contents())
    assert {f"“{item}” is not in the translation." for item in lost.values()} <= {*warnings(page)}


def test_it_names_what_the_model_left_out_at_pythons_threshold(tab, url, site):
    def check(source, threshold):
        tab.evaluate("threshold => { settings.threshold = threshold }", threshold)
        return translate([source], "translatePart")[0]

    tab.add_init_script("""const parse = JSON.parse;
        JSON.parse = (text) => (text = parse(text), window.settings ??= text.alignment, text);""")
    translate, engine = browser.module(tab, url), engines.load(site)
    dropped = check("Thanks. Please wait.", engine.alignment.threshold)
    assert dropped == {"text": "Danke.", "warnings": ["“Please wait.” seems to be left out."]}
    for source in (
        "It is raining; Mary never wrote back.",
        "He is in the U.S. Mary is not.",
        "Go!",
    ):
        [aligned] = alignment.align(engine, [(source, check(source, 0)["text"])])
        assert not check(source, 0.99 * aligned.coverage)["warnings"]
        [warning] = check(source, above := 1.01 * aligned.coverage)["warnings"]
        [(start, end)] = dataclasses.replace(aligned, threshold=above).uncovered()
        assert source[start:end] in warning


def test_sentences_are_split_as_in_python(page, python, site, real_data):
    parts = [
        "i wanted to come to your party, but i can't.",
        "my mother is sick.",
        "We had a party yesterday.",
        "20 people came.",
        "i am 30.",
        "mr. smith has dogs in his car, e.g. this one.",
        "are you ok?",
    ]
    alone = python.translate(parts, protect=False, split_sentences=False)
    assert typed(page, " ".join(parts)) == " ".join(alone)
    rules = json.loads((site / "splitting.json").read_text())
    pairs = itertools.islice(Corpus.load(f"{real_data}/tatoeba/test.tsv"), 200)
    line = (
        " ".join(source for source, _ in pairs) + " See https://a.org/b.Then?It now. 雨だ。行く。"
    )
    assert call(page, "sentences", line, rules) == sentences.split(line, "en")


def test_wrapped_lines_are_joined_but_not_lists_headings_or_addresses(page):
    def joined(text):
        return "\n".join(one["line"] for one in call(page, "unwrapped", text))

    prose = (
        "We met Mr. Smith and Dr. Jones at the station in Berlin on 3 May. They said that the "
        "well-known Hotel Adlon had 200 rooms, but that I could not stay there. So Anna Schmidt "
        "found another one near the river, and we all went there by taxi before it got dark."
    )
    for width, quote in itertools.product(range(50, 81, 3), ("", "> ")):
        wrapped = textwrap.fill(prose, width, initial_indent=quote, subsequent_indent=quote)
        text = joined(f"A heading\n{wrapped}\n\nBye")
        # A break that stays does no harm where a sentence ends.
        assert re.sub(r"(?<=May\.|ere\.)\n(> )?", " ", text) == f"A heading\n{quote}{prose}\n\nBye"
    for text in [
        "It was a robbery at a bank in\nthe city centre.",
        "I have sent you both files. Please let me know\nwhat you think",
        "These are the things that you will have to bring\nwhen you come:",
    ]:
        assert joined(text) == text.replace("\n", " ")
    for text in [
        "Please send the parcel with all of the documents to\nJohn Smith\n12 Main St.\nLondon",
        "buy some milk and a loaf of bread at the corner shop\ncall the dentist about friday\npay",
        "Bring these things with you when you come to see us:\na towel and a pair of shoes.",
        "1. Take the first turning on the left after the church\n2. Go straight on.",
        "Police arrest a man after a robbery in the city centre\nThe man was thirty years old.",
        "This is the first of the long sentences in this text.\nThis is the second of them.",
        "You can read more about all of these things online at\nhttps://example.org/more\n",
    ]:
        assert joined(text) == text


def test_both_pages_translate_an_e_mail_by_its_sentences(page, python, tab, served):
    whole = EMAIL.replace("the\n", "the ").replace("in\n", "in ").split("\n")
    lines = typed(page, EMAIL).split("\n")
    assert len(lines) == len(whole) and lines[1] == python.translate([whole[1]], protect=False)[0]
    assert lines[3:5] == [
        f"- {one}" for one in python.translate(["buy milk", "call the doctor"], protect=False)
    ]
    tab.goto(served.url)
    assert typed(tab, EMAIL).split("\n") == whole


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
    page.get_by_role("button", name="Undo").press("Enter")
    assert page.locator("textarea").input_value() == "A dog runs.\n<3 </>"
    assert page.locator("#clear").text_content() == "Clear"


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


def test_the_servers_page_asks_for_the_key_at_the_start_and_tells_a_wrong_one(tab):
    with serving(GatedEngine(), key="sesame") as server:
        tab.goto(server.url)
        tab.get_by_text("This server needs an access key.").wait_for()
        assert tab.evaluate("document.activeElement.id") == "key"
        for key, message in {"sesam": "This access key is wrong.", "sesame": "Ready."}.items():
            tab.get_by_label("Access key").fill(key)
            tab.keyboard.press("Enter")
            tab.get_by_text(message).wait_for()
        assert typed(tab, "A dog runs.") == "Ein Hund rennt."
        assert "Your text is sent to this server" in tab.locator("#privacy").text_content()
    assert not typed(tab, "Is anybody there?") and "cannot be reached" in status(tab)


def test_only_the_server_splits_a_line_and_only_the_doubtful_sentence_is_marked(tab, served):
    link = '<a href="https://a.org/?q=Go. Now">A dog</a> runs to {a. B}.'
    line = " ".join(["A dog runs."] * 25 + ["A dog runs, endless.", link] + ["A dog runs."] * 25)
    tab.goto(served.url)
    expected = served.translate(line)[1]
    assert len(line) > 500 and typed(tab, line) == expected["translatedText"]
    assert tab.locator("mark").all_text_contents() == ["Ein Hund rennt, endless."]
    assert [text.lower() for text in warnings(tab)] == expected["warnings"]


def test_the_servers_page_shows_each_line_at_once_and_drops_what_was_overtyped(tab, served):
    tab.goto(served.url)
    served.engine.close()
    tab.locator("textarea").fill(f"A dog runs.\n{LONG}")
    served.engine.step()
    tab.get_by_text("Ein Hund rennt.").wait_for()
    until(lambda: served.engine.is_waiting)
    tab.locator("textarea").fill("A dog.")
    until(lambda: any(item.client.has_left for item in served.service._long._waiting))
    served.engine.open()
    tab.get_by_text("Ready.").wait_for()
    assert tab.locator("output").text_content() == german("A dog.") and len(served.engine.seen) < 50


def test_the_text_outlives_a_reload_and_a_visit_to_the_models_card(tab, served):
    tab.goto(served.url)
    typed(tab, "A dog runs.")
    tab.reload()
    tab.get_by_text("Ein Hund rennt.").wait_for()
    tab.get_by_text("About the model").click()
    tab.get_by_text("Back to the translator").click()
    tab.get_by_text("Ein Hund rennt.").wait_for()
    assert tab.locator("textarea").input_value() == "A dog runs."


def test_a_server_that_hangs_gets_a_message_and_a_double_tap_only_tries_again(chromium, served):
    with chromium.browser.new_context(viewport=PHONE, has_touch=True, is_mobile=True) as phone:
        tab = phone.new_page()
        tab.clock.install()
        tab.goto(served.url)
        tab.get_by_text("Ready.").wait_for(timeout=120_000)
        served.engine.close()
        tab.locator("textarea").fill("A dog runs.")
        until(lambda: served.engine.is_waiting)
        tab.clock.fast_forward(16_000)
        assert "No translation has come" in status(tab)
        box, clear = (tab.locator(name).bounding_box() for name in ("#retry", "#clear"))
        for _ in range(2):
            tab.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        assert status(tab) == "Translating…"
        assert tab.locator("#clear").bounding_box() == pytest.approx(clear, abs=1)
        served.engine.open()
        tab.get_by_text("Ein Hund rennt.").wait_for(timeout=120_000)


def test_a_download_that_hangs_gets_a_message_and_trying_again_keeps_the_text(chromium, url):
    with chromium.browser.new_context() as context:
        tab, held = context.new_page(), []
        context.set_default_timeout(120_000)
        context.route("**/vocabulary.model", lambda route: held.append(route), times=1)
        tab.clock.install()
        tab.goto(url)
        tab.locator("textarea").fill("A dog runs.")
        tab.wait_for_function("() => document.querySelector('progress').value == 1")
        tab.clock.fast_forward(16_000)
        assert held and "seems to be stuck" in status(tab)
        tab.get_by_role("button", name="Try again").click()
        tab.get_by_text("Ein Hund läuft.").wait_for()


@pytest.mark.release
@pytest.mark.skipif(not browser.FIREFOX, reason="there is no Firefox")
def test_the_page_translates_and_warns_in_firefox(site, python, tmp_path):
    text = f"{PARAGRAPH} I was born in 1987."
    translation, warning, *_ = browser.typed_in_firefox(site, text, tmp_path)
    assert [translation] == python.translate([text], protect=False) and "“1987”" in warning


def test_the_module_equals_python(translate, python, real_data):
    pairs = itertools.islice(Corpus.load(f"{real_data}/tatoeba/test.tsv"), 0, 200, 8)
    sources = [source for source, _ in pairs]
    bare = python.translate(sources, split_sentences=False, protect=False)
    assert translate(sources, splitSentences=False) == bare


def test_the_module_cleans_text_and_loses_no_part_of_it(translate, python):
    untidy = "\ufeff The  cafe\u0301\tis open.\r\n\r\nA dog runs."
    long = " and ".join(["the old man reads a book in the garden"] * 8) + "."
    lines, whole, halved = translate([untidy, long, "Tom sleeps " * 64 + "dog " * 128])
    assert lines.split("\n") == python.translate(["The café is open.", "", "A dog runs."])
    assert [whole] == python.translate([long], protect=False)
    assert "Tom" in halved and "Hund" in halved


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
