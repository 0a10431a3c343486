"""The weights of all three kinds of attention, for one sentence."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tf_transformer.errors import UserError
from tf_transformer.text.lines import clean

if TYPE_CHECKING:
    from tf_transformer.formats.model import ModelEngine

TITLES = {
    "encoder": "Encoder self-attention",
    "decoder": "Decoder self-attention",
    "cross": "Encoder-decoder attention",
}


class AttentionMap(NamedTuple):
    """One kind of attention. A decoder's query is named for the piece that it goes on to write."""

    queries: list[str]
    keys: list[str]
    weights: np.ndarray  # [layers, heads, queries, keys]; each query's sum to 1


def measure(engine: "ModelEngine", text: str, translation: str | None) -> dict[str, AttentionMap]:
    """For `text`, taken whole, and for `translation` or else the model's own."""
    import tensorflow as tf

    from tf_transformer.decoding.search import search

    model, config, pieces = engine.model, engine.config, engine.vocabulary.pieces
    source = _ids(engine, text, "text")
    if translation is None:
        found, _ = search(model, tf.constant([source]), engine.decoding)
        target = [*found.ids[0, 0, : found.lengths[0, 0]].numpy().tolist(), config.end_id]
    else:
        target = _ids(engine, translation, "translation")
    shifted = [config.start_id, *target[:-1]]
    attentions = [layer.self_attention for layer in (*model.encoder_layers, *model.decoder_layers)]
    attentions += [layer.cross_attention for layer in model.decoder_layers]
    with _recording(attentions) as seen:
        model((tf.constant([source]), tf.constant([shifted])))

    def of(layers: list, name: str, queries: list[int], keys: list[int]) -> AttentionMap:
        weights = np.stack([seen[getattr(layer, name).path][0] for layer in layers])
        return AttentionMap(pieces(queries), pieces(keys), weights)

    return {
        "encoder": of(model.encoder_layers, "self_attention", source, source),
        "decoder": of(model.decoder_layers, "self_attention", target, shifted),
        "cross": of(model.decoder_layers, "cross_attention", target, source),
    }


@contextlib.contextmanager
def _recording(attentions: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """Has these layers give their weights too, and collects those under each layer's path."""
    from tf_transformer.backend.keras_internals import replacing

    seen, asker = {}, threading.current_thread()

    def call(layer: Any, *arguments: Any, **options: Any) -> Any:
        plain = functools.partial(type(layer).call, layer, *arguments, **options)
        if threading.current_thread() is not asker:  # Someone translates meanwhile.
            return plain()
        output, seen[layer.path] = plain(return_attention_scores=True)
        return output

    with replacing((layer, "call", functools.partial(call, layer)) for layer in attentions):
        yield seen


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
