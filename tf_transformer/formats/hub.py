"""A `transformers` model's files, in a folder or on the Hugging Face Hub. None is run as code."""

import re
from pathlib import Path

import numpy as np

from tf_transformer.errors import UserError

LFS = " If it was cloned with git, run 'git lfs pull'."


class Folder:
    """Fetches each file when it is first asked for, so a refused model's weights never are."""

    def __init__(self, name: str) -> None:
        self._name, self._path = name, Path(name).expanduser()
        self._is_local = self._path.is_dir()
        could_be_remote = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not self._path.exists()
        if not self._is_local and not could_be_remote:
            raise UserError(
                f"{name} is neither a folder nor a name like Helsinki-NLP/opus-mt-en-de."
            )

    def __str__(self) -> str:
        return self._name

    def find(self, name: str) -> Path | None:
        if self._is_local:
            return self._path / name if (self._path / name).is_file() else None
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            return Path(hf_hub_download(self._name, name))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # Its HTTP library has errors of its own.
            if not isinstance(try_to_load_from_cache(self._name, name), str | None):
                return None  # Offline, but the cache remembers that there is no such file.
            reason = str(error.__cause__ or error).strip().partition("\n")[0]
            raise UserError(
                f"{self._name} is not a folder, and its {name} could not be fetched from the "
                f"Hugging Face Hub ({reason}). Check the name, or download the model and give "
                "its folder."
            ) from None

    def file(self, name: str) -> Path:
        if (path := self.find(name)) is None:
            raise UserError(f"{self._name} has no {name}.")
        return path

    def weights(self) -> dict[str, np.ndarray]:
        if path := self.find("model.safetensors"):
            return _read_safetensors(path)
        if path := self.find("pytorch_model.bin"):
            return _read_pickle(path)
        raise UserError(
            f"{self._name} has neither model.safetensors nor pytorch_model.bin. Weights in several "
            "files, or for TensorFlow, Flax or ONNX, are not supported."
        )


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(path)
    except (SafetensorError, TypeError) as error:
        raise UserError(f"{path} cannot be read: {error}.{LFS}") from None


def _read_pickle(path: Path) -> dict[str, np.ndarray]:
    try:
        import torch
    except ImportError:
        torch = None
    # Before 2.10, a crafted file could run code even under `weights_only` (CVE-2026-24747).
    if torch is None or tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < (2, 10):
        raise UserError(
            f"The weights are only in {path.name}, which takes PyTorch 2.10 or newer to read "
            "safely: pip install 'tf-transformer[pytorch]'"
        )
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
        return {name: tensor.float().numpy() for name, tensor in tensors.items()}
    except Exception:
        raise UserError(f"{path} is damaged, or holds more than weights.{LFS}") from None
