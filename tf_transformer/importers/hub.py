"""A `transformers` model's files, in a folder or on the Hugging Face Hub. None is run as code."""

import contextlib
import json
import logging
import re
from pathlib import Path
from typing import Any

from tf_transformer.errors import UserError
from tf_transformer.importers import tensors
from tf_transformer.importers.tensors import LFS, Weights

logger = logging.getLogger(__name__)

_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w.+-]*(/\w[\w.+-]*)*)?", re.ASCII)
_TIMEOUT = 10  # Seconds for the Hub to say whether it has a model.
_SAFETENSORS, _PICKLE = "model.safetensors", "pytorch_model.bin"
# The Hub converts a pickle in a pull request with this author and title.
_CONVERSION = ("SFconvertbot", "Adding `safetensors` variant of this model")


def could_be_id(name: str) -> bool:
    """Whether `name` is `owner/model` or `owner/model@revision`, and is no path that exists."""
    return bool(_ID.fullmatch(name)) and not Path(name).exists()


def open_folder(name: str) -> "Folder":
    """The files of a local folder or of a Hub id."""
    if (path := Path(name).expanduser()).is_dir():
        return Folder(name, path)
    if not could_be_id(name):
        raise UserError(f"{name} is neither a folder nor a name like google-t5/t5-small.")
    return HubFolder(name)


class Folder:
    """The files that `save_pretrained` writes."""

    origin: str | None = None  # `ID@COMMIT`, for a model from the Hub.

    def __init__(self, name: str, path: Path) -> None:
        self._name, self._path = name, path

    def __str__(self) -> str:
        return self._name

    def find(self, name: str) -> Path | None:
        return self._path / name if (self._path / name).is_file() else None

    def file(self, name: str) -> Path:
        if (path := self.find(name)) is None:
            raise self.lacks(f"no {name}.")
        return path

    def lacks(self, what: str) -> UserError:
        return UserError(f"{self} has {what}")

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
        """Its README.md, which holds its credit and licence."""
        with contextlib.suppress(UserError):
            return self.file("README.md").read_bytes()
        return b""

    def weights(self) -> Weights:
        if paths := self._weight_files(_SAFETENSORS) or self._converted_weight_files():
            return Weights(self._name, tensors.from_safetensors(paths))
        if self._has(_PICKLE) or self._has(f"{_PICKLE}.index.json"):
            tensors.require_pytorch(self._name)  # Before a long download.
            return Weights(self._name, tensors.from_pickles(self._weight_files(_PICKLE)))
        raise self.lacks(
            f"neither {_SAFETENSORS} nor {_PICKLE}, whole or in parts. Weights for TensorFlow, "
            "Flax or ONNX are not supported."
        )

    def _has(self, name: str) -> bool:
        return self.find(name) is not None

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

    def _converted_weight_files(self) -> list[Path]:
        return []


class HubFolder(Folder):
    """One commit of a model on the Hub, and its folder in `huggingface_hub`'s cache.

    Each file is fetched when it is first asked for, so a refused model's weights never are. If the
    Hub does not answer, the files that were downloaded earlier are used.
    """

    def __init__(self, name: str) -> None:
        import huggingface_hub

        self._hub, self._name = huggingface_hub, name
        self._id, _, revision = name.partition("@")
        self._revision = revision or "main"
        self._offline = ""  # Why the Hub cannot be used, if it cannot.
        try:  # Ask once. A download would try for half a minute, and the name may be a typo.
            url = self._hub.hf_hub_url(self._id, "config.json", revision=self._revision)
            self._hub.get_hf_file_metadata(url, timeout=_TIMEOUT)
        except Exception as error:  # Its HTTP library has errors of its own.
            self._offline = _reason(error)
        self._path = self._config_file().parent  # The cache names it after the commit.
        self.origin = f"{self._id}@{self._path.name}"

    def _config_file(self) -> Path:
        if not self._offline:
            return self._download("config.json")
        with contextlib.suppress(ValueError):  # The Hub allows no such name.
            path = self._hub.try_to_load_from_cache(
                self._id, "config.json", revision=self._revision
            )
            if isinstance(path, str):
                return Path(path)
        raise UserError(
            f"{self} is not a directory in {Path.cwd()}; check the path. If it is meant as a model "
            f"on the Hugging Face Hub: {self._offline}."
        )

    def find(self, name: str) -> Path | None:
        if not super().find(name) and self._has(name) and self._download(name) != self._path / name:
            raise UserError(f"{self} changed on the Hub while it was being fetched. Try again.")
        return super().find(name)

    def lacks(self, what: str) -> UserError:
        note = f" Only the files downloaded earlier were looked at, because {self._offline}."
        return super().lacks(what + note if self._offline else what)

    def card(self) -> bytes:
        address = f"https://huggingface.co/{self._id}/tree/{self._path.name}"
        credit = f"\n\nImported from {address}, which has its authors and licence.\n"
        return (super().card().rstrip() + credit.encode()).lstrip()

    def _has(self, name: str) -> bool:
        if self._offline:
            return (self._path / name).is_file()
        return self._ask(self._hub.file_exists, name)

    def _download(self, name: str) -> Path:
        return Path(self._ask(self._hub.hf_hub_download, name))

    def _ask(self, function: Any, name: str) -> Any:
        try:
            return function(self._id, name, revision=self._revision)
        except Exception as error:
            raise UserError(
                f"The {name} of {self} could not be fetched from the Hugging Face Hub: "
                f"{_reason(error)}. Try again, or download the model and give its folder."
            ) from None

    def _converted_weight_files(self) -> list[Path]:
        if self._offline or not (revision := self._conversion()):
            return []
        logger.info(f"{self} has no {_SAFETENSORS}. Using the Hub's conversion, {revision}.")
        return HubFolder(f"{self._id}@{revision}")._weight_files(_SAFETENSORS)

    def _conversion(self) -> str | None:
        """The pull request that converts this very commit. Anyone else's could hold anything."""
        with contextlib.suppress(Exception):  # A mirror of the Hub may serve nothing but files.
            for one in self._hub.get_repo_discussions(self._id, discussion_status="open"):
                if one.is_pull_request and (one.author, one.title) == _CONVERSION:
                    commits = self._hub.list_repo_commits(self._id, revision=one.git_reference)
                    if commits[1].commit_id == self._path.name:
                        return one.git_reference
        return None


def _reason(error: Exception) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):  # It only says that the cache lacks it.
        error = error.__cause__ if isinstance(error.__cause__, Exception) else error
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set, so nothing can be downloaded"
    if isinstance(error, errors.GatedRepoError) or status == 403:
        return "access is refused. For a gated model, accept its terms and run 'hf auth login'"
    if isinstance(error, errors.RevisionNotFoundError):
        return "it has no such branch, tag or commit"
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return "it lacks the files of a transformers model"
    if status in (401, 404):
        return "there is no public model of that name. For a private one, run 'hf auth login'"
    detail = str(error).strip().partition("\n")[0]
    return f"the Hub cannot be reached ({detail})"
