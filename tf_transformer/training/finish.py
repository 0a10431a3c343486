"""The end of a run: choosing its model, scoring the test set, and exporting."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tf_transformer import files, interop
from tf_transformer.errors import UserError
from tf_transformer.evaluation import scores
from tf_transformer.stored import layout
from tf_transformer.stored.model_directory import CONFIG, WEIGHTS, sha256
from tf_transformer.training.chief import Chief
from tf_transformer.training.identity import describe
from tf_transformer.training.plan import Plan
from tf_transformer.training.run_directory import RunDirectory
from tf_transformer.training.stopwatch import Stopwatch
from tf_transformer.training.text import Text
from tf_transformer.training.validation import Validator, name_of

logger = logging.getLogger(__name__)


def finish(plan: Plan, text: Text, chief: Chief, stopwatch: Stopwatch) -> dict[str, Any]:
    """Writes `result.json`, and returns its content. `plan` is as it was before any
    characters were added.
    """
    run, validator = chief.run, chief.validator
    with stopwatch.timing("checkpoints"):
        steps = run.checkpoints.average_into(validator.model, chief.steps_to_average())
    if len(steps) > 1:
        with stopwatch.timing("validation"):
            validator.keep_if_best(steps, mean := validator.validate())
        logger.info(
            f"The mean of the last {len(steps)} checkpoints: validation BLEU {mean.bleu:.2f}."
        )
    result: dict[str, Any] = {"model": str(run.model), "validation": validator.kept}
    if plan.init_from:
        result |= _before_training(plan, text, chief, stopwatch)
    with stopwatch.timing("export"):
        validator.model.load_weights(run.model / WEIGHTS)
        validator.warm_up()
        if validator.threads > 1:  # Exporting takes one of the lanes' cores, and the test the rest.
            with ThreadPoolExecutor(1) as thread:
                exporting = thread.submit(_export_once, run, validator)
                result |= _test(plan, text, validator, stopwatch)
                result["export"] = exporting.result()
        else:
            result |= _test(plan, text, validator, stopwatch)
            result["export"] = _export_once(run, validator)
    chief.reporter.plot()
    times = stopwatch.read()
    times = {"wall_seconds": sum(times.values())} | times
    result["time"] = {name: round(seconds, 3) for name, seconds in times.items()}
    files.write_text(run.result, json.dumps(result, indent=2) + "\n")
    return result


def _before_training(plan: Plan, text: Text, chief: Chief, stopwatch: Stopwatch) -> dict[str, Any]:
    """The scores of `--init_from` as it was given, and the characters that it lacked."""
    assert plan.init_from and plan.vocabulary
    validator, validation = chief.validator, chief.at_step_0
    vocabulary = validator.engine.vocabulary
    added = vocabulary.pieces(range(len(plan.vocabulary), len(vocabulary)))
    with stopwatch.timing("validation"):
        if added:
            original = describe(plan, text, plan.vocabulary)
            validator = Validator(original, text.validation, plan.init_from, validator.threads)
            validator.warm_up()
            validation = None
        validator.model.load_weights(plan.init_from / WEIGHTS)
        before = {"validation": (validation or validator.validate()).to_dict()}
    return {"before": before | _test(plan, text, validator, stopwatch), "added_characters": added}


def _test(plan: Plan, text: Text, validator: Validator, stopwatch: Stopwatch) -> dict[str, Any]:
    if not text.test:
        return {}
    with stopwatch.timing("test"):
        each = {
            name_of(way): scores.score(
                validator.translate(pairs),
                [[target for _, target in pairs]],
                paper_bleu=plan.training.paper_bleu,
                target_lang=way.target,
            ).to_dict()
            for way, pairs in text.test.items()
        }
    first, *others = each.values()
    return {"test": {"data": text.test_name} | first | ({"directions": each} if others else {})}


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
