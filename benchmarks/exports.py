"""Takes a model through every export format, and prints size, cold start, BLEU and agreement.

    python benchmarks/exports.py --model=saved_models/tatoeba-en-de --data=test.tsv
    python benchmarks/exports.py --base_size

Cold start is the time from starting `translate` to its first line, the best of three. Agreement is
the share of test sentences whose translation equals the model's, with the same search.
`--base_size` gives the sizes of TFLite files of the paper's base shape, with random weights.
"""

import argparse
import itertools
import logging
import random
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from reporting import ROOT, print_header, print_row

from tf_transformer import Corpus, TransformerConfig, Translator, Vocabulary, interop
from tf_transformer.evaluation.scores import bleu
from tf_transformer.stored import layout

QUANTIZATIONS = (None, "float16", "int8")
EXPORTS = [("saved_model", None), *itertools.product(("tflite", "ctranslate2"), QUANTIZATIONS)]
COLUMNS = ("Format", "MB", "Cold start, s", "BLEU", "Agreement", "Greedy agreement", "Sentences/s")
TRANSLATE = ROOT / "tools" / "translate.py"


def compare(model: Path, pairs: Sequence[tuple[str, str]], scratch: Path) -> None:
    sources, references = zip(*pairs, strict=True)
    source = Translator.load(model)
    expected = source.translate(sources, split_sentences=False)
    expected_greedy = source.translate(sources, split_sentences=False, beam_size=1)

    def measure(name: str, path: Path, can_be_greedy: bool = True) -> None:
        translator = Translator.load(path)
        translator.translate(sources[:1])
        start = time.perf_counter()
        found = translator.translate(sources, split_sentences=False)
        seconds = time.perf_counter() - start
        greedy = "-"
        if can_be_greedy:
            found_greedy = translator.translate(sources, split_sentences=False, beam_size=1)
            greedy = agreement(found_greedy, expected_greedy)
        size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
        print_row(
            name,
            f"{size / 1e6:.1f}",
            f"{min(cold_start(path, sources[0]) for _ in range(3)):.2f}",
            f"{bleu(found, references, target_lang=source.engine.languages.target):.2f}",
            agreement(found, expected),
            greedy,
            f"{len(sources) / seconds:.0f}",
        )

    print_header(*COLUMNS)
    measure("model directory", model)
    for format, quantize in EXPORTS:
        path = interop.export(model, format, scratch / f"{format}-{quantize}", quantize).path
        measure(f"{format} {quantize or 'float32'}", path, format != "saved_model")


def base_size(scratch: Path) -> None:
    from tf_transformer import Transformer

    generator = random.Random(0)
    words = ["".join(generator.choices(string.ascii_lowercase, k=6)) for _ in range(60_000)]
    config = TransformerConfig.base()
    vocabulary = Vocabulary.train(zip(words[::2], words[1::2], strict=True), config.vocab_size)
    engine = Translator(Transformer(config), vocabulary).engine
    print_header("TFLite, base shape", "MB", "Share of float32", "Cold start, s")
    sizes = []
    for quantize in QUANTIZATIONS:
        # A random model never ends a sentence, so its outputs are capped at the source's length.
        report = interop.export(engine, "tflite", scratch / str(quantize), quantize, extra_length=0)
        sizes.append(report.size)
        start = min(cold_start(report.path, "Where is the nearest station?") for _ in range(3))
        share = sizes[-1] / sizes[0]
        print_row(quantize or "float32", f"{sizes[-1] / 1e6:.1f}", f"{share:.3f}", f"{start:.2f}")


def cold_start(model: Path, sentence: str) -> float:
    command = [sys.executable, str(TRANSLATE), f"--model={model}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    start = time.perf_counter()
    with subprocess.Popen(command, encoding="utf-8", **pipes) as process:
        process.stdin.write(sentence + "\n")
        process.stdin.close()
        line = process.stdout.readline()
        seconds = time.perf_counter() - start
        messages = process.stderr.read()
    if process.returncode or not line:
        sys.exit(f"translate failed on {model}: {messages}")
    return seconds


def agreement(found: Sequence[str], expected: Sequence[str]) -> str:
    return f"{sum(a == b for a, b in zip(found, expected, strict=True)) / len(found):.2%}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", help="a run or a model directory")
    parser.add_argument("--data", help="the test set, as for `evaluate`")
    parser.add_argument("--limit", type=int, help="use only the first pairs")
    parser.add_argument("--base_size", action="store_true")
    flags = parser.parse_args()
    if not flags.base_size and not (flags.model and flags.data):
        parser.error("give --model and --data, or --base_size")
    logging.getLogger("tf_transformer").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        if flags.base_size:
            base_size(Path(scratch))
        else:
            pairs = list(itertools.islice(Corpus.load(flags.data), flags.limit))
            compare(layout.locate(flags.model).path, pairs, Path(scratch))


if __name__ == "__main__":
    main()
