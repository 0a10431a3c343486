"""Trainers in processes of their own, which take turns: all but one are suspended."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from reporting import ROOT

from tf_transformer import runtime
from tf_transformer.training.reporting import read_metrics

OURS = "tools/train.py"


class Contestant:
    """A process that trains for ever, and prints a line after each window of steps."""

    def __init__(self, command: Sequence[object], log: Path, **variables: str) -> None:
        # Importing this package sets the variable, which would not be the peer "as installed".
        environment = {name: value for name, value in os.environ.items() if name != runtime.ONEDNN}
        environment |= {"TF_FORCE_GPU_ALLOW_GROWTH": "true", **variables}
        self.log, self.rates = log, []
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def window(self) -> dict[str, float]:
        """Waits for the next one, and gives its "tokens", or the contestant's own "rate"."""
        with self.log.open("a") as log:
            for line in self.process.stdout:
                if found := self.parse(line):
                    return found
                log.write(line)
        sys.exit(f"{self.process.args} stopped:\n{self.log.read_text()[-3000:]}")

    def parse(self, line: str) -> dict[str, float] | None:
        return json.loads(line) if line.startswith("{") and '"loss"' in line else None

    def turn(self, seconds: float) -> float:
        self.process.send_signal(signal.SIGCONT)
        self.window()
        start = last = time.perf_counter()
        tokens = 0.0
        while last - start < seconds:
            found, now = self.window(), time.perf_counter()
            tokens += found["tokens"] if "tokens" in found else found["rate"] * (now - last)
            last = now
        self.process.send_signal(signal.SIGSTOP)
        return tokens / (last - start)


class Ours(Contestant):
    """`tools/train.py`, which by default takes no checkpoint."""

    def __init__(self, flags: Sequence[str], run: Path, checkpoint_steps: int = 1_000_000) -> None:
        endless = ["--train_steps=1000000", f"--checkpoint_steps={checkpoint_steps}", "--notrial"]
        command = [sys.executable, ROOT / OURS, *flags, *endless, f"--model_dir={run}"]
        super().__init__(command, run.with_suffix(".log"), TF_TRANSFORMER_CACHE=str(run) + "-cache")
        self.metrics, self.seconds = run / "metrics.jsonl", 0.0

    def parse(self, line: str) -> dict[str, float] | None:
        if not (found := re.match(r"step ([\d,]+): .*tokens/s", line)):
            return None
        step = int(found[1].replace(",", ""))
        record = next(one for one in reversed(read_metrics(self.metrics)) if one["step"] == step)
        before, self.seconds = self.seconds, record["seconds"]
        return {"tokens": record["tokens_per_second"] * (self.seconds - before)}


@contextlib.contextmanager
def ending(contestant: Contestant) -> Iterator[Contestant]:
    with contestant.process:
        try:
            yield contestant
        finally:
            contestant.process.kill()
