"""Choosing the heads that align a model's words, and its threshold of coverage, without gold links.

The model translates a few sentences; those in calibration.txt are model-written.
A head is good if it joins the pieces that are spelled alike on both sides, such as names.
Two sentences with one translation show what an omission looks like.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tf_transformer.backend.graphs import traced
from tf_transformer.config import DecodingConfig
from tf_transformer.decoding.alignment import cross_attention
from tf_transformer.decoding.search import search
from tf_transformer.model.transformer import Transformer
from tf_transformer.stored.model_directory import AlignmentSettings, Description
from tf_transformer.text import languages
from tf_transformer.text.alignment import Alignment
from tf_transformer.text.vocabulary import Vocabulary

_SENTENCES = 48
_LONGEST = 48  # Pieces of a source.
_FEWEST = 12  # Translations, or pieces that are spelled alike. With fewer, the default is safer.
_CHOSEN = 1 / 6  # The share of the heads' two steps.
_MARGIN = 0.7  # Real text strays further than so few sentences show.
_READING = 0.1  # A head start in agreement: the step that reads a piece knows which one it is.

Pairs = list[tuple[str, str]]


def calibrated(
    model: Transformer, description: Description, sources: Sequence[str] = ()
) -> Description:
    """`description` with the settings of alignment that suit `model`.

    Without clean `sources`, a model that translates from English gets our own, and any other keeps
    the settings that it has.
    """
    vocabulary, config = description.vocabulary, description.config
    settings = description.alignment or AlignmentSettings.default(config)
    if not sources and languages.base(description.languages.source or "und") == "en":
        sources = Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines()
    if (prefixes := vocabulary.prefixes).by_language and not prefixes.default:
        any_one = next(iter(prefixes.by_language.values()))
        vocabulary = vocabulary.with_prefixes(dataclasses.replace(prefixes, default=any_one))
    longest = min(_LONGEST, config.max_length // 2 - 1)
    fitting = (text for text in sources if 0 < len(vocabulary.encode(text)) <= longest)
    if len(sources := list(itertools.islice(fitting, _SENTENCES))) >= _FEWEST:
        settings = _choose(model, vocabulary, _translated(model, vocabulary, sources)) or settings
    return dataclasses.replace(description, alignment=settings)


def _translated(model: Transformer, vocabulary: Vocabulary, sources: Sequence[str]) -> Pairs:
    """The sources whose greedy translations end in time, with those."""
    greedy = DecodingConfig(beam_size=1, extra_length=16)
    found, caps = traced(lambda ids: search(model, ids, greedy))(_ids(vocabulary, sources))
    rows = zip(
        sources, found.ids[:, 0].numpy(), found.lengths[:, 0].numpy(), caps.numpy(), strict=True
    )
    pairs = [
        (source, vocabulary.decode(ids[:length]))
        for source, ids, length, cap in rows
        if length < cap
    ]
    most = model.config.max_length // 2 - 1
    return [pair for pair in pairs if len(vocabulary.encode(pair[1], target=True)) <= most]


def _choose(model: Transformer, vocabulary: Vocabulary, pairs: Pairs) -> AlignmentSettings | None:
    alike = list(_spelled_alike(vocabulary, pairs))
    if (
        min(len(pairs), len(alike)) < _FEWEST
        or not (weights := _heads(model, vocabulary, pairs)).size
    ):
        return None
    merits = np.mean([weights[pair, ..., row, column] for pair, row, column in alike], 0)
    is_chosen = merits >= np.sort(merits, None)[-max(4, round(_CHOSEN * merits.size)) :][0]
    reading, predicting = (
        tuple((layer, head) for layer, head in np.argwhere(its).tolist()) for its in is_chosen
    )

    def links(weights: np.ndarray) -> set[tuple[int, tuple[int, int]]]:
        found = _aligned(vocabulary, pairs, weights)
        return {(number, link) for number, one in enumerate(found) for link in one.links()}

    best, layers = links(weights[:, is_chosen].mean(1)), weights.mean(3)

    def agreement(place: tuple[int, ...]) -> float:
        step, layer = place
        return len(best & links(layers[:, step, layer])) / len(best) + _READING * (step == 0)

    step, layer = max(np.ndindex(merits.shape[:2]), key=agreement)
    threshold = _threshold(model, vocabulary, pairs, is_chosen)
    return AlignmentSettings(reading, predicting, threshold, layer, step == 0)


def _threshold(
    model: Transformer, vocabulary: Vocabulary, pairs: Pairs, is_chosen: np.ndarray
) -> float:
    """Just below what whole translations get, or 0 if that would not find most omissions."""

    def coverages(pairs: Pairs) -> list[float]:
        weights = _heads(model, vocabulary, pairs)[:, is_chosen].mean(1)
        return [one.coverage for one in _aligned(vocabulary, pairs, weights)]

    whole, cut = [], []
    for (source, target), (second, its_target) in zip(
        pairs, pairs[::-1][: len(pairs) // 2], strict=False
    ):
        both = f"{source} {vocabulary.split_tag(second)[1].strip()}"
        whole.append((both, f"{target} {its_target}"))
        cut.append((both, target))
    threshold = round(_MARGIN * float(np.quantile(coverages(whole), 0.1)), 3)
    return threshold if np.median(coverages(cut)) < threshold else 0.0


def _spelled_alike(vocabulary: Vocabulary, pairs: Pairs) -> Iterator[tuple[int, int, int]]:
    """(pair, place in the target, place in the source) of each piece that is once in both."""
    for number, (source, target) in enumerate(pairs):
        ours, theirs = vocabulary.encode(source), vocabulary.encode(target, target=True)
        for row, (id, piece) in enumerate(zip(theirs, vocabulary.pieces(theirs), strict=True)):
            is_word = sum(map(str.isalnum, piece)) > 1 and not piece.startswith("<")
            if is_word and ours.count(id) == theirs.count(id) == 1:
                yield number, row, ours.index(id)


def _heads(model: Transformer, vocabulary: Vocabulary, pairs: Pairs) -> np.ndarray:
    """[pairs, reading and predicting, layers, heads, target pieces, source pieces], or empty."""
    sources, targets = zip(*pairs, strict=True)
    ids = _ids(vocabulary, sources), _ids(vocabulary, targets, target=True)
    if not (layers := cross_attention(model, *ids)):
        return np.zeros(0)
    steps = np.stack(layers, 1)
    return np.stack([steps[:, :, :, 1:], steps[:, :, :, :-1]], 1)


def _aligned(vocabulary: Vocabulary, pairs: Pairs, weights: np.ndarray) -> list[Alignment]:
    found = (
        Alignment.of(vocabulary, source, target, vocabulary.encode(target, target=True), its)
        for (source, target), its in zip(pairs, weights, strict=True)
    )
    return list(filter(None, found))


def _ids(vocabulary: Vocabulary, texts: Sequence[str], target: bool = False) -> tf.Tensor:
    rows = [[*vocabulary.encode(text, target=target), vocabulary.end_id] for text in texts]
    return tf.ragged.constant(rows).to_tensor(vocabulary.pad_id)
