"""The paper's layers, usable alone in any Keras model.

Masks are explicit arguments, and True means "may attend".
"""

import tf_transformer.backend  # noqa: F401  Loads TensorFlow quietly, before Keras does.
from tf_transformer.layers.attention import KeyValue, MultiHeadAttention
from tf_transformer.layers.decoder import DecoderLayer
from tf_transformer.layers.embedding import PositionalEmbedding
from tf_transformer.layers.encoder import EncoderLayer
from tf_transformer.layers.feed_forward import FeedForward, GatedFeedForward
from tf_transformer.layers.masks import Segments

__all__ = [
    "DecoderLayer",
    "EncoderLayer",
    "FeedForward",
    "GatedFeedForward",
    "KeyValue",
    "MultiHeadAttention",
    "PositionalEmbedding",
    "Segments",
]
