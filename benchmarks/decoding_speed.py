"""Translation speed beside CTranslate2 and transformers' Marian. `make bench` installs them.

Every contestant is a process of its own, and is timed from text to text with a beam of 4. Trials,
which are not counted, find each one's best threads and batch size. Then they take turns, and
a figure is the median. At the base shape the weights are random and all outputs have one length.
"""

import argparse
import contextlib
import dataclasses
import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reporting import ROOT, print_header, print_machine, print_row

import tf_transformer as tft
from tf_transformer import interop, runtime
from tf_transformer.evaluation.scores import bleu
from tf_transformer.formats import layout
from tf_transformer.text import protected
from tf_transformer.text.shortlist import Shortlist

LENGTH = 28  # Tokens in and out, the end included.
EXPORTS = {
    "SavedModel": ("saved_model", None),
    "TFLite float32": ("tflite", None),
    "TFLite int8": ("tflite", "int8"),
    "TFLite int8, shortlist": ("tflite", "int8"),
    "CTranslate2 float32": ("ctranslate2", None),
    "CTranslate2 int8": ("ctranslate2", "int8"),
    "CTranslate2 int8, shortlist": ("ctranslate2", "int8"),
}


class Worker(contextlib.AbstractContextManager):
    def __init__(self, kind: str, model: Path, **settings: Any) -> None:
        python = sys.executable if kind == "ours" else ROOT / ".venv-peers/bin/python"
        command = [
            python,
            ROOT / "benchmarks/peers/translate.py",
            kind,
            model,
            json.dumps(settings),
        ]
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115  It is closed on exit.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        start, self.process = time.perf_counter(), subprocess.Popen(command, text=True, **pipes)
        self.ask(["Where is the nearest station?"], 1, 8 if kind == "marian" else None)
        self.cold_start = time.perf_counter() - start

    def ask(self, sentences: Sequence[str], batch_size: int, length: int | None) -> dict[str, Any]:
        request = {"sentences": sentences, "batch_size": batch_size, "length": length}
        self.process.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            self.log.seek(0)
            sys.exit(f"{self.process.args} stopped:\n{self.log.read()[-3000:]}")
        self.process.send_signal(signal.SIGSTOP)  # Or its threads may spin on the next one's time.
        return json.loads(line)

    def __exit__(self, *_: object) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.process.communicate()
        self.log.close()


@dataclasses.dataclass
class Result:
    seconds: float
    answer: dict[str, Any]
    cold_start: float


def make_exports(
    model: Path, pairs: tft.Corpus, home: Path, names: Sequence[str]
) -> dict[str, Path]:
    """Those that are in `home` already are kept."""
    paths = {name: home / name.replace(" ", "") for name in names}
    for name in names:
        if not paths[name].exists():
            shortlist = pairs if name == "TFLite int8, shortlist" else None
            format, quantize = EXPORTS[name]
            interop.export(model, format, paths[name], quantize, shortlist=shortlist)
    # CTranslate2 gets the very same shortlist, as its vocabulary map.
    shortlist = Shortlist.load(paths["TFLite int8, shortlist"] / layout.SHORTLIST)
    pieces = tft.Vocabulary.load(model / "vocabulary.model").pieces
    lines = ["\t" + " ".join(pieces(shortlist.always))]
    lines += [f"{pieces(row)[0]}\t{' '.join(set(pieces(row)))}" for row in shortlist.translations]
    (paths["CTranslate2 int8, shortlist"] / "vmap.txt").write_text("\n".join(lines) + "\n", "utf-8")
    return paths


