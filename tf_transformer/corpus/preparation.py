"""`prepare`: from a corpus as it is to the pairs that training sees.

No text is kept in memory. One pass records a verdict (keep it, or why to drop it), two digests and
two lengths for each pair, and the rest is worked out on those arrays.
"""

import array
import dataclasses
import functools
import hashlib
import itertools
import logging
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from tf_transformer.corpus.config import CleaningConfig
from tf_transformer.corpus.corpus import Corpus
from tf_transformer.corpus.filters import WORDS, fault, in_wrong_language
from tf_transformer.corpus.reader import GAP, Unfinished
from tf_transformer.corpus.report import Bin, Example, Report
from tf_transformer.errors import UserError
from tf_transformer.text.lines import clean, is_damaged

logger = logging.getLogger(__name__)

Judge = Callable[[Corpus], Iterable[bool]]

# A pair's verdict is one of these numbers.
_KEPT = 0
_DROPPED = {reason: number for number, reason in enumerate(WORDS, 1)}
_HELD_OUT = {"test": len(WORDS) + 1, "validation": len(WORDS) + 2}
_VERDICTS = 1 + len(_DROPPED) + len(_HELD_OUT)

_PROGRESS_PAIRS = 1_000_000
_EXAMPLES = 3
_EXAMPLE_LENGTH = 300
_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT = 1000


@dataclasses.dataclass(frozen=True)
class Prepared:
    """What `prepare` returns. `fingerprint` is a digest of the pairs of `train`, in order."""

    train: Corpus
    validation: Corpus | None
    report: Report
    fingerprint: str
    test: Corpus | None = None


def prepare(
    corpus: Corpus,
    cleaning: CleaningConfig | None = None,
    *,
    exclude: Iterable[Iterable[tuple[str, str]]] = (),
    hold_out: bool = False,
    most_held_out: int = _MOST_HELD_OUT,
    seed: int = 0,
    judge: Judge | None = None,
    reversible: bool = False,
    split: Mapping[str, int | None] | None = None,
) -> Prepared:
    """Drops the pairs that `cleaning` rules out, and counts them.

    `exclude` holds the validation and test sets, whose sources must not be trained on. If pairs
    are `reversible`, their targets are looked for among those sources too. `judge` says of each
    remaining pair whether it is unlikely to be a translation, as `ModelFilter` does.

    `split`, such as `{"validation": 500, "test": 1000}`, draws sets of those sizes that share no
    sentence with each other or with `train`. A size of None means a twentieth, and 1,000 at most.
    `hold_out` draws a twentieth, and `most_held_out` at most, as `train` does: it shares no source.
    """
    split = split or {}
    for name, size in split.items():
        if name not in _HELD_OUT or not (size is None or (isinstance(size, int) and size > 0)):
            raise UserError(f"A split is validation or test, of 1 pair or more, not {name}={size}.")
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
    for name in filter(split.__contains__, _HELD_OUT):
        _hold_out(verdicts, digests, name, split[name], seed, corpus.name)
    if hold_out and "validation" not in split:
        _hold_out(verdicts, digests[:, :1], "validation", None, seed, corpus.name, most_held_out)
    examples, held_out = _collect(corpus, verdicts)
    kept = verdicts == _KEPT
    counts = np.bincount(verdicts, minlength=_VERDICTS).tolist()
    report = Report(
        data=corpus.name,
        read=len(verdicts),
        kept=counts[_KEPT],
        held_out=counts[_HELD_OUT["validation"]],
        held_out_for_test=counts[_HELD_OUT["test"]],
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
        validation=held_out.get("validation"),
        test=held_out.get("test"),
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
            reason = "placeholder" if GAP in source + target else "fuzzy"
            reason = reason if source and target else "untranslated"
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
    """The indices of the pairs that are still kept, but for which `test` is True."""
    left = verdicts == _KEPT
    return np.flatnonzero(left)[np.fromiter(test(corpus._select(left.tobytes())), bool)]


def _repeats(digests: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The indices of the candidates that equal an earlier candidate."""
    order = np.lexsort(digests.T)  # Stable, so the first of equals stays first.
    order = order[candidates[order]]
    ordered = digests[order]
    return order[1:][(ordered[1:] == ordered[:-1]).all(axis=1)]


def _hold_out(
    verdicts: np.ndarray,
    digests: np.ndarray,
    name: str,
    size: int | None,
    seed: int,
    data: str,
    most: int = _MOST_HELD_OUT,
) -> None:
    """Draws `size` sources, and holds out the first pair of each.

    Other pairs are dropped if they share a sentence with those, on the sides that `digests` has.
    """
    kept = np.flatnonzero(verdicts == _KEPT)
    distinct, first = np.unique(digests[kept, 0], return_index=True)
    size = size or min(max(1, int(len(distinct) * _HELD_OUT_SHARE)), most)
    counts = np.bincount(verdicts, minlength=_VERDICTS)
    if size < len(distinct):
        # Not NumPy's generators, whose streams may change with a release while a run is resumable.
        lots = np.frombuffer(hashlib.shake_128(b"%d" % seed).digest(8 * len(distinct)), "<u8")
        drawn = kept[first[np.argpartition(lots, size - 1)[:size]]]
        verdicts[kept[np.isin(digests[kept], digests[drawn]).any(axis=1)]] = _DROPPED["overlap"]
        verdicts[drawn] = _HELD_OUT[name]
    if size >= len(distinct) or _KEPT not in verdicts:
        dropped = [f"{counts[n]:,} {reason}" for reason, n in _DROPPED.items() if counts[n]]
        cure = "give --eval_data" if digests.shape[1] == 1 else "lower --eval_size and --test_size"
        raise UserError(
            f"{data} is too small to hold out a {name} set of {size:,} and still train: "
            f"{len(kept):,} of its {len(verdicts):,} pairs are left (dropped: "
            f"{', '.join(dropped) or 'none'}). Add text, or {cure}."
        )


def _collect(
    corpus: Corpus, verdicts: np.ndarray
) -> tuple[dict[str, list[Example]], dict[str, Corpus]]:
    """Reads the first examples of each reason to drop a pair, and the sets that are held out."""
    wanted = verdicts > len(_DROPPED)
    for number in _DROPPED.values():
        wanted[np.flatnonzero(verdicts == number)[:_EXAMPLES]] = True
    found: dict[int, list[Example]] = {number: [] for number in range(_VERDICTS)}
    rows = corpus._select(wanted.tobytes())._rows()
    for verdict, (reader, (line, *sides)) in zip(verdicts[wanted].tolist(), rows, strict=False):
        length = None if verdict > len(_DROPPED) else _EXAMPLE_LENGTH
        found[verdict].append(Example(reader.name, line, *(clean(one)[:length] for one in sides)))
    held_out = {
        name: Corpus.from_pairs(
            [(one.source, one.target) for one in found[number]], f"held out of {corpus.name}"
        )
        for name, number in _HELD_OUT.items()
        if found[number]
    }
    return {reason: found[number] for reason, number in _DROPPED.items()}, held_out


def _histogram(lengths: np.ndarray) -> list[Bin]:
    """Bins that double in width, from the shortest side to the longest."""
    edges = [-1, *(2**power for power in range(4, 32))]
    return [
        Bin(low + 1, high, *((lengths > low) & (lengths <= high)).sum(axis=0).tolist())
        for low, high in itertools.pairwise(edges)
        if len(lengths) and low < lengths.max() and high >= lengths.min()
    ]
