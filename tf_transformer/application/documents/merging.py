"""An output that exists is brought up to date: it keeps what it has, and gains what it lacks."""

import collections
import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Item = TypeVar("Item")

TWO_TRANSLATIONS = "the input has another translation than the output, and the output's is kept."


def merged(
    old: Iterable[Item],
    new: Iterable[Item],
    key: Callable[[Item], Hashable],
    combine: Callable[[Item, Item], Item],
) -> list[Item]:
    """The old items, with each new one after the item that it follows. Twins are combined.

    Items with the same key are matched in their order.
    """
    runs = [[item] for item in old]
    unmatched = collections.defaultdict(list)
    for run in reversed(runs):
        unmatched[key(run[0])].append(run)
    runs.insert(0, run := [])
    for item in new:
        if twins := unmatched[key(item)]:
            run = twins.pop()
            run[0] = combine(run[0], item)
        else:
            run.append(item)
    return list(itertools.chain(*runs))
