"""`prepare`: from a corpus as it is to the pairs that training sees.

No text is kept in memory: one pass notes a verdict, two digests and two lengths for each pair,
and the rest is worked out on those arrays.
"""

import array
import dataclasses
import functools
import hashlib
import itertools
import logging
from collections.abc import Callable, Iterable

import numpy as np

from tf_transformer.corpus.config import CleaningConfig
from tf_transformer.corpus.corpus import Corpus
from tf_transformer.corpus.filters import WORDS, fault, in_wrong_language
from tf_transformer.corpus.reader import Unfinished
from tf_transformer.corpus.report import Bin, Example, Report
from tf_transformer.errors import UserError
from tf_transformer.text.lines import clean, is_damaged

logger = logging.getLogger(__name__)

Judge = Callable[[Corpus], Iterable[bool]]

# A pair's verdict is one of these numbers.
_KEPT = 0
_DROPPED = {reason: number for number, reason in enumerate(WORDS, 1)}
_HELD_OUT = len(WORDS) + 1

_PROGRESS_PAIRS = 1_000_000
_EXAMPLES = 3
_EXAMPLE_LENGTH = 300
_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT = 1000


@dataclasses.dataclass(frozen=True)
class Prepared:
    """`fingerprint` is a digest of the text of `train`'s pairs, in order."""

    train: Corpus
    validation: Corpus | None
    report: Report
    fingerprint: str


def prepare(
    corpus: Corpus,
    cleaning: CleaningConfig | None = None,
    *,
    exclude: Iterable[Iterable[tuple[str, str]]] = (),
    hold_out: bool = False,
    seed: int = 0,
    judge: Judge | None = None,
    reversible: bool = False,
) -> Prepared:
    """Drops the pairs that `cleaning` rules out, and counts them.

    `exclude` holds the validation and test sets, whose sources must not be trained on. With
    `hold_out`, a validation set is drawn from the kept pairs: a twentieth, and 1,000 at most.
    `judge` says of each pair that is left whether it is unlikely, as `ModelFilter` does. If pairs
    are `reversible`, their targets are looked for among the excluded sources too.
    """
    cleaning = cleaning or CleaningConfig()
    excluded = {source for other in exclude for source, _ in other if source}
    readings = corpus.readings()
    verdicts, digests, lengths, replaced = _survey(corpus, cleaning, excluded, reversible)
    if cleaning.drop_duplicates:
        verdicts[_repeats(digests, verdicts == _KEPT)] = _DROPPED["duplicate"]
    if cleaning.drop_wrong_language:
        test = functools.partial(in_wrong_language, asked=corpus.languages)
        verdicts[_failing(corpus, verdicts, test)] = _DROPPED["wrong_language"]
    if judge:
        verdicts[_failing(corpus, verdicts, judge)] = _DROPPED["unlikely"]
    if hold_out:
        _hold_out(verdicts, digests[:, 0], seed, corpus.name)
    examples, held_out = _collect(corpus, verdicts)
    kept = verdicts == _KEPT
    counts = np.bincount(verdicts, minlength=_HELD_OUT + 1).tolist()
    report = Report(
        data=corpus.name,
        read=len(verdicts),
        kept=counts[_KEPT],
        held_out=counts[_HELD_OUT],
        dropped={reason: counts[number] for reason, number in _DROPPED.items()},
        examples=examples,
        lengths=_histogram(lengths[kept]),
        readings=readings,
        replacement_characters=int(kept[replaced].sum()),
    )
    for one in filter(lambda one: one.looks, readings):
        logger.warning(
            f"{one.data} looks {' and '.join(one.looks)}, and a model will write so too. "
            "Train on plain text if you have it."
        )
    if report.replacement_characters:
        logger.warning(
            f"{report.replacement_characters:,} of the kept pairs hold the replacement character "
            "U+FFFD, where a letter was lost before. --drop_replacement_character drops them."
        )
    return Prepared(
        train=corpus._select(kept.tobytes()),
        validation=Corpus.from_pairs(held_out, f"held out of {corpus.name}") if hold_out else None,
        report=report,
        fingerprint=hashlib.sha256(digests[kept].tobytes()).hexdigest(),
    )


