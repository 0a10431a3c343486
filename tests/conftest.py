import gc
import os
import signal
import tempfile
from pathlib import Path

import once
import pytest

import tf_transformer  # noqa: F401  Chooses oneDNN before any test imports TensorFlow.

DATA = os.environ.get("TF_TRANSFORMER_DATA")

# The workers take files in this order and then the rest, so that neither ends on a long one.
# T5's and Marian's are far apart, or one worker would wait for the other to make the checkpoints.
LONGEST = [
    *("trainer", "formats", "distribution", "recipes", "notebook", "t5"),
    *("resuming", "web", "searcher", "experiments", "marian"),
]

# Traced graphs are millions of objects, which Python's collector would walk again and again.
gc.set_threshold(200_000, 20, 100)

# The tests' programs are tiny, so optimising their machine code takes longer than it saves.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

# A shell ignores SIGINT in its background jobs, and the tests of Ctrl-C send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        made = tempfile.TemporaryDirectory(prefix="tf-transformer-tests-")
        config.add_cleanup(made.cleanup)
        os.environ[once.ROOT] = made.name


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker(pytest.mark.real_data)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps tests, and the commands that they start, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TF_TRANSFORMER_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not DATA:
        pytest.skip("TF_TRANSFORMER_DATA is not set")
    return Path(DATA)


@pytest.fixture(scope="session")
def real_model():
    """The shipped English-German model."""
    return Path(__file__).parent.parent / "saved_models" / "tatoeba-en-de"
