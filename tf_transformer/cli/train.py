"""Trains a model on parallel text, scores it and exports it. Run it again to resume.

Recipes: --flagfile=demo.flags, multi30k.flags, multi30k-long.flags, multi30k-rotary.flags,
tatoeba.flags, base.flags, big.flags, finetune.flags or cmudict.flags.
"""

import gc
import json
from pathlib import Path
from typing import Any

from tf_transformer import runtime
from tf_transformer.cli.flags import Flags
from tf_transformer.config import DecodingConfig, TrainingConfig, TransformerConfig
from tf_transformer.corpus import CleaningConfig, ReadingConfig
from tf_transformer.errors import UserError
from tf_transformer.evaluation.model_filter import FilterConfig
from tf_transformer.training import stopwatch
from tf_transformer.training.mixture import MixingConfig
from tf_transformer.training.plan import Plan

_DATA = "SOURCE_FILE,TARGET_FILE, one file with both sides, or a name such as multi30k"
_ONLY_FOR_TRANSLATE = ("n_best", "top_k", "top_p", "temperature", "seed")
_SIGNIFICANT = 0.05
_REPLAY = (
    "To forget less, replay general pairs in a new run: --data=YOURS --data=GENERAL "
    "--data_weights=1,1. If you did, give them more weight."
)


def define_flags(flags: Flags) -> None:
    flags.define("model_dir", str, None, "The run's directory.", required=True)
    flags.define("data", list, None, f"{_DATA}. Repeat it for several.", required=True)
    flags.define(
        "eval_data", list, None, "The validation set. By default, pairs of --data are held out."
    )
    flags.define("test_data", list, None, "A test set, scored at the end. Repeat it for several.")
    flags.define("vocabulary", str, None, "A SentencePiece model to use instead of learning one.")
    flags.define("init_from", str, None, "A run, checkpoint, model or Hub id to fine-tune.")
    flags.define("dry_run", bool, False, "Print what the run would need, and stop.")
    flags.define("json", bool, False, "Print the dry run as JSON.")
    flags.define_settings(MixingConfig)
    flags.define_settings(TransformerConfig, without=("pad_id", "start_id", "end_id"))
    flags.define_settings(TrainingConfig)
    flags.define_settings(DecodingConfig, without=_ONLY_FOR_TRANSLATE)
    flags.define_settings(ReadingConfig)
    flags.define_settings(CleaningConfig)
    flags.define_settings(FilterConfig)
    flags.displace("data", "eval_data", "test_data", "data_weights", "data_langs")
    flags.exclusive("data_weights", "data_temperature")
    flags.exclusive("train_steps", "train_minutes")
    flags.displace("vocabulary", "vocab_size")
    flags.displace("init_from", "vocab_size", "vocabulary")


def run(flags: Flags) -> None:
    if flags.json and not flags.dry_run:
        raise UserError("--json goes with --dry_run. A run writes its own to result.json.")
    # Traced graphs are millions of objects, which Python's collector would walk again and again.
    gc.set_threshold(200_000, 20, 100)
    clock = stopwatch.Stopwatch()
    plan = make_plan(flags)
    with runtime.quiet_native_log():  # TensorFlow prints a few lines before it reads its log level.
        from tf_transformer.training.dry_run import forecast
        from tf_transformer.training.run import train

    if flags.dry_run:
        needs = forecast(plan)
        print(json.dumps(needs._asdict(), indent=2) if flags.json else needs.summary())
    elif result := train(plan, clock):
        print(_summary(result))


