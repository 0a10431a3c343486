"""The directory that `export.py` writes for the scripts that have only JAX.

`task.json` has the model's shape and the state's description, `NAME.mlir.gz` are programs in
StableHLO, and `batches.npz` has real batches. Weights follow from a seed, so that it stays small.
"""

import gzip
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

SEARCHED_SENTENCES = (1, 64)  # There is a program `search-N` for each.


def read_task(directory: Path) -> dict[str, Any]:
    return json.loads((directory / "task.json").read_text())


def read_program(directory: Path, name: str) -> str:
    return gzip.decompress((directory / f"{name}.mlir.gz").read_bytes()).decode()


def write_program(directory: Path, name: str, text: str) -> None:
    (directory / f"{name}.mlir.gz").write_bytes(gzip.compress(text.encode(), 3))


def describe(value: np.ndarray) -> dict[str, Any]:
    """A variable by its mean and spread, or a short one by its values."""
    is_short = value.size <= 8
    return {
        "shape": value.shape,
        "dtype": value.dtype.name,
        "mean": value.tolist() if is_short else float(value.mean()),
        "spread": 0.0 if is_short else float(value.std()),
    }


def first_state(described: Sequence[dict[str, Any]]) -> list[np.ndarray]:
    generator = np.random.default_rng(0)

    def draw(shape: Sequence[int], dtype: str, mean: Any, spread: float) -> np.ndarray:
        noise = spread * generator.standard_normal(shape, np.float32) if spread else np.zeros(shape)
        return np.asarray(noise + mean, dtype)

    return [draw(**one) for one in described]
