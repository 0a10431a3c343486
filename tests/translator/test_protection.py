"""What must survive translation, under models that are good, bad and senseless."""

import logging
import pickle
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from translator.fake_engine import Attending, FakeEngine

from tf_transformer import Translator, UserError
from tf_transformer.application.protection import Glossary

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=100)
GERMAN = {"the": "der", "dog": "Hund", "sees": "sieht", "cat": "Katze", "runs": "rennt"}
GERMAN |= {"garden": "Garten", "small": "klein", "and": "und", "in": "im", "page": "Seite"}


@pytest.fixture(autouse=True)
def logs_reach_caplog(monkeypatch):
    monkeypatch.setattr(logging.getLogger("tf_transformer"), "propagate", True)


def backwards(source):
    """Word for word, in the other order. It copies letters, names and small numbers only."""
    words = re.findall(r"[A-Za-z]+|\d\d?", source)
    known = [
        GERMAN.get(word.lower(), word if word.istitle() or word.isdigit() else "") for word in words
    ]
    return " ".join(filter(None, known[::-1])) + "." * source.endswith(".")


class Dictionary(Attending):
    """It attends as it translates."""

    def __init__(self, function=backwards):
        super().__init__(function, lambda one, other: GERMAN.get(one, one).lower() == other)


def translated(line, engine=None, **options):
    [[best]] = Translator.from_engine(engine or Dictionary()).hypotheses([line], **options)
    return best


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("It costs $1,275.50 at 10:30.", "Es kostet 1.275,50 $ um 10.30 Uhr."),
        ("The 3 dogs came 2nd.", "Die drei Hunde wurden Zweite."),
        ("Order AB-4471 has 10-15 parts.", "Die AB-4471-Bestellung hat 10 bis 15 Teile."),
        ("%(user)s has {part} of %s.", "Von %s hat %(user)s {part}."),
        (
            'Read <a href="/a">this **book**</a> now.',
            'Lies jetzt <a href="/a">dieses **Buch**</a>.',
        ),
        ("Tom &amp; Ann run `make`.", "`make` starten Tom &amp; Ann."),
        ("He lives in Αθήνα.", "In Αθήνα lebt er."),
        ("The kettle's lid.", "Der Deckel des Wasserkochers."),
        ("Login", "Sich anmelden"),
        ("Open the window", "Fenster öffnen"),
        ("They are ten to 15 years old.", "Sie sind 10 bis 15 Jahre alt."),
    ],
)
def test_a_model_that_is_right_is_asked_once_and_left_alone(source, output):
    engine = FakeEngine(lambda _: output)
    best = translated(source, engine, glossary={"kettle": "Wasserkocher"})
    assert (best.text, best.warnings, engine.seen) == (output, [], [source])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("The dog sees 4471 cat.", "Katze 4471 sieht Hund der."),
        ("The dog sees $1,275.50 in AB-4471.", "AB-4471 im $1,275.50 sieht Hund der."),
        ("%(user)s sees {count} cat.", "Katze {count} sieht %(user)s."),
        ("The dog sees 水 and Zoë.", "Zoë und 水 sieht Hund der."),
        ("The <b>dog</b> sees the cat.", "Katze der sieht <b>Hund</b> der."),
        ("<b>The dog</b> runs.", "rennt <b>Hund der</b>."),
        ("A [small *dog*](a.md) runs.", "rennt [*Hund* klein](a.md) A."),
        ("<i>{name}</i> sees <u>`ls`</u>.", "<u>`ls`</u> sieht <i>{name}</i>."),
        ("The <i>dog. Cat</i> runs.", "<i>Hund der. rennt Katze</i>."),
        ("<p>The dog.</p><p>The cat.</p>", "<p>Hund der.</p><p>Katze der.</p>"),
        ("| The dog | 42 | small cat |", "| Hund der | 42 | Katze klein |"),
        ("> 1. - [x] The dog runs.", "> 1. - [x] rennt Hund der."),
        ("## The dog ##", "## Hund der ##"),
        ("Page\tThe dog runs.", "Seite rennt Hund der."),
        ("The do\xadg ru\u200bns.\u200f", "rennt Hund der."),
        ("THE DOG SEES %s.", "%s SIEHT HUND DER."),
    ],
)
def test_what_a_model_gets_wrong_is_repaired(line, expected):
    best = translated(line)
    assert (best.text, best.warnings) == (expected, [])


@pytest.mark.parametrize(
    "line",
    [
        "7",
        "00:01:15,200 --> 00:01:18,450",
        "{0}: %s",
        "<br/>",
        "|---|:-:|",
        "```sh",
        "1," * 9000,
    ],
    ids=lambda line: line[:12],
)
def test_a_line_without_a_word_to_translate_is_copied(line):
    engine = Dictionary()
    assert (translated(line, engine).text, engine.seen) == (line, [])


