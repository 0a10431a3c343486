"""Validation and test sets that are split off a corpus."""

import itertools
import json
from pathlib import Path

import pytest

from tf_transformer import Corpus, UserError, cli
from tf_transformer.corpus import prepare

# Each source has two translations, each target has two sources, and some pairs are reversed.
PAIRS = [(f"Dog {n // 2}.", f"Hund {(n + 1) // 2}.") for n in range(400)]
PAIRS += [pair[::-1] for pair in PAIRS[::4]]
OUTPUTS = ["--output=train.jsonl", "--eval_output=valid.jsonl", "--test_output=test.jsonl"]


@pytest.fixture
def command(write):
    write("a.tsv", "".join(f"{source}\t{target}\n" for source, target in PAIRS))
    return lambda *flags: cli.main(["prepare", "--data=a.tsv", *flags])


def written():
    return [list(Corpus.load(flag.partition("=")[2])) for flag in OUTPUTS]


def test_the_three_sets_share_no_sentence(command, capsys):
    assert command(*OUTPUTS, "--eval_size=20", "--test_size=30", "--json") == 0
    report, sets = json.loads(capsys.readouterr().out), written()
    sizes = [report["kept"], report["held_out"], report["held_out_for_test"]]
    assert list(map(len, sets)) == sizes and sizes[1:] == [20, 30]
    assert sum(sizes) + report["dropped"]["overlap"] == report["read"] == len(PAIRS)
    for one, other in itertools.combinations(sets, 2):
        assert not set(itertools.chain(*one)) & set(itertools.chain(*other))
    assert set(itertools.chain(*sets)) <= set(PAIRS)


def test_the_seed_chooses_the_pairs(command, capsys):
    first, again, other = (command(*OUTPUTS, f"--seed={seed}") or written() for seed in (1, 1, 2))
    assert first == again != other
    assert "held out for validation, 15 held out for test" in capsys.readouterr().out


def test_a_validation_set_does_not_change_the_test_set():
    corpus = Corpus.from_pairs(PAIRS)
    alone = prepare(corpus, split={"test": 9})
    both = prepare(corpus, split={"validation": 5, "test": 9})
    assert list(alone.test) == list(both.test) and alone.validation is None
    with pytest.raises(UserError, match="validation or test"):
        prepare(corpus, split={"dev": 5})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([*OUTPUTS, "--test_size=300"], "too small to hold out a test set of 300"),
        ([*OUTPUTS, "--test_size=299"], "too small to hold out a"),
        ([*OUTPUTS, "--eval_size=0"], "--eval_size must be 1 or more"),
        ([OUTPUTS[0], "--test_size=5"], "needs --test_output"),
        (OUTPUTS[1:], "--eval_output needs --output"),
        ([OUTPUTS[0], "--test_output=./train.jsonl"], "is also another output"),
    ],
)
def test_a_split_that_cannot_be_made_writes_nothing(command, capsys, flags, message):
    assert command(*flags) == 1 and message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["a.tsv"]
