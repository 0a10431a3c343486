"""The paper's layers, usable alone in any Keras model.

In a mask, True means "may attend". Without one, a layer follows that of Keras' `mask_zero`.
"""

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
