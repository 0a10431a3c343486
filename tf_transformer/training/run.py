"""A run, from raw text to a scored and exported model."""

import contextlib
import io
import json
import logging
import signal
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from tf_transformer import files, interop
from tf_transformer.backend import devices
from tf_transformer.config import TrainingConfig
from tf_transformer.data.augmentation import Augmented
from tf_transformer.data.dataset import on_devices
from tf_transformer.data.token_cache import tokenize
from tf_transformer.data.updates import Updates
from tf_transformer.errors import UserError
from tf_transformer.evaluation import scores
from tf_transformer.formats import layout
from tf_transformer.model import Transformer, copies, float16, storage
from tf_transformer.model.loss import SmoothedCrossEntropy
from tf_transformer.model_directory import CONFIG, WEIGHTS, sha256
from tf_transformer.training import checkpoints, costs, schedule, trial
from tf_transformer.training.checkpoints import RunState
from tf_transformer.training.cluster import Cluster, choose_lanes, make_strategy
from tf_transformer.training.identity import agree_on_description
from tf_transformer.training.plan import Plan
from tf_transformer.training.profiler import Profiler
from tf_transformer.training.reporting import Reporter
from tf_transformer.training.run_directory import RunDirectory
from tf_transformer.training.supervisor import Chief, Supervisor
from tf_transformer.training.text import Text, read_text
from tf_transformer.training.validation import Validator, name_of

logger = logging.getLogger(__name__)


def train(plan: Plan) -> dict[str, Any]:
    """Starts or resumes a run. Returns the content of `result.json`, only on the chief."""
    config, run = plan.training, RunDirectory(plan.model_dir)
    cpu_lanes = choose_lanes(config)
    cluster = Cluster(make_strategy(config))
    model: Transformer | None = None

    def tokens_at_once() -> int:
        share = config.batch_tokens // cluster.strategy.num_replicas_in_sync
        return min(share, (model and model.device_tokens) or share)

    with contextlib.ExitStack() as stack:
        stack.enter_context(_explaining_failures(cluster, tokens_at_once))
        cluster.on_chief(lambda: stack.enter_context(run.claimed()))
        _warn_of_no_gpu(config, cluster)
        devices.warn_of_new_gpus()
        text = read_text(plan)
        description = agree_on_description(plan, text, run, cluster)
        pairs, fingerprint = text.train, text.fingerprint
        if config.augment:
            pairs = Augmented(pairs, description.vocabulary, text.languages, config.seed)
            fingerprint += f" augmented {config.seed} {text.languages}"
        corpus = tokenize(pairs, description.vocabulary, plan.model.max_length, fingerprint)
        updates = Updates(
            corpus, description.vocabulary, config.batch_tokens, config.subword_dropout
        )
        model, rate = new_model(plan, cluster.strategy, cpu_lanes)
        state = _resume(model, run, cluster)
        logger.info(_overview(model, updates, cluster))

        chief = None
        if cluster.is_chief:
            validator = Validator(description, text.validation, run.model)
            profiler = stack.enter_context(Profiler(config.profiled, run.logs, state.step))
            flops = costs.flops_per_target_token(model, corpus.lengths)
            chief = Chief(run, validator, Reporter(run, state.step), profiler, flops)
        supervisor = Supervisor(model, rate, config, state, cluster, chief)
        if state.step:
            supervisor.review()
        elif plan.init_from:
            supervisor.save()  # A run that has a model must have a checkpoint.
            logger.info(f"Before training: validation BLEU {supervisor.validate().bleu:.2f}.")
        if not supervisor.is_finished:
            tries_all = config.is_long if config.trial is None else config.trial
            if tries_all or (config.trial is None and model.xla == "step"):
                trial.try_each_shape(model, updates, config.seed, cluster)
            if tries_all:
                cluster.on_chief(
                    lambda: trial.try_validation_and_export(model, supervisor.chief, config)
                )
            _fit(model, updates, supervisor)
        result: dict[str, Any] = {}
        # The other workers wait: TensorFlow ends a process whose peer has gone.
        cluster.on_chief(lambda: result.update(_finish(plan, text, supervisor)))
        return result


def new_model(
    plan: Plan, strategy: tf.distribute.Strategy, cpu_lanes: int = 1
) -> tuple[Transformer, schedule.RunSchedule]:
    """The plan's model, ready for `fit`, and its learning rate."""
    config = plan.training
    precision = choose_precision(plan, strategy)
    policy = precision if precision == "float32" else f"mixed_{precision}"
    start = storage.load_model(plan.init_from)[0].get_weights() if plan.init_from else None
    keras.utils.set_random_seed(config.seed)
    with strategy.scope():
        model = copies.new_model(plan.model, plan.subclass, policy)
        if start:
            model.set_weights(start)
        if config.lora_rank:
            model.enable_lora(config.lora_rank)
        rate = schedule.RunSchedule(config, plan.model.d_model)
        model.compile(
            schedule.make_optimizer(config, rate),
            SmoothedCrossEntropy(config.label_smoothing),
            jit_compile=config.jit_compile,
            device_tokens=config.tokens_at_once(strategy.num_replicas_in_sync),
            cpu_lanes=cpu_lanes,
            steps_per_execution=config.steps_per_execution,
        )
    model.dropout_seed = config.seed
    model.build_optimizer()
    return model, rate


