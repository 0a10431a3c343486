"""One device, eight, accumulation and two worker processes make the same updates."""

import contextlib
import json
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import runs
from commands import environment, run, tool

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("exports")]

FLAGS = ["--dropout=0", "--clip_norm=0.1", "--train_steps=4", "--checkpoint_steps=4"]


@contextlib.contextmanager
def two_workers(command_of):
    with socket.socket() as first, socket.socket() as second:
        for listener in (first, second):
            listener.bind(("127.0.0.1", 0))
        addresses = [f"127.0.0.1:{listener.getsockname()[1]}" for listener in (first, second)]
    with contextlib.ExitStack() as stack:
        workers = []
        for index in range(2):
            described = {
                "cluster": {"worker": addresses},
                "task": {"type": "worker", "index": index},
            }
            env = environment(TF_CONFIG=json.dumps(described))
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            workers.append(
                stack.enter_context(subprocess.Popen(command_of(index), env=env, **pipes))
            )
            stack.callback(workers[-1].kill)
        yield workers


def outputs(workers, status=0):
    results = [worker.communicate(timeout=600) for worker in workers]
    assert [worker.returncode for worker in workers] == [status] * 2, [err for _, err in results]
    return results


@pytest.fixture(scope="module")
def single(finished_run):
    return finished_run("without-dropout", *FLAGS)


def assert_same_updates(directory, single, replicas):
    """Adam's momentum is linear in the gradients; its weights blow rounding noise up."""
    ours, theirs = runs.checkpoint(directory, 4), runs.checkpoint(single, 4)
    momenta = [name for name in theirs if name.endswith("momentum")]
    assert max(np.abs(theirs[name]).max() for name in momenta) > 1e-3
    for name in momenta:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-6, err_msg=name)
    for record, expected in zip(runs.metrics(directory), runs.metrics(single), strict=True):
        assert record["loss"] == pytest.approx(expected["loss"], abs=1e-5)
        assert record["replicas"] == replicas
    assert record["validation_loss"] == pytest.approx(expected["validation_loss"], abs=1e-4)


def test_accumulation(single, tmp_path):
    assert runs.train(tmp_path, *FLAGS, "--device_tokens=400") == 0
    assert_same_updates(tmp_path, single, 1)
    assert runs.metrics(tmp_path)[0]["micro_batches"] >= 4


@pytest.mark.release
def test_eight_replicas(single, tmp_path):
    done = run(tool("train", *runs.SMALL, *FLAGS, f"--model_dir={tmp_path}", "--cpu_replicas=8"))
    assert_same_updates(tmp_path, single, 8)
    assert "validation BLEU" in done.stdout and "tokens/s" in done.stderr
    assert not any(noise in done.stderr for noise in ("WARNING", "LOG(", "Warning", "\x1b"))


@pytest.mark.release
def test_two_workers_stop_together_and_resume_from_the_chiefs_disk(single, tmp_path):
    def command(*flags):
        return lambda n: tool(
            "train", *runs.SMALL, *FLAGS, f"--model_dir={tmp_path / str(n)}", *flags
        )

    chief = tmp_path / "0"
    with two_workers(command("--train_steps=3", "--steps_per_execution=2")) as workers:
        (result, _), (nothing, _) = outputs(workers)
    assert "SavedModel" in result and not nothing

    with two_workers(
        command("--train_minutes=20", "--decay=inverse_sqrt", "--average_checkpoints=99")
    ) as workers:
        runs.wait_for((chief / "checkpoints/step-00000008.npz").exists, workers[0])
        workers[1].send_signal(signal.SIGTERM)
        logs = [err for _, err in outputs(workers, 143)]
    assert all("Resuming from step 3." in log for log in logs)
    assert len({log.rpartition("saved at step")[2] for log in logs}) == 1
    assert not (tmp_path / "1").exists()

    records = (chief / "metrics.jsonl").read_text().splitlines(keepends=True)
    (chief / "metrics.jsonl").write_text("".join(records[:4]))
    assert_same_updates(chief, single, 2)


OWN_FIT = """
import sys
import tf_transformer as tft
import numpy as np, tensorflow as tf, keras
from small_models import small_model

def fit(strategy):
    corpus = tft.Corpus.load("demo:validation")
    vocabulary = tft.Vocabulary.train(corpus, 400)
    with strategy.scope():
        model = small_model(vocab_size=400)
        model.compile(keras.optimizers.SGD(0.5, global_clipnorm=0.1))
        dataset = tft.make_dataset(corpus, vocabulary, 2500)
    history = model.fit(dataset, epochs=2, validation_data=dataset, verbose=0).history
    weights = map(np.ravel, model.get_weights())
    return np.concatenate([history["loss"], history["val_loss"], *weights])

if __name__ == "__main__":
    np.save(sys.argv[1], fit(tf.distribute.MultiWorkerMirroredStrategy()))
"""


@pytest.mark.release
def test_a_users_own_fit_on_two_workers(tmp_path):
    with two_workers(lambda n: [sys.executable, "-c", OWN_FIT, tmp_path / f"{n}.npy"]) as workers:
        outputs(workers)
    names = {"__name__": "own_fit"}
    exec(OWN_FIT, names)
    expected = names["fit"](names["tf"].distribute.get_strategy())
    for index in range(2):
        np.testing.assert_allclose(np.load(tmp_path / f"{index}.npy"), expected, atol=1e-5)
