"""How well attention aligns words and finds omissions, and what equal answers cost in int8.

    python benchmarks/alignment.py MODEL [links | news | everyday | batches ...] [--sentences=N]

`TF_TRANSFORMER_DATA` holds `alignment/`, `tatoeba/` and `wmt14-sample/`. Nothing was tuned on these
test sets.

links     alignment error against people's links, for a model that translates English to French
news      coverage on newstest2014: of the model's translations, and of two sentences with only one
everyday  the same on Tatoeba's test set
batches   for a CTranslate2 export in int8, how many answers change with their batch, and the speed
"""

import argparse
import os
import random
import time
from pathlib import Path

from reporting import print_header, print_row

from tf_transformer import engines
from tf_transformer.engines import alignment, bare
from tf_transformer.text.lines import read_lines

ROOT = Path(os.environ.get("TF_TRANSFORMER_DATA", "."))


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def links(model, count):
    """Och and Ney's error rate, which counts possible links for precision only."""
    pairs = [line.split("|||") for line in read_lines(ROOT / "alignment" / "en-fr.pairs")]
    golds = read_lines(ROOT / "alignment" / "en-fr.links")
    right = total = 0
    for found, gold in zip(alignment.links(engines.load(model, "fr"), pairs), golds, strict=True):
        ours = {f"{source + 1}-{target + 1}" for source, target in found}
        sure, possible = {*gold.split()}, {*gold.replace("p", "-").split()}
        right += len(ours & sure) + len(ours & possible)
        total += len(ours) + len(sure & possible)
    print(f"Alignment error on {len(pairs)} pairs: {1 - right / total:.1%}")


def coverage(model, lines, count):
    engine = engines.load(model)
    sources = random.Random(0).sample(lines, min(count, len(lines)))
    [[first]] = bare.search(engine, sources[:1], engine.decoding)  # Tracing is not timed.
    engine.attention(sources[:8], [first.text] * 8)

    def flagged(pairs):
        return [bool(one and one.uncovered()) for one in alignment.align(engine, pairs)]

    found, searching = timed(bare.search, engine, sources, engine.decoding)
    pairs = [(source, best) for source, [best] in zip(sources, found, strict=True)]
    ordinary, checking = timed(flagged, pairs)
    twos = [(a, x.text, b, y.text) for (a, x), (b, y) in zip(pairs[::4], pairs[1::4], strict=False)]
    print_header("Translation", "Pairs", "Flagged")
    for name, flags in {
        "the model's own": ordinary,
        "two sentences, both there": flagged([(f"{a} {b}", f"{x} {y}") for a, x, b, y in twos]),
        "the second left out": flagged([(f"{a} {b}", x) for a, x, b, _ in twos]),
        "the first left out": flagged([(f"{a} {b}", y) for a, _, b, y in twos]),
        "that of another sentence": flagged([(a, y) for a, _, _, y in twos]),
    }.items():
        print_row(name, len(flags), f"{sum(flags) / len(flags):.1%}")
    print(f"Checking took {checking / searching:.1%} of the search's CPU time.")


def news(model, count):
    coverage(model, list(read_lines(ROOT / "wmt14-sample" / "newstest2014.en")), count)


def everyday(model, count):
    lines = (ROOT / "tatoeba" / "test.tsv").read_text("utf-8").splitlines()
    coverage(model, [line.split("\t")[0] for line in lines], count)


def batches(model, count):
    sources = list(read_lines(ROOT / "wmt14-sample" / "newstest2014.en"))[:count]
    print_header("Padding", "Other text", "Other score", "CPU s in batches", "CPU s one by one")
    for name in ("its own length", "the batch's longest"):
        engine = engines.load(model)
        if name != "its own length":
            engine._padded_length = lambda pair: 0
        (many, in_batches), (single, alone) = (
            timed(bare.search, engine, sources, engine.decoding, size) for size in (64, 1)
        )
        changed = (sum(a[n] != b[n] for [a], [b] in zip(many, single, strict=True)) for n in (0, 1))
        print_row(name, *changed, f"{in_batches:.1f}", f"{alone:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    measures = {measure.__name__: measure for measure in (links, news, everyday, batches)}
    parser.add_argument("model")
    parser.add_argument("measures", nargs="+", choices=measures)
    parser.add_argument("--sentences", type=int, default=400)
    arguments = parser.parse_args()
    for name in arguments.measures:
        measures[name](arguments.model, arguments.sentences)
