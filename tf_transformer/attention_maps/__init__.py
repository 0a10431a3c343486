"""Seeing what a model attends to: as a figure, as a page, or in a notebook."""

from tf_transformer.attention_maps.maps import AttentionMap
from tf_transformer.attention_maps.view import AttentionView, show_attention

__all__ = ["AttentionMap", "AttentionView", "show_attention"]
