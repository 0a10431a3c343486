"""The recipes, through the real command line."""

import contextlib
import json
import os
import pty
import shutil
import subprocess
import sys

import pytest
import runs
import wmt_stand_in
from commands import ROOT, environment, run, tool

from tf_transformer import Corpus

pytestmark = pytest.mark.slow


def on_a_terminal(command, cwd, **changes):
    """What a command prints, and what it draws on the terminal that is its stderr."""
    ours, theirs = pty.openpty()
    env = environment(TERM="xterm", COLUMNS="120", **changes)
    drawn = b""
    with subprocess.Popen(
        command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=theirs
    ) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # How Linux says that the other end has closed.
            while chunk := os.read(ours, 65536):
                drawn += chunk
        os.close(ours)
        printed = process.stdout.read()
    assert process.returncode == 0, drawn.decode()
    return printed.decode(), drawn.decode()


@pytest.mark.release
def test_the_demo_is_learned_from_a_wheel_in_any_directory(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT / "tf_transformer", source / "tf_transformer")
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
    ]
    run([*pip, f"--target={installed}", source])
    shutil.rmtree(source)
    command = [installed / "bin/tf-transformer", "train", "--flagfile=demo.flags"]
    printed, drawn = on_a_terminal(command, tmp_path, PYTHONPATH=str(installed))
    assert "synthetic" in printed and "100%" in drawn and "tokens/s" in drawn and "left" in drawn

    flags = [f"--model={tmp_path}/runs/demo/saved_model", "--data=demo:test", "--json"]
    served = json.loads(run(tool("evaluate", *flags)).stdout)
    assert served["bleu"] >= 80
    assert f"{served['bleu']:.2f}" in printed.partition("Test set")[2]
    where = "import tf_transformer.cli.flags as flags; print(flags.RECIPES)"
    found = run([sys.executable, "-c", where], cwd=tmp_path, PYTHONPATH=str(installed))
    assert found.stdout.startswith(str(installed))


@pytest.mark.release
def test_the_papers_recipe_runs_from_tfds_to_an_export(tmp_path):
    """All of base.flags but the sizes, with its trial, on two replicas compiled as on GPUs."""
    splits = [list(Corpus.load(f"demo:{split}")) for split in ("train", "validation", "test")]
    variables = wmt_stand_in.prepare(
        tmp_path / "tfds", splits[0][:600], splits[1][:20], splits[2][:30]
    )
    sizes = [flag for flag in runs.SMALL if any(word in flag for word in ("vocab", "num_", "=16"))]
    budget = [
        "--train_steps=2",
        "--checkpoint_steps=1",
        "--batch_tokens=2000",
        "--device_tokens=600",
    ]
    devices = ["--trial", "--cpu_replicas=2", "--precision=bfloat16", "--jit_compile=step"]
    done = run(
        tool("train", "--flagfile=base.flags", *sizes, *budget, *devices), cwd=tmp_path, **variables
    )
    assert (
        "Trial: validation, scoring and export" in done.stderr and "600 pairs read" in done.stderr
    )
    assert "WARNING" not in done.stderr and "paper BLEU" in done.stdout

    directory = tmp_path / "runs/base"
    assert json.loads((directory / "result.json").read_text())["test"]["sentences"] == 30
    assert [path.name for path in directory.glob("saved_model/*")] == ["1"]
    assert not list(directory.glob(".partial*"))
    last = runs.metrics(directory)[-1]
    assert (last["step"], last["replicas"], last["micro_batches"]) == (2, 2, 2)
    assert last["learning_rate"] == pytest.approx(16**-0.5 * 2 * 4000**-1.5)
