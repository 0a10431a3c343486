import base64
import copy
import urllib.error
import urllib.parse

import pytest
from libretranslatepy import LibreTranslateAPI
from server.serving import PREDICT, german, serving
from translator.fake_engine import FakeEngine

from tf_transformer import Translator
from tf_transformer.text.prefixes import Prefixes

TEXTS = ["A dog runs. Hello {name}!", "", "It is endless.", "The café is open."]
ENGLISH = "The train is not leaving tonight because of the snow. "
FRENCH = "Le train ne part pas ce soir à cause de la neige."
LINK = "https://www.example.fr/politique/le-gouvernement-annonce-une-nouvelle-loi-sur-les-retraites"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture(scope="module")
def server():
    with serving(FakeEngine(german)) as server:
        yield server


@pytest.fixture(scope="module")
def python():
    return Translator.from_engine(FakeEngine(german))


def test_rows_and_columns_hold_what_translator_gives(server, python):
    best = [found[0] for found in python.hypotheses(TEXTS)]
    assert best[0].text == "Ein Hund rennt. Hello {name}!" and best[2].warnings
    names = ["translation", "score", "truncated", "warnings"]
    rows = [dict(zip(names, [*one, one.warnings], strict=True)) for one in best]
    encoded = [{"b64": base64.b64encode(text.encode()).decode()} for text in TEXTS]
    for instances in (TEXTS, encoded, [{"text": text} for text in TEXTS]):
        assert server.ask(PREDICT, {"instances": instances}) == (200, {"predictions": rows})
    columns = {"outputs": {name: [row[name] for row in rows] for name in names}}
    for inputs in (TEXTS, {"text": encoded}, {"text": TEXTS, "id": 7}):
        body = {"signature_name": "paragraphs", "inputs": inputs}
        assert server.ask("/v1/models/translator/versions/1:predict", body) == (200, columns)
    assert server.ask(PREDICT, {"instances": []}) == (200, {"predictions": []})


def test_the_other_signatures_have_the_saved_models_shapes(server, python):
    def outputs(signature, **inputs):
        return server.ask(PREDICT, {"signature_name": signature, "inputs": inputs})[1]["outputs"]

    lines = outputs("paragraphs", text=["A dog\nruns"])
    assert (lines["translation"], lines["score"]) == (["Ein Hund\nrennt"], [-2])
    whole = outputs("serving_default", text=["A\ndog\r\n \r\nruns\n\n"])
    assert (whole["translation"], whole["score"]) == (["Ein Hund rennt"], [-2])
    listed = outputs("n_best", text=["Hi", ""])
    assert listed["translation"] == [["Hi", "Hi*", "Hi**", "Hi***"], [""] * 4]
    assert listed["count"] == [4, 1] and listed["score"][1] == [0, -1e9, -1e9, -1e9]
    found = outputs("search", text=["Hi", "Go", "So"], beam_size=[2, 99, 2], n_best=[5, 99, 0])
    assert found["count"] == [2, 8, 1] and found["translation"][0] == ["Hi", "Hi*", *[""] * 6]
    scored = outputs("score", source=["A dog.", "", "a " * 999], target=["Ein Hund.", "a", "a"])
    assert scored["log_probability"] == [*python.score(["A dog."], ["Ein Hund."]), None, None]
    assert scored["truncated"] == [False, False, True]


def test_the_models_status_and_what_is_not_there(server):
    healthy = {"error_code": "OK", "error_message": ""}
    status = {"model_version_status": [{"version": "1", "state": "AVAILABLE", "status": healthy}]}
    assert server.ask("/v1/models/translator") == (200, status)
    assert server.ask("/health") == (200, {"status": "ok"})
    for path in ("/v1/models/other:predict", "/v1/models/translator/versions/2:predict"):
        status, body = server.ask(path, {"instances": ["Hi"]})
        assert status == 404 and "/v1/models/translator" in body["error"]


def test_libretranslatepy_gets_what_translator_gives(server, python):
    client = LibreTranslateAPI(server.url)
    assert [client.translate(text, "en", "de") for text in TEXTS] == python.translate(TEXTS)
    assert client.languages() == [
        {"code": "en", "name": "English", "targets": ["de"]},
        {"code": "de", "name": "German", "targets": []},
    ]


def test_a_list_gives_lists_and_lines_stay_lines(server, python):
    [[endless]] = python.hypotheses(["It is endless."])
    texts = ["A dog.\r\n\r\nIt is endless.\n", "It is endless."]
    assert server.translate(texts, api_key="")[1] == {
        "translatedText": ["Ein Hund.\r\n\r\nIt is endless.\n", "It is endless."],
        "warnings": [[f"line 3: {warning}" for warning in endless.warnings], endless.warnings],
    }
    assert server.translate("Hi", alternatives=2)[1] == {
        "translatedText": "Hi",
        "alternatives": ["Hi*", "Hi**"],
        "warnings": [],
    }


