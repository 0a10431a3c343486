"""OPUS-MT's Marian models, as `transformers` stores them."""

import logging
import re
from typing import Any

import numpy as np

from tf_transformer.config import DecodingConfig, TransformerConfig
from tf_transformer.errors import UserError
from tf_transformer.importers import generation, hub
from tf_transformer.importers.tensors import LFS, Weights
from tf_transformer.stored.model_directory import Description, Languages
from tf_transformer.text import languages
from tf_transformer.text.paired_vocabulary import PairedVocabulary

logger = logging.getLogger(__name__)

_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "swish": "swish", "silu": "swish"}
# The only value that is supported, and what `transformers` assumes where the file is silent.
_REQUIRED = {
    "scale_embedding": (True, False),
    "share_encoder_decoder_embeddings": (True, True),
    "tie_word_embeddings": (True, True),
    "static_position_embeddings": (True, True),
    "normalize_before": (False, False),
    "normalize_embedding": (False, False),
    "add_final_layer_norm": (False, False),
}
_TOKENIZER_OPTIONS = ("separate_vocabs", "legacy_behaviour")  # Neither is supported.
GREEDY = DecodingConfig(beam_style="marian", beam_size=1, length_penalty=1.0)
# Marian has no padding piece. Conversion added one, untrained, and its logit of zero can take most
# of the probability. This bias takes it out before the softmax, in every engine and in training.
_PADDING_BIAS = -1000.0
_SHARED, _HEAD, _BIAS = "model.shared.weight", "lm_head.weight", "final_logits_bias"
_EMBEDDINGS = (_SHARED, "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight")
_CURLY_QUOTES = "“”’"  # Text that Moses has normalised has none.
_PARTS = {
    "self_attention": "self_attn",
    "cross_attention": "encoder_attn",
    "self_attention_norm": "self_attn_layer_norm",
    "cross_attention_norm": "encoder_attn_layer_norm",
    "feed_forward_norm": "final_layer_norm",
    "feed_forward/inner": "fc1",
    "feed_forward/output": "fc2",
}
_PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}


def describe(folder: hub.Folder, settings: dict[str, Any], wanted: Languages) -> Description:
    tokenizer = folder.json("tokenizer_config.json", optional=True)
    codes = Languages(*(_language(tokenizer.get(f"{side}_lang")) for side in ("source", "target")))
    check_supported(folder, settings, tokenizer)
    vocabulary = _vocabulary(folder, settings, codes)
    config = shape(settings, vocabulary).replace(positions="sines_then_cosines", output_bias=True)
    decoding = generation.decoding(folder, settings, config, GREEDY)
    return Description(config, vocabulary, codes, decoding)


def shape(settings: dict[str, Any], vocabulary: PairedVocabulary) -> TransformerConfig:
    """The settings that Marian and M2M-100 call by the same names."""
    return TransformerConfig(
        vocab_size=settings["vocab_size"],
        num_encoder_layers=settings["encoder_layers"],
        num_decoder_layers=settings["decoder_layers"],
        d_model=settings["d_model"],
        d_ff=settings["encoder_ffn_dim"],
        num_heads=settings["encoder_attention_heads"],
        dropout=settings.get("dropout", TransformerConfig.dropout),
        activation=_ACTIVATIONS[settings["activation_function"]],
        layer_norm_epsilon=1e-5,
        max_length=settings["max_position_embeddings"],
        pad_id=vocabulary.pad_id,
        start_id=vocabulary.start_id,
        end_id=vocabulary.end_id,
    )


def special_ids(settings: dict[str, Any]) -> dict[str, int]:
    ids = {
        "pad_id": settings["pad_token_id"],
        "start_id": settings["decoder_start_token_id"],
        "end_id": settings["eos_token_id"],
    }
    TransformerConfig(vocab_size=settings["vocab_size"], **ids)  # It checks types and ranges.
    return ids


def prepare(weights: Weights, description: Description) -> Description:
    merge_embeddings(weights)
    config = description.config
    bias = weights.read(_BIAS).ravel() if _BIAS in weights.names else np.zeros(config.vocab_size)
    weights.put(_BIAS, np.where(np.arange(len(bias)) == config.pad_id, _PADDING_BIAS, bias))
    return description


