"""Writes the XLA programs that `train` would run on accelerators, for `estimate.py` and `run.py`.

    python benchmarks/accelerators/export.py DIRECTORY --flagfile=base.flags
    python benchmarks/accelerators/export.py DIRECTORY --real_batches --flagfile=base.flags

All other flags are `train`'s, which makes the model here as it does for a run. `whole` is the step
on one device. On several it is `gradients`, an all-reduce, and `update`. `search-N` is the
beam search of N sentences.
"""

import argparse
import json
from pathlib import Path
from typing import Any
from unittest import mock

import bundle
import numpy as np

from tf_transformer import Vocabulary
from tf_transformer.backend import graphs
from tf_transformer.cli import train
from tf_transformer.cli.flags import Flags
from tf_transformer.config import DecodingConfig
from tf_transformer.data.token_cache import tokenize
from tf_transformer.data.updates import Updates
from tf_transformer.decoding.searcher import Searcher
from tf_transformer.training import cluster, costs
from tf_transformer.training.plan import Plan
from tf_transformer.training.run import new_model
from tf_transformer.training.text import read_text

import keras  # isort: skip
import tensorflow as tf  # isort: skip

AS_ON_AN_A100 = ["--jit_compile=step", "--precision=bfloat16"]


def as_data(fields: Any) -> Any:
    *inputs, target_ids = (tf.constant(field, tf.int64) for field in fields)
    return tuple(inputs), target_ids


def export_whole(model: Any, rate: Any, data: Any, directory: Path) -> list[tf.Variable]:
    """The program maps (batch, state) to (loss, state). Returns the state's variables in order."""
    held = (*model.weights, *model.optimizer.variables, *model.metrics_variables)
    variables = [one.value for one in held] + [model.totals.variable]
    by_handle = {id(variable.handle): variable for variable in (*variables, rate.pace)}

    def step(data: Any) -> tf.Tensor:
        return model.train_step(data)["loss"]

    with mock.patch.object(graphs, "compiled", lambda function: function):
        program = graphs.traced(step, jit_compile=True)
        bundle.write_program(directory, "whole", stablehlo(program, data))
    return [by_handle[id(handle)] for handle in program.get_concrete_function(data).captured_inputs]


def export_parts(plan: Plan, strategy: tf.distribute.Strategy, data: Any, directory: Path) -> None:
    """Takes a step on replicas, in which each program is written down instead of run."""
    texts = []

    def recording(function: Any) -> Any:
        def call(*arguments: Any) -> Any:
            program = graphs.traced(function, jit_compile=True)
            texts.append(stablehlo(program, *arguments))
            results = program.get_concrete_function(*arguments).structured_outputs
            return results and tf.nest.map_structure(lambda t: tf.zeros(t.shape, t.dtype), results)

        return call

    model, _ = new_model(plan, strategy)
    with mock.patch.object(graphs, "compiled", recording):
        strategy.run(model.train_step, (data,))
    assert len(texts) == 2 * strategy.num_replicas_in_sync
    bundle.write_program(directory, "gradients", texts[0])
    bundle.write_program(directory, "update", texts[-1])


def export_search(model: Any, directory: Path) -> None:
    """The programs that `translate` compiles for one sentence and for a batch."""
    searcher = Searcher(model, decoding := DecodingConfig(), "on")
    n_best, seed = tf.constant(1), tf.constant(0)
    for sentences in bundle.SEARCHED_SENTENCES:
        source_ids = tf.ones(searcher.padded_shape(sentences, 32), tf.int32)
        text = stablehlo(searcher.programs, source_ids, n_best, seed, decoding.beam_size)
        bundle.write_program(directory, f"search-{sentences}", text)


def stablehlo(program: Any, *arguments: Any) -> str:
    return program.experimental_get_compiler_ir(*arguments)(stage="stablehlo")


def real_batches(plan: Plan, count: int) -> tuple[list[Any], np.ndarray]:
    """Updates of the commonest shape, and the lengths of the corpus's pairs."""
    pairs = read_text(plan).train
    vocabulary = plan.vocabulary or Vocabulary.train(pairs, plan.model.vocab_size)
    corpus = tokenize(pairs, vocabulary, plan.model.max_length)
    updates = Updates(corpus, vocabulary, plan.training.batch_tokens)
    shape = updates.rows(0, updates.one_of_each_shape(0)[-1])[0].shape
    epochs = (updates.rows(seed, n) for seed in range(count) for n in range(updates.per_epoch))
    fitting = (fields for fields in epochs if fields[0].shape == shape)
    return [next(fitting) for _ in range(count)], corpus.lengths


def losses_of_fit(model: Any, batches: list[Any]) -> list[float]:
    losses: list[float] = []

    def note_loss(batch: int, logs: Any) -> None:
        totals = model.take_totals()
        losses.append(totals.loss / totals.tokens)

    note = keras.callbacks.LambdaCallback(on_train_batch_end=note_loss)
    *inputs, target_ids = map(np.stack, zip(*batches, strict=True))
    dataset = tf.data.Dataset.from_tensor_slices((tuple(inputs), target_ids))
    model.fit(dataset, callbacks=[note], verbose=0)
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rows", type=int, default=36, help="of a device's batch, if not real")
    parser.add_argument("--width", type=int, default=96)
    parser.add_argument("--real_batches", action="store_true", help="read --data, for run.py")
    parser.add_argument("--fit", action="store_true", help="keep fit's losses, for run.py to match")
    parser.add_argument("--updates", type=int, default=20)
    tf.get_logger().setLevel("ERROR")  # Its advice against stepping replicas eagerly.
    options, rest = parser.parse_known_args()
    flags = Flags()
    train.define_flags(flags)
    flags.parse([*AS_ON_AN_A100, *rest, "--model_dir=unused"])
    plan, directory = train.make_plan(flags), options.directory
    directory.mkdir(parents=True, exist_ok=True)
    # A replica's programs are the same beside one other as beside seven.
    replicas = cluster.make_strategy(plan.training.replace(cpu_replicas=2))

    task = plan.model.to_dict() | {"precision": plan.training.precision}
    model, rate = new_model(plan, tf.distribute.get_strategy())
    if options.real_batches:
        batches, lengths = real_batches(plan, options.updates)
        np.savez_compressed(directory / "batches.npz", *map(np.stack, zip(*batches, strict=True)))
        task["flops_per_token"] = costs.flops_per_target_token(model, lengths)
    else:
        batches = [np.ones((5, options.rows, options.width))]
        export_parts(plan, replicas, as_data(batches[0]), directory)
        export_search(model, directory)
    rows, width = batches[0][-1].shape
    task["batch"] = [field.shape for field in batches[0]]
    task["memory_estimate"] = costs.device_memory(model, task["precision"], rows * width, width)
    variables = export_whole(model, rate, as_data(batches[0]), directory)
    task["state"] = [bundle.describe(np.asarray(variable.numpy())) for variable in variables]
    if options.fit:
        for variable, value in zip(variables, bundle.first_state(task["state"]), strict=True):
            variable.assign(value)
        task["losses_of_fit"] = losses_of_fit(model, batches)
    (directory / "task.json").write_text(json.dumps(task))


if __name__ == "__main__":
    main()
