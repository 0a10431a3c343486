"""What a run is asked to do, and the data and vocabulary that follow from it."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tf_transformer import files
from tf_transformer.config import DecodingConfig, TrainingConfig, TransformerConfig
from tf_transformer.corpus import CleaningConfig, Corpus, Prepared, ReadingConfig, prepare
from tf_transformer.errors import UserError
from tf_transformer.evaluation.model_filter import FilterConfig
from tf_transformer.model_directory import WEIGHTS, Description, Languages, sha256
from tf_transformer.text.vocabulary import Vocabulary
from tf_transformer.training.cluster import Cluster
from tf_transformer.training.run_directory import RunDirectory
from tf_transformer.training.validation import Pairs

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    model_dir: files.PathLike
    data: Sequence[str]
    eval_data: Sequence[str] = ()  # Without any, pairs are held out.
    test_data: Sequence[str] = ()
    vocabulary: Vocabulary | None = None  # Without one, it is learned.
    init_from: Path | None = None  # A model directory, whose vocabulary and shape are given too.
    model: TransformerConfig
    training: TrainingConfig
    decoding: DecodingConfig = DecodingConfig()
    cleaning: CleaningConfig = CleaningConfig()
    filtering: FilterConfig = FilterConfig()
    reading: ReadingConfig = ReadingConfig()
    flagfile: str = ""  # The flags that ask for this plan.

    @property
    def languages(self) -> Languages:
        return Languages(self.reading.source_lang, self.reading.target_lang)


class Text(NamedTuple):
    prepared: Prepared
    validation: Pairs
    test: Pairs
    test_name: str


def read_text(plan: Plan) -> Text:
    reading = plan.reading.to_dict()
    data = Corpus.load(plan.data, **reading)
    eval_data, test_data = (
        Corpus.load(names, **reading) if any(names) else None
        for names in (plan.eval_data, plan.test_data)
    )
    validation, test = _pairs(eval_data), _pairs(test_data)
    for other in filter(None, (eval_data, test_data)):
        logger.info("\n".join(one.summary() for one in other.readings()))
    prepared = prepare(
        data,
        plan.cleaning,
        exclude=[validation, test],
        hold_out=not validation,
        seed=plan.training.seed,
        judge=plan.filtering.judge(data),
    )
    logger.info(prepared.report.summary())
    if not prepared.report.kept:
        raise UserError(f"No pair of {data.name} is left to train on; see the counts above.")
    validation = validation or _pairs(prepared.validation)
    if plan.vocabulary and plan.vocabulary.tags and not plan.vocabulary.prefixes.default:
        _warn_of_missing_tags(plan.vocabulary, "training", prepared.train)
        _warn_of_missing_tags(plan.vocabulary, "validation", validation)
        _warn_of_missing_tags(plan.vocabulary, "test", test)
    return Text(prepared, validation, test, test_data.name if test_data else "")


def agree_on_description(
    plan: Plan, text: Text, run: RunDirectory, cluster: Cluster
) -> Description:
    """Checks the plan against the run so far, and gives all workers the run's vocabulary."""
    identity = plan.model.architecture | {
        "optimizer": plan.training.optimizer,
        "init_from": plan.init_from
        and f"weights with digest {sha256(plan.init_from / WEIGHTS)[:16]}",
        "corpus": _summary(text.prepared.report.kept, "pairs", text.prepared.fingerprint),
        "validation_set": _summary(len(text.validation), "pairs", json.dumps(text.validation)),
    }
    if plan.training.augment:
        identity["corpus"] = f"{identity['corpus']}, augmented with seed {plan.training.seed}"
    if plan.vocabulary and plan.vocabulary.prefixes:
        identity["prefix"] = repr(plan.vocabulary.prefixes.default)
    if not any(plan.eval_data):
        identity["seed"] = plan.training.seed  # It draws the validation set.
    ours = json.dumps([identity, plan.model.to_dict(), plan.training.to_dict()]).encode()
    differs = cluster.from_chief(lambda: ours) != ours
    if cluster.sum([differs])[0]:
        raise UserError("The workers differ in their flags or data; give them all the same.")

    def on_chief() -> bytes:
        run.check_unchanged(identity)
        stored = run.stored_identity()
        vocabulary = plan.vocabulary
        if not vocabulary and run.vocabulary.exists() and identity.items() <= stored.items():
            vocabulary = Vocabulary.load(run.vocabulary)
        if not vocabulary:
            logger.info(f"Learning a vocabulary of {plan.model.vocab_size:,} pieces.")
            vocabulary = Vocabulary.train(text.prepared.train, plan.model.vocab_size)
        pieces = vocabulary.pieces(range(len(vocabulary)))
        whole = identity | {"vocabulary": _summary(len(pieces), "pieces", json.dumps(pieces))}
        run.check_unchanged(whole)
        if whole != stored:
            run.vocabulary.unlink(missing_ok=True)  # A kill must not leave it under a new record.
        run.record(whole)
        if not plan.init_from:
            vocabulary.save(run.vocabulary)
        files.write_text(run.flags, plan.flagfile)
        return b"" if plan.vocabulary else vocabulary.proto

    learned = cluster.from_chief(on_chief)
    vocabulary = plan.vocabulary or Vocabulary(learned)
    return Description(plan.model, vocabulary, plan.languages, plan.decoding)


def _warn_of_missing_tags(
    vocabulary: Vocabulary, name: str, pairs: Iterable[tuple[str, str]]
) -> None:
    if count := sum(not vocabulary.split_tag(source)[0] for source, _ in pairs):
        logger.warning(
            f"{count:,} {name} sources do not begin with one of the model's tags, such as "
            f"{min(vocabulary.tags)}, so it is not told which language to write."
        )


def _pairs(corpus: Corpus | None) -> Pairs:
    if corpus is None:
        return []
    if not (pairs := list(iter(corpus))):
        raise UserError(f"{corpus.name} holds no pairs.")
    return pairs


def _summary(count: int, things: str, content: str) -> str:
    return f"{count} {things} with digest {hashlib.sha256(content.encode()).hexdigest()[:16]}"
