import numpy as np
import pytest
import runs

import tf_transformer as tft
from tf_transformer.config import TrainingConfig
from tf_transformer.training import cluster, schedule

pytestmark = pytest.mark.usefixtures("exports")


@pytest.mark.slow
@pytest.mark.parametrize(("of_the_mean", "kept"), [(9.0, [4, 6]), (4.0, [2])])
def test_the_better_of_best_and_mean_is_kept_and_a_stalled_run_stops(
    tmp_path, monkeypatch, of_the_mean, kept
):
    runs.script_validation(monkeypatch, [5.0, 3.0, 4.0, of_the_mean])
    monkeypatch.setattr(
        "tf_transformer.training.checkpoints.Checkpoints.keep_only", lambda *_: None
    )
    assert runs.train(tmp_path, "--train_steps=100", "--early_stopping=2") == 0
    assert runs.metrics(tmp_path)[-1]["step"] == 6
    assert runs.result(tmp_path)["validation"]["steps"] == kept
    table = np.mean(
        [runs.checkpoint(tmp_path, step)["model/embedding/embeddings"] for step in kept], 0
    )
    np.testing.assert_allclose(
        tft.Translator.load(tmp_path).engine.model.get_weights()[0], table, atol=1e-7
    )


@pytest.mark.slow
def test_a_clock_ends_the_run_in_float16_and_counts_across_resumes(tmp_path, monkeypatch, clock):
    runs.script_validation(monkeypatch, range(99))
    assert runs.train(tmp_path, "--train_minutes=1", "--precision=float16") == 0
    records = runs.metrics(tmp_path)
    assert [record["seconds"] for record in records] == [0, 10, 20, 30, 40, 50, 60]
    shares = [1 / 2, 1, 1, 1, 1, 2 / 3, 1 / 3]
    assert [record["learning_rate"] for record in records] == pytest.approx(
        np.multiply(shares, 0.01)
    )
    assert "loss_scale/dynamic_scale" in runs.checkpoint(tmp_path, 7)
    assert runs.train(tmp_path, "--train_minutes=1.5") == 0
    assert "bleu" in runs.metrics(tmp_path)[6]
    assert (runs.metrics(tmp_path)[-1]["step"], runs.metrics(tmp_path)[-1]["seconds"]) == (11, 90)


@pytest.mark.parametrize("name", ["thesis.tex", "model/config.json", "checkpoints/step-1.pt"])
def test_a_directory_that_holds_something_else_is_refused(tmp_path, name, capsys):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert runs.train(tmp_path) == 1
    assert "something other than a run" in capsys.readouterr().err
    assert runs.tree(tmp_path) == {tmp_path / name: b"mine"}


def test_a_run_that_cannot_begin_leaves_nothing(tmp_path, capsys):
    assert runs.train(tmp_path / "run", "--vocab_size=30000") == 1
    assert "too small for a vocabulary of 30000" in capsys.readouterr().err
    (tmp_path / "a.en").write_text("one\ntwo\nthree\n")
    (tmp_path / "a.de").write_text("eins\nzwei\n")
    assert runs.train(tmp_path / "run", f"--data={tmp_path}/a.en,{tmp_path}/a.de") == 1
    assert "a.de" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_the_default_rate_is_the_papers():
    for step in (1, 4000, 90_000):
        rate = float(schedule.RunSchedule(TrainingConfig(), 512)(step - 1))
        assert rate == pytest.approx(512**-0.5 * min(step**-0.5, step * 4000**-1.5), rel=1e-6)


def test_a_linear_rate_follows_the_steps_or_the_last_pace():
    config = TrainingConfig(learning_rate=1.0, warmup_steps=2, decay="linear", train_steps=8)
    by_steps = schedule.RunSchedule(config, 512)
    assert [float(by_steps(done)) for done in range(8)] == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]
    by_clock = schedule.RunSchedule(config.replace(train_minutes=1), 512)
    by_clock.set_pace(100, 0.5, 0.125)
    assert [float(by_clock(done)) for done in range(100, 106)] == [1, 0.75, 0.5, 0.25, 0, 0]


@pytest.mark.parametrize(
    "described",
    ["", "{", '{"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 1}}'],
)
def test_a_wrong_tf_config_is_named(monkeypatch, described):
    monkeypatch.setenv("TF_CONFIG", described)
    with pytest.raises(tft.UserError, match="TF_CONFIG"):
        cluster.make_strategy(TrainingConfig(strategy="multi_worker"))


def test_a_tpu_is_set_up_in_order_by_its_name(monkeypatch):
    """With stand-ins: a real resolver would ask the cloud's metadata service."""
    calls = []

    def recorder(name):
        return lambda *given, **named: calls.append((name, *given, *named.values())) or name

    monkeypatch.setattr(
        cluster.tf.distribute.cluster_resolver, "TPUClusterResolver", recorder("resolver")
    )
    monkeypatch.setattr(cluster.tf.config, "experimental_connect_to_cluster", recorder("connect"))
    monkeypatch.setattr(
        cluster.tf.tpu.experimental, "initialize_tpu_system", recorder("initialise")
    )
    monkeypatch.setattr(cluster.tf.distribute, "TPUStrategy", recorder("strategy"))
    assert cluster.make_strategy(TrainingConfig(tpu="local")) == "strategy"
    assert calls == [
        ("resolver", "local"),
        *((name, "resolver") for name in ("connect", "initialise", "strategy")),
    ]
