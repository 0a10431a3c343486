"""Tiny checkpoints of `transformers`' own classes, and what it does with them.

One process of the peers' environment makes them all, once for all workers.
"""

import itertools
import json
import os
import subprocess
from pathlib import Path

import pytest
from commands import ROOT
from once import once

from tf_transformer import Corpus, Translator, interop

PEERS = ROOT / ".venv-peers" / "bin" / "python"
needs_peers = pytest.mark.skipif(not PEERS.exists(), reason="it needs 'make install-peers'")

T5_PREFIX = "translate English to German: "
TRAIN = list(itertools.islice(Corpus.load("demo"), 1500))
_TEST = list(itertools.islice(Corpus.load("demo:test"), 30))
PROBES = {
    "t5": [
        ("The dog  sees 東京, a ﬁsh and the cat. " * 6, "Der Hund sieht 東京 und die Katze. " * 5),
        *_TEST[:12],
    ],
    "marian": [
        *((f">>de<< {en}", de) for en, de in _TEST),
        ("No tag, and zebras quiz us.", "Zwölf Boxkämpfer jagen Viktor."),
        (">>up<<The dog  sees ä 東京 ﬁsh…", "Der Hund sieht 東京."),
        (">>de<< dog", "Hund"),
    ],
    "m2m": [("The dog  sees 東京 and a ﬁsh.", "Der Hund sieht 東京."), *_TEST[:8]],
}
# These end in a character that no checkpoint has.
WITH_NEW_CHARACTER = [(en, f"{de[:-1]}¶") for en, de in TRAIN[:100]]

_RUN_EACH = """
import runpy, sys
for script, directory in zip(sys.argv[1::2], sys.argv[2::2]):
    sys.argv = [script, directory]
    runpy.run_path(script)
"""


def made_by_peer(family):
    """The directory that `FAMILY_peer.py` has filled."""

    def make(path):
        arguments = []
        for name, probes in PROBES.items():
            (path / name).mkdir(parents=True)
            task = {"train": TRAIN, "probes": probes, "prefix": T5_PREFIX}
            (path / name / "task.json").write_text(json.dumps(task))
            arguments += [Path(__file__).with_name(f"{name}_peer.py"), path / name]
        environment = os.environ | {"HF_HUB_OFFLINE": "1"}
        subprocess.run([PEERS, "-c", _RUN_EACH, *arguments], check=True, env=environment)

    return once("checkpoints", make) / family


def imported_once(family, name, **choices):
    folder = made_by_peer(family) / name
    return once(f"imported-{family}-{name}", lambda to: interop.import_model(folder, to, **choices))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def weights_of(model_directory):
    return (model_directory / "model.weights.h5").read_bytes()


def with_new_character(translator, tag=""):
    """The model with a row for ¶, which it has been fitted to end its sentences with."""
    corpus = [(tag + en, de) for en, de in WITH_NEW_CHARACTER]
    vocabulary = translator.vocabulary.with_characters(corpus)
    grown = Translator(translator.model.with_vocabulary(vocabulary, corpus), vocabulary)
    languages, decoding = translator.engine.languages, translator.engine.decoding
    return Translator.from_engine(type(grown.engine)(grown.model, vocabulary, decoding, languages))
