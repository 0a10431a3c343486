"""What must survive translation, under models that are good, bad and senseless."""

import logging
import pickle
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from translator.fake_engine import FakeEngine

from tf_transformer import Translator, UserError
from tf_transformer.text.glossary import Glossary

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=150)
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


class Dictionary(FakeEngine):
    """It scores as it translates: a word is likely if the source has its counterpart."""

    def __init__(self):
        super().__init__(backwards)

    def score(self, sources, targets):
        self._check([*sources, *targets])
        return [
            sum(-1 if word in backwards(source) else -9 for word in re.findall(r"\w+", target))
            for source, target in zip(sources, targets, strict=True)
        ]


def translated(line, engine=None, **options):
    [[best]] = Translator.from_engine(engine or Dictionary()).hypotheses([line], **options)
    return best


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("It costs $1,275.50 at 10:30.", "Es kostet 1.275,50 $ um 10.30 Uhr."),
        ("The 3 dogs came 2nd.", "Die drei Hunde wurden Zweite."),
        ("Order AB-4471 has 10-15 parts.", "Die AB-4471-Bestellung hat 10 bis 15 Teile."),
        ("%(user)s has {count} of %s.", "Von %s hat %(user)s {count}."),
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
    engine.score = None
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
        ("The dog <i>runs. The</i> cat.", "rennt Hund <i>der. Katze der</i>."),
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
        "犬が走る。",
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


def test_the_bare_model_sees_and_says_everything():
    engine, line = FakeEngine(str.swapcase), "- SEE <b>7\xad</b> at https://a.com/B.C 😀"
    assert (translated(line, engine, protect=False).text, engine.seen) == (line.swapcase(), [line])


@pytest.mark.parametrize(
    ("line", "model", "expected"),
    [
        ("In 1990 it ran.", lambda _: "In den 90ern lief es.", "In den 1990ern lief es."),
        ("It is %s.", lambda text: f"{text[:-1]} %s.", "It is %s."),
        ("Water", lambda text: "Wasser." if "." in text else "Wasser Wasser.", "Wasser"),
        ("Open it", lambda text: "Öffne es." if "." in text else "Öffne es auf.", "Öffne es"),
        ("The dog runs; the cat sleeps all day.", lambda text: re.sub(";.*", ";", text), None),
    ],
    ids=["wrong digits", "doubled", "stutter", "no final stop", "stops early"],
)
def test_other_faults_are_repaired(line, model, expected):
    best = translated(line, FakeEngine(model))
    assert (best.text, best.warnings) == (expected or line, [])


@pytest.mark.parametrize(
    ("line", "output", "warning"),
    [
        ("The dog sees 4471 cats.", "Der Hund sieht Katzen.", "no place for 4471"),
        ("The dog sees 41 cats.", "Die 99 Hunde sehen 41 Katzen.", "the source has not: 99"),
        ("The house is old.", "Das Haushaushaushaus ist alt.", "repeats itself"),
        ("The dog runs through the garden all day.", "Der Hund.", "far shorter"),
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
    found = Glossary(terms).find("a b c d, cats, bobcat, Cat, C++, c++, it’s 白猫だ")
    assert [span.text for *_, span in found] == ["B C D", "CAT", "C++", "IT'S", "猫"]


@pytest.mark.parametrize("glossary", [["ab"], {"dog": None}, 5])
def test_what_is_no_glossary_is_refused(glossary):
    with pytest.raises(UserError, match="glossary"):
        translated("A dog.", glossary=glossary)


SPANS = ["%s", "%(name)d", "{0}", "{name}", "{{x}}", "${y}", "$1", "`ls -l`", "&amp;", "<br/>"]
SPANS += ["4471", "13.7", "$1,275.50", "10:30", "AB-77", "Αθήνα", "https://example.com/a", "😀"]
PAIRS = [("<b>", "</b>"), ('<a href="/z">', "</a>"), ("<i>", "</i>"), ("[", "](to.md)")]
WORDS = ["dog", "The cat", "sees", "X", "Tom", "five", "runs.", "Why?", "and,", "VERY BIG", "so:"]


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
    subject = Translator.from_engine(FakeEngine(nonsense(seed), max_length))
    for text, *_ in subject.hypotheses([line], split_sentences=split, n_best=2)[0]:
        for span in [*chosen, *(tag for pair in pairs for tag in pair)]:
            assert len(re.findall(rf"{re.escape(span)}(?!,\d)", text)) == 1, (span, text)
        extents = [(text.index(opener), text.index(closer)) for opener, closer in pairs]
        assert all(start < end for start, end in extents)
        assert not any(a < c < b < d for a, b in extents for c, d in extents)
