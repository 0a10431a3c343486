"""Translating with a SavedModel, through the signatures that TF Serving offers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import tensorflow as tf

from tf_transformer import runtime
from tf_transformer.backend import text_ops  # noqa: F401  Registers the tokeniser's ops.
from tf_transformer.config import SEARCH_OPTIONS, DecodingConfig
from tf_transformer.engines.engine import Engine, EngineConfig, Hypothesis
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
        sentences = self._with_prefix(sentences)
        if decoding.n_best == 1:
            best = self._call("serving_default", text=sentences)
            rows = zip(best["translation"], best["score"], best["truncated"], strict=True)
            return [[Hypothesis(text.decode(), score, cut)] for text, score, cut in rows]
        found = self._call("n_best", text=sentences)
        lists = zip(found["translation"], found["score"], found["truncated"], strict=True)
        return [
            [
                Hypothesis(texts[rank].decode(), scores[rank], cuts[rank])
                for rank in range(min(count, decoding.n_best))
            ]
            for (texts, scores, cuts), count in zip(lists, found["count"], strict=True)
        ]

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        scores = self._call("score", source=self._with_prefix(sources), target=targets)
        return scores["log_probability"]

    def _with_prefix(self, sources: Sequence[str]) -> Sequence[str]:
        """The graph adds the prefix that it was exported with, so any other is spelled out."""
        prefixes = self.vocabulary.prefixes
        if prefixes.default == self._built_in_prefix:
            return sources
        return [
            s if self.vocabulary.split_tag(s)[0] else f"{prefixes.default} {s}" for s in sources
        ]

    def _call(self, signature: str, **inputs: Sequence[str]) -> dict[str, list]:
        tensors = {name: tf.constant(list(texts), tf.string) for name, texts in inputs.items()}
        outputs = self._loaded.signatures[signature](**tensors)
        if "marked" in outputs:  # `Translator` fills in the marks, or warns of them.
            outputs["translation"] = outputs.pop("marked")
        return {name: value.numpy().tolist() for name, value in outputs.items()}

    def _check(self, decoding: DecodingConfig) -> None:
        if decoding.samples:
            raise UserError(
                "A SavedModel cannot sample; leave top_k and top_p out, or use the model directory."
            )
        for name in SEARCH_OPTIONS:
            if (wanted := getattr(decoding, name)) != (fixed := getattr(self.decoding, name)):
                raise UserError(
                    f"This SavedModel has {name}={fixed} built in. For {wanted}, export it again "
                    f"with --{name}={wanted}, or use the model directory."
                )
