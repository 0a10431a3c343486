"""Small runs of `train`, in this process or in others."""

import json
import time

import numpy as np

from tf_transformer.cli import main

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
    timed = {"seconds": None, "tokens_per_second": None, "tflops": None}
    return [record | timed for record in metrics(directory)]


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
