"""The paper's layers, usable alone in any Keras model.

Section 3 of the paper, in its order:

    3.1    LayerNorm(x + Sublayer(x))               residual.py, `ResidualLayer.add_and_norm`
    3.1    a layer of each stack                    encoder.py, decoder.py
    3.2.1  softmax(Q Kᵀ / sqrt(d_k)) V              attention.py, `attend`
    3.2.2  Concat(head_1, ..., head_h) Wᴼ           attention.py, `MultiHeadAttention.call`
    3.2.3  the three uses of attention              encoder.py, decoder.py, in `call`
    3.2.3  no attention to later positions          masks.py, `as_matrix`
    3.3    max(0, x W₁ + b₁) W₂ + b₂                feed_forward.py, `FeedForward.call`
    3.4    embeddings, shared with the output       embedding.py, `PositionalEmbedding`
    3.5    sin(pos / 10000^(2i/d_model)) and cos    embedding.py, `sinusoids`

`model/transformer.py` stacks them as in Figure 1. The other files go beyond the paper: more
kinds of attention are in `variants/`, and `basic.py` and `keras_masks.py` fit the layers to Keras.

In a mask, True means "may attend". Layers also hide what Keras' `mask_zero` marks as padding.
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