def make_plan(flags: Flags) -> Plan:
    from tf_transformer import importers
    from tf_transformer.stored import model_directory, targets
    from tf_transformer.text.vocabulary import Vocabulary

    model_dir = _model_dir(flags)
    training, cleaning = flags.settings(TrainingConfig), flags.settings(CleaningConfig)
    decoding, reading = flags.settings(DecodingConfig, seed=None), flags.settings(ReadingConfig)
    mixing = flags.settings(MixingConfig)
    for source, target in (mixing.directions("data", len(flags.data)) or ())[:1]:
        reading = reading.replace(source_lang=source, target_lang=target)
    vocabulary = Vocabulary.load(flags.vocabulary) if flags.vocabulary else None
    if vocabulary and flags.init_from:
        raise UserError("--init_from brings its own vocabulary; leave out --vocabulary.")
    if vocabulary and flags.was_given("vocab_size") and flags.vocab_size != len(vocabulary):
        raise UserError(f"--vocabulary has {len(vocabulary)} pieces; leave out --vocab_size.")
    init_from = stored = None
    if flags.init_from:
        init_from = model_directory.find(importers.resolve(flags.init_from, reading.target_lang))
        run = Path(model_dir).expanduser().resolve()
        if any(
            one.expanduser().resolve().is_relative_to(run)
            for one in (init_from, Path(flags.init_from))
        ):
            raise UserError(
                f"--init_from lies in --model_dir={model_dir}, so training would overwrite "
                "it. Give a new --model_dir."
            )
        stored = model_directory.Description.read(init_from)
        if not (init_from / model_directory.WEIGHTS).is_file():
            raise UserError(f"--init_from={flags.init_from} is an export; give its model instead.")
        stored = targets.with_language(stored, reading.target_lang, flags.init_from, insist=False)
        model, vocabulary = stored.config.inherit(flags.given(TransformerConfig)), stored.vocabulary
        decoding = stored.decoding.replace(**flags.given(DecodingConfig) | {"seed": None})
        reading = reading.falling_back_on(*stored.languages)
    else:
        ids = {"vocab_size": len(vocabulary), **vocabulary.special_ids} if vocabulary else {}
        model = flags.settings(TransformerConfig, **ids)
    return Plan(
        model_dir=model_dir,
        data=flags.data,
        eval_data=flags.eval_data or (),
        test_data=flags.test_data or (),
        vocabulary=vocabulary,
        init_from=init_from,
        model=model,
        start=stored,
        training=training,
        decoding=decoding,
        cleaning=cleaning,
        filtering=flags.settings(FilterConfig),
        reading=reading,
        mixing=mixing,
        flagfile=flags.serialize(),
    )


def _model_dir(flags: Flags) -> str:
    """A run's own `train.flags` means that run, wherever it has been moved or copied to."""
    flagfile = flags.flagfile_of("model_dir")
    if flagfile and flagfile.name == "train.flags" and (flagfile.parent / "checkpoints").is_dir():
        return str(flagfile.parent)
    return flags.model_dir


def _summary(result: dict[str, Any]) -> str:
    from tf_transformer.evaluation.scores import Scores

    steps, bleu = result["validation"]["steps"], result["validation"]["bleu"]
    which = f"the mean of {len(steps)} checkpoints" if steps[1:] else f"step {steps[0]:,}"
    lines = [f"Model: {result['model']} ({which}, validation BLEU {bleu:.2f})"]
    if export := result.get("export"):
        exported = Path(result["model"]).with_name("saved_model") / export["version"]
        lines.append(f"SavedModel: {exported}")
    if before := result.get("before", {}).get("validation"):
        lines.append(f"Validation BLEU: {before['bleu']:.2f} before, {bleu:.2f} after")
    for row in result["tests"]:
        found = Scores(**{name: row[name] for name in row.keys() & Scores.__annotations__})
        lines += [f"Test set: {row['data']}", found.summary()]
        if "bleu_before" in row:
            p_value = f" (p = {row['p_value']:.3f})" if row["p_value"] else ""
            lines.append(f"BLEU: {row['bleu_before']:.2f} before, {found.bleu:.2f} after{p_value}")
    if "before" in result:
        has_gained = steps != [0] and (not before or bleu > before["bleu"])
        lines += [] if has_gained else [_gained_nothing(result)]
        lines += _forgetting(result["tests"]) if steps != [0] else []
    return "\n".join([*lines, stopwatch.summary(result["time"])])


def _forgetting(tests: list[dict[str, Any]]) -> list[str]:
    if worse := [
        f"Fine-tuning made {row['data']} significantly worse."
        for row in tests
        if row["bleu"] < row["bleu_before"] and (row["p_value"] or 0) < _SIGNIFICANT
    ]:
        return [*worse, _REPLAY]
    if len(tests) > 1:
        return []
    unless = ", unless that test set is a general one" if tests else ""
    return [
        f"Only the new domain was scored{unless}. The model may have got worse on other text: "
        "add a general --test_data to see.",
        _REPLAY,
    ]


def _gained_nothing(result: dict[str, Any]) -> str:
    if result["validation"]["steps"] != [0]:
        kept = "No checkpoint has a higher validation BLEU than the model had before."
    elif result["added_characters"]:
        kept = "The run kept the starting weights, with the characters that it added."
    else:
        kept = "The run kept the starting weights."
    return (
        f"Fine-tuning gained nothing. {kept}\n"
        "Look at curves.png in the run. If validation BLEU fell, try a lower --learning_rate or "
        "--lora_rank=8. If it hardly moved, try more --train_steps, a higher --learning_rate or "
        "more pairs. If it jumps about, give a larger --eval_data."
    )