def test_layout_is_kept_on_request():
    lines = ["\t the dog \t\t the cat  ", " ", "  ```", "  the\tdog", "~~~", "```", "the dog"]
    found = Translator.from_engine(Dictionary()).translate(lines, keep_layout=True)
    assert found == ["\t Hund der \t\t Katze der  ", *lines[1:-1], "Hund der"]


def test_the_lines_of_one_string_are_kept_with_its_layout():
    text = "The dog\r\n\n  the cat runs.\n"
    assert translated(text, keep_layout=True).text == "Hund der\r\n\n  rennt Katze der.\n"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "{n, plural, one {The dog.} other {# cat.}}",
            "{n, plural, one {Hund der.} other {Katze #.}}",
        ),
        (
            "The dog sees {g, select, a { cat } b {}}.",
            "{g, select, a { Katze } b {}} sieht Hund der.",
        ),
        (
            "{g, select, a {{n, plural, offset:1 =0 {dog} other {{who} sees # cat}}}}",
            "{g, select, a {{n, plural, offset:1 =0 {Hund} other {Katze # sieht {who}}}}}",
        ),
    ],
)
def test_the_branches_of_a_message_are_translated(line, expected):
    best = translated(line)
    assert (best.text, best.warnings) == (expected, [])


def test_a_message_may_run_over_lines_and_one_in_code_stays():
    lines = "{n, plural,\n other {dog}}\nThe `{n, plural, other {dog}}`"
    expected = "{n, plural,  other {Hund}}\n`{n, plural, other {dog}}` der"
    assert translated(lines, keep_layout=True).text == expected


def test_placeholders_without_a_name_keep_their_order_and_say_so():
    best = translated("%s sees %d dog.")
    assert best.text == "Hund %s sieht %d."
    assert "changed the order of %s %d" in best.warnings[0]
    assert translated("%1$s sees %2$d dog.").text == "Hund %2$d sieht %1$s."


def test_a_long_row_of_entities_costs_the_model_one_question():
    engine = FakeEngine(lambda text: "Ich mag Hunde.")
    best = translated("I like" + "&nbsp;" * 50_000 + "dogs.", engine)
    assert (best.text, engine.seen) == ("Ich mag" + "&nbsp;" * 50_000 + "Hunde.", ["I like dogs."])


@pytest.mark.parametrize("line", ["So the dog <b>a</b>", 'So 😀 "so" 3.5', "It is 10\xa0km 😀 now"])
def test_a_model_that_copies_moves_nothing(line):
    assert translated(line, FakeEngine(str)).text == line


def test_the_bare_model_sees_and_says_everything():
    engine, line = FakeEngine(str.swapcase), "- SEE <b>7\xad</b> at https://a.com/B.C 😀"
    assert (translated(line, engine, protect=False).text, engine.seen) == (line.swapcase(), [line])


@pytest.mark.parametrize(
    ("line", "model", "expected"),
    [
        ("It is %s.", lambda text: "Es ist %s %s.", "Es ist %s."),
        ("Water", lambda text: "wasser." if text == "water." else "Wasser Wasser.", "Wasser"),
        ("Open it", lambda text: "Öffne es." if "." in text else "Öffne es auf.", "Öffne es"),
        ("Name:", lambda text: "Der Name.", "Der Name:"),
        ("Made in America", lambda text: "Made in the U.S.", "Made in the U.S."),
        ("Where are you", lambda text: "Wo bist du?", "Wo bist du?"),
        ("It&#39;s a caf&eacute;.", lambda text: "C'est un café.", "C&#39;est un caf&eacute;."),
    ],
    ids=["doubled", "stutter", "no stop", "colon", "abbreviation", "question", "escapes"],
)
def test_other_faults_are_repaired(line, model, expected):
    best = translated(line, FakeEngine(model))
    assert (best.text, best.warnings) == (expected, [])


@pytest.mark.parametrize(
    ("line", "output", "warning"),
    [
        ("The dog sees 4471 cats.", "Der Hund sieht Katzen.", "the source's 4471"),
        ("The dog sees %s cats.", "Der Hund sieht Katzen.", "no place for %s"),
        ("The dog sees cats.", "The dog sees cats.", "untranslated"),
        ("The dog sees 41 cats.", "Die 99 Hunde sehen 41 Katzen.", "the source has not: 99"),
        ("The house is old.", "Das Haushaushaushaus ist alt.", "repeats itself"),
    ],
)
def test_what_cannot_be_repaired_is_a_warning(line, output, warning, caplog):
    _, [best] = Translator.from_engine(FakeEngine(lambda _: output)).hypotheses(["", line])
    assert len(best.warnings) == 1 and warning in best.warnings[0]
    assert caplog.messages == [f"line 2: {best.warnings[0]}"]


