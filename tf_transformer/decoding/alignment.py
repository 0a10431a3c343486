"""Which source pieces each piece of a translation came from, by encoder-decoder attention."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_transformer.backend import forward_pass
from tf_transformer.model.transformer import Transformer
from tf_transformer.stored.model_directory import AlignmentSettings

logger = logging.getLogger(__name__)


def attention(
    model: Transformer,
    source_ids: tf.Tensor,
    target_ids: tf.Tensor,
    settings: AlignmentSettings | None = None,
) -> tf.Tensor:
    """[batch, target_length, source_length], for padded pairs; both sides have their end id.

    Row t is the mean of the chosen heads: of some at the step that predicts piece t, and of others
    at the next step, which reads it. The rows of the end and of padding mean nothing. All is zero
    if the model's layers do not show their weights. A graph drops the layers above the last chosen
    one, and the output projection.
    """
    layers = cross_attention(model, source_ids, target_ids)
    if not layers:
        return tf.cast(target_ids[:, :, None] * source_ids[:, None, :], tf.float32) * 0
    settings = settings or AlignmentSettings.default(
        model.config.replace(num_decoder_layers=len(layers))
    )
    share = 1 / (len(settings.reading) + len(settings.predicting))
    parts = []
    for heads, is_reading in ((settings.reading, True), (settings.predicting, False)):
        for layer in sorted({layer for layer, _ in heads}):
            shares = np.zeros((layers[layer].shape[1], 1, 1), np.float32)
            shares[[head for its, head in heads if its == layer]] = share
            part = tf.reduce_sum(layers[layer] * shares, 1)
            parts.append(tf.pad(part[:, 1:], [[0, 0], [0, 1], [0, 0]]) if is_reading else part)
    return sum(parts[1:], parts[0])


def cross_attention(
    model: Transformer, source_ids: tf.Tensor, target_ids: tf.Tensor
) -> list[tf.Tensor]:
    """Each decoder layer's weights [batch, heads, steps, source_length], or no layer's."""
    ids = tf.pad(target_ids[:, :-1], [[0, 0], [1, 0]], constant_values=model.config.start_id)
    # A constant mask would be stored in an export, once for each length.
    positions, mask = tf.range(ids.shape[1] or tf.shape(ids)[1]), ids >= 0
    return weights_of(
        [layer.cross_attention for layer in model.decoder_layers],
        lambda: model.decode(ids, positions, mask, model.encode(source_ids), None),
    )


def weights_of(attentions: Sequence[Any], run: Callable[[], Any]) -> list[tf.Tensor]:
    """The weights of these attention layers during `run`; none unless all of them show theirs."""
    seen = {}

    def note_weights(layer: Any, call: Callable[..., Any]) -> Any:
        if not any(layer is one for one in attentions):
            return call()
        try:
            output, weights = call(return_attention_scores=True)
            seen[id(layer)] = tf.ensure_shape(weights, [None, layer.num_heads, None, None])
        except (TypeError, ValueError, AttributeError) as error:  # A subclass's own `call`.
            logger.debug(f"{layer.name} does not return its attention scores: {error}")
            return call()
        return output

    with forward_pass(watcher=note_weights):
        run()
    if any(id(layer) not in seen for layer in attentions):
        return []
    return [tf.cast(seen[id(layer)], tf.float32) for layer in attentions]
