"""Writing a SavedModel for TF Serving: strings in and out, with tokeniser and search inside."""

from pathlib import Path

import tensorflow as tf

from tf_transformer import runtime
from tf_transformer.data.tokenizer import tokenizer_for
from tf_transformer.decoding.beam_search import NEVER, Hypotheses
from tf_transformer.decoding.search import log_probabilities, search
from tf_transformer.engines.saved_model import warmup
from tf_transformer.engines.saved_model.text import clean, clean_lines, join, split
from tf_transformer.model import Transformer
from tf_transformer.stored import layout
from tf_transformer.stored.model_directory import Description
from tf_transformer.text.vocabulary import UNKNOWN_MARK

# A piece is at most 16 characters, so no sentence that fits the model is longer than this allows.
BYTES_PER_PIECE = 64
MOST_SENTENCES = 64  # Of one paragraph, so that one request's work is bounded.
WIDEST_BEAM = 8  # That a request may ask for, unless the export's own is wider.

Outputs = dict[str, tf.Tensor]


def write(model: Transformer, description: Description, directory: Path, quantize: None) -> None:
    service = _Service(model, description)
    # Keras' own export stores each weight twice. A bare module of the variables stores it once.
    root = tf.Module()
    root.weights = [weight.value for weight in model.weights]
    root.tokenizer = service.tokenizer
    text, source, target = (
        tf.TensorSpec([None], tf.string, name) for name in ("text", "source", "target")
    )
    sizes = [tf.TensorSpec([None], tf.int32, name) for name in ("beam_size", "n_best")]
    signatures = {
        "serving_default": tf.function(service.best, [text], autograph=False),
        "n_best": tf.function(service.n_best, [text], autograph=False),
        "paragraphs": tf.function(service.paragraphs, [text], autograph=False),
        "search": tf.function(service.search, [text, *sizes], autograph=False),
        "score": tf.function(service.score, [source, target], autograph=False),
    }
    with runtime.quiet_native_log():
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, str(directory), signatures, options)
    layout.write_description(description, directory, "saved_model")
    # It has no checksum, because users replace it with requests like their own.
    warmup.write(directory)


