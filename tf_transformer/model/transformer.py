"""The encoder-decoder of Figure 1."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import keras
from keras import ops

from tf_transformer import files
from tf_transformer.backend import Tensor
from tf_transformer.backend.batches import IdLimits, filled, find_start, ragged_like
from tf_transformer.config import TransformerConfig
from tf_transformer.layers import DecoderLayer, EncoderLayer, KeyValue, PositionalEmbedding
from tf_transformer.layers.basic import NORMS
from tf_transformer.layers.keras_masks import AttachMask
from tf_transformer.layers.masks import Mask, Segments, for_all_queries, positions_in
from tf_transformer.layers.residual import given
from tf_transformer.layers.variants.relative import RelativePositions
from tf_transformer.model import growing
from tf_transformer.model.keras_model import KerasModel
from tf_transformer.model.loss import SmoothedCrossEntropy
from tf_transformer.model.optimizer import paper_optimizer
from tf_transformer.text.vocabulary import Vocabulary


class Memory(NamedTuple):
    """The encoder's output, as the decoder attends to it."""

    projected: Sequence[KeyValue]  # One for each decoder layer.
    mask: Mask  # [batch, source_length], or `Segments` for rows of several sentences.


@keras.saving.register_keras_serializable("tf_transformer")
class Transformer(KerasModel):
    """`model((source_ids, decoder_input_ids))` gives logits [batch, target_length, vocab_size].

    Rows may be ragged, or padded on either side. If they hold several sentences, two more inputs,
    `source_segments` and `target_segments`, number each token's sentence from 1. Padding has 0.
    """

    def __init__(self, config: TransformerConfig | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config = config or TransformerConfig.base()
        self.id_limits = IdLimits(
            config.vocab_size, config.pad_id, config.learned_positions, config.start_id
        )
        policy = self.dtype_policy
        settings = {
            "num_heads": config.num_heads,
            "d_ff": config.d_ff,
            "dropout": config.dropout,
            "activation": config.activation,
            "norm_first": config.norm_first,
            "layer_norm_epsilon": config.layer_norm_epsilon,
            "key_dim": config.d_k or config.d_model // config.num_heads,
            "value_dim": config.d_v or config.d_model // config.num_heads,
            "attention": config.attention,
            "window": config.attention_window,
            "num_kv_heads": config.num_kv_heads,
            "use_bias": config.use_bias,
            "rotary": config.positions == "rotary",
            "norm": config.norm,
            "gated": config.gated,
            "dtype": policy,
        } | given(
            attention_dropout=config.attention_dropout or None,
            activation_dropout=config.activation_dropout or None,
        )
        self.embedding = PositionalEmbedding(
            config.vocab_size,
            config.d_model,
            config.dropout,
            positions=None if config.positions in ("relative", "rotary") else config.positions,
            max_length=config.learned_positions,
            output_bias=config.output_bias,
            scale=config.embedding_scale,
            logit_scale=config.logit_scale,
            tie_output=config.tie_output,
            dtype=policy,
            name="embedding",
        )
        self.encoder_layers = [
            self.make_encoder_layer(**settings, name=f"encoder_{n}")
            for n in range(config.num_encoder_layers)
        ]
        self.decoder_layers = [
            self.make_decoder_layer(**settings, name=f"decoder_{n}")
            for n in range(config.num_decoder_layers)
        ]
        self.encoder_norm, self.decoder_norm = (
            NORMS[config.norm](epsilon=config.layer_norm_epsilon, dtype=policy, name=name)
            if config.norm_first
            else None
            for name in ("encoder_norm", "decoder_norm")
        )
        buckets = config.num_heads, config.relative_buckets, config.relative_max_distance
        self.encoder_positions, self.decoder_positions = (
            RelativePositions(*buckets, causal, dtype=policy, name=name)
            if config.positions == "relative"
            else None
            for name, causal in (("encoder_positions", False), ("decoder_positions", True))
        )
        self.card = b""  # A loaded model's README.md, which is saved again with the model.
        self.build([(None, None), (None, None)])

    def make_encoder_layer(self, **settings: Any) -> EncoderLayer:
        """Override it to use a subclass of `EncoderLayer`."""
        return EncoderLayer(**settings)

    def make_decoder_layer(self, **settings: Any) -> DecoderLayer:
        """Override it to use a subclass of `DecoderLayer`."""
        return DecoderLayer(**settings)

    def build(self, input_shape: Any = None) -> None:
        """The config fixes every weight's shape, so a model is built from the start."""
        if self.built:
            return
        shape = (None, None, self.config.d_model)
        self.embedding.build(shape[:2])
        norms = self.encoder_norm, self.decoder_norm
        for layer in (*self.encoder_layers, *norms, self.encoder_positions, self.decoder_positions):
            if layer is not None:
                layer.build(shape)
        for layer in self.decoder_layers:
            layer.build(shape, shape)

    def call(self, inputs: Sequence[Tensor], training: bool = False) -> Tensor:
        source_ids, decoder_input_ids, source_segments, target_segments = self.with_segments(inputs)
        if len(inputs) == 2:  # One sentence in each row, whose segments are booleans.
            source_segments = memory_mask = source_segments > 0
            decoder_input_ids, target_segments = find_start(decoder_input_ids, self.id_limits)
        else:
            memory_mask = Segments(target_segments, source_segments)
        # The encoder's own mask is for its self-attention, and the decoder needs another.
        memory = Memory(self.encode(source_ids, source_segments, training).projected, memory_mask)
        positions, mask = positions_in(target_segments), Segments(target_segments, target_segments)
        logits, _ = self.decode(decoder_input_ids, positions, mask, memory, training=training)
        return ragged_like(inputs[1], logits)

    def encode(
        self, source_ids: Tensor, segments: Tensor | None = None, training: bool = False
    ) -> Memory:
        """Encodes [batch, source_length] ids. Without `segments`, padding comes last in a row."""
        mask = self._is_token(source_ids) if segments is None else Segments(segments, segments)
        positions = None if segments is None else positions_in(segments)
        x = self._encoder(source_ids, positions, mask, training)
        return Memory([layer.cross_attention.project(x) for layer in self.decoder_layers], mask)

    def encoder_states(
        self, source_ids: Tensor, segments: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        """The encoder's output, [batch, source_length, d_model], with Keras' mask of its tokens."""
        source_ids = filled(source_ids, self.config.pad_id)
        is_token = self._is_token(source_ids) if segments is None else ops.greater(segments, 0)
        mask = is_token if segments is None else Segments(segments, segments)
        positions = positions_in(is_token if segments is None else segments)
        x = self._encoder(source_ids, positions, mask, training)
        return AttachMask(dtype=self.dtype_policy.name)([x, is_token])

    def _encoder(self, ids: Tensor, positions: Tensor, mask: Mask, training: bool | None) -> Tensor:
        x, mask = self.embedding(ids, positions, training=training), for_all_queries(mask)
        bias = self.encoder_positions and self.encoder_positions(ids)
        for layer in self.encoder_layers:
            x = layer(x, attention_mask=mask, training=training, **given(relative_bias=bias))
        return x if self.encoder_norm is None else self.encoder_norm(x, training=training)

    def _is_token(self, source_ids: Tensor) -> Tensor:
        return ops.not_equal(source_ids, self.config.pad_id)

    def decode(
        self,
        ids: Tensor,
        positions: Tensor,
        mask: Mask,
        memory: Memory,
        cache: Sequence[KeyValue] | None = None,
        training: bool = False,
        project: Callable[[Tensor], Tensor] | None = None,
    ) -> tuple[Tensor, list[KeyValue]]:
        """The logits of the token after each of `ids` [batch, n], and the cache's new entries.

        Without a cache, the ids are a sequence in which none sees a later one. With a cache, only
        `mask` [batch, n, cached + n] decides what each sees. So the n ids can be the hypotheses of
        a beam, which share one memory and one cache. `project` replaces the output projection.
        """
        x = self.embedding(ids, positions, training=training)
        bias = self.decoder_positions and self.decoder_positions(ids)
        rotates = cache is not None and self.config.positions == "rotary"
        memory_mask, additions = for_all_queries(memory.mask), []
        for n, layer in enumerate(self.decoder_layers):
            x = layer(
                x,
                memory.projected[n],
                attention_mask=mask,
                memory_mask=memory_mask,
                use_causal_mask=cache is None,
                cache=None if cache is None else cache[n],
                training=training,
                **given(positions=positions if rotates else None, relative_bias=bias),
            )
            if cache is not None:
                x, new = x
                additions.append(new)
        if self.decoder_norm is not None:
            x = self.decoder_norm(x, training=training)
        return (project or self.embedding.logits)(x), additions

    def compile(self, optimizer: Any = None, loss: Any = None, **options: Any) -> None:
        """The defaults are the paper's optimiser, schedule and label smoothing.

        `Trainer.compile` describes the options.
        """
        with self.distribute_strategy.scope():
            optimizer = optimizer or paper_optimizer(self.config.d_model)
        super().compile(optimizer, loss or SmoothedCrossEntropy(), **options)

    def with_vocabulary(
        self, vocabulary: Vocabulary, corpus: Iterable[tuple[str, str]] = ()
    ) -> Self:
        """A copy with rows for the tokens that `Vocabulary.with_characters` has added.

        The new rows are fitted to the sentences of `corpus` that have those characters.
        """
        return growing.grow(self, vocabulary, corpus)

    @classmethod
    def load(cls, path: files.PathLike, target_lang: str | None = None) -> "Transformer":
        """Opens a run, a checkpoint, a model directory or a Hub id as its stored class."""
        # The package's one import upwards: a checkpoint or a Hub id is opened by building a model.
        from tf_transformer.importers import open_model

        return open_model(path, target_lang)

    def empty_cache(self, batch_size: Tensor) -> list[KeyValue]:
        """The cache before the first step of decoding."""
        return [layer.self_attention.empty_cache(batch_size) for layer in self.decoder_layers]
