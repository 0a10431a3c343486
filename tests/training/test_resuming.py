"""Whatever stops a run, the same command goes on as if nothing had happened."""

import errno
import json
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest
import runs
import tensorflow as tf
from commands import ROOT, environment, tool
from runs import assert_same, before_step

from tf_transformer import Corpus, Vocabulary
from tf_transformer.cli import main
from tf_transformer.model.loss import SmoothedCrossEntropy
from tf_transformer.stored.model_directory import Description

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("exports")]


def test_a_run_writes_its_metrics_and_keeps_its_last_checkpoints(unbroken):
    assert b"tokens_per_second" in b"".join(runs.tree(unbroken / "logs").values())
    records = runs.metrics(unbroken)
    assert [record["step"] for record in records] == [1, 2, 3, 4, 5, 6]
    assert [record["step"] for record in records if "bleu" in record] == [2, 4, 6]
    rates = [0.01 * min(step / 2, (2 / step) ** 0.5) for step in range(1, 7)]
    assert [record["learning_rate"] for record in records] == pytest.approx(rates)
    assert records[-1]["loss"] < records[0]["loss"] and records[-1]["tokens_per_second"] > 0
    assert 1e3 < 1e12 * records[-1]["tflops"] / records[-1]["tokens_per_second"] < 1e5
    assert (records[0]["replicas"], records[0]["micro_batches"]) == (1, 1)
    assert sorted(path.name[-5] for path in unbroken.glob("checkpoints/*.npz")) == ["4", "6"]


def test_signals_and_a_full_disk_and_a_trial_change_nothing(
    unbroken, tmp_path, monkeypatch, capsys, exports
):
    with monkeypatch.context() as patch:
        before_step(patch, 1, lambda _: os.kill(os.getpid(), signal.SIGINT))
        assert runs.train(tmp_path) == 130
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        before_step(patch, 3, lambda _: os.kill(os.getpid(), signal.SIGTERM))
        runs.train(tmp_path)
    assert "Resuming from step 1." in capsys.readouterr().err

    def fill_the_disk(file, **arrays):
        file.write(b"half a checkpoint")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fill_the_disk)
        assert runs.train(tmp_path) == 1
    assert (
        "No space left on device. Make room; the same command then goes on from step 3"
        in capsys.readouterr().err
    )

    assert runs.train(tmp_path, "--trial") == 0
    assert "Trial: the largest batch" in capsys.readouterr().err
    assert len(exports) == 2 and not exports[0].exists()
    assert_same(tmp_path, unbroken)


def test_a_second_process_is_refused_and_a_killed_run_resumes(unbroken, tmp_path, capsys):
    command = tool("train", *runs.SMALL, f"--model_dir={tmp_path}")
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE) as process:
        try:
            runs.wait_for((tmp_path / "checkpoints/step-00000002.npz").exists, process)
            process.send_signal(signal.SIGSTOP)
            assert runs.train(tmp_path) == 1
            assert "Another process is training" in capsys.readouterr().err
        finally:
            process.kill()
    (tmp_path / "checkpoints/.partial-0-step-00000004.npz").write_bytes(b"torn")
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 3, "lo')
    assert runs.train(tmp_path) == 0
    assert "Resuming from step" in capsys.readouterr().err
    assert_same(tmp_path, unbroken)


def test_a_run_with_lanes_and_subword_dropout_resumes_after_sigusr1(tmp_path, monkeypatch):
    flags = "--cpu_lanes=2", "--subword_dropout=0.2", "--train_steps=4", "--test_data=demo:test"
    assert runs.train(tmp_path / "whole", *flags) == 0
    with monkeypatch.context() as patch:
        before_step(patch, 3, lambda _: os.kill(os.getpid(), signal.SIGUSR1))
        with pytest.raises(SystemExit, match="143"):
            runs.train(tmp_path / "broken", *flags)
    assert runs.checkpoint(tmp_path / "broken", 3)["optimizer/iteration"] == 3
    assert runs.train(tmp_path / "broken", *flags) == 0
    whole, broken = (runs.checkpoint(tmp_path / name, 4) for name in ("whole", "broken"))
    for name in whole:
        np.testing.assert_allclose(broken[name], whole[name], atol=1e-4, err_msg=name)

    result = runs.result(tmp_path / "whole")
    assert result["test"]["sentences"] > 0 and result["export"]["version"] == "1"


