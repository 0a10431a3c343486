from xml.etree import ElementTree

import equations
import matplotlib.image
import numpy as np
import pytest
from commands import BROWSER
from formats.random_models import random_engine

import tf_transformer as tft
from tf_transformer.attention_maps import AttentionMap, AttentionView
from tf_transformer.cli import main

AWKWARD = ["</script>", "<b>&amp;", "$x^$", "SECTIONS", '"\\', "<img src=x onerror=alert(1)>"]


@pytest.fixture(scope="module")
def translator():
    return tft.Translator.from_engine(random_engine(attention_window=2))


@pytest.fixture(scope="module")
def view(translator):
    return tft.show_attention(translator, "The dog sees a small cat.", "Der Hund schläft.")


@pytest.fixture(scope="module")
def awkward():
    weights = np.random.default_rng(0).dirichlet(np.ones(6) / 2, (2, 3, 6))
    return AttentionView(
        {"cross": AttentionMap(AWKWARD, AWKWARD[::-1], weights)}, [0, 1], [0, 1, 2]
    )


def test_the_maps_are_the_models_weights(translator, view):
    engine = translator.engine
    source = [*engine.vocabulary.encode("The dog sees a small cat."), 3]
    layer = engine.model.encoder_layers[0]
    plain = equations.Settings(num_heads=2)
    x = equations.normalized(
        plain, layer.self_attention_norm, engine.model.embedding(np.int32([source]))[0].numpy()
    )
    attention = layer.self_attention
    q, k = (
        equations.dense(plain, d, x)[:, 8:16] for d in (attention.query_dense, attention.key_dense)
    )
    near = np.abs(np.arange(len(x))[:, None] - np.arange(len(x))) <= 2
    expected = equations.softmax(np.where(near, q @ k.T / 8**0.5, -np.inf))
    np.testing.assert_allclose(view.maps["encoder"].weights[0, 1], expected, atol=1e-5)

    encoder, decoder, cross = view.maps.values()
    assert encoder.keys == cross.keys == engine.vocabulary.pieces(source)
    assert decoder.keys == ["<s>", *decoder.queries[:-1]] and decoder.queries[-1] == "</s>"
    assert cross.weights.shape == (2, 4, len(decoder.queries), len(source))
    assert not np.triu(decoder.weights, 1).any()


def test_a_subclass_with_a_call_of_its_own_shows_its_attention(translator, view):
    class Reversed(tft.layers.MultiHeadAttention):
        def call(self, query, attention_mask=None, return_attention_scores=False):
            output, weights = super().call(query, None, None, attention_mask, False, None, True)
            return (output, weights[:, ::-1]) if return_attention_scores else output

    class Layer(tft.layers.EncoderLayer):
        def make_attention(self, **settings):
            return Reversed(**settings)

    class Model(tft.Transformer):
        def make_encoder_layer(self, **settings):
            return Layer(**settings)

    model = Model(translator.model.config)
    model.set_weights(translator.model.get_weights())
    own = tft.Translator(model, translator.vocabulary)
    found = tft.show_attention(own, "The dog sees a small cat.", "Hund").maps["encoder"].weights
    np.testing.assert_allclose(found, view.maps["encoder"].weights[:, ::-1], atol=1e-6)


def test_without_a_translation_it_shows_the_models_own(translator):
    pieces = tft.show_attention(translator, "Hi", kind="cross").maps["cross"].queries
    vocabulary = translator.engine.vocabulary
    ids = [vocabulary.pieces(range(len(vocabulary))).index(piece) for piece in pieces]
    [[own]] = translator.engine.translate(["Hi"], translator.engine.decoding)
    assert vocabulary.decode(ids) == own.text


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (" ", {}, "text is blank"),
        ("é" * 30, {}, "61 pieces, and the model takes 39"),
        (["Hi"], {}, "one string"),
        ("Hi", {"layer": 3}, "layer must be from 1 to 2"),
        ("Hi", {"layer": 2, "kind": "encoder"}, "layer must be from 1 to 1"),
        ("Hi", {"head": 0}, "head must be from 1 to 4"),
    ],
)
def test_bad_requests_are_named(translator, text, options, message):
    with pytest.raises(tft.UserError, match=message):
        tft.show_attention(translator, text, "Hallo", **options)


def test_text_stays_text_in_a_figure(awkward, tmp_path):
    awkward.save(tmp_path / "figure.svg")
    texts = {node.text for node in ElementTree.parse(tmp_path / "figure.svg").iter()}
    assert {*AWKWARD, "head 3", "Encoder-decoder attention, layer 2"} <= texts


@pytest.mark.slow
def test_the_command_draws_a_picture(real_model, tmp_path, capsys):
    flags = ["attention", f"--model={real_model}", "--text=I like 東京.", "--translation=Tokio."]
    flags += ["--layer=1", "--head=2"]
    assert main([*flags, f"--output={tmp_path}/figure.png"]) == 0
    red, _, blue, _ = matplotlib.image.imread(tmp_path / "figure.png").T
    assert (blue - red > 0.2).mean() > 0.002
    assert main([*flags, f"--output={tmp_path}/figure.pdf"]) == 1
    assert "must end in .png, .svg, .html" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(not BROWSER, reason="there is no Chromium")
@pytest.mark.parametrize("place", ["file", pytest.param("notebook", marks=pytest.mark.release)])
def test_hovering_over_a_piece_shows_what_it_attends_to(awkward, tmp_path, place):
    from playwright.sync_api import sync_playwright

    path = tmp_path / "page.html"
    awkward.save(path) if place == "file" else path.write_text(awkward._repr_html_(), "utf-8")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        page, events = browser.new_page(offline=True), []
        for name in ("request", "dialog", "pageerror"):
            page.on(name, lambda event: events.append(getattr(event, "url", event)))
        page.goto(path.as_uri())
        frame = page if place == "file" else page.frame_locator("iframe")
        queries, keys = frame.locator(".query"), frame.locator(".key")
        queries.first.wait_for()
        assert queries.all_text_contents() == AWKWARD
        assert keys.all_text_contents() == AWKWARD[::-1] * 3
        for layer, query in ((0, 2), (1, 4)):
            frame.locator("select").select_option(index=layer)
            queries.nth(query).hover()
            colours = keys.evaluate_all("keys => keys.map(key => key.style.backgroundColor)")
            shades = [float([*colour[:-1].split(","), 1][3]) for colour in colours]
            expected = awkward.maps["cross"].weights[layer, :, query].ravel()
            assert shades == pytest.approx(expected, abs=0.005)
        browser.close()
    assert events == [path.as_uri()]