def merge_embeddings(weights: Weights) -> None:
    """Keeps one copy of the tied matrix, and none of the sinusoids, which are computed."""
    weights.merge_copies(_EMBEDDINGS)
    if weights.differ(_SHARED, _HEAD):  # Some releases of the converter left an untrained matrix.
        logger.warning(
            f"The {_HEAD} of {weights.source} differs from its embeddings. It is left out, "
            "because config.json ties the two."
        )
        weights.discard([_HEAD])
    weights.merge_copies([_SHARED, _HEAD])
    weights.discard(name for name in weights.names if "embed_positions" in name)


def their_name(path: str, config: TransformerConfig) -> str:
    """`encoder_0/self_attention/key/kernel` is `model.encoder.layers.0.self_attn.k_proj.weight`."""
    layer, *parts, weight = path.split("/")
    if layer == "embedding":
        return _BIAS if weight == "bias" else _SHARED
    part = _PARTS.get("/".join(parts)) or f"{_PARTS[parts[0]]}.{_PROJECTIONS[parts[1]]}"
    kind = "bias" if weight in ("bias", "beta") else "weight"
    return f"model.{layer.replace('_', '.layers.')}.{part}.{kind}"


def _language(code: object) -> str | None:
    """None for a multilingual model's list or group, such as `fr+es`, `ROMANCE` or `roa`."""
    if not isinstance(code, str):
        return None
    return code if re.fullmatch("[a-z]{2}", code) else languages.known(code)


def check_supported(
    folder: hub.Folder, settings: dict[str, Any], tokenizer: dict[str, Any]
) -> None:
    found = {name: settings.get(name, default) for name, (_, default) in _REQUIRED.items()}
    refused = {name: value for name, value in found.items() if value != _REQUIRED[name][0]}
    if settings["activation_function"] not in _ACTIVATIONS:
        refused["activation_function"] = settings["activation_function"]
    refused |= {name: True for name in _TOKENIZER_OPTIONS if tokenizer.get(name)}
    for name in ("vocab_size", "encoder_ffn_dim", "encoder_attention_heads"):
        other = "decoder_" + name.removeprefix("encoder_")
        if settings.get(other) not in (None, settings[name]):
            refused[other] = f"{settings[other]} beside {name}={settings[name]}"
    if refused:
        named = ", ".join(f"{name}={value}" for name, value in refused.items())
        raise UserError(f"{folder} cannot be imported. Not supported: {named}.")


def _vocabulary(folder: hub.Folder, settings: dict[str, Any], codes: Languages) -> PairedVocabulary:
    ids, size = folder.json("vocab.json"), settings["vocab_size"]
    special = special_ids(settings)
    if len(ids) != size or set(map(str, ids.values())) != set(map(str, range(size))):
        raise UserError(f"The vocab.json of {folder} does not number {size:,} pieces from 0.")
    if "<unk>" not in ids:
        raise UserError(f"The vocab.json of {folder} has no <unk>.")
    source, target = (folder.file(name).read_bytes() for name in ("source.spm", "target.spm"))
    try:
        if not source or not target:
            raise ValueError
        pieces = sorted(ids, key=lambda piece: int(ids[piece]))
        parts = source, target, pieces, special | {"unknown_id": ids["<unk>"]}
        vocabulary = PairedVocabulary(*parts)
    except (RuntimeError, ValueError):
        raise UserError(
            f"The source.spm or target.spm of {folder} is not a SentencePiece model.{LFS}"
        ) from None
    for side in ("source", "target"):
        frequent = vocabulary.side_pieces(target=side == "target")[:1000]
        if sum(piece in ids for piece in frequent) < len(frequent) / 2:
            raise UserError(
                f"The vocab.json of {folder} lacks most pieces of its {side}.spm. The model "
                "probably has separate vocabularies, which are not supported."
            )
    # No file says whether the model's text was normalised, as that of the older ones was.
    if vocabulary.unknown_id in vocabulary.encode(_CURLY_QUOTES):
        return PairedVocabulary(*parts, moses=codes)
    return vocabulary
