"""The host must run ahead of the devices: it reads or writes a tensor only when it has to."""

import threading

import keras
import pytest
import runs
from small_models import padded_batch, small_model
from tensorflow.python.framework import ops
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable

from tf_transformer.training.supervisor import Supervisor

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("exports")]


@pytest.fixture
def waits(monkeypatch):
    """Grows whenever Python takes a tensor's value, or gives a variable one."""
    seen = []

    def counting(owner, name):
        method = getattr(owner, name)

        def counted(*arguments, **options):
            is_eager = ops.executing_eagerly_outside_functions() and not ops.inside_function()
            if is_eager and threading.current_thread() is threading.main_thread():
                seen.append(name)
            return method(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    counting(ops._EagerTensorBase, "_numpy")
    counting(BaseResourceVariable, "assign")
    return seen


@pytest.fixture
def waited_at(monkeypatch, waits):
    """For the last step of each execution, whether the host waited since the one before."""
    found, end = {}, Supervisor.on_train_batch_end

    def noting(supervisor, batch, logs=None):
        end(supervisor, batch, logs)
        found[supervisor.state.step] = bool(waits)
        waits.clear()

    monkeypatch.setattr(Supervisor, "on_train_batch_end", noting)
    return found


FLAGS = "--log_steps=5", "--checkpoint_steps=99", "--decay=linear"


def test_a_run_waits_for_its_first_step_and_then_only_for_logged_ones(tmp_path, waited_at):
    assert runs.train(tmp_path / "one", *FLAGS, "--train_steps=12") == 0
    assert waited_at == {step: step in (1, 5, 10, 12) for step in range(1, 13)}

    waited_at.clear()
    more = "--steps_per_execution=3", "--profile_steps=6,10"
    assert runs.train(tmp_path / "three", *FLAGS, "--train_steps=12", *more) == 0
    assert waited_at == {1: True, 4: False, 5: True, 8: False, 10: True, 12: True}
    one, three = (runs.untimed_metrics(tmp_path / name) for name in ("one", "three"))
    assert three == [pytest.approx(record) for record in one]  # Losses add up in another order.
    (trace,) = tmp_path.glob("three/logs/plugins/profile/*/*.xplane.pb")
    assert b"ResourceApplyAdam" in trace.read_bytes()


def test_a_time_budget_waits_no_more_once_it_has_logged(tmp_path, waited_at, clock):
    clock.step = 5
    assert runs.train(tmp_path, *FLAGS, "--train_minutes=1") == 0
    assert waited_at == {step: step in (1, 2, 4, 5, 10, 13) for step in range(1, 14)}
    rates = [record["learning_rate"] for record in runs.metrics(tmp_path)]
    assert rates == pytest.approx([0.01, 0.01 * 2 * 4 / 12, 0.01 * 2 / 12], rel=1e-4)


def test_fit_waits_for_each_batch_only_if_somebody_reads_its_logs(waits):
    model, counts, losses = small_model(), [], []
    model.compile("sgd")
    count = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *_, **__: counts.append(len(waits))
    )
    history = model.fit(*padded_batch(8), batch_size=1, callbacks=[count], verbose=0).history
    assert len(counts) == 8 and counts[1] == counts[-1] and history["loss"][0] > 0

    read = keras.callbacks.LambdaCallback(
        on_batch_end=lambda batch, logs: losses.append(logs["loss"])
    )
    model.fit(*padded_batch(8), batch_size=1, callbacks=[read], verbose=0)
    assert len(set(losses)) == 8
