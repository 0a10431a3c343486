"""A run, from raw text to a scored and exported model."""

import contextlib
import io
import logging
import signal
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import tensorflow as tf

from tf_transformer.backend import devices
from tf_transformer.config import TrainingConfig
from tf_transformer.data.augmentation import Augmented
from tf_transformer.data.dataset import on_devices
from tf_transformer.data.token_cache import tokenize
from tf_transformer.data.updates import Updates
from tf_transformer.errors import UserError
from tf_transformer.model import Transformer, copies, float16, storage
from tf_transformer.model.loss import SmoothedCrossEntropy
from tf_transformer.text.pairs import Pair
from tf_transformer.text.vocabulary import Vocabulary
from tf_transformer.training import checkpoints, costs, schedule, trial
from tf_transformer.training.checkpoints import RunState
from tf_transformer.training.chief import Chief
from tf_transformer.training.cluster import Cluster, choose_lanes, make_strategy
from tf_transformer.training.finish import finish
from tf_transformer.training.identity import agree_on_description, with_added_characters
from tf_transformer.training.plan import Plan
from tf_transformer.training.stopwatch import Stopwatch
from tf_transformer.training.supervisor import Supervisor
from tf_transformer.training.text import Text, read_text, size_held_out
from tf_transformer.training.validation import Validator

logger = logging.getLogger(__name__)


def train(given: Plan, stopwatch: Stopwatch) -> dict[str, Any] | None:
    """Starts or resumes a run. Returns the content of `result.json`, only on the chief."""
    config, run = given.training, given.run
    cpu_lanes = choose_lanes(config)
    cluster = Cluster(make_strategy(config))
    kind = devices.kind(cluster.strategy)
    model: Transformer | None = None
    with contextlib.ExitStack() as stack:
        stack.enter_context(_explaining_failures(config, cluster, lambda: model))
        cluster.on_chief(lambda: stack.enter_context(run.claimed()))
        _warn_of_no_gpu(config)
        devices.warn_of_new_gpus()
        text = read_text(given, cluster.on_chief(lambda: size_held_out(given, kind == "CPU")))
        plan = with_added_characters(given, text, cluster)
        # This learns the vocabulary, or loads the run's.
        description = agree_on_description(plan, text, cluster)
        updates = _updates(plan, text, description.vocabulary)
        checkpoint = cluster.from_chief(run.checkpoints.newest)
        model, rate = new_model(plan, cluster.strategy, cpu_lanes, () if checkpoint else text.train)
        state = checkpoints.load(model, io.BytesIO(checkpoint)) if checkpoint else RunState()
        if checkpoint:
            logger.info(f"Resuming from step {state.step:,}.")
            stopwatch.add(state.times)
        del checkpoint  # It is three times the size of the model.
        _set_device_tokens(plan, model, updates, cluster)
        logger.info(_overview(model, updates, cluster))

        supervisor = Supervisor(model, rate, config, state, stopwatch, cluster)
        if cluster.is_chief:
            compiles = model.xla == "step" and kind != "TPU"  # A TPU's run validates on the CPU.
            validator = Validator(description, text.validation, run.model, cpu_lanes, compiles)
            if run.model.exists():
                validator.resume()
            flops = costs.flops_per_target_token(model, updates.corpus.lengths)
            chief = Chief(plan, model, state, stopwatch, validator, flops)
            supervisor.chief = stack.enter_context(chief)
        _review_the_start(plan, supervisor)
        if supervisor.is_finished:
            further = "--train_minutes" if config.train_minutes else "--train_steps"
            further = "--early_stopping" if supervisor.has_stalled else further
            logger.info(f"This run is finished, at step {state.step:,}. Raise {further} to go on.")
        else:
            stopwatch.switch("compiling")
            _try_first(plan, updates, supervisor)
            _fit(updates, supervisor)
        # The other workers wait: TensorFlow ends a process whose peer has gone.
        result = cluster.on_chief(lambda: finish(given, text, supervisor.chief, stopwatch))
        return result if cluster.is_chief else None


