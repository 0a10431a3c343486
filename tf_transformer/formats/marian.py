"""Reading an OPUS-MT model, as `transformers` stores it, into an ordinary model directory."""

import json
import logging
import re
from pathlib import Path
from typing import Any

import numpy as np

from tf_transformer import files
from tf_transformer.config import DecodingConfig, TransformerConfig
from tf_transformer.corpus import languages
from tf_transformer.errors import UserError
from tf_transformer.formats import hub
from tf_transformer.model_directory import Description, Languages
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
_SEARCH_NOT_FOLLOWED = {
    "begin_suppress_tokens": [],
    "do_sample": False,
    "early_stopping": False,
    "encoder_no_repeat_ngram_size": 0,
    "forced_bos_token_id": None,
    "min_length": 0,
    "min_new_tokens": 0,
    "num_beam_groups": 1,
    "repetition_penalty": 1.0,
    "sequence_bias": [],
    "suppress_tokens": [],
}
# Marian has no padding piece. Conversion added one, untrained, and its logit of zero can take most
# of the probability. This bias takes it out before the softmax, in every engine and in training.
_PADDING_BIAS = -1000.0
_SHARED, _HEAD = "model.shared.weight", "lm_head.weight"
_TIED = (_SHARED, "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight", _HEAD)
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


