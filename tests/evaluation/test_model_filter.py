"""The two filters that are off by default, on noise planted in the synthetic corpus."""

import json
from pathlib import Path

import pytest
from translator.fake_engine import FakeEngine

from tf_transformer import Corpus, UserError, cli, engines
from tf_transformer.corpus import CleaningConfig, prepare
from tf_transformer.evaluation.model_filter import FilterConfig

GOOD = [
    ("We leave for the station at noon.", "Wir fahren mittags zum Bahnhof."),
    ("Please close the window in the kitchen.", "Mach bitte das Fenster in der Küche zu."),
    ("Tom!", "Tom?"),
]
WRONG = [
    ("Her new bicycle is green and very fast.", "Son nouveau vélo est vert et très rapide."),
    ("Der Wasserkocher ist schon wieder kaputt.", "The kettle is broken once again."),
]
BY_LANGUAGE = CleaningConfig(drop_wrong_language=True)


@pytest.mark.parametrize("languages", [("English", "deu_Latn"), (None, None)])
def test_wrong_languages_go_if_asked(tmp_path, languages):
    (tmp_path / "a.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in WRONG + GOOD))
    corpus = Corpus.load(tmp_path / "a.tsv", *languages)
    assert prepare(corpus).report.kept == 5
    prepared = prepare(corpus, BY_LANGUAGE)
    assert list(prepared.train) == GOOD and prepared.report.dropped["wrong_language"] == 2


def test_languages_that_cannot_be_checked(tmp_path):
    (tmp_path / "a.tsv").write_text("A dog.\tHa'DIbaH.\n")
    (tmp_path / "b.tsv").write_text("en\tfr\nA dog.\tUn chien.\n")
    with pytest.raises(UserError, match="cannot tell Klingon"):
        prepare(Corpus.load(tmp_path / "a.tsv", "en", "Klingon"), BY_LANGUAGE)
    with pytest.raises(UserError, match="differ in their languages"):
        prepare(Corpus.load(["demo:test", tmp_path / "b.tsv"]), BY_LANGUAGE)


class Copier(FakeEngine):
    """Finds a target likely as far as it has the source's words, and dislikes every "q"."""

    def score(self, sources, targets):
        self._check([*sources, *targets])
        return [
            -3 * len(set(target.lower().split()) - set(source.split())) - 50 * target.count("Q")
            for source, target in zip(sources, targets, strict=True)
        ]


def test_a_model_drops_misaligned_pairs_but_not_hard_or_long_ones(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(engines, "load", lambda *_, **__: Copier(max_length=150))
    monkeypatch.chdir(tmp_path)
    sources = [source.lower() for source, _ in Corpus.load("demo:test")]
    good = [(one, one.upper()) for one in [*sources[:90], "quiz quota queue", "long " * 150 + "."]]
    bad = [(source, f"NOTHING OF IT {n}") for n, source in enumerate(sources[90:100])]
    Path("a.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in bad + good))
    flags = ["prepare", "--data=a.tsv", "--filter_model=m", "--nodrop_length_ratio"]
    assert cli.main([*flags, "--json", "--output=b.jsonl"]) == 0
    assert json.loads(capsys.readouterr().out)["dropped"]["unlikely"] == 10
    assert list(Corpus.load("b.jsonl")) == good
    assert cli.main([*flags, "--source_lang=fr"]) == 1
    assert "translates from en" in capsys.readouterr().err
    Path("a.tsv").write_text("A dog.\tEin Hund.\n")
    assert cli.main(flags) == 1 and "too few pairs" in capsys.readouterr().err


@pytest.mark.slow
def test_the_shipped_model_on_real_pairs(real_model, real_data):
    pairs = list(Corpus.load(real_data / "tatoeba" / "test.tsv"))[:80]
    good, bad = pairs[:64], [(pairs[n][0], pairs[n - 40][1]) for n in range(64, 80)]
    corpus = Corpus.from_pairs(good + bad)
    kept = set(
        prepare(corpus, judge=FilterConfig(filter_model=str(real_model)).judge(corpus)).train
    )
    assert len(kept & set(good)) >= 0.95 * len(good) and len(kept & set(bad)) <= 0.25 * len(bad)
