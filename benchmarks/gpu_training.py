"""`base.flags` beside the JAX and PyTorch peers, for `gpu.py`.

The corpus is generated, with sentences about as long as WMT's, so nothing is downloaded. All three
trainers compile at the same time, and are then timed one after the other.
"""

import contextlib
import json
import signal
import string
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from contestants import OURS, Contestant, Ours, ending
from reporting import ROOT

import tf_transformer as tft
from tf_transformer.training.reporting import read_metrics


class Size(NamedTuple):
    shape: Mapping[str, int]  # What differs from the base model.
    pairs: int
    validation_pairs: int
    # A device's tokens in an update, and the steps between checkpoints. 3,125 and 1,500 are the
    # recipe's on eight GPUs, and the other row has as many tokens between its checkpoints.
    updates: Mapping[int, int]
    log_steps: int
    peer_seconds: float


FULL = Size({}, 40_000, 3000, {3125: 1500, 25_000: 200}, 50, 8)
_LAYERS = {"num_encoder_layers": 1, "num_decoder_layers": 1}
TINY = Size({"vocab_size": 500, "d_model": 32, "d_ff": 64, **_LAYERS}, 500, 4, {512: 20}, 10, 0.5)


class Timing(NamedTuple):
    rates: dict[str, float]  # Target tokens for each second of steps.
    flops_per_token: float
    share_of_steps: float  # Of the wall time, over two intervals between checkpoints.
    validations: int  # In those intervals.


def write_corpus(home: Path, size: Size) -> list[str]:
    """Random words with Zipf's frequencies, and their vocabulary. Returns `train`'s flags."""
    random, pieces = np.random.default_rng(0), tft.TransformerConfig.base(**size.shape).vocab_size
    letters = list(string.ascii_lowercase)
    words = np.array(["".join(random.choice(letters, n)) for n in random.integers(2, 7, pieces)])
    for split, count in (("train", size.pairs), ("validation", size.validation_pairs)):
        lengths = np.clip(random.lognormal(3.1, 0.5, count), 3, 50).astype(int)
        for language in ("en", "de"):
            text = words[(pieces ** random.random(lengths.sum())).astype(int) - 1]
            lines = map(" ".join, np.split(text, lengths.cumsum()[:-1]))
            (home / f"{split}.{language}").write_text("\n".join(lines) + "\n")
    tft.Vocabulary.train(tft.Corpus.load(_files(home, "train")), pieces).save(home / "pieces")
    shape = [f"--{name}={value}" for name, value in size.shape.items() if name != "vocab_size"]
    data = [f"--data={_files(home, 'train')}", f"--eval_data={_files(home, 'validation')}"]
    return ["--flagfile=base.flags", f"--vocabulary={home / 'pieces'}", *shape, *data]


def _files(home: Path, split: str) -> str:
    return f"{home / split}.en,{home / split}.de"


def write_batches(home: Path, task: dict[str, Any], tokens: int) -> None:
    """Ten of our own updates, for the peers."""
    corpus, vocabulary = (
        tft.Corpus.load(_files(home, "train")),
        tft.Vocabulary.load(home / "pieces"),
    )
    by_shape: dict[Any, list[Any]] = {}
    for inputs, targets in tft.make_dataset(corpus, vocabulary, tokens).as_numpy_iterator():
        by_shape.setdefault((inputs[0].shape, targets.shape), []).append((*inputs, targets))
    batches = max(by_shape.values(), key=len)[:10]
    np.savez(home / "batches.npz", *map(np.stack, zip(*batches, strict=True)))
    (home / "task.json").write_text(json.dumps(task | {"vocab_size": len(vocabulary)}))


@contextlib.contextmanager
def race(
    home: Path, flags: Sequence[str], tokens: int, size: Size, pythons: Mapping[str, Path]
) -> Iterator["Race"]:
    """Starts the three trainers on updates of `tokens`, and ends them with the context."""
    flags = [*flags, f"--batch_tokens={tokens}", f"--log_steps={size.log_steps}"]
    interval, peers = size.updates[tokens], {}
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(ending(Ours(flags, home / f"run-{tokens}", interval)))
        for name, peer in (("plain JAX", "jax"), ("compiled PyTorch", "pytorch")):
            command = [pythons[peer], ROOT / "benchmarks/peers/packed.py", peer, home]
            peers[name] = stack.enter_context(ending(Contestant(command, home / f"{peer}.log")))
        yield Race(ours, peers, size, interval)


class Race:
    def __init__(
        self, ours: Ours, peers: Mapping[str, Contestant], size: Size, interval: int
    ) -> None:
        self._ours, self._peers, self._size, self._interval = ours, peers, size, interval

    def warm_up(self) -> None:
        """Suspends each trainer when it has compiled; ours, when it has also validated once."""

        def ours() -> None:
            while not any("bleu" in record for record in self._records()):
                self._ours.window()
            self._ours.process.send_signal(signal.SIGSTOP)

        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(ours), *(pool.submit(p.turn, 1e-9) for p in self._peers.values())]
            for job in jobs:
                job.result()

    def time(self) -> Timing:
        rates = {name: peer.turn(self._size.peer_seconds) for name, peer in self._peers.items()}
        # The time for which it was suspended must not count, so the next two lines are left out.
        first_step = self._records()[-1]["step"] + 2 * self._size.log_steps
        last_step = first_step + 2 * self._interval
        self._ours.process.send_signal(signal.SIGCONT)
        while self._records()[-1]["step"] < last_step:
            self._ours.window()
        first, *timed = (one for one in self._records() if first_step <= one["step"] <= last_step)
        seconds = np.diff([one["seconds"] for one in (first, *timed)])
        rate = np.average([one["tokens_per_second"] for one in timed], weights=seconds)
        return Timing(
            {OURS: float(rate), **rates},
            1e12 * first["tflops"] / first["tokens_per_second"],
            seconds.sum() / (timed[-1]["wall_seconds"] - first["wall_seconds"]),
            sum("bleu" in one for one in timed),
        )

    def _records(self) -> list[dict[str, Any]]:
        return read_metrics(self._ours.metrics)
