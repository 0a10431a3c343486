"""Translation speed beside CTranslate2 and transformers. `make bench` installs them.

Every contestant is a process of its own, and is timed from text to text with a beam of 4. Trials,
which are not counted, find each one's best threads and batch size. Then they take turns, and
a figure is the median. The base shape is t5-small, on sentences of newstest2014.
A SavedModel runs in a session, as in TF Serving, and `--against` adds another release's.
"""

import argparse
import contextlib
import dataclasses
import itertools
import json
import os
import re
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
from tf_transformer.stored import layout
from tf_transformer.stored.model_directory import Description

BASE = "google-t5/t5-small"
KERAS, THIN = "Keras model", "our CTranslate2 int8 engine, no protection"
EXPORTS = {
    "SavedModel": ("saved_model", None),
    "TFLite float32": ("tflite", None),
    "TFLite int8": ("tflite", "int8"),
    "TFLite int8, shortlist": ("tflite", "int8"),
    "TFLite int8, fixed shapes": ("tflite", "int8"),
    "TFLite int8, fixed shapes, shortlist": ("tflite", "int8"),
    "CTranslate2 float32": ("ctranslate2", None),
    "CTranslate2 int8": ("ctranslate2", "int8"),
    "CTranslate2 int8, shortlist": ("ctranslate2", "int8"),
}


class Worker(contextlib.AbstractContextManager):
    def __init__(self, kind: str, model: Path | str, **settings: Any) -> None:
        python = sys.executable if kind in ("ours", "session") else ROOT / ".venv-peers/bin/python"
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
        self.ask(["Where is the nearest station?"], 1)
        self.cold_start = time.perf_counter() - start

    def ask(self, sentences: Sequence[str], batch_size: int) -> dict[str, Any]:
        request = {"sentences": sentences, "batch_size": batch_size}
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


def make_export(model: Path, pairs: tft.Corpus, home: Path, name: str) -> Path:
    """One that is in `home` already is kept."""
    if not (path := home / name.replace(" ", "")).exists():
        shortlist = pairs if name.endswith("shortlist") else None
        (format, quantize), fixed = EXPORTS[name], "fixed shapes" in name
        interop.export(model, format, path, quantize, shortlist=shortlist, fixed_shapes=fixed)
    return path


def export_by(release: str, model: Path, original: Path | str, home: Path) -> Path | None:
    """The SavedModel that a git revision or a checkout makes of `original`, which is `model`.

    `release` may also be a ready export. That gives None if it is of another model.
    """
    checkout = Path(release).resolve()
    if checkout.is_dir() and not (checkout / "tools/export.py").is_file():
        theirs = layout.read_description(layout.locate(checkout).path, "saved_model")
        return checkout if theirs.config == Description.read(model).config else None
    output = home.resolve() / re.sub(r"\W", "-", f"SavedModel-{release}")
    if not output.exists():
        with tempfile.TemporaryDirectory() as scratch:
            if not checkout.is_dir():
                tar = subprocess.check_output(["git", "archive", release], cwd=ROOT)
                subprocess.run(
                    ["tar", "-x"], input=tar, cwd=(checkout := Path(scratch)), check=True
                )
            flags = [f"--model={original}", f"--output={output}"]
            flags += ["--target_lang=de"] if original == BASE else []
            subprocess.run(
                [sys.executable, checkout / "tools/export.py", "--format=saved_model", *flags],
                env=os.environ | {"PYTHONPATH": str(checkout)},
                stdout=sys.stderr,
                check=True,
            )
    return output


def contestants(
    model: Path, original: Path | str, pairs: tft.Corpus, home: Path, options: argparse.Namespace
) -> dict[str, Path]:
    """The model and its exports, of which `--only` may choose some."""
    left_out = "TFLite float32" if original == BASE else "transformers"
    names = [name for name in (KERAS, *EXPORTS, THIN, "transformers") if name != left_out]
    paths = {}
    for name in filter(re.compile(options.only).search, names):
        export = "CTranslate2 int8" if name == THIN else name
        paths[name] = make_export(model, pairs, home, export) if export in EXPORTS else model
        for release in options.against if name == "SavedModel" else ():
            if path := export_by(release, model, original, home):
                paths[f"SavedModel of {Path(release).name}"] = path
    return paths


