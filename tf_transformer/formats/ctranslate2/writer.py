"""Writing a CTranslate2 model, through its own specification of a Transformer."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from tf_transformer.config import TransformerConfig
from tf_transformer.errors import UserError
from tf_transformer.formats import layout
from tf_transformer.formats.ctranslate2.engine import ctranslate2, most_extra_length
from tf_transformer.layers import FeedForward, MultiHeadAttention
from tf_transformer.model import Transformer
from tf_transformer.model_directory import Description

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "swish": "SWISH"}

# A setting that is not listed is refused unless it has its default, so none is dropped unseen.
_EXPRESSED = frozenset(
    {"vocab_size", "num_encoder_layers", "num_decoder_layers", "d_model", "d_ff", "num_heads"}
    | {"dropout", "norm_first", "activation", "layer_norm_epsilon", "max_length"}
    | {"pad_id", "start_id", "end_id", "positions", "output_bias"}
)


def write(
    model: Transformer, description: Description, directory: Path, quantize: str | None
) -> None:
    config, vocabulary = model.config, description.vocabulary
    check_expressible(config)
    spec = ctranslate2.specs.TransformerSpec.from_config(
        (config.num_encoder_layers, config.num_decoder_layers),
        config.num_heads,
        pre_norm=config.norm_first,
        activation=ctranslate2.specs.Activation[_ACTIVATIONS[config.activation]],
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
    layout.write_description(description, directory, "ctranslate2")


def check_expressible(config: TransformerConfig) -> None:
    """Refuses, by name, a setting that the export would lose."""
    plain = dict.fromkeys(("d_k", "d_v"), config.d_model / config.num_heads)
    refused = [
        field.name
        for field in dataclasses.fields(config)
        if field.name not in _EXPRESSED
        and getattr(config, field.name) not in (field.default, plain.get(field.name))
    ]
    if config.activation not in _ACTIVATIONS:
        refused.append("activation")
    if refused:
        settings = ", ".join(f"{name}={getattr(config, name)}" for name in refused)
        raise UserError(f"CTranslate2 cannot express {settings}; use saved_model or tflite.")


def _set_weights(spec: Any, model: Transformer, positions: int) -> None:
    embeddings = model.embedding.embeddings.numpy()
    # CTranslate2's own sinusoids are not the paper's, so every kind of position is a table.
    table = np.asarray(model.embedding.encoding(np.arange(positions)))
    for target in (spec.encoder.embeddings[0], spec.decoder.embeddings, spec.decoder.projection):
        target.weight = embeddings
    if model.embedding.bias is not None:
        spec.decoder.projection.bias = model.embedding.bias.numpy()
    for stack, layers, last_norm in (
        (spec.encoder, model.encoder_layers, model.encoder_norm),
        (spec.decoder, model.decoder_layers, model.decoder_norm),
    ):
        stack.position_encodings.encodings = table
        if last_norm is not None:
            _set_norm(stack.layer_norm, last_norm)
        for target, layer in zip(stack.layer, layers, strict=True):
            _set_attention(target.self_attention, layer.self_attention, layer.self_attention_norm)
            _set_feed_forward(target.ffn, layer.feed_forward, layer.feed_forward_norm)
    for target, layer in zip(spec.decoder.layer, model.decoder_layers, strict=True):
        _set_attention(target.attention, layer.cross_attention, layer.cross_attention_norm)


def _set_attention(target: Any, layer: MultiHeadAttention, norm: Any) -> None:
    """Projections of the same input are one matrix: all three, or the memory's two."""
    query, key, value = layer.query_dense, layer.key_dense, layer.value_dense
    fused = [[query, key, value]] if len(target.linear) == 2 else [[query], [key, value]]
    for linear, denses in zip(target.linear, [*fused, [layer.output_dense]], strict=True):
        _set_linear(linear, *denses)
    _set_norm(target.layer_norm, norm)


def _set_feed_forward(target: Any, layer: FeedForward, norm: Any) -> None:
    _set_linear(target.linear_0, layer.inner_dense)
    _set_linear(target.linear_1, layer.output_dense)
    _set_norm(target.layer_norm, norm)


def _set_linear(target: Any, *denses: Any) -> None:
    target.weight = np.concatenate([dense.kernel.numpy().T for dense in denses])  # [out, in]
    target.bias = np.concatenate([dense.bias.numpy() for dense in denses])


def _set_norm(target: Any, norm: Any) -> None:
    target.gamma, target.beta = norm.gamma.numpy(), norm.beta.numpy()
