"""How long a checkpoint of the base model holds up training, here and in other checkouts.

Each checkout runs `train` with base.flags, tiny updates and no validation. The pause is the time
between a step with a checkpoint and the next step. The whole delay also counts how much slower the
following steps are, because on a CPU they share their cores with the writing.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from reporting import ROOT, print_header, print_machine, print_row

WINDOW = 10  # Steps. Every other window begins with a checkpoint.


def time_steps(count: int, flags: list[str]) -> None:
    """Trains with the package on PYTHONPATH, and prints when each step began and ended."""
    from tf_transformer.cli import main
    from tf_transformer.training.supervisor import Supervisor

    began: list[float] = []
    ended: list[float] = []
    end_step = Supervisor.on_train_batch_end

    def timed(supervisor: Supervisor, *arguments: object, **options: object) -> None:
        supervisor.model.totals.read()  # Waits for the device.
        ended.append(time.perf_counter())
        end_step(supervisor, *arguments, **options)
        began.append(time.perf_counter())
        if len(ended) == count:
            print(json.dumps([ended, began]))
            raise SystemExit

    Supervisor.on_train_batch_end = timed
    Supervisor.review = lambda supervisor: None
    main(["train", *flags])


def measure(checkout: Path, rounds: int, flags: list[str]) -> tuple[list[float], list[float]]:
    """The pause and the whole delay of each checkpoint, in seconds."""
    count = (2 * rounds + 1) * WINDOW
    command = [sys.executable, __file__, f"--steps={count}", *flags]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    ended, began = json.loads(done.stdout)
    saving = range(2 * WINDOW - 1, count, 2 * WINDOW)
    pauses = [began[step] - ended[step] for step in saving]
    half = WINDOW // 2  # The steps just before a checkpoint are the undisturbed ones.
    usual = [(ended[step] - ended[step - half]) / half for step in saving]
    delays = [
        ended[step + WINDOW] - ended[step] - WINDOW * each
        for step, each in zip(saving, usual, strict=True)
    ]
    return pauses, delays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--against", type=Path, action="append", default=[], help="a checkout")
    parser.add_argument("--rounds", type=int, default=5, help="checkpoints to time")
    parser.add_argument("--steps", type=int, help=argparse.SUPPRESS)
    options, flags = parser.parse_known_args()  # The rest, such as --data, go to `train`.
    if options.steps:
        time_steps(options.steps, flags)
        return
    print_machine()
    print_header("Seconds for each checkpoint: median (range)", "Pause", "Whole delay")
    for checkout in (ROOT, *options.against):
        with tempfile.TemporaryDirectory() as run:
            ours = ["--flagfile=base.flags", "--notrial", "--batch_tokens=64", "--max_length=32"]
            ours += [f"--model_dir={run}", f"--checkpoint_steps={2 * WINDOW}"]
            figures = measure(checkout, options.rounds, [*ours, *flags])
        print_row(
            str(checkout),
            *(
                f"{statistics.median(one):.2f} ({min(one):.2f} to {max(one):.2f})"
                for one in figures
            ),
        )


if __name__ == "__main__":
    main()
