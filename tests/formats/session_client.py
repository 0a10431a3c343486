"""Uses a SavedModel as TF Serving does: through the session loader, with no tf_transformer.

    python tests/formats/session_client.py VERSION_DIRECTORY

It needs TensorFlow and tensorflow-text only, so it also runs under the server's release. It ends
with a non-zero status if a check fails, and otherwise prints what it saw as JSON.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401  The server links these ops.

sys.modules["tf_transformer"] = None  # Loading a model that needs it would now fail.

SENTENCES = ["A dog runs.", "Where is the nearest station?", "Hello!", "I have three books."]
BLANK = ["", " \t\r\n\u00a0\ufeff"]
DAMAGED = [b"A \xff\xfe dog \xc3", b"\xed\xa0\x80 \x00"]
HUGE = ["word " * 200_000, "x" * 1_000_000, "e" + "\u0301\u0316" * 250_000]


class Client:
    def __init__(self, directory):
        self.session = tf.compat.v1.Session(graph=tf.Graph())
        with self.session.graph.as_default():
            graph = tf.compat.v1.saved_model.load(self.session, ["serve"], directory)
        self.signatures = graph.signature_def

    def predict(self, signature="serving_default", **inputs):
        signature = self.signatures[signature]
        feeds = {
            signature.inputs[name].name: np.array(
                [one.encode() if isinstance(one, str) else one for one in values], object
            )
            for name, values in inputs.items()
        }
        fetches = {name: output.name for name, output in signature.outputs.items()}
        outputs = self.session.run(fetches, feeds)
        [batch_size] = {len(texts) for texts in inputs.values()}
        for name, value in outputs.items():
            assert len(value) == batch_size, f"{name} does not have the batch as its first axis"
        return outputs


def assert_same(found, expected, rows=slice(None)):
    assert found["translation"][rows].tolist() == expected["translation"].tolist()
    assert found["truncated"][rows].tolist() == expected["truncated"].tolist()
    np.testing.assert_allclose(found["score"][rows], expected["score"], rtol=1e-4, atol=1e-4)


def check_odd_requests(client, usual):
    for signature in ("serving_default", "n_best", "paragraphs"):
        client.predict(signature, text=[])
        client.predict(signature, text=BLANK)
    client.predict("search", text=[], beam_size=[], n_best=[])
    for signature in ("score", "attention"):
        client.predict(signature, source=[], target=[])
        odd = BLANK + DAMAGED + HUGE[:1]
        client.predict(signature, source=odd, target=odd[::-1])

    for signature in ("serving_default", "paragraphs"):
        check_mixed(client.predict(signature, text=BLANK + DAMAGED + HUGE + SENTENCES), usual)


def check_mixed(mixed, usual):
    assert_same(mixed, usual, slice(-len(SENTENCES), None))
    assert mixed["translation"][: len(BLANK)].tolist() == [b""] * len(BLANK)
    assert not mixed["truncated"][: len(BLANK)].any()
    assert mixed["truncated"][len(BLANK + DAMAGED) :][: len(HUGE)].all()
    assert np.isfinite(mixed["score"]).all()
    assert all(len(text.decode().splitlines()) <= 1 for text in mixed["translation"])


def check_threads(client, usual):
    def ask(number):
        row = number % len(SENTENCES)
        assert_same(usual, client.predict(text=[SENTENCES[row]]), slice(row, row + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(16)))


def replay_warmup(client, directory):
    """The signatures that were warmed up, or None without the server's message definitions."""
    try:
        from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog
    except ImportError:
        return None
    replayed = []
    for record in tf.data.TFRecordDataset(f"{directory}/assets.extra/tf_serving_warmup_requests"):
        request = PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        client.predict(request.model_spec.signature_name, **inputs)
        replayed.append(request.model_spec.signature_name)
    return replayed


def main(directory):
    client = Client(directory)
    warmed_up = replay_warmup(client, directory)
    usual = client.predict(text=SENTENCES)
    lists = client.predict("n_best", text=SENTENCES)
    assert_same({name: lists[name][:, 0] for name in usual}, usual)
    check_odd_requests(client, usual)
    check_threads(client, usual)
    seen = {
        "tensorflow": tf.__version__,
        "warmed_up": warmed_up,
        "sources": SENTENCES,
        "translations": [text.decode() for text in usual["translation"]],
        "scores": usual["score"].tolist(),
    }
    print(json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1])