def start(name: str, model: Path, stack: contextlib.ExitStack) -> list[Worker]:
    """A worker for each of the contestant's ways to use the cores."""
    if not name.startswith("CTranslate2"):
        return [stack.enter_context(Worker("marian" if name == "Marian" else "ours", model))]
    cores, vmap = runtime.cores(), name.endswith("shortlist")
    return [
        stack.enter_context(
            Worker("ctranslate2", model, inter_threads=n, intra_threads=cores // n, use_vmap=vmap)
        )
        for n in sorted({1, cores})
    ]


def race(
    workers: dict[str, list[Worker]],
    sentences: Sequence[str],
    batch_sizes: Sequence[int],
    length: int | None,
    rounds: int,
) -> dict[str, Result]:
    best = {}
    for name, its in workers.items():
        ways = list(itertools.product(its, batch_sizes))
        trials = [
            (worker.ask(sentences, size, length)["seconds"], n)
            for n, (worker, size) in [*enumerate(ways)] * min(2, len(ways))
        ]
        best[name] = ways[min(trials)[1]]
    turns = [
        {name: worker.ask(sentences, size, length) for name, (worker, size) in best.items()}
        for _ in range(rounds)
    ]
    return {
        name: Result(
            statistics.median(t[name]["seconds"] for t in turns), turns[-1][name], worker.cold_start
        )
        for name, (worker, _) in best.items()
    }


def base(data: Sequence[str], home: Path, rounds: int) -> None:
    import keras

    corpus, model = tft.Corpus.load(data), home / "model"
    if not model.exists():
        keras.utils.set_random_seed(0)
        network = tft.Transformer(tft.TransformerConfig.base(vocab_size=32000))
        for weight in network.weights:  # A converter leaves out biases of 0 and gains of 1.
            if len(weight.shape) == 1:
                weight.assign_add(keras.random.normal(weight.shape, stddev=0.01))
        translator = tft.Translator(network, tft.Vocabulary.train(corpus, 32000))
        translator.engine.decoding = translator.engine.decoding.replace(extra_length=0)
        translator.save(model)
    vocabulary = tft.Vocabulary.load(model / "vocabulary.model")
    # Random weights never copy an address, so a sentence with one would be searched for again.
    plain = (text for text, _ in corpus if text.isascii() and not protected.mask(text)[1])
    fitting = sorted(
        {text for text in plain if len(vocabulary.encode(text)) == LENGTH - 1},
        key=lambda text: text[::-1],
    )
    sentences = fitting[:: max(1, len(fitting) // 32)][:32]
    paths = make_exports(
        model, corpus, home, [name for name in EXPORTS if name != "TFLite float32"]
    )
    with contextlib.ExitStack() as stack:
        workers = {
            name: start(name, path, stack) for name, path in (paths | {"Marian": model}).items()
        }
        one = race(workers, sentences[:1], [1], LENGTH, 2 * rounds + 1)
        many = race(workers, sentences, [32], LENGTH, rounds)
        print_header("Base shape, tokens/s", "1 sentence", f"{len(sentences)} sentences")
        for name in workers:
            rates = LENGTH / one[name].seconds, len(sentences) * LENGTH / many[name].seconds
            print_row(name, *(f"{rate:.0f}" for rate in rates))

        # The model directory has the SavedModel's graph, without its fixed cap.
        workers = {"model directory": start("model", model, stack)} | {
            name: workers[name][:1]
            for name in ("CTranslate2 float32", "TFLite int8", "CTranslate2 int8")
        }
        lengths = (28, 112, 224)
        growth = [race(workers, sentences[:1], [1], length, 1) for length in lengths]
        print_header("Base shape, one sentence, ms a token", *(f"{n} tokens" for n in lengths))
        for name in workers:
            costs = (r[name].seconds / n * 1e3 for r, n in zip(growth, lengths, strict=True))
            print_row(name, *(f"{cost:.1f}" for cost in costs))


def trained(model: Path, data: Path, home: Path, rounds: int) -> None:
    sources, references = zip(*tft.Corpus.load(str(data / "test.tsv")), strict=True)
    paths = make_exports(model, tft.Corpus.load(str(data / "train.tsv")), home, list(EXPORTS))
    with contextlib.ExitStack() as stack:
        workers = {name: start(name, path, stack) for name, path in paths.items()}
        results = race(workers, sources, [32, 128], None, rounds)
    print_header("Shipped model", "Sentences/s", "BLEU", "Peak memory, MB", "Cold start, s")
    for name, (seconds, answer, cold_start) in zip(
        results, map(dataclasses.astuple, results.values()), strict=True
    ):
        score, peak = bleu(answer["texts"], references), answer["peak"] or float("nan")
        print_row(
            name,
            f"{len(sources) / seconds:.0f}",
            f"{score:.2f}",
            f"{peak:.0f}",
            f"{cold_start:.2f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--base_data", action="append", help="for the base shape; by default Multi30k"
    )
    parser.add_argument("--skip_base", action="store_true")
    parser.add_argument("--tatoeba", type=Path, help="a directory with train.tsv and test.tsv")
    parser.add_argument("--model", type=Path, default=ROOT / "saved_models/tatoeba-en-de")
    parser.add_argument("--keep", type=Path, help="a directory in which to keep and reuse exports")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        home = options.keep or Path(scratch)
        if not options.skip_base:
            base(options.base_data or ["multi30k"], home / "base", options.rounds)
        if options.tatoeba:
            trained(options.model, options.tatoeba, home / "trained", options.rounds)


if __name__ == "__main__":
    main()
