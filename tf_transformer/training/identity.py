"""What makes a run this run and no other, and the vocabulary that follows from it."""

import dataclasses
import hashlib
import json
import logging

from tf_transformer.errors import UserError
from tf_transformer.stored import targets
from tf_transformer.stored.model_directory import WEIGHTS, Description, sha256
from tf_transformer.text.vocabulary import Vocabulary
from tf_transformer.training import older_runs
from tf_transformer.training.cluster import Cluster
from tf_transformer.training.plan import Plan
from tf_transformer.training.text import Text, flattened

logger = logging.getLogger(__name__)

_CHARACTERS_SHOWN = 40
_FINE_TUNED = (
    b"> Fine-tuned from the model below. Its credit and licence apply; its scores do not.\n\n"
)


def with_added_characters(plan: Plan, text: Text, cluster: Cluster) -> Plan:
    """The plan with the larger vocabulary that `--add_characters` asks for.

    A run that began without added characters goes on without them.
    """
    if not (plan.training.add_characters and plan.vocabulary):
        return plan  # A vocabulary that is learned here spells any character in bytes.
    begun = cluster.on_chief(lambda: plan.run.has_begun() and plan.run.stored_identity())
    if begun and begun["vocab_size"] == plan.model.vocab_size:
        return plan
    vocabulary = plan.vocabulary.with_characters(text.train)
    if added := vocabulary.pieces(range(len(plan.vocabulary), len(vocabulary))):
        shown = " ".join(added[:_CHARACTERS_SHOWN]) + " ..." * (len(added) > _CHARACTERS_SHOWN)
        logger.info(f"Added {len(added):,} characters to the vocabulary: {shown}")
    model = plan.model.replace(vocab_size=plan.model.vocab_size + len(added))
    return dataclasses.replace(plan, vocabulary=vocabulary, model=model)


def agree_on_description(plan: Plan, text: Text, cluster: Cluster) -> Description:
    """Checks the plan against the run so far, and gives all workers the run's vocabulary."""
    run, validation = plan.run, flattened(text.validation)
    identity = plan.model.architecture | {
        "optimizer": plan.training.optimizer,
        "lora_rank": plan.training.lora_rank,
        "init_from": plan.init_from
        and f"weights with digest {sha256(plan.init_from / WEIGHTS)[:16]}",
        "corpus": _summary(text.size, "pairs", text.fingerprint),
        "validation_set": _summary(len(validation), "pairs", json.dumps(validation)),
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
        stored, reread = run.stored_identity(), {}
        if run.has_begun():
            data = [*plan.data, *plan.eval_data]
            reread = older_runs.read_differently(data, plan.reading, identity, stored)
        run.check_unchanged(identity | reread)
        if reread:
            logger.warning(
                "The run was begun by an older release, which read its files differently. It goes "
                "on with the pairs that this release reads; `prepare` shows them."
            )
        vocabulary, is_same = plan.vocabulary, run.has_begun() or identity.items() <= stored.items()
        if not vocabulary and run.vocabulary.exists() and is_same:
            vocabulary = Vocabulary.load(run.vocabulary)
        if not vocabulary:
            logger.info(f"Learning a vocabulary of {plan.model.vocab_size:,} tokens.")
            vocabulary = Vocabulary.train(text.train, plan.model.vocab_size)
        pieces = vocabulary.pieces(range(len(vocabulary)))
        whole = identity | {"vocabulary": _summary(len(pieces), "pieces", json.dumps(pieces))}
        run.check_unchanged(whole | reread)
        if not is_same:
            run.vocabulary.unlink(missing_ok=True)  # A kill must not leave it under a new record.
        run.record(whole | {"readers": older_runs.READERS, "most_held_out": text.most_held_out})
        if not plan.init_from:
            vocabulary.save(run.vocabulary)
        return b"" if plan.vocabulary else vocabulary.proto

    learned = cluster.from_chief(on_chief)
    return describe(plan, text, plan.vocabulary or Vocabulary(learned))


def describe(plan: Plan, text: Text, vocabulary: Vocabulary) -> Description:
    """What is stored with the weights of the plan's model."""
    start = plan.start or Description(plan.model, vocabulary)
    whole = dataclasses.replace(
        start,
        config=plan.model,
        vocabulary=_with_directions(vocabulary, plan, text),
        languages=text.languages,
        decoding=plan.decoding,
        training={},
        card=start.card and _FINE_TUNED + start.card.removeprefix(_FINE_TUNED),
    )
    return targets.with_language(whole, text.languages.target, "") if text.is_tagged else whole


def _with_directions(vocabulary: Vocabulary, plan: Plan, text: Text) -> Vocabulary:
    """Records what a model with tags has learned, so that other directions get a warning.

    If some of that is unknown, such as what `--init_from` has learned, nothing is recorded.
    """
    earlier = vocabulary.prefixes.directions
    if not (earlier if plan.init_from else text.is_tagged):
        return vocabulary
    ours = [f"{source} {target}" for source, target in text.directions]
    known = tuple(dict.fromkeys([*earlier, *ours])) if all(map(all, text.directions)) else ()
    return vocabulary.with_prefixes(dataclasses.replace(vocabulary.prefixes, directions=known))


def _summary(count: int, things: str, content: str) -> str:
    return f"{count} {things} with digest {hashlib.sha256(content.encode()).hexdigest()[:16]}"
