"""Any number of sentences through an engine, with nothing protected and nothing checked.

This is all that training and evaluation need, and what the application builds on.
"""

import functools
import random
from collections.abc import Iterable, Iterator, Sequence

from tf_transformer.config import DecodingConfig
from tf_transformer.engines import batches
from tf_transformer.engines.batches import BATCH_SIZE
from tf_transformer.engines.engine import Engine, Hypothesis
from tf_transformer.text import sentences, unknown
from tf_transformer.text.lines import clean


def translate(
    engine: Engine, lines: Iterable[str], decoding: DecodingConfig, batch_size: int = BATCH_SIZE
) -> list[str]:
    """The best translation of each line as a whole, or in parts if the model cannot take it."""
    parts = [list(_parts(engine, *engine.vocabulary.split_tag(clean(line)))) for line in lines]
    sources = [part for its in parts for part in its]
    texts = (
        clean(unknown.restore(engine.vocabulary, source, found[0].text).text) if found else ""
        for source, found in zip(
            sources, search(engine, sources, decoding, batch_size), strict=True
        )
    )
    return [sentences.join([next(texts) for _ in its]) for its in parts]


def search(
    engine: Engine,
    sources: Sequence[str],
    decoding: DecodingConfig,
    batch_size: int = BATCH_SIZE,
    seeds: random.Random | None = None,
) -> list[list[Hypothesis]]:
    """The hypotheses of each clean source. One that is blank or too long has none.

    Each batch of a seeded sampling takes its seed from `seeds`, which calls may share.
    """
    # A repeated sentence is searched for once, but drawn anew each time.
    first: dict[str, int] = {}
    places = [
        index if decoding.samples else first.setdefault(source, index)
        for index, source in enumerate(sources)
    ]
    lengths = {index: len(engine.vocabulary.encode(sources[index])) for index in set(places)}
    lengths = {index: n for index, n in lengths.items() if 0 < n < engine.config.max_length}
    memory = functools.partial(engine.search_memory, decoding)
    groups = list(batches.batches(lengths, batch_size, memory))
    texts = [[sources[index] for index in group] for group in groups]
    answers: Iterable[list[list[Hypothesis]]]
    if decoding.samples and decoding.seed is not None:
        seeds = seeds or random.Random(decoding.seed)
        answers = (
            answer
            for batch in texts
            for answer in engine.translate_batches(
                [batch], decoding.replace(seed=seeds.randrange(2**31)), batch_size
            )
        )
    else:
        answers = engine.translate_batches(texts, decoding, batch_size) if texts else []
    found = {
        index: hypotheses
        for group, answer in zip(groups, answers, strict=True)
        for index, hypotheses in zip(group, answer, strict=True)
    }
    return [found.get(index, []) for index in places]


def score(
    engine: Engine, pairs: Sequence[tuple[str, str]], batch_size: int = BATCH_SIZE
) -> list[float | None]:
    """log P(target | source) of each clean pair; None if a side is blank or too long."""
    distinct = list(dict.fromkeys(pairs))
    scores: dict[tuple[str, str], float] = {}
    memory = functools.partial(batches.scoring_memory, engine.config)
    for asked in batches.of_pairs(engine.vocabulary, engine.config, distinct, batch_size, memory):
        found = engine.score([source for source, _ in asked], [target for _, target in asked])
        scores.update(zip(asked, map(float, found), strict=True))
    return list(map(scores.get, pairs))


def count_pieces(engine: Engine, pair: tuple[str, str]) -> tuple[int, int]:
    encode = engine.vocabulary.encode
    return len(encode(pair[0])), len(encode(pair[1], target=True))


def _parts(engine: Engine, tag: str, text: str) -> Iterator[str]:
    """Halves `text` until the model can take each part, which begins with the line's `tag`."""
    source = f"{tag} {text.strip()}".strip()
    if len(text) < 2 or len(engine.vocabulary.encode(source)) < engine.config.max_length:
        yield source if text.strip() else ""
    else:
        middle = sentences.middle(text)
        yield from _parts(engine, tag, text[:middle])
        yield from _parts(engine, tag, text[middle:])
