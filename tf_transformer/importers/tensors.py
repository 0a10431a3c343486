"""The weights of a `transformers` checkpoint, in safetensors files or in PyTorch's pickles."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_transformer.errors import UserError

LFS = " If it was cloned with git, run 'git lfs pull'."

Tensors = dict[str, Callable[[], np.ndarray]]


class Weights:
    """A checkpoint's tensors. Each is read when it is asked for, and none is kept."""

    def __init__(self, source: str, tensors: Tensors) -> None:
        self.source, self._tensors = source, tensors

    @property
    def names(self) -> list[str]:
        return sorted(self._tensors)

    def read(self, name: str) -> np.ndarray:
        if name not in self._tensors:
            raise UserError(f"The weights of {self.source} lack {name}.")
        return self._tensors[name]()

    def put(self, name: str, value: np.ndarray) -> None:
        self._tensors[name] = lambda: value

    def discard(self, names: Iterable[str]) -> None:
        for name in list(names):
            self._tensors.pop(name, None)

    def merge_copies(self, names: Sequence[str]) -> None:
        """Files hold any number of a tied matrix's copies. This keeps one, under the first name."""
        if present := [name for name in names if name in self._tensors]:
            if any(self.differ(present[0], name) for name in present[1:]):
                raise UserError(f"{self.source} cannot be imported: its embeddings are not tied.")
            kept = self._tensors[present[0]]
            self.discard(present)
            self._tensors[names[0]] = kept

    def differ(self, one: str, other: str) -> bool:
        """Whether there are both, and they are not equal."""
        both = one in self._tensors and other in self._tensors
        return both and not np.array_equal(self.read(one), self.read(other))


def from_safetensors(paths: Sequence[Path]) -> Tensors:
    import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
    from safetensors import SafetensorError, safe_open

    def use(path: Path, action: Callable[[Any], Any]) -> Any:
        # An open file is mapped into memory, and whatever has been read stays there.
        try:
            with safe_open(path, "numpy") as file:
                return action(file)
        except (SafetensorError, TypeError, AttributeError) as error:
            raise UserError(f"{path} cannot be read: {error}.{LFS}") from None

    def read(path: Path, name: str) -> np.ndarray:
        return use(path, lambda file: file.get_tensor(name))

    return {
        name: functools.partial(read, path, name)
        for path in paths
        for name in use(path, lambda file: file.keys())
    }


def require_pytorch(source: str) -> None:
    """Before 2.10, a crafted file could run code even under `weights_only` (CVE-2026-24747)."""
    try:
        from torch import __version__ as version
    except ImportError:
        version = "0"
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < (2, 10):
        raise UserError(
            f"The weights of {source} are only in pytorch_model.bin, which takes PyTorch 2.10 or "
            "newer to read safely: pip install '.[pytorch]'"
        )


def from_pickles(paths: Sequence[Path]) -> Tensors:
    """Call `require_pytorch` first."""
    import torch

    @functools.lru_cache(1)  # A pickle can only be read whole.
    def load(path: Path) -> dict[str, Any]:
        try:
            tensors = torch.load(path, map_location="cpu", weights_only=True)
            return {name: tensor.detach() for name, tensor in tensors.items()}
        except Exception:
            raise UserError(f"{path} is damaged, or holds more than weights.{LFS}") from None

    def read(path: Path, name: str) -> np.ndarray:
        return load(path)[name].float().numpy()

    return {name: functools.partial(read, path, name) for path in paths for name in load(path)}
