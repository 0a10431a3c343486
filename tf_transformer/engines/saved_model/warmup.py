"""The requests that TF Serving replays before it offers a version, so that no user waits.

They are `PredictionLog` messages. The package that defines those pins its own TensorFlow, which
would displace a user's CPU or TPU build, so the five fields that are needed are encoded here.
"""

from pathlib import Path

import tensorflow as tf

from tf_transformer.engines.probes import SENTENCES

WARMUP = "assets.extra/tf_serving_warmup_requests"


def write(directory: Path) -> None:
    """Adds a request for each signature to a SavedModel."""
    few = list(SENTENCES[:3])
    requests = [
        _log("serving_default", text=few[:1]),
        _log("serving_default", text=list(SENTENCES)),
        _log("n_best", text=few),
        _log("paragraphs", text=[" ".join(few), few[0]]),
        _log("search", text=few[:2], beam_size=[1, 2], n_best=[1, 2]),
        _log("score", source=few, target=few[::-1]),
        _log("attention", source=few, target=few[::-1]),
    ]
    with tf.io.TFRecordWriter(str(directory / WARMUP)) as writer:
        for request in requests:
            writer.write(request)


def _log(signature: str, **inputs: list[str] | list[int]) -> bytes:
    """PredictionLog(predict_log=PredictLog(request=PredictRequest(model_spec, inputs)))."""
    request = _field(1, _field(3, signature.encode()))
    for name, values in inputs.items():
        tensor = tf.make_tensor_proto(values).SerializeToString()
        request += _field(2, _field(1, name.encode()) + _field(2, tensor))
    return _field(6, _field(1, request))


def _field(number: int, content: bytes) -> bytes:
    """A protocol buffer's field of bytes: its tag, its length in base 128, and its content."""
    head, size = [number << 3 | 2], len(content)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + content
