"""The end of a run: choosing its model, scoring the test sets, and exporting."""

import json
import logging
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from tf_transformer import files, interop
from tf_transformer.decoding.calibration import calibrated
from tf_transformer.errors import UserError
from tf_transformer.evaluation import comparison, scores
from tf_transformer.model import storage
from tf_transformer.stored import layout
from tf_transformer.stored.model_directory import CONFIG, WEIGHTS, Description, Languages, sha256
from tf_transformer.training.chief import Chief
from tf_transformer.training.identity import describe
from tf_transformer.training.plan import Plan
from tf_transformer.training.reporting import read_metrics
from tf_transformer.training.run_directory import RunDirectory
from tf_transformer.training.stopwatch import Stopwatch
from tf_transformer.training.text import TestSet, Text
from tf_transformer.training.validation import Validation, Validator, name_of

logger = logging.getLogger(__name__)

_BLEU_THAT_ALIGNS = 5  # A worse model has no heads worth choosing.

Translations = Sequence[list[str]]  # Of each test set.


def finish(plan: Plan, text: Text, chief: Chief, stopwatch: Stopwatch) -> dict[str, Any]:
    """Writes `result.json`, and returns its content. `plan` is without any added characters."""
    run, validator = chief.run, chief.validator
    stopwatch.switch("checkpoints")
    steps = chief.steps_to_average()
    if len(steps) > 1 and len(steps := run.checkpoints.whole(steps)) > 1:
        each = (storage.checkpoint_weights(validator.model, run.checkpoints.path(n)) for n in steps)
        validator.model.set_weights(storage.mean(each))
        stopwatch.switch("validation")
        validator.keep_if_best(steps, mean := validator.validate())
        logger.info(
            f"The mean of the last {len(steps)} checkpoints: validation BLEU {mean.bleu:.2f}."
        )
    result: dict[str, Any] = {"model": str(run.model), "validation": validator.kept}
    stopwatch.switch("test")
    before = _before_training(plan, text, validator, result) if plan.init_from else []
    validator.model.load_weights(run.model / WEIGHTS)
    is_unchanged = validator.kept["steps"] == [0] and not result["added_characters"]
    after = before if is_unchanged else [validator.translate(one.pairs) for one in text.tests]
    result |= _pooled(plan, text.tests, after)
    result["tests"] = [_row(plan, *one) for one in zip_longest(text.tests, after, before)]
    stopwatch.switch("export")
    _choose_alignment(run, validator)
    if plan.training.export:
        result["export"] = _export_once(run, validator)
    stopwatch.switch("other")
    chief.reporter.plot()
    times = stopwatch.read()
    times = {"wall_seconds": sum(times.values())} | times
    result["time"] = {name: round(seconds, 3) for name, seconds in times.items()}
    files.write_text(run.result, json.dumps(result, indent=2) + "\n")
    return result


def _before_training(
    plan: Plan, text: Text, validator: Validator, result: dict[str, Any]
) -> Translations:
    """Translates with `--init_from` as it was given, and adds what a fine-tune has to `result`."""
    assert plan.init_from and plan.vocabulary
    vocabulary = validator.engine.vocabulary
    result["added_characters"] = vocabulary.pieces(range(len(plan.vocabulary), len(vocabulary)))
    if text.tests:
        if result["added_characters"]:
            original = describe(plan, text, plan.vocabulary)
            validator = Validator(original, {}, plan.init_from, validator.threads)
        validator.model.load_weights(plan.init_from / WEIGHTS)
    before = [validator.translate(one.pairs) for one in text.tests]
    result["before"] = _pooled(plan, text.tests, before)
    for record in read_metrics(plan.run.metrics)[:1]:
        if record["step"] == 0:
            result["before"]["validation"] = Validation.from_metrics(record).to_dict()
    return before


def _scorer(plan: Plan, tests: Sequence[TestSet]) -> scores.Scorer:
    references = [target for one in tests for _, target in one.pairs]
    target_lang = tests[0].direction.target
    return scores.Scorer([references], paper_bleu=plan.training.paper_bleu, target_lang=target_lang)


def _row(plan: Plan, test: TestSet, after: list[str], before: list[str] | None) -> dict[str, Any]:
    scorer = _scorer(plan, [test])
    row = {"name": test.name, "data": test.title} | scorer(after).to_dict()
    if before and len(before) > comparison.MOST_SENTENCES:
        row |= {"bleu_before": scorer(before).bleu, "p_value": None}
    elif before:
        compared = comparison.compare([("before", before), ("after", after)], scorer)
        row |= {"bleu_before": compared.scores[0].bleu, "p_value": compared.p_values[1]}
    return row


def _pooled(plan: Plan, tests: Sequence[TestSet], found: Translations) -> dict[str, Any]:
    """The scores of all sets of the first direction together, and of each if there are several."""

    def of(way: Languages) -> dict[str, Any]:
        places = [place for place, one in enumerate(tests) if one.direction == way]
        scorer = _scorer(plan, [tests[place] for place in places])
        return scorer([line for place in places for line in found[place]]).to_dict()

    if not tests:
        return {}
    each = {name_of(way): of(way) for way in dict.fromkeys(one.direction for one in tests)}
    first, *others = each.values()
    data = " + ".join(one.title for one in tests)
    return {"test": {"data": data} | first | ({"directions": each} if others else {})}


def _choose_alignment(run: RunDirectory, validator: Validator) -> None:
    """Chooses the heads that align words. A fine-tune keeps those that its model had."""
    stored = Description.read(run.model)
    if not stored.alignment and validator.kept["bleu"] >= _BLEU_THAT_ALIGNS:
        sources = [source for source, _ in next(iter(validator.sets.values()))]
        stored = calibrated(validator.model, stored, sources)
        storage.save_model(validator.model, stored, run.model, replace=True)
    validator.engine.alignment = stored.alignment


def _export_once(run: RunDirectory, validator: Validator) -> dict[str, str]:
    """Exports a new version, unless the run has a whole export of this very model."""
    digest = sha256(run.model / CONFIG)
    try:
        earlier = json.loads(run.result.read_bytes())["export"]
        if earlier["model_sha256"] == digest and (run.saved_model / earlier["version"]).is_dir():
            layout.read_description(run.saved_model / earlier["version"], "saved_model")
            return earlier
    except UserError as error:
        logger.warning(f"The run's SavedModel is damaged, and will be exported anew: {error}")
    except (OSError, ValueError, KeyError):
        pass
    report = interop.export(validator.engine, "saved_model", run.saved_model)
    return {"version": report.path.name, "model_sha256": digest}
