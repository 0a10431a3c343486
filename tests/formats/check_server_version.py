"""Loads a fresh export under TF Serving's release of TensorFlow and tensorflow-text.

    python tests/formats/check_server_version.py MODEL [--venv=DIRECTORY]

It installs that release in a virtual environment of its own, about 2 GB, which is temporary unless
`--venv` names one to keep. There it runs `session_client.py`, and compares with the model.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import numpy as np

from tf_transformer import Translator, interop

RELEASE = "2.20"
PACKAGES = ("tensorflow", "tensorflow-text", "tensorflow-serving-api")


def install(directory: Path) -> Path:
    python = directory / "bin" / "python"
    if not python.exists():
        venv.create(directory, with_pip=True)
    pins = [f"{package}=={RELEASE}.*" for package in PACKAGES]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *pins], check=True)
    return python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a run or a model directory")
    parser.add_argument("--venv", type=Path, help="where to keep the environment")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        python = install(flags.venv or Path(scratch, "venv"))
        export = interop.export(flags.model, "saved_model", Path(scratch, "export")).path
        client = [python, "-I", Path(__file__).with_name("session_client.py"), export]
        result = subprocess.run(client, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"The export failed under TensorFlow {RELEASE}:\n{result.stderr}")
    seen = json.loads(result.stdout)
    engine = Translator.load(flags.model).engine
    expected = [found[0] for found in engine.translate(seen["sources"], engine.decoding)]
    assert seen["tensorflow"].startswith(f"{RELEASE}."), seen["tensorflow"]
    assert seen["warmed_up"], "The warm-up requests were not replayed."
    assert seen["translations"] == [one.text for one in expected], (seen, expected)
    np.testing.assert_allclose(seen["scores"], [one.score for one in expected], atol=1e-3)
    print(f"The export passes under TensorFlow {seen['tensorflow']}: {seen['translations']}")


if __name__ == "__main__":
    main()
