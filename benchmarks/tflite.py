"""Prints the size, BLEU and speed of each kind of TFLite file.

    python benchmarks/tflite.py --model=saved_models/tatoeba-en-de --data=test.tsv \\
        --calibration=dev.tsv --exports=runs/tflite

Exports that `--exports` holds already are used again, and so is any other export put there. The
kinds take turns on parts of the test set, one sentence at a time on one thread, in CPU time.
"Steps" is the search in NumPy over the step signatures. The last column is the part of that which
is spent outside the step signature: in the encoder, and in Python.
"""

import argparse
import collections
import itertools
import os
import time
from pathlib import Path

from reporting import print_header, print_machine, print_row

from tf_transformer import Corpus, Translator, UserError, engines, interop
from tf_transformer.engines.tflite.engine import Interpreter
from tf_transformer.evaluation.scores import bleu

KINDS = ("float32", "float16", "int8", "int4", "full_int8")
PART = 10  # Sentences.


def export_missing(flags: argparse.Namespace) -> None:
    for kind in flags.kinds:
        if not (path := flags.exports / kind).exists():
            options = {"fixed_shapes": not flags.dynamic}
            options["calibration"] = Corpus.load(flags.calibration) if kind == "full_int8" else None
            quantize = None if kind == "float32" else kind
            try:
                print(interop.export(flags.model, "tflite", path, quantize, **options).summary())
            except UserError as error:
                print(error)


def compare(paths: list[Path], pairs: list[tuple[str, str]]) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    sources, references = zip(*pairs, strict=True)
    seconds: dict[object, float] = collections.Counter()
    found, translators = collections.defaultdict(list), {}
    for path in paths:
        translators[path, "steps"] = Translator.from_engine(stepping := engines.load(path))
        if "search" in stepping._kinds:
            stepping._kinds.remove("search")
            translators[path, "search"] = Translator.load(path)

    def timed(function, key):
        def call(*arguments, **options):
            start = time.process_time()
            result = function(*arguments, **options)
            seconds[key] += time.process_time() - start
            return result

        return call

    invoke, bare = Interpreter.invoke, {"protect": False, "split_sentences": False, "batch_size": 1}
    for translator in translators.values():
        translator.translate([min(sources, key=len), max(sources, key=len)], **bare)
    for start in range(0, len(sources), PART):
        for key, translator in translators.items():
            Interpreter.invoke = timed(invoke, (key, "invoke"))
            found[key] += timed(translator.translate, key)(sources[start : start + PART], **bare)

    print_header("Kind", "MB", "BLEU", "search_S, ms", "Steps, ms", "Outside the step, ms")
    for path in paths:
        search, steps = (path, "search"), (path, "steps")
        times = seconds[search], seconds[steps], seconds[steps] - seconds[steps, "invoke"]
        print_row(
            path.name,
            f"{(path / 'model.tflite').stat().st_size / 1e6:.2f}",
            f"{bleu(found[search] or found[steps], references):.2f}",
            *(f"{1000 * one / len(sources):.1f}" if one else "-" for one in times),
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", required=True, help="a run, a model directory or a Hub id")
    parser.add_argument("--data", required=True, help="the test set, as for `evaluate`")
    parser.add_argument("--calibration", help="other pairs, for full_int8")
    parser.add_argument("--exports", type=Path, required=True, help="where the exports are kept")
    parser.add_argument("--kinds", nargs="*", choices=KINDS, default=KINDS)
    parser.add_argument("--dynamic", action="store_true", help="dynamic shapes, but for full_int8")
    parser.add_argument("--limit", type=int, help="use only the first pairs")
    flags = parser.parse_args()
    export_missing(flags)
    print_machine()
    pairs = list(itertools.islice(Corpus.load(flags.data), flags.limit))
    compare(sorted(flags.exports.iterdir()), pairs)


if __name__ == "__main__":
    main()
