"""One run in both directions, and what is done with its checkpoints."""

import json
import shutil

import numpy as np
import pytest
import runs
import tensorflow as tf
from numpy.testing import assert_allclose

import tf_transformer as tft
from tf_transformer import UserError
from tf_transformer.cli import main
from tf_transformer.stored.model_directory import Description

pytestmark = pytest.mark.slow

BOTH = ["--both_directions", "--source_lang=en", "--target_lang=de", "--test_data=demo:test"]
SOURCES, TARGETS = ["The dog sleeps.", "I see a cat."], ["Der Hund schläft.", "Ich sehe."]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("both")
    assert runs.train(directory, *BOTH) == 0
    return directory


def step(run, number):
    return run / "checkpoints" / f"step-{number:08d}.npz"


def test_a_run_writes_its_whole_directory(run):
    names = {"checkpoints", "logs", "metrics.jsonl", "model", "result.json", "train.flags"}
    assert names <= {path.name for path in run.iterdir()}
    assert (run / "saved_model/1/saved_model.pb").is_file()
    assert (run / "curves.png").read_bytes().startswith(b"\x89PNG")
    whole, *parts = runs.result(run)["time"].values()
    assert min(parts) > 0 and sum(parts) == pytest.approx(whole, abs=0.01)


def test_each_direction_is_reported(run):
    last, result = runs.metrics(run)[-1], json.loads((run / "result.json").read_text())
    assert last["bleu"] == pytest.approx((last["bleu_en-de"] + last["bleu_de-en"]) / 2)
    assert list(result["validation"]["directions"]) == ["en-de", "de-en"]
    assert list(result["test"]["directions"]) == ["en-de", "de-en"]
    assert Description.read(run / "model").vocabulary.prefixes.directions == ("en de", "de en")


def test_the_target_language_or_a_tag_chooses_for_every_sentence_of_a_line(run):
    backward = tft.Translator.load(run, target_lang="en")
    assert backward.engine.languages == ("de", "en")
    paragraph, served = " ".join(TARGETS), tf.saved_model.load(run / "saved_model" / "1")
    lines = [f">>en<< {paragraph}", f">>de<< {paragraph}", paragraph]
    scores = served.signatures["paragraphs"](text=tf.constant(lines))["score"]
    english, german, untagged = scores.numpy().tolist()
    assert abs(german - untagged) < 1e-5 < 1e-3 < abs(german - english)
    each = [found[0].score for found in backward.hypotheses(TARGETS, protect=False)]
    whole = backward.hypotheses(lines, protect=False)
    assert [one[0].score for one in whole] == pytest.approx([english, german, english], abs=1e-4)
    assert sum(each) == pytest.approx(english, abs=1e-4)
    with pytest.raises(UserError, match="Choose among de, en[.]"):
        tft.Translator.load(run, target_lang="fr")


def test_a_checkpoint_is_a_model_and_several_have_a_mean(run, tmp_path):
    assert (
        main(["average", f"--models={step(run, 4)},{step(run, 6)}", f"--output={tmp_path}/m"]) == 0
    )
    last, mean = tft.Transformer.load(step(run, 6)), tft.Transformer.load(tmp_path / "m")
    stored = runs.checkpoint(run, 4), runs.checkpoint(run, 6)
    for name, weight in mean.named_weights().items():
        earlier, later = (one[f"model/{name}"] for one in stored)
        assert_allclose(weight, (earlier + later) / 2, atol=1e-7)
        assert_allclose(last.named_weights()[name], later)


def test_what_cannot_be_opened_or_combined_is_named(run, real_model, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "copy")
    step(copy, 4).write_bytes(step(run, 4).read_bytes()[:5000])
    for path, message in (
        (step(copy, 4), "damaged"),
        (step(copy, 5), "no checkpoint.*step-00000006.npz"),
        (shutil.copy(step(run, 6), tmp_path), "not in its run"),
    ):
        with pytest.raises(UserError, match=message):
            tft.Translator.load(path)
    for other, message in ((real_model, "another vocabulary"), (run / "saved_model", "an export")):
        with pytest.raises(UserError, match=message):
            tft.Translator.load(run, ensemble=[other])
    assert main(["average", f"--models={run},{real_model}", f"--output={tmp_path}/m"]) == 1
    assert "has another vocab_size" in capsys.readouterr().err


def test_an_ensemble_follows_the_mean_of_the_probabilities(run):
    ensemble = tft.Translator.load(step(run, 4), ensemble=[step(run, 6)])
    vocabulary, models = ensemble.engine.vocabulary, ensemble.engine.model.models
    source = np.array([[*vocabulary.encode(SOURCES[0]), vocabulary.end_id]])

    def mean(written):
        logits = [model((source, np.array([[2, *written]])))[0, -1] for model in models]
        return np.mean(tf.nn.softmax(logits), 0)

    target = [*vocabulary.encode(TARGETS[0], target=True), vocabulary.end_id]
    expected = sum(np.log(mean(target[:place])[id]) for place, id in enumerate(target))
    assert ensemble.score(SOURCES[:1], TARGETS[:1]) == pytest.approx([expected], abs=1e-4)

    written = [4 + mean([])[4:].argmax()]
    while len(written) < source.size - 1 and (id := mean(written).argmax()) != vocabulary.end_id:
        written.append(id)
    found = ensemble.engine.translate(SOURCES, ensemble.engine.decoding)
    assert found[0][0].text == vocabulary.decode(written)
    assert len(ensemble.translate(SOURCES, top_k=3, n_best=1)) == 2
    with pytest.raises(UserError, match="ensemble"):
        ensemble.save("nowhere")


def test_a_lora_run_with_weights_resumes_exactly_and_stores_merged_models(run, tmp_path, exports):
    flags = [*BOTH[:3], f"--init_from={step(run, 6)}", "--lora_rank=2", "--decay=inverse_sqrt"]
    flags += ["--data=demo:test", "--data_weights=1,2", "--train_steps=4"]
    assert runs.train(tmp_path / "whole", *flags) == 0
    shutil.copytree(tmp_path / "whole", tmp_path / "resumed")
    step(tmp_path / "resumed", 4).unlink()
    assert runs.train(tmp_path / "resumed", *flags) == 0
    whole, resumed = (runs.checkpoint(tmp_path / name, 4) for name in ("whole", "resumed"))
    assert all((whole[name] == resumed[name]).all() for name in whole)
    assert runs.train(tmp_path / "resumed", *flags, "--lora_rank=3") == 1

    start, tuned = runs.checkpoint(run, 6), tft.Transformer.load(step(tmp_path / "whole", 4))
    for name, weight in tuned.named_weights().items():
        change = weight.numpy() - start[f"model/{name}"]
        if name.endswith("kernel"):
            assert np.linalg.matrix_rank(change, tol=1e-5) in (1, 2)
        else:
            assert not change.any()
