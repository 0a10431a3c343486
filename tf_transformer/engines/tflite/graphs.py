"""The signatures of a TFLite export as TensorFlow functions, and real inputs for them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_transformer import backend
from tf_transformer.engines.tflite import fixed_signatures, signatures
from tf_transformer.errors import UserError
from tf_transformer.model.transformer import Transformer
from tf_transformer.stored.model_directory import Description
from tf_transformer.text.lines import clean
from tf_transformer.text.shortlist import Shortlist
from tf_transformer.text.vocabulary import reservoir

Example = tuple[str, dict[str, np.ndarray]]  # A signature's name, and its inputs.


class Graphs:
    """`functions` has each signature's concrete function, and `module` holds their weights.

    Unless they are `quantizable`, they are a little faster, and fail with integer activations.
    """

    def __init__(
        self,
        model: Transformer,
        description: Description,
        fixed_shapes: bool,
        shortlist: Shortlist | None = None,
        quantizable: bool = True,
    ) -> None:
        self._description, self.module = description, tf.Module()
        self.module.weights = [weight.value for weight in model.weights]
        self.functions: dict[str, Any] = {}
        kind = fixed_signatures if fixed_shapes else signatures
        with backend.forward_pass(quantizable=quantizable):
            for name, (function, inputs) in kind.signatures(model, description, shortlist).items():
                graph = tf.function(_named(function, name), autograph=False)
                self.functions[name] = graph.get_concrete_function(**inputs)

    def representative_dataset(
        self, pairs: Iterable[tuple[str, str]], names: Iterable[str] | None = None, limit: int = 128
    ) -> Callable[[], Iterator[Example]]:
        """What a converter calibrates on: the inputs that up to `limit` of `pairs` lead to.

        They are for the signatures in `names`, or else for all. The lengths take turns.
        """
        wanted = set(self.functions if names is None else names)
        config, vocabulary = self._description.config, self._description.vocabulary
        sample = [(clean(source), clean(target)) for source, target in reservoir(pairs, limit, 0)]
        if not (sample := [pair for pair in sample if all(pair)]):
            raise UserError("Calibration needs pairs of sentences, and there are none.")
        in_use = sorted({name.removeprefix(name.rstrip("_0123456789")) for name in wanted})

        def examples() -> Iterator[Example]:
            for n in range(max(len(sample), len(in_use))):
                (source, target), suffix = sample[n % len(sample)], in_use[n % len(in_use)]
                room = int(suffix[1:] or config.max_length) - 1
                sides = vocabulary.encode(source), vocabulary.encode(target, target=True)
                ids = ([*side[:room], config.end_id] for side in sides)
                yield from (one for one in self._examples(suffix, *ids) if one[0] in wanted)

        return examples

    def _examples(self, suffix: str, source: list[int], target: list[int]) -> Iterator[Example]:
        """A step takes a run of the target's pieces, where a search has a beam's hypotheses."""
        config, n = self._description.config, self._description.decoding.beam_size
        step = f"step{suffix}" if suffix else "decode_step"
        takes = self.functions[step].structured_input_signature[1]

        def padded(ids: list[int]) -> np.ndarray:
            return np.array([ids + [config.pad_id] * (int(suffix[1:] or 0) - len(ids))], np.int32)

        def run(name: str, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            outputs = self.functions[name](**tf.nest.map_structure(tf.constant, inputs))
            return {name: tensor.numpy() for name, tensor in outputs.items()}

        given = {"source_ids": padded(source)}
        yield f"encode{suffix}", given
        yield f"source_attention{suffix}", given | {"target_ids": padded(target)}
        given = given | run(f"encode{suffix}", given)
        yield f"search{suffix}", given

        slots = takes["cache_key_0"].shape[2] or len(target) + n
        for name in (name for name in takes if name.startswith("cache")):
            _, heads, _, depth = takes[name].shape
            given = given | {name: np.zeros((1, heads, slots, depth), np.float32)}
        for start in range(0, len(target), n):
            places = np.minimum(np.arange(start, start + n, dtype=np.int32), len(target) - 1)
            mask = np.hstack([np.tile(np.arange(slots) < start, (n, 1)), np.tri(n)])
            inputs = given | {
                "ids": np.array([config.start_id, *target], np.int32)[None, places],
                "positions": places,
                "asked": np.array(target, np.int32)[places],
                "mask": mask[None].astype(takes["mask"].dtype.as_numpy_dtype),
                "source_mask": given["source_ids"] != config.pad_id,
            }
            inputs = {name: inputs[name].copy() for name in takes}
            yield step, inputs
            for name, new in run(step, inputs).items():
                if name.startswith("new"):
                    given[name.replace("new", "cache")][:, :, start : start + n] = new


def _named(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """The converter names a signature after its function."""

    def call(**inputs: tf.Tensor) -> Any:
        return function(**inputs)

    call.__name__ = name
    return call
