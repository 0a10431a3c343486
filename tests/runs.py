"""Small runs of `train`, in this process or in others."""

import json
import time

import numpy as np

from tf_transformer.cli import main
from tf_transformer.training.supervisor import Supervisor
from tf_transformer.training.validation import Outputs, Validation

SMALL = [
    "--data=demo:validation",
    "--vocab_size=400",
    "--num_encoder_layers=1",
    "--num_decoder_layers=1",
    "--d_model=16",
    "--d_ff=16",
    "--num_heads=2",
    "--batch_tokens=1500",
    "--learning_rate=0.01",
    "--warmup_steps=2",
    "--extra_length=0",
    "--beam_size=1",
    "--log_steps=1",
    "--cpu_lanes=1",  # Or a new process would have more than this one.
    "--train_steps=6",
    "--checkpoint_steps=2",
    "--average_checkpoints=2",
]


def train(directory, *flags):
    """The exit status."""
    return main(["train", *SMALL, f"--model_dir={directory}", *flags])


def metrics(directory):
    return [json.loads(line) for line in (directory / "metrics.jsonl").read_text().splitlines()]


def untimed_metrics(directory):
    timed = dict.fromkeys(["seconds", "wall_seconds", "tokens_per_second", "tflops"])
    return [record | timed for record in metrics(directory)]


def result(directory):
    return json.loads((directory / "result.json").read_text())


def checkpoint(directory, step):
    with np.load(directory / "checkpoints" / f"step-{step:08d}.npz") as archive:
        return {name: archive[name] for name in archive if name != "state.json"}


def tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def wait_for(condition, process):
    deadline = time.monotonic() + 600
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def before_step(monkeypatch, step, action):
    """Calls `action(supervisor)` as that step of a run in this process begins."""
    begin = Supervisor.on_train_batch_begin

    def acting(self, batch, logs=None):
        begin(self, batch, logs)
        if self.state.step + 1 == step:
            action(self)

    monkeypatch.setattr(Supervisor, "on_train_batch_begin", acting)


def script_validation(monkeypatch, scores):
    """Gives the validations of a run in this process these BLEU scores, in turn."""
    remaining = iter(scores)
    monkeypatch.setattr(Outputs, "score", lambda _: Validation(next(remaining), 1.0))


def assert_same(directory, unbroken):
    """That a run of six steps has ended as the one that nothing disturbed."""
    ours, theirs = checkpoint(directory, 6), checkpoint(unbroken, 6)
    assert ours.keys() == theirs.keys() and any("velocity" in name for name in ours)
    assert all((ours[name] == theirs[name]).all() for name in ours)
    assert untimed_metrics(directory) == untimed_metrics(unbroken)
    config = "model/config.json"
    assert (directory / config).read_text() == (unbroken / config).read_text()
    assert not list(directory.rglob(".partial*"))
