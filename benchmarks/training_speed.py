"""Training speed beside PyTorch, keras-nlp and OpenNMT-tf. `make bench` installs them.

All contestants train one shape in float32, on the same ids and tokens an update. They take turns:
all but one are suspended. The first window of steps in each turn is left out, and a figure is the
median of the turns, in real target tokens for each second of wall time.
"""

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from contestants import OURS, Contestant, Ours, ending
from reporting import ROOT, print_header, print_machine, print_row

from tf_transformer import Corpus, Transformer, TransformerConfig, Vocabulary, runtime
from tf_transformer.training.costs import flops_per_target_token

BATCH_TOKENS = 1024
_WARM_UP_SECONDS = 8  # oneDNN prepares a kernel for each shape that it meets.


def race(
    flags: Sequence[str],
    config: TransformerConfig,
    data: Sequence[str],
    peers: Sequence[str],
    window: int,
    options: argparse.Namespace,
) -> tuple[dict[str, list[float]], float]:
    """Each contestant's rates, and the matrix products' operations for each target token."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        home, corpus = Path(scratch), Corpus.load(data)
        vocabulary = Vocabulary.train(corpus, config.vocab_size)
        vocabulary.save(home / "pieces")
        pairs = [[[*vocabulary.encode(text), config.end_id] for text in pair] for pair in corpus]
        pairs = [
            pair
            for pair in pairs
            if 1 < min(map(len, pair)) <= max(map(len, pair)) <= config.max_length
        ]
        task = config.to_dict() | {"batch_tokens": BATCH_TOKENS, "window": window, "pairs": pairs}
        (home / "task.json").write_text(json.dumps(task))
        flags = [*flags, *(f"--data={name}" for name in data), f"--vocabulary={home}/pieces"]
        flags += [f"--batch_tokens={BATCH_TOKENS}", f"--log_steps={window}", "--precision=float32"]
        contestants = {}
        for name in (OURS, *peers):
            one = Ours(flags, home / "run") if name == OURS else start_peer(name, home)
            contestants[name] = stack.enter_context(ending(one))
            one.turn(_WARM_UP_SECONDS)
        for _ in range(options.rounds):
            for one in contestants.values():
                one.rates.append(one.turn(options.seconds))
        lengths = np.array([list(map(len, pair)) for pair in pairs])
        operations = flops_per_target_token(Transformer(config), lengths)
        return {name: one.rates for name, one in contestants.items()}, operations


def start_peer(name: str, home: Path) -> Contestant:
    python, script, variables = {
        "PyTorch": (ROOT / ".venv-peers/bin/python", "train_pytorch.py", {}),
        "keras-nlp": (sys.executable, "train_keras_nlp.py", {}),
        "keras-nlp, oneDNN on": (sys.executable, "train_keras_nlp.py", {runtime.ONEDNN: "1"}),
        "OpenNMT-tf": (
            ROOT / ".venv-opennmt/bin/python",
            "train_opennmt.py",
            {runtime.ONEDNN: "1"},
        ),
    }[name]
    command = [python, ROOT / "benchmarks/peers" / script, home / "task.json"]
    return Contestant(command, home / f"{name}.log", **variables)


def matrix_rate() -> float:
    """Operations a second in a product of two 2,048-square matrices: the median of 15."""
    import tensorflow as tf

    matrix, seconds = tf.random.normal([2048, 2048]), []
    product = tf.function(lambda x: tf.matmul(x, x)[0, 0])
    for _ in range(17):
        start = time.perf_counter()
        product(matrix).numpy()
        seconds.append(time.perf_counter() - start)
    return 2 * 2048**3 / statistics.median(seconds[2:])


def first_step_seconds() -> float:
    """From the command to the end of the first step, with nothing cached."""
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        ours = Ours(["--flagfile=multi30k.flags", "--log_steps=1"], Path(scratch) / "run")
        with ending(ours):
            ours.window()
            return time.perf_counter() - start


def report(shape: str, rates: dict[str, list[float]], operations: float, peak: float) -> None:
    ours = statistics.median(rates[OURS])
    for name, turns in rates.items():
        rate = statistics.median(turns)
        spread = f"{min(turns):,.0f} to {max(turns):,.0f}"
        print_row(
            shape,
            name,
            f"{rate:,.0f}",
            spread,
            f"{ours / rate:.2f}x",
            f"{rate * operations / peak:.0%}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--base_data", action="append", help="for the base shape; by default Multi30k"
    )
    parser.add_argument(
        "--shapes", nargs="+", default=["multi30k", "base"], choices=["multi30k", "base"]
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="of a turn")
    options = parser.parse_args()
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    print_machine()
    peak = matrix_rate()
    print(f"Matrix products: {peak / 1e9:.0f} GFLOP/s")
    print(f"From the command to the first step: {first_step_seconds():.1f} s")
    print_header("Shape", "Trainer", "Tokens/s", "Turns", "Ours over it", "Of the matrix rate")
    if "multi30k" in options.shapes:
        peers = ["PyTorch", "keras-nlp", "keras-nlp, oneDNN on", "OpenNMT-tf"]
        recipe, config = ["--flagfile=multi30k.flags"], TransformerConfig.tiny()
        report("Multi30k", *race(recipe, config, ["multi30k"], peers, 5, options), peak)
    if "base" in options.shapes:
        config, data = TransformerConfig.base(vocab_size=32000), options.base_data or ["multi30k"]
        report("base", *race([], config, data, ["PyTorch"], 1, options), peak)


if __name__ == "__main__":
    main()
