"""Several systems, further measures, and files that hold more than plain lines."""

import gzip
import io
import json
import random
from pathlib import Path

import pytest
import sacrebleu
from sacrebleu.significance import PairedTest
from translator.fake_engine import FakeEngine

from tf_transformer import engines
from tf_transformer.cli import main
from tf_transformer.evaluation import comparison, scores

FILES = Path(__file__).with_name("files")
CORPORA = Path(__file__).parents[1] / "corpus" / "files"
GERMAN = [
    "Der Wasserkocher ist an.",
    "Wir fahren mittags los.",
    "Ihr Fahrrad ist grün.",
    "Mach bitte das Fenster zu.",
]


@pytest.fixture
def evaluate(capsys, tmp_path, monkeypatch):
    """The JSON that the command prints, or None if it fails. `error` is what it has said."""
    monkeypatch.chdir(tmp_path)

    def run(*flags):
        status = main(["evaluate", "--json", *flags])
        output, run.error = capsys.readouterr()
        return None if status else json.loads(output)

    return run


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return lines


@pytest.fixture
def systems(evaluate):
    """References, and systems that get a share of their words wrong."""
    draw = random.Random(0)
    words = [[f"w{draw.randrange(99)}" for _ in range(9)] for _ in range(30)]
    shares = {"ref": 0, "good": 0.2, "alike": 0.2, "bad": 0.6}
    return {
        name: write(name, [" ".join("x" if draw.random() < share else w for w in s) for s in words])
        for name, share in shares.items()
    }


def test_a_comparison_is_sacrebleus_paired_bootstrap(evaluate, systems):
    found = evaluate("--hypotheses=good", "--references=ref", "--against=alike,bad,good")["systems"]
    assert [one.pop("name") for one in found] == ["good", "alike", "bad", "good"]
    assert found[0] == evaluate("--hypotheses=good", "--references=ref")
    named = [(name, systems[name]) for name in ("good", "alike", "bad")]
    _, expected = PairedTest(named, {"BLEU": sacrebleu.BLEU()}, [systems["ref"]], "bs")()
    alike, bad, same = (one["p_value"] for one in found[1:])
    assert [alike, bad] == [one.p_value for one in expected["BLEU"][1:]]
    assert bad < 0.01 and alike > 0.05 and same == 1


def test_the_table_and_the_further_measures(systems, capsys):
    flags = "--hypotheses=good", "--references=ref", "--against=bad", "--ter", "--chrf_plus_plus"
    assert main(["evaluate", *flags]) == 0
    head, _, row, *notes = capsys.readouterr().out.splitlines()
    metrics = sacrebleu.BLEU(), sacrebleu.CHRF(), sacrebleu.CHRF(word_order=2), sacrebleu.TER()
    expected = [
        f"{one.corpus_score(systems['bad'], [systems['ref']]).score:.2f}" for one in metrics
    ]
    assert head.split() == ["system", "BLEU", "chrF", "chrF++", "TER", "p"]
    assert row.split() == ["bad", *expected, "0.001"]
    assert f"TER: {metrics[3].get_signature()}" in notes


def test_each_sentence_has_its_scores(evaluate):
    write("a", ["Ja gut", "Der Hund bellt laut ."]), write("b", ["Nein", ""])
    references = write("ref", ["Ja gut", "Der Hund bellt leise ."])
    assert evaluate("--hypotheses=a", "--references=ref", "--against=b", "--sentence_scores=s")
    rows = list(map(json.loads, Path("s").read_text().splitlines()))
    assert [(row["system"], row["sentence"]) for row in rows] == [
        ("a", 1),
        ("a", 2),
        ("b", 1),
        ("b", 2),
    ]
    second = sacrebleu.sentence_bleu(rows[1]["hypothesis"], references[1:]).score
    assert [row["bleu"] for row in rows] == pytest.approx([100, second, 0, 0], abs=1e-4)
    assert not evaluate("--hypotheses=a", "--references=ref", "--against=b", "--sentence_scores=b")
    assert "same file as --against" in evaluate.error and Path("b").read_text() == "Nein\n\n"


def test_models_are_compared_on_one_test_set(evaluate, monkeypatch):
    by_name = {"loud": FakeEngine(), "mute": FakeEngine(lambda text: "hm")}
    monkeypatch.setattr(engines, "load", lambda name, *_, **__: by_name[name])
    write("a.en", GERMAN), write("a.de", [line.upper() for line in GERMAN])
    flags = "--model=loud", "--against=mute", "--data=a.en,a.de", "--output=out"
    loud, mute = evaluate(*flags, "--sentence_scores=s")["systems"]
    assert (loud["name"], round(loud["bleu"]), mute["name"], mute["bleu"]) == (
        "loud",
        100,
        "mute",
        0,
    )
    assert Path("out").read_text() == Path("a.de").read_text()
    assert json.loads(Path("s").read_text().splitlines()[-1])["source"] == GERMAN[-1]
    assert evaluate("--model=mute", "--model=loud", "--data=a.en,a.de")["bleu"] == loud["bleu"]
    assert "--model is given twice" in evaluate.error and "--against" in evaluate.error


