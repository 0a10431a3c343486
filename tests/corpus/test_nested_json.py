"""JSON arrays, and pairs that lie deeper than a record's own keys."""

import json
from pathlib import Path

import pytest

from tf_transformer import Corpus, UserError

FILES = Path(__file__).with_name("files")
PAIRS = [
    ("The lamp is on.", "ランプがついています。"),
    ("The door is shut.", "ドアが閉まっています。"),
]
ROWS = [{"en": en, "ja": ja} for en, ja in PAIRS]
TITLES = {"id": "a_1", "tag": "At home", "title": "The lamp", "source_lang": "en"}


@pytest.mark.parametrize("name", ["array.json", "nested.json", "nested.jsonl"])
def test_the_pairs_are_found_in_the_direction_asked_for(name):
    assert list(Corpus.load(FILES / name, "en", "ja")) == list(Corpus.load(FILES / name)) == PAIRS
    assert list(Corpus.load(FILES / name, "ja", "en")) == [pair[::-1] for pair in PAIRS]
    with pytest.raises(UserError, match="not clear which two are en and de"):
        Corpus.load(FILES / name, "en", "de")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        ROWS,
        {"version": "one", "data": ROWS},
        {"rows": [{"row": {"translation": row}} for row in ROWS]},
        [TITLES | {"pair": row} for row in ROWS],
        [TITLES | {"turns": turns} for turns in ([], ROWS)],
        [TITLES | {"turns": [{"target": ja, "source": en, "by": "Ann"} for en, ja in PAIRS]}],
        [row | {"meta": {"title": "The lamp", "source": "web"}, "tags": ["home"]} for row in ROWS],
    ],
)
def test_the_shapes_of_json(read, document, indent):
    assert read("a.json", json.dumps(document, indent=indent), source_lang="en") == PAIRS


def test_indented_objects_one_after_another(read):
    assert read("a.jsonl", "\n".join(json.dumps(row, indent=2) for row in ROWS)) == PAIRS


@pytest.mark.parametrize(
    ("nested", "keys"),
    [
        ({"turns": [{"left": en, "right": ja} for en, ja in PAIRS]}, ("left", "turns.right")),
        ({"turns": [{"a": {"s": en}, "b": {"s": ja}} for en, ja in PAIRS]}, ("a.s", "b.s")),
        ({"head": ROWS[0], "turns": ROWS}, ("turns.en", "turns.ja")),
        ({"turns": PAIRS}, None),
    ],
)
def test_titles_are_never_taken_for_pairs_that_lie_deeper(read, nested, keys):
    content = json.dumps(TITLES | nested)
    with pytest.raises(UserError, match="not clear which two hold the pairs.*--source_column"):
        read("a.jsonl", content, source_lang="en", target_lang="ja")
    if keys:
        assert read("a.jsonl", content, source_column=keys[0], target_column=keys[1]) == PAIRS


def test_a_records_own_pair_comes_first_with_a_warning(read, caplog):
    content = "\n".join(json.dumps(row | {"terms": [{"en": "a", "ja": "あ"}]}) for row in ROWS)
    assert read("a.jsonl", content) == PAIRS
    assert 'the pairs under "terms" are not read' in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(ROWS, indent=2)[:-9], "line 8: not valid JSON.*cut short"),
        (json.dumps({"turns": [ROWS[0], {"en": "A."}]}), 'the key "turns.ja" is missing'),
        (json.dumps(TITLES | {"en": ["A."], "ja": ["あ"]}), 'the key "en" must be a string'),
        pytest.param(json.dumps(dict.fromkeys(range(1001), "A.")), "1,001 keys", id="messages"),
        ("[]", "lacks a record"),
    ],
)
def test_broken_json(read, content, message):
    with pytest.raises(UserError, match=message):
        read("a.json", content)
