import itertools
import logging

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from translator.fake_engine import FakeEngine

from tf_transformer import Translator, UserError
from tf_transformer.application.protection.finding import mask
from tf_transformer.config import DecodingConfig, TransformerConfig
from tf_transformer.text.lines import LINE_LIMIT, clean
from tf_transformer.text.scripts import without_invisible
from tf_transformer.text.vocabulary import Vocabulary

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=60)
URL = "https://example.com/Path?a=B"


def translator(*arguments, **options):
    return Translator.from_engine(FakeEngine(*arguments, **options))


@pytest.fixture(autouse=True)
def logs_reach_caplog(monkeypatch):
    """Any test that ran a command has sent the package's log to stderr instead."""
    monkeypatch.setattr(logging.getLogger("tf_transformer"), "propagate", True)


def test_lines_keep_their_order_and_blank_ones_stay_blank():
    lines = ["a", "", "the cat sleeps in the garden", " \t\u00a0", "a dog", "---"]
    expected = ["A", "", "THE CAT SLEEPS IN THE GARDEN", "", "A DOG", "---"]
    assert translator().translate(lines, batch_size=2) == expected
    assert translator().translate(iter(lines)) == expected
    assert translator().translate([]) == []


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("A dog.", "list of strings, not one str"),
        (b"A dog.", "not one bytes"),
        (None, "not one NoneType"),
        (["A dog.", 1.5], r"lines\[1\] must be a string, not float"),
        (["a" * (LINE_LIMIT + 1)], r"lines\[0\] is longer than the limit"),
    ],
    ids=["str", "bytes", "none", "number", "long"],
)
def test_what_is_not_a_list_of_lines_is_refused(lines, message):
    with pytest.raises(UserError, match=message):
        translator().translate(lines)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 1.5}, "batch_size"),
        ({"beam": 2}, "Unknown setting beam"),
        ({"extra_length": 2**31 - 1}, "extra_length must be at most 10000"),
        ({"beam_size": 10**6}, "beam_size must be at most 1000"),
        ({"no_repeat_ngram_size": 10**9}, "at most 1000"),
        ({"length_penalty": 1e9}, "at most 10"),
        ({"n_best": 2}, "call hypotheses"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        translator().translate(["A dog."], **options)


def test_options_go_over_the_engines_own():
    subject = translator()
    subject.engine.decoding = DecodingConfig(beam_size=6, length_penalty=1.0)
    subject.translate(["A dog."], beam_size=2)
    assert subject.engine.decodings == [DecodingConfig(beam_size=2, length_penalty=1.0)]


def test_an_export_cannot_be_saved(tmp_path):
    with pytest.raises(UserError, match="export"):
        translator().save(tmp_path / "model")


def test_batches_are_sorted_and_bounded_in_sentences_and_in_pieces():
    subject = translator()
    subject.translate([f"{'dog ' * (50 if n % 3 == 0 else 1)}{n}" for n in range(18)], batch_size=8)
    assert [len(batch) for batch in subject.engine.batches] == [2, 2, 2, 8, 4]


def test_a_batch_is_no_larger_than_memory_allows():
    def sizes(**options):
        subject = translator()
        subject.engine.config = TransformerConfig.big(vocab_size=len(subject.engine.vocabulary))
        subject.translate([f"dog {n}" for n in range(300)], protect=False, **options)
        return max(map(len, subject.engine.batches))

    assert sizes() == 64
    assert 64 < sizes(batch_size=10**6) < 300
    assert 1 < sizes(beam_size=50) < 10
    assert sizes(extra_length=5000) == 1
    with pytest.raises(UserError, match="beam_size=1000 and extra_length=50.* limit is 4 GB"):
        sizes(beam_size=1000)


def test_a_repeated_sentence_is_searched_once_but_drawn_each_time():
    searching, sampling = translator(), translator()
    assert searching.translate(["Go. Go.", "Go."]) == ["GO. GO.", "GO."]
    sampling.translate(["Go. Go.", "Go."], top_k=5)
    assert (len(searching.engine.seen), len(sampling.engine.seen)) == (1, 3)


def test_each_batch_has_a_seed_of_its_own_that_follows_from_the_callers():
    def seeds(seed):
        subject = translator()
        subject.translate(["Go."] * 3, batch_size=1, top_k=5, seed=seed)
        return [decoding.seed for decoding in subject.engine.decodings]

    assert seeds(0) == seeds(0)
    assert len({*seeds(0), *seeds(1)}) == 6
    assert seeds(None) == [None] * 3


def test_sentences_are_translated_one_by_one_unless_told_otherwise():
    subject = translator(lambda text: f"<{text}>")
    line = "Dr. Lee came. He paid 3.50."
    assert subject.translate([line]) == ["<Dr. Lee came.> <He paid 3.50.>"]
    assert subject.translate([line], split_sentences=False) == [f"<{line}>"]


def test_the_model_sees_plain_spaces_only():
    subject = translator()
    subject.translate(["Dr.\u00a0Lee\u2009came.\u00a0He\u00a0left."])
    assert sorted(subject.engine.seen) == ["Dr. Lee came.", "He left."]


def test_the_models_language_splits_unless_another_is_given():
    subject = translator(lambda text: f"<{text}>", languages=("de", "en"))
    assert subject.translate(["Am 3. Mai."]) == ["<Am 3. Mai.>"]
    assert subject.translate(["Am 3. Mai."], source_lang="en") == ["<Am 3.> <Mai.>"]


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize("line", ["the dog runs, " * 60 + "end", "犬" * 300, "x" * 900], ids=len)
def test_an_over_long_sentence_is_translated_in_parts(line, split, caplog):
    options = {"split_sentences": split, "protect": line.isascii()}  # Or Japanese is copied.
    [result] = translator(max_length=32).translate(["", line], **options)[1:]
    assert result.replace(" ", "") == line.upper().replace(" ", "")
    assert "line 2: a sentence has more than the model's 31 pieces" in caplog.text


def test_a_sentence_at_the_limit_stays_whole():
    subject = translator(max_length=9)
    lines = [" ".join(["dog"] * count) for count in (4, 5)]
    assert len(subject.engine.vocabulary.encode(lines[0])) == 8
    subject.translate(lines[:1])
    assert subject.engine.seen == lines[:1]
    subject.translate(lines[1:])
    assert max(map(len, subject.engine.seen[1:])) < len(lines[0])


def test_a_capped_output_is_reported_but_not_without_end(caplog):
    found = translator().hypotheses(["Fine.", *["Fine. It is endless."] * 20])
    assert [one[0].truncated for one in found[:2]] == [False, True]
    assert len(caplog.messages) == 5
    assert caplog.messages[0].startswith("line 2: the translation hit its length cap")
    assert caplog.messages[-1].endswith("not reported.")


def test_a_sentence_that_the_model_drops_is_copied_and_reported(caplog):
    subject = translator(lambda text: text.replace("Run.", ""))
    assert subject.translate(["", "Go. Run."]) == ["", "Go. Run."]
    subject.engine.translate = lambda sentences, decoding: [[] for _ in sentences]
    assert subject.translate(["Go."]) == ["Go."]
    assert caplog.messages == [f"line {n}: the model gave no text for a sentence." for n in (2, 1)]


def test_whatever_the_model_writes_is_one_line_of_valid_text():
    subject = translator(lambda text: "a\nb\r\nc\x85d\u2028e\x0bf\x00g\udcff")
    assert subject.translate(["one\ntwo"]) == ["a b c d e f g\ufffd"]
    assert subject.engine.seen == ["one two"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"See {URL} for more.", f"SEE {URL} FOR MORE."),
        (f"{URL} is down", f"{URL} IS DOWN"),
        (f"See the page: {URL}", f"SEE THE PAGE: {URL}"),
        (f"Go. {URL} {URL}", f"GO. {URL} {URL}"),
        (f"The page ({URL}) is new.", f"THE PAGE ({URL}) IS NEW."),
        ("Is X at a@example.com or b@example.com?", "IS X AT a@example.com OR b@example.com?"),
        ("🎉 We won! 🎉🎉", "🎉 WE WON! 🎉🎉"),
        ("I like it 😀.", "I LIKE IT 😀."),
        ("Thanks 🙏🏽, see you soon", "THANKS 🙏🏽, SEE YOU SOON"),
        ("The dog 🐕 runs fast.", "THE DOG 🐕 RUNS FAST."),
        ("👍", "👍"),
    ],
)
def test_protected_spans_come_back_in_their_place(line, expected):
    subject = translator()
    assert subject.translate([line]) == [expected]
    assert all(text.isascii() and "example" not in text for text in subject.engine.seen)


