"""Which pairs make up each update. It depends on the seed, and not on the devices.

An update is the batch of one optimiser step. A kind is a (source length, target length).
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from tf_transformer.data.packing import pack
from tf_transformer.data.subword_dropout import SubwordDropout
from tf_transformer.data.token_cache import TokenizedCorpus
from tf_transformer.text.vocabulary import Vocabulary

_SENTENCES_IN_A_ROW = 3  # Fewer pack badly; more make attention costlier.


class _Group(NamedTuple):
    """The rows of one width. All their updates have one shape."""

    widths: np.ndarray  # (source, target)
    rows: range
    updates: int

    def rows_for_each(self, replicas: int) -> int:
        return math.ceil(len(self.rows) / (self.updates * replicas))


class _Epoch(NamedTuple):
    pairs: np.ndarray  # The pair in each slot.
    updates: list[tuple[_Group, np.ndarray]]  # With the rows of each.


class Updates:
    """The updates of every epoch, each of which can be made without making those before it.

    The rows are planned once, as slots for pairs of given lengths. Each epoch shuffles which pair
    fills which slot of its length, and which rows make up which update. So the sentences are
    reshuffled while the batch shapes stay the same, and XLA never has to compile again.

    Rows have one of a few widths, each twice the last. Pairs too long for the narrowest are
    gathered into updates of their own, so that they do not widen all the others.
    """

    def __init__(
        self,
        corpus: TokenizedCorpus,
        vocabulary: Vocabulary,
        batch_tokens: int,
        subword_dropout: float = 0.0,
    ) -> None:
        self.corpus = corpus
        self.vocabulary = vocabulary
        self._dropout = SubwordDropout(vocabulary, subword_dropout) if subword_dropout else None
        base = corpus.max_length + 1
        codes, kinds = np.unique(corpus.lengths @ [base, 1], return_inverse=True)
        self._kinds, lengths = kinds.astype(np.int32), np.stack(np.divmod(codes, base), 1)

        self._groups: list[_Group] = []
        packed, first = [], 0
        for widths, counts, updates in _by_width(lengths, np.bincount(kinds), batch_tokens):
            packed.append(pack(lengths, counts, widths))
            rows = range(first, first := first + len(packed[-1].sizes))
            if self._dropout:
                widths = self._dropout.widened(corpus, widths)
            self._groups.append(_Group(widths, rows, min(updates, len(rows))))
        slot_kinds, self._row_sizes = map(np.concatenate, zip(*packed, strict=True))
        self._row_starts = np.cumsum(self._row_sizes) - self._row_sizes
        self._slots_by_kind = np.argsort(slot_kinds, kind="stable").astype(np.int32)
        self.per_epoch = sum(group.updates for group in self._groups)
        self._epoch = functools.lru_cache(maxsize=2)(self._shuffle)

    def one_of_each_shape(self, seed: int) -> list[int]:
        """Indices of updates in the epoch that `seed` shuffles, from the widest rows down."""
        groups = [group.rows for group, _ in self._epoch(seed).updates]
        return [groups.index(group.rows) for group in self._groups]

    def shapes(self, replicas: int) -> list[tuple[int, int]]:
        """For each shape of update, one replica's rows and the width of their longer side."""
        return [(group.rows_for_each(replicas), int(group.widths.max())) for group in self._groups]

    def rows(self, seed: int, index: int, replicas: int = 1) -> tuple[np.ndarray, ...]:
        """Source ids, decoder input ids, source segments, target segments and target ids.

        Each is [rows, width], and `replicas` can share the rows equally.
        """
        epoch = self._epoch(seed)
        group, chosen = epoch.updates[index]
        height = replicas * group.rows_for_each(replicas)
        sizes = self._row_sizes[chosen]
        rows, places = np.repeat(np.arange(len(sizes)), sizes), _ranges(0, sizes)  # Of each pair.
        corpus = self.corpus.take(epoch.pairs[_ranges(self._row_starts[chosen], sizes)])
        if self._dropout:
            generator = np.random.default_rng((seed, index))
            corpus = self._dropout(corpus, rows, group.widths, generator)
        columns = np.cumsum(corpus.lengths, 0) - corpus.lengths
        columns -= columns[np.arange(len(rows)) - places]

        def lay_out(side: int) -> tuple[np.ndarray, np.ndarray]:
            lengths, width = corpus.lengths[:, side], group.widths[side]
            cells = _ranges(rows * width + columns[:, side], lengths)
            ids = np.full(height * width, self.vocabulary.pad_id, np.int32)
            segments = np.zeros_like(ids)
            ids[cells] = corpus.ids.take(_ranges(corpus.starts[:, side], lengths))
            segments[cells] = np.repeat(places + 1, lengths)
            return ids.reshape(height, width), segments.reshape(height, width)

        (source_ids, source_segments), (target_ids, target_segments) = lay_out(0), lay_out(1)
        decoder_input_ids = np.roll(target_ids, 1, axis=1)
        decoder_input_ids[target_segments == 0] = self.vocabulary.pad_id
        decoder_input_ids[rows, columns[:, 1]] = self.vocabulary.start_id
        return source_ids, decoder_input_ids, source_segments, target_segments, target_ids

    def _shuffle(self, seed: int) -> _Epoch:
        generator = np.random.default_rng(seed)
        shuffled = generator.permutation(len(self.corpus)).astype(np.int32)
        pairs = np.empty_like(shuffled)
        pairs[self._slots_by_kind] = shuffled[np.argsort(self._kinds[shuffled], kind="stable")]
        updates = [
            (group, group.rows.start + rows)
            for group in self._groups
            for rows in np.array_split(generator.permutation(len(group.rows)), group.updates)
        ]
        return _Epoch(pairs, [updates[index] for index in generator.permutation(len(updates))])


