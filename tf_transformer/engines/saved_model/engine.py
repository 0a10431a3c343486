"""Translating with a SavedModel, by the graphs that TF Serving runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import tensorflow as tf

from tf_transformer import runtime
from tf_transformer.backend import text_ops  # noqa: F401  Registers the tokeniser's ops.
from tf_transformer.config import SEARCH_OPTIONS, DecodingConfig
from tf_transformer.decoding.beam_search import NEVER
from tf_transformer.engines.engine import Engine, EngineConfig, Hypothesis, refuse_sampling
from tf_transformer.engines.saved_model import allowed_ops
from tf_transformer.errors import UserError
from tf_transformer.stored import layout


class SavedModelEngine(Engine):
    """Its search is part of its graph, so only `n_best` can be chosen after the export."""

    def __init__(self, directory: Path) -> None:
        self.adopt(layout.read_description(directory, "saved_model"))
        self._built_in_prefix = self.vocabulary.prefixes.default
        allowed_ops.check(directory)
        with runtime.quiet_native_log():
            self._loaded = tf.saved_model.load(str(directory))

    @classmethod
    def load(cls, directory: Path, options: EngineConfig) -> Self:
        options.refuse_unsupported("A SavedModel", "float32")
        return cls(directory)

    def translate(
        self, sentences: Sequence[str], decoding: DecodingConfig
    ) -> list[list[Hypothesis]]:
        self._check(decoding)
        text, count = _strings(self._with_prefix(sentences)), decoding.n_best
        if hasattr(self._loaded, "translate_whole"):  # The signatures look for sentences in text.
            found = self._loaded.translate_whole(text, tf.constant(count))
        else:  # Those of version 0.1 do not.
            found = self._loaded.signatures["n_best" if count > 1 else "serving_default"](text=text)
        # `Translator` fills in the marks, or warns of them.
        fields = (found.get("marked", found["translation"]), found["score"], found["truncated"])
        rows = [np.column_stack([field.numpy()])[:, :count].tolist() for field in fields]
        return [
            [
                Hypothesis(text.decode(), score, cut)
                for text, score, cut in zip(*row, strict=True)
                if score > NEVER / 2
            ]
            for row in zip(*rows, strict=True)
        ]

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        return self._of_pairs("score", sources, targets)["log_probability"].numpy().tolist()

    def attention(self, sources: Sequence[str], targets: Sequence[str]) -> np.ndarray | None:
        if "attention" not in self._loaded.signatures:
            return None
        return self._of_pairs("attention", sources, targets)["attention"].numpy()

    def _of_pairs(self, signature: str, sources: Sequence[str], targets: Sequence[str]) -> dict:
        source, target = _strings(self._with_prefix(sources)), _strings(targets)
        return self._loaded.signatures[signature](source=source, target=target)

    def _with_prefix(self, sources: Sequence[str]) -> Sequence[str]:
        """The graph adds the prefix that it was exported with, so any other is spelled out."""
        prefixes = self.vocabulary.prefixes
        if prefixes.default == self._built_in_prefix:
            return sources
        return [
            s if self.vocabulary.split_tag(s)[0] else f"{prefixes.default} {s}" for s in sources
        ]

    def _check(self, decoding: DecodingConfig) -> None:
        refuse_sampling("A SavedModel", decoding)
        for name in SEARCH_OPTIONS:
            if (wanted := getattr(decoding, name)) != (fixed := getattr(self.decoding, name)):
                raise UserError(
                    f"This SavedModel has {name}={fixed} built in. For {wanted}, export it again "
                    f"with --{name}={wanted}, or use the model directory."
                )


def _strings(texts: Sequence[str]) -> tf.Tensor:
    return tf.constant(list(texts), tf.string)
