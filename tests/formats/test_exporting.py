"""Requests, the self-check and the command. CTranslate2 stands for all formats: it is quickest."""

import numpy as np
import pytest
from formats.random_models import random_engine

from tf_transformer import UserError, engines, interop
from tf_transformer.cli import run_command
from tf_transformer.engines import Hypothesis, probes
from tf_transformer.engines.ctranslate2 import writer as ctranslate2
from tf_transformer.engines.ctranslate2.engine import CTranslate2Engine
from tf_transformer.engines.saved_model import writer as saved_model


@pytest.fixture(scope="module")
def small():
    return random_engine(num_decoder_layers=1)


def tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"format": "onnx"}, "format must be one of saved_model, tflite, ctranslate2"),
        ({"format": "tflite", "quantize": "int2"}, "quantize must be one of int8, float16"),
        ({"format": "saved_model", "quantize": "int8"}, "SavedModel is float32"),
        ({"format": "ctranslate2", "quantize": "int4"}, "int4 needs format=tflite or web"),
        ({"format": "tflite", "quantize": "full_int8"}, "needs calibration"),
        ({"format": "tflite", "calibration": []}, "calibration is for quantize=full_int8"),
        ({"format": "web", "configure_converter": print}, "is for a TFLite export"),
        ({"format": "tflite", "top_k": 3}, "stores no top_k"),
        ({"format": "tflite", "beam_size": 0}, "beam_size must be at least 1"),
        ({"format": "tflite"}, "absent is not a directory"),
        ({"format": "saved_model"}, "absent is not a directory"),
    ],
)
def test_a_bad_request_leaves_nothing(tmp_path, request_, message):
    with pytest.raises(UserError, match=message):
        interop.export(tmp_path / "absent", output=tmp_path / "new" / "export", **request_)
    assert not tree(tmp_path)


@pytest.mark.parametrize(
    ("format", "output", "message"),
    [
        ("tflite", ".", "is not empty"),
        ("ctranslate2", ".", "is not empty"),
        ("saved_model", ".", "one version of a SavedModel"),
        ("tflite", "saved_model.pb", "is a file"),
        ("saved_model", "saved_model.pb", "is a file"),
    ],
)
def test_nothing_is_overwritten(small, tmp_path, format, output, message):
    (tmp_path / "saved_model.pb").write_text("mine")
    before = tree(tmp_path)
    with pytest.raises(UserError, match=message):
        interop.export(small, format, tmp_path / output)
    assert tree(tmp_path) == before


def test_an_export_or_a_bare_model_is_not_a_source(small, tmp_path):
    (tmp_path / "model.tflite").touch()
    with pytest.raises(UserError, match="is an export; give the run or model"):
        interop.export(tmp_path, "tflite", tmp_path / "again")
    with pytest.raises(UserError, match=r"Translator\(model, vocabulary\).engine"):
        interop.export(small.model, "tflite", tmp_path / "again")


def test_an_interrupted_export_harms_no_earlier_version(small, tmp_path, monkeypatch):
    def write(model, description, directory, quantize):
        (directory / "saved_model.pb").write_text("half")
        raise KeyboardInterrupt

    (tmp_path / "1").mkdir()
    (tmp_path / "1" / "saved_model.pb").write_text("earlier")
    before = tree(tmp_path)
    monkeypatch.setattr(saved_model, "write", write)
    with pytest.raises(KeyboardInterrupt):
        interop.export(small, "saved_model", tmp_path)
    assert tree(tmp_path) == before


def test_a_saved_model_takes_the_number_after_the_highest(small, tmp_path, monkeypatch):
    monkeypatch.setattr(saved_model, "write", lambda *_: None)
    monkeypatch.setattr(probes, "check", lambda *_: (8, 0.0))
    (tmp_path / "9").mkdir()
    assert interop.export(small, "saved_model", tmp_path).path == tmp_path / "10"
    assert (tmp_path / "10").is_dir()


def swap_norms(monkeypatch):
    def set_norm(target, norm):
        target.gamma, target.beta = norm.beta.numpy(), norm.gamma.numpy()

    monkeypatch.setattr(ctranslate2, "_set_norm", set_norm)


def break_search(monkeypatch):
    monkeypatch.setattr(CTranslate2Engine, "_hypothesis", lambda *_: Hypothesis("Wrong", 0, False))


def break_runtime(monkeypatch):
    monkeypatch.setattr(CTranslate2Engine, "_score", lambda *_: 1 / 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "quantize", "message"),
    [
        (swap_norms, None, "scores differ from the model's"),
        (break_search, None, "only 0 of 8 translations"),
        (break_runtime, "int8", "does not run.*ZeroDivisionError"),
    ],
)
def test_an_export_that_fails_its_check_never_appears(
    small, tmp_path, monkeypatch, fault, quantize, message
):
    fault(monkeypatch)
    with pytest.raises(UserError, match=message):
        interop.export(small, "ctranslate2", tmp_path / "new" / "export", quantize)
    assert not tree(tmp_path)


@pytest.mark.slow
def test_a_diverged_model_is_not_exported(tmp_path):
    engine = random_engine(num_decoder_layers=1)
    engine.model.decoder_norm.beta.assign(np.full(engine.config.d_model, np.nan))
    with pytest.raises(UserError, match="It diverged"):
        interop.export(engine, "ctranslate2", tmp_path)
    assert not tree(tmp_path)


@pytest.mark.slow
def test_the_command_exports_a_run_and_reports(small, tmp_path, capfd):
    small.save(tmp_path / "run" / "model")
    output = tmp_path / "export"
    flags = [f"--model={tmp_path / 'run'}", "--format=ctranslate2", f"--output={output}"]
    assert run_command("export", [*flags, "--quantize=float16", "--beam_size=2"]) == 0
    printed = capfd.readouterr()
    assert printed.out.startswith(f"Wrote {output} (ctranslate2, float16, 0.1 MB). ")
    assert printed.err == ""
    assert engines.load(output).decoding == small.decoding.replace(beam_size=2)
