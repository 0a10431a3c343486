"""A quick try of all that a long run would otherwise meet only hours in. It leaves no trace."""

import itertools
import logging

import tensorflow as tf

from tf_transformer import files, interop
from tf_transformer.backend import lora
from tf_transformer.config import TrainingConfig
from tf_transformer.data.dataset import epoch_seed, on_devices
from tf_transformer.data.updates import Updates
from tf_transformer.errors import UserError
from tf_transformer.evaluation import scores
from tf_transformer.model import Transformer
from tf_transformer.training import checkpoints
from tf_transformer.training.chief import Chief
from tf_transformer.training.cluster import Cluster
from tf_transformer.training.validation import BATCH_SIZE

logger = logging.getLogger(__name__)


def try_each_shape(model: Transformer, updates: Updates, seed: int, cluster: Cluster) -> None:
    """Takes a real step on each shape of batch, so that XLA compiles it, and undoes the steps.

    If a device runs out of memory, this halves the model's `device_tokens` and tries again.
    """
    strategy, epoch = model.distribute_strategy, epoch_seed(seed, 0)
    indices = updates.one_of_each_shape(epoch)
    shapes = [updates.rows(epoch, index, strategy.num_replicas_in_sync) for index in indices]
    named = ", ".join("{} x {}".format(*fields[-1].shape) for fields in shapes)
    logger.info(f"Trial: the largest batch, and each other shape ({named}).")
    before, model.call_sizes = checkpoints.snapshot(model), itertools.repeat(1)
    while True:
        try:
            for index in indices:
                model.fit(on_devices(updates, seed, index, strategy), steps_per_epoch=1, verbose=0)
            break
        except tf.errors.ResourceExhaustedError:
            if cluster.workers > 1:  # The others would wait for this one.
                raise
        _halve_device_tokens(model, updates.shapes(strategy.num_replicas_in_sync))
    checkpoints.restore(model, before)
    model.take_totals()


def _halve_device_tokens(model: Transformer, shapes: list[tuple[int, int]]) -> None:
    at_once = model.device_tokens or max(rows * width for rows, width in shapes)
    if at_once < 2 * max(width for _, width in shapes):
        raise UserError(
            "The device ran out of memory, even with one row at a time. Give a smaller model or "
            "--max_length, or stop what else is using the device."
        )
    model.device_tokens = at_once // 2
    model.make_train_function(force=True)
    logger.warning(
        f"The device ran out of memory, so the run goes on with --device_tokens={at_once // 2}. "
        "Gradients accumulate over smaller micro-batches, and each update stays the same."
    )


def try_validation_and_export(model: Transformer, chief: Chief, config: TrainingConfig) -> None:
    """Validates and scores, and exports to a directory that is removed."""
    logger.info("Trial: validation, scoring and export." if config.export else "Trial: validation.")
    chief.wait()
    validator = chief.validator
    validator.model.set_weights(lora.merged_weights(model))
    direction, pairs = next(iter(validator.sets.items()))
    # Batches are bounded in tokens, and this many of the longest sentences fill one.
    longest = sorted(pairs, key=lambda pair: len(pair[0]))[-BATCH_SIZE // 4 :]
    if not validator.is_warm:
        (validator.warm_up() or validator.run_model({direction: longest})).score()
    references = [target for _, target in longest]
    scores.score(references, [references], paper_bleu=config.paper_bleu)
    if config.export:
        with files.scratch_directory(chief.run.path) as scratch:
            interop.export(validator.engine, "saved_model", scratch)
