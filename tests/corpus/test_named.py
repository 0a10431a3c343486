import re

import pytest

from tf_transformer import Corpus, UserError, Vocabulary
from tf_transformer.corpus import named, prepare, sources


def test_demo_splits_are_disjoint_and_english_determines_german():
    splits = [list(Corpus.load(name)) for name in ("demo", "demo:validation", "demo:test")]
    assert list(map(len, splits)) == [20_000, 300, 300]
    pairs = [pair for split in splits for pair in split]
    assert len({english for english, _ in pairs}) == len(pairs)
    words = [{word for pair in split for word in " ".join(pair).split()} for split in splits]
    assert words[1] | words[2] <= words[0]


def test_demo_is_the_same_everywhere_and_loses_nothing_to_cleaning():
    corpus = Corpus.load("demo:test")
    prepared = prepare(corpus)
    assert "synthetic" in corpus.name and prepared.report.kept == 300
    assert prepared.fingerprint.startswith("bed766f034b3a2ae")


@pytest.mark.parametrize(
    ("english", "german"),
    [
        (r"^The dog sees", r"^Der Hund sieht"),
        (r"sees the dog\.", r"den Hund( sieht)?\."),
        (r"helps? a \w+ cat\.", r"einer \w+en Katze( hilft| helfen)?\."),
        (r"^An old child", r"^Ein altes Kind"),
        (r"thanks? the children", r"den Kindern"),
        (r"^Today the dogs", r"^Heute \w+n die Hunde"),
        (r"because .* follows ", r", weil .* folgt\.$"),
    ],
)
def test_demo_grammar(english, german):
    targets = [de for en, de in named.demo.splits()["train"] if re.search(english, en)]
    assert targets and all(re.search(german, target) for target in targets)


def test_demo_supports_its_vocabulary():
    assert len(Vocabulary.train(Corpus.load("demo"), 600)) == 600


def test_direction():
    english, german = next(iter(Corpus.load("demo:test")))
    assert next(iter(Corpus.load("demo:test", "de", "en"))) == (german, english)
    assert next(iter(Corpus.load("demo:test", target_lang="English"))) == (german, english)
    with pytest.raises(UserError, match="wmt14 is English and German"):
        Corpus.load("wmt14", "en", "fr")


def test_an_unknown_split():
    with pytest.raises(UserError, match="no split 'dev'; it has train, validation, test"):
        Corpus.load("multi30k:dev")


@pytest.mark.parametrize("name", ["demo", "demo:test", "cmudict:small", "cmudict:validation"])
def test_the_size_of_a_corpus_that_needs_no_download(name):
    size = sum(len(f"{source}\n{target}\n".encode()) for source, target in Corpus.load(name))
    assert sources.text_bytes([name]) == pytest.approx(size, rel=0.02)
    assert sources.disk_needed([name]) == 0


def test_the_size_of_files(write):
    pair = f"{write('a.en', 'x' * 10)},{write('a.de', 'x' * 20)}"
    names = [pair, write("wmt14", "x" * 100), write("b.tsv.gz", "x" * 1000)]
    assert sources.text_bytes(names) == 10 + 20 + 100 + 3 * 1000
    assert sources.disk_needed(names) == 0
    with pytest.raises(UserError, match="absent.tsv does not exist"):
        sources.text_bytes(["absent.tsv"])