class _Service:
    """The signatures. Every output has the batch as its first axis, as server batching needs."""

    def __init__(self, model: Transformer, description: Description) -> None:
        self.model, self.config, self.decoding = model, model.config, description.decoding
        self.tokenizer = tokenizer_for(description.vocabulary)
        self._description = description
        self._has_unknown_piece = not description.vocabulary.has_byte_fallback
        # The length of the list is a tensor, so that all signatures share one graph.
        inputs = [tf.TensorSpec([None], tf.string), tf.TensorSpec([], tf.int32)]
        self._translate = tf.function(self._search, inputs, autograph=False)

    def best(self, text: tf.Tensor) -> Outputs:
        found = self._translate(text, 1)
        return {name: lists[:, 0] for name, lists in found.items()}

    def n_best(self, text: tf.Tensor) -> Outputs:
        return _counted(self._translate(text, self.decoding.beam_size), self.decoding.beam_size)

    def search(self, text: tf.Tensor, beam_size: tf.Tensor, n_best: tf.Tensor) -> Outputs:
        """As `n_best`, with each string's own sizes. Those of one beam are searched together.

        Sizes out of range are clipped, since an error would fail the other requests of a batch.
        """
        width = max(WIDEST_BEAM, self.decoding.beam_size)
        beam_size = tf.clip_by_value(beam_size, 1, width)
        n_best = tf.clip_by_value(n_best, 1, beam_size)
        nothing = {"translation": "", "score": NEVER, "truncated": False}
        nothing |= {"marked": ""} if self._has_unknown_piece else {}

        def next_beam(last: tf.Tensor, lists: Outputs) -> tuple[tf.Tensor, Outputs]:
            beam = tf.reduce_min(tf.where(beam_size > last, beam_size, width))
            asking = beam_size == beam
            count = tf.reduce_max(tf.where(asking, n_best, 1))
            found = self._search(tf.where(asking, text, ""), count, beam)
            wanted = asking[:, None] & (tf.range(width) < n_best[:, None])
            ranks = tf.minimum(tf.range(width), count - 1)
            return beam, {
                name: tf.ensure_shape(
                    tf.where(wanted, tf.gather(found[name], ranks, axis=1), so_far), [None, width]
                )
                for name, so_far in lists.items()
            }

        empty = {name: tf.fill([tf.size(text), width], value) for name, value in nothing.items()}
        _, lists = tf.while_loop(
            lambda last, _: tf.reduce_any(beam_size > last), next_beam, (0, empty)
        )
        return _counted(lists, width)

    def paragraphs(self, text: tf.Tensor) -> Outputs:
        """As `best`, but sentence by sentence. Scores add up."""
        most_bytes = self.config.max_length * BYTES_PER_PIECE
        tags, rest = self.tokenizer.split_tag(clean_lines(tf.strings.substr(text, 0, most_bytes)))
        every = split(rest, self._description.languages.source, self._description.vocabulary)
        was_cut = (tf.strings.length(text) > most_bytes) | (every.row_lengths() > MOST_SENTENCES)
        sentences = every[:, :MOST_SENTENCES]
        tagged = tf.stack([tf.gather(tags, sentences.value_rowids()), sentences.values], 1)
        found = self.best(tf.strings.reduce_join(tagged, 1, separator=" "))
        rows = {name: sentences.with_values(values) for name, values in found.items()}
        return {
            "score": tf.reduce_sum(rows.pop("score").to_tensor(), 1),
            "truncated": tf.reduce_any(rows.pop("truncated").to_tensor(), 1) | was_cut,
        } | {name: join(texts, sentences) for name, texts in rows.items()}

    def score(self, source: tf.Tensor, target: tf.Tensor) -> Outputs:
        sources, source_cut = self._encode(source)
        targets, target_cut = self._encode(target, target=True)
        scores = log_probabilities(self.model, self._padded(sources), self._padded(targets))
        return {"log_probability": scores, "truncated": source_cut | target_cut}

    def _search(self, text: tf.Tensor, count: tf.Tensor, beam: tf.Tensor | None = None) -> Outputs:
        """Lists of `count` translations. A blank line is not searched for, and stays blank."""
        pieces, was_cut = self._encode(text)
        places = tf.where(pieces.row_lengths() > 0)
        sources = self._padded(tf.gather(pieces, places[:, 0]))
        found, caps = search(self.model, sources, self.decoding, n_best=count, beam_size=beam)
        found = Hypotheses._make(field[:, :count] for field in found)
        ids = tf.reshape(found.ids, [-1, tf.shape(found.ids)[2]])
        ids = tf.RaggedTensor.from_tensor(ids, tf.reshape(found.lengths, [-1]))
        # Byte fallback lets a model write anything, line breaks too.
        texts = tf.reshape(clean(self.tokenizer.decode(ids)), tf.shape(found.lengths))

        def for_all_lines(values: tf.Tensor, blank: tf.Tensor) -> tf.Tensor:
            """`values` in their places, and `blank` in the others."""
            row = tf.scatter_nd(places, tf.range(tf.size(places)) + 1, tf.shape(text, tf.int64))
            return tf.gather(tf.concat([tf.broadcast_to(blank, [1, count]), values], 0), row)

        at_cap = for_all_lines(found.lengths >= caps[:, None], False)
        outputs = {
            "translation": for_all_lines(texts, ""),
            "score": for_all_lines(found.scores, tf.one_hot(0, count, 0.0, NEVER)),
            "truncated": at_cap | was_cut[:, None],
        }
        if self._has_unknown_piece:  # A server has no other way to say that a character is missing.
            outputs["marked"] = marked = outputs["translation"]
            spaced = tf.strings.regex_replace(marked, f" {UNKNOWN_MARK}+ ", " ")
            outputs["translation"] = clean(tf.strings.regex_replace(spaced, UNKNOWN_MARK, ""))
        return outputs

    def _encode(self, text: tf.Tensor, target: bool = False) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """Each line's pieces, and whether any were cut off. Bytes go first, to bound the work."""
        most_pieces = self.config.max_length - 1
        most_bytes = self.config.max_length * BYTES_PER_PIECE
        pieces = self.tokenizer.encode(clean(tf.strings.substr(text, 0, most_bytes)), target=target)
        was_cut = (tf.strings.length(text) > most_bytes) | (pieces.row_lengths() > most_pieces)
        return pieces[:, :most_pieces], was_cut

    def _padded(self, pieces: tf.RaggedTensor) -> tf.Tensor:
        """[batch, longest] ids, each sentence with its end."""
        ids = tf.pad(pieces.to_tensor(), [[0, 0], [0, 1]])
        position = tf.range(tf.shape(ids)[1])
        lengths = tf.cast(pieces.row_lengths(), tf.int32)[:, None]
        tail = tf.where(position == lengths, self.config.end_id, self.config.pad_id)
        return tf.where(position < lengths, ids, tail)


def _counted(found: Outputs, width: int) -> Outputs:
    lists = {name: tf.ensure_shape(value, [None, width]) for name, value in found.items()}
    return lists | {"count": tf.reduce_sum(tf.cast(lists["score"] > NEVER / 2, tf.int32), 1)}
