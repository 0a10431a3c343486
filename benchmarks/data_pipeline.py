"""The way from raw text to batches at the size of WMT14, and at a tenth of it.

    python benchmarks/data_pipeline.py --data=europarl.en,europarl.de --data=news.en,news.de

The pairs of --data are repeated, with a number that makes each distinct. Each size has a process of
its own, which does what `train --flagfile=base.flags` does before its first step and then reads
batches for eight replicas as fast as they come. The peer is `tf.data`'s usual way, which tokenises
and buckets by length in every epoch.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from readers import write

from tf_transformer import Corpus, TransformerConfig, Vocabulary
from tf_transformer.config import TrainingConfig
from tf_transformer.corpus import prepare

BATCH_TOKENS = TrainingConfig.batch_tokens


def measure(data: str, cache: str) -> dict[str, str]:
    os.environ["TF_TRANSFORMER_CACHE"] = cache
    from tf_transformer.data.dataset import on_devices
    from tf_transformer.data.token_cache import tokenize
    from tf_transformer.data.updates import Updates
    from tf_transformer.training.cluster import make_strategy

    strategy = make_strategy(TrainingConfig(cpu_replicas=8))
    times = [time.perf_counter()]
    prepared = prepare(Corpus.load(data))
    times.append(time.perf_counter())
    vocabulary = Vocabulary.train(prepared.train)
    times.append(time.perf_counter())
    corpus = tokenize(
        prepared.train, vocabulary, TransformerConfig.max_length, prepared.fingerprint
    )
    updates = Updates(corpus, vocabulary, BATCH_TOKENS)
    times.append(time.perf_counter())
    batches = on_devices(updates, seed=1, first_step=0, strategy=strategy)
    ours = delivery(target.values for _, target in batches)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    stages = zip(("cleaning", "vocabulary", "tokenising"), np.diff(times), strict=True)
    return {
        "pairs kept": f"{len(corpus):,}",
        **{stage: f"{seconds:.0f} s" for stage, seconds in stages},
        "preparation in all": f"{times[-1] - times[0]:.0f} s",
        "peak memory": f"{peak:.1f} GB",
        "target tokens/s (padding)": ours,
        "the same, bucketing in tf.data": delivery(bucketed(data, vocabulary)),
    }


def bucketed(data: str, vocabulary: Vocabulary) -> Iterable[Any]:
    import tensorflow as tf

    from tf_transformer.data.tokenizer import Tokenizer

    encode = Tokenizer(vocabulary).encode
    limits = sorted({round(8 * 1.1**n) for n in range(38)})
    sizes = [BATCH_TOKENS // limit for limit in [*limits, 2 * limits[-1]]]
    pairs = (
        tf.data.Dataset.zip(*map(tf.data.TextLineDataset, data.split(",")))
        .repeat()
        .batch(4096)
        .map(lambda *sides: tuple(map(encode, sides)), tf.data.AUTOTUNE)
        .unbatch()
        .map(lambda source, target: (source, target))  # From ragged rows to plain tensors.
        .bucket_by_sequence_length(lambda s, t: tf.maximum(tf.size(s), tf.size(t)), limits, sizes)
    )
    return ([target] for _, target in pairs.prefetch(4))


def delivery(targets: Iterable[Any], warm_up: int = 20, timed: int = 200) -> str:
    """`targets` has, for each update, the target ids on each replica."""
    batches = iter(targets)
    for _ in range(warm_up):
        next(batches)
    start, tokens, cells = time.perf_counter(), 0, 0
    for _ in range(timed):
        ids = np.concatenate([part.numpy() for part in next(batches)])
        tokens, cells = tokens + np.count_nonzero(ids), cells + ids.size
    return f"{tokens / (time.perf_counter() - start):,.0f} ({1 - tokens / cells:.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", action="append", required=True)
    parser.add_argument("--pairs", type=int, default=4_500_000)
    arguments = parser.parse_args()
    columns = {}
    for count in (arguments.pairs // 10, arguments.pairs):
        spawn = multiprocessing.get_context("spawn")
        with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, spawn) as process:
            data = write("aligned", arguments.data, count, Path(scratch))
            columns[f"{count:,} pairs"] = process.submit(measure, data, scratch).result()
    print("| | " + " | ".join(columns) + " |\n|---|---|---|")
    for row in next(iter(columns.values())):
        print(f"| {row} | " + " | ".join(column[row] for column in columns.values()) + " |")


if __name__ == "__main__":
    main()
