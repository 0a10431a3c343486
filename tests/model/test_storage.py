import json
import resource
import shutil

import numpy as np
import pytest
from small_models import padded_batch, small_model

import tf_transformer as tft


@pytest.fixture(scope="module")
def translator():
    vocabulary = tft.Vocabulary.train(tft.Corpus.load("demo:validation"), 400)
    model = small_model(vocab_size=400, norm_first=True)
    model.compile()
    model.build_optimizer()
    return tft.Translator(model, vocabulary, "en", "de")


@pytest.fixture(scope="module")
def saved(translator, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    translator.save(path)
    return path


def test_a_model_directory_comes_back_as_it_was(translator, saved):
    assert {path.name for path in saved.iterdir()} == {
        "config.json",
        "vocabulary.model",
        "model.weights.h5",
    }
    loaded, (inputs, _) = tft.Translator.load(saved).engine, padded_batch()
    assert (loaded.model(inputs).numpy() == translator.engine.model(inputs).numpy()).all()
    assert loaded.languages == ("en", "de")
    assert b"optimizer" not in (saved / "model.weights.h5").read_bytes()


def test_float16_on_disk_is_float32_in_memory(translator, tmp_path):
    translator.save(tmp_path / "half", float16=True)
    loaded = tft.Translator.load(tmp_path / "half").engine.model
    for half, full in zip(loaded.get_weights(), translator.engine.model.get_weights(), strict=True):
        assert half.dtype == np.float32 and (half == full.astype(np.float16)).all()


def test_saving_never_overwrites(translator, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(tft.UserError, match="not empty"):
        translator.save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_write_that_fails_is_an_error_and_not_a_crash(translator, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            translator.save(tmp_path / "model")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def edit(change):
    def edited(content):
        config = json.loads(content)
        change(config)
        return json.dumps(config).encode()

    return edited


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("config.json", None, "no config.json"),
        ("config.json", lambda content: content[:50], "config.json is damaged"),
        ("config.json", lambda content: b"[]", "config.json is damaged"),
        ("config.json", edit(lambda c: c.update(format_version=3)), "newer version"),
        ("config.json", edit(lambda c: c.pop("model")), "lacks 'model'"),
        ("config.json", edit(lambda c: c["model"].update(d_model="wide")), "d_model must be"),
        ("config.json", edit(lambda c: c["model"].update(window=3)), "Unknown setting window"),
        ("config.json", edit(lambda c: c["model"].update(d_ff=32)), "not the model that"),
        ("config.json", edit(lambda c: c["model"].update(norm_first=False)), "not the model that"),
        ("config.json", edit(lambda c: c["model"].update(num_heads=4)), "num_heads=4, but the"),
        ("vocabulary.model", None, "vocabulary.model is missing"),
        ("vocabulary.model", lambda content: content[:-9], "vocabulary.model is damaged"),
        ("model.weights.h5", None, "weights.h5 is missing"),
        ("model.weights.h5", lambda c: c[:-99] + bytes([c[-99] ^ 1]) + c[-98:], "h5 is damaged"),
    ],
)
def test_damage_is_named(saved, tmp_path, name, damage, words):
    path = shutil.copytree(saved, tmp_path / "copy") / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(tft.UserError, match=words):
        tft.Translator.load(path.parent)
