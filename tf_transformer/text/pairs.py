"""Lets a `tf.data.Dataset` of sentence pairs be used wherever a corpus is."""

from collections.abc import Iterable, Iterator
from typing import Any

from tf_transformer.errors import UserError
from tf_transformer.text.lines import clean

Pair = tuple[str, str]

_AT_ONCE = 1024


def as_pairs(corpus: Any) -> Iterable[Pair]:
    """`corpus` itself, or a dataset's pairs, cleaned as those of a file are."""
    return _Dataset(corpus) if hasattr(corpus, "as_numpy_iterator") else corpus


class _Dataset:
    def __init__(self, dataset: Any) -> None:
        sides = dataset.element_spec
        if not (
            isinstance(sides, tuple)
            and len(sides) == 2
            and all(getattr(one, "dtype", None) == "string" and not one.shape.rank for one in sides)
        ):
            raise UserError(
                "A dataset must give single (source, target) strings, as tfds.load(..., "
                f"as_supervised=True) does, and not {sides}."
            )
        if dataset.cardinality() == -1:
            raise UserError("The dataset never ends. Leave out repeat(), and give fit epochs.")
        self._batches = dataset.batch(_AT_ONCE)

    def __iter__(self) -> Iterator[Pair]:
        for batch in self._batches.as_numpy_iterator():
            sides = ([clean(text.decode(errors="replace")) for text in side] for side in batch)
            yield from zip(*sides, strict=True)
