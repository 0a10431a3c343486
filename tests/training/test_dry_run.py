import json
import socket

import numpy as np
import pytest
import runs
from small_models import small_model

from tf_transformer.cli import main
from tf_transformer.training import costs


def test_the_papers_run_is_planned_without_a_download_or_a_trace(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("TF_TRANSFORMER_CACHE", "TF_TRANSFORMER_DATA", "TFDS_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "nothing"))
    monkeypatch.setattr(costs, "device_bytes", lambda strategy: 64e9)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("It went online."))
    cluster = {"worker": [f"host{n}:1" for n in range(8)]}
    described = {"cluster": cluster, "task": {"type": "worker", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(described))
    assert (
        main(["train", "--flagfile=base.flags", "--precision=bfloat16", "--dry_run", "--json"]) == 0
    )
    plan = json.loads(capsys.readouterr().out)
    assert (plan["parameters"], plan["replicas"]) == (63_082_496, 8)
    assert (plan["tokens_per_device"], plan["micro_batches"]) == (3125, 1)
    assert plan["flops_per_update"] == pytest.approx(6 * 63e6 * 25_000, rel=0.03)
    assert 1.5e9 < plan["device_memory_bytes"] < 2.5e9
    assert (
        plan["disk_bytes"] > plan["download_bytes"] + 7 * 12 * 63e6
        and plan["download_bytes"] > 1.7e9
    )

    monkeypatch.delenv("TF_CONFIG")
    assert main(["train", "--flagfile=big.flags", "--device_tokens=4096", "--dry_run"]) == 0
    shown = capsys.readouterr().out
    assert "214,245,376" in shown and "Micro-batches:   7" in shown
    assert not list(tmp_path.iterdir())


def test_arithmetic_is_counted_as_by_hand():
    source, target, d, d_ff = 5, 3, 16, 24
    encoder = source * (4 * d * d + 2 * d * d_ff) + 2 * source * source * d
    decoder = target * (6 * d * d + 2 * d * d_ff) + source * 2 * d * d
    decoder += 2 * target * (source + target) * d
    expected = 6 * (encoder + 2 * decoder + target * d * 23) / target
    model = small_model(num_decoder_layers=2)
    assert costs.flops_per_target_token(model, np.array([[source, target]] * 2)) == expected


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--json", "goes with --dry_run"),
        *(
            (f"--profile_steps={steps}", "such as 20,25")
            for steps in ("5", "7,3", "0,2", "a,b", "")
        ),
    ],
)
def test_flags_that_cannot_be_meant_are_refused(tmp_path, capsys, flag, words):
    assert runs.train(tmp_path, flag) == 1
    assert words in capsys.readouterr().err
