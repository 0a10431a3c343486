"""Which keys a query may attend to. True means "may attend"."""

from typing import NamedTuple

from keras import ops

from tf_transformer.backend import Tensor


class Segments(NamedTuple):
    """For rows of several sentences: a query sees only keys with the same sentence number."""

    queries: Tensor  # [batch, queries]
    keys: Tensor  # [batch, keys]


Mask = Tensor  # [batch, keys], [batch, queries, keys], the same for each head, or `Segments`.


def as_matrix(
    mask: Mask | None, num_queries: Tensor, num_keys: Tensor, causal: bool, cached: Tensor = 0
) -> Tensor | None:
    """The mask as [batch, queries, keys], where any axis may have length 1. Heads are kept.

    `causal` also hides later positions, as the decoder's self-attention must (section 3.2.3). The
    queries' positions follow those that are `cached`.
    """
    if isinstance(mask, Segments):
        mask = ops.equal(ops.expand_dims(mask.queries, 2), ops.expand_dims(mask.keys, 1))
    elif mask is not None:
        mask = for_all_queries(ops.cast(mask, "bool"))
    if not causal:
        return mask
    position = ops.reshape(ops.arange(cached, cached + num_queries, dtype="int32"), (1, -1, 1))
    not_later = ops.reshape(ops.arange(num_keys, dtype="int32"), (1, 1, -1)) <= position
    return not_later if mask is None else ops.logical_and(mask, not_later)


def for_all_queries(mask: Mask) -> Mask:
    """[batch, keys] as [batch, 1, keys], which cannot be taken for a causal mask."""
    return ops.expand_dims(mask, 1) if len(getattr(mask, "shape", ())) == 2 else mask


def positions_in(segments: Tensor) -> Tensor:
    """[batch, length]: how far each token is from the first of its sentence; 0 for padding.

    Boolean `segments` mean one sentence in each row. Only they convert to full-integer TFLite.
    """
    if ops.dtype(segments) == "bool":
        is_token = ops.cast(segments, "int32")
        return (ops.cumsum(is_token, axis=-1) - 1) * is_token
    # In floats, because GPUs sum int32 on the host.
    rows, length = ops.shape(segments)
    changes = ops.cast(ops.not_equal(segments[:, 1:], segments[:, :-1]), "float32")
    sentence = ops.cast(ops.cumsum(ops.pad(changes, [(0, 0), (1, 0)]), axis=1), "int32")
    sentence = ops.reshape(sentence + ops.expand_dims(ops.arange(rows) * length, 1), (-1,))
    column = ops.cast(ops.tile(ops.arange(length), [rows]), "float32")
    first = -ops.take(ops.segment_max(-column, sentence, rows * length), sentence)
    return ops.reshape(column - first, (rows, length)) * ops.cast(segments > 0, "float32")
