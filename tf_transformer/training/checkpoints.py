"""Checkpoints: all that a run needs to go on, in one NumPy archive that holds no pickle."""

import dataclasses
import json
import logging
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from tf_transformer import files
from tf_transformer.errors import UserError
from tf_transformer.training import older_runs

if TYPE_CHECKING:  # A plan names its checkpoints, and is made before TensorFlow is loaded.
    from tf_transformer.model import Transformer

logger = logging.getLogger(__name__)

_STATE = "state.json"
_DAMAGE = (zipfile.BadZipFile, EOFError, KeyError, ValueError, NotImplementedError, OSError)


@dataclasses.dataclass
class RunState:
    """How far a run has come. Its place in the data and its dropout masks follow from `step`."""

    step: int = 0
    seconds: float = 0.0  # Spent in steps.
    times: dict[str, float] = dataclasses.field(default_factory=dict)  # The stopwatch's.
    # The step and BLEU of each regular checkpoint. The BLEU is None if it was not validated.
    scores: list[tuple[int, float | None]] = dataclasses.field(default_factory=list)
    skipped_updates: int = 0  # For an overflow of float16.
    # Of the last step, for its line of metrics.
    validates: bool = False  # Whether it has a regular checkpoint, rather than one for a signal.
    learning_rate: float = 0.0
    tokens_per_second: float = 0.0
    micro_batches: int = 1
    # Sums since the last line of metrics.
    loss: float = 0.0
    tokens: float = 0.0
    timed_tokens: float = 0.0
    timed_seconds: float = 0.0


class Checkpoints:
    """The files `step-N.npz` in a directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def path(self, step: int) -> Path:
        return self.directory / f"step-{step:08d}.npz"

    def steps(self) -> list[int]:
        names = (re.fullmatch(r"step-(\d+)\.npz", path.name) for path in self.directory.glob("*"))
        return sorted(int(name[1]) for name in names if name)

    def save(self, values: Mapping[str, np.ndarray], state: RunState) -> None:
        record = np.frombuffer(json.dumps(dataclasses.asdict(state)).encode(), np.uint8)
        with files.atomic_file(self.path(state.step)) as partial, partial.open("wb") as file:
            np.savez(file, **values, **{_STATE: record})  # type: ignore[arg-type]

    def newest(self) -> bytes:
        """The newest checkpoint that is whole, or nothing if the run has not begun.

        Damaged ones are set aside.
        """
        for step in reversed(self.steps()):
            if self._is_whole(step):
                return self.path(step).read_bytes()
        if any(self.directory.glob("step-*")):
            run = self.directory.parent
            raise UserError(
                f"Every checkpoint in {self.directory} is damaged, so the run cannot be resumed. "
                "Restore one, or give another --model_dir"
                + (
                    f", with --init_from={run} to go on from its model."
                    if (run / "model").is_dir()
                    else "."
                )
            )
        return b""

    def keep_only(self, steps: Collection[int]) -> None:
        """Deletes all but `steps` and the two newest, one of which may turn out damaged."""
        for step in self.steps()[:-2]:
            if step not in steps:
                self.path(step).unlink()

    def whole(self, steps: Sequence[int]) -> list[int]:
        """Those of `steps` whose checkpoints are there and undamaged."""
        return [step for step in steps if self.path(step).exists() and self._is_whole(step)]

    def _is_whole(self, step: int) -> bool:
        path = self.path(step)
        with path.open("rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    if archive.testzip() is None and archive.getinfo(f"{_STATE}.npy"):
                        return True
            except _DAMAGE:
                pass
        aside = path.replace(path.with_suffix(".damaged"))
        logger.warning(f"The checkpoint of step {step} is damaged; it is now {aside}.")
        return False


def snapshot(model: "Transformer") -> dict[str, np.ndarray]:
    """The model's and its optimiser's variables by name, as arrays that later steps leave alone.

    From a GPU this makes one copy. On a CPU the arrays share the variables' memory, and TensorFlow
    gives each variable new memory when it next updates it.
    """
    return {
        name: np.asarray(memoryview(variable.value.read_value()))
        for name, variable in _variables(model)
    }


def restore(model: "Transformer", values: Mapping[str, np.ndarray]) -> None:
    for name, variable in _variables(model):
        if name in values:
            variable.assign(values[name])
        elif not name.startswith("loss_scale/"):  # A run may move on to float16.
            raise UserError(f"The checkpoint lacks {name}; it is not from this run.")


def load(model: "Transformer", file: IO[bytes]) -> RunState:
    with np.load(file) as archive:
        restore(model, archive)
        return RunState(**older_runs.completed_state(json.loads(archive[_STATE].tobytes())))


def _variables(model: "Transformer") -> Iterator[tuple[str, Any]]:
    for name, variable in model.named_weights().items():
        yield f"model/{name}", variable
    optimizer: Any = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    for variable in optimizer.variables:
        yield "optimizer/" + variable.name.removeprefix(f"{model.name}_"), variable
    if optimizer is not model.optimizer:
        for variable in (model.optimizer.dynamic_scale, model.optimizer.step_counter):
            yield f"loss_scale/{variable.name}", variable
