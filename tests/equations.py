"""The paper's equations in NumPy, one head at a time, sharing no code with the package.

A layer gives only its weights. Every setting comes from the test, so a layer that loses or
misreads one is found out.
"""

from typing import NamedTuple

import numpy as np


class Settings(NamedTuple):
    """Named as in `TransformerConfig`. Widths are left out: they are the weights' shapes."""

    num_heads: int
    num_encoder_layers: int = 1
    num_decoder_layers: int = 1
    attention: str = "scaled_dot_product"
    attention_window: int | None = None
    positions: str = "sinusoids"
    output_bias: bool = False
    norm_first: bool = False


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def dense(layer, x):
    kernel, bias = (weight.astype(np.float64) for weight in layer.get_weights())
    return x @ kernel + bias


def layer_norm(layer, x, epsilon=1e-6):
    gamma, beta = layer.get_weights()
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + epsilon) * gamma + beta


def multi_head(settings, layer, queries, memory, allowed=None):
    """One sentence: [queries, width] and [keys, width]."""
    projected = (
        dense(layer.query_dense, queries),
        dense(layer.key_dense, memory),
        dense(layer.value_dense, memory),
    )
    heads = []
    parts = zip(*(np.split(x, settings.num_heads, -1) for x in projected), strict=True)
    for head, (q, k, v) in enumerate(parts):
        scores = q @ k.T
        if settings.attention == "scaled_dot_product":
            scores /= np.sqrt(k.shape[-1])
        if settings.attention == "additive":
            vector = layer.score_vector.numpy()[head]
            scores = np.array([[vector @ np.tanh(one + key) for key in k] for one in q])
        heads.append(softmax(scores if allowed is None else np.where(allowed, scores, -np.inf)) @ v)
    return dense(layer.output_dense, np.concatenate(heads, -1))


def feed_forward(layer, x):
    return dense(layer.output_dense, np.maximum(0, dense(layer.inner_dense, x)))


def positional_encoding(length, d_model):
    table = np.zeros((length, d_model))
    for position in range(length):
        for i in range(d_model // 2):
            table[position, 2 * i] = np.sin(position / 10000 ** (2 * i / d_model))
            table[position, 2 * i + 1] = np.cos(position / 10000 ** (2 * i / d_model))
    return table


def add_and_norm(norm, x, sublayer, norm_first):
    return x + sublayer(layer_norm(norm, x)) if norm_first else layer_norm(norm, x + sublayer(x))


def block(settings, layer, x, memory=None):
    """An encoder layer, or with a memory a decoder layer."""
    distance = np.arange(len(x))[:, None] - np.arange(len(x))
    reach = settings.attention_window or len(x)
    sees = (distance <= reach) & (distance >= (-reach if memory is None else 0))

    def to_itself(y):
        return multi_head(settings, layer.self_attention, y, y, sees)

    def to_memory(y):
        return multi_head(settings, layer.cross_attention, y, memory)

    steps = [(layer.self_attention_norm, to_itself)]
    if memory is not None:
        steps += [(layer.cross_attention_norm, to_memory)]
    steps += [(layer.feed_forward_norm, lambda y: feed_forward(layer.feed_forward, y))]
    for norm, sublayer in steps:
        x = add_and_norm(norm, x, sublayer, settings.norm_first)
    return x


def transformer(settings, model, source, decoder_input):
    """The logits of one unpadded pair."""
    table = model.embedding.embeddings.numpy()
    d_model = table.shape[1]
    positions = positional_encoding(max(len(source), len(decoder_input)), d_model)
    if settings.positions == "learned":
        positions = model.embedding.position_embeddings.numpy().astype(np.float64)
    memory, x = (
        table[ids] * np.sqrt(d_model) + positions[: len(ids)] for ids in (source, decoder_input)
    )
    for n in range(settings.num_encoder_layers):
        memory = block(settings, model.encoder_layers[n], memory)
    if settings.norm_first:
        memory = layer_norm(model.encoder_norm, memory)
    for n in range(settings.num_decoder_layers):
        x = block(settings, model.decoder_layers[n], x, memory)
    if settings.norm_first:
        x = layer_norm(model.decoder_norm, x)
    return x @ table.T + (model.embedding.bias.numpy() if settings.output_bias else 0)


def smoothed_loss(logits, target, smoothing):
    """Summed over the tokens of one sentence."""
    log_probabilities = np.log(softmax(logits))
    right = log_probabilities[np.arange(len(target)), target]
    return -((1 - smoothing) * right + smoothing * log_probabilities.mean(-1)).sum()
