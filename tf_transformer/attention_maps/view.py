"""One sentence's attention, and the forms in which it can be looked at."""

import dataclasses
import html
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tf_transformer import engines, files, importers
from tf_transformer.attention_maps.maps import TITLES, AttentionMap, measure
from tf_transformer.errors import UserError
from tf_transformer.stored import layout

SUFFIXES = (".png", ".svg", ".html")


@dataclasses.dataclass(frozen=True, repr=False)
class AttentionView:
    """The result of `show_attention`. `maps` has "encoder", "decoder" and "cross"."""

    maps: dict[str, AttentionMap]
    layers: Sequence[int]  # The layers that are shown, counting from 0.
    heads: Sequence[int]

    def save(self, path: files.PathLike) -> None:
        """Writes a figure (.png, .svg) or a page (.html)."""
        check_output(path)
        with files.atomic_file(Path(path).expanduser()) as partial:
            if Path(path).suffix.lower() == ".html":
                partial.write_bytes(self.page().encode())
            else:
                from tf_transformer.attention_maps import figure

                figure.save(partial, self.maps, self.layers, self.heads)

    def page(self) -> str:
        """One HTML document that needs no other file and no network."""
        sections = [
            {
                "kind": kind,
                "title": TITLES[kind],
                "queries": one.queries,
                "keys": one.keys,
                "layers": layers,
                "heads": list(self.heads),
                "weights": one.weights[layers][:, self.heads].astype(float).round(3).tolist(),
            }
            for kind, one in self.maps.items()
            if (layers := [n for n in self.layers if n < len(one.weights)])
        ]
        data = json.dumps(sections, separators=(",", ":")).replace("<", r"\u003c")
        return Path(__file__).with_name("page.html").read_text("utf-8").replace("SECTIONS", data)

    def _repr_html_(self) -> str:
        height = len(self.maps) * (150 + 30 * len(self.heads)) + 60
        return (
            f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(self.page())}" '
            f'title="Attention" style="width: 100%; height: {height}px; border: 0"></iframe>'
        )


def show_attention(
    model: Any,
    text: str,
    translation: str | None = None,
    *,
    kind: str | None = None,
    layer: int | None = None,
    head: int | None = None,
    target_lang: str | None = None,
) -> AttentionView:
    """What a translator, a run or a model directory attends to as it translates one sentence.

    The result displays itself in a notebook. With a `translation`, the decoder reads that instead
    of its own. `kind` ("encoder", "decoder" or "cross"), `layer` and `head` narrow the view, and
    the last two count from 1. `target_lang` is passed to `Translator.load` if `model` is a path.
    """
    if kind not in (None, *TITLES):
        raise UserError(f"kind must be one of {', '.join(TITLES)}, not {kind!r}.")
    engine = getattr(model, "engine", None)
    if isinstance(model, str | os.PathLike):
        found = layout.locate(importers.resolve(model, target_lang))
        engine = engines.load(model, target_lang) if found.format == "model" else None
    from tf_transformer.engines.model import ModelEngine

    if not isinstance(engine, ModelEngine):
        raise UserError(
            "Attention is shown for a run, a model directory or a Translator of a Transformer. "
            "An export does not give its attention weights."
        )
    maps = {k: one for k, one in measure(engine, text, translation).items() if kind in (None, k)}
    layers = _chosen("layer", layer, max(len(one.weights) for one in maps.values()))
    return AttentionView(maps, layers, _chosen("head", head, engine.config.num_heads))


def check_output(path: files.PathLike) -> None:
    if Path(path).suffix.lower() not in SUFFIXES:
        raise UserError(f"The name {path} must end in {', '.join(SUFFIXES)}.")


def _chosen(name: str, number: int | None, count: int) -> list[int]:
    if number is None:
        return list(range(count))
    if number not in range(1, count + 1):
        raise UserError(f"{name} must be from 1 to {count} for this model, not {number!r}.")
    return [int(number) - 1]
