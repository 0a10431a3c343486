"""Importing, against tiny checkpoints of the real T5 classes of `transformers`."""

import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from formats import checkpoints
from formats import t5_checks as checks
from formats.checkpoints import T5_PREFIX, edit, imported_once
from safetensors.numpy import load_file, save_file

from tf_transformer import Translator, UserError, engines, interop, make_dataset
from tf_transformer.backend import devices
from tf_transformer.cli import main
from tf_transformer.config import DecodingConfig, TrainingConfig
from tf_transformer.stored.model_directory import Description
from tf_transformer.text.vocabulary import Vocabulary
from tf_transformer.training import run
from tf_transformer.training.plan import Plan

pytestmark = [pytest.mark.slow, checkpoints.needs_peers]

PROBES = checkpoints.PROBES["t5"]
SOURCES = [source for source, _ in PROBES[1:]]
CHOICES = {"tasks": {"target_lang": "German"}, "pieces": {"prefix": "<2de>"}, "mt5": {"prefix": ""}}


@pytest.fixture(scope="module")
def peer():
    return checkpoints.made_by_peer("t5")


@pytest.fixture(scope="module")
def imported():
    return imported_once("t5", "tasks", **CHOICES["tasks"])


@pytest.fixture(scope="module")
def translator(imported):
    return Translator.load(imported)


@pytest.fixture
def folder(peer, tmp_path):
    return shutil.copytree(peer / "tasks", tmp_path / "folder")


@pytest.mark.parametrize("name", CHOICES)
def test_ids_logits_and_greedy_text_are_equal(peer, name):
    engine = engines.load(imported_once("t5", name, **CHOICES[name]))
    expected = checks.recorded(peer, name)
    assert engine.vocabulary.unknown_id in expected[0]["input_ids"]
    assert engine.languages.target == (None if name == "mt5" else "de")
    assert engine.config.tie_output == (name == "tasks")
    assert len(list((peer / name).glob("*.safetensors"))) > (name == "pieces")
    checks.assert_equal_ids(engine.vocabulary, PROBES, expected)
    assert checks.largest_logit_error(engine.model, peer, name) < 1e-4
    assert checks.greedy(engine, SOURCES) == checks.their_greedy(expected[1:])


@pytest.mark.parametrize("name", ["tasks", "pieces"])
def test_tokenizer_json_serves_without_spiece_model(peer, tmp_path, name):
    folder = shutil.copytree(peer / name, tmp_path / "folder")
    (folder / "spiece.model").unlink()
    description = interop.import_model(folder, tmp_path / "model", target_lang="de")
    checks.assert_equal_ids(description.vocabulary, PROBES, checks.recorded(peer, name))


def test_the_decoder_may_start_with_the_unknown_piece_as_in_madlad(folder, tmp_path):
    edit(folder / "config.json", decoder_start_token_id=2)
    interop.import_model(folder, tmp_path / "model", target_lang="de")
    stored = Description.read(tmp_path / "model")
    assert stored.config.start_id == stored.vocabulary.start_id == stored.vocabulary.unknown_id


def test_the_search_settings_are_followed_or_named(folder, imported, tmp_path, capsys):
    assert Description.read(imported).decoding == DecodingConfig()  # It has none.
    followed = {"num_beams": 2, "length_penalty": 2.0, "no_repeat_ngram_size": 3}
    edit(folder / "generation_config.json", **followed, repetition_penalty=2.5, eos_token_id=[1, 7])
    flags = [f"--from={folder}", "--target_lang=de", f"--output={tmp_path}/model"]
    assert main(["import", *flags]) == 0
    assert "does not follow its repetition_penalty, eos_token_id." in capsys.readouterr().err
    assert Description.read(tmp_path / "model").decoding == DecodingConfig(
        beam_style="marian", beam_size=2, length_penalty=2.0, no_repeat_ngram_size=3
    )


def test_the_card_is_imported(folder, tmp_path):
    (folder / "README.md").write_bytes(card := "Licence: © its authors\r\n".encode())
    interop.import_model(folder, tmp_path / "model", target_lang="de")
    assert (tmp_path / "model" / "README.md").read_bytes() == card


def test_the_language_is_chosen_on_loading_or_by_a_line(imported, translator):
    german, french = translator.translate(SOURCES), Translator.load(imported, "fr-FR")
    assert french.engine.languages == ("en", "fr")
    assert french.translate(SOURCES) != german
    assert french.translate([T5_PREFIX + source for source in SOURCES]) == german
    assert translator.translate(["", T5_PREFIX]) == ["", ""]
    with pytest.raises(UserError, match="no prefix for target_lang=es. Choose among de, fr"):
        Translator.load(imported, "es")


@pytest.mark.release
def test_a_saved_model_takes_plain_text_and_writes_added_characters(translator, tmp_path):
    translator = checkpoints.with_new_character(translator)
    # How much the tiny checkpoint has learned varies with the processor, so it is fine-tuned too.
    translator.model.compile(keras.optimizers.Adam(3e-3))
    dataset = make_dataset(checkpoints.WITH_NEW_CHARACTER, translator.vocabulary, batch_tokens=1024)
    translator.model.fit(dataset.repeat(), steps_per_epoch=200, verbose=0)
    translator.save(model := tmp_path / "model")
    path = interop.export(model, "saved_model", tmp_path / "export", target_lang="fr").path
    french = Translator.load(model, "fr").translate(SOURCES, protect=False)
    loaded = tf.saved_model.load(str(path))
    serve = loaded.signatures["serving_default"]
    served = serve(text=tf.constant([*SOURCES, " ", T5_PREFIX + SOURCES[0]]))
    german = translator.translate(SOURCES, protect=False)
    assert [text.decode() for text in served["translation"].numpy()] == [*french, "", german[0]]
    assert german[0].endswith("¶")
    paragraphs = loaded.signatures["paragraphs"]
    served = paragraphs(text=tf.constant([f"{T5_PREFIX}{SOURCES[0]} {SOURCES[0]}"]))
    assert served["translation"][0].numpy().decode() == f"{german[0]} {german[0]}"
    export = Translator.load(path, "de")
    assert export.translate(SOURCES, protect=False) == german
    assert export.score(SOURCES, german) == pytest.approx(
        translator.score(SOURCES, german), abs=1e-3
    )


