"""The text of a run: read, cleaned, kept apart from what it is scored on, and mixed."""

import hashlib
import json
import logging
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tf_transformer.corpus import Corpus, Prepared, prepare
from tf_transformer.errors import UserError
from tf_transformer.stored.model_directory import Languages
from tf_transformer.text import languages
from tf_transformer.text.pairs import Pair
from tf_transformer.text.vocabulary import Vocabulary
from tf_transformer.training.mixture import Mixture, Part, tagged
from tf_transformer.training.plan import Plan

logger = logging.getLogger(__name__)

Sets = dict[Languages, list[Pair]]  # The pairs of each direction.

_FEWEST_HELD_OUT, _MOST_HELD_OUT = 50, 1000
# Trained for each held-out pair and hypothesis: a pair of 30 tokens is searched about four times,
# and that should be a seventh of the work at most.
_TOKENS_FOR_A_PAIR = 800
_FLOPS_OF_A_CPU = 1e11  # In each second of steps, on two cores.


class TestSet(NamedTuple):
    name: str  # As `--test_data` has it.
    title: str  # For people.
    direction: Languages
    pairs: list[Pair]


class Text(NamedTuple):
    train: Iterable[Pair]
    size: int  # Of the distinct pairs, whose content `fingerprint` stands for.
    fingerprint: str
    validation: Sets
    most_held_out: int | None
    tests: list[TestSet]
    languages: Languages  # What the model translates between, unless it is told otherwise.
    is_tagged: bool
    directions: list[Languages]  # All that it is trained on.


def size_held_out(plan: Plan, on_a_cpu: bool) -> int | None:
    """The most pairs to hold out: what the run began with, or else what its budget can search."""
    if plan.run.has_begun():
        return plan.run.stored_identity()["most_held_out"]
    config, model = plan.training, plan.model
    tokens: float = config.train_steps * config.batch_tokens
    if config.train_minutes:
        layers = model.num_encoder_layers + model.num_decoder_layers
        weights = model.d_model * (model.vocab_size + layers * (6 * model.d_model + 2 * model.d_ff))
        flops = 60 * config.train_minutes * _FLOPS_OF_A_CPU * (1 if on_a_cpu else 100)
        tokens = flops / (6 * weights)
    pairs = tokens / (_TOKENS_FOR_A_PAIR * plan.decoding.beam_size)
    return int(min(max(pairs, _FEWEST_HELD_OUT), _MOST_HELD_OUT))


def read_text(plan: Plan, most_held_out: int | None = None) -> Text:
    """Without `most_held_out`, each direction holds out as many pairs as `prepare` does."""
    data, eval_data = dict(_open(plan, "data")), dict(_open(plan, "eval_data"))
    test_data = _open(plan, "test_data", apart=True)
    validation = {way: _pairs(corpus) for way, corpus in eval_data.items()}
    tests = [
        TestSet(name, corpus.name, way, _pairs(corpus))
        for name, (way, corpus) in zip(plan.test_data, test_data, strict=False)
    ]
    for other in (*eval_data.values(), *(corpus for _, corpus in test_data)):
        logger.info("\n".join(one.summary() for one in other.readings()))
    both_ways = plan.mixing.both_directions
    mixes_directions = both_ways or len(data) > 1
    most = math.ceil(most_held_out / len(data)) if most_held_out else _MOST_HELD_OUT
    weights = plan.mixing.weights(len(plan.data))
    if not validation and weights and most_held_out and plan.cleaning.drop_overlap:
        # Drawn by size, the pairs of a large corpus would hide what a small one has taught.
        for (way, corpus), weight in zip(_open(plan, "data", apart=True), weights, strict=True):
            share = math.ceil(most_held_out * weight / sum(weights))
            validation.setdefault(way, []).extend(_drawn(plan, corpus, share))
    if not validation and mixes_directions:  # What one direction holds out, no other may learn.
        validation = {way: _drawn(plan, corpus, most) for way, corpus in data.items()}
    exclude = [*validation.values(), *(one.pairs for one in tests)]
    exclude += [_reversed(pairs) for pairs in exclude if mixes_directions]
    most = 0 if validation else most
    prepared = {way: _prepare(plan, corpus, exclude, most) for way, corpus in data.items()}
    validation = validation or {way: _pairs(one.validation) for way, one in prepared.items()}

    ways = {way: [way, Languages(*way[::-1])] if both_ways else [way] for way in data}
    directions = [one for both in ways.values() for one in both]
    tags = _tags(plan.vocabulary, [one.target for one in directions])
    parts = [
        Part(one.train, [tags[each.target] for each in ways[way]], runs)
        for (way, one), runs in zip(prepared.items(), _runs(plan, prepared), strict=True)
    ]
    fingerprints = [one.fingerprint for one in prepared.values()]
    train: Iterable[Pair] = parts[0].corpus
    if mixes_directions or plan.mixing.has_weights:
        train, recipe = Mixture(parts), json.dumps([fingerprints, [part[1:] for part in parts]])
        fingerprints = [hashlib.sha256(recipe.encode()).hexdigest()]
    if both_ways:
        turned = {Languages(*way[::-1]): _reversed(pairs) for way, pairs in validation.items()}
        validation = validation | turned | validation
        tests += _turned(tests)
    validation = {way: tagged(tags.get(way.target, ""), pairs) for way, pairs in validation.items()}
    tests = [t._replace(pairs=tagged(tags.get(t.direction.target, ""), t.pairs)) for t in tests]
    if plan.vocabulary and plan.vocabulary.tags and not plan.vocabulary.prefixes.default:
        scored = {"validation": flattened(validation), "test": [p for t in tests for p in t.pairs]}
        for name, pairs in ({"training": train} | scored).items():
            _warn_of_missing_tags(plan.vocabulary, name, pairs)
    first = next(iter(data))
    source = first.source if all(way.source == first.source for way in data) else None
    return Text(
        train=train,
        size=sum(one.report.kept for one in prepared.values()),
        fingerprint=fingerprints[0],
        validation=validation,
        most_held_out=most_held_out,
        tests=tests,
        languages=Languages(source, first.target),
        is_tagged=any(tags.values()),
        directions=directions,
    )


