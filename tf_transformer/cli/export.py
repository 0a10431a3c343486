"""Writes a model for TF Serving, TFLite, CTranslate2 or the web, and checks it before it appears.

The search flags become the export's defaults. A SavedModel has them built in.
"""

from tf_transformer import importers
from tf_transformer.cli.flags import Flags
from tf_transformer.config import SEARCH_OPTIONS, DecodingConfig
from tf_transformer.corpus import Corpus, ReadingConfig
from tf_transformer.engines.exporting import ALL_FORMATS, QUANTIZATIONS, export
from tf_transformer.stored import layout
from tf_transformer.stored.model_directory import Description


def define_flags(flags: Flags) -> None:
    flags.define("model", str, None, "A run, checkpoint, model directory or Hub id.", required=True)
    flags.define("format", str, ALL_FORMATS[0], "What to write.", choices=ALL_FORMATS)
    flags.define(
        "output",
        str,
        None,
        "A new directory; for a SavedModel, the one that holds its numbered versions.",
        required=True,
    )
    flags.define(
        "quantize",
        str,
        None,
        "Smaller weights, for all but saved_model. int4 is for tflite and web. full_int8 is a "
        "tflite file with fixed shapes that computes in int8 too, as NPUs do.",
        choices=tuple(QUANTIZATIONS),
    )
    flags.define(
        "calibration", list, None, "Pairs, as for --data, on which full_int8 measures its ranges."
    )
    flags.define("fixed_shapes", bool, False, "A tflite file for apps, browsers and GPU delegates.")
    flags.define(
        "shortlist",
        list,
        None,
        "The model's training pairs, as for --data. From them a tflite or ctranslate2 export "
        "learns which pieces a sentence may need, and scores no others. Repeat it for several.",
    )
    flags.define_settings(ReadingConfig)
    others = set(DecodingConfig().to_dict()) - set(SEARCH_OPTIONS)
    flags.define_settings(DecodingConfig, without=others)


def run(flags: Flags) -> None:
    options = flags.given(DecodingConfig) | {"target_lang": flags.target_lang}
    options["fixed_shapes"] = flags.fixed_shapes
    if corpora := [name for name in ("shortlist", "calibration") if getattr(flags, name)]:
        reading = flags.given(ReadingConfig)
        found = layout.locate(importers.resolve(flags.model, flags.target_lang))
        if found.format == "model" and not {"source_lang", "target_lang"} & set(reading):
            languages = Description.read(found.path).languages
            reading |= {"source_lang": languages.source, "target_lang": languages.target}
        options |= {name: Corpus.load(getattr(flags, name), **reading) for name in corpora}
    print(export(flags.model, flags.format, flags.output, flags.quantize, **options).summary())
