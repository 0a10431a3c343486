"""Tiny models in which every weight matters, for tests of engines and exports."""

import functools
import itertools

import numpy as np

from tf_transformer import Corpus, TransformerConfig, Vocabulary
from tf_transformer.config import DecodingConfig
from tf_transformer.stored.model_directory import AlignmentSettings, Languages

_EAGERNESS_TO_END = 1.0

SENTENCES = [
    "The dog sees a cat.",
    "Hi",
    "A woman says that the man is reading.",
    "é 🙂",
    "The children sleep.",
]


@functools.cache
def vocabulary():
    return Vocabulary.train(itertools.islice(Corpus.load("demo"), 500), 350)


def random_engine(decoding=None, **settings):
    """Biases and norms are random too, and some of its sentences end before their cap."""
    from tf_transformer import Transformer
    from tf_transformer.engines.model import ModelEngine

    shape = {"num_encoder_layers": 1, "num_decoder_layers": 2, "d_model": 32, "d_ff": 48}
    config = TransformerConfig.tiny(vocab_size=len(vocabulary()), max_length=40, **shape | settings)
    model = Transformer(config)
    model.card = b"A model with random weights."
    generator = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(generator.normal(weight.name == "gamma", 0.25, weight.shape))
    embeddings = model.embedding.output_matrix.numpy() / 2
    if config.norm == "layer":
        last_bias = (model.decoder_norm or model.decoder_layers[-1].feed_forward_norm).beta.numpy()
        embeddings[config.end_id] = _EAGERNESS_TO_END * last_bias / (last_bias @ last_bias)
    model.embedding.output_matrix.assign(embeddings)
    decoding = decoding or DecodingConfig(beam_size=3, extra_length=6)
    engine = ModelEngine(model, vocabulary(), decoding, Languages("en", "de"))
    engine.alignment = AlignmentSettings.default(config)  # That spares each export a calibration.
    return engine
