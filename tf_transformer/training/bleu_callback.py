"""BLEU for a `model.fit` of one's own."""

from collections.abc import Iterable
from typing import Any

import keras

from tf_transformer.config import DecodingConfig
from tf_transformer.engines.model import ModelEngine
from tf_transformer.errors import UserError
from tf_transformer.evaluation import scores
from tf_transformer.stored.model_directory import Languages
from tf_transformer.text.pairs import Pair, as_pairs
from tf_transformer.text.vocabulary import Vocabulary
from tf_transformer.training.validation import translate_bare


class BleuCallback(keras.callbacks.Callback):
    """Translates `corpus` after each epoch, and adds `val_bleu` to the logs.

    `EarlyStopping` and `ModelCheckpoint` can monitor that. `target_lang` chooses BLEU's tokeniser,
    and `decoding_options` are `DecodingConfig`'s fields. The score is the bare model's, as with
    `Translator.translate(protect=False)`.
    """

    adds_score = "val_bleu"

    def __init__(
        self,
        corpus: Iterable[Pair],
        vocabulary: Vocabulary,
        *,
        target_lang: str | None = None,
        **decoding_options: Any,
    ) -> None:
        super().__init__()
        DecodingConfig.from_dict(decoding_options)
        self._pairs = list(as_pairs(corpus))
        if not self._pairs:
            raise UserError("BleuCallback's corpus holds no pairs.")
        self._vocabulary, self._options = vocabulary, decoding_options
        self._target_lang = target_lang or getattr(corpus, "languages", (None, None))[1]

    def on_train_begin(self, logs: Any = None) -> None:
        languages = Languages(None, self._target_lang)
        self._engine = ModelEngine(self.model, self._vocabulary, languages=languages)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        found = translate_bare(self._engine, self._pairs, **self._options)
        references = [target for _, target in self._pairs]
        logs[self.adds_score] = scores.bleu(found, references, target_lang=self._target_lang)
