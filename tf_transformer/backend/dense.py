"""Keras' LoRA and quantisation of a Dense layer, made to survive saving and loading."""

import gc
from typing import Any

import keras

from tf_transformer.backend.graphs import Tensor
from tf_transformer.backend.lora import name_scope_of


class StorableDense(keras.layers.Dense):
    """On loading, its owner makes it anew from a config that knows of neither."""

    def quantize(
        self, mode: str | None = None, type_check: bool = True, config: Any = None
    ) -> None:
        """Keras would skip a subclass. Only what the stored kernel reveals can be loaded again."""
        if mode not in ("int8", "int4") or config.get_config() != type(config)().get_config():
            raise ValueError('These layers take quantize("int8") or ("int4"), without a config.')
        if self.lora_enabled:
            raise ValueError("Merge LoRA before quantising: save the model, and load it again.")
        with name_scope_of(self) as afterwards:
            gc.freeze()  # Or Keras spends half a second on collecting garbage for each kernel.
            afterwards.callback(gc.unfreeze)
            super().quantize(mode, type_check=False, config=config)

    @property
    def float_kernel(self) -> Tensor:
        if self.quantization_mode != "int8":
            return self.kernel
        return keras.ops.cast(self.kernel, self.compute_dtype) / self.kernel_scale

    def quantized_call(self, inputs: Tensor) -> Tensor:
        """`call` takes an int8 kernel too. Keras' product in int8 is five times slower on a CPU."""
        return (self.call if self.quantization_mode == "int8" else super().quantized_call)(inputs)

    def load_own_variables(self, store: Any) -> None:
        kernel = store["0"] if len(store.keys()) else None
        if kernel is not None and kernel.dtype == "int8" and not self.quantization_mode:
            self.quantize("int8" if kernel.shape[-1] == self.units else "int4")  # Two in a byte.
        # Keras would zero LoRA's A as well as B, and then neither gets a gradient.
        first = self.lora_kernel_a.numpy() if self.lora_enabled else None
        super().load_own_variables(store)
        if first is not None:
            self.lora_kernel_a.assign(first)
