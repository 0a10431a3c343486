"""What training waits for, and what a run says about its time."""

import errno
import os
import signal
import threading

import numpy as np
import pytest
import runs

from tf_transformer.evaluation import scores
from tf_transformer.model import storage
from tf_transformer.training import reporting
from tf_transformer.training.checkpoints import Checkpoints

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


def test_slow_validation_runs_less_often_and_changes_neither_training_nor_the_mean(
    tmp_path, clock, monkeypatch, capsys
):
    flags = "--train_steps=24", "--checkpoint_steps=1", "--average_checkpoints=3"
    runs.script_validation(monkeypatch, range(99))
    assert runs.train(tmp_path / "quick", *flags) == 0
    assert "less often" not in capsys.readouterr().err
    clock.validation = 4
    assert runs.train(tmp_path / "slow", *flags) == 0
    assert capsys.readouterr().err.count("Validation takes 4.0 s") == 1

    validated = [record["step"] for record in runs.metrics(tmp_path / "slow") if "bleu" in record]
    assert validated[0] == 1 and validated[-1] == 24 and 3 <= len(validated) <= 5
    quick, slow = (runs.result(tmp_path / name) for name in ("quick", "slow"))
    assert slow["time"]["validation"] <= slow["time"]["wall_seconds"] / 10
    assert slow["validation"]["steps"] == quick["validation"]["steps"] == [22, 23, 24]
    quick, slow = (tmp_path / name / "model/model.weights.h5" for name in ("quick", "slow"))
    assert quick.read_bytes() == slow.read_bytes()


def test_early_stopping_gets_every_score_however_slow_it_is(tmp_path, clock, monkeypatch, capsys):
    clock.validation = 1000
    runs.script_validation(monkeypatch, [1.0, 5.0, 3.0, 4.0, 0.0])
    assert runs.train(tmp_path, "--train_steps=100", "--early_stopping=2") == 0
    assert [record["step"] for record in runs.metrics(tmp_path) if "bleu" in record] == [2, 4, 6, 8]
    assert "--early_stopping needs every score" in capsys.readouterr().err