def test_ctranslate2_adds_the_prefix(peer, imported, tmp_path):
    export = engines.load(interop.export(imported, "ctranslate2", tmp_path / "export").path)
    assert checks.greedy(export, SOURCES) == checks.their_greedy(checks.recorded(peer, "tasks")[1:])


def test_training_adds_the_prefix_and_warns_of_unknown_characters(imported, capsys):
    for language in ("de", "fr"):  # The second must not find the first's ids in the cache.
        engine = engines.load(imported, language)
        pairs = [("The dog sleeps.", "Der Hund schläft 東京.")]
        (source, *_), _ = next(iter(make_dataset(pairs, engine.vocabulary, batch_tokens=64)))
        text = engine.vocabulary.decode(source[0].numpy())
        assert text == f"{engine.vocabulary.prefixes.by_language[language]} The dog sleeps."
    warning = "1 of 1 pairs have characters that the vocabulary lacks, such as 東 京."
    assert warning in capsys.readouterr().err


def test_an_older_release_refuses_the_vocabulary(imported):
    """It compares this entry with the layouts that it knows, and would not add the prefix."""
    assert json.loads((imported / "config.json").read_text())["vocabulary"] != Vocabulary.LAYOUT


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({}, "with --target_lang: de, fr"),
        ({"target_lang": "ro"}, "no prefix for target_lang=ro"),
        ({"source_lang": "fr", "target_lang": "de"}, "translates from en only"),
        ({"target_lang": "de", "prefix": "x"}, "not both"),
        ({"prefix": "東京:"}, "characters that .* does not know"),
        ({"prefix": "the dog " * 20}, "it may have 32"),
    ],
)
def test_a_wrong_choice_is_refused_before_the_weights_are_read(folder, tmp_path, choice, message):
    (folder / "model.safetensors").unlink()
    with pytest.raises(UserError, match=message):
        interop.import_model(folder, tmp_path / "model", **choice)


def test_a_prefix_of_ones_own_is_not_replaced_or_mistaken_for_text(folder, tmp_path):
    interop.import_model(folder, tmp_path / "model", prefix="The ")
    vocabulary = engines.load(tmp_path / "model", "de").vocabulary
    assert vocabulary.decode(vocabulary.encode("The dog")) == "The The dog"


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"dense_act_fn": "mish"}, "dense_act_fn=mish"),
        ({"num_layers": 2}, "lack encoder.block.1"),
        ({"num_decoder_layers": 1}, "not supported, such as decoder.block.1"),
        ({"d_kv": 4}, "does not fit"),
        ({"tie_word_embeddings": False}, "lack lm_head.weight"),
        ({"vocab_size": 20}, "but vocab_size=20"),
        ({"vocab_size": 32128}, "but vocab_size=32128"),
        ({"task_specific_params": 3}, "config.json .* is damaged"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(folder, tmp_path, changes, named):
    edit(folder / "config.json", **changes)
    with pytest.raises(UserError, match=named):
        interop.import_model(folder, tmp_path / "model", target_lang="de")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


def test_damaged_files_are_named(peer, tmp_path):
    folder = shutil.copytree(peer / "pieces", tmp_path / "folder")

    def refused(message):
        with pytest.raises(UserError, match=message):
            interop.import_model(folder, tmp_path / "model", target_lang="de")

    (part := max(folder.glob("*.safetensors"))).unlink()
    refused(f"has no {part.name}")
    edit(folder / "model.safetensors.index.json", weight_map={"shared.weight": "../elsewhere"})
    refused("no weight_map of files in its folder")
    edit(folder / "tokenizer.json", added_tokens=[{"id": 999, "content": "{", "special": False}])
    refused("added tokens, such as '{'")
    (folder / "spiece.model").write_text("version https://git-lfs.github.com/spec/v1\n")
    refused("spiece.model .*git lfs pull")


@pytest.mark.parametrize(
    ("factor", "named"),
    [(1e7, "its weight encoder_0/feed_forward/"), (1e3, "layer encoder_0/feed_forward/output")],
)
def test_a_checkpoint_that_overflows_float16_is_refused_for_it(
    folder, tmp_path, monkeypatch, capsys, factor, named
):
    arrays, model = load_file(folder / "model.safetensors"), tmp_path / "model"
    for matrix in ("wi", "wo"):
        arrays[f"encoder.block.0.layer.1.DenseReluDense.{matrix}.weight"] *= np.float32(factor)
    save_file(arrays, folder / "model.safetensors")
    config = interop.import_model(folder, model, target_lang="de").config
    flags = [f"--model={model}", "--format=tflite", f"--output={tmp_path}/export"]
    assert main(["export", *flags, "--quantize=float16"]) == 1
    assert named in capsys.readouterr().err

    def precision(wanted):
        training = TrainingConfig(precision=wanted)
        plan = Plan(model_dir=tmp_path, data=[], init_from=model, model=config, training=training)
        return run.choose_precision(plan, tf.distribute.get_strategy())

    with pytest.raises(UserError, match=f"overflows float16: .*{named}.*bfloat16"):
        precision("float16")
    monkeypatch.setattr(devices, "choose_precision", lambda *_: "float16")  # As on a V100.
    assert precision("auto") == "float32"