def test_of_two_files_of_hypotheses_the_last_counts_with_a_warning(evaluate, systems):
    assert evaluate("--hypotheses=bad", "--hypotheses=ref", "--references=ref")["chrf"] == 100
    assert "--hypotheses is given twice" in evaluate.error and "--against" in evaluate.error


def test_too_large_a_comparison_is_refused(evaluate, systems, monkeypatch):
    monkeypatch.setattr(comparison, "MOST_SENTENCES", 29)
    assert not evaluate("--hypotheses=good", "--references=ref", "--against=bad")
    assert "at most 29 sentences" in evaluate.error


@pytest.mark.parametrize("language", ["my", "mya_Mymr", "Burmese", "lao", "tha", "khm", "shn_Mymr"])
def test_a_language_without_spaces_by_any_of_its_names(evaluate, language):
    files = f"--hypotheses={FILES}/burmese.hyp", f"--references={FILES}/burmese.ref"
    assert evaluate(*files, f"--target_lang={language}")["bleu"] == pytest.approx(69.07, abs=0.005)
    assert scores.choose_tokenizer(None, language) == "char"


def test_a_blank_is_no_reference(evaluate):
    files = f"--hypotheses={FILES}/gap.hyp", f"--references={FILES}/gap.ref-a,{FILES}/gap.ref-b"
    for tokenize in "13a", "moses":
        assert evaluate(*files, f"--tokenize={tokenize}")["bleu"] == pytest.approx(56.47, abs=0.005)


def test_markup_is_not_scored(evaluate, monkeypatch):
    references = f"--references={FILES}/wmt-reference.xml"
    result = evaluate(f"--hypotheses={FILES}/wmt-unrelated.xml", references)
    assert result["bleu"] < 5 and result["sentences"] == 4
    packed = gzip.compress((FILES / "wmt-unrelated.xml").read_bytes())
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(packed)))
    assert evaluate("--hypotheses=-", references) == result


@pytest.mark.parametrize("name", ["wmt-test.xml", "messages.po", "messages.xlf", "messages-2.xlf"])
def test_a_file_with_both_sides_gives_its_target(evaluate, name):
    write("plain", GERMAN)
    assert evaluate("--hypotheses=plain", f"--references={CORPORA / name}")["chrf"] == 100
    assert evaluate(f"--hypotheses={CORPORA / name}", "--references=plain")["chrf"] == 100


def test_all_of_wmts_references_and_systems_but_not_its_test_suites(evaluate):
    def part(tag, name, text):
        return f'<{tag} lang="de" {name}><p><seg id="1">{text}</seg></p></{tag}>'

    systems = part("hyp", 'system="S"', GERMAN[1]) + part("hyp", 'system="T"', "Nein")
    references = part("ref", 'translator="A"', GERMAN[0]) + part("ref", 'translator="B"', GERMAN[1])
    source = '<src lang="en"><seg id="1">Go.</seg></src>'
    documents = (
        f'<doc id="a">{source}{references}{systems}</doc><doc id="b">{source}{systems}</doc>'
    )
    Path("all.xml").write_text(f"<dataset><collection>{documents}</collection></dataset>")
    found = evaluate("--hypotheses=all.xml", "--references=all.xml")["systems"]
    assert [(one["name"], round(one["bleu"])) for one in found] == [
        ("all.xml:S", 100),
        ("all.xml:T", 0),
    ]
    assert found[0]["signature"].startswith("nrefs:2") and found[0]["sentences"] == 1
    assert not evaluate("--hypotheses=all.xml", "--references=all.xml", "--target_lang=fr")
    assert "has translations into de" in evaluate.error
    Path("other.xml").write_text(Path("all.xml").read_text().replace('id="a"', 'id="c"'))
    assert not evaluate("--hypotheses=other.xml", "--references=all.xml")
    assert "document c where all.xml" in evaluate.error


@pytest.mark.parametrize(
    "line", ['<?xml version="1.0"?><html/>', '{"source": "a", "translations": [{"text": "b"}]}']
)
def test_other_markup_is_refused(evaluate, line):
    write("out.txt", [line]), write("ref", ["b"])
    assert not evaluate("--hypotheses=out.txt", "--references=ref") and "out.txt" in evaluate.error


@pytest.mark.parametrize(
    "hypotheses", [["Hund.", "Katze."] * 2, ["?", "?", *["Hund.", "Katze."] * 2]]
)
def test_hypotheses_may_have_the_lines_of_a_test_suite_or_not(evaluate, hypotheses):
    content = (CORPORA / "repeated-ids.xml").read_text()
    document = content[content.index("<doc") : content.index("</collection>")]
    suite = document.replace("<doc", '<doc testsuite="idioms"')
    Path("ref.xml").write_text(content.replace(document, suite + document * 2))
    write("plain", hypotheses)
    result = evaluate("--hypotheses=plain", "--references=ref.xml")
    assert (result["sentences"], result["chrf"]) == (4, 100)
