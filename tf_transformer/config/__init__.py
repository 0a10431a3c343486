"""The settings of the model, of training and of decoding. Flags and saved JSON derive from them."""

from tf_transformer.config.decoding import SEARCH_OPTIONS, DecodingConfig
from tf_transformer.config.model import TransformerConfig
from tf_transformer.config.training import TrainingConfig

__all__ = ["SEARCH_OPTIONS", "DecodingConfig", "TrainingConfig", "TransformerConfig"]
