"""The encoder-decoder of Figure 1."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import keras
from keras import ops

from tf_transformer import files
from tf_transformer.backend import Tensor, lora
from tf_transformer.backend.batches import IdLimits
from tf_transformer.backend.trainer import Trainer
from tf_transformer.config import TrainingConfig, TransformerConfig
from tf_transformer.errors import UserError
from tf_transformer.layers import DecoderLayer, EncoderLayer, KeyValue, PositionalEmbedding
from tf_transformer.layers.basic import NORMS
from tf_transformer.layers.masks import Mask, Segments, positions_in
from tf_transformer.layers.residual import given
from tf_transformer.layers.variants.relative import RelativePositions
from tf_transformer.model import growing
from tf_transformer.model.loss import SmoothedCrossEntropy
from tf_transformer.model.optimizer import paper_optimizer
from tf_transformer.text.vocabulary import Vocabulary


class Memory(NamedTuple):
    """The encoder's output, as the decoder attends to it."""

    projected: Sequence[KeyValue]  # One for each decoder layer.
    mask: Mask  # [batch, source_length], or `Segments` for rows of several sentences.


@keras.saving.register_keras_serializable("tf_transformer")
class Transformer(Trainer):
    """`model((source_ids, decoder_input_ids))` gives logits [batch, target_length, vocab_size].

    A row may hold several sentences. Then two more inputs, `source_segments` and
    `target_segments`, number each token's sentence from 1, with 0 for padding.
    """

    def __init__(self, config: TransformerConfig | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config = config or TransformerConfig.base()
        self.id_limits = IdLimits(config.vocab_size, config.pad_id, config.learned_positions)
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
        }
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
        self.lora_rank: int | None = None
        self.card = b""  # A loaded model's README.md, which is saved again with the model.
        self.build()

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
        source_ids, decoder_input_ids, source, target = self.with_segments(inputs)
        if len(inputs) == 2:
            source, target = source > 0, target > 0
        projected = self.encode(source_ids, source, training).projected
        memory, mask = Memory(projected, Segments(target, source)), Segments(target, target)
        positions = positions_in(target)
        return self.decode(decoder_input_ids, positions, mask, memory, training=training)[0]

    def with_segments(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The ids and segments of both sides, as int32. By default a row is one sentence."""
        if not isinstance(inputs, tuple | list) or len(inputs) not in (2, 4):
            raise ValueError("The model takes a pair: model((source_ids, decoder_input_ids)).")
        if len(inputs) == 2:
            source_ids, decoder_input_ids = inputs
            is_source = ops.not_equal(source_ids, self.config.pad_id)
            inputs = (source_ids, decoder_input_ids, is_source, ops.ones_like(decoder_input_ids))
        return tuple(ops.cast(tensor, "int32") for tensor in inputs)

    def encode(
        self, source_ids: Tensor, segments: Tensor | None = None, training: bool = False
    ) -> Memory:
        """Encodes [batch, source_length] ids. Without `segments`, padding comes last in a row."""
        x = self.encoder_states(source_ids, segments, training)
        projected = [layer.cross_attention.project(x) for layer in self.decoder_layers]
        return Memory(projected, self._source_mask(source_ids, segments))

    def encoder_states(
        self, source_ids: Tensor, segments: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        """The encoder's output, [batch, source_length, d_model]."""
        mask = self._source_mask(source_ids, segments)
        positions = None if segments is None else positions_in(segments)
        x = self.embedding(source_ids, positions, training=training)
        bias = self.encoder_positions and self.encoder_positions.by_offset()
        for layer in self.encoder_layers:
            x = layer(x, attention_mask=mask, training=training, **given(relative_bias=bias))
        return x if self.encoder_norm is None else self.encoder_norm(x, training=training)

    def _source_mask(self, source_ids: Tensor, segments: Tensor | None) -> Mask:
        if segments is None:
            return ops.not_equal(source_ids, self.config.pad_id)
        return Segments(segments, segments)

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
        bias = self.decoder_positions and self.decoder_positions.by_offset()
        rotates = cache is not None and self.config.positions == "rotary"
        additions = []
        for n, layer in enumerate(self.decoder_layers):
            x = layer(
                x,
                memory.projected[n],
                attention_mask=mask,
                memory_mask=memory.mask,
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

    def enable_lora(self, rank: int) -> None:
        """Freezes the weights, and adds a trainable change of this rank to each projection.

        Saving and exporting merge the changes into the weights.
        """
        TrainingConfig(lora_rank=rank)
        if self.lora_rank or self.compiled:
            raise UserError("Call enable_lora once, and before compile.")
        self.build_lazy_layers()
        with self.distribute_strategy.scope():
            lora.enable(self, rank)
        self.lora_rank = rank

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

    def named_weights(self) -> dict[str, keras.Variable]:
        """The weights by their paths, such as `encoder_0/feed_forward/inner/kernel`."""
        return {weight.path.partition("/")[2]: weight for weight in self.weights}

    def compute_output_spec(self, inputs: Sequence[Tensor], training: bool = False) -> Tensor:
        return keras.KerasTensor((*inputs[1].shape, self.config.vocab_size), "float32")

    def get_config(self) -> dict[str, Any]:
        frozen = [name for name, weight in self.named_weights().items() if not weight.trainable]
        own = {"config": self.config.to_dict(), "frozen": frozen}
        return super().get_config() | own | given(lora_rank=self.lora_rank)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = config | {"config": TransformerConfig.from_dict(config["config"])}
        frozen: Any = arguments.pop("frozen", ())
        rank: Any = arguments.pop("lora_rank", None)
        model = cls(**arguments)
        model.build_lazy_layers()
        if rank:
            model.enable_lora(rank)
        for name, weight in model.named_weights().items():
            if name in frozen:  # Or the optimiser's state would not fit.
                weight.trainable = False
            elif "frozen" in config:
                weight.trainable = True
        return model