def test_discourse_is_told_a_posts_language_and_then_gets_its_translation(server):
    def detected(text):
        form = urllib.parse.urlencode({"q": text, "api_key": ""})
        status, [found] = server.ask("/detect", form, FORM)
        assert status == 200 and 0 <= found["confidence"] <= 100
        return found["language"]

    posts = {
        ENGLISH: "en",
        "Wo ist der Bahnhof, bitte?": "de",
        FRENCH: "fr",
        LINK: "en",
        "🙂": "en",
    }
    assert {text: detected(text) for text in posts} == posts
    assert server.translate("<p>A dog</p>", source=detected(ENGLISH), format="html")[0] == 200
    [found] = LibreTranslateAPI(server.url).detect(FRENCH)
    assert found["language"] == "fr" and found["confidence"] > 50


def test_auto_refuses_only_what_is_clearly_another_language(server):
    spanish = "No tome este medicamento si está embarazada."
    marked_up = f'<p class="this is the text of the post that was written">{FRENCH}</p>'
    for q, format in [(FRENCH, "text"), (["Hi", spanish], "text"), (marked_up, "html")]:
        status, body = server.translate(q, source="auto", format=format)
        assert status == 400 and "reads English" in body["error"] and "source=en" in body["error"]
    assert server.translate(FRENCH, source="en")[0] == 200
    for q in (LINK, "Merci", f'<a title="x" href="{LINK}">Hi</a>'):
        found = server.translate(q, source="auto")[1]["detectedLanguage"]
        assert found == {"language": "en", "confidence": 0}
    mostly = server.translate([ENGLISH * 2, FRENCH], source="auto")[1]["detectedLanguage"]
    assert [one["language"] for one in mostly] == ["en", "fr"] and mostly[0]["confidence"] > 50


def test_only_the_allowed_origins_may_call_from_a_browser(server):
    def allowed(server, origin):
        preflight = {"Access-Control-Request-Method": "POST", "Origin": origin}
        preflight["Access-Control-Request-Headers"] = "content-type, authorization"
        connections = [server.send("/translate", "q=", {"Origin": origin}), server.connect()]
        connections[1].request("OPTIONS", "/translate", None, preflight)
        return {one.getresponse().getheader("Access-Control-Allow-Origin") for one in connections}

    assert allowed(server, "https://a.example") == {None}
    with serving(FakeEngine(), origins=["https://a.example"]) as open_server:
        assert allowed(open_server, "https://a.example") == {"https://a.example"}
        assert allowed(open_server, "https://b.example") == {None}


def test_html_comes_back_as_html(server):
    html = '<p class="A dog">A dog runs.</p><script>A dog</script><img alt="A dog">'
    translated = '<p class="A dog">Ein Hund rennt.</p><script>A dog</script><img alt="Ein Hund">'
    found = server.translate([html, "", "<p>It is endless.</p>"], format="html")[1]
    assert found["translatedText"] == [translated, "", "<p>It is endless.</p>"]
    assert list(map(bool, found["warnings"])) == [False, False, True]


def test_mastodons_hashtags_and_mentions_stay(server):
    tag = '<a href="/tags/runs" class="mention hashtag" rel="tag">#<span>runs</span></a>'
    user = '<a href="https://m.example/@runs" class="u-url mention">@<span>runs</span></a>'
    post = (
        f'<p>A dog runs with <span class="h-card">{user}</span> and #<span>runs</span>. {tag}</p>'
    )
    found = server.translate([post], format="html", api_key=None)[1]["translatedText"]
    assert found == [post.replace("A dog runs", "Ein Hund rennt")]


