"""Writing a SavedModel for TF Serving: strings in and out, with tokeniser and search inside."""

from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from tf_transformer import backend, runtime
from tf_transformer.data.tokenizer import tokenizer_for
from tf_transformer.decoding.alignment import attention
from tf_transformer.decoding.beam_search import NEVER, Hypotheses
from tf_transformer.decoding.search import log_probabilities, search
from tf_transformer.engines.saved_model import warmup
from tf_transformer.engines.saved_model.blocks import Blocks
from tf_transformer.engines.saved_model.text import clean, clean_lines, join, split, unwrap
from tf_transformer.model import Transformer
from tf_transformer.stored import layout
from tf_transformer.stored.model_directory import Description
from tf_transformer.text.vocabulary import UNKNOWN_MARK

# A piece is at most 16 characters, so no sentence that fits the model is longer than this allows.
BYTES_PER_PIECE = 64
MOST_SENTENCES = 64  # Of one string, so that a request's work is bounded.
SENTENCES_AT_ONCE = 64  # In one search, so that its memory is bounded.
WIDEST_BEAM = 8  # That a request may ask for, unless the export's own is wider.

Outputs = dict[str, tf.Tensor]


def write(model: Transformer, description: Description, directory: Path, quantize: None) -> None:
    service = _Service(model, description)
    text, source, target = (
        tf.TensorSpec([None], tf.string, name) for name in ("text", "source", "target")
    )
    sizes = [tf.TensorSpec([None], tf.int32, name) for name in ("beam_size", "n_best")]
    inputs = {
        "serving_default": [text],
        "paragraphs": [text],
        "n_best": [text],
        "search": [text, *sizes],
        "score": [source, target],
        "attention": [source, target],
    }
    with backend.forward_pass(layout=Blocks(model), quantizable=False), runtime.quiet_native_log():
        signatures = {
            name: tf.function(
                getattr(service, name), specs, autograph=False
            ).get_concrete_function()
            for name, specs in inputs.items()
        }
        # Keras' own export stores each weight twice. A bare module stores those in use, once.
        root = tf.Module()
        root.weights = list(
            {id(v): v for one in signatures.values() for v in one.variables}.values()
        )
        root.tokenizer = service.tokenizer
        root.translate_whole = service.translate_whole.get_concrete_function()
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
        self._most_bytes = self.config.max_length * BYTES_PER_PIECE
        # Each is traced once, and shared by the signatures. Our engine calls the first itself.
        text, count = tf.TensorSpec([None], tf.string), tf.TensorSpec([], tf.int32)
        self.translate_whole = tf.function(self._search, [text, count], autograph=False)
        self._sentences = tf.function(self._split, autograph=False)

    def serving_default(self, text: tf.Tensor) -> Outputs:
        """As `paragraphs`, but a sentence may run over a line break, and the result is one line."""
        return {
            name: tf.strings.regex_replace(values, r"\n+", " ")
            if values.dtype == tf.string
            else values
            for name, values in self._by_sentence(text, keep_lines=False).items()
        }

    def paragraphs(self, text: tf.Tensor) -> Outputs:
        return self._by_sentence(text, keep_lines=True)

    def n_best(self, text: tf.Tensor) -> Outputs:
        width = self.decoding.beam_size
        return self._as_lists(text, self.translate_whole(text, width), width)

    def search(self, text: tf.Tensor, beam_size: tf.Tensor, n_best: tf.Tensor) -> Outputs:
        """As `n_best`, with each string's own sizes. Those of one beam are searched together.

        Sizes out of range are clipped, since an error would fail the other requests of a batch.
        """
        width = max(WIDEST_BEAM, self.decoding.beam_size)
        beam_size = tf.clip_by_value(beam_size, 1, width)
        n_best = tf.clip_by_value(n_best, 1, beam_size)

        def find(text: tf.Tensor, beam: tf.Tensor) -> Outputs:
            count = tf.reduce_max(tf.where(beam_size == beam, n_best, 1))
            found, ranks = self._search(text, count, beam), tf.minimum(tf.range(width), count - 1)
            return {name: tf.gather(lists, ranks, axis=1) for name, lists in found.items()}

        return self._as_lists(text, self._in_groups(find, text, beam_size, n_best, width), width)

    def score(self, source: tf.Tensor, target: tf.Tensor) -> Outputs:
        sources, targets, was_cut = self._pairs(source, target)
        scores = log_probabilities(self.model, sources, targets)
        return {"log_probability": scores, "truncated": was_cut}

    def attention(self, source: tf.Tensor, target: tf.Tensor) -> Outputs:
        sources, targets, was_cut = self._pairs(source, target)
        weights = attention(self.model, sources, targets, self._description.alignment)
        return {"attention": weights, "truncated": was_cut}

    def _by_sentence(self, text: tf.Tensor, keep_lines: bool) -> Outputs:
        """Each string's sentences, translated and joined. Their scores add up."""
        tags, every = self._sentences(text, tf.constant(keep_lines))
        was_cut = tf.strings.length(text) > self._most_bytes
        was_cut |= every.row_lengths() > MOST_SENTENCES
        sentences = every[:, :MOST_SENTENCES]
        tagged = tf.gather(tags, sentences.value_rowids()) + " " + sentences.values
        by_length = tf.math.top_k(tf.strings.length(tagged), tf.size(tagged)).indices
        groups = tf.math.invert_permutation(by_length) // SENTENCES_AT_ONCE
        found = self._in_groups(
            lambda text, _: self.translate_whole(text, 1), tagged, groups, tf.ones_like(groups), 1
        )
        rows = {name: sentences.with_values(lists[:, 0]) for name, lists in found.items()}
        return {
            "score": tf.reduce_sum(rows.pop("score").to_tensor(), 1),
            "truncated": tf.reduce_any(rows.pop("truncated").to_tensor(), 1) | was_cut,
        } | {name: join(texts, sentences) for name, texts in rows.items()}

    def _split(self, text: tf.Tensor, keep_lines: tf.Tensor) -> tuple[tf.Tensor, tf.RaggedTensor]:
        """Each string's language tag, if it has one, and its sentences."""
        lines = clean_lines(tf.strings.substr(text, 0, self._most_bytes))
        tags, rest = self.tokenizer.split_tag(tf.where(keep_lines, lines, unwrap(lines)))
        return tags, split(rest, self._description.languages.source, self._description.vocabulary)

    def _as_lists(self, text: tf.Tensor, found: Outputs, width: int) -> Outputs:
        """Adds `count`. A string of several sentences is `truncated`, since models drop some."""
        lists = {name: tf.ensure_shape(value, [None, width]) for name, value in found.items()}
        is_real = lists["score"] > NEVER / 2
        has_several = self._sentences(text, tf.constant(False))[1].row_lengths() > 1
        lists["truncated"] |= is_real & has_several[:, None]
        return lists | {"count": tf.reduce_sum(tf.cast(is_real, tf.int32), 1)}

    def _in_groups(
        self,
        find: Callable[[tf.Tensor, tf.Tensor], Outputs],  # (text, group) gives [batch, width].
        text: tf.Tensor,
        groups: tf.Tensor,  # [batch], none below 0
        counts: tf.Tensor,  # [batch]: how many of its translations each string gets
        width: int,
    ) -> Outputs:
        """Searches for one group after another, each time with the other strings left blank."""

        def next_group(last: tf.Tensor, lists: Outputs) -> tuple[tf.Tensor, Outputs]:
            group = tf.reduce_min(tf.where(groups > last, groups, tf.int32.max))
            found = find(tf.where(groups == group, text, ""), group)
            wanted = (groups == group)[:, None] & (tf.range(width) < counts[:, None])
            return group, {
                name: tf.ensure_shape(tf.where(wanted, found[name], so_far), [None, width])
                for name, so_far in lists.items()
            }

        nothing = {"translation": "", "score": NEVER, "truncated": False}
        nothing |= {"marked": ""} if self._has_unknown_piece else {}
        empty = {name: tf.fill([tf.size(text), width], value) for name, value in nothing.items()}
        return tf.while_loop(
            lambda last, _: tf.reduce_any(groups > last),
            next_group,
            (-1, empty),
            parallel_iterations=1,
        )[1]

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

    def _pairs(self, source: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The padded ids of both sides, and whether either was cut."""
        sources, source_cut = self._encode(source)
        targets, target_cut = self._encode(target, target=True)
        return self._padded(sources), self._padded(targets), source_cut | target_cut

    def _encode(self, text: tf.Tensor, target: bool = False) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """Each line's pieces, and whether any were cut off. Bytes go first, to bound the work."""
        most_pieces, most_bytes = self.config.max_length - 1, self._most_bytes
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
