import os
import threading

import pytest
from commands import python

from tf_transformer import runtime
from tf_transformer.cli import main


def test_only_the_runtimes_chatter_is_held_back(capfd, monkeypatch):
    monkeypatch.setenv(runtime.LOG_LEVEL, "3")
    with runtime.quiet_native_log():
        os.write(2, b"I0000 00:00:1.5 7 port.cc:153] oneDNN custom operations are on.\n")
        other = threading.Thread(target=os.write, args=(2, b"another thread's line\n"))
        other.start()
        other.join()
    assert capfd.readouterr().err == "another thread's line\n"


@pytest.mark.parametrize("command", ["translate", "evaluate", "export", "serve", "train"])
def test_only_training_takes_all_of_a_gpus_memory(command, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    assert main([command, "--no_such_flag"]) == 1
    assert os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") == (None if command == "train" else "true")


@pytest.mark.slow
def test_keras_loads_with_a_few_lines_and_a_broken_tensorflow_text_has_a_cure(tmp_path):
    (tmp_path / "tensorflow_text.py").write_text("raise ImportError('undefined symbol')")
    program = """
import tf_transformer as tft, keras
try:
    tft.make_dataset
except tft.UserError as error:
    print(error)
"""
    done = python(program, cwd=tmp_path, TF_CPP_MIN_LOG_LEVEL=None, TF_ENABLE_ONEDNN_OPTS=None)
    assert len(done.stderr.splitlines()) <= 4
    assert "undefined symbol" in done.stdout
    assert "pip install --force-reinstall" in done.stdout
