"""The flags that `translate` and `evaluate` have in common."""

import json
from pathlib import Path

import pytest
from translator.fake_engine import FakeEngine

from tf_transformer import Translator, engines
from tf_transformer.cli import main

COMMANDS = [["translate", "--input=in.txt"], ["evaluate", "--data=in.txt,in.txt"]]


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """The options that the engine was loaded with."""
    options = {}
    monkeypatch.setattr(engines, "load", lambda *_, **given: options.update(given) or FakeEngine())
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("The dog runs in the garden.\n")
    return options


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_compiling_and_precision_reach_the_engine(asked, command):
    assert main([*command, "--model=m", "--jit_compile=on", "--precision=bfloat16"]) == 0
    assert (asked["jit_compile"], asked["precision"]) == ("on", "bfloat16")


def test_they_reach_it_from_python_too(asked):
    Translator.load("m", jit_compile="off", precision="float16")
    assert (asked["jit_compile"], asked["precision"]) == ("off", "float16")


def test_evaluate_scores_with_a_glossary(asked, capsys):
    Path("terms.tsv").write_text("garden\tPARK\ncat\tKATZE\n")
    Path("right.txt").write_text("THE DOG RUNS IN THE PARK.\n")
    scores = []
    for flags in ([], ["--glossary=terms.tsv"]):
        assert main(["evaluate", "--model=m", "--data=in.txt,right.txt", "--json", *flags]) == 0
        scores.append(json.loads(capsys.readouterr().out)["chrf"])
    assert scores[0] < 90 and scores[1] == pytest.approx(100)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--model=m --data=in.txt,in.txt --glossary=nowhere.tsv", "nowhere.tsv is not a file"),
        ("--model=m --data=in.txt,in.txt --glossary=t.tsv --output=t.tsv", "same file as --glo"),
        ("--hypotheses=in.txt --references=in.txt --glossary=t.tsv", "--glossary goes with"),
        ("--hypotheses=in.txt --references=in.txt --precision=float16", "--precision goes with"),
    ],
)
def test_evaluate_refuses_what_it_would_ignore_or_destroy(asked, capsys, flags, words):
    Path("t.tsv").write_text("garden\tPARK\n")
    assert main(["evaluate", *flags.split()]) == 1
    assert words in capsys.readouterr().err
