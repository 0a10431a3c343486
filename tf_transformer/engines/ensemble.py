"""Several models in one search, which follows the mean of their probabilities."""

import math
from collections.abc import Sequence
from typing import Any, cast

import tensorflow as tf

from tf_transformer.engines.engine import Engine
from tf_transformer.engines.model import ModelEngine
from tf_transformer.errors import UserError
from tf_transformer.model import Transformer


class Ensemble:
    """What a search needs of a `Transformer`. Its memory and its cache have a part for each."""

    def __init__(self, models: Sequence[Transformer]) -> None:
        self.models, self.card = models, models[0].card
        self.decoder_layers = models[0].decoder_layers  # Their attention aligns.
        configs = [model.config for model in models]
        shortest = min(configs, key=lambda config: config.longest_output or math.inf)
        self.config = shortest.replace(
            max_length=min(config.max_length for config in configs),
            # So that batches are sized for the caches of all.
            num_decoder_layers=sum(config.num_decoder_layers for config in configs),
        )

    @property
    def weights(self) -> list[Any]:
        return [weight for model in self.models for weight in model.weights]

    def __call__(self, inputs: Any) -> tf.Tensor:
        return _log_of_mean([model(inputs) for model in self.models])

    def encode(self, source_ids: tf.Tensor) -> list[Any]:
        return [model.encode(source_ids) for model in self.models]

    def empty_cache(self, batch_size: tf.Tensor) -> list[Any]:
        return [model.empty_cache(batch_size) for model in self.models]

    def decode(
        self,
        ids: tf.Tensor,
        positions: tf.Tensor,
        mask: tf.Tensor,
        memory: Any,
        cache: Any,
        **options: Any,
    ) -> tuple[tf.Tensor, list[Any]]:
        parts = zip(self.models, memory, cache or [None] * len(memory), strict=True)
        steps = [
            model.decode(ids, positions, mask, *its_own, **options) for model, *its_own in parts
        ]
        return _log_of_mean([logits for logits, _ in steps]), [new for _, new in steps]


def of(engines: Sequence[Engine], names: Sequence[Any]) -> ModelEngine:
    """It has the languages, search defaults and alignment of the first."""
    first, models = engines[0], []
    for engine, name in zip(engines, names, strict=True):
        if not isinstance(engine, ModelEngine):
            raise UserError(f"{name} is an export; an ensemble takes runs, checkpoints and models.")
        if not engine.vocabulary.has_the_pieces_of(first.vocabulary):
            raise UserError(
                f"{name} has another vocabulary than {names[0]}. Train an ensemble's models with "
                "the same --vocabulary=RUN/model/vocabulary.model."
            )
        if engine.config.attention_window != first.config.attention_window:
            raise UserError(f"{name} has another attention_window than {names[0]}; leave one out.")
        models.append(engine.model)
    ensemble: Any = Ensemble(models)
    settings = first.vocabulary, first.decoding, first.languages
    joint = ModelEngine(ensemble, *settings, jit_compile=cast(ModelEngine, first).jit_compile)
    joint.alignment = first.alignment
    return joint


def _log_of_mean(logits: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.reduce_logsumexp(tf.nn.log_softmax(tf.stack(logits)), 0) - math.log(len(logits))
