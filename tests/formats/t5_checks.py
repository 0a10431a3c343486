"""Holding an imported model to what `transformers` has recorded."""

import json
import subprocess
from pathlib import Path

import numpy as np
import tensorflow as tf
from formats.checkpoints import PEERS, T5_PREFIX

from tf_transformer.data.tokenizer import tokenizer_for
from tf_transformer.text.vocabulary import UNKNOWN_MARK


def run_peer(directory, *arguments, **task):
    (directory / "task.json").write_text(json.dumps(task | {"prefix": T5_PREFIX}))
    script = Path(__file__).with_name("t5_peer.py")
    subprocess.run([PEERS, script, directory, *arguments], check=True)


def recorded(directory, name):
    return json.loads((directory / f"{name}.json").read_text())


def assert_equal_ids(vocabulary, pairs, expected):
    """In Python and in the graph."""
    tokenizer = tokenizer_for(vocabulary)
    for name, texts in zip(("input_ids", "labels"), zip(*pairs, strict=True), strict=True):
        theirs, target = [one[name][:-1] for one in expected], name == "labels"
        assert [vocabulary.encode(text, target=target) for text in texts] == theirs
        assert tokenizer.encode(tf.constant(texts), target=target).to_list() == theirs


def largest_logit_error(model, directory, name):
    errors = []
    for n, one in enumerate(recorded(directory, name)):
        if (path := directory / f"{name}-logits-{n}.npy").exists():
            inputs = [model.config.start_id, *one["labels"][:-1]]
            logits = model((np.int32([one["input_ids"]]), np.int32([inputs])))
            errors.append(np.abs(logits[0] - np.load(path)).max())
    return max(errors)


def greedy(engine, sources):
    """Without the marks of unknown pieces, which `transformers` leaves out."""
    found = engine.translate(sources, engine.decoding.replace(beam_size=1))
    return [best.text.replace(UNKNOWN_MARK, "").split() for best, *_ in found]


def their_greedy(expected):
    return [one["greedy"].split() for one in expected]
