"""What `Vocabulary.tokenizer` returns. It has a file of its own because keras-nlp loads slowly."""

from typing import Any

import keras
import keras_nlp
import tensorflow as tf

from tf_transformer import runtime
from tf_transformer.backend.text_ops import tensorflow_text
from tf_transformer.data.tokenizer import tokenizer_for
from tf_transformer.text.vocabulary import Vocabulary


@keras.saving.register_keras_serializable("tf_transformer")
class SentencePieceTokenizer(keras_nlp.tokenizers.SentencePieceTokenizer):
    """Keras-nlp's tokenizer, after the normalisation with which `Vocabulary.encode` begins."""

    def tokenize(self, inputs: Any) -> Any:
        return super().tokenize(tensorflow_text.normalize_utf8(inputs, "NFC"))


def keras_tokenizer(vocabulary: Vocabulary, target: bool) -> Any:
    """Keras-nlp knows neither prefixes nor a table of ids, so those get a plain function."""
    if type(vocabulary) is Vocabulary and (target or not vocabulary.prefixes):
        with runtime.quiet_native_log():
            return SentencePieceTokenizer(vocabulary.proto)
    tokenizer = tokenizer_for(vocabulary)

    def tokenize(text: Any) -> Any:
        text = tf.convert_to_tensor(text)
        ids = tokenizer.encode(tf.reshape(text, [-1]), target=target)
        return ids.values if text.shape.rank == 0 else ids

    return tokenize
