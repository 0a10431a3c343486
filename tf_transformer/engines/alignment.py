"""Any number of pairs through an engine's attention."""

import functools
from collections.abc import Sequence

from tf_transformer.engines import bare, batches
from tf_transformer.engines.engine import Attended, Engine, Hypothesis
from tf_transformer.errors import UserError
from tf_transformer.stored.model_directory import AlignmentSettings
from tf_transformer.text.alignment import Alignment, Span, words
from tf_transformer.text.lines import clean

__all__ = ["Alignment", "Span", "align", "links", "words"]


def align(
    engine: Engine,
    pairs: Sequence[tuple[str, str | Hypothesis]],
    batch_size: int = batches.BATCH_SIZE,
) -> list[Alignment | None]:
    """The alignment of each clean source with its target, which may be the engine's hypothesis.

    A hypothesis may bring its attention along, and then costs nothing. The result is None if a
    side is blank or too long, or if the engine gives no attention.
    """
    vocabulary = engine.vocabulary
    texts = [(source, its if isinstance(its, str) else its.text) for source, its in pairs]
    found = {
        pair: (its.ids, its.attention)
        for pair, (_, its) in zip(texts, pairs, strict=True)
        if isinstance(its, Attended) and its.attention.any()
    }
    asked = [pair for pair in dict.fromkeys(texts) if pair not in found]
    memory = functools.partial(batches.aligning_memory, engine.config)
    for batch in batches.of_pairs(engine.vocabulary, engine.config, asked, batch_size, memory):
        weights = engine.attention([source for source, _ in batch], [target for _, target in batch])
        for pair, its in zip(batch, () if weights is None else weights, strict=False):
            found[pair] = vocabulary.encode(pair[1], target=True), its
    threshold = (engine.alignment or AlignmentSettings.default(engine.config)).threshold
    return [
        Alignment.of(vocabulary, *pair, *found[pair], threshold) if pair in found else None
        for pair in texts
    ]


def links(
    engine: Engine, pairs: Sequence[tuple[str, str]], batch_size: int = batches.BATCH_SIZE
) -> list[list[tuple[int, int]]]:
    """`Alignment.links` of any pairs of text. One with a blank side has none."""
    texts = [(clean(source), clean(target)) for source, target in pairs]
    results = []
    for index, (pair, found) in enumerate(
        zip(texts, align(engine, texts, batch_size), strict=True)
    ):
        counts = bare.count_pieces(engine, pair)
        if min(counts) and max(counts) >= (limit := engine.config.max_length):
            raise UserError(
                f"Pair {index + 1} has {max(counts):,} pieces on one side, and the model takes "
                f"{limit - 1}. Align it sentence by sentence."
            )
        if not found and min(counts) and pair[1]:
            raise UserError(
                "This engine gives no alignments. Use the model itself, or export it again."
            )
        # Cleaning may drop a word, or part one in two.
        source, target = (
            [n for n, word in enumerate(text.split()) for _ in clean(word).split()]
            for text in pairs[index]
        )
        results.append(sorted({(source[i], target[j]) for i, j in found.links()}) if found else [])
    return results
