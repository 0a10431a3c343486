"""Runs that start from another model's weights."""

import io

import numpy as np
import pytest
import runs
import sentencepiece

import tf_transformer as tft
from tf_transformer.cli import main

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