def flattened(sets: Sets) -> list[Pair]:
    return [pair for pairs in sets.values() for pair in pairs]


def _directions(plan: Plan, flag: str) -> dict[Languages, list[int]]:
    """Each direction, with the places of its corpora among those that `flag` names."""
    count = len(getattr(plan, flag)) if any(getattr(plan, flag)) else 0
    places: dict[Languages, list[int]] = {}
    for place, way in enumerate(plan.mixing.directions(flag, count) or [plan.languages] * count):
        places.setdefault(way, []).append(place)
    return places


def _open(plan: Plan, flag: str, apart: bool = False) -> list[tuple[Languages, Corpus]]:
    """The corpora that `flag` names: those of each direction as one, or else each by itself."""
    corpora, groups = [], list(_directions(plan, flag).items())
    if apart:
        groups = sorted(((way, [n]) for way, places in groups for n in places), key=lambda g: g[1])
    for way, places in groups:
        reading = plan.reading.replace(source_lang=way.source, target_lang=way.target)
        corpus = Corpus.load([getattr(plan, flag)[place] for place in places], **reading.to_dict())
        if (
            plan.mixing.both_directions
            and not all(way)
            and not all(way := Languages(*corpus.languages))
        ):
            raise UserError(
                f"--both_directions needs the languages of {corpus.name}; give --source_lang and "
                "--target_lang."
            )
        corpora.append((way, corpus))
    return corpora


def _drawn(plan: Plan, corpus: Corpus, most: int) -> list[Pair]:
    seed = plan.training.seed
    drawn = prepare(corpus, plan.cleaning, hold_out=True, most_held_out=most, seed=seed)
    return _pairs(drawn.validation)


def _prepare(plan: Plan, corpus: Corpus, exclude: list[list[Pair]], most: int) -> Prepared:
    prepared = prepare(
        corpus,
        plan.cleaning,
        exclude=exclude,
        hold_out=most > 0,
        most_held_out=most,
        seed=plan.training.seed,
        judge=plan.filtering.judge(corpus),
        reversible=plan.mixing.both_directions,
    )
    logger.info(prepared.report.summary())
    if not prepared.report.kept:
        raise UserError(f"No pair of {corpus.name} is left to train on; see the counts above.")
    return prepared


def _runs(plan: Plan, prepared: dict[Languages, Prepared]) -> list[list[tuple[int | None, float]]]:
    """For each direction, the size of each of its corpora and how often an epoch has it."""
    if not plan.mixing.has_weights:
        return [[(None, 1.0)]] * len(prepared)
    groups = _directions(plan, "data").values()
    sizes = [0] * len(plan.data)
    for places, one in zip(groups, prepared.values(), strict=True):
        for place, size in zip(places, one.train.sizes(), strict=True):
            sizes[place] = size
    repeats = plan.mixing.repeats(sizes)
    for name, size, times in zip(plan.data, sizes, repeats, strict=True):
        logger.info(f"An epoch has the {size:,} pairs of {name} {times:.3g} times.")
    return [[(sizes[place], repeats[place]) for place in places] for places in groups]


def _tags(vocabulary: Vocabulary | None, targets: Sequence[str | None]) -> dict[str | None, str]:
    """What asks for each target language. With only one, nothing has to."""
    if len(set(targets)) == 1:
        return dict.fromkeys(targets, "")
    tags: dict[str | None, str] = {}
    for target in filter(None, targets):
        offered = vocabulary.prefixes.by_language if vocabulary else {}
        best = vocabulary.prefixes.language_for(target) if vocabulary else None
        if vocabulary and not best:
            raise UserError(
                f"The vocabulary of --init_from or --vocabulary has no tag for {target}, so the "
                "model could not be told to write it. Train without that flag, or on one direction."
            )
        tags[target] = offered[best] if best else f">>{languages.tag(target)}<<"
    return tags


def _turned(tests: Sequence[TestSet]) -> list[TestSet]:
    """The sets from target to source, in the directions for which none was given."""
    given = {one.direction for one in tests}
    return [
        TestSet(f"{name} reversed", f"{title} reversed", Languages(*way[::-1]), _reversed(pairs))
        for name, title, way, pairs in tests
        if way[::-1] not in given
    ]


def _reversed(pairs: Sequence[Pair]) -> list[Pair]:
    return [(target, source) for source, target in pairs]


def _warn_of_missing_tags(vocabulary: Vocabulary, name: str, pairs: Iterable[Pair]) -> None:
    if count := sum(not vocabulary.split_tag(source)[0] for source, _ in pairs):
        logger.warning(
            f"{count:,} {name} sources do not begin with one of the model's tags, such as "
            f"{min(vocabulary.tags)}, so it is not told which language to write."
        )


def _pairs(corpus: Corpus | None) -> list[Pair]:
    if corpus is None:
        return []
    if not (pairs := list(iter(corpus))):
        raise UserError(f"{corpus.name} holds no pairs.")
    return pairs
