"""A corpus as ids on disk: tokenised once, then read in any order without filling memory."""

import collections
import contextlib
import dataclasses
import hashlib
import itertools
import json
import logging
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tf_transformer import files
from tf_transformer.data.tokenizer import tokenizer_for
from tf_transformer.errors import UserError
from tf_transformer.text import unknown
from tf_transformer.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_LAYOUT = 1  # Part of the key, so that a new layout never meets an old cache.
_CHUNK = 4096  # Pairs tokenised at once.
_PAIRS_SHOWN = 100  # Whose unknown characters a warning draws its examples from.


@dataclasses.dataclass(frozen=True)
class TokenizedCorpus:
    """Pairs as ids. Each sentence ends with the end id, which its length counts."""

    ids: np.ndarray  # Source, target, source, target, ...
    starts: np.ndarray  # [pairs, 2]
    lengths: np.ndarray  # [pairs, 2]
    too_long: int  # Pairs that were left out.
    max_length: int  # For being longer than this.

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, pairs: np.ndarray) -> "TokenizedCorpus":
        return dataclasses.replace(self, starts=self.starts[pairs], lengths=self.lengths[pairs])


def tokenize(
    corpus: Iterable[tuple[str, str]],
    vocabulary: Vocabulary,
    max_length: int,
    fingerprint: str | None = None,
) -> TokenizedCorpus:
    """The pairs whose sides have at most `max_length` ids, from the cache if they are there.

    `fingerprint` stands for the corpus's content; without it one more pass computes one.
    """
    if iter(corpus) is corpus:
        corpus = list(corpus)  # It could not be read a second time.
    key = f"{_LAYOUT} {fingerprint or _fingerprint(corpus)}".encode()
    key += b"".join(vocabulary.contents.values())
    key += json.dumps(vocabulary.options).encode() if vocabulary.options else b""
    directory = files.cache_directory() / "tokens" / hashlib.sha256(key).hexdigest()[:32]
    dtype = np.dtype("<u2" if len(vocabulary) <= 2**16 else "<i4")
    if (stored := _read(directory, dtype)) is None:
        shutil.rmtree(directory, ignore_errors=True)
        try:
            with files.atomic_directory(directory) as partial:
                _write(partial, corpus, vocabulary, dtype)
        except OSError:
            if _read(directory, dtype) is None:  # Unless another process was quicker.
                raise
        stored = _read(directory, dtype)
    assert stored is not None
    ids, lengths = stored
    if not vocabulary.has_byte_fallback:
        _warn_of_unknown_pieces(corpus, vocabulary, ids, lengths)
    starts = np.cumsum(lengths, dtype=np.int64).reshape(-1, 2) - lengths
    fits = lengths.max(axis=1) <= max_length
    if not fits.any():
        raise UserError(f"Every pair has a side of over {max_length} pieces; raise max_length.")
    if too_long := int((~fits).sum()):
        logger.warning(f"Left out {too_long:,} pairs with a side of over {max_length} pieces.")
    return TokenizedCorpus(ids, starts[fits], lengths[fits], too_long, max_length)


def _warn_of_unknown_pieces(
    corpus: Iterable[tuple[str, str]], vocabulary: Vocabulary, ids: np.ndarray, lengths: np.ndarray
) -> None:
    places = np.flatnonzero(ids == vocabulary.unknown_id)
    pairs = np.unique(np.searchsorted(lengths.sum(1).cumsum(), places, side="right"))
    if not len(pairs):
        return
    shown = set(pairs[:_PAIRS_SHOWN].tolist())
    counts: collections.Counter[str] = collections.Counter()
    for index, (source, target) in enumerate(itertools.islice(corpus, max(shown) + 1)):
        if index in shown:
            counts.update(unknown.characters(vocabulary, source))
            counts.update(unknown.characters(vocabulary, target, target=True))
    logger.warning(
        f"{len(pairs):,} of {len(lengths):,} pairs have characters that the vocabulary lacks, such "
        f"as {' '.join(character for character, _ in counts.most_common(8))}. The model cannot "
        "learn to tell them apart, or to write them. Add them with --add_characters, or in Python "
        "with Vocabulary.with_characters."
    )


def _fingerprint(corpus: Iterable[tuple[str, str]]) -> str:
    digest = hashlib.sha256()
    for source, target in corpus:
        digest.update(b"%s\xff%s\xff" % (source.encode(), target.encode()))
    return digest.hexdigest()


def _write(
    directory: Path, corpus: Iterable[tuple[str, str]], vocabulary: Vocabulary, dtype: np.dtype
) -> None:
    tokenizer = tokenizer_for(vocabulary)
    pairs = iter(corpus)
    with (directory / "ids").open("wb") as ids, (directory / "lengths").open("wb") as lengths:
        while chunk := list(itertools.islice(pairs, _CHUNK)):
            with tf.device("CPU"):  # The op spreads a chunk over all cores.
                sources, targets = (tf.constant(side) for side in zip(*chunk, strict=True))
                sides = [tokenizer.encode(sources), tokenizer.encode(targets, target=True)]
                pieces = tf.ragged.stack(sides, 1).values
            splits = pieces.row_splits.numpy()
            ended = np.insert(pieces.values.numpy(), splits[1:], vocabulary.end_id)
            ids.write(ended.astype(dtype).tobytes())
            lengths.write((np.diff(splits) + 1).astype("<i4").tobytes())
        if not ids.tell():
            raise UserError("The corpus holds no pairs.")
    (directory / "digests.json").write_text(json.dumps(_digests(directory)))


def _read(directory: Path, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray] | None:
    """The ids and lengths, or None if they are missing or damaged."""
    with contextlib.suppress(OSError, ValueError):
        if json.loads((directory / "digests.json").read_text()) == _digests(directory):
            lengths = np.fromfile(directory / "lengths", "<i4").reshape(-1, 2)
            return np.memmap(directory / "ids", dtype, "r"), lengths
    return None


def _digests(directory: Path) -> dict[str, str]:
    digests = {}
    for name in ("ids", "lengths"):
        with (directory / name).open("rb") as file:
            digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests
