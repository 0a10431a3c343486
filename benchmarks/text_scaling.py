"""CPU time and peak memory of `translate` without its model, at one size and at ten times that.

    python benchmarks/text_scaling.py

The engine only changes the case of its input, so all that is measured is reading, protecting,
splitting, cutting, batching and joining. Each figure comes from a process of its own, and leaves
out its start-up.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tf_transformer import Corpus, TransformerConfig, Vocabulary, engines
from tf_transformer.cli import run_command
from tf_transformer.engines.engine import Engine, Hypothesis
from tf_transformer.text.lines import LINE_LIMIT

# The text that is repeated, with a counter in the braces, and the larger size in characters.
CASES = {
    "short lines": ("The dog sees {} cats in the garden.\n", 5_000_000),
    "one line of sentences": ("Dr. Lee sees {} cats. ", LINE_LIMIT),
    "one sentence": ("the dog sees {} cats, ", LINE_LIMIT),
    "one word": ("dog{}", LINE_LIMIT),
    "Japanese without stops": ("犬が猫を{}匹見る", LINE_LIMIT),
    "addresses and emoji": (
        "See https://example.com/{} 😀 or ask me@example.com now. ",
        LINE_LIMIT,
    ),
    "entities": ("&nbsp;&#{};", LINE_LIMIT),
    "open braces": ("{{n, plural, a {{{} ", LINE_LIMIT),
    "emoji between words": ("dog{} 😀 ", LINE_LIMIT),
    "dots, quotes and at signs": ('a.b.("{}@. ', LINE_LIMIT),
}


class SwappingEngine(Engine):
    def __init__(self, vocabulary):
        self.vocabulary = vocabulary
        self.config = TransformerConfig.tiny(vocab_size=len(vocabulary))

    def translate(self, sentences, decoding):
        return [[Hypothesis(sentence.swapcase(), -1.0, False)] for sentence in sentences]

    def score(self, sources, targets):
        return [-1.0] * len(sources)


def measure(directory):
    """Runs the command in this process, and prints its seconds and megabytes."""
    engine = SwappingEngine(Vocabulary.load(directory / "vocabulary.model"))
    engines.load = lambda *_, **__: engine
    run_command("translate", ["--model=copy", f"--input={os.devnull}"])
    start = time.process_time()
    flags = ["--model=copy", f"--input={directory / 'input.txt'}", f"--output={os.devnull}"]
    if run_command("translate", flags):
        sys.exit(1)
    print(json.dumps([time.process_time() - start, peak_megabytes()]))


def peak_megabytes():
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, ru_maxrss starts at the peak of the parent process.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main():
    print("| Input | Characters | CPU seconds | Peak MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        Vocabulary.train(Corpus.load("demo:test"), size=500).save(directory / "vocabulary.model")
        for case, (unit, size) in CASES.items():
            text = "".join(map(unit.format, range(size // len(unit.format(0)) + 1)))
            figures = []
            for characters in (size // 10, size):
                (directory / "input.txt").write_text(text[:characters], "utf-8")
                child = subprocess.run(
                    [sys.executable, __file__, name], capture_output=True, check=True
                )
                figures.append((characters, *json.loads(child.stdout)))
            forms = "{:,} → {:,}", "{:.2f} → {:.2f}", "{:.0f} → {:.0f}"
            cells = map(str.format, forms, *figures)
            print(f"| {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(Path(sys.argv[1]))
    else:
        main()
