"""An engine that applies a function to each sentence, and holds its caller to the contract."""

import functools
import re
import sys

import numpy as np

from tf_transformer import engines
from tf_transformer.cli import main
from tf_transformer.config import TransformerConfig
from tf_transformer.engines.engine import Engine, Hypothesis, Languages
from tf_transformer.stored.model_directory import AlignmentSettings
from tf_transformer.text.vocabulary import SPACE, Vocabulary


@functools.cache
def vocabulary():
    pairs = [
        ("A dog runs and the cat sleeps in the garden.", "Ein Hund rennt und die Katze schläft."),
        ("Write to me, or see the page for more!", "Schreib mir, oder lies die Seite?"),
    ]
    return Vocabulary.train(pairs, size=350)


class FakeEngine(Engine):
    """Hypothesis n > 0 is the best one with n stars after it, and scores n less."""

    def __init__(self, function=str.upper, max_length=256, languages=("en", "de")):
        self.function = function
        self.vocabulary = vocabulary()
        self.config = TransformerConfig.tiny(vocab_size=len(self.vocabulary), max_length=max_length)
        self.languages = Languages(*languages)
        self.batches = []
        self.decodings = []

    @property
    def seen(self):
        return [sentence for batch in self.batches for sentence in batch]

    def translate(self, sentences, decoding):
        self._check(sentences)
        self.batches.append(list(sentences))
        self.decodings.append(decoding)
        return [
            [
                Hypothesis(self.function(sentence) + "*" * rank, -1.0 - rank, "endless" in sentence)
                for rank in range(decoding.n_best)
            ]
            for sentence in sentences
        ]

    def score(self, sources, targets):
        self._check([*sources, *targets])
        return [-len(one) - len(other) / 100 for one, other in zip(sources, targets, strict=True)]

    def _check(self, sentences):
        assert sentences
        for sentence in sentences:
            assert sentence.strip()
            assert len(self.vocabulary.encode(sentence)) < self.config.max_length


class Attending(FakeEngine):
    """It has attention: `translates(source word, target word)` says which words belong together.

    It gets both in small letters and without punctuation.
    """

    def __init__(self, function=str.upper, translates=str.__eq__, **options):
        super().__init__(function, **options)
        self.translates = translates
        default = AlignmentSettings.default(self.config)
        self.alignment = default._replace(threshold=0.02)

    def attention(self, sources, targets):
        ours, theirs = ([*map(self._word_of_each_piece, side)] for side in (sources, targets))
        weights = np.zeros((len(ours), max(map(len, theirs)) + 1, max(map(len, ours)) + 1))
        for its, source, target in zip(weights, ours, theirs, strict=True):
            for row, word in zip(its, target, strict=False):
                row[: len(source)] = [1e-4 + self.translates(one, word) for one in source]
                row /= max(1, row.sum())
        return weights

    def _word_of_each_piece(self, text):
        words = [re.sub(r"\W", "", word).lower() for word in text.split()]
        begins = [piece.startswith(SPACE) for piece, _ in self.vocabulary.cut(text)]
        return [words[min(count, len(words)) - 1] for count in np.cumsum(begins)]


if __name__ == "__main__":  # The real commands on this engine, for tests that need a process.
    engines.load = lambda *_, **__: FakeEngine()
    sys.exit(main())
