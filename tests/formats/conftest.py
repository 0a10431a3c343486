import dataclasses
import functools
import itertools
import json

import pytest
from formats.random_models import random_engine
from once import once
from small_models import RELATIVE, ROTARY

from tf_transformer import Corpus, engines, interop
from tf_transformer.config import DecodingConfig
from tf_transformer.engines.exporting import ExportReport
from tf_transformer.text import shortlist


@pytest.fixture(scope="session")
def source(real_model):
    """source(name) is the engine of "real" or of a random model named below, made once.

    Every format exports "relative" and "post_norm". Between them and the shipped model, they have
    nearly every setting.
    """
    blocking = DecodingConfig(beam_size=3, extra_length=6, no_repeat_ngram_size=2)
    makers = {
        "real": lambda: engines.load(real_model),
        "relative": lambda: random_engine(blocking, **RELATIVE),
        # An epsilon this large shows if a runtime uses its own instead.
        "post_norm": lambda: random_engine(norm_first=False, layer_norm_epsilon=0.05, **ROTARY),
        "learned": lambda: random_engine(positions="learned", activation="gelu"),
        "additive": lambda: random_engine(
            attention="additive",
            attention_window=3,
            d_k=5,
            d_v=6,
            positions="learned",
            activation="gelu",
        ),
    }
    return functools.cache(lambda name: makers[name]())


@pytest.fixture(scope="session")
def exported(source):
    """exported(name, format, quantize) is the report of that export, made once for all workers.

    The format "fixed" is TFLite with fixed shapes. With `short`, it has a very short shortlist.
    """

    def export(name, format, quantize=None, short=False):
        def make(home):
            options = {"fixed_shapes": format == "fixed"}
            kind = "tflite" if format == "fixed" else format
            with pytest.MonkeyPatch.context() as patch:
                if short:
                    patch.setattr(shortlist, "FREQUENT", 20)
                    patch.setattr(shortlist, "FOR_EACH_PIECE", 3)
                    options["shortlist"] = list(itertools.islice(Corpus.load("demo"), 500))
                report = interop.export(source(name), kind, home / "export", quantize, **options)
            fields = dataclasses.asdict(report) | {"path": str(report.path.relative_to(home))}
            (home / "report.json").write_text(json.dumps(fields))

        home = once(f"export-{name}-{format}-{quantize}-{short}", make)
        fields = json.loads((home / "report.json").read_text())
        return ExportReport(**fields | {"path": home / fields["path"]})

    return export


@pytest.fixture(scope="session")
def loaded(exported):
    """The same, as an engine."""
    load = functools.cache(engines.load)
    return lambda *export, **options: load(exported(*export, **options).path)
