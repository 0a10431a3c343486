"""T5 and the models of its shape, such as mT5, FLAN-T5 and MADLAD-400."""

import base64
import dataclasses
import re
from typing import Any

from google.protobuf.message import DecodeError
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from tf_transformer.config import DecodingConfig, TransformerConfig
from tf_transformer.errors import UserError
from tf_transformer.importers import generation, hub
from tf_transformer.importers.tensors import LFS, Weights
from tf_transformer.stored.model_directory import Description, Languages
from tf_transformer.text.prefixes import Prefixes
from tf_transformer.text.vocabulary import UNKNOWN_MARK, Vocabulary

# What `transformers` assumes where config.json is silent.
_DEFAULTS: dict[str, Any] = {
    "feed_forward_proj": "relu",
    "relative_attention_num_buckets": 32,
    "relative_attention_max_distance": 128,
    "layer_norm_epsilon": 1e-6,
    "dropout_rate": 0.1,
    "n_positions": 512,
    "tie_word_embeddings": True,
    "pad_token_id": 0,
    "eos_token_id": 1,
}
_MT5_DEFAULTS: dict[str, Any] = {"feed_forward_proj": "gated-gelu", "scale_decoder_outputs": False}
_SENTINELS = 100  # The tokens that `transformers` adds after the pieces of spiece.model.
_ACTIVATIONS = {
    **{name: name for name in ("relu", "gelu", "swish")},
    **{"silu": "swish", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"},
}
_SHARED, _HEAD = "shared.weight", "lm_head.weight"
_EMBEDDINGS = (_SHARED, "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
# The first checkpoints have this table, which nothing reads.
_UNUSED = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
_ATTENTION = {"self_attention": "SelfAttention", "cross_attention": "EncDecAttention"}
_SUBLAYERS = {
    "encoder": ("self_attention", "feed_forward"),
    "decoder": ("self_attention", "cross_attention", "feed_forward"),
}
_Piece = ModelProto.SentencePiece


def describe(folder: hub.Folder, settings: dict[str, Any], wanted: Languages) -> Description:
    defaults = _DEFAULTS | (_MT5_DEFAULTS if settings["model_type"] == "mt5" else {})
    settings = defaults | {name: value for name, value in settings.items() if value is not None}
    kind = settings["feed_forward_proj"]
    activation = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    if (activation := settings.get("dense_act_fn", activation)) not in _ACTIVATIONS:
        raise UserError(
            f"{folder} cannot be imported. Not supported: feed_forward_proj={kind} with "
            f"dense_act_fn={activation}."
        )
    config = TransformerConfig(
        vocab_size=settings["vocab_size"],
        num_encoder_layers=settings["num_layers"],
        num_decoder_layers=settings.get("num_decoder_layers", settings["num_layers"]),
        d_model=settings["d_model"],
        d_ff=settings["d_ff"],
        num_heads=settings["num_heads"],
        d_k=settings["d_kv"],
        d_v=settings["d_kv"],
        attention="dot_product",
        positions="relative",
        relative_buckets=settings["relative_attention_num_buckets"],
        relative_max_distance=settings["relative_attention_max_distance"],
        norm="rms",
        norm_first=True,
        layer_norm_epsilon=settings["layer_norm_epsilon"],
        use_bias=False,
        gated=kind.startswith("gated-"),
        activation=_ACTIVATIONS[activation],
        embedding_scale=1.0,
        dropout=settings["dropout_rate"],
        max_length=settings["n_positions"],
        pad_id=settings["pad_token_id"],
        start_id=settings.get("decoder_start_token_id", settings["pad_token_id"]),
        end_id=settings["eos_token_id"],
    )
    # transformers 4 scales the logits of a tied matrix. Release 5 has a setting for that.
    if settings.get("scale_decoder_outputs", settings["tie_word_embeddings"]):
        config = config.replace(logit_scale=config.d_model**-0.5)
    config = config.replace(tie_output=settings["tie_word_embeddings"])
    vocabulary = _vocabulary(folder, config)
    source_lang, by_language = _prefixes(settings, vocabulary)
    vocabulary = vocabulary.with_prefixes(Prefixes(by_language))
    decoding = generation.decoding(folder, settings, config, DecodingConfig())
    return Description(config, vocabulary, Languages(source_lang), decoding)


def prepare(weights: Weights, description: Description) -> Description:
    weights.merge_copies(_EMBEDDINGS)
    weights.discard([_UNUSED])
    # transformers 5 calls every model tied, so only the weights tell.
    if description.config.tie_output and not weights.differ(_SHARED, _HEAD):
        weights.merge_copies([_SHARED, _HEAD])
        return description
    return dataclasses.replace(description, config=description.config.replace(tie_output=False))


def their_name(path: str, config: TransformerConfig) -> str:
    """`encoder_0/self_attention/key/kernel` is `encoder.block.0.layer.0.SelfAttention.k.weight`."""
    layer, *parts, weight = path.split("/")
    if layer == "embedding":
        return _HEAD if weight == "output_embeddings" else _SHARED
    stack, which = layer.split("_")
    if which == "norm":
        return f"{stack}.final_layer_norm.weight"
    if which == "positions":
        return f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
    sublayer = parts[0].removesuffix("_norm")
    if sublayer != parts[0]:
        part = "layer_norm"
    elif sublayer in _ATTENTION:
        part = f"{_ATTENTION[sublayer]}.{parts[1][0]}"
    else:
        matrices = {"inner": "wi_0" if config.gated else "wi", "linear": "wi_1", "output": "wo"}
        part = f"DenseReluDense.{matrices[parts[1]]}"
    return f"{stack}.block.{which}.layer.{_SUBLAYERS[stack].index(sublayer)}.{part}.weight"


def _prefixes(
    settings: dict[str, Any], vocabulary: Vocabulary
) -> tuple[str | None, dict[str, str]]:
    """The source language, and each target's prefix: T5 lists tasks, and MADLAD has pieces."""
    tasks = [
        (found[1], found[2], task["prefix"].strip())
        for name, task in settings.get("task_specific_params", {}).items()
        if (found := re.fullmatch("translation_(.+)_to_(.+)", name)) and task.get("prefix")
    ]
    if tasks:
        first = tasks[0][0]
        return first, {target: prefix for source, target, prefix in tasks if source == first}
    tags = (re.fullmatch(r"<2([a-z]{2,3}(_\w+)?)>", piece) for piece in vocabulary.side_pieces())
    return None, {tag[1]: tag[0] for tag in tags if tag}


def _vocabulary(folder: hub.Folder, config: TransformerConfig) -> Vocabulary:
    """Its SentencePiece model, with a silent piece for each row of the embeddings beyond that."""
    path = folder.find("spiece.model")
    tokenizer = folder.json("tokenizer.json", optional=True)
    if not path and not tokenizer:
        raise folder.lacks("neither spiece.model nor tokenizer.json.")
    try:
        model = ModelProto.FromString(path.read_bytes()) if path else _from_json(tokenizer)
        size = len(model.pieces)
        added = [one for one in tokenizer.get("added_tokens", []) if one["id"] >= size]
        words = [one["content"] for one in added if not one["special"]]
        Vocabulary(model.SerializeToString())  # SentencePiece checks it.
    except (DecodeError, RuntimeError, ValueError, KeyError, TypeError):
        raise UserError(
            f"The {path.name if path else 'tokenizer.json'} of {folder} is not a SentencePiece "
            f"model.{LFS}"
        ) from None
    if words:
        raise UserError(f"{folder} has added tokens, such as {words[0]!r}, which is not supported.")
    # Checkpoints round their embeddings up, to a multiple of 128 or a little more.
    spare = max(len(added), _SENTINELS) + max(128, config.vocab_size // 32)
    if not size <= config.vocab_size <= size + spare:
        raise UserError(
            f"The tokeniser of {folder} has {size:,} pieces, but vocab_size={config.vocab_size}. "
            "It is probably that of another model."
        )
    for id in range(size, config.vocab_size):
        model.pieces.add(piece=f"<unused_{id}>", type=_Piece.CONTROL)
    model.trainer_spec.unk_surface = UNKNOWN_MARK
    special_ids = {name: getattr(config, name) for name in ("pad_id", "start_id", "end_id")}
    return Vocabulary(model.SerializeToString(), special_ids)


def _from_json(tokenizer: dict[str, Any]) -> ModelProto:
    """transformers 5 saves the pieces, their scores and the normalising table in this form only."""
    unigram, model = tokenizer["model"], ModelProto()
    if unigram["type"] != "Unigram":
        raise ValueError
    special = {one["id"] for one in tokenizer["added_tokens"] if one["special"]}
    model.trainer_spec.byte_fallback = unigram.get("byte_fallback", False)
    for id, (piece, score) in enumerate(unigram["vocab"]):
        kind = _Piece.CONTROL if id in special else _Piece.NORMAL
        if model.trainer_spec.byte_fallback and re.fullmatch("<0x[0-9A-F]{2}>", piece):
            kind = _Piece.BYTE
        model.pieces.add(
            piece=piece, score=score, type=_Piece.UNKNOWN if id == unigram["unk_id"] else kind
        )
    normalizer = tokenizer["normalizer"] or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if table := step.get("precompiled_charsmap"):
            model.normalizer_spec.precompiled_charsmap = base64.b64decode(table)
    return model
