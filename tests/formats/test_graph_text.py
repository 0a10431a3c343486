"""What the SavedModel does to text is what Python does."""

import unicodedata

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from text.test_sentences import CASES
from translator.fake_engine import vocabulary

from tf_transformer.engines.saved_model import text as graph
from tf_transformer.text import sentences
from tf_transformer.text.lines import clean

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=15)


def decoded(strings):
    return [text.decode() for text in strings.numpy()]


def test_each_character_is_cleaned_alike():
    characters = [chr(code) for code in range(0x3100)] + ["\ufeff", "🙂"]
    texts = [f"{c}a{c}{c}b{c}" for c in characters if unicodedata.category(c) != "Cn"]
    assert decoded(graph.clean(texts)) == list(map(clean, texts))


AWKWARD = ["\x1b[1;31m", "\x1b[", "m", "\ufeff", "\r\n", "\0", " ", "\xa0", "a", "\u0308", "\ufffd"]
fragments = (
    st.sampled_from([text.encode() for text in AWKWARD])
    | st.characters(exclude_categories=["Cn", "Cs"]).map(str.encode)
    | st.sampled_from([b"\xff", b"\xc3", b"\xe2\x82", b"\xed\xa0\x80", b"\x80"])
)


@SEEDED
@given(st.lists(st.lists(fragments, max_size=8).map(b"".join), min_size=20, max_size=20))
def test_any_bytes_are_cleaned_alike(lines):
    expected = [clean(line.decode(errors="surrogateescape")) for line in lines]
    assert decoded(graph.clean(lines)) == expected


@pytest.mark.parametrize("language", sorted({case[0] for case in CASES}, key=str))
def test_sentences_are_split_alike(language):
    # The graph knows neither emoji nor markup.
    cases = [text for its, text in CASES if its == language and not set("😀<") & set(text)]
    found = graph.split(
        tf.constant([text.replace("|", "") for text in cases]), language, vocabulary()
    )
    assert list(map(decoded, found)) == [[one.strip() for one in text.split("|")] for text in cases]


@SEEDED
@given(
    st.lists(st.lists(st.sampled_from(["One.", "", "一", "二つ。", "ไป"]), min_size=1), min_size=1)
)
def test_translations_are_joined_alike(rows):
    ragged = tf.ragged.constant(rows)
    assert decoded(graph.join(ragged, ragged)) == list(map(sentences.join, rows))


def test_a_line_is_a_sentence_even_without_a_stop_and_keeps_its_end():
    texts = ["A title\r\n\nSee Dr.\nGo. Run.\n", "One line", "\n"]
    found = graph.split(graph.clean_lines(tf.constant(texts)), "en", vocabulary())
    cleaned = found.with_values(graph.clean(found.values))
    assert decoded(cleaned[0]) == ["A title", "See Dr.", "Go.", "Run.", ""]
    assert decoded(graph.join(cleaned, found)) == ["A title\n\nSee Dr.\nGo. Run.\n", "One line", ""]


@pytest.mark.parametrize("language", ["en", "de"])
def test_real_news_is_split_alike(real_data, language):
    lines = (real_data / f"wmt14-sample/newstest2013.{language}").read_text("utf-8").split("\n")
    paragraphs = [clean(" ".join(lines[start : start + 3])) for start in range(0, 3000, 3)]
    found = graph.split(tf.constant(paragraphs), language, vocabulary()).to_list()
    same = [
        [one.decode() for one in theirs] == [one.strip() for one in sentences.split(text, language)]
        for text, theirs in zip(paragraphs, found, strict=True)
    ]
    assert sum(same) >= 970