def _survey(
    corpus: Corpus, cleaning: CleaningConfig, excluded: set[str], reversible: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[int]]:
    """Verdicts [pairs], both sides' digests and lengths [pairs, 2], and the pairs with U+FFFD."""
    verdicts, digests, lengths = bytearray(), bytearray(), array.array("I")
    replaced = []
    for _, (_, raw_source, raw_target) in corpus._rows():
        source, target = clean(raw_source), clean(raw_target)
        reason = fault(source, target, cleaning)
        if "\ufffd" in source or "\ufffd" in target:
            replaced.append(len(verdicts))
            damaged = cleaning.drop_undecodable and is_damaged(raw_source + raw_target)
            reason = "undecodable" if damaged or cleaning.drop_replacement_character else reason
        if type(raw_target) is Unfinished or type(raw_source) is Unfinished:
            reason = "fuzzy" if source and target else "untranslated"
        elif not reason and (source in excluded or (reversible and target in excluded)):
            reason = "overlap" if cleaning.drop_overlap else None
        verdicts.append(_DROPPED[reason] if reason else _KEPT)
        digests += hashlib.blake2b(source.encode(), digest_size=8).digest()
        digests += hashlib.blake2b(target.encode(), digest_size=8).digest()
        lengths.extend((len(source), len(target)))
        if len(verdicts) % _PROGRESS_PAIRS == 0:
            logger.info(f"Checked {len(verdicts):,} pairs of {corpus.name}.")
    return (
        np.frombuffer(verdicts, np.uint8),
        np.frombuffer(digests, "<u8").reshape(-1, 2),
        np.frombuffer(lengths, np.uint32).reshape(-1, 2),
        replaced,
    )


def _failing(corpus: Corpus, verdicts: np.ndarray, test: Judge) -> np.ndarray:
    """The places of the pairs that are still kept, but of which `test` says True."""
    left = verdicts == _KEPT
    return np.flatnonzero(left)[np.fromiter(test(corpus._select(left.tobytes())), bool)]


def _repeats(digests: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The places of the candidates that equal an earlier candidate."""
    order = np.lexsort(digests.T)  # Stable, so the first of equals stays first.
    order = order[candidates[order]]
    ordered = digests[order]
    return order[1:][(ordered[1:] == ordered[:-1]).all(axis=1)]


def _hold_out(verdicts: np.ndarray, sources: np.ndarray, seed: int, name: str) -> None:
    """Holds out one pair for each drawn source, and drops that source's other translations."""
    kept = np.flatnonzero(verdicts == _KEPT)
    distinct, first = np.unique(sources[kept], return_index=True)
    if len(distinct) < 2:
        counts = np.bincount(verdicts, minlength=_HELD_OUT)
        dropped = [f"{counts[n]:,} {reason}" for reason, n in _DROPPED.items() if counts[n]]
        raise UserError(
            f"{name} is too small to hold out a validation set: {len(kept):,} of its "
            f"{len(verdicts):,} pairs are left after cleaning (dropped: "
            f"{', '.join(dropped) or 'none'}). Add text, or give --eval_data."
        )
    size = min(max(1, int(len(distinct) * _HELD_OUT_SHARE)), _MOST_HELD_OUT)
    # Not NumPy's generators, whose streams may change with a release while a run is resumable.
    lots = np.frombuffer(hashlib.shake_128(b"%d" % seed).digest(8 * len(distinct)), "<u8")
    drawn = np.argpartition(lots, size - 1)[:size]
    verdicts[kept[np.isin(sources[kept], distinct[drawn])]] = _DROPPED["overlap"]
    verdicts[kept[first[drawn]]] = _HELD_OUT


def _collect(
    corpus: Corpus, verdicts: np.ndarray
) -> tuple[dict[str, list[Example]], list[tuple[str, str]]]:
    """Reads as far as is needed for the text of the examples and of the held-out pairs."""
    wanted = verdicts == _HELD_OUT
    for number in _DROPPED.values():
        wanted[np.flatnonzero(verdicts == number)[:_EXAMPLES]] = True
    examples: dict[str, list[Example]] = {reason: [] for reason in WORDS}
    held_out = []
    rows = corpus._select(wanted.tobytes())._rows()
    for verdict, (reader, (line, *sides)) in zip(verdicts[wanted].tolist(), rows, strict=False):
        source, target = map(clean, sides)
        if verdict == _HELD_OUT:
            held_out.append((source, target))
        else:
            example = Example(reader.name, line, source[:_EXAMPLE_LENGTH], target[:_EXAMPLE_LENGTH])
            examples[list(WORDS)[verdict - 1]].append(example)
    return examples, held_out


def _histogram(lengths: np.ndarray) -> list[Bin]:
    """Bins that double in width, from the shortest side to the longest."""
    edges = [-1, *(2**power for power in range(4, 32))]
    return [
        Bin(low + 1, high, *((lengths > low) & (lengths <= high)).sum(axis=0).tolist())
        for low, high in itertools.pairwise(edges)
        if len(lengths) and low < lengths.max() and high >= lengths.min()
    ]