def _by_width(
    lengths: np.ndarray, counts: np.ndarray, batch_tokens: int
) -> list[tuple[np.ndarray, np.ndarray, int]]:
    """From the widest rows down: their widths, their pairs of each kind, and their updates.

    The next longest pairs fill up the last update of each width, so that all updates are as large.
    """
    narrowest = _narrowest_widths(counts @ lengths / counts.sum(), batch_tokens)
    needs = (lengths / narrowest).max(1)
    longest_first = np.repeat(order := np.argsort(-needs, kind="stable"), counts[order])
    tokens = np.cumsum(lengths[longest_first, 1])
    each = tokens[-1] / math.ceil(tokens[-1] / batch_tokens)
    groups, start, done = [], 0, 0
    while start < len(tokens):
        factor = 2 ** max(math.ceil(math.log2(needs[longest_first[start]])), 0)
        too_long = counts[needs > factor / 2].sum() if factor > 1 else len(tokens)
        updates = max(math.ceil(tokens[too_long - 1] / each - 0.01) - done, 1)
        end = max(np.searchsorted(tokens, (done + updates) * each + 0.5), too_long)
        kinds = np.bincount(longest_first[start:end], minlength=len(counts))
        groups.append((narrowest * factor, kinds, updates))
        start, done = end, done + updates
    return groups


def _narrowest_widths(mean_lengths: np.ndarray, batch_tokens: int) -> np.ndarray:
    """(source, target), in the corpus's own proportion so that both sides fill up together."""
    source, target = mean_lengths
    width = 8 * math.ceil(min(_SENTENCES_IN_A_ROW * target, max(batch_tokens, target)) / 8)
    source_width = math.ceil(width * source / target)
    # Tensor cores want multiples of 8, and in wide rows those cost little padding.
    return np.array([8 * round(source_width / 8) if source_width > 64 else source_width, width])


def _ranges(starts: np.ndarray | int, sizes: np.ndarray) -> np.ndarray:
    """The ranges of these starts and sizes, one after another."""
    ends = np.cumsum(sizes)
    return np.arange(ends[-1]) + np.repeat(starts - (ends - sizes), sizes)
