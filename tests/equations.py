"""The paper's equations in NumPy, one head at a time, sharing no code with the package.

A layer gives only its weights. Every setting comes from the test, so a layer that loses or
misreads one is found out.
"""

import math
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
    num_kv_heads: int | None = None
    relative_buckets: int = 32
    relative_max_distance: int = 128
    embedding_scale: float | None = None
    logit_scale: float = 1.0
    tie_output: bool = True
    use_bias: bool = True
    norm: str = "layer"
    activation: str = "relu"
    gated: bool = False


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def dense(settings, layer, x):
    if not settings.use_bias:
        (kernel,) = layer.get_weights()
        return x @ kernel.astype(np.float64)
    kernel, bias = (weight.astype(np.float64) for weight in layer.get_weights())
    return x @ kernel + bias


def normalized(settings, layer, x, epsilon=1e-6):
    if settings.norm == "rms":
        (gamma,) = layer.get_weights()
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + epsilon) * gamma
    gamma, beta = layer.get_weights()
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + epsilon) * gamma + beta


def rotated(x):
    """[length, depth]: dimensions i and i + depth/2 as one complex number, times e^(i pos θ_i)."""
    half = x.shape[1] // 2
    theta = 10000.0 ** (-np.arange(half) / half)
    points = (x[:, :half] + 1j * x[:, half:]) * np.exp(1j * np.outer(np.arange(len(x)), theta))
    return np.concatenate([points.real, points.imag], 1)


def bucket(settings, query, key, causal):
    """Counts the logarithmically spaced edges that the distance has reached, in whole numbers."""
    count = settings.relative_buckets // (1 if causal else 2)
    distance, exact = max(query - key, 0) if causal else abs(query - key), count // 2
    steps, far = count - exact, settings.relative_max_distance
    edges = sum(distance**steps >= exact ** (steps - n) * far**n for n in range(1, steps))
    return min(distance, exact) + edges + (count if key > query and not causal else 0)


def relative_bias(settings, layer, length, causal):
    """[heads, length, length], or None for other positions."""
    if settings.positions != "relative":
        return None
    places = range(length)
    buckets = [[bucket(settings, query, key, causal) for key in places] for query in places]
    (table,) = layer.get_weights()
    return table[np.array(buckets)].transpose(2, 0, 1)


def multi_head(settings, layer, queries, memory, allowed=None, bias=None, rotary=False):
    """One sentence: [queries, width] and [keys, width]."""
    shared = settings.num_kv_heads or settings.num_heads
    keys = np.split(dense(settings, layer.key_dense, memory), shared, -1)
    values = np.split(dense(settings, layer.value_dense, memory), shared, -1)
    projected = np.split(dense(settings, layer.query_dense, queries), settings.num_heads, -1)
    heads = []
    for head, q in enumerate(projected):
        group = head * shared // settings.num_heads
        k, v = keys[group], values[group]
        if rotary:
            q, k = rotated(q), rotated(k)
        scores = q @ k.T
        if settings.attention == "scaled_dot_product":
            scores /= np.sqrt(k.shape[-1])
        if settings.attention == "additive":
            vector = layer.score_vector.numpy()[group]
            scores = np.array([[vector @ np.tanh(one + key) for key in k] for one in q])
        if bias is not None:
            scores += bias[head]
        heads.append(softmax(scores if allowed is None else np.where(allowed, scores, -np.inf)) @ v)
    return dense(settings, layer.output_dense, np.concatenate(heads, -1))


ACTIVATIONS = {
    "relu": lambda x: np.maximum(0, x),
    "swish": lambda x: x / (1 + np.exp(-x)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}


def feed_forward(settings, layer, x):
    inner = ACTIVATIONS[settings.activation](dense(settings, layer.inner_dense, x))
    if settings.gated:
        inner *= dense(settings, layer.linear_dense, x)
    return dense(settings, layer.output_dense, inner)


def positional_encoding(length, d_model):
    table = np.zeros((length, d_model))
    for position in range(length):
        for i in range(d_model // 2):
            table[position, 2 * i] = np.sin(position / 10000 ** (2 * i / d_model))
            table[position, 2 * i + 1] = np.cos(position / 10000 ** (2 * i / d_model))
    return table


def add_and_norm(settings, norm, x, sublayer):
    if settings.norm_first:
        return x + sublayer(normalized(settings, norm, x))
    return normalized(settings, norm, x + sublayer(x))


def block(settings, layer, x, memory=None, bias=None):
    """An encoder layer, or with a memory a decoder layer."""
    distance = np.arange(len(x))[:, None] - np.arange(len(x))
    reach = settings.attention_window or len(x)
    sees = (distance <= reach) & (distance >= (-reach if memory is None else 0))

    def to_itself(y):
        rotary = settings.positions == "rotary"
        return multi_head(settings, layer.self_attention, y, y, sees, bias, rotary)

    def to_memory(y):
        return multi_head(settings, layer.cross_attention, y, memory)

    steps = [(layer.self_attention_norm, to_itself)]
    if memory is not None:
        steps += [(layer.cross_attention_norm, to_memory)]
    steps += [(layer.feed_forward_norm, lambda y: feed_forward(settings, layer.feed_forward, y))]
    for norm, sublayer in steps:
        x = add_and_norm(settings, norm, x, sublayer)
    return x


def transformer(settings, model, source, decoder_input):
    """The logits of one unpadded pair."""
    table = model.embedding.embeddings.numpy()
    d_model = table.shape[1]
    positions = positional_encoding(max(len(source), len(decoder_input)), d_model)
    if settings.positions == "learned":
        positions = model.embedding.position_embeddings.numpy().astype(np.float64)
    if settings.positions in ("relative", "rotary"):
        positions *= 0
    scale = settings.embedding_scale or np.sqrt(d_model)
    memory, x = (table[ids] * scale + positions[: len(ids)] for ids in (source, decoder_input))
    bias = relative_bias(settings, model.encoder_positions, len(memory), causal=False)
    for n in range(settings.num_encoder_layers):
        memory = block(settings, model.encoder_layers[n], memory, bias=bias)
    if settings.norm_first:
        memory = normalized(settings, model.encoder_norm, memory)
    bias = relative_bias(settings, model.decoder_positions, len(x), causal=True)
    for n in range(settings.num_decoder_layers):
        x = block(settings, model.decoder_layers[n], x, memory, bias)
    if settings.norm_first:
        x = normalized(settings, model.decoder_norm, x)
    output = table if settings.tie_output else model.embedding.output_embeddings.numpy()
    logits = x @ output.T * settings.logit_scale
    return logits + (model.embedding.bias.numpy() if settings.output_bias else 0)


def smoothed_loss(logits, target, smoothing):
    """Summed over the tokens of one sentence."""
    log_probabilities = np.log(softmax(logits))
    right = log_probabilities[np.arange(len(target)), target]
    return -((1 - smoothing) * right + smoothing * log_probabilities.mean(-1)).sum()