def choose_precision(plan: Plan, strategy: tf.distribute.Strategy) -> str:
    """What suits the devices, unless the model to go on from would overflow it."""
    precision = devices.choose_precision(plan.training.precision, strategy)
    if precision != "float16" or not plan.init_from:
        return precision
    model, stored = storage.load_model(plan.init_from)
    if not (reason := float16.overflow(model, stored.vocabulary)):
        return precision
    fault = f"The model {plan.init_from} overflows float16: {reason}."
    if plan.training.precision == "float16":
        raise UserError(f"{fault} Use --precision=bfloat16 or float32.")
    logger.warning(f"{fault} It trains in float32 instead.")
    return "float32"


def _resume(model: Transformer, run: RunDirectory, cluster: Cluster) -> RunState:
    if not (checkpoint := cluster.from_chief(run.checkpoints.newest)):
        return RunState()
    state = checkpoints.load(model, io.BytesIO(checkpoint))
    logger.info(f"Resuming from step {state.step:,}.")
    return state


def _fit(model: Transformer, updates: Updates, supervisor: Supervisor) -> None:
    state, is_chief = supervisor.state, supervisor.cluster.is_chief
    dataset = on_devices(updates, supervisor.config.seed, state.step, model.distribute_strategy)
    showing = supervisor.chief.reporter.showing() if is_chief else contextlib.nullcontext()
    with supervisor.catching_signals(), showing:
        model.fit(dataset, steps_per_epoch=2**62, callbacks=[supervisor], verbose=0)
    if supervisor.signal:
        logger.info(f"Stopped and saved at step {state.step:,}. The same command resumes.")
        raise KeyboardInterrupt if supervisor.signal == signal.SIGINT else SystemExit(143)
    if schedule.has_stalled(supervisor.config, state):
        logger.info("Stopping early: validation BLEU no longer rises.")
    logger.info(f"Trained for {state.step:,} steps, {state.step / updates.per_epoch:.1f} passes.")


def _finish(plan: Plan, text: Text, supervisor: Supervisor) -> dict[str, Any]:
    """Chooses between the best and the averaged model, then scores and exports the choice."""
    run, validator, *_ = supervisor.chief
    steps = run.checkpoints.average_into(validator.model, supervisor.steps_to_average())
    if len(steps) > 1:
        bleu = validator.validate_and_keep(steps).bleu
        logger.info(f"The mean of the last {len(steps)} checkpoints: validation BLEU {bleu:.2f}.")
    result: dict[str, Any] = {"model": str(run.model), "validation": validator.kept}
    if plan.init_from:
        validator.model.load_weights(plan.init_from / WEIGHTS)
        validation = validator.validate(text.validation)._asdict()
        result["before"] = {"validation": validation} | _test(plan, text, validator)
    validator.model.load_weights(run.model / WEIGHTS)
    result |= _test(plan, text, validator)
    result["export"] = _export_once(run, validator)
    files.write_text(run.result, json.dumps(result, indent=2) + "\n")
    return result


def _test(plan: Plan, text: Text, validator: Validator) -> dict[str, Any]:
    if not text.test:
        return {}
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


def _warn_of_no_gpu(config: TrainingConfig, cluster: Cluster) -> None:
    """Before any download, while a rented machine can still be put right."""
    if not config.is_long or not _found_no_accelerator(cluster):
        return
    rule = "=" * 80
    logger.warning(
        f"\n{rule}\nNO GPU WAS FOUND. This long run will train on the CPU.\n"
        "If this machine has GPUs, stop now and run: pip install 'tensorflow[and-cuda]'\n"
        "To see which library TensorFlow misses, run with\n"
        f"TF_CPP_MIN_LOG_LEVEL=0 TF_CPP_VMODULE=dso_loader=1\n{rule}"
    )


def _found_no_accelerator(cluster: Cluster) -> bool:
    return devices.kind(cluster.strategy) == "CPU" and not tf.config.get_visible_devices("GPU")


def _overview(model: Transformer, updates: Updates, cluster: Cluster) -> str:
    lanes = f" ({model.cpu_lanes} lanes)" if model.cpu_lanes > 1 else ""
    return ("No GPU was found. " if _found_no_accelerator(cluster) else "") + (
        f"{model.count_params():,} parameters on {cluster.strategy.num_replicas_in_sync} x "
        f"{devices.kind(cluster.strategy)}{lanes}, in {model.compute_dtype}, XLA {model.xla}. "
        f"A pass over the data is {updates.per_epoch:,} steps."
    )


@contextlib.contextmanager
def _explaining_failures(cluster: Cluster, tokens_at_once: Callable[[], int]) -> Iterator[None]:
    try:
        yield
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError):
        if cluster.workers == 1:
            raise
        raise UserError(
            "Another worker has stopped; its log says why. The same command on all resumes."
        ) from None
    except tf.errors.ResourceExhaustedError as error:
        if "No space left" in error.message or "quota" in error.message:
            raise UserError("The disk is full. Make room; the same command resumes.") from None
        half = max(tokens_at_once() // 2, 1)
        raise UserError(
            f"The device ran out of memory. Run again with --device_tokens={half} or less: "
            "gradients then accumulate over smaller pieces, and each update stays the same."
        ) from None
