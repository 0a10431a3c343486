"""Writing a CTranslate2 model, through its own specification of a Transformer."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from tf_transformer.config import TransformerConfig
from tf_transformer.engines.ctranslate2.engine import most_extra_length
from tf_transformer.engines.ctranslate2.lanes import ctranslate2
from tf_transformer.errors import UserError
from tf_transformer.layers import FeedForward, GatedFeedForward, MultiHeadAttention
from tf_transformer.layers.basic import LayerNorm
from tf_transformer.model import Transformer, copies
from tf_transformer.stored import layout
from tf_transformer.stored.model_directory import AlignmentSettings, Description
from tf_transformer.text.shortlist import Shortlist

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "swish": "SWISH"}

# A setting that is not listed is refused unless it has its default, so none is dropped unseen.
_EXPRESSED = frozenset(
    {"vocab_size", "num_encoder_layers", "num_decoder_layers", "d_model", "d_ff", "num_heads"}
    | {"dropout", "norm_first", "activation", "layer_norm_epsilon", "max_length"}
    | {"pad_id", "start_id", "end_id", "positions", "output_bias", "norm", "use_bias", "gated"}
    | {"relative_buckets", "relative_max_distance", "embedding_scale", "logit_scale", "tie_output"}
    | {"num_kv_heads", "attention", "d_k", "d_v", "attention_dropout", "activation_dropout"}
)


def write(
    model: Transformer, description: Description, directory: Path, quantize: str | None
) -> None:
    config, vocabulary = model.config, description.vocabulary
    check_expressible(config)
    if copies.plain_copy(model) is None:
        raise UserError(
            f"CTranslate2 has layers of its own, and cannot express what this "
            f"{type(model).__name__} changes in ours; use saved_model or tflite."
        )
    aligning = (description.alignment or AlignmentSettings.default(config)).of_one_layer(config)
    description = dataclasses.replace(description, alignment=aligning)
    spec = ctranslate2.specs.TransformerSpec.from_config(
        (config.num_encoder_layers, config.num_decoder_layers),
        config.num_heads,
        pre_norm=config.norm_first,
        activation=ctranslate2.specs.Activation[_ACTIVATIONS[config.activation]],
        relative_attention_bias=config.positions == "relative",
        ffn_glu=config.gated,
        rms_norm=config.norm == "rms",
        alignment_layer=aligning.layer,
        alignment_heads=config.num_heads,
    )
    beyond = 0 if config.longest_output else most_extra_length(description)
    _set_weights(spec, model, config.max_length + beyond)

    pieces = vocabulary.pieces(range(len(vocabulary)))
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.config.unk_token = pieces[vocabulary.unknown_id]
    spec.config.bos_token = spec.config.decoder_start_token = pieces[config.start_id]
    spec.config.eos_token = pieces[config.end_id]
    spec.config.add_source_eos = True
    spec.config.layer_norm_epsilon = config.layer_norm_epsilon

    spec.validate()
    spec.optimize(quantize)
    spec.save(str(directory))
    if (learned := directory / layout.SHORTLIST).exists():
        _write_map(Shortlist.load(learned), pieces, directory / layout.VOCABULARY_MAP)
        learned.unlink()
    layout.write_description(description, directory, "ctranslate2")


def _write_map(shortlist: Shortlist, pieces: list[str], path: Path) -> None:
    """A line has a source's piece and its translations. The first line is for every source."""
    rows = [("", shortlist.always), *zip(pieces, shortlist.translations, strict=True)]
    lines = (f"{key}\t{' '.join(pieces[id] for id in np.unique(ids))}\n" for key, ids in rows)
    path.write_bytes("".join(lines).encode())


def check_expressible(config: TransformerConfig) -> None:
    """Refuses, by name, a setting that the export would lose."""
    refused = [
        field.name
        for field in dataclasses.fields(config)
        if field.name not in _EXPRESSED and getattr(config, field.name) != field.default
    ]
    if config.attention == "additive":
        refused.append("attention")
    plain = config.d_model // config.num_heads
    if (config.d_k or plain) != (config.d_v or plain):  # A head has one width.
        refused += [name for name in ("d_k", "d_v") if getattr(config, name)]
    if config.activation not in _ACTIVATIONS:
        refused.append("activation")
    if refused:
        settings = ", ".join(f"{name}={getattr(config, name)}" for name in refused)
        raise UserError(f"CTranslate2 cannot express {settings}; use saved_model or tflite.")


