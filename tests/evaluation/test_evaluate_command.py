import json
from pathlib import Path

import pytest
from translator.fake_engine import FakeEngine

from tf_transformer import Corpus, engines
from tf_transformer.cli import main

LINES = "The dog runs in the garden.\nThe cat sleeps. It is old.\n"
FILES = ["--hypotheses=hyp.txt", "--references=ref.txt"]


@pytest.fixture
def engine(monkeypatch, tmp_path):
    engine = FakeEngine()
    monkeypatch.setattr(engines, "load", lambda *_, **__: engine)
    monkeypatch.chdir(tmp_path)
    for name, text in [("hyp.txt", LINES), ("ref.txt", LINES), ("upper.txt", LINES.upper())]:
        Path(name).write_text(text)
    return engine


@pytest.fixture
def evaluate(capsys):
    def run(*flags):
        assert main(["evaluate", "--json", *flags]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return run


def test_a_model_is_scored_on_whole_lines(engine, evaluate):
    result = evaluate("--model=m", "--data=hyp.txt,upper.txt", "--beam_size=2", "--output=out.txt")
    assert (result["bleu"], result["chrf"]) == pytest.approx((100, 100))
    assert result["signature"].startswith("nrefs:1|case:mixed|eff:no|tok:13a")
    assert sorted(engine.seen) == sorted(LINES.splitlines())
    assert engine.decodings[0].beam_size == 2
    assert Path("out.txt").read_text() == LINES.upper()


def test_it_says_whether_it_scored_the_bare_model(engine, evaluate, capsys):
    Path("pairs.tsv").write_text("It is %s now.\tIT IS %s NOW.\n")
    protected, bare = (
        evaluate("--model=m", "--data=pairs.tsv", f"--{no}protect") for no in ("", "no")
    )
    assert (protected["protect"], bare["protect"]) == (True, False)
    assert protected["chrf"] == pytest.approx(100) and bare["chrf"] < 90
    assert main(["evaluate", "--model=m", "--data=pairs.tsv", "--noprotect"]) == 0
    assert "Scored the bare model" in capsys.readouterr().out


def test_a_named_corpus_means_its_test_set_in_the_models_direction(engine, evaluate):
    engine.languages = engine.languages._replace(source="de", target="en")
    evaluate("--model=m", "--data=demo", "--noprotect")
    assert set(engine.seen) == {german for _, german in Corpus.load("demo:test")}


@pytest.mark.parametrize("flag", ["--source_lang=fr", "--target_lang=de"])
def test_one_language_flag_leaves_the_other_side_to_the_model(engine, evaluate, flag):
    engine.languages = engine.languages._replace(source="fr", target="de")
    Path("pairs.tsv").write_text("en\tfr\tit\tde\nA dog\tUn chien\tUn cane\tUN CHIEN\n")
    assert evaluate("--model=m", "--data=pairs.tsv", flag)["chrf"] == pytest.approx(100)


def test_the_summary_has_each_score_with_its_signature(engine, capsys):
    assert main(["evaluate", *FILES]) == 0
    bleu, chrf = capsys.readouterr().out.splitlines()
    assert bleu.startswith("BLEU 100.00  nrefs:1|")
    assert chrf.startswith("chrF 100.00  nrefs:1|")


def test_each_reference_counts(engine, evaluate):
    result = evaluate("--hypotheses=hyp.txt", "--references=upper.txt,ref.txt")
    assert result["bleu"] == pytest.approx(100)
    assert result["signature"].startswith("nrefs:2")


@pytest.mark.parametrize(
    ("hypotheses", "references", "sentences"),
    [
        ("a\nb\n\n\n", "a\nb", 2),
        ("a\nb", "a\nb\n\n", 2),
        ("a\n\n", "a\nb\n", 2),
        ("a\nb\n", "a\n\n", 2),
    ],
)
def test_blank_lines_at_the_end_count_only_beside_text(
    engine, evaluate, hypotheses, references, sentences
):
    Path("hyp.txt").write_text(hypotheses)
    Path("ref.txt").write_text(references)
    assert evaluate(*FILES)["sentences"] == sentences


def test_a_blank_reference_is_scored_with_a_warning(engine, capsys):
    Path("ref.txt").write_text("\nThe cat sleeps.\n")
    assert main(["evaluate", *FILES]) == 0
    assert "blank, the first on line 1" in capsys.readouterr().err


def test_references_may_be_sgml(engine, evaluate):
    segments = [f'<seg id="{n}">{line}</seg>' for n, line in enumerate(LINES.splitlines(), 1)]
    document = ['<refset trglang="en">', '<doc docid="1">', *segments, "</doc>", "</refset>"]
    Path("ref.sgm").write_text("\n".join(document))
    assert evaluate("--hypotheses=hyp.txt", "--references=ref.sgm")["bleu"] == pytest.approx(100)


def test_the_references_ending_names_the_language(engine, evaluate):
    Path("ref.txt").rename("ref.en.txt")
    flags = "--hypotheses=hyp.txt", "--references=ref.en.txt", "--tokenize=moses"
    assert "tok:moses-en" in evaluate(*flags)["signature"]
    assert "tok:moses-fr" in evaluate(*flags, "--target_lang=French")["signature"]
    engine.languages = engine.languages._replace(source=None, target=None)
    flags = "--model=m", "--data=hyp.txt,ref.en.txt", "--tokenize=moses"
    assert "tok:moses-en" in evaluate(*flags)["signature"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give either"),
        (["--model=m"], "This command has --model."),
        (["--model=m", *FILES], "Give either"),
        ([*FILES, "--beam_size=2"], "--beam_size goes with --model"),
        ([*FILES, "--tokenize=flores200"], "tokenize"),
        (["--hypotheses=no.txt", "--references=ref.txt"], "--hypotheses=no.txt does not exist"),
        (["--hypotheses=hyp.txt", "--references=ref.txt,"], "empty name"),
        (["--hypotheses=hyp.txt", "--references=empty.txt"], "empty.txt holds no text"),
        (["--hypotheses=one.txt", "--references=ref.txt"], "one.txt has 1 lines but ref.txt has 2"),
        (["--hypotheses=hyp.txt", "--references=one.txt"], "hyp.txt has 2 lines but one.txt has 1"),
        (["--hypotheses=hyp.txt", "--references=one.txt,ref.txt"], "one.txt has 1 lines but ref"),
        (["--model=m", "--data=empty.txt,empty.txt"], "empty.txt"),
        (["--model=m", "--data=hyp.txt,ref.txt", "--output=ref.txt"], "same file as --data"),
    ],
)
def test_mistakes_get_one_message(engine, capsys, flags, message):
    Path("one.txt").write_text("A dog.\n")
    Path("empty.txt").write_text("")
    assert main(["evaluate", *flags]) == 1
    out, error = capsys.readouterr()
    assert message in error
    assert (out, error.count("\n")) == ("", 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("references", "bleu", "chrf"),
    [pytest.param("a", 35.6851, 62.1349, marks=pytest.mark.release), ("ab", 48.3994, 66.6827)],
)
def test_wmt22s_official_scores(real_data, evaluate, references, bleu, chrf):
    names = ",".join(f"{real_data}/scoring/wmt22.ref-{letter}.de" for letter in references)
    result = evaluate(f"--hypotheses={real_data}/scoring/wmt22.system.de", f"--references={names}")
    assert (result["bleu"], result["chrf"]) == pytest.approx((bleu, chrf), abs=5e-5)


@pytest.mark.slow
def test_newstest2014_by_sacrebleu_and_as_the_paper_scored_it(real_data, evaluate):
    result = evaluate(
        f"--hypotheses={real_data}/scoring/newstest2014.system.de",
        f"--references={real_data}/wmt14-sample/newstest2014.de",
        "--paper_bleu",
    )
    assert (result["bleu"], result["paper_bleu"]) == pytest.approx((23.82, 24.90), abs=5e-3)