def test_an_address_moves_with_its_stand_in():
    subject = translator(lambda text: " ".join(reversed(text.split())))
    assert subject.translate([f"a@example.com wrote about {URL} today"]) == [
        f"today {URL} about wrote a@example.com"
    ]


def test_another_stand_in_is_tried_when_the_model_garbles_one():
    subject = translator(lambda text: text.replace("X", "Ypsilon"))
    assert subject.translate([f"See {URL} now."]) == [f"See {URL} now."]
    assert subject.engine.seen[:2] == ["See X now.", "See Tom now."]


def test_a_name_that_the_vocabulary_knows_whole_is_tried_before_others():
    subject = translator(lambda text: text.replace("X", ""))
    subject.engine.vocabulary = Vocabulary.train([("Madrid Madrid", "in Madrid")], size=280)
    subject.translate([f"See {URL} now."])
    assert subject.engine.seen[:2] == ["See X now.", "See Madrid now."]


def test_a_model_that_copies_nothing_gets_a_sentence_without_stand_ins():
    subject = translator(lambda text: "Schreib bitte heute.")
    assert subject.translate(["Please write today to a@example.com."]) == [
        "Schreib bitte heute a@example.com."
    ]
    assert subject.engine.seen[-1] == "Please write today to."


SPANS = [URL, "me@example.org", "www.example.de/x", "😀", "👨‍👩‍👧", "🇩🇪"]
WORDS = ["dog", "The cat", "X", "Tom", "3", "runs.", "Why?", ",", ":", "(", '"', "犬。", "a" * 40]
MODELS = [
    str.upper,
    lambda text: "",
    lambda text: text[::-1],
    lambda text: f"{text} {text}",
    lambda text: "Ein Hund.\nX-Y Tom, 17",
    lambda text: "犬がXを見た。",
]


