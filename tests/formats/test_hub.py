"""Fetching from the Hugging Face Hub, with its own client against a stand-in."""

import json
import shutil
import sys

import pytest
from formats import checkpoints
from formats.checkpoints import edit, made_by_peer, weights_of
from formats.stand_in_hub import StandInHub
from huggingface_hub import constants, hf_api, hf_hub_download

from tf_transformer import Translator, UserError, engines, importers, interop
from tf_transformer.cli import main
from tf_transformer.importers.hub import open_folder
from tf_transformer.stored.model_directory import Description

pytestmark = [pytest.mark.slow, checkpoints.needs_peers]

CONVERSION = "Adding `safetensors` variant of this model"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The client reads its environment when it is imported, so this sets what it has read."""
    monkeypatch.setenv("TF_TRANSFORMER_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    with StandInHub().serving() as server:
        settings = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        yield server


def refusal(name):
    with pytest.raises(UserError) as error:
        interop.import_model(name, "model", target_lang="de")
    return str(error.value)


def test_a_hub_id_is_imported_once_and_then_needs_no_hub(hub, tmp_path):
    hub.publish(made_by_peer("t5") / "tasks")
    with pytest.raises(UserError, match="--target_lang: de, fr"):
        Translator.load("group/tiny")
    assert "model.safetensors" not in hub.downloaded
    assert Translator.load("group/tiny", "de").engine.languages == ("en", "de")
    local = checkpoints.imported_once("t5", "tasks", target_lang="German")
    assert weights_of(importers.resolve("group/tiny", "de")) == weights_of(local)

    requests = hub.requests
    assert Translator.load("group/tiny", "fr").engine.languages == ("en", "fr")
    with pytest.raises(UserError, match="--target_lang: de, fr"):
        Translator.load("group/tiny")
    assert hub.requests == requests
    shutil.copytree(local, tmp_path / "group/tiny")
    assert engines.load("group/tiny").languages.target == "de"  # The path wins.


def test_a_typing_error_is_called_one(hub, tmp_path, capsys):
    def message(model):
        assert main(["export", f"--model={model}", "--format=tflite", "--output=export"]) == 1
        [line] = capsys.readouterr().err.splitlines()
        return line

    (tmp_path / "runs/mine").mkdir(parents=True)
    assert "not a directory. Did you mean runs/mine?" in message("runs/mien")
    assert not hub.requests
    absent = message("rusn/mine")
    assert "check the path" in absent and "no public model of that name" in absent
    assert "check the path" in message("two--dashes/mine")
    hub.stop()
    unreachable = message("group/other")
    assert "check the path" in unreachable and "cannot be reached" in unreachable


def test_a_revision_is_chosen_and_its_commit_is_recorded(hub, tmp_path):
    first = made_by_peer("t5") / "tasks"
    newer = shutil.copytree(first, tmp_path / "newer")
    edit(newer / "config.json", n_positions=100)
    (newer / "README.md").write_text("Licence: its authors'\n")
    old, new = hub.publish(first, "release/v1.0"), hub.publish(newer)
    for revision, commit in [("", new), ("@release/v1.0", old), (f"@{old}", old)]:
        stored = Description.read(importers.resolve(f"group/tiny{revision}", "de"))
        assert stored.origin == f"group/tiny@{commit}"
        assert stored.config.max_length == (100 if commit == new else 512)
        assert f"group/tiny/tree/{commit}".encode() in stored.card  # Exports carry the card.
        assert stored.card.startswith(b"Licence") == (commit == new)
    assert "no such branch, tag or commit" in refusal("group/tiny@v2")
    assert "neither a folder nor a name" in refusal("group/tiny@../../elsewhere")


def test_files_of_two_commits_are_never_mixed(hub):
    hub.publish(made_by_peer("t5") / "tasks")
    folder = open_folder("group/tiny")
    hub.publish(made_by_peer("t5") / "pieces")
    with pytest.raises(UserError, match="changed on the Hub"):
        folder.file("spiece.model")


def test_a_pickle_is_not_downloaded_but_the_hubs_conversion_of_that_commit_is(
    hub, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "torch", None)
    pickled, converted = (made_by_peer("marian") / name for name in ("pickle", "safetensors"))
    earlier, commit = hub.publish(pickled), hub.publish(pickled)
    hub.propose(converted, "a-stranger", CONVERSION, commit)
    hub.propose(converted, "SFconvertbot", CONVERSION, earlier)
    assert "pip install '.[pytorch]'" in refusal("group/tiny")
    hub.propose(converted, "SFconvertbot", CONVERSION, commit)
    assert interop.import_model("group/tiny", "model").origin == f"group/tiny@{commit}"
    assert "pytorch_model.bin" not in hub.downloaded
    local = checkpoints.imported_once("marian", "safetensors")
    assert weights_of(tmp_path / "model") == weights_of(local)


@pytest.mark.parametrize("why", ["HF_HUB_OFFLINE is set", "cannot be reached"])
def test_a_sharded_model_that_was_downloaded_is_imported_offline(hub, tmp_path, monkeypatch, why):
    hub.publish(folder := made_by_peer("t5") / "pieces")
    # As `snapshot_download` does, which leaves no record of the files that a model lacks.
    paths = [hf_hub_download("group/tiny", one.name) for one in folder.iterdir()]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", "OFFLINE" in why)
    hub.stop()
    interop.import_model("group/tiny", "whole", target_lang="de")
    local = checkpoints.imported_once("t5", "pieces", prefix="<2de>")
    assert weights_of(tmp_path / "whole") == weights_of(local)
    assert json.loads((tmp_path / "whole/config.json").read_text())["origin"]

    shutil.move(part := max(path for path in paths if path.endswith(".safetensors")), "aside")
    message = refusal("group/tiny")
    assert part.rpartition("/")[2] in message and why in message


def test_a_gated_model_names_the_login(hub):
    hub.gated = True
    assert "accept its terms and run 'hf auth login'" in refusal("group/tiny")
