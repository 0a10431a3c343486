"""`make bench-gpu`, at a size that a CPU can run."""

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
