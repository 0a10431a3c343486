"""The text of a run: read, cleaned, kept apart from what it is scored on, and mixed."""

import hashlib
import json
import logging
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


class Text(NamedTuple):
    train: Iterable[Pair]
    size: int  # Of the distinct pairs, whose content `fingerprint` stands for.
    fingerprint: str
    validation: Sets
    test: Sets
    test_name: str
    languages: Languages  # What the model translates between, unless it is told otherwise.
    is_tagged: bool
    directions: list[Languages]  # All that it is trained on.


def read_text(plan: Plan) -> Text:
    data, eval_data, test_data = (_open(plan, flag) for flag in ("data", "eval_data", "test_data"))
    validation, test = (
        {way: _pairs(one) for way, one in sets.items()} for sets in (eval_data, test_data)
    )
    for other in (*eval_data.values(), *test_data.values()):
        logger.info("\n".join(one.summary() for one in other.readings()))
    both_ways = plan.mixing.both_directions
    mixes_directions = both_ways or len(data) > 1
    if mixes_directions and not validation:  # What one direction holds out, no other may learn.
        for way, corpus in data.items():
            drawn = prepare(corpus, plan.cleaning, hold_out=True, seed=plan.training.seed)
            validation[way] = _pairs(drawn.validation)
    exclude = [*validation.values(), *test.values()]
    exclude += [_reversed(pairs) for pairs in exclude if mixes_directions]
    prepared = {
        way: _prepare(plan, corpus, exclude, not validation) for way, corpus in data.items()
    }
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
    validation, test = (_tagged(sets, tags, both_ways) for sets in (validation, test))
    if plan.vocabulary and plan.vocabulary.tags and not plan.vocabulary.prefixes.default:
        scored = {"validation": flattened(validation), "test": flattened(test)}
        for name, pairs in ({"training": train} | scored).items():
            _warn_of_missing_tags(plan.vocabulary, name, pairs)
    first = next(iter(data))
    source = first.source if all(way.source == first.source for way in data) else None
    return Text(
        train=train,
        size=sum(one.report.kept for one in prepared.values()),
        fingerprint=fingerprints[0],
        validation=validation,
        test=test,
        test_name=" + ".join(corpus.name for corpus in test_data.values()),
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


def _open(plan: Plan, flag: str) -> dict[Languages, Corpus]:
    corpora = {}
    for way, places in _directions(plan, flag).items():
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
        corpora[way] = corpus
    return corpora


def _prepare(plan: Plan, corpus: Corpus, exclude: list[list[Pair]], hold_out: bool) -> Prepared:
    prepared = prepare(
        corpus,
        plan.cleaning,
        exclude=exclude,
        hold_out=hold_out,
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


def _tagged(sets: Sets, tags: dict[str | None, str], both_ways: bool) -> Sets:
    turned = {Languages(*way[::-1]): _reversed(pairs) for way, pairs in sets.items() if both_ways}
    return {
        way: tagged(tags.get(way.target, ""), pairs)
        for way, pairs in (sets | turned | sets).items()
    }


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
