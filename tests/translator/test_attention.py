"""What protection does with a model's attention, and without. All sentences are model-written."""

import pytest
from translator.fake_engine import Attending, FakeEngine
from translator.test_protection import GERMAN, Dictionary, backwards, translated

from tf_transformer import UserError
from tf_transformer.application.translation.job import Job
from tf_transformer.engines.engine import Hypothesis


def forgetful(source):
    """It stops at the first full stop that has a space after it."""
    return backwards(source.partition(". ")[0].rstrip(".") + ".")


@pytest.mark.parametrize("split", [True, False])
def test_a_sentence_that_is_dropped_at_a_doubtful_stop_is_asked_for_again(split):
    engine = Dictionary(forgetful)
    best = translated("The dog sees Tom Jr. The <b>cat</b> runs.", engine, split_sentences=False)
    assert (best.text, best.warnings) == ("Jr Tom sieht Hund der. rennt <b>Katze</b> der.", [])
    best = translated("The dog sees Acme Ltd. Anna sees Tom.", engine, split_sentences=split)
    assert (best.text, best.warnings) == ("Ltd Acme sieht Hund der. Tom sieht Anna.", [])


def test_a_stop_is_left_alone_if_nothing_is_missing_near_it():
    engine = Dictionary()
    best = translated(
        "Dr. Lee sees the small dog and the cat in the garden sleeping soundly", engine
    )
    assert len(engine.seen) == 1
    assert best.warnings == ['the translation seems to leave out "sleeping soundly".']


def test_words_that_are_left_out_are_quoted_as_the_user_wrote_them():
    engine = Dictionary(lambda source: "Der Hund rennt.")
    best = translated("The cat. The dog runs after %d tired joggers", engine)
    assert any("tired joggers" in one for one in best.sentences[-1][1])
    assert not any("25" in one for one in best.warnings)
    assert best.sentences[-1][0] in best.text


def test_a_translation_that_hardly_looks_at_its_source_gets_a_warning():
    best = translated("the garden.", Dictionary(lambda _: "Das Frühstück war gut."))
    assert '"Das Frühstück war gut." may be made up' in best.warnings[0]


def test_a_tagged_sentence_is_searched_once_and_without_its_tags():
    engine = Dictionary()
    best = translated('The <a href="/b">small dog</a> sees<br/>the cat.', engine)
    assert engine.seen == ["The small dog sees the cat."]
    assert (
        best.text.replace("<br/>", " ").strip(" .")
        == 'Katze der sieht <a href="/b">Hund klein</a> der'
    )


@pytest.mark.parametrize(
    ("line", "answer", "expected"),
    [
        ("The dog sees H<sub>2</sub>O.", "H2O sieht der Hund.", "H<sub>2</sub>O sieht der Hund."),
        ("<i>W</i>inter runs.", "Es rennt Winter.", "Es rennt <i>W</i>inter."),
        ("The dog 🐕 runs.", "Es rennt der Hund da.", "Es rennt der Hund 🐕 da."),
        ("Dog <i><br/>runs</i> and.", "Hund rennt und.", "Hund <i><br/>rennt</i> und."),
        ("Dog <Enter> runs.", "Hund rennt <Enter>.", "Hund rennt <Enter>."),
    ],
)
def test_marks_in_and_between_words_find_their_places(line, answer, expected):
    best = translated(line, Dictionary(lambda _: answer))
    assert (best.text, best.warnings) == (expected, [])


def test_a_tag_in_a_word_that_was_not_copied_gets_a_warning():
    best = translated("The <i>g</i>arden runs.", Dictionary(lambda _: "Der Garten rennt."))
    assert best.text == "Der <i>Garten</i> rennt."
    assert "<i> </i>" in best.warnings[0]


def test_without_attention_tags_go_by_position_with_a_warning():
    best = translated("The <b>dog</b> runs.", FakeEngine(lambda _: "Der Hund rennt."))
    assert best.text == "Der <b>Hund</b> rennt."
    assert "<b> </b>, so its place is a guess" in best.warnings[0]


@pytest.mark.parametrize("engine", [Dictionary, FakeEngine])
def test_a_retry_that_leaves_words_out_does_not_replace_the_first_answer(engine):
    def model(source):
        return "Der Hund sieht 74 Katze im Garten." if "47" in source else "Der Hund sieht 25."

    best = translated("The dog sees 47 cat in garden.", engine(model), beam_size=1)
    assert best.text == "Der Hund sieht 74 Katze im Garten."
    assert "47" in best.warnings[0]


