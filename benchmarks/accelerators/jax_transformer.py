"""The peer: the paper's Transformer and Adam as one would write them in plain JAX.

It has one matrix for Q, K and V, JAX's own attention and its fast `rbg` random numbers. It reads
the same packed rows, and keeps the same things in float32.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Task = dict[str, Any]


def first_state(task: Task) -> Any:
    """(weights, Adam's moments, the step)."""
    d, keys = task["d_model"], iter(jax.random.split(jax.random.key(0), 1000))

    def dense(inputs: int, outputs: int) -> Any:
        kernel = jax.nn.initializers.glorot_uniform()(next(keys), (inputs, outputs))
        return kernel, jnp.zeros(outputs)

    def norm() -> Any:
        return jnp.ones(d), jnp.zeros(d)

    def layer(decodes: bool) -> Any:
        parts = {
            "self": (dense(d, 3 * d), dense(d, d), norm()),
            "feed_forward": (dense(d, task["d_ff"]), dense(task["d_ff"], d), norm()),
        }
        if decodes:
            parts["cross"] = (dense(d, d), dense(d, 2 * d), dense(d, d), norm())
        return parts

    weights = {
        "embedding": jax.random.normal(next(keys), (task["vocab_size"], d)) * d**-0.5,
        "encoder": [layer(False) for _ in range(task["num_encoder_layers"])],
        "decoder": [layer(True) for _ in range(task["num_decoder_layers"])],
    }
    moments = [jax.tree.map(jnp.zeros_like, weights) for _ in range(2)]
    return weights, *moments, jnp.zeros((), jnp.int32)


def mean_loss(task: Task, weights: Any, batch: Sequence[jax.Array], key: jax.Array) -> jax.Array:
    source, inputs, source_segments, target_segments, targets = batch
    d, rate, dtype = task["d_model"], task["dropout"], jnp.dtype(task["precision"])
    keys = iter(
        jax.random.split(key, 2 + 2 * len(weights["encoder"]) + 3 * len(weights["decoder"]))
    )

    def dropout(x):
        return jnp.where(jax.random.bernoulli(next(keys), 1 - rate, x.shape), x / (1 - rate), 0)

    def dense(layer, x):
        return x @ layer[0].astype(dtype) + layer[1].astype(dtype)

    def add_and_norm(norm, x, y):
        x = (x + dropout(y)).astype(jnp.float32)
        return (jax.nn.standardize(x, epsilon=1e-6) * norm[0] + norm[1]).astype(dtype)

    def attend(parts, mask):
        heads = (part.reshape(*part.shape[:2], task["num_heads"], -1) for part in parts)
        output = jax.nn.dot_product_attention(*heads, mask=mask[:, None])
        return output.reshape(parts[0].shape)

    def same(queries, keys):
        return queries[:, :, None] == keys[:, None]

    def embed(ids, segments):
        positions = jnp.tril(same(segments, segments), -1).sum(-1)
        angles = positions[..., None] * (1e4 ** -(np.arange(0, d, 2) / d)).astype(np.float32)
        waves = jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(*ids.shape, d)
        return dropout((weights["embedding"][ids] * d**0.5 + waves).astype(dtype))

    def run(layers, x, mask, memory=None):
        for layer in layers:
            fused, output, norm = layer["self"]
            x = add_and_norm(
                norm, x, dense(output, attend(jnp.split(dense(fused, x), 3, -1), mask))
            )
            if memory is not None:
                query, fused, output, norm = layer["cross"]
                parts = [dense(query, x), *jnp.split(dense(fused, memory), 2, -1)]
                attended = attend(parts, same(target_segments, source_segments))
                x = add_and_norm(norm, x, dense(output, attended))
            inner, output, norm = layer["feed_forward"]
            x = add_and_norm(norm, x, dense(output, jax.nn.relu(dense(inner, x))))
        return x

    x, y = embed(source, source_segments), embed(inputs, target_segments)
    memory = run(weights["encoder"], x, same(source_segments, source_segments))
    y = run(weights["decoder"], y, jnp.tril(same(target_segments, target_segments)), memory)
    logits = (y @ weights["embedding"].astype(dtype).T).astype(jnp.float32)
    smoothed = 0.9 * jax.nn.one_hot(targets, task["vocab_size"]) + 0.1 / task["vocab_size"]
    losses = -(smoothed * jax.nn.log_softmax(logits)).sum(-1)
    return losses.mean(where=target_segments > 0)


def make_step(task: Task) -> jax.stages.Wrapped:
    """From (batch, state) to (loss, state), in place."""

    def step(batch: Sequence[jax.Array], state: Any) -> tuple[jax.Array, Any]:
        weights, first, second, done = state
        key, count = jax.random.fold_in(jax.random.key(1, impl="rbg"), done), done + 1.0
        loss, gradients = jax.value_and_grad(functools.partial(mean_loss, task))(
            weights, batch, key
        )
        rate = task["d_model"] ** -0.5 * jnp.minimum(count**-0.5, count * 4000**-1.5)
        rate *= jnp.sqrt(1 - 0.98**count) / (1 - 0.9**count)
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradients)
        second = jax.tree.map(lambda v, g: 0.98 * v + 0.02 * g * g, second, gradients)
        weights = jax.tree.map(
            lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-9), weights, first, second
        )
        return loss, (weights, first, second, done + 1)

    return jax.jit(step, donate_argnums=1)