def start(name: str, model: Path, stack: contextlib.ExitStack, prefix: str = "") -> list[Worker]:
    """A worker for each of the contestant's ways to use the cores."""
    if name == "transformers":
        return [stack.enter_context(Worker(name, BASE, prefix=prefix))]
    if name.startswith("SavedModel"):
        return [stack.enter_context(Worker("session", layout.locate(model).path))]
    if name.endswith("no protection"):
        return [stack.enter_context(Worker("ours", model, protect=False))]
    if not name.startswith("CTranslate2"):
        return [stack.enter_context(Worker("ours", model))]
    cores, settings = runtime.cores(), {"prefix": prefix, "use_vmap": name.endswith("shortlist")}
    return [
        stack.enter_context(
            Worker("ctranslate2", model, inter_threads=n, intra_threads=cores // n, **settings)
        )
        for n in sorted({1, cores})
    ]


def race(
    workers: dict[str, list[Worker]],
    sentences: Sequence[str],
    batch_sizes: Sequence[int],
    rounds: int,
    trial: Sequence[str] = (),  # Fewer sentences for the trials, where they take long.
) -> dict[str, Result]:
    best = {}
    for name, its in workers.items():
        ways = list(itertools.product(its, batch_sizes))
        trials = [
            (worker.ask(trial or sentences, size)["seconds"], n)
            for n, (worker, size) in [*enumerate(ways)] * min(2, len(ways))
        ]
        best[name] = ways[min(trials)[1]]
    turns = [
        {name: worker.ask(sentences, size) for name, (worker, size) in best.items()}
        for _ in range(rounds)
    ]
    return {
        name: Result(
            statistics.median(t[name]["seconds"] for t in turns), turns[-1][name], worker.cold_start
        )
        for name, (worker, _) in best.items()
    }


def base(home: Path, options: argparse.Namespace) -> None:
    news, count, rounds = list(tft.Corpus.load(options.newstest)), options.sentences, options.rounds
    if not (model := home / "model").exists():
        interop.import_model(BASE, model, target_lang="de")
    vocabulary = Description.read(model).vocabulary
    prefix = f"{vocabulary.prefixes.default} "
    sources, references = zip(*news[:: max(1, len(news) // count)][:count], strict=True)
    pairs = tft.Corpus.load(options.base_data or ["multi30k"])
    paths = contestants(model, BASE, pairs, home, options)

    def tokens(text: str) -> int:
        return len(vocabulary.encode(text, target=True)) + 1

    def rate(result: Result) -> float:
        return sum(map(tokens, result.answer["texts"])) / result.seconds

    with contextlib.ExitStack() as stack:
        workers = {name: start(name, path, stack, prefix) for name, path in paths.items()}
        # In this order, each size of batch is timed after others, as a server meets them.
        many = race(workers, sources, [32], rounds, trial=sources[:16])
        one = race(workers, sources[:4], [1], rounds, trial=sources[:1])
        columns = ("1 sentence", "32 sentences", f"BLEU on {len(sources)}", "Peak memory, MB")
        print_header("t5-small, tokens/s", *columns)
        for name in workers:
            rates = (f"{rate(results[name]):.0f}" for results in (one, many))
            score, peak = bleu(many[name].answer["texts"], references), one[name].answer["peak"]
            print_row(name, *rates, f"{score:.1f}", f"{peak or float('nan'):.0f}")

        names = (
            "SavedModel",
            "CTranslate2 float32",
            "TFLite int8, fixed shapes",
            "CTranslate2 int8",
        )
        some, lengths = {name: workers[name] for name in names if name in workers}, (25, 50, 100)
        chosen = (min(news, key=lambda pair: abs(tokens(pair[1]) - n))[0] for n in lengths)
        growth = [race(some, [source], [1], 1) for source in chosen]
        print_header("t5-small, one sentence, ms a token", *(f"about {n} tokens" for n in lengths))
        for name in some:
            print_row(name, *(f"{1e3 / rate(result[name]):.1f}" for result in growth))


def trained(home: Path, options: argparse.Namespace) -> None:
    sources, references = zip(*tft.Corpus.load(str(options.tatoeba / "test.tsv")), strict=True)
    pairs = tft.Corpus.load(str(options.tatoeba / "train.tsv"))
    paths = contestants(options.model, options.model, pairs, home, options)
    with contextlib.ExitStack() as stack:
        workers = {name: start(name, path, stack) for name, path in paths.items()}
        results = race(workers, sources, [32, 128], options.rounds)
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
        "--base_data", action="append", help="for t5-small's shortlist; by default Multi30k"
    )
    parser.add_argument("--newstest", help="SOURCE,TARGET of newstest2014, for the base shape")
    parser.add_argument("--sentences", type=int, default=64, help="how many of those to take")
    parser.add_argument("--tatoeba", type=Path, help="a directory with train.tsv and test.tsv")
    parser.add_argument("--model", type=Path, default=ROOT / "saved_models/tatoeba-en-de")
    parser.add_argument("--keep", type=Path, help="a directory in which to keep and reuse exports")
    parser.add_argument(
        "--against",
        action="append",
        default=[],
        help="a git revision or a checkout, whose SavedModel then takes part, or such an export",
    )
    parser.add_argument("--only", default="", help="a regular expression for the rows to measure")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not options.newstest and not options.tatoeba:
        parser.error("give --newstest, --tatoeba or both")
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        home = options.keep or Path(scratch)
        if options.newstest:
            base(home / "base", options)
        if options.tatoeba:
            trained(home / "trained", options)


if __name__ == "__main__":
    main()
