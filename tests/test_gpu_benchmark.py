"""`make bench-gpu` and `make bench-accelerators`, at a size that a CPU can run."""

import gzip
import sys

import pytest
from commands import ROOT, run

PEERS = ROOT / ".venv-peers" / "bin" / "python"


@pytest.mark.release
@pytest.mark.skipif(not PEERS.exists(), reason="make install-peers has not been run")
def test_every_check_passes_and_every_contestant_has_a_row():
    script = ROOT / "benchmarks" / "gpu.py"
    table = run([sys.executable, script, "--tiny", f"--jax_python={PEERS}"]).stdout
    rows = [line.strip("|").split("|") for line in table.splitlines() if line.startswith("| ")]
    results = {name.strip(): result.strip() for name, result, *_ in rows[1:]}
    assert sum(result.startswith("passed") for result in results.values()) == 3
    for name in ("tools/train.py", "plain JAX", "compiled PyTorch"):
        rate, unit = results[f"Training at 512 tokens: {name}"].split()
        assert int(rate.replace(",", "")) > 0 and unit == "tokens/s"
    for size in (1, 64):
        for name in ("ours, compiled", "ours, not compiled", "CTranslate2", "transformers"):
            assert results[f"Translating {size} at once, on the CPU: {name}"].endswith(" tokens/s")


@pytest.mark.release
def test_the_step_and_the_search_are_exported_as_programs(tmp_path):
    script = ROOT / "benchmarks" / "accelerators" / "export.py"
    shape = ["--num_encoder_layers=1", "--num_decoder_layers=1", "--rows=2", "--width=8"]
    run([sys.executable, script, tmp_path, "--flagfile=demo.flags", *shape])
    for name in ("whole", "gradients", "update", "search-1", "search-64"):
        assert b"stablehlo." in gzip.decompress((tmp_path / f"{name}.mlir.gz").read_bytes())
