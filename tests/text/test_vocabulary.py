import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tf_transformer import Corpus, TransformerConfig, UserError, Vocabulary
from tf_transformer.text import vocabulary as module


@pytest.fixture(scope="module")
def pairs():
    return list(Corpus.load("demo:validation"))


@pytest.fixture(scope="module")
def vocabulary(pairs):
    return Vocabulary.train(pairs, 400)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\u2581")))
def test_any_text_comes_back(vocabulary, text):
    ids = vocabulary.encode(text)
    expected = " ".join(filter(None, unicodedata.normalize("NFC", text).split(" ")))
    assert vocabulary.decode(ids) == expected
    assert not {0, 1, 2, 3} & set(ids)


@pytest.mark.parametrize("text", ["5 m² … ½ ﬁ Ａ", "<s> </s> <pad> <unk> <0x41>", "👩‍👩‍👧 犬"])
def test_text_is_not_rewritten(vocabulary, text):
    assert vocabulary.decode([2, *vocabulary.encode(text), 3, 0]) == text


def test_it_has_its_size_and_the_default_ids(vocabulary, tmp_path):
    vocabulary.save(tmp_path / "v.model")
    loaded = Vocabulary.load(tmp_path / "v.model")
    assert (len(loaded), loaded.special_ids) == (400, {"pad_id": 0, "start_id": 2, "end_id": 3})
    with pytest.raises(UserError, match="vocab_size=401 but the vocabulary has 400"):
        loaded.check_fits(TransformerConfig(vocab_size=401))


def test_the_sample_is_bounded_seeded_and_from_all_of_the_corpus():
    corpus = [f"{n}" for n in range(5000)]
    sample = module.reservoir(corpus, 500, seed=1)
    assert len(sample) == 500
    assert sample == module.reservoir(corpus, 500, seed=1) != module.reservoir(corpus, 500, seed=2)
    assert 200 < sum(int(text) < 2500 for text in sample) < 300


@pytest.mark.parametrize(
    ("size", "cure"), [(30_000, r"to (\d+) or less"), (100, r"to (\d+) or more")]
)
def test_an_impossible_size_names_one_that_works(pairs, size, cure):
    with pytest.raises(UserError, match=cure) as caught:
        Vocabulary.train(pairs, size)
    suggested = int(str(caught.value).split("vocab_size to ")[1].split()[0])
    assert len(Vocabulary.train(pairs, suggested)) == suggested


@pytest.mark.parametrize("content", [b"", b"the\ndog\n"])
def test_another_kind_of_file_is_refused(tmp_path, content):
    (tmp_path / "v.model").write_bytes(content)
    with pytest.raises(UserError, match=r"v\.model is damaged"):
        Vocabulary.load(tmp_path / "v.model")


def test_tags_are_pieces_only_where_the_sources_have_them(tmp_path):
    pairs = [(f"a dog number {n}", f"ein Hund Nummer {n}") for n in range(200)]
    tagged = [(f">>{'fr' if n % 2 else 'de'}<< {a}", b) for n, (a, b) in enumerate(pairs)]
    Vocabulary.train(tagged, 320).save(tmp_path / "tagged.model")
    assert Vocabulary.load(tmp_path / "tagged.model").tags == {">>de<<", ">>fr<<"}
    assert Vocabulary.train(pairs, 320).split_tag(">>fr<< a dog") == ("", ">>fr<< a dog")
    # As in the first release's models, the tags are cut, but go before each sentence all the same.
    partly = Vocabulary.train(tagged + pairs, 320)
    assert not partly.tags
    assert partly.split_tag(">>fr<< a dog") == (">>fr<<", " a dog")
