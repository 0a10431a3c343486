"""Our search, compiled and not, beside CTranslate2 and transformers, on a GPU if there is one.

    python benchmarks/compiled_search.py --data=newstest2014.en,newstest2014.de --precision=bfloat16

All run t5-small in one precision with a beam of 4, each in a process of its own, from text to text.
They take turns, and a figure is the median. The first call, which compiles, is timed apart.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from decoding_speed import BASE, Worker
from reporting import ROOT, print_header, print_machine, print_row

from tf_transformer import Corpus, interop
from tf_transformer.stored.model_directory import Description

BATCH_SIZES = (1, 64)
SINGLE_SENTENCES = 4  # That are translated one after the other, for the batch size 1.


def compare(
    sources: Sequence[str], precision: str = "float32", *, tiny: bool = False, rounds: int = 3
) -> list[dict[str, Any]]:
    """A row for each engine and batch size, on the first 64 English `sources`.

    `tiny` takes a small model with random weights, which shows only that everything runs.
    """
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # The contestants share the device.
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        checkpoint, model, export = (
            str(home / "tiny") if tiny else BASE,
            home / "model",
            home / "ct2",
        )
        if tiny:
            command = [ROOT / ".venv-peers/bin/python", ROOT / "benchmarks/peers/tiny_t5.py"]
            subprocess.run([*command, checkpoint], input="\n".join(sources), text=True, check=True)
        interop.import_model(checkpoint, model, target_lang="de")
        interop.export(model, "ctranslate2", export)
        vocabulary = Description.read(model).vocabulary
        prefix, ours = f"{vocabulary.prefixes.default} ", {"protect": False, "precision": precision}
        contestants = {
            "ours, compiled": ("ours", model, ours | {"jit_compile": "on"}),
            "ours, not compiled": ("ours", model, ours | {"jit_compile": "off"}),
            "CTranslate2": ("ctranslate2", export, {"prefix": prefix, "compute_type": precision}),
            "transformers": ("transformers", checkpoint, {"prefix": prefix, "dtype": precision}),
        }
        workers = {
            name: stack.enter_context(Worker(kind, path, **settings))
            for name, (kind, path, settings) in contestants.items()
        }

        rows = []
        for size in BATCH_SIZES:
            sentences = sources[: max(size, SINGLE_SENTENCES)]
            first, *turns = (
                {name: worker.ask(sentences, size) for name, worker in workers.items()}
                for _ in range(1 + rounds)
            )
            for name, worker in workers.items():
                texts = first[name]["texts"]
                tokens = sum(len(vocabulary.encode(text, target=True)) + 1 for text in texts)
                seconds = statistics.median(turn[name]["seconds"] for turn in turns)
                rows.append(
                    {
                        "engine": name,
                        "device": first[name]["device"],
                        "batch_size": size,
                        "tokens_per_second": round(tokens / seconds, 1),
                        # A worker has translated one sentence by the time it has started.
                        "start_seconds": round(
                            worker.cold_start if size == 1 else first[name]["seconds"] - seconds, 1
                        ),
                    }
                )
        return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="English to German, as for `evaluate`")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--tiny", action="store_true", help="only show that everything runs")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    sources = [pair[0] for pair in itertools.islice(Corpus.load(options.data), max(BATCH_SIZES))]
    print_machine()
    rows = compare(sources, options.precision, tiny=options.tiny, rounds=options.rounds)
    print_header("Engine", "Device", "Batch size", "Tokens/s", "Loading and compiling, s")
    for row in rows:
        print_row(*row.values())


if __name__ == "__main__":
    main()
