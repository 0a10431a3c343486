"""Importing NLLB-200 and M2M-100, against tiny checkpoints of `transformers`' own classes."""

import json
import shutil

import numpy as np
import pytest
from formats import checkpoints
from formats import t5_checks as checks
from formats.checkpoints import edit, made_by_peer

from tf_transformer import Translator, UserError, engines, interop, make_dataset
from tf_transformer.cli import main

pytestmark = [pytest.mark.slow, checkpoints.needs_peers]

PROBES = checkpoints.PROBES["m2m"]
SOURCES, TARGETS = zip(*PROBES[1:], strict=True)


def imported(name):
    return checkpoints.imported_once("m2m", name, source_lang="English", target_lang="de")


def translations(engine):
    return [best.text for best, *_ in engine.translate(SOURCES, engine.decoding)]


def theirs(name):
    return [one["beam"] for one in checks.recorded(made_by_peer("m2m"), name)[1:]]


@pytest.mark.parametrize("name", ["m2m", "nllb"])
def test_ids_logits_and_beam_output_are_equal(name):
    peer, engine = made_by_peer("m2m"), engines.load(imported(name))
    expected = checks.recorded(peer, name)
    checks.assert_equal_ids(engine.vocabulary, PROBES, expected)
    for n, one in enumerate(expected[:2]):
        inputs = [engine.config.start_id, *one["labels"][:-1]]
        [logits] = engine.model((np.int32([one["input_ids"]]), np.int32([inputs])))
        their_logits = np.load(peer / f"{name}-logits-{n}.npy")
        np.testing.assert_allclose(logits[1:], their_logits[1:], atol=1e-4)
        assert np.argmax(logits[0]) == one["labels"][0] != np.argmax(their_logits[0])
    assert translations(engine) == theirs(name) and all(theirs(name))


@pytest.mark.release
@pytest.mark.parametrize("format", ["tflite", "fixed", "saved_model"])
def test_an_export_forces_the_language_too(tmp_path, format):
    options = (
        {"format": "tflite", "fixed_shapes": True} if format == "fixed" else {"format": format}
    )
    report = interop.export(imported("nllb"), output=tmp_path / "export", **options)
    assert translations(engines.load(report.path)) == theirs("nllb")


def test_exports_that_cannot_force_it_refuse(tmp_path):
    with pytest.raises(UserError, match="use saved_model or tflite"):
        interop.export(imported("nllb"), "ctranslate2", tmp_path / "export")
    with pytest.raises(UserError, match="cannot be exported with a shortlist"):
        interop.export(imported("nllb"), "tflite", tmp_path / "export", shortlist=PROBES)


def test_it_gains_characters_trains_and_is_saved_with_its_language(tmp_path):
    grown = checkpoints.with_new_character(Translator.load(imported("m2m")))
    grown.model.compile()
    dataset = make_dataset(PROBES, grown.vocabulary, batch_tokens=512)
    assert grown.model.fit(dataset, verbose=0).history["loss"][0] < 5
    grown.save(tmp_path / "model")
    engine = engines.load(tmp_path / "model")
    assert engine.model.first_id == engine.vocabulary.encode("¶", target=True)[0]
    assert engine.vocabulary.pieces([engine.model.first_id]) == ["__de__"]


def test_both_languages_must_be_chosen(tmp_path, capsys):
    flags = ["import", f"--from={made_by_peer('m2m') / 'nllb'}", f"--output={tmp_path}/model"]
    for languages, message in [
        (["--target_lang=de"], "--source_lang=en --target_lang=de"),
        (["--source_lang=tlh", "--target_lang=de"], "no piece for tlh"),
        (["--source_lang=en", "--target_lang=zh"], "Choose one of zho_Hans, zho_Hant"),
    ]:
        assert main([*flags, *languages]) == 1
        assert message in capsys.readouterr().err
    assert main([*flags, "--source_lang=fr", "--target_lang=zh-TW"]) == 0
    vocabulary = json.loads((tmp_path / "model/config.json").read_text())["vocabulary"]
    # An older release knows no first_piece, and so refuses the model and its exports.
    assert (vocabulary["prefixes"]["default"], vocabulary["first_piece"]) == (
        "fra_Latn",
        "zho_Hant",
    )
    with pytest.raises(UserError, match="translates into zh-tw only"):
        Translator.load(tmp_path / "model", "de")


@pytest.mark.parametrize(
    ("file", "changes", "named"),
    [
        ("config.json", {"vocab_size": 9000}, "but vocab_size=9000"),
        ("config.json", {"scale_embedding": False}, "scale_embedding=False"),
        ("tokenizer_config.json", {"legacy_behaviour": True}, "legacy_behaviour=True"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, file, changes, named):
    folder = shutil.copytree(made_by_peer("m2m") / "nllb", tmp_path / "folder")
    edit(folder / file, **changes)
    with pytest.raises(UserError, match=named):
        interop.import_model(folder, tmp_path / "model", source_lang="en", target_lang="de")
