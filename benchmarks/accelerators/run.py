"""Times an exported step on real batches beside its peers, on whatever device JAX finds.

    python benchmarks/accelerators/run.py DIRECTORY

It needs only JAX, and adds PyTorch if that is installed. The batches are on the device beforehand.
Contestants take turns, and a figure is the median, in target tokens without padding.
"""

import argparse
import importlib.util
import statistics
import sys
import time
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parent.parent / "peers"))

from packed import Batches, Pass, plain_jax, pytorch, read_batches  # isort: skip  It sets up JAX.

import bundle
import jax
import numpy as np
from peaks import peak_tflops
from stablehlo import Program


def ours(directory: Path, task: dict[str, Any], batches: Batches) -> Pass:
    with jax.enable_x64():
        program = Program(bundle.read_program(directory, "whole"))
        step, updated = program.jit(), program.updated()
        state = jax.device_put(bundle.first_state(task["state"]))
        placed = jax.device_put([[field.astype(np.int64) for field in batch] for batch in batches])

    def train() -> list[float]:
        losses = []
        with jax.enable_x64():
            for batch in placed:
                loss, *values = step(*batch, *state)
                for index, value in zip(updated, values, strict=True):
                    state[index - len(batch)] = value
                losses.append(loss)
        return list(map(float, losses))

    return train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--peak_tflops", type=float, help="for a device that is not listed")
    options = parser.parse_args()
    task, device = bundle.read_task(options.directory), jax.devices()[0].device_kind
    batches, tokens = read_batches(options.directory)
    print(f"{device}, JAX {jax.__version__}, {task['precision']}, batches of {task['batch'][-1]}")

    passes = {"ours": ours(options.directory, task, batches), "plain JAX": plain_jax(task, batches)}
    if importlib.util.find_spec("torch"):
        passes["compiled PyTorch"] = pytorch(task, batches)
    losses = {name: train() for name, train in passes.items()}  # This compiles, too.
    if expected := task.get("losses_of_fit"):
        error = np.abs(np.subtract(losses["ours"], expected)).max()
        print(f"Over {len(expected)} updates, the losses differ from fit's by at most {error:.1g}.")
        if not error < (1e-3 if task["precision"] == "float32" else 5e-2):
            sys.exit("That is more than rounding: the exported step is not fit's.")

    seconds: dict[str, list[float]] = {name: [] for name in passes}
    for _ in range(options.turns):
        for name, train in passes.items():
            start = time.perf_counter()
            train()
            seconds[name].append(time.perf_counter() - start)
    peak = options.peak_tflops or peak_tflops(device)
    print("\n| Step | Tokens/s | TFLOP/s | Share of peak | Loss, first and last |")
    print("|---|--:|--:|--:|--:|")
    for name, turns in seconds.items():
        rate = tokens / statistics.median(turns)
        tflops = rate * task["flops_per_token"] / 1e12
        share = f"{tflops / peak:.0%}" if peak else ""
        ends = f"{losses[name][0]:.2f}, {losses[name][-1]:.2f}"
        print(f"| {name} | {rate:,.0f} | {tflops:.3g} | {share} | {ends} |")


if __name__ == "__main__":
    main()
