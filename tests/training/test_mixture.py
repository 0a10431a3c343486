"""Several corpora and directions, as far as the text that training sees."""

import collections
from pathlib import Path

import pytest

from tf_transformer import UserError, Vocabulary
from tf_transformer.cli import train
from tf_transformer.cli.flags import Flags
from tf_transformer.training.text import flattened, read_text, size_held_out


@pytest.fixture
def text_of(tmp_path, monkeypatch):
    """Reads with some flags, among three corpora that share their first English sentences."""
    monkeypatch.chdir(tmp_path)
    for name, word, count in (("big", "Hund", 400), ("small", "Katze", 100), ("fr", "chien", 200)):
        rows = (f"This is animal {n}.\t{word} numero {n}!\n" for n in range(count))
        (tmp_path / f"{name}.tsv").write_text("".join(rows))
    (tmp_path / "dev.tsv").write_text("Something else.\tEtwas anderes.\n")

    def read(*arguments):
        train.define_flags(flags := Flags())
        flags.parse(["--model_dir=run", *arguments])
        plan = train.make_plan(flags)
        return read_text(plan, size_held_out(plan, on_a_cpu=True))

    return read


TWO = ["--data=big.tsv", "--data=small.tsv", "--eval_data=dev.tsv"]


@pytest.mark.parametrize(
    ("flag", "big", "small"),
    [
        ("--data_weights=1,1", 400, 400),
        ("--data_weights=0.9,0.1", 900, 100),
        ("--data_temperature=2", 400, 200),
        ("--data_temperature=1", 400, 100),
    ],
)
def test_corpora_have_their_shares_and_lose_no_pair(text_of, flag, big, small):
    text = text_of(*TWO, flag)
    pairs = list(text.train)
    assert collections.Counter(pair[1].split()[0] for pair in pairs) == {
        "Hund": big,
        "Katze": small,
    }
    assert len(set(pairs)) == 500
    assert pairs == list(text.train)
    assert text.fingerprint != text_of(*TWO, "--data_weights=1,3").fingerprint


def test_a_short_run_holds_out_fewer_pairs_and_trains_on_the_rest(text_of):
    def sizes(*flags):
        text = text_of("--data=many.tsv", *flags)
        return len(flattened(text.validation)), text.size

    Path("many.tsv").write_text("".join(f"Dog {n}.\tHund {n}.\n" for n in range(4000)))
    assert sizes() == (200, 3800)
    assert sizes("--train_steps=300", "--batch_tokens=1024") == (96, 3904)
    assert sizes("--train_steps=1") == sizes("--train_minutes=1") == (50, 3950)


def test_replayed_pairs_do_not_crowd_the_new_domain_out_of_the_held_out_set(text_of):
    Path("general.tsv").write_text("".join(f"Dog {n}.\tHund {n}.\n" for n in range(9000)))
    text = text_of("--data=fr.tsv", "--data=general.tsv", "--data_weights=1,4", "--train_steps=1")
    held_out = flattened(text.validation)
    counts = collections.Counter(target.split()[0] for _, target in held_out)
    assert counts == {"chien": 10, "Hund": 40} and not set(held_out) & set(text.train)


def test_each_direction_has_its_tag_and_holds_out_what_no_other_learns(text_of):
    text = text_of(
        "--data=big.tsv", "--data=fr.tsv", "--data_langs=en-de,en-fr", "--both_directions"
    )
    assert list(text.validation) == [("en", "de"), ("en", "fr"), ("de", "en"), ("fr", "en")]
    assert text.languages == ("en", "de")
    pairs = [*text.train, *flattened(text.validation)]
    tags = {(source.split()[0], target.split()[0]) for source, target in pairs}
    assert tags == {(">>de<<", "Hund"), (">>fr<<", "chien"), (">>en<<", "This")}

    def sentences(pairs):
        return {side for source, target in pairs for side in (source[7:], target)}

    assert not sentences(text.train) & sentences(flattened(text.validation))
    vocabulary = Vocabulary.train(text.train, 330)
    assert vocabulary.tags == {">>de<<", ">>en<<", ">>fr<<"}
    assert vocabulary.pieces(vocabulary.encode(">>fr<< This")) == ["▁>>fr<<", "▁This"]


def test_one_target_language_needs_no_tag(text_of):
    text = text_of("--data=big.tsv", "--data=small.tsv", "--data_langs=nl-de,sv-de")
    assert (text.languages, len(text.validation)) == ((None, "de"), 2)
    assert not any(">>" in source for source, _ in text.train)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data_weights=1"], "each of the 2 --data"),
        (["--data_weights=1,0"], "above 0"),
        (["--data_weights=1,nan"], "above 0"),
        (["--data_weights=1,1e9"], "repeating may add"),
        (["--data_langs=en-de,en"], "must look like"),
        (["--data_langs=en-de,en-fr,en-it"], "3 directions, but there are 2 --data"),
        (["--data_langs=en-de,en-fr"], "there are 1 --eval_data"),
        (["--both_directions"], "needs the languages"),
        (["--lora_rank=4"], "--init_from"),
    ],
)
def test_mistakes_are_named(text_of, flags, message):
    with pytest.raises(UserError, match=message):
        text_of(*TWO, *flags)


def test_a_vocabulary_without_tags_cannot_learn_two_targets(text_of, real_model):
    with pytest.raises(UserError, match="no tag for de"):
        text_of(*TWO, "--both_directions", f"--init_from={real_model}")