@pytest.mark.parametrize(
    ("line", "retry"),
    [
        ("Failed to load {x} link bundles.", "Failed to load X link Bundles."),
        ("Failed to load {x} link bundles.", "Failed to load X Link-Bündel."),
        ("Garden The {x}", "garden the X"),
    ],
)
def test_an_answer_that_is_still_mostly_the_source_is_untranslated(line, retry):
    best = translated(line, FakeEngine(lambda source: source if "{" in source else retry))
    assert best.text.lower() == line.lower()
    assert "came back untranslated" in best.warnings[0]


def test_a_retry_that_drops_one_word_does_not_replace_an_untranslated_answer():
    engine, beam = Dictionary(), ["The small dog sees the cat.", "Der Hund sieht die Katze."]
    engine.translates = lambda one, other: other in (one, GERMAN.get(one, "").lower())
    engine.translate = lambda texts, decoding: [
        [Hypothesis(text, -1, False) for text in beam[: decoding.n_best]]
    ]
    assert "untranslated" in translated(beam[0], engine).warnings[0]
    beam[1] = "Der Hund klein sieht der Katze."
    best = translated(beam[0], engine)
    assert (best.text, best.warnings) == (beam[1], [])


def test_a_unit_that_is_copied_is_right():
    engine = FakeEngine(str)
    assert (translated("MB/s", engine).warnings, engine.seen) == ([], ["MB/s"])


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        *((text, "25") for text in ("{count}", "%d", "{fileCount}", "{0:.1f}")),
        *((text, text) for text in ("{account}", "{id}", "%s")),
        ("{when} hours", "25 hours"),
    ],
)
def test_a_placeholder_that_counts_is_shown_as_a_number(text, shown):
    engine = FakeEngine(lambda source: source.replace("See", "Sieh").replace("now", "jetzt"))
    assert translated(f"See {text} now.", engine).text == f"Sieh {text} jetzt."
    assert engine.seen == [f"See {shown} now."]


@pytest.mark.parametrize(
    ("line", "answer", "named"),
    [
        ("Hello, :name!", "Hallo, :Name!", ":name"),
        ("Welcome to [[city]].", "Willkommen in [[Stadt]].", "[[city]]"),
        ("We found ###count### of them.", "Wir fanden ###Zahl### davon.", "###count###"),
        ('Use [gallery size="big"] here.', 'Nimm [Galerie size="big"] hier.', "[gallery"),
        ("Set it on|off here.", "Stell es hier an oder aus.", "on|off"),
        ("Today is fine.", "[[Heute]] ist gut.", "[[Heute]]"),
        ("Hello, :name!", "Hallo, :name!", None),
        ("He [the king] left: go.", "Er [der König] ging: Geh.", None),
    ],
)
def test_a_change_in_what_looks_like_code_gets_a_warning(line, answer, named):
    best = translated(line, FakeEngine(lambda _: answer))
    assert best.text == answer
    assert [named in warning for warning in best.warnings] == [True] * bool(named)


@pytest.mark.parametrize(
    ("line", "text", "alignment"),
    [
        ("The dog runs.", "rennt Hund der.", [(0, 2), (1, 1), (2, 0)]),
        ("- The \u200b dog.Cat runs.", "- Hund der. rennt Katze.", None),
        ("| 7 | small dog |", "| 7 | Hund klein |", [(1, 1), (3, 4), (4, 3)]),
        (">>de<< small dog", "Hund klein", [(1, 1), (2, 0)]),
        ("", "", []),
    ],
)
def test_links_count_the_words_of_the_line_and_of_the_final_text(line, text, alignment):
    [[best]] = Job(Dictionary(), {}, alignments=True).translate([line])
    assert best.text == text
    if alignment is None:  # Words were dropped and parted on the way.
        assert {(1, 2), (3, 1), (3, 4), (4, 3)} <= {*best.alignment}
    else:
        assert best._asdict()["alignment"] == alignment


def test_links_are_only_given_on_request_and_need_attention():
    assert "alignment" not in Job(Attending(), {}).translate(["A dog."])[0][0]._asdict()
    with pytest.raises(UserError, match="no alignments"):
        Job(FakeEngine(), {}, alignments=True)