def _set_weights(spec: Any, model: Transformer, positions: int) -> None:
    embedding = model.embedding
    spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = (
        embedding.embeddings.numpy()
    )
    spec.decoder.projection.weight = embedding.output_matrix.numpy()
    if embedding.bias is not None:
        spec.decoder.projection.bias = embedding.bias.numpy()
    if embedding.logit_scale != 1:
        spec.decoder.scale_outputs = np.float32(embedding.logit_scale)
    for stack, layers, last_norm, relative in (
        (spec.encoder, model.encoder_layers, model.encoder_norm, model.encoder_positions),
        (spec.decoder, model.decoder_layers, model.decoder_norm, model.decoder_positions),
    ):
        if model.config.embedding_scale is not None:
            stack.scale_embeddings = np.float32(embedding.scale)
        # CTranslate2's own sinusoids are not the paper's, and it adds them unless it has a table.
        if embedding.positions:
            stack.position_encodings.encodings = np.asarray(
                embedding.encoding(np.arange(positions))
            )
        elif relative is None:
            stack.position_encodings.encodings = np.zeros((positions, embedding.d_model), "float32")
        if last_norm is not None:
            _set_norm(stack.layer_norm, last_norm)
        for target, layer in zip(stack.layer, layers, strict=True):
            target.self_attention = _attention(
                layer.self_attention, layer.self_attention_norm, relative
            )
            _set_feed_forward(target.ffn, layer.feed_forward, layer.feed_forward_norm)
    for target, layer in zip(spec.decoder.layer, model.decoder_layers, strict=True):
        target.attention = _attention(layer.cross_attention, layer.cross_attention_norm)


def _attention(layer: MultiHeadAttention, norm: Any, relative: Any = None) -> Any:
    """Projections of the same input are one matrix: all three, or the memory's two."""
    to_itself = layer.name == "self_attention"
    spec = ctranslate2.specs.attention_spec.MultiHeadAttentionSpec(
        self_attention=to_itself,
        rms_norm=not isinstance(norm, LayerNorm),
        head_dim=layer.d_k,
        num_heads_kv=layer.num_kv_heads,
        relative_attention_bias=relative is not None,
        rotary_dim=layer.d_k if layer.rotary else None,
        rotary_interleave=False,
    )
    query, key, value = layer.query_dense, layer.key_dense, layer.value_dense
    fused = [[query, key, value]] if to_itself else [[query], [key, value]]
    for linear, denses in zip(spec.linear, [*fused, [layer.output_dense]], strict=True):
        _set_linear(linear, *denses)
    _set_norm(spec.layer_norm, norm)
    if layer.attention == "dot_product":
        spec.queries_scale = np.float32(1)
    if relative is not None:
        spec.relative_attention_bias = relative.bias.numpy()
        spec.relative_attention_max_distance = np.int32(relative.max_distance)
    return spec


def _set_feed_forward(target: Any, layer: FeedForward, norm: Any) -> None:
    _set_linear(target.linear_0, layer.inner_dense)
    if isinstance(layer, GatedFeedForward):
        _set_linear(target.linear_0_noact, layer.linear_dense)
    _set_linear(target.linear_1, layer.output_dense)
    _set_norm(target.layer_norm, norm)


def _set_linear(target: Any, *denses: Any) -> None:
    target.weight = np.concatenate([dense.kernel.numpy().T for dense in denses])  # [out, in]
    if denses[0].use_bias:
        target.bias = np.concatenate([dense.bias.numpy() for dense in denses])


def _set_norm(target: Any, norm: Any) -> None:
    target.gamma = norm.gamma.numpy()
    if isinstance(norm, LayerNorm):
        target.beta = norm.beta.numpy()
