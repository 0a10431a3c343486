"""Lays pairs side by side in rows of a fixed width, so that little of a batch is padding.

Only lengths matter here, and a corpus has few kinds of them. So a whole corpus is packed at once,
and a good row is used as often as there are pairs to fill it.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np


class Rows(NamedTuple):
    """Rows of slots. A slot takes any pair of its kind, whose source and target share the row."""

    kinds: np.ndarray  # [slots], row after row
    sizes: np.ndarray  # [rows]: the slots in each


def pack(lengths: np.ndarray, counts: np.ndarray, widths: np.ndarray) -> Rows:
    """Few rows of `widths` (source, target) for `counts` [kinds] pairs of `lengths` [kinds, 2].

    A row begins with the longest pair that is left, and goes on with large ones that waste little.
    """
    counts = counts.copy()
    shares = (lengths / widths).astype(np.float32)
    shortest = float(shares[counts > 0].sum(1).min()) / 2
    kinds, sizes = [], []
    for first in np.argsort(-shares.max(1), kind="stable").tolist():
        while counts[first]:
            row, kind = [], first
            while kind is not None:
                row.append(kind)
                counts[kind] -= 1
                room = widths - lengths[row].sum(0)
                kind = _best_fit(lengths, counts, room, widths, shortest)
            uses = Counter(row)
            copies = min(counts[kind] // times for kind, times in uses.items())
            counts[list(uses)] -= copies * np.array(list(uses.values()))
            kinds.append(np.tile(np.array(row, np.int32), copies + 1))
            sizes.append(np.full(copies + 1, len(row), np.int32))
    return Rows(np.concatenate(kinds), np.concatenate(sizes))


def _best_fit(
    lengths: np.ndarray, counts: np.ndarray, room: np.ndarray, widths: np.ndarray, shortest: float
) -> int | None:
    fitting = np.flatnonzero((counts > 0) & (lengths[:, 0] <= room[0]) & (lengths[:, 1] <= room[1]))
    if not len(fitting):
        return None
    source_left, target_left = ((room - lengths[fitting]) / widths).T
    left = np.minimum(source_left, target_left)
    # Room that no sentence can use is lost, and so is room on one side only.
    lost = np.where(left < 2 * shortest, 2 * left, 0) + np.abs(source_left - target_left)
    return int(fitting[np.argmin(4 * lost + source_left + target_left)])
