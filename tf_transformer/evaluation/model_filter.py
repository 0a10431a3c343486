"""Finds the pairs of a corpus that a trained model does not take for translations.

A target's likelihood alone would punish rare words and unusual subjects. So a pair's *gain* is how
much likelier its target is after its own source than after a wrong one, in nats per token. Models
differ in their gains, so the threshold is measured on pairs that are misaligned on purpose.
"""

import dataclasses
import itertools
import logging
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from tf_transformer import engines
from tf_transformer.corpus import Corpus
from tf_transformer.engines import Engine, bare
from tf_transformer.errors import UserError
from tf_transformer.settings import Settings, setting
from tf_transformer.text import languages

logger = logging.getLogger(__name__)

Pair = tuple[str, str]

_CHUNK = 4096
_MISALIGNED = 500  # Pairs from which the threshold is taken.
_FEWEST = 20
_SHIFT = 3  # Lines. A shift by one would realign a corpus that is itself off by one.


@dataclasses.dataclass(frozen=True, kw_only=True)
class FilterConfig(Settings):
    filter_model: str | None = setting(
        None, "Drop the pairs that this trained model does not take for translations."
    )
    filter_strength: float = setting(
        0.85, "The share of misaligned pairs that --filter_model catches.", above=0, below=1
    )

    def judge(self, corpus: Corpus) -> "ModelFilter | None":
        """The `judge` for `prepare`, if a model is named."""
        if not self.filter_model:
            return None
        engine = engines.load(self.filter_model, corpus.languages[1])
        if not languages.fit(corpus.languages, own := engine.languages):
            raise UserError(
                f"--filter_model={self.filter_model} translates from {own.source}, but "
                f"{corpus.name} is in {corpus.languages[0]}. Give a model of that direction."
            )
        return ModelFilter(engine, self.filter_strength)


@dataclasses.dataclass(frozen=True)
class ModelFilter:
    engine: Engine
    strength: float

    def __call__(self, corpus: Corpus) -> Iterator[bool]:
        """Whether each pair is unlikely. One that is too long for the model is not."""
        wrong = self.gains(_misaligned(corpus))
        if np.isfinite(wrong).sum() < _FEWEST:
            raise UserError(
                f"{corpus.name} has too few pairs of a length that --filter_model can score. "
                "Give more, or leave the flag out."
            )
        threshold = np.nanquantile(wrong, self.strength)
        pairs, done, unscored = iter(corpus), 0, 0
        while chunk := list(itertools.islice(pairs, _CHUNK)):
            gains = self.gains(chunk)
            done, unscored = done + len(chunk), unscored + int(np.isnan(gains).sum())
            logger.info(f"The filter has seen {done:,} of {len(corpus):,} pairs.")
            yield from (gains < threshold).tolist()
        if unscored:
            logger.info(f"{unscored:,} pairs are kept unscored, as the model cannot take them.")

    def gains(self, pairs: Sequence[Pair]) -> np.ndarray:
        """[pairs], NaN where the model has no score.

        There are two wrong sources: that of a pair of similar length, and a lone full stop.
        """
        engine, gains = self.engine, np.full(len(pairs), np.nan)
        encode, limit = engine.vocabulary.encode, engine.config.max_length
        lengths = [
            (len(encode(source)), len(encode(target, target=True))) for source, target in pairs
        ]
        order = [n for n, pair in enumerate(lengths) if min(pair) > 0 and max(pair) < limit]
        if len(order) > 1:
            # The checksum separates neighbouring lines, which may say the same.
            order.sort(key=lambda n: (lengths[n][1], zlib.crc32(pairs[n][0].encode())))
            sources, targets = ([pairs[n][side] for n in order] for side in (0, 1))
            own, other, none = (
                np.array(bare.score(engine, list(zip(given, targets, strict=True))), float)
                for given in (sources, [*sources[1:], sources[-2]], ["."] * len(order))
            )
            gains[order] = (own - (other + none) / 2) / [lengths[n][1] + 1 for n in order]
        return gains


def _misaligned(corpus: Corpus) -> list[Pair]:
    """Sources from all over the corpus, alternately with a nearby target and a far one."""
    step = max(1, len(corpus) // _MISALIGNED)
    both = zip(corpus, itertools.islice(corpus, _SHIFT, None), strict=False)
    sample = list(itertools.islice(both, 0, step * _MISALIGNED, step))
    others = (
        near if n % 2 else sample[n - len(sample) // 2][0] for n, (_, near) in enumerate(sample)
    )
    return [
        (own[0], other[1])
        for (own, _), other in zip(sample, others, strict=True)
        if own[0] != other[0] and own[1] != other[1]
    ]
