"""What Keras asks of the Transformer beyond its equations: configs, exports, LoRA and int8."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from tf_transformer.backend import Tensor, batches, lora
from tf_transformer.backend.trainer import Trainer
from tf_transformer.config import TrainingConfig, TransformerConfig
from tf_transformer.errors import UserError
from tf_transformer.layers.residual import given

INPUTS = ("source_ids", "decoder_input_ids")


class KerasModel(Trainer):
    """The base class of `Transformer`, which sets `config`."""

    config: TransformerConfig
    lora_rank: int | None = None
    input_dtype = "int32"  # TensorFlow's converters trace the model with this.

    def with_segments(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The ids and segments of both sides, as int32. By default a row is one sentence."""
        if not isinstance(inputs, tuple | list) or len(inputs) not in (2, 4):
            raise ValueError("The model takes a pair: model((source_ids, decoder_input_ids)).")
        if len(inputs) == 2:
            source_ids, decoder_input_ids = (batches.filled(x, self.config.pad_id) for x in inputs)
            is_source = ops.not_equal(source_ids, self.config.pad_id)
            inputs = (source_ids, decoder_input_ids, is_source, ops.ones_like(decoder_input_ids))
        return tuple(ops.cast(tensor, "int32") for tensor in inputs)

    def enable_lora(self, rank: int) -> None:
        """Freezes the weights, and adds a trainable change of this rank to each projection.

        Saving and exporting merge the changes into the weights.
        """
        TrainingConfig(lora_rank=rank)
        self.refuse_if_quantized("trained")
        if self.lora_rank or self.compiled:
            raise UserError("Call enable_lora once, and before compile.")
        self.build_lazy_layers()
        with self.distribute_strategy.scope():
            lora.enable(self, rank)
        self.lora_rank = rank

    def quantize(self, *args: Any, **kwargs: Any) -> None:
        """Keras' `quantize`. The embeddings and the normalisations stay in floats."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* does not have a `quantize` method")
            super().quantize(*args, **kwargs)

    def refuse_if_quantized(self, purpose: str) -> None:
        """Raises if `quantize` has replaced the weights that `purpose` needs."""
        if any(weight.dtype == "int8" for weight in self.weights):
            raise UserError(
                f"A model that model.quantize() has changed cannot be {purpose}. Use the model "
                "from before that call. Exports have their own option --quantize."
            )

    def make_train_function(self, force: bool = False) -> None:
        self.refuse_if_quantized("trained")
        super().make_train_function(force)

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """Keras' `export` of the forward pass, by default for int32 ids of any shape."""
        self.refuse_if_quantized("exported")
        ids = [keras.InputSpec("int32", (None, None), name=name) for name in INPUTS]
        super().export(filepath, format, verbose, input_signature or [ids], **kwargs)

    def named_weights(self) -> dict[str, keras.Variable]:
        """The weights by their paths, such as `encoder_0/feed_forward/inner/kernel`."""
        return {weight.path.partition("/")[2]: weight for weight in self.weights}

    def compute_output_spec(self, inputs: Sequence[Tensor], training: bool = False) -> Tensor:
        return keras.KerasTensor((*inputs[1].shape, self.config.vocab_size), "float32")

    def get_config(self) -> dict[str, Any]:
        weights = self.named_weights().items()
        frozen = [name for name, one in weights if not one.trainable and one.dtype != "int8"]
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
