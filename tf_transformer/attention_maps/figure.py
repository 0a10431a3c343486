"""Attention as a grid of heat maps: a row for each kind and layer, a column for each head."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from tf_transformer.attention_maps.maps import TITLES, AttentionMap

logger = logging.getLogger(__name__)

_CELL, _GAP, _LABELS, _TITLE = 0.16, 0.15, 1.1, 0.3  # Inches.
_MOST_PIXELS = 40e6
# Users' text is neither mathematics nor TeX, and stays text in an SVG.
_PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}


def save(
    path: Path, maps: Mapping[str, AttentionMap], layers: Sequence[int], heads: Sequence[int]
) -> None:
    """`layers` and `heads` count from 0. A stack that lacks a layer leaves it out."""
    with matplotlib.rc_context(_PLAIN_TEXT), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = _draw(maps, layers, heads)
        dpi = min(130, (_MOST_PIXELS / figure.get_size_inches().prod()) ** 0.5)
        figure.savefig(path, dpi=dpi, bbox_inches="tight")
    if path.suffix.lower() == ".png" and any("Glyph" in str(one.message) for one in caught):
        logger.warning("The font lacks some of these characters; .svg and .html show them.")


def _draw(maps: Mapping[str, AttentionMap], layers: Sequence[int], heads: Sequence[int]) -> Figure:
    rows = [(kind, n) for kind, one in maps.items() for n in layers if n < len(one.weights)]
    column = max(1.0, _CELL * max(len(one.keys) for one in maps.values())) + _GAP
    heights = [_TITLE * 2 + _CELL * len(maps[kind].queries) + _LABELS * 0.7 for kind, _ in rows]
    width, height = _LABELS + column * len(heads), sum(heights)
    figure, top = Figure(figsize=(width, height)), height
    for (kind, layer), room in zip(rows, heights, strict=True):
        queries, keys, weights = maps[kind]
        title = f"{TITLES[kind]}, layer {layer + 1}"
        figure.text(_LABELS / width, (top - _TITLE * 0.8) / height, title, weight="bold", size=10)
        across, down = _CELL * len(keys), _CELL * len(queries)
        for place, head in enumerate(heads):
            left, bottom = _LABELS + column * place, top - 2 * _TITLE - down
            axes = figure.add_axes((left / width, bottom / height, across / width, down / height))
            axes.imshow(weights[layer, head], cmap="Blues", vmin=0, vmax=1, interpolation="none")
            axes.set_title(f"head {head + 1}", size=8, pad=3)
            axes.set_xticks(range(len(keys)), keys, rotation=90, size=8)
            axes.set_yticks(*((range(len(queries)), queries) if place == 0 else ([], [])), size=8)
            axes.tick_params(length=0)
        top -= room
    return figure
