import configparser
import shutil
import subprocess
import sys
import tomllib

import pytest
from commands import ROOT, run


def test_it_asks_for_the_same_versions_as_the_whole_package():
    lite = tomllib.loads((ROOT / "lite/pyproject.toml").read_text())["project"]
    (whole := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    assert set(lite["dependencies"]) < set(whole["options"]["install_requires"].split())
    extras = whole["options.extras_require"]
    assert lite["optional-dependencies"] == {"ctranslate2": extras["ctranslate2"].split()}


@pytest.mark.release
def test_one_command_installs_what_translates_without_tensorflow(exported, tmp_path):
    for name in ("tf_transformer", "lite"):
        shutil.copytree(ROOT / name, tmp_path / "clone" / name)
    run([sys.executable, "-m", "venv", tmp_path / "env"])
    pip, command = (tmp_path / "env/bin" / name for name in ("pip", "tf-transformer"))
    pinned = ["--no-compile", f"--constraint={ROOT}/constraints.txt"]
    run([pip, "install", *pinned, "./lite[ctranslate2]"], cwd=tmp_path / "clone", PYTHONPATH=None)
    shutil.rmtree(tmp_path / "clone")
    assert "No broken requirements" in run([pip, "check"], PYTHONPATH=None).stdout
    assert "tensorflow" not in run([pip, "list"], PYTHONPATH=None).stdout
    for format in ("tflite", "fixed", "ctranslate2"):
        done = subprocess.run(
            [command, "translate", f"--model={exported('real', format).path}"],
            input=b"A dog runs. I have 73 books.\n",
            capture_output=True,
            env={},
        )
        assert (done.stdout.decode(), done.stderr) == ("Ein Hund läuft. Ich habe 73 Bücher.\n", b"")
