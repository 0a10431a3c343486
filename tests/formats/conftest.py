import functools

import pytest
from formats.random_models import random_engine
from small_models import RELATIVE, ROTARY

from tf_transformer import formats, interop
from tf_transformer.config import DecodingConfig


@pytest.fixture(scope="session")
def source(real_model):
    """source(name) is the engine of "real" or of a random model named below, made once."""
    blocking = DecodingConfig(beam_size=3, extra_length=6, no_repeat_ngram_size=2)
    makers = {
        "real": lambda: formats.load(real_model),
        "pre_norm": lambda: random_engine(blocking, norm_first=True, activation="gelu"),
        "learned": lambda: random_engine(positions="learned", output_bias=True),
        "additive": lambda: random_engine(
            attention="additive", attention_window=3, d_k=5, d_v=6, positions="learned"
        ),
        "relative": lambda: random_engine(**RELATIVE),
        "rotary": lambda: random_engine(**ROTARY),
        # An epsilon this large shows if a runtime uses its own instead.
        "post_norm": lambda: random_engine(
            norm_first=False, activation="swish", layer_norm_epsilon=0.05
        ),
    }
    return functools.cache(lambda name: makers[name]())


@pytest.fixture(scope="session")
def exported(source, tmp_path_factory):
    """exported(name, format, quantize) is the report of that export, made once.

    The format "fixed" is TFLite with fixed shapes.
    """

    @functools.cache
    def export(name, format, quantize):
        output = tmp_path_factory.mktemp(format)
        if format == "fixed":
            return interop.export(source(name), "tflite", output, quantize, fixed_shapes=True)
        return interop.export(source(name), format, output, quantize)

    return lambda name, format, quantize=None: export(name, format, quantize)


@pytest.fixture(scope="session")
def loaded(exported):
    """The same, as an engine."""
    load = functools.cache(formats.load)
    return lambda *export: load(exported(*export).path)
