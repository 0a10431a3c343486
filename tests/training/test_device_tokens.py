"""How much a device takes at once: given, chosen from its memory, halved, and kept."""

import json
from types import SimpleNamespace

import pytest
import runs
import tensorflow as tf
from commands import python

from tf_transformer import UserError
from tf_transformer.backend import devices
from tf_transformer.cli import main
from tf_transformer.config import TrainingConfig
from tf_transformer.model import Transformer
from tf_transformer.training import costs

pytestmark = pytest.mark.usefixtures("exports")


def test_it_is_auto_or_a_whole_number():
    for given, stored in ((4096, 4096), ("4096", 4096), ("auto", None), (None, None)):
        assert TrainingConfig(device_tokens=given).device_tokens == stored
    for wrong in ("", "all", "4k", "1.5", "0", "-1", 0, 2.5, True):
        with pytest.raises(UserError, match="device_tokens must be"):
            TrainingConfig(device_tokens=wrong)


def test_a_gpu_takes_what_fits_in_the_smallest(monkeypatch, tmp_path, capsys):
    """With stand-ins for the GPUs, in the form in which a real session lists the CPU."""
    list_devices = tf.compat.v1.Session.list_devices

    def plan(recipe, *gigabytes):
        def with_gpus(session):
            listed = list_devices(session)
            assert listed[0].device_type == "CPU" and listed[0].memory_limit_bytes
            gpus = [
                SimpleNamespace(device_type="GPU", memory_limit_bytes=g * 1e9) for g in gigabytes
            ]
            return listed + gpus

        monkeypatch.setattr(tf.compat.v1.Session, "list_devices", with_gpus)
        flags = f"--flagfile={recipe}.flags", f"--model_dir={tmp_path}", "--precision=bfloat16"
        assert main(["train", *flags, "--dry_run", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.setattr(devices, "kind", lambda strategy: "GPU")
    large, small = plan("base", 80), plan("big", 80, 12)
    assert large["micro_batches"] == 1 and large["device_tokens"] * 37000 < 2**31
    assert small["micro_batches"] > 1 and 0.4 * 12e9 < small["device_memory_bytes"] < 0.6 * 12e9


@pytest.mark.slow
def test_a_resumed_run_keeps_its_number_unless_it_is_given_another(
    tmp_path, monkeypatch, own_model
):
    def micro_batches(steps, *flags):
        assert runs.train(tmp_path, f"--train_steps={steps}", *flags) == 0
        return runs.metrics(tmp_path)[-1]["micro_batches"]

    with monkeypatch.context() as patch:
        patch.setattr(costs, "device_bytes", lambda strategy: 0)
        assert micro_batches(1, "--device_tokens=auto") == 2
    assert (tmp_path / "train.flags").read_text().count("--device_tokens=") == 1
    assert micro_batches(2, "--device_tokens=auto") == 2
    assert (tmp_path / "train.flags").read_text().startswith("--device_tokens=1024\n")
    assert micro_batches(3, "--device_tokens=4096") == 1


def out_of_memory_above(monkeypatch, device_tokens):
    train_step = Transformer.train_step

    def limited(model, data):
        if (model.device_tokens or 10**6) > device_tokens:
            raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")
        return train_step(model, data)

    monkeypatch.setattr(Transformer, "train_step", limited)


@pytest.mark.slow
def test_running_out_of_memory_names_the_flag(tmp_path, monkeypatch, own_model, capsys):
    out_of_memory_above(monkeypatch, 0)
    assert runs.train(tmp_path, "--device_tokens=600", "--train_steps=100000", "--notrial") == 1
    shown = capsys.readouterr().err
    assert "--device_tokens=300" in shown and "NO GPU WAS FOUND" in shown
    assert "TF_CPP_VMODULE=dso_loader=1" in shown
    assert runs.train(tmp_path, "--train_steps=100000") == 1
    assert "error: The device ran out of memory, even" in capsys.readouterr().err


@pytest.mark.slow
def test_the_trial_halves_what_a_device_takes_until_it_fits(
    tmp_path, monkeypatch, own_model, capsys
):
    out_of_memory_above(monkeypatch, 400)
    assert runs.train(tmp_path, "--device_tokens=1200", "--trial", "--train_steps=1") == 0
    shown = capsys.readouterr().err
    assert all(f"goes on with --device_tokens={half}." in shown for half in (600, 300))
    assert runs.metrics(tmp_path)[0]["micro_batches"] >= 5
    assert runs.checkpoint(tmp_path, 1)["optimizer/iteration"] == 1
    assert (tmp_path / "train.flags").read_text().startswith("--device_tokens=300\n")


ONE_DEVICE_IS_FULL = """
import tf_transformer
import pytest, tensorflow as tf
from tf_transformer.training.cluster import Cluster

[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = Cluster(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])).strategy  # With collectives.

def step(size):
    # The first replica fails late, when the other waits in the all-reduce. No op here has state,
    # or the all-reduce would be ordered after it.
    replica = tf.distribute.get_replica_context()
    is_first = tf.cast(replica.replica_id_in_sync_group == 0, tf.int64)
    square = tf.fill([1 + 2000 * is_first] * 2, 1.0)
    late = tf.cast(tf.reduce_max(square @ square) > 0, tf.int64)
    x = tf.reduce_sum(tf.fill([1 + size * is_first * late], 1.0))
    return replica.merge_call(lambda _, x: strategy.extended.batch_reduce_to("SUM", [(x, x)]), (x,))

def attempt(size):
    return tf.function(lambda size: strategy.run(step, (size,)))(tf.constant(size, tf.int64))

with pytest.raises(tf.errors.ResourceExhaustedError):
    attempt(2**48)
print(float(strategy.experimental_local_results(attempt(1)[0])[0]))
"""


@pytest.mark.slow
def test_a_step_can_be_tried_again_after_one_device_alone_ran_out_of_memory():
    assert python(ONE_DEVICE_IS_FULL).stdout == "3.0\n"
