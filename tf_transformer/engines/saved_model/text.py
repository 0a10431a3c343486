"""Cleaning, splitting and joining text in TensorFlow's ops. Tests hold each to its Python twin."""

import re

import tensorflow as tf

from tf_transformer.backend.text_ops import tensorflow_text
from tf_transformer.text import languages, sentences
from tf_transformer.text.abbreviations import abbreviations
from tf_transformer.text.vocabulary import Vocabulary

_CLOSERS = r"\"'“”‘’«»‹›)\]」』）"
_NOTE = r"(?:\[\d{1,4}\])*"
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
    r"\x{3000}-\x{303f}\x{30fc}\x{ff01}-\x{ff60}]"
)
_WIDE = r"[\p{Han}\p{Hiragana}\p{Katakana}\x{3000}-\x{303f}\x{30fc}\x{ff01}-\x{ff60}]"
_BEFORE_A_WORD = r"(^|[\n\r\pZ.\-/\"“„«‘(\[])"


def clean(text: tf.Tensor) -> tf.Tensor:
    """What `text.lines.clean` does to a line."""
    # Bad bytes become NUL for a while, so that a run of them can become one U+FFFD.
    text = tf.strings.regex_replace(text, r"\x00", "\x01")
    text = tf.strings.unicode_transcode(text, "UTF-8", "UTF-8", "replace", replacement_char=0)
    text = tf.strings.regex_replace(text, r"\x{feff}|\x1b\[[0-9;]*m", "")
    text = tf.strings.regex_replace(text, r"[\x01-\x1f\x7f-\x{9f}\x{2028}\x{2029}]+", " ")
    text = tf.strings.regex_replace(text, r"\x00+", "\ufffd")
    text = tensorflow_text.normalize_utf8(text, "NFC")
    return tf.strings.regex_replace(text, r"^\pZ+|\pZ+$", "")


def clean_lines(text: tf.Tensor) -> tf.Tensor:
    """As `clean`, but each line's end stays, as a vertical tab after which `split` always cuts."""
    lines = tf.ragged.map_flat_values(clean, tf.strings.split(text, "\n"))
    text = tf.strings.reduce_join(lines, 1, separator="\v")
    text = tf.strings.regex_replace(text, r"^\v+", "")
    return tf.strings.regex_replace(text, r"(\v+)", "\\1\r")


def unwrap(lines: tf.Tensor) -> tf.Tensor:
    """Of the line ends that `clean_lines` kept, keeps only those before a blank line."""
    lines = tf.strings.regex_replace(lines, r"\v+\r$", "")
    return tf.strings.regex_replace(lines, r"([^\v])\v\r", r"\1 ")


def split(text: tf.Tensor, language: str | None, vocabulary: Vocabulary) -> tf.RaggedTensor:
    """[batch] clean strings to [batch, (sentences)]. A blank string is one blank sentence."""
    for pattern, replacement in splitting_rules(language, vocabulary):
        text = tf.strings.regex_replace(text, pattern, replacement)
    return tf.strings.split(tf.strings.regex_replace(text, r"[\n\r]\pZ*", "\n"), "\n")


def join(translations: tf.RaggedTensor, sources: tf.RaggedTensor) -> tf.Tensor:
    """What `text.sentences.join` does to each row. A line ends where one did in `sources`."""
    line_ends = tf.strings.regex_replace(sources.values, r"[^\v]+", "")
    translations = translations.with_values(translations.values + line_ends)
    text = tf.strings.reduce_join(translations.to_tensor(""), 1, separator="\n")
    for _ in range(2):  # A sentence of one character is part of two matches.
        text = tf.strings.regex_replace(text, rf"({_WIDE})\n+({_WIDE})", r"\1\2")
    for pattern, replacement in ((r"^\n+|\n+$", ""), (r"\n+", " "), (r" ?\v ?", "\n")):
        text = tf.strings.regex_replace(text, pattern, replacement)
    return text


def splitting_rules(language: str | None, vocabulary: Vocabulary) -> list[tuple[str, str]]:
    """RE2 cannot look around. So every stop gets a line feed after it, which is taken back where
    the sentence goes on, and made a carriage return where it surely ends.
    """
    codes = [languages.base(language)] if language else ["en", "de"]
    opener, own_stops = sentences.OPENER.pattern, sentences.OWN_STOPS.get(codes[0], "")
    rules = [
        (rf"([.!?…؟{own_stops}][{_CLOSERS}]*(?: »)?{_NOTE})(\pZ)", "\\1\n\\2"),
        (rf"([。！？｡۔।॥։።፧။។៕]+[{_CLOSERS}]*)", "\\1\n"),
        (rf"([!?])({_UNSPACED})", "\\1\n\\2"),
        (r"((?:^|[^\pL\pN.])\p{Ll}{2,}\.|\pL\pL[!?])(\p{Lu}\pL|[AI][ '’])", "\\1\n\\2"),
        (rf"(\pL\pL\.)({opener})", "\\1\n\\2"),
        (rf"([{_CLOSERS}]|\.\.|…)\n(\pZ*[\p{{Ll}}\p{{Hiragana}},;:、，])", r"\1\2"),
        (r"\n(\pZ*)$", r"\1"),
    ]
    if "en" in codes:  # "Why?" Tom asked.
        rules.append((rf"([!?][{_CLOSERS}]+)\n(\pZ+{opener})", "\\1\r\\2"))
        rules.append((rf"([!?][{_CLOSERS}]+)\n(\pZ+\p{{Lu}}\pL*(?: \pL+){{1,2}}[.,])", r"\1\2"))
        rules.append((rf"(\b(?:{sentences.ALSO_WORDS})\.)\n(\pZ+[\d\p{{Ll}}])", r"\1\2"))
    if any(map(sentences.writes_ordinals_with_a_stop, codes)):
        ordinal = r"((?:^|[^\pL\pN.,:])(?:\d{1,3}|[IVX]{1,5})\.)\n"
        begins = opener if "de" in codes else r"[^\p{Ll}\pZ]"
        rules += [(rf"{ordinal}(\pZ+{begins})", "\\1\r\\2"), (ordinal, r"\1")]
    words = "|".join(map(re.escape, abbreviations(language, vocabulary)))
    return [
        *rules,
        (rf"{_BEFORE_A_WORD}((?:{words}|\p{{Lu}}|\pL\.\pL)\.)\n", r"\1\2"),
        (r"((?:^|[\n\r])\pZ*(?:\d{1,3}(?:\.\d{1,3})*|[IVX]{1,4}|\pL)\.)[\n\r]", r"\1"),
    ]
