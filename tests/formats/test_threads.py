"""Threads may share one `Translator`, whatever its engine."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from formats.random_models import SENTENCES

from tf_transformer import Translator
from tf_transformer.engines.model import ModelEngine

pytestmark = pytest.mark.slow

THREADS = 4


def check(translator, **options):
    """The threads start together on an engine that has not run yet, and so share its setup."""
    together = threading.Barrier(THREADS)

    def work(number):
        texts = (SENTENCES[number:] + SENTENCES[:number]) * 2
        found = translator.translate(texts, batch_size=8 - number, **options)
        return found, pytest.approx(translator.score(texts, texts[::-1]), rel=1e-4)

    def repeatedly(number):
        together.wait()
        return [work(number) for _ in range(3)]

    with ThreadPoolExecutor(THREADS) as pool:
        results = list(pool.map(repeatedly, range(THREADS)))
    for number, found in enumerate(results):
        texts, scores = work(number)
        assert [(one, its.expected) for one, its in found] == [(texts, scores)] * 3


@pytest.mark.parametrize("options", [{}, {"top_k": 5, "seed": 1}], ids=["search", "sampling"])
def test_with_a_keras_model(source, options):
    used = source("post_norm")
    fresh = ModelEngine(used.model, used.vocabulary, used.decoding, used.languages)
    check(Translator.from_engine(fresh), **options)


@pytest.mark.parametrize("format", ["saved_model", "tflite", "fixed", "ctranslate2"])
def test_with_an_export(exported, format):
    check(Translator.load(exported("post_norm", format).path))
