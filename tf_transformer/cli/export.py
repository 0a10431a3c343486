"""Writes a model for TF Serving, TFLite or CTranslate2, and checks it before it appears.

The search flags become the export's defaults. A SavedModel has them built in.
"""

from tf_transformer import formats
from tf_transformer.cli.flags import Flags
from tf_transformer.config import SEARCH_OPTIONS, DecodingConfig
from tf_transformer.corpus import Corpus, ReadingConfig
from tf_transformer.formats import layout
from tf_transformer.formats.exporting import FORMATS, QUANTIZATIONS, export
from tf_transformer.model_directory import Description


def define_flags(flags: Flags) -> None:
    flags.define("model", str, None, "A run, checkpoint, model directory or Hub id.", required=True)
    flags.define("format", str, FORMATS[0], "What to write.", choices=FORMATS)
    flags.define(
        "output",
        str,
        None,
        "A new directory; for a SavedModel, the one that holds its numbered versions.",
        required=True,
    )
    flags.define(
        "quantize", str, None, "Smaller weights, for tflite and ctranslate2.", choices=QUANTIZATIONS
    )
    flags.define(
        "shortlist",
        list,
        None,
        "The model's training pairs, as for --data. From them a tflite export learns which pieces "
        "a sentence may need, and scores no others. Repeat it for several.",
    )
    flags.define_settings(ReadingConfig)
    others = set(DecodingConfig().to_dict()) - set(SEARCH_OPTIONS)
    flags.define_settings(DecodingConfig, without=others)


def run(flags: Flags) -> None:
    options = flags.given(DecodingConfig) | {"target_lang": flags.target_lang}
    if flags.shortlist:
        reading = flags.given(ReadingConfig)
        found = layout.locate(formats.resolve(flags.model, flags.target_lang))
        if found.format == "model" and not {"source_lang", "target_lang"} & set(reading):
            languages = Description.read(found.path).languages
            reading |= {"source_lang": languages.source, "target_lang": languages.target}
        options["shortlist"] = Corpus.load(flags.shortlist, **reading)
    print(export(flags.model, flags.format, flags.output, flags.quantize, **options).summary())