def import_model(source: files.PathLike, output: files.PathLike) -> Description:
    """Writes the model in a folder, or with a name on the Hugging Face Hub, to a new `output`."""
    with files.atomic_directory(Path(output).expanduser()) as partial:
        folder = hub.Folder(str(source))
        settings = _read_json(folder, "config.json")
        try:
            description = _describe(folder, settings)
        except (KeyError, TypeError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UserError(f"The config.json of {source} is damaged: {fault}.") from None
        arrays = folder.weights()

        from tf_transformer.model import storage

        model = storage.float32_model(description.config)
        _set_weights(model, arrays, str(source))
        storage.save_model(model, description, partial)
    return description


def _describe(folder: hub.Folder, settings: dict[str, Any]) -> Description:
    if (kind := settings.get("model_type")) != "marian":
        raise UserError(f"{folder} has model_type={kind}; only Marian models can be imported.")
    tokenizer = _read_json(folder, "tokenizer_config.json", optional=True)
    _check_supported(folder, settings, tokenizer)
    vocabulary = _vocabulary(folder, settings, tokenizer)
    config = TransformerConfig(
        vocab_size=settings["vocab_size"],
        num_encoder_layers=settings["encoder_layers"],
        num_decoder_layers=settings["decoder_layers"],
        d_model=settings["d_model"],
        d_ff=settings["encoder_ffn_dim"],
        num_heads=settings["encoder_attention_heads"],
        positions="sines_then_cosines",
        output_bias=True,
        dropout=settings.get("dropout", TransformerConfig.dropout),
        activation=_ACTIVATIONS[settings["activation_function"]],
        layer_norm_epsilon=1e-5,
        max_length=settings["max_position_embeddings"],
        pad_id=vocabulary.pad_id,
        start_id=vocabulary.start_id,
        end_id=vocabulary.end_id,
    )
    codes = (_language(tokenizer.get(f"{side}_lang")) for side in ("source", "target"))
    generation = settings | _read_json(folder, "generation_config.json", optional=True)
    return Description(config, vocabulary, Languages(*codes), _decoding(generation))


def _language(code: object) -> str | None:
    """None for a multilingual model's list or group, such as `fr+es`, `ROMANCE` or `roa`."""
    if not isinstance(code, str):
        return None
    return code if re.fullmatch("[a-z]{2}", code) else languages.known(code)


def _check_supported(
    folder: hub.Folder, settings: dict[str, Any], tokenizer: dict[str, Any]
) -> None:
    found = {name: settings.get(name, default) for name, (_, default) in _REQUIRED.items()}
    refused = {name: value for name, value in found.items() if value != _REQUIRED[name][0]}
    if settings["activation_function"] not in _ACTIVATIONS:
        refused["activation_function"] = settings["activation_function"]
    if tokenizer.get("separate_vocabs"):
        refused["separate_vocabs"] = True
    for name in ("vocab_size", "encoder_ffn_dim", "encoder_attention_heads"):
        other = "decoder_" + name.removeprefix("encoder_")
        if settings.get(other) not in (None, settings[name]):
            refused[other] = f"{settings[other]} beside {name}={settings[name]}"
    if refused:
        named = ", ".join(f"{name}={value}" for name, value in refused.items())
        raise UserError(f"{folder} cannot be imported. Not supported: {named}.")


def _vocabulary(
    folder: hub.Folder, settings: dict[str, Any], tokenizer: dict[str, Any]
) -> PairedVocabulary:
    ids, size = _read_json(folder, "vocab.json"), settings["vocab_size"]
    special = {
        "pad_id": settings["pad_token_id"],
        "start_id": settings["decoder_start_token_id"],
        "end_id": settings["eos_token_id"],
    }
    TransformerConfig(vocab_size=size, **special)  # It checks their types and ranges.
    if len(ids) != size or set(map(str, ids.values())) != set(map(str, range(size))):
        raise UserError(f"The vocab.json of {folder} does not number {size:,} pieces from 0.")
    if "<unk>" not in ids:
        raise UserError(f"The vocab.json of {folder} has no <unk>.")
    source, target = (folder.file(name).read_bytes() for name in ("source.spm", "target.spm"))
    try:
        if not source or not target:
            raise ValueError
        pieces = sorted(ids, key=lambda piece: int(ids[piece]))
        vocabulary = PairedVocabulary(
            source, target, pieces, special | {"unknown_id": ids["<unk>"]}
        )
    except (RuntimeError, ValueError):
        raise UserError(
            f"The source.spm or target.spm of {folder} is not a SentencePiece model.{hub.LFS}"
        ) from None
    for side in ("source", "target"):
        frequent = vocabulary.side_pieces(target=side == "target")[:1000]
        if sum(piece in ids for piece in frequent) < len(frequent) / 2:
            raise UserError(
                f"The vocab.json of {folder} lacks most pieces of its {side}.spm. The model "
                "probably has separate vocabularies, which are not supported."
            )
    return vocabulary


def _decoding(generation: dict[str, Any]) -> DecodingConfig:
    given = {name: value for name, value in generation.items() if value is not None}
    others = [n for n, plain in _SEARCH_NOT_FOLLOWED.items() if given.get(n, plain) != plain]
    if given.get("bad_words_ids", []) not in ([], [[given.get("pad_token_id")]]):
        others.append("bad_words_ids")
    if others:
        logger.warning(f"The model's search does not follow its {', '.join(others)}.")
    return DecodingConfig(
        beam_style="marian",
        beam_size=given.get("num_beams", 1),
        length_penalty=given.get("length_penalty", 1.0),
        no_repeat_ngram_size=given.get("no_repeat_ngram_size", 0),
    )


def _with_one_embedding(arrays: dict[str, np.ndarray], source: str) -> dict[str, np.ndarray]:
    """Files hold any number of the tied matrix's copies. This keeps one, under the first name."""
    names = [name for name in _TIED if name in arrays]
    if not names:
        return arrays
    matrix = arrays[names[0]]
    for name in names[1:]:
        if np.array_equal(arrays[name], matrix):
            continue
        if name != _HEAD:
            raise UserError(f"{source} cannot be imported: its embeddings are not tied.")
        # Some releases of the converter left an untrained matrix here.
        logger.warning(
            f"The {_HEAD} of {source} differs from its embeddings. It is left out, "
            "because config.json ties the two."
        )
    return {name: value for name, value in arrays.items() if name not in _TIED} | {_SHARED: matrix}


def _set_weights(model: Any, arrays: dict[str, np.ndarray], source: str) -> None:
    arrays = _with_one_embedding(arrays, source)
    # The sinusoids are computed, not read.
    arrays = {name: value for name, value in arrays.items() if "embed_positions" not in name}
    bias = arrays.get("final_logits_bias", np.zeros(model.config.vocab_size))
    arrays["final_logits_bias"] = bias.ravel()
    for path, weight in model.named_weights().items():
        if (value := arrays.pop(name := _their_name(path), None)) is None:
            raise UserError(f"The weights of {source} lack {name}.")
        value = value.T if weight.name == "kernel" else value  # Theirs are [out, in].
        if value.shape != weight.shape or not np.isfinite(value).all():
            raise UserError(f"{name} in {source} is not finite, or does not fit its config.json.")
        value = value.astype(np.float32)
        if name == "final_logits_bias":
            value[model.config.pad_id] = _PADDING_BIAS
        weight.assign(value)
    if arrays:
        raise UserError(f"{source} has weights that are not supported, such as {min(arrays)}.")


def _their_name(path: str) -> str:
    """`encoder_0/self_attention/key/kernel` is `model.encoder.layers.0.self_attn.k_proj.weight`."""
    layer, *parts, weight = path.split("/")
    if layer == "embedding":
        return "final_logits_bias" if weight == "bias" else _SHARED
    part = _PARTS.get("/".join(parts)) or f"{_PARTS[parts[0]]}.{_PROJECTIONS[parts[1]]}"
    kind = "bias" if weight in ("bias", "beta") else "weight"
    return f"model.{layer.replace('_', '.layers.')}.{part}.{kind}"


def _read_json(folder: hub.Folder, name: str, optional: bool = False) -> dict[str, Any]:
    if optional and not folder.find(name):
        return {}
    text = folder.file(name).read_bytes()
    try:
        content = json.loads(text)
    except ValueError as error:
        raise UserError(f"The {name} of {folder} is not JSON: {error}.{hub.LFS}") from None
    if not isinstance(content, dict):
        raise UserError(f"The {name} of {folder} is not a JSON object.")
    return content