def test_every_way_to_send_fields_is_read_alike(server):
    fields = {"q": "A dog café", "source": "en-US", "target": "de_CH"}
    part = '--B\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
    multipart = "".join(part.format(*field) for field in fields.items()) + "--B--\r\n"
    as_json = '{"q": "A dog café", "source": "EN", "target": "de"}'
    for path, body, headers in [
        ("/translate", "q=A dog café&source=en&target=de".encode(), FORM),
        ("/translate?q=A+dog+caf%C3%A9&source=en&target=de", b"", {}),
        ("/translate", multipart.encode(), {"Content-Type": "multipart/form-data; boundary=B"}),
        ("/translate", as_json.encode("utf-8-sig"), FORM),
        ("/translate", as_json.encode("utf-16"), {"Content-Type": "application/json"}),
    ]:
        assert server.ask(path, body, headers)[1]["translatedText"] == "Ein Hund café"
    repeated = server.ask("/translate", "q=A dog&q=runs&source=en&target=de", FORM)[1]
    assert repeated["translatedText"] == ["Ein Hund", "rennt"]
    assert server.translate("A dog \ud83d")[1]["translatedText"] == "Ein Hund \ufffd"


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        (PREDICT, '{"instances": ["Hi"', "not valid JSON"),
        (PREDICT, "[" * 100_000, "JSON object"),
        (PREDICT, ["Hi"], "JSON object"),
        (PREDICT, b'{"instances": ["caf\xe9"]}', "not UTF-8"),
        (PREDICT, {"instances": ["Hi"], "inputs": ["Hi"]}, "either"),
        (PREDICT, {"instances": "Hi"}, "must be a list"),
        (PREDICT, {"inputs": "Hi"}, "must be a list"),
        (PREDICT, {"instances": [1]}, "must be a string"),
        (PREDICT, {"instances": [["Hi"]]}, "must be a string"),
        (PREDICT, {"instances": [{"b64": "?"}]}, "must be a string"),
        (PREDICT, {"instances": [{"txt": "Hi"}]}, "these inputs: text"),
        (PREDICT, {"instances": [{"text": "Hi", "id": 7}]}, "these inputs: text"),
        (PREDICT, {"inputs": {"txt": ["Hi"]}}, "these inputs: text"),
        ("/detect", {"text": "Hi"}, "as q"),
        (PREDICT, {"signature_name": ["x"], "instances": ["Hi"]}, "serving_default"),
        (PREDICT, {"signature_name": "score", "inputs": {"source": ["a"], "target": []}}, "length"),
        ("/translate", {"source": "en", "target": "de"}, "as q"),
        ("/translate", {"q": ["Hi", None], "source": "en", "target": "de"}, "as q"),
        ("/translate", {"q": "Hi", "source": "en"}, "Give target"),
        ("/translate", {"q": "Hi", "source": "de", "target": "en"}, "translates en to de"),
        ("/translate", {"q": "Hi", "source": "en", "target": "\ud800"}, "not supported"),
        ("/translate", "q=caf%E9&source=en&target=de", "not UTF-8"),
        ("/translate", "q=Hi&source=en&target=de&format=pdf", "text or html"),
        ("/translate", "q=Hi&source=en&target=de&alternatives=many", "whole number"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_request_is_told_what_is_wrong(server, path, body, message):
    status, answer = server.ask(path, body)
    assert status == 400 and message in answer["error"]


def test_a_request_chooses_among_a_models_languages_and_the_glossary_stays_with_its_own():
    engine = FakeEngine(lambda source: source.replace(">>pt_br<<", "Oi"))
    prefixes = Prefixes({"de": ">>de<<", "pt_br": ">>pt_br<<"}, ">>de<<")
    engine.vocabulary = copy.copy(engine.vocabulary).with_prefixes(prefixes)
    glossary = {"garden": "Hof"}
    [german_text] = Translator.from_engine(engine).translate(["the garden"], glossary=glossary)
    with serving(engine, glossary=glossary) as server:
        assert server.ask("/languages")[1][0]["targets"] == ["de", "pt-BR"]
        assert server.translate("the garden")[1]["translatedText"] == german_text
        for target in ("pt", "pt-BR"):
            found = server.translate("the garden", target=target)[1]["translatedText"]
            assert "Hof" in german_text and found.lower() == "oi the garden"
        assert server.translate("the garden", target="pt-PT")[0] == 400


def test_a_model_without_languages_takes_any_until_they_are_named():
    engine = FakeEngine(german, languages=(None, None))
    with serving(engine) as server:
        assert server.translate("A dog", source="auto", target="fr")[0] == 200
    with serving(engine, source_lang="en", target_lang="de") as server:
        assert [language["code"] for language in server.ask("/languages")[1]] == ["en", "de"]
        assert server.translate("A dog", target="fr")[0] == 400


def test_with_a_key_only_those_who_have_it_may_translate():
    with serving(FakeEngine(german), key="sésame") as server:
        assert LibreTranslateAPI(server.url, "sésame").translate("A dog", "en", "de") == "Ein Hund"
        with pytest.raises(urllib.error.HTTPError, match="403"):
            LibreTranslateAPI(server.url).translate("A dog", "en", "de")
        assert {server.translate("Hi", api_key=key)[0] for key in ("", "s", 1, "\ud800")} == {403}
        body = {"instances": ["Hi"]}
        assert "needs an API key" in server.ask(PREDICT, body)[1]["error"]
        assert server.ask("/detect", {"q": "Hi", "api_key": "s"})[1] == {
            "error": "Invalid API key."
        }
        assert server.ask(PREDICT, body, {"Authorization": "Bearer sésame"})[0] == 200
        assert {server.ask(path)[0] for path in ("/", "/health", "/languages")} == {200}
