"""Several corpora as one: each in its share, and tagged with the language that it asks for."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tf_transformer.corpus import Corpus
from tf_transformer.errors import UserError
from tf_transformer.settings import Settings, setting
from tf_transformer.stored.model_directory import Languages
from tf_transformer.text import languages
from tf_transformer.text.pairs import Pair

_MOST_PAIRS = 50_000_000  # That repeating may add to an epoch.


@dataclasses.dataclass(frozen=True, kw_only=True)
class MixingConfig(Settings):
    """How several `--data` go together. Lists follow their order."""

    data_weights: str | None = setting(
        None,
        "W,W: the share of the training pairs that comes from each --data. By default, the shares "
        "follow their sizes.",
        heading="Several corpora and languages",
    )
    data_temperature: float | None = setting(
        None,
        "Weigh each --data by size ** (1 / T), so that small ones count for more.",
        minimum=0.1,
    )
    data_langs: str | None = setting(
        None, "The languages of each --data, --eval_data and --test_data, as in en-de,en-fr."
    )
    both_directions: bool = setting(False, "Also learn each pair from its target to its source.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.data_weights and self.data_temperature:
            raise UserError("Give either data_weights or data_temperature, not both.")

    @property
    def has_weights(self) -> bool:
        return bool(self.data_weights or self.data_temperature)

    def weights(self, count: int) -> list[float] | None:
        if not self.data_weights:
            return None
        try:
            weights = [float(weight) for weight in self.data_weights.split(",")]
        except ValueError:
            weights = []
        if len(weights) != count or not all(1e-100 < weight < 1e100 for weight in weights):
            raise UserError(
                f"--data_weights={self.data_weights} must have a number above 0 for each of the "
                f"{count} --data."
            )
        return weights

    def directions(self, flag: str, count: int) -> list[Languages] | None:
        """Of each of the `count` corpora that `flag` names."""
        if not self.data_langs:
            return None
        named = [one.strip().split("-") for one in self.data_langs.split(",")]
        if not all(len(sides) == 2 and all(sides) for sides in named):
            raise UserError(
                f"--data_langs={self.data_langs} must look like en-de,en-fr. Write a region with "
                "an underscore, as in en-pt_BR."
            )
        each = [Languages(*map(languages.tag, sides)) for sides in named]
        distinct = list(dict.fromkeys(each))
        if count == len(each):
            return each
        if len(distinct) == 1 or not count:
            return distinct * count
        if count == len(distinct) and flag != "data":
            return distinct
        raise UserError(
            f"--data_langs={self.data_langs} has {len(each)} directions, but there are {count} "
            f"--{flag}. Give one for each, in that order; a file of several languages may recur."
        )

    def repeats(self, sizes: Sequence[int]) -> list[float]:
        """How often an epoch has the pairs of each `--data`. None is seen less than once."""
        shares = self.weights(len(sizes)) or [
            size ** (1 / (self.data_temperature or 1)) for size in sizes
        ]
        rates = [
            share / size if size else math.inf for share, size in zip(shares, sizes, strict=True)
        ]
        repeats = [rate / min(rates) if rate < math.inf else 1.0 for rate in rates]
        if (total := sum(map(math.prod, zip(repeats, sizes, strict=True)))) > sum(
            sizes
        ) + _MOST_PAIRS:
            raise UserError(
                f"With these weights, an epoch that has every pair once has {total:.3g} pairs, and "
                f"repeating may add {_MOST_PAIRS:,}. Give less of the largest --data."
            )
        return repeats


class Part(NamedTuple):
    """The corpora of one direction."""

    corpus: Corpus
    tags: Sequence[str]  # For its pairs, and if there is a second, for the reversed ones.
    repeats: Sequence[tuple[int | None, float]]  # For each run of so many pairs.


class Mixture:
    """Each iteration gives the same pairs. A fraction of a repeat falls on evenly spaced ones."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[Pair]:
        for corpus, tags, runs in self._parts:
            pairs = iter(corpus)
            for size, repeats in runs:
                for index, pair in enumerate(itertools.islice(pairs, size)):
                    times = round((index + 1) * repeats) - round(index * repeats)
                    for tag, sides in zip(tags, (pair, pair[::-1]), strict=False):
                        yield from tagged(tag, [sides] * times)


def tagged(tag: str, pairs: Iterable[Pair]) -> list[Pair]:
    return [(f"{tag} {source}" if tag and source else source, target) for source, target in pairs]
