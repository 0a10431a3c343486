"""Runs that start from another model's weights."""

import io

import numpy as np
import pytest
import runs
import sentencepiece

import tf_transformer as tft
from tf_transformer.cli import main
from tf_transformer.training import validation

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("exports")]


def new_model(vocabulary, directory):
    shape = {"num_encoder_layers": 1, "num_decoder_layers": 1, "d_model": 16, "d_ff": 16}
    config = tft.TransformerConfig(vocab_size=len(vocabulary), num_heads=2, **shape)
    tft.Translator(model := tft.Transformer(config), vocabulary).save(directory)
    return model


def test_it_keeps_the_shape_leaves_the_model_alone_and_says_if_it_gained_nothing(
    tmp_path, monkeypatch, capsys
):
    vocabulary = tft.Vocabulary.train(tft.Corpus.load("demo:test"), 400)
    model, run = new_model(vocabulary, tmp_path / "first"), tmp_path / "run"
    (tmp_path / "first" / "README.md").write_text("Credit and licence.")
    before, flag = runs.tree(tmp_path / "first"), f"--init_from={tmp_path / 'first'}"
    assert runs.train(run, flag, "--d_ff=32") == 1
    assert "d_ff=16, not 32" in capsys.readouterr().err

    runs.script_validation(monkeypatch, [7.0, 6.0])
    assert runs.train(run, flag, "--train_steps=1", "--add_characters") == 0
    out, err = capsys.readouterr()
    assert "Before training: validation BLEU 7.00" in err and "7.00 before, 7.00 after" in out
    assert "gained nothing. The run kept the starting weights." in out and "--learning_rate" in out
    assert [(record["step"], record["bleu"]) for record in runs.metrics(run)] == [(0, 7), (1, 6)]
    assert (tft.Transformer.load(run).get_weights()[0] == model.get_weights()[0]).all()
    moved = runs.checkpoint(run, 1)["model/embedding/embeddings"] - model.get_weights()[0]
    assert np.abs(moved).max() == pytest.approx(0.005, rel=0.01)
    assert runs.tree(tmp_path / "first") == before
    for place in ("model", "saved_model/1/assets.extra"):
        card = (run / place / "README.md").read_text()
        assert card.startswith("> Fine-tuned from") and card.endswith("\nCredit and licence.")

    before = runs.tree(run)
    assert runs.train(run, f"--init_from={run}") == 1
    assert "would overwrite it" in capsys.readouterr().err
    new_model(vocabulary, tmp_path / "second")
    assert runs.train(run, f"--init_from={tmp_path / 'second'}") == 1
    assert "init_from was weights with digest" in capsys.readouterr().err
    assert runs.tree(run) == before


@pytest.fixture
def two_domains(tmp_path, monkeypatch):
    """A search that is right on general text before training, and on the new domain after it.

    Gives the flags, and a list of the weights and the sources of every search.
    """
    vocabulary = tft.Vocabulary.train(tft.Corpus.load("demo:test"), 400)
    first, searches = new_model(vocabulary, tmp_path / "first").get_weights()[0], []
    for name in ("general", "new", "dev"):
        rows = (
            f"The {name} text number {n}.\tDer {name} Text mit Nummer {n}.\n" for n in range(30)
        )
        (tmp_path / f"{name}.tsv").write_text("".join(rows))

    def translate(engine, pairs):
        weights = engine.model.get_weights()[0]
        searches.extend((weights.tobytes(), source) for source, _ in pairs if source != "a")
        return [
            target if ("general" in source) == (weights == first).all() else target[4:]
            for source, target in pairs
        ]

    monkeypatch.setattr(validation, "translate_bare", translate)
    monkeypatch.chdir(tmp_path)
    return ["--init_from=first", "--eval_data=dev.tsv", "--train_steps=2"], searches


