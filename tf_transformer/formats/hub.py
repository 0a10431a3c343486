"""A `transformers` model's files, in a folder or on the Hugging Face Hub. None is run as code."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_transformer.errors import UserError

LFS = " If it was cloned with git, run 'git lfs pull'."
_TIMEOUT = 10  # Seconds for the Hub to say whether it has a model.

Tensors = dict[str, Callable[[], np.ndarray]]


def could_be_id(name: str) -> bool:
    """Whether `name` has the form `owner/model`, and is no path that exists."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII)) and not Path(name).exists()


class Folder:
    """Fetches each file when it is first asked for, so a refused model's weights never are."""

    def __init__(self, name: str) -> None:
        self._name, self._path = name, Path(name).expanduser()
        self._is_local = self._path.is_dir()
        if self._is_local:
            return
        if not could_be_id(name):
            raise UserError(f"{name} is neither a folder nor a name like google-t5/t5-small.")
        self._check_is_on_hub()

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
            raise UserError(
                f"The {name} of {self._name} could not be fetched from the Hugging Face Hub "
                f"({_reason(error)}). Try again, or download the model and give its folder."
            ) from None

    def file(self, name: str) -> Path:
        if (path := self.find(name)) is None:
            raise UserError(f"{self._name} has no {name}.")
        return path

    def json(self, name: str, optional: bool = False) -> dict[str, Any]:
        if optional and not self.find(name):
            return {}
        text = self.file(name).read_bytes()
        try:
            content = json.loads(text)
        except ValueError as error:
            raise UserError(f"The {name} of {self} is not JSON: {error}.{LFS}") from None
        if not isinstance(content, dict):
            raise UserError(f"The {name} of {self} is not a JSON object.")
        return content

    def card(self) -> bytes:
        """Its README.md. A model on the Hub that gives none is credited by its address."""
        with contextlib.suppress(UserError):
            if path := self.find("README.md"):
                return path.read_bytes()
        credit = (
            f"Imported from https://huggingface.co/{self}, which has its authors and licence.\n"
        )
        return b"" if self._is_local else credit.encode()

    def weights(self) -> "Weights":
        readers = {"model.safetensors": _list_safetensors, "pytorch_model.bin": _list_pickles}
        for name, list_tensors in readers.items():
            if paths := self._weight_files(name):
                return Weights(self._name, list_tensors(paths))
        raise UserError(
            f"{self._name} has neither model.safetensors nor pytorch_model.bin, whole or in parts. "
            "Weights for TensorFlow, Flax or ONNX are not supported."
        )

    def _weight_files(self, name: str) -> list[Path]:
        """The file called `name`, or the parts that its index lists."""
        if path := self.find(name):
            return [path]
        index = f"{name}.index.json"
        if not self.find(index):
            return []
        parts = self.json(index).get("weight_map")
        if not isinstance(parts, dict) or not all(
            isinstance(part, str) and Path(part).name == part for part in parts.values()
        ):
            raise UserError(f"The {index} of {self} has no weight_map of files in its folder.")
        return [self.file(part) for part in sorted(set(parts.values()))]

    def _check_is_on_hub(self) -> None:
        """Asks once. A download would try for half a minute, and the name may be a typing error."""
        import huggingface_hub as hub

        try:
            if hub.try_to_load_from_cache(self._name, "config.json") is None:
                url = hub.hf_hub_url(self._name, "config.json")
                hub.get_hf_file_metadata(url, timeout=_TIMEOUT)
        except Exception as error:
            raise UserError(
                f"{self._name} is not a directory in {Path.cwd()}; check the path. If it is meant "
                f"as a model on the Hugging Face Hub: {_reason(error)}."
            ) from None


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


def _reason(error: Exception) -> str:
    from huggingface_hub import errors

    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "it has not been downloaded yet, and HF_HUB_OFFLINE is set"
    if isinstance(error, errors.GatedRepoError) or status == 403:
        return "access to it is refused"
    if status in (401, 404):
        return "there is no public model of that name"
    detail = str(error.__cause__ or error).strip().partition("\n")[0]
    return f"the Hub cannot be reached: {detail}"


def _list_safetensors(paths: Sequence[Path]) -> Tensors:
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


def _list_pickles(paths: Sequence[Path]) -> Tensors:
    try:
        import torch
    except ImportError:
        torch = None
    # Before 2.10, a crafted file could run code even under `weights_only` (CVE-2026-24747).
    if torch is None or tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < (2, 10):
        raise UserError(
            f"The weights are only in {paths[0].name}, which takes PyTorch 2.10 or newer to read "
            "safely: pip install '.[pytorch]'"
        )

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