def new_model(
    plan: Plan, strategy: tf.distribute.Strategy, cpu_lanes: int = 1, pairs: Iterable[Pair] = ()
) -> tuple[Transformer, schedule.RunSchedule]:
    """The plan's model, ready for `fit`, and its learning rate.

    If the plan has added characters, their first weights are fitted to `pairs`.
    """
    config = plan.training
    precision = choose_precision(plan, strategy)
    policy = precision if precision == "float32" else f"mixed_{precision}"
    start = storage.load_model(plan.init_from)[0] if plan.init_from else None
    if start and plan.vocabulary and start.config.vocab_size < len(plan.vocabulary):
        start = start.with_vocabulary(plan.vocabulary, pairs)
    keras.utils.set_random_seed(config.seed)
    with strategy.scope():
        model = copies.new_model(plan.model, plan.start.subclass if plan.start else None, policy)
        if start:
            model.set_weights(start.get_weights())
        if config.lora_rank:
            model.enable_lora(config.lora_rank)
        rate = schedule.RunSchedule(config, plan.model.d_model)
        model.compile(
            schedule.make_optimizer(config, rate),
            SmoothedCrossEntropy(config.label_smoothing),
            jit_compile=config.jit_compile,
            device_tokens=config.device_tokens,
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


def _updates(plan: Plan, text: Text, vocabulary: Vocabulary) -> Updates:
    config, pairs, fingerprint = plan.training, text.train, text.fingerprint
    if config.augment:
        pairs = Augmented(pairs, vocabulary, text.languages, config.seed)
        fingerprint += f" augmented {config.seed} {text.languages}"
    corpus = tokenize(pairs, vocabulary, plan.model.max_length, fingerprint)
    return Updates(corpus, vocabulary, config.batch_tokens, config.subword_dropout)


def _set_device_tokens(plan: Plan, model: Transformer, updates: Updates, cluster: Cluster) -> None:
    """All workers take the chief's number, and `train.flags` records it for a resume."""
    strategy, replicas = cluster.strategy, cluster.strategy.num_replicas_in_sync
    precision, shapes = model.compute_dtype, updates.shapes(replicas)
    tokens = cluster.on_chief(
        lambda: costs.choose_device_tokens(plan, model, precision, strategy, replicas, shapes)
    )
    cluster.on_chief(lambda: plan.run.record_flags(plan.flagfile, tokens))
    # A step that never has to accumulate is spared the loop, and a second set of gradients.
    accumulates = any(rows * width > tokens for rows, width in shapes)
    model.device_tokens = tokens if accumulates else None


def _review_the_start(plan: Plan, supervisor: Supervisor) -> None:
    """Reviews the step that the run resumes from. A fine-tune is saved and validated at step 0."""
    model, cluster = supervisor.model, supervisor.cluster
    if plan.init_from and not supervisor.state.step:
        cluster.on_chief(lambda: supervisor.chief.save())
        if cluster.workers > 1:  # Each has fitted any added characters itself, up to rounding.
            supervisor.wait()
            checkpoints.load(model, io.BytesIO(cluster.from_chief(plan.run.checkpoints.newest)))
    if plan.init_from or supervisor.state.step:
        supervisor.review()
    if supervisor.state.step:
        supervisor.wait()


def _try_first(plan: Plan, updates: Updates, supervisor: Supervisor) -> None:
    config, model, cluster = plan.training, supervisor.model, supervisor.cluster
    tries_all = config.is_long if config.trial is None else config.trial
    if tries_all or (config.trial is None and model.xla == "step"):
        chosen = model.device_tokens
        trial.try_each_shape(model, updates, config.seed, cluster)
        if model.device_tokens != chosen:
            plan.run.record_flags(plan.flagfile, model.device_tokens)
    if tries_all:
        cluster.on_chief(lambda: trial.try_validation_and_export(model, supervisor.chief, config))


def _fit(updates: Updates, supervisor: Supervisor) -> None:
    model, state, is_chief = supervisor.model, supervisor.state, supervisor.cluster.is_chief
    dataset = on_devices(updates, supervisor.config.seed, state.step, model.distribute_strategy)
    showing = supervisor.chief.reporter.showing() if is_chief else contextlib.nullcontext()
    with supervisor.catching_signals(), showing:
        # The step is `take` in backend/step.py. The supervisor ends this one endless epoch.
        model.fit(dataset, steps_per_epoch=2**62, callbacks=[supervisor], verbose=0)
        supervisor.wait()
    if received := supervisor.signal or supervisor.received:
        logger.info(f"Stopped and saved at step {state.step:,}. The same command resumes.")
        raise KeyboardInterrupt if received == signal.SIGINT else SystemExit(143)
    if supervisor.has_stalled:
        logger.info("Stopping early: validation BLEU no longer rises.")
    logger.info(f"Trained for {state.step:,} steps, {state.step / updates.per_epoch:.1f} epochs.")


def _warn_of_no_gpu(config: TrainingConfig) -> None:
    """Before any download, while a rented machine can still be put right."""
    if not config.is_long or config.tpu or tf.config.get_visible_devices("GPU"):
        return
    rule = "=" * 80
    logger.warning(
        f"\n{rule}\nNO GPU WAS FOUND. This long run will train on the CPU.\n"
        "If this machine has GPUs, stop now and run: pip install 'tensorflow[and-cuda]'\n"
        "To see which library TensorFlow misses, run with\n"
        f"TF_CPP_MIN_LOG_LEVEL=0 TF_CPP_VMODULE=dso_loader=1\n{rule}"
    )


def _overview(model: Transformer, updates: Updates, cluster: Cluster) -> str:
    lanes = f" ({model.cpu_lanes} lanes)" if model.cpu_lanes > 1 else ""
    split = (
        f"A device takes {model.device_tokens:,} tokens at once. " if model.device_tokens else ""
    )
    kind = devices.kind(cluster.strategy)
    found_none = kind == "CPU" and not tf.config.get_visible_devices("GPU")
    return "No GPU was found. " * found_none + (
        f"{model.count_params():,} parameters on {cluster.strategy.num_replicas_in_sync} x "
        f"{kind}{lanes}, in {model.compute_dtype}, XLA {model.xla}. "
        f"{split}An epoch is {updates.per_epoch:,} steps."
    )


@contextlib.contextmanager
def _explaining_failures(
    config: TrainingConfig, cluster: Cluster, model: Callable[[], Transformer | None]
) -> Iterator[None]:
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
        share = config.batch_tokens // cluster.strategy.num_replicas_in_sync
        half = max(min(share, getattr(model(), "device_tokens", None) or share) // 2, 1)
        raise UserError(
            f"The device ran out of memory. Run again with --device_tokens={half} or less: "
            "gradients then accumulate over smaller micro-batches, and each update stays the same."
        ) from None
