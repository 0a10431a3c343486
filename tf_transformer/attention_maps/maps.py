"""The weights of all three kinds of attention, for one sentence."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tf_transformer.errors import UserError
from tf_transformer.text.lines import clean

if TYPE_CHECKING:
    from tf_transformer.engines.model import ModelEngine

TITLES = {
    "encoder": "Encoder self-attention",
    "decoder": "Decoder self-attention",
    "cross": "Encoder-decoder attention",
}


class AttentionMap(NamedTuple):
    """One kind of attention. A decoder's query is labelled with the token that it predicts."""

    queries: list[str]
    keys: list[str]
    weights: np.ndarray  # [layers, heads, queries, keys]; each query's weights sum to 1


def measure(engine: "ModelEngine", text: str, translation: str | None) -> dict[str, AttentionMap]:
    """The maps for `text` as one sentence. Without a `translation`, the model makes its own."""
    import tensorflow as tf

    from tf_transformer.decoding.alignment import weights_of
    from tf_transformer.decoding.search import search

    model, config, pieces = engine.model, engine.config, engine.vocabulary.pieces
    source = _ids(engine, text, "text")
    if translation is None:
        found, _ = search(model, tf.constant([source]), engine.decoding)
        target = [*found.ids[0, 0, : found.lengths[0, 0]].numpy().tolist(), config.end_id]
    else:
        target = _ids(engine, translation, "translation")
    shifted = [config.start_id, *target[:-1]]
    inputs = tf.constant([source]), tf.constant([shifted])

    def of(layers: list, name: str, queries: list[int], keys: list[int]) -> AttentionMap:
        weights = weights_of([getattr(layer, name) for layer in layers], lambda: model(inputs))
        if not weights:
            raise UserError(
                "This model's attention cannot be shown, because one of its attention layers is "
                "never called or is not a subclass of tf_transformer.layers.MultiHeadAttention."
            )
        return AttentionMap(pieces(queries), pieces(keys), np.concatenate(weights))

    return {
        "encoder": of(model.encoder_layers, "self_attention", source, source),
        "decoder": of(model.decoder_layers, "self_attention", target, shifted),
        "cross": of(model.decoder_layers, "cross_attention", target, source),
    }


def _ids(engine: "ModelEngine", text: str, name: str) -> list[int]:
    if not isinstance(text, str):
        raise UserError(f"The {name} must be one string, not a {type(text).__name__}.")
    ids, most = (
        engine.vocabulary.encode(clean(text), target=name != "text"),
        engine.config.max_length - 1,
    )
    if not ids:
        raise UserError(f"The {name} is blank; give a sentence.")
    if len(ids) > most:
        raise UserError(f"The {name} has {len(ids):,} pieces, and the model takes {most}.")
    return [*ids, engine.config.end_id]
