"""Serves a model over HTTP, to clients of LibreTranslate and TF Serving and as a web page.

If TF_TRANSFORMER_API_KEY is set, every request to translate must carry that key.
"""

import os
import re
from pathlib import Path

from tf_transformer.application.server.limits import Limits
from tf_transformer.cli import translate
from tf_transformer.cli.flags import Flags
from tf_transformer.config import DecodingConfig
from tf_transformer.engines.batches import BATCH_SIZE
from tf_transformer.engines.engine import EngineConfig
from tf_transformer.errors import UserError
from tf_transformer.stored import layout


def define_flags(flags: Flags) -> None:
    model = "A run, checkpoint, model directory, export, or Hub id such as google-t5/t5-small."
    flags.define("model", str, None, model, required=True)
    translate.define_ensemble_flag(flags)
    flags.define("host", str, "127.0.0.1", "The address to listen on. 0.0.0.0 means all of them.")
    flags.define("port", int, 8501, "The port to listen on. 0 picks a free one.")
    flags.define("model_name", str, "translator", "The NAME in /v1/models/NAME:predict.")
    origins = "The sites whose pages may call this server, such as https://example.org, or *."
    flags.define("allow_origins", str, None, origins)
    flags.define("source_lang", str, None, "The language to read, if the model does not name it.")
    flags.define("target_lang", str, None, "The language to write, unless a request chooses.")
    flags.define("split_sentences", bool, True, "Translate a line sentence by sentence.")
    translate.define_protect_flag(flags)
    flags.define("keep_layout", bool, False, "Keep indentation, tabs and fenced code as they are.")
    translate.define_glossary_flag(flags)
    flags.define("batch_size", int, BATCH_SIZE, "The most sentences to translate at once.")
    flags.define_settings(EngineConfig)
    flags.define_settings(Limits)
    # A request chooses n_best, and no seed can make draws repeatable in batches that are shared.
    flags.define_settings(DecodingConfig, without=("n_best", "seed"))


def run(flags: Flags) -> None:
    options, limits = translate.check_decoding_flags(flags), flags.settings(Limits)
    if not 0 <= flags.port < 2**16:
        raise UserError(f"--port must be between 0 and 65535, not {flags.port}.")
    if not re.fullmatch(r"[\w.-]+", flags.model_name):
        raise UserError("--model_name may hold only letters, digits and the characters _ . and -.")
    origins = [one.strip().lower().removesuffix("/") for one in flags.listed("allow_origins")]
    if not all(re.fullmatch(r"\*|[\w+.-]+://[^\s/*]+", origin) for origin in origins):
        raise UserError("Give --allow_origins as https://HOST[:PORT] with commas between, or as *.")
    translate.check_glossary_flag(flags)

    from tf_transformer.application.server import app, connections
    from tf_transformer.application.server.service import Service

    with connections.bind(flags.host, flags.port) as bound:
        service = Service(
            translate.load_engine(flags),
            limits,
            options,
            batch_size=flags.batch_size,
            source_lang=flags.source_lang,
            target_lang=flags.target_lang,
            glossary=flags.glossary,
            split_sentences=flags.split_sentences,
            protect=flags.protect,
            keep_layout=flags.keep_layout,
        )
        key = os.environ.get("TF_TRANSFORMER_API_KEY", "").strip()
        version = _version(flags.model)
        connections.run(app.create_app(service, flags.model_name, version, key, origins), bound)


def _version(model: str) -> int:
    """The number that TF Serving would report for a SavedModel, and 1 for anything else."""
    if not Path(model).expanduser().is_dir():
        return 1
    format, path = layout.locate(model)
    return int(path.name) if format == "saved_model" and path.name.isdecimal() else 1