def test_a_hypothesis_is_still_three_values():
    text, score, truncated = best = translated("endless", FakeEngine())
    assert (text, score, truncated) == ("ENDLESS", -1, True)
    for copy in (pickle.loads(pickle.dumps(best)), best._replace(score=0)):
        assert copy.warnings == best.warnings != []


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("The dog sees the cat.", "Katze der sieht Köter der."),
        ("The small dog runs.", "rennt Welpe der."),
        ("Garden sees the garden.", "Garten der sieht Garden."),
        ("The kettle runs.", "rennt Wasserkocher der."),
        ("THE DOG RUNS.", "RENNT KÖTER DER."),
        ("Dog", "Köter"),
        ("The `dog` runs.", "rennt `dog` der."),
    ],
)
def test_a_glossary_decides_its_terms(line, expected):
    terms = {"dog": "Köter", "small dog": "Welpe", "Garden": "Garden", "kettle": "Wasserkocher"}
    assert translated(line, glossary=terms).text == expected


def test_terms_are_whole_words_and_the_longest_go_first():
    terms = [(f"word{n} x", "-") for n in range(10_000)]
    terms += [(term, term.upper()) for term in ("a b", "b c d", "cat", "C++", "it's", "猫")]
    found = Glossary(terms).find("a b c d, cattle, bobcat, Cat, C++, c++, it’s 白猫だ")
    assert [span.text for *_, span in found] == ["B C D", "CAT", "C++", "IT'S", "猫"]


@pytest.mark.parametrize("glossary", [["ab"], {"dog": None}, 5])
def test_what_is_no_glossary_is_refused(glossary):
    with pytest.raises(UserError, match="glossary"):
        translated("A dog.", glossary=glossary)


def test_a_glossary_that_is_not_utf_8_is_refused_with_a_cure_that_works(tmp_path):
    (tmp_path / "terms.csv").write_text("en,de\ndog,Köter\n", "cp1252")
    with pytest.raises(UserError, match=r"^Save the glossary .*terms.csv as UTF-8"):
        translated("A dog.", glossary=tmp_path / "terms.csv")


SPANS = ["%s", "%(name)d", "{0}", "{name}", "{{x}}", "${y}", "$1", "`ls -l`", "&amp;", "<br/>"]
SPANS += ["%,d", "&nbsp;", "<x1/>", "https://example.com/a", "😀"]
PAIRS = [("<b>", "</b>"), ('<a href="/z">', "</a>"), ("<i>", "</i>"), ("[", "](to.md)")]
WORDS = ["dog", "The cat", "sees", "X", "Tom", "five", "runs.", "Why?", "and,", "VERY BIG", "so:"]
WORDS += ["4471", "$3,275.50", "10:30", "Αθήνα"]


def nonsense(seed):
    """A model that drops, repeats, garbles and invents, each time in another way."""

    def model(source):
        chance = random.Random(f"{seed} {source}")
        words = [*source.split(), "Quatsch", "99", "</", "%", "."]
        words = chance.choices(words, k=chance.randrange(12)) if seed % 3 else source.split() * 2
        return " ".join(word[::-1] if chance.random() < 0.2 else word for word in words)

    return model


@st.composite
def marked_up(draw):
    """A line, and the spans and pairs in it. Each is there once, and the pairs are nested."""
    chosen = draw(st.lists(st.sampled_from(SPANS), unique=True, max_size=6))
    parts = draw(st.permutations(chosen + draw(st.lists(st.sampled_from(WORDS), min_size=1))))
    pairs = draw(st.lists(st.sampled_from(PAIRS), unique=True))
    for opener, closer in pairs:
        start = draw(st.integers(0, len(parts) - 1))
        end = draw(st.integers(start + 1, len(parts)))
        parts[start:end] = [f"{opener}a {' '.join(parts[start:end])}{closer}"]
    return " ".join(parts), chosen, pairs


@SEEDED
@given(marked_up(), st.integers(0, 50), st.sampled_from([24, 256]), st.booleans())
def test_no_model_can_lose_double_or_cross_a_span(case, seed, max_length, split):
    line, chosen, pairs = case
    engine = (FakeEngine, Attending)[seed % 2](nonsense(seed), max_length=max_length)
    subject = Translator.from_engine(engine)
    for text, *_ in subject.hypotheses([line], split_sentences=split, n_best=2)[0]:
        for span in [*chosen, *(tag for pair in pairs for tag in pair)]:
            assert text.count(span) == 1, (span, text)
        anonymous = [re.findall("%s|%,d", side) for side in (line, text)]
        assert anonymous[0] == anonymous[1]
        extents = [(text.index(opener), text.index(closer)) for opener, closer in pairs]
        assert all(start < end for start, end in extents)
        assert not any(a < c < b < d for a, b in extents for c, d in extents)
