"""A `Vocabulary` as TensorFlow ops, for pipelines and the SavedModel."""

import re
from typing import Any

import tensorflow as tf

from tf_transformer import runtime
from tf_transformer.backend.text_ops import tensorflow_text
from tf_transformer.text import punctuation
from tf_transformer.text.paired_vocabulary import PairedVocabulary
from tf_transformer.text.vocabulary import Vocabulary


class Tokenizer(tf.Module):
    """Gives the ids that `Vocabulary` gives. `FastSentencepieceTokenizer` silently does not."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self._vocabulary = vocabulary
        self._load(vocabulary)

    def encode(self, text: tf.Tensor, *, target: bool = False) -> tf.RaggedTensor:
        """[batch] strings to [batch, (length)] ids, without start or end."""
        prefixes = self._vocabulary.prefixes
        if target or not prefixes:
            return self._encode(text, target)
        own, rest = self.split_tag(text)
        ids = self._encode(rest)
        # A table's first row is for a blank text, and its last for one with no prefix of its own.
        known = list(prefixes.by_language.values())
        rows = [self._vocabulary.prefix_ids(one) for one in ("", *known, prefixes.default)]
        row = 1 + tf.argmax(tf.cast(own[:, None] == [*known, ""], tf.int32), 1)
        table = tf.ragged.constant(rows, tf.int32, ragged_rank=1)
        return tf.concat([tf.gather(table, tf.where(ids.row_lengths() > 0, row, 0)), ids], 1)

    def split_tag(self, text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The language's prefix that each string begins with, if any, and the rest."""
        pattern = self._vocabulary.tag_pattern
        own = tf.strings.regex_replace(text, f"(?s)^({pattern}|).*", r"\1", False)
        return own, tf.strings.substr(text, tf.strings.length(own), tf.strings.length(text))

    def decode(self, ids: tf.RaggedTensor) -> tf.Tensor:
        """[batch, (length)] ids to [batch] strings."""
        return self._pieces.detokenize(ids)

    def _load(self, vocabulary: Any) -> None:
        with runtime.quiet_native_log():
            self._pieces = tensorflow_text.SentencepieceTokenizer(vocabulary.proto)

    def _encode(self, text: tf.Tensor, target: bool = False) -> tf.RaggedTensor:
        return self._pieces.tokenize(tensorflow_text.normalize_utf8(text, "NFC"))


class PairedTokenizer(Tokenizer):
    """The same for a `PairedVocabulary`."""

    def _load(self, vocabulary: PairedVocabulary) -> None:
        with runtime.quiet_native_log():
            # Without names of their own, a loaded SavedModel would take one for both.
            self._sides = [
                tensorflow_text.SentencepieceTokenizer(proto, out_type=tf.string, name=name)
                for proto, name in zip(vocabulary.protos, ("source", "target"), strict=True)
            ]
        self._moses = tuple(vocabulary.moses)
        self._first_ids = tuple(vocabulary.prefix_ids(vocabulary.first_piece))
        ids = tf.lookup.KeyValueTensorInitializer(vocabulary.table, tf.range(len(vocabulary)))
        self._ids = tf.lookup.StaticHashTable(ids, vocabulary.unknown_id)
        self._surfaces = tf.constant(vocabulary.surfaces)

    def _encode(self, text: tf.Tensor, target: bool = False) -> tf.RaggedTensor:
        for pattern, replacement in punctuation.rules(self._moses[target]) if self._moses else ():
            # In RE2 these classes hold only ASCII, and a group has another spelling.
            pattern = pattern.replace(r"\d", r"\p{Nd}").replace(r"\s", r"[\s\pZ]")
            text = tf.strings.regex_replace(text, pattern, re.sub(r"g<(\d)>", r"\1", replacement))
        pieces = self._sides[target].tokenize(text)
        ids = pieces.with_values(self._ids.lookup(pieces.values))
        if target and self._first_ids:
            ids = tf.concat([tf.tile([self._first_ids], [ids.nrows(), 1]), ids], 1)
        return ids

    def decode(self, ids: tf.RaggedTensor) -> tf.Tensor:
        surfaces = ids.with_values(tf.gather(self._surfaces, ids.values)).to_tensor("")
        return tf.strings.regex_replace(tf.strings.reduce_join(surfaces, 1), "^ +| +$", "")


def tokenizer_for(vocabulary: Vocabulary) -> Tokenizer:
    if isinstance(vocabulary, PairedVocabulary):
        return PairedTokenizer(vocabulary)
    return Tokenizer(vocabulary)
