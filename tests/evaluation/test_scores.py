import json
import math

import pytest

from tf_transformer import UserError
from tf_transformer.evaluation import scores
from tf_transformer.text.lines import read_lines

REFERENCE = "The old dog sleeps in the garden"


def test_bleu_equals_its_definition():
    # Five of six words match, then 3 of 5 pairs, 2 of 4 triples and 1 of 3 runs of four.
    expected = 100 * math.exp(1 - 7 / 6) * (5 / 6 * 3 / 5 * 2 / 4 * 1 / 3) ** 0.25
    assert scores.bleu(["The old dog sleeps at garden"], [REFERENCE]) == pytest.approx(expected)


def test_case_counts_unless_it_is_ignored():
    cased = scores.score([REFERENCE.upper()], [[REFERENCE]])
    uncased = scores.score([REFERENCE.upper()], [[REFERENCE]], lowercase=True)
    assert cased.bleu == 0
    assert (uncased.bleu, uncased.chrf) == pytest.approx((100, 100))
    assert "case:mixed" in cased.signature
    assert "case:lc" in uncased.signature


def test_the_papers_bleu_splits_compounds_and_is_given_only_when_asked_for():
    texts = ['Ein Bild-Editor heißt "Feder".'], [["Ein Text-Editor heißt „Feder“."]]
    assert "paper_bleu" not in json.loads(scores.score(*texts).to_json())
    result = scores.score(*texts, paper_bleu=True)
    # Nine tokens, of which only the second is wrong.
    expected = 100 * (8 / 9 * 6 / 8 * 5 / 7 * 4 / 6) ** 0.25
    assert json.loads(result.to_json())["paper_bleu"] == pytest.approx(expected)
    assert "paper BLEU" in result.summary()


def test_moses_normalises_punctuation_and_says_so():
    texts = ['er sagt " hallo " zu uns .'], [["Er sagt „Hallo“ zu uns."]]
    result = scores.score(*texts, tokenize="moses", lowercase=True)
    assert result.bleu == pytest.approx(100)
    assert "case:lc|eff:no|tok:moses-de" in result.signature


@pytest.mark.parametrize(
    ("language", "reference", "expected"),
    [
        ("de", "Der Hund schläft.", "13a"),
        (None, "Der Hund heißt 小白.", "13a"),
        ("zh-Hans", "", "zh"),
        (None, "狗在花园里睡觉。", "zh"),
        ("ja", "", "ja-mecab"),
        (None, "犬が庭で寝ています。", "ja-mecab"),
        (None, "개가 자고 있다.", "ko-mecab"),
        (None, "สุนัขนอนอยู่ในสวน", "char"),
    ],
)
def test_the_tokeniser_suits_the_target(monkeypatch, language, reference, expected):
    monkeypatch.setattr(scores.importlib.util, "find_spec", lambda name: True)
    assert scores.choose_tokenizer(None, language, [reference]) == expected


def test_without_mecab_japanese_is_scored_by_character(monkeypatch):
    monkeypatch.setattr(scores, "_MECAB", {"ja-mecab": ("ja", ("a_module_that_is_missing",))})
    texts = ["犬が庭で寝ています。"], [["猫が庭で寝ています。"]]
    result = scores.score(*texts)
    assert "tok:char" in result.signature
    assert result.bleu == scores.bleu(texts[0], texts[1][0]) > 80
    with pytest.raises(UserError, match=r"sacrebleu\[ja\]"):
        scores.score(*texts, tokenize="ja-mecab")


@pytest.mark.parametrize(
    ("hypotheses", "reference_sets", "message"),
    [
        (["a"], [["a"], ["a", "b"]], "1 hypotheses but 2 references"),
        (["a"], ["a"], "list of sentences"),
        ("a", [["a"]], "list of sentences"),
        ([], [[]], "nothing to score"),
    ],
)
def test_texts_that_do_not_pair_up_are_refused(hypotheses, reference_sets, message):
    with pytest.raises(UserError, match=message):
        scores.score(hypotheses, reference_sets)


@pytest.mark.parametrize(
    ("name", "language", "words"),
    [
        ("test_2016_flickr", "de", 12103),
        ("test_2016_flickr", "en", 12968),
        ("val", "de", 12828),
        ("val", "en", 13308),
    ],
)
def test_moses_gives_the_word_counts_that_multi30k_publishes(real_data, name, language, words):
    tokens = scores._moses_tokenizer(language, lowercase=True)
    lines = read_lines(real_data / f"multi30k/{name}.{language}.gz")
    assert sum(len(tokens(line).split()) for line in lines) == words


def test_ter_by_character_does_not_have_the_default_signature():
    texts = ["猫が庭で寝ています。"], [["犬が庭で寝ています。"]]
    by_word, by_character = (
        scores.score(*texts, ter=True, tokenize=way) for way in ("13a", "char")
    )
    assert (by_word.ter, by_character.ter) == pytest.approx((100, 10))
    assert "tok:tercom|norm:no" in by_word.ter_signature
    assert by_character.ter_signature == by_word.ter_signature.replace("tok:tercom", "tok:char")
    assert "tok:" not in by_character.chrf_signature