def test_each_test_set_has_its_row_and_forgetting_is_named(two_domains, tmp_path, capsys):
    flags, run = [*two_domains[0], "--test_data=new.tsv"], tmp_path / "run"
    assert runs.train(run, *flags, "--test_data=general.tsv") == 0
    new, general = runs.result(run)["tests"]
    assert (new["name"], general["name"]) == ("new.tsv", "general.tsv")
    assert new["bleu"] == general["bleu_before"] == pytest.approx(100)
    assert general["bleu"] == new["bleu_before"] == pytest.approx(100 * np.exp(-1 / 6))
    assert max(new["p_value"], general["p_value"]) < 0.01
    out = capsys.readouterr().out
    assert "84.65 before, 100.00 after (p = 0.001)" in out and "100.00 before, 84.65 after" in out
    assert out.count("significantly worse") == out.count("general.tsv significantly worse") == 1
    assert "--data_weights" in out and "Only the new domain" not in out

    assert runs.train(run, *flags) == 0
    out = capsys.readouterr().out
    assert "Only the new domain was scored" in out and "--data_weights" in out
    assert "significantly" not in out and "Validation BLEU: 84.65 before, 100.00 after" in out


def test_nothing_is_searched_twice_if_the_starting_weights_are_kept(two_domains, tmp_path):
    flags, searches = two_domains
    flags = flags[0], "--eval_data=general.tsv", "--test_data=new.tsv", "--train_steps=2"
    assert runs.train(tmp_path / "run", *flags) == 0
    assert len(searches) == len(set(searches)) == 3 * 30
    [row] = runs.result(tmp_path / "run")["tests"]
    assert row["bleu"] == row["bleu_before"] and row["p_value"] == 1


def test_a_run_need_not_export(two_domains, tmp_path, exports, capsys):
    assert runs.train(tmp_path / "run", *two_domains[0], "--noexport", "--trial") == 0
    assert not exports and "SavedModel" not in capsys.readouterr().out
    assert "export" not in runs.result(tmp_path / "run")
    assert runs.train(tmp_path / "run", *two_domains[0]) == 0
    assert runs.result(tmp_path / "run")["export"]["version"] == "1"


@pytest.fixture(scope="module")
def without_umlauts(tmp_path_factory):
    """The flags for a model whose vocabulary has neither them nor byte fallback."""
    sentences = (side for pair in tft.Corpus.load("demo:test") for side in pair)
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(text.encode("ascii", "ignore").decode() for text in sentences),
        model_writer=proto,
        vocab_size=150,
        minloglevel=2,
        **{"pad_id": 0, "unk_id": 1, "bos_id": 2, "eos_id": 3},
    )
    directory = tmp_path_factory.mktemp("ascii") / "model"
    new_model(tft.Vocabulary(proto.getvalue()), directory)
    return f"--init_from={directory}", "--vocab_size=150"


def test_added_characters_work_with_lora_and_a_resume(without_umlauts, tmp_path, capsys):
    flags = *without_umlauts, "--add_characters", "--lora_rank=2", "--train_steps=2"
    assert runs.train(tmp_path, *flags, "--checkpoint_steps=1") == 0
    err = capsys.readouterr().err
    assert "characters to the vocabulary" in err and "vocabulary lacks" not in err
    added, whole = runs.result(tmp_path)["added_characters"], runs.checkpoint(tmp_path, 2)
    vocabulary = tft.Translator.load(tmp_path).vocabulary
    assert "ä" in added and len(vocabulary) == 150 + len(added)
    assert vocabulary.decode(vocabulary.encode("schläft", target=True)) == "schläft"

    (tmp_path / "checkpoints/step-00000002.npz").unlink()
    assert runs.train(tmp_path, *flags) == 0
    resumed = runs.checkpoint(tmp_path, 2)
    assert all((resumed[name] == whole[name]).all() for name in whole)
    assert [record["step"] for record in runs.metrics(tmp_path)] == [0, 1, 2]


def test_a_run_that_began_without_added_characters_goes_on_without(
    without_umlauts, tmp_path, capsys
):
    assert runs.train(tmp_path, *without_umlauts, "--train_steps=1") == 0
    assert "Add them with --add_characters" in capsys.readouterr().err
    assert main(["train", f"--flagfile={tmp_path}/train.flags", "--add_characters"]) == 0
    assert runs.result(tmp_path)["added_characters"] == []