def test_a_damaged_newest_checkpoint_is_set_aside(unbroken, copy, capsys):
    newest = copy / "checkpoints/step-00000006.npz"
    content = bytearray(newest.read_bytes())
    content[2000] ^= 1  # Within the first weight, where only the checksum can tell.
    newest.write_bytes(content)
    assert runs.train(copy) == 0
    assert "step 6 is damaged" in capsys.readouterr().err
    assert newest.with_suffix(".damaged").read_bytes() == content
    assert_same(copy, unbroken)


def test_a_run_without_a_whole_checkpoint_is_refused_and_keeps_its_log(unbroken, copy, capsys):
    for path in copy.glob("checkpoints/step-*"):
        path.write_bytes(path.read_bytes()[:100])
    for _ in range(2):
        assert runs.train(copy) == 1
        assert f"--init_from={copy}" in capsys.readouterr().err.partition("Every checkpoint")[2]
    assert runs.metrics(copy) == runs.metrics(unbroken)


def test_a_copied_runs_flagfile_resumes_the_copy(unbroken, copy):
    before = runs.tree(unbroken)
    assert main(["train", f"--flagfile={copy}/train.flags", "--train_steps=7"]) == 0
    assert runs.metrics(copy)[-1]["step"] == 7 and runs.tree(unbroken) == before


def test_a_finished_run_replaces_a_damaged_export(copy, exports, capsys):
    (copy / "saved_model/1/saved_model.pb").write_bytes(b"a gr")
    assert runs.train(copy) == 0
    out, err = capsys.readouterr()
    assert "saved_model.pb is damaged" in err and f"SavedModel: {copy}/saved_model/2" in out


def test_a_finished_run_stays_as_it_is_until_it_gets_more_steps(unbroken, copy, exports, capsys):
    assert runs.train(copy) == 0
    assert "This run is finished, at step 6. Raise --train_steps" in capsys.readouterr().err
    assert_same(copy, unbroken)
    assert not exports
    shutil.rmtree(copy / "saved_model")
    assert runs.train(copy, "--source_lang=en", "--target_lang=de", "--extra_length=1") == 0
    stored = Description.read(copy / "model")
    assert (stored.languages, stored.decoding.extra_length, len(exports)) == (("en", "de"), 1, 1)
    assert runs.train(copy, "--train_steps=8", "--dropout=0") == 0
    assert runs.untimed_metrics(copy)[:6] == runs.untimed_metrics(unbroken)
    assert runs.metrics(copy)[-1]["step"] == 8 and len(exports) == 2


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--d_ff=32", "d_ff was 16 and is now 32"),
        ("--vocab_size=399", "vocab_size was 400 and is now 399"),
        ("--data=demo:test", "corpus was"),
        ("--eval_data=demo:test", "validation_set was"),
        ("--seed=2", "seed was 1 and is now 2"),
        ("--optimizer=muon", "optimizer was adam and is now muon"),
        ("--vocabulary={}", "vocabulary was"),
    ],
)
def test_a_changed_run_is_refused_and_untouched(copy, flag, words, capsys):
    other = copy.parent / "other.model"
    Vocabulary.train([(f"{n} x{n}", f"y{n}") for n in range(999)], 400).save(other)
    before = runs.tree(copy)
    assert runs.train(copy, flag.format(other)) == 1
    shown = capsys.readouterr().err
    assert words in shown and f"--init_from={copy}" in shown
    assert runs.tree(copy) == before


