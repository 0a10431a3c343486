"""The JAX and PyTorch peers on our packed batches, which are on the device beforehand.

    python benchmarks/peers/packed.py jax|pytorch DIRECTORY

DIRECTORY has `task.json` and `batches.npz`. This trains for ever, and prints after each pass.
"""

import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Others share the device.

Batches = Sequence[Sequence[np.ndarray]]
Pass = Callable[[], list[float]]  # Trains on each batch once, and returns the losses.


def read_batches(directory: Path) -> tuple[Batches, int]:
    """The batches, and their target tokens without padding."""
    with np.load(directory / "batches.npz") as archive:
        batches = list(zip(*archive.values(), strict=True))
    return batches, sum(int(np.count_nonzero(batch[3])) for batch in batches)


def plain_jax(task: dict[str, Any], batches: Batches) -> Pass:
    sys.path.append(str(Path(__file__).parent.parent / "accelerators"))
    import jax
    import jax_transformer

    step, state = jax_transformer.make_step(task), jax_transformer.first_state(task)
    placed = jax.device_put(batches)

    def train() -> list[float]:
        nonlocal state
        losses = []
        for batch in placed:
            loss, state = step(batch, state)
            losses.append(loss)
        return list(map(float, losses))

    return train


def pytorch(task: dict[str, Any], batches: Batches) -> Pass:
    import torch
    from compiled_pytorch import DEVICE, Trainer

    trainer = Trainer(task)
    placed = [[torch.from_numpy(field).long().to(DEVICE) for field in batch] for batch in batches]
    return lambda: list(map(float, [trainer.step_on_packed(*batch) for batch in placed]))


def device_of(peer: str) -> str:
    """A peer that fell back on the CPU would be far too easy to beat."""
    if peer == "jax":
        return sys.modules["jax"].default_backend()
    return "gpu" if sys.modules["torch"].cuda.is_available() else "cpu"


def main() -> None:
    peer, directory = sys.argv[1], Path(sys.argv[2])
    task = json.loads((directory / "task.json").read_text())
    batches, tokens = read_batches(directory)
    train = {"jax": plain_jax, "pytorch": pytorch}[peer](task, batches)
    if device_of(peer) != task["device"]:
        sys.exit(f"{peer} runs on the {device_of(peer)}, and we on the {task['device']}.")
    while True:
        losses = train()
        if not np.isfinite(losses).all():
            sys.exit(f"{peer} has losses of {losses}.")
        print(json.dumps({"tokens": tokens, "loss": losses[-1]}), flush=True)


if __name__ == "__main__":
    main()
