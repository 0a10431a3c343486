"""A checkpoint's settings for `transformers`' search, as our own."""

import logging
from typing import Any

from tf_transformer.config import DecodingConfig, TransformerConfig
from tf_transformer.importers import hub

logger = logging.getLogger(__name__)

# The settings that we have no equal of, each with the value at which it does nothing.
_NOT_FOLLOWED = {
    "begin_suppress_tokens": [],
    "do_sample": False,
    "early_stopping": False,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1.0,
    "exponential_decay_length_penalty": None,
    "forced_bos_token_id": None,
    "max_new_tokens": None,
    "min_length": 0,
    "min_new_tokens": 0,
    "num_beam_groups": 1,
    "repetition_penalty": 1.0,
    "sequence_bias": [],
    "suppress_tokens": [],
}


def decoding(
    folder: hub.Folder, settings: dict[str, Any], config: TransformerConfig, default: DecodingConfig
) -> DecodingConfig:
    """The search that generation_config.json asks for, or config.json in older checkpoints.

    `default` is for a checkpoint that sets neither a beam size nor a length penalty.
    """
    both = settings | folder.json("generation_config.json", optional=True)
    given = {name: value for name, value in both.items() if value is not None}
    ids = {"decoder_start_token_id": config.start_id, "eos_token_id": config.end_id}
    ignored = [
        name
        for name, neutral in (_NOT_FOLLOWED | ids).items()
        if given.get(name, neutral) not in (neutral, [neutral])
    ]
    if given.get("bad_words_ids", []) not in ([], [[config.pad_id]]):
        ignored.append("bad_words_ids")
    if ignored:
        logger.warning(f"The model's search does not follow its {', '.join(ignored)}.")
    if "num_beams" in given or "length_penalty" in given:
        default = DecodingConfig(
            beam_style="marian",
            beam_size=given.get("num_beams", 1),
            length_penalty=given.get("length_penalty", 1.0),
        )
    return default.replace(no_repeat_ngram_size=given.get("no_repeat_ngram_size", 0))
