import subprocess
import sys

import pytest

from tf_transformer import UserError, engines
from tf_transformer.stored import layout


def make(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


@pytest.mark.parametrize(
    ("names", "given", "format", "found"),
    [
        (["config.json", "model.weights.h5"], ".", "model", "."),
        (["config.json", "1/saved_model.pb"], ".", "model", "."),
        (["model/config.json", "saved_model/1/saved_model.pb"], ".", "model", "model"),
        (["9/saved_model.pb", "10/saved_model.pb", ".partial-0-11/x"], ".", "saved_model", "10"),
        (["9/saved_model.pb", "10/saved_model.pb"], "9", "saved_model", "9"),
        (["00007/saved_model.pb"], ".", "saved_model", "00007"),
        (["config.json", "model.tflite"], ".", "tflite", "."),
        (["config.json", "model.tflite"], "model.tflite", "tflite", "."),
        (["config.json", "model.bin"], ".", "ctranslate2", "."),
        (["config.json", "tf_transformer/config.json"], ".", "ctranslate2", "."),
    ],
)
def test_each_kind_is_told_by_its_files(tmp_path, names, given, format, found):
    make(tmp_path, *names)
    assert layout.locate(tmp_path / given) == (format, tmp_path / found)


@pytest.mark.parametrize("name", ["model.tflite", "model.bin"])
def test_another_programs_export_is_refused(tmp_path, name):
    make(tmp_path, name)
    with pytest.raises(UserError, match="not a whole export of tf_transformer's"):
        engines.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "missing", "cure"),
    [
        ("config.json", "tensorflow", "needs TensorFlow"),
        ("model.tflite", "ai_edge_litert", "pip install ai-edge-litert"),
        ("model.bin", "ctranslate2", "pip install ctranslate2"),
    ],
)
def test_a_missing_runtime_is_one_message(tmp_path, name, missing, cure):
    make(tmp_path, name)
    script = f"""
import sys

class Hide:
    def find_spec(self, name, *_):
        if name == {missing!r}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Hide())
from tf_transformer.cli import main
sys.exit(main())
"""
    command = [sys.executable, "-c", script, "translate", f"--model={tmp_path}"]
    result = subprocess.run(command, input="Hi\n", capture_output=True, text=True)
    [message] = result.stderr.splitlines()
    assert result.returncode == 1 and cure in message
