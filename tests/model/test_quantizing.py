"""Keras' `model.quantize`."""

import itertools

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from small_models import padded_batch, small_model

import tf_transformer as tft
from tf_transformer.cli import main

INPUTS, TARGET = padded_batch()
FORMATS = ("saved_model", "tflite", "ctranslate2")


@pytest.fixture(scope="module")
def vocabulary():
    return tft.Vocabulary.train(list(itertools.islice(tft.Corpus.load("demo"), 200)), 330)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("mode", "tolerance"), [("int8", 0.05), ("int4", 0.6)])
def test_a_quantised_model_is_close_and_reloads(mode, tolerance, vocabulary, tmp_path):
    model = small_model(vocab_size=len(vocabulary))
    exact = model(INPUTS).numpy()
    model.compile()
    model.build_optimizer()
    model.quantize(mode)
    kernels = [one for name, one in model.named_weights().items() if name.endswith("/kernel")]
    assert [kernel.dtype for kernel in kernels] == ["int8"] * 16
    logits = model(INPUTS).numpy()
    assert 0 < np.abs(logits - exact).mean() < tolerance * exact.std()

    model.save(tmp_path / "model.keras")
    assert_allclose(keras.saving.load_model(tmp_path / "model.keras")(INPUTS), logits)
    tft.Translator(model, vocabulary).save(tmp_path / "model")
    assert_allclose(tft.Transformer.load(tmp_path / "model")(INPUTS), logits)
    [[found]] = tft.Translator.load(tmp_path / "model").hypotheses(["A dog."], extra_length=2)
    assert np.isfinite(found.score)


@pytest.mark.slow
def test_what_needs_the_float_weights_says_so(vocabulary, tmp_path, capsys):
    model, path = small_model(vocab_size=len(vocabulary)), tmp_path / "model"
    translator, pair = tft.Translator(model, vocabulary), (["A dog."], ["Ein Hund."])
    before = translator.score(*pair)
    model.quantize("int8")
    assert before != translator.score(*pair) == pytest.approx(before, rel=0.05)
    translator.save(path, float16=True)
    assert len(tft.Translator.load(path).translate(["A dog."])) == 1
    model.compile()
    for attempt in (
        lambda: model.fit(INPUTS, TARGET, verbose=0),
        lambda: model.enable_lora(2),
        lambda: model.with_vocabulary(vocabulary),
        lambda: model.export(tmp_path / "export"),
        lambda: tft.Translator.load(path, precision="bfloat16"),
    ):
        with pytest.raises(tft.UserError, match=r"model\.quantize"):
            attempt()
    output = f"--output={tmp_path}/output"
    for command in (
        *(["export", f"--model={path}", f"--format={kind}", output] for kind in FORMATS),
        ["average", f"--models={path},{path}", output],
        [
            "train",
            "--data=demo",
            f"--init_from={path}",
            f"--model_dir={tmp_path}/run",
            "--train_steps=1",
        ],
    ):
        assert main(command) != 0
        assert "model.quantize" in capsys.readouterr().err, command


def test_what_could_not_be_loaded_again_is_refused():
    model = small_model()
    config = keras.quantizers.Int8QuantizationConfig(activation_quantizer=None)
    with pytest.raises(ValueError, match="without a config"):
        model.quantize(config=config)
    model.enable_lora(2)
    with pytest.raises(ValueError, match="Merge LoRA"):
        model.quantize("int8")
    assert {weight.dtype for weight in model.weights} == {"float32"}


@pytest.mark.slow
@pytest.mark.release
def test_the_shipped_model_keeps_its_score(real_model, real_data, tmp_path, capsys):
    translator = tft.Translator.load(real_model)
    before = translator.translate(["Where is the station?"])
    translator.model.quantize("int8")
    assert translator.translate(["Where is the station?"]) == before
    translator.save(tmp_path / "model")
    data = f"--data={real_data}/tatoeba/test.tsv"
    assert main(["evaluate", f"--model={tmp_path}/model", data]) == 0
    card = (real_model / "README.md").read_text().split("| test |")[1].split("|")
    bleu = float(capsys.readouterr().out.split()[1])
    print(f"BLEU {bleu} in int8, and {card[1]} on the card")
    assert bleu == pytest.approx(float(card[1]), abs=0.5)