def test_a_released_run_keeps_its_device_tokens_its_seconds_and_its_mean(tmp_path, capsys):
    """It was made with --device_tokens=400, and its recipe now says auto."""
    run = shutil.copytree(ROOT / "tests/stored/run-2", tmp_path / "run")
    stored = runs.metrics(run)[-1]
    flags = f"--flagfile={run}/train.flags", "--device_tokens=auto", "--train_steps=3"
    assert main(["train", *flags]) == 0
    *_, again, further = runs.metrics(run)
    assert again["validation_loss"] == pytest.approx(stored["validation_loss"], abs=1e-4)
    assert further["step"] == 3 and further["micro_batches"] == stored["micro_batches"] > 1
    assert again["wall_seconds"] > again["seconds"] == stored["seconds"]
    assert runs.result(run)["time"]["steps"] == stored["seconds"]
    assert "The mean of the last 2 checkpoints" in capsys.readouterr().err


def test_only_an_older_run_goes_on_when_a_corrected_reader_gives_other_pairs(copy, capsys):
    pairs = list(Corpus.load("demo:validation"))[:-1]
    data = {"tsv": copy.parent / "pairs.tsv", "json": copy.parent / "pairs.json"}
    data["tsv"].write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
    data["json"].write_text(json.dumps([{"source": one, "target": other} for one, other in pairs]))

    def resume(form):
        flags = f"--flagfile={copy}/train.flags", f"--data={data[form]}", "--train_steps=7"
        return main(["train", *flags])

    assert resume("json") == 1
    record, vocabulary = copy / "checkpoints/run.json", copy / "checkpoints/vocabulary.model"
    stored, before = json.loads(record.read_text()), vocabulary.read_bytes()
    del stored["readers"]
    record.write_text(json.dumps(stored))
    assert resume("tsv") == 1
    assert capsys.readouterr().err.count("corpus was") == 2
    assert resume("json") == 0
    assert "read its files differently" in capsys.readouterr().err
    assert runs.metrics(copy)[-1]["step"] == 7 and vocabulary.read_bytes() == before
    assert "readers" in json.loads(record.read_text())


def test_a_model_without_checkpoints_is_not_overwritten(copy, capsys):
    shutil.rmtree(copy / "checkpoints")
    before = runs.tree(copy / "model")
    assert runs.train(copy) == 1
    assert "--init_from" in capsys.readouterr().err
    assert runs.tree(copy / "model") == before


def test_a_loss_that_is_not_finite_stops_the_run_before_it_is_saved(copy, monkeypatch, capsys):
    def poison(supervisor):
        table = supervisor.model.embedding.embeddings
        table.assign(table * np.nan)

    before = runs.tree(copy / "checkpoints")
    before_step(monkeypatch, 8, poison)
    assert runs.train(copy, "--train_steps=10", "--log_steps=10", "--checkpoint_steps=10") == 1
    assert "not finite at step 10. The checkpoint of step 6 is kept" in capsys.readouterr().err
    assert runs.tree(copy / "checkpoints") == before


def test_an_overflow_costs_its_update_and_only_many_end_the_run(
    tmp_path, monkeypatch, own_model, capsys
):
    loss, extra = SmoothedCrossEntropy.call, tf.Variable(0.0)
    monkeypatch.setattr(SmoothedCrossEntropy, "call", lambda *given: loss(*given) + extra)
    before_step(monkeypatch, 3, lambda _: extra.assign(np.inf))
    before_step(monkeypatch, 4, lambda _: extra.assign(0))
    before_step(monkeypatch, 7, lambda _: extra.assign(np.inf))
    flags = "--precision=float16", "--train_steps=99", "--checkpoint_steps=18"
    assert runs.train(tmp_path, *flags) == 1
    records = runs.metrics(tmp_path)
    assert [record["skipped_updates"] for record in records[:7]] == [0, 0, 1, 1, 1, 1, 2]
    assert records[2]["loss"] is None and records[5]["loss"] < records[0]["loss"]
    assert runs.checkpoint(tmp_path, 18)["optimizer/iteration"] == 5
    shown = capsys.readouterr().err
    assert "Float16 keeps overflowing at step 21" in shown and "1 skipped" in shown
