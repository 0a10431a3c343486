"""What training waits for, and what a run says about its time."""

import errno
import os
import random
import shutil
import signal
import threading

import numpy as np
import pytest
import runs

from tf_transformer.config import TrainingConfig
from tf_transformer.evaluation import scores
from tf_transformer.evaluation.curves import plot_curves
from tf_transformer.model import storage
from tf_transformer.training import reporting, schedule
from tf_transformer.training.checkpoints import Checkpoints, RunState

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("exports")]


def hold_writes(monkeypatch, failure=None):
    """Checkpoints are only written, or only fail, once the event that this returns is set."""
    released, save = threading.Event(), np.savez

    def held(file, **arrays):
        assert released.wait(120), "Training waited for the write."
        if failure:
            raise failure
        save(file, **arrays)

    monkeypatch.setattr(np, "savez", held)
    return released


def test_steps_go_on_while_a_checkpoint_is_written_and_do_not_change_it(
    unbroken, tmp_path, monkeypatch
):
    released = hold_writes(monkeypatch)
    runs.before_step(monkeypatch, 6, lambda _: released.set())
    assert runs.train(tmp_path, "--checkpoint_steps=4") == 0
    ours, theirs = runs.checkpoint(tmp_path, 4), runs.checkpoint(unbroken, 4)
    assert all((ours[name] == theirs[name]).all() for name in theirs)
    assert [record["step"] for record in runs.metrics(tmp_path)] == [1, 2, 3, 4, 5, 6]


def test_scoring_saving_and_plotting_leave_the_training_thread(tmp_path, monkeypatch):
    first_thread = {}
    for owner, name in ((scores, "bleu"), (storage, "save_model"), (reporting, "plot_curves")):

        def noting(*arguments, name=name, function=getattr(owner, name), **options):  # noqa: B008
            first_thread.setdefault(name, threading.current_thread())
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, noting)
    assert runs.train(tmp_path, "--train_steps=2") == 0
    assert len(first_thread) == 3 and threading.current_thread() not in first_thread.values()


def test_a_signal_waits_for_the_write_before_it_and_for_its_own(tmp_path, monkeypatch):
    released = hold_writes(monkeypatch)

    def stop(supervisor):
        os.kill(os.getpid(), signal.SIGINT)
        threading.Timer(0.3, released.set).start()

    runs.before_step(monkeypatch, 3, stop)
    assert runs.train(tmp_path) == 130
    assert Checkpoints(tmp_path / "checkpoints").steps() == [2, 3]


def test_a_failed_write_stops_the_next_step_and_nothing_after_it_is_written(
    tmp_path, monkeypatch, capsys
):
    released = hold_writes(monkeypatch, OSError(errno.ENOSPC, "No space left on device"))

    def fail_now(supervisor):
        released.set()
        supervisor.chief._writing.result()

    runs.before_step(monkeypatch, 6, fail_now)
    runs.before_step(monkeypatch, 7, lambda _: pytest.fail("The run went on."))
    assert runs.train(tmp_path, "--checkpoint_steps=4", "--train_steps=8") == 1
    assert "checkpoint of step 4 could not be written" in capsys.readouterr().err
    assert runs.metrics(tmp_path)[-1]["step"] == 3 and not (tmp_path / "model").exists()


def test_the_wall_clock_counts_everything_and_across_resumes(tmp_path, clock, capsys):
    clock.step, clock.validation = 100, 3
    assert runs.train(tmp_path, "--train_steps=4") == 0
    records = runs.metrics(tmp_path)
    assert [record["seconds"] for record in records] == [0, 100, 200, 300]
    assert [record["wall_seconds"] for record in records] == [100, 203, 303, 406]
    assert runs.result(tmp_path)["time"] == {
        **dict.fromkeys(["preparing", "checkpoints", "test", "export", "other"], 0),
        **{"wall_seconds": 409, "compiling": 100, "steps": 300, "validation": 9},
    }
    out, err = capsys.readouterr()
    assert "Time: 409.0 s" in out and "steps 300.0 s 73%" in " ".join(out.split())
    assert "0:01:43 left" in err  # At step 2, as long again as 100 s of steps and 3 of validation.

    assert runs.train(tmp_path, "--train_steps=6") == 0
    assert [record["wall_seconds"] for record in runs.metrics(tmp_path)[3:]] == [406, 506, 609]


def test_pauses_change_neither_what_is_validated_nor_what_is_kept(
    tmp_path, clock, monkeypatch, capsys
):
    """A validation searches more than a tenth of what is trained between two checkpoints."""
    flags = "--train_steps=12", "--checkpoint_steps=1", "--eval_data=demo:test", "--beam_size=2"
    monkeypatch.setattr(schedule, "_FREE_TOKENS", 0, raising=False)
    monkeypatch.setattr(schedule, "_VALIDATION_SHARE", 2, raising=False)
    clock.step = 1000
    assert runs.train(tmp_path / "calm", *flags) == 0
    calm = capsys.readouterr().err

    def pause(_):
        clock.step, clock.validation = lots.choice([1, 2, 500]), lots.choice([0, 300, 9000])

    lots = random.Random(1)
    for step in range(1, 13):
        runs.before_step(monkeypatch, step, pause)
    runs.before_step(monkeypatch, 7, lambda _: os.kill(os.getpid(), signal.SIGINT))
    assert runs.train(tmp_path / "paused", *flags) == 130
    assert runs.train(tmp_path / "paused", *flags) == 0
    assert runs.untimed_metrics(tmp_path / "paused") == runs.untimed_metrics(tmp_path / "calm")
    for name in ("model/model.weights.h5", "model/config.json"):
        assert (tmp_path / "paused" / name).read_bytes() == (tmp_path / "calm" / name).read_bytes()
    validated = [record["step"] for record in runs.metrics(tmp_path / "calm") if "bleu" in record]
    assert validated[0] == 1 and validated[-1] == 12 and 3 <= len(validated) <= 7
    assert calm.count("checkpoints is validated") == 1


@pytest.mark.parametrize(
    ("settings", "searched", "is_fine_tune", "validated"),
    [
        ({}, 3000 * 28 * 4, False, list(range(1500, 9001, 1500))),  # The paper's run.
        ({"batch_tokens": 1000}, 400_000, False, [1500, 4500, 9000]),
        ({"batch_tokens": 1000}, 400_000, True, [0, 4500, 9000]),
        ({"batch_tokens": 1}, 40_000, False, [1500, 3000, 9000]),
        ({"batch_tokens": 1, "early_stopping": 2}, 10**9, True, list(range(0, 9001, 1500))),
    ],
)
def test_validation_keeps_to_a_tenth_of_the_work(settings, searched, is_fine_tune, validated):
    config = TrainingConfig(train_steps=9000, **settings)
    assert validated == [
        step
        for step in range(0 if is_fine_tune else 1500, 9001, 1500)
        if schedule.validates(config, RunState(step), searched, is_fine_tune)
    ]


def test_a_failed_plot_or_tensorboard_write_only_warns(copy, unbroken, monkeypatch, capsys):
    monkeypatch.setattr(reporting, "plot_curves", plot_curves)
    for name in ("checkpoints/step-00000006.npz", "curves.png"):
        (copy / name).unlink()
    shutil.rmtree(copy / "logs")
    (copy / "logs").write_text("a file")
    (copy / "curves.png/a directory").mkdir(parents=True)
    assert runs.train(copy, "--profile_steps=5,5") == 0
    runs.assert_same(copy, unbroken)
    shown = capsys.readouterr().err
    assert shown.count("curves.png could not be written") == 1 and "logs could not be" in shown
