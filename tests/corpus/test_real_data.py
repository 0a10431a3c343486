import pytest
import wmt_stand_in

from tf_transformer import Corpus
from tf_transformer.corpus import prepare

# Counted by a separate Perl script, from the rules in docs/data.md.
DROPPED = {
    "europarl": {"empty": 49, "too_long": 2, "length_ratio": 6, "copy": 15, "duplicate": 81},
    "news-commentary": {"empty": 31, "too_long": 1, "length_ratio": 2, "copy": 62, "duplicate": 31},
    "commoncrawl": {"length_ratio": 216, "copy": 1, "duplicate": 1},
}


def sample(real_data, source, target=None):
    names = (source, target) if target else (f"{source}.en", f"{source}.de")
    return Corpus.load(",".join(str(real_data / "wmt14-sample" / name) for name in names))


def words(corpus):
    return [(source.split(), target.split()) for source, target in corpus]


@pytest.mark.parametrize("name", DROPPED)
def test_dirty_corpora(real_data, name):
    report = prepare(sample(real_data, name)).report
    assert {reason: count for reason, count in report.dropped.items() if count} == DROPPED[name]
    assert (report.read, report.kept) == (10_000, 10_000 - sum(DROPPED[name].values()))


@pytest.mark.parametrize(("english", "german"), [("src", "ref"), ("ref", "src")])
def test_sgml_gives_the_plain_test_set(real_data, english, german):
    names = f"newstest2014-deen-{english}.en.sgm", f"newstest2014-deen-{german}.de.sgm"
    pairs = words(sample(real_data, *names))
    assert len(pairs) == 3003 and pairs == words(sample(real_data, "newstest2014"))


@pytest.mark.parametrize("split", ["dev", "test", pytest.param("train", marks=pytest.mark.slow)])
def test_tatoeba_keeps_every_quote(real_data, split):
    path = real_data / "tatoeba" / f"{split}.tsv"
    rows = path.read_bytes().decode().removesuffix("\n").split("\n")
    quotes = [source.count('"') + target.count('"') for source, target in Corpus.load(path)]
    assert quotes == [row.count('"') for row in rows]


def test_multi30k(real_data):
    splits = "train", "validation", "test"
    assert [len(Corpus.load(f"multi30k:{split}")) for split in splits] == [29_000, 1014, 1000]


@pytest.mark.slow
@pytest.mark.release
def test_the_wmt14_builder_on_the_samples(real_data, tmp_path, monkeypatch):
    train = [pair for name in DROPPED for pair in sample(real_data, name)]
    validation, test = (list(sample(real_data, f"newstest{year}")) for year in (2013, 2014))
    for name, value in wmt_stand_in.prepare(tmp_path, train, validation, test).items():
        monkeypatch.setenv(name, value)
    assert [len(Corpus.load(name)) for name in ("wmt14", "wmt14:validation")] == [29_920, 3000]
    assert sorted(Corpus.load("wmt14:test")) == sorted(test)
