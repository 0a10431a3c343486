"""Checks and times the product on one GPU, and prints a table for the manual: `make bench-gpu`.

With --tiny it does the same at a small size on a CPU, which shows only that the benchmark works.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import compiled_search
import gpu_training
from contestants import OURS
from peers.peaks import peak_tflops
from reporting import ROOT, print_header, print_machine, print_row

from tf_transformer import Corpus, TransformerConfig

CHECKS = {
    "commands": "The README's commands",
    "fit": "`model.fit`",
    "two_devices": "Two logical devices under `MirroredStrategy`",
}

Row = tuple[str, str, str, str, str]


def find_gpu() -> str | None:
    """Its name. Only the first GPU is used, and this process leaves it to the ones it starts."""
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    tf.config.set_visible_devices([], "GPU")
    return tf.config.experimental.get_device_details(gpus[0]).get("device_name") if gpus else None


def check(name: str, home: Path, tiny: bool) -> Row:
    command = [sys.executable, ROOT / "benchmarks/gpu_checks.py", name, home, *["--tiny"] * tiny]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(f"{CHECKS[name]} failed:\n{done.stderr[-3000:]}", file=sys.stderr)
    result = "FAILED" if done.returncode else f"passed: {done.stdout.splitlines()[-1]}"
    return CHECKS[name], result, "", "", ""


def training_rows(tokens: int, timing: gpu_training.Timing, peak: float | None) -> Iterator[Row]:
    for name, rate in timing.rates.items():
        of_peak = f"{rate * timing.flops_per_token / (peak * 1e12):.0%}" if peak else ""
        of_wall = f"{timing.share_of_steps:.0%}, with {timing.validations} validations"
        yield (
            f"Training at {tokens:,} tokens: {name}",
            f"{rate:,.0f} tokens/s",
            f"{timing.rates[OURS] / rate:.2f}x",
            of_peak,
            of_wall if name == OURS else "",
        )


def search_rows(precision: str, tiny: bool) -> Iterator[Row]:
    """On synthetic English, with three clauses to a sentence so that it is as long as news."""
    clauses = [source.rstrip(".?!") for source, _ in Corpus.load("demo:test")]
    sources = [", and ".join(clauses[start : start + 3]) + "." for start in range(0, 3 * 64, 3)]
    rows = compiled_search.compare(sources, precision, tiny=tiny, rounds=1 if tiny else 3)
    ours = {row["batch_size"]: row for row in rows if row["engine"] == "ours, compiled"}
    for row in rows:
        size, rate = row["batch_size"], row["tokens_per_second"]
        name = f"Translating {size} at once, on the {row['device']}: {row['engine']}"
        yield (
            name,
            f"{rate:,.0f} tokens/s",
            f"{ours[size]['tokens_per_second'] / rate:.2f}x",
            "",
            "",
        )


def measure(home: Path, device: str | None, options: argparse.Namespace) -> Iterator[Row]:
    size = gpu_training.TINY if options.tiny else gpu_training.FULL
    precision = options.precision or ("bfloat16" if device else "float32")
    task = TransformerConfig.base(**size.shape).to_dict()
    task |= {"precision": precision, "device": "gpu" if device else "cpu"}
    pythons = {"jax": options.jax_python, "pytorch": ROOT / ".venv-peers/bin/python"}
    peak = options.peak_tflops or peak_tflops(device or "")
    with ThreadPoolExecutor() as pool:
        # The checks run while the first trainers compile, and end before anything is timed.
        checks = pool.map(lambda name: check(name, home, options.tiny), CHECKS)
        flags = [*gpu_training.write_corpus(home, size), f"--precision={precision}"]
        for tokens in size.updates:
            gpu_training.write_batches(home, task, tokens)
            with gpu_training.race(home, flags, tokens, size, pythons) as race:
                race.warm_up()
                yield from checks
                yield from training_rows(tokens, race.time(), peak)
    yield from search_rows(precision, options.tiny)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], help="bfloat16 on a GPU")
    parser.add_argument("--peak_tflops", type=float, help="for a GPU that is not listed")
    parser.add_argument("--jax_python", type=Path, default=ROOT / ".venv-jax/bin/python")
    options, start = parser.parse_args(), time.perf_counter()
    if not (device := find_gpu()) and not options.tiny:
        sys.exit("TensorFlow finds no GPU. --tiny tries the benchmark on a CPU.")
    print_machine()
    print_header(
        device or "No GPU", "Result", "Ours over it", "Of peak", "Steps' share of wall time"
    )
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for row in measure(Path(scratch), device, options):
            print_row(*row)
            failed |= row[1] == "FAILED"
    print(f"\nThis took {(time.perf_counter() - start) / 60:.1f} minutes.")
    sys.exit(failed)


if __name__ == "__main__":
    main()