@SEEDED
@given(
    st.lists(st.sampled_from(SPANS + WORDS), max_size=25),
    st.sampled_from(MODELS),
    st.sampled_from([8, 24, 256]),
    st.booleans(),
)
@example(["😀", URL, "😀", "The cat"], MODELS[-1], 256, True)
def test_no_model_can_lose_or_alter_a_span(words, model, max_length, split):
    subject = translator(model, max_length)
    [found] = subject.hypotheses([" ".join(words)], split_sentences=split, n_best=2)
    for span in SPANS:
        assert [one.text.count(span) for one in found] == [words.count(span)] * len(found)
    # Nothing may cling to an address, either, which would make it another one.
    addresses = sorted(span.text for span in mask(found[0].text)[1] if "example" in span.text)
    assert [span.strip("()") for span in addresses] == sorted(w for w in words if "example" in w)


@SEEDED
@given(st.lists(st.text(max_size=60), max_size=5), st.sampled_from([8, 256]))
def test_a_model_that_copies_returns_every_character(lines, max_length):
    results = translator(str, max_length).translate(lines)
    for line, result in zip(lines, results, strict=True):
        expected = clean(without_invisible(line)).upper()  # Capitals come back, but "ẞ" as "SS".
        assert sorted("".join(result.upper().split())) == sorted("".join(expected.split()))
        assert len(result.splitlines()) <= 1


def test_n_best_of_several_sentences_are_the_best_combinations():
    [found] = translator().hypotheses(["Go. Run. Stop."], n_best=5, beam_size=5)
    every = sorted(-3.0 - sum(ranks) for ranks in itertools.product(range(5), repeat=3))
    assert [one.score for one in found] == every[::-1][:5]
    assert len({one.text for one in found}) == 5
    assert all(one.score == -3 - one.text.count("*") for one in found)


def test_samples_of_several_sentences_stay_independent():
    [found, blank] = translator().hypotheses(["Go. Run. 😀", ""], n_best=2, top_p=0.9)
    assert [one.text for one in found] == ["GO. RUN. 😀", "GO.* RUN.* 😀"]
    assert blank == [("", 0, False)]


def test_pairs_are_scored_whole_and_in_order(caplog):
    sources = ["a", "A dog. A cat.", "", "dog", "dog " * 40]
    targets = ["bb", "b", "b", "", "b"]
    scores = translator(max_length=32).score(sources, targets, batch_size=1)
    assert scores == [-1.02, -13.01, None, None, None]
    assert "line 5: no score" in caplog.text
    with pytest.raises(UserError, match="2 sources but 1 targets"):
        translator().score(["a", "b"], ["c"])
