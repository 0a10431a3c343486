"""Batches of like sentences, as large as the user allows and memory is sure to."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from tf_transformer.config import DecodingConfig, TransformerConfig
from tf_transformer.errors import UserError
from tf_transformer.text.vocabulary import Vocabulary

BATCH_SIZE = 64

# A batch holds at most this many pieces, padding included, for each sentence of `batch_size`.
_PIECES_PER_SENTENCE = 32
# Bytes, if every output were to run to its cap. Most batches take a small part of that.
_MOST_FOR_A_BATCH = 2 * 2**30
_MOST_FOR_A_SENTENCE = 4 * 2**30
_FLOAT = 4
_COPIES = 3  # Of a large tensor, that are alive at once.


def check_batch_size(batch_size: int) -> None:
    if isinstance(batch_size, bool) or not hasattr(batch_size, "__index__") or batch_size < 1:
        raise UserError(f"batch_size must be a whole number of at least 1, not {batch_size!r}.")


def batches(
    lengths: Mapping[int, int], batch_size: int, memory: Callable[[int], int]
) -> Iterator[list[int]]:
    """Groups indices of like length, longest first, so that memory runs out early or never.

    `memory` gives the bytes for a sentence of some length.
    """
    order = sorted(lengths, key=lambda index: (-lengths[index], index))
    start = 0
    while start < len(order):
        longest = max(1, lengths[order[start]])
        fitting = batch_size * _PIECES_PER_SENTENCE // longest
        size = max(1, min(fitting, most_rows(batch_size, memory(longest))))
        yield order[start : start + size]
        start += size


def of_pairs(
    vocabulary: Vocabulary,
    config: TransformerConfig,
    pairs: Sequence[tuple[str, str]],
    batch_size: int,
    memory: Callable[[int], int],
) -> Iterator[list[tuple[str, str]]]:
    """Batches of the pairs in which neither side is blank or too long."""
    encode = vocabulary.encode
    counts = ((len(encode(source)), len(encode(target, target=True))) for source, target in pairs)
    lengths = {
        n: max(its) for n, its in enumerate(counts) if 0 < min(its) <= max(its) < config.max_length
    }
    return ([pairs[index] for index in batch] for batch in batches(lengths, batch_size, memory))


def most_rows(batch_size: int, memory: int) -> int:
    """How many sentences a batch may have, if each takes so many bytes."""
    return max(1, min(batch_size, _MOST_FOR_A_BATCH // memory))


def search_memory(config: TransformerConfig, decoding: DecodingConfig, length: int) -> int:
    """The bytes that the search for one sentence may come to. An absurd number is refused."""
    steps = min(length + decoding.extra_length, config.longest_output or 2**62) + 1
    searches, beam = (decoding.n_best, 1) if decoding.samples else (1, decoding.beam_size)
    cache = 2 * _cached(config) * steps * beam  # It is copied as it grows.
    attention = config.num_heads * beam * (steps * beam + length)
    step = _COPIES * (beam * config.vocab_size + attention)
    memory = _FLOAT * (_encoding(config, length) + searches * (cache + step))
    if memory > _MOST_FOR_A_SENTENCE and (searches * beam > 4 or decoding.extra_length > length):
        name = "n_best" if decoding.samples else "beam_size"
        raise UserError(
            f"With {name}={searches * beam} and extra_length={decoding.extra_length}, this model "
            f"may need {memory / 2**30:,.1f} GB for one sentence, and the limit is "
            f"{_MOST_FOR_A_SENTENCE // 2**30} GB. Lower one of them."
        )
    return memory


def scoring_memory(config: TransformerConfig, length: int) -> int:
    """The bytes for scoring one pair."""
    return _FLOAT * (2 * _encoding(config, length) + _COPIES * length * config.vocab_size)


def aligning_memory(config: TransformerConfig, length: int) -> int:
    """The bytes for the attention of one pair."""
    weights = config.num_decoder_layers * config.num_heads * length**2
    return _FLOAT * (2 * _encoding(config, length) + weights)


def _encoding(config: TransformerConfig, length: int) -> int:
    return length * (_COPIES * (config.d_ff + config.num_heads * length) + _cached(config))


def _cached(config: TransformerConfig) -> int:
    """The keys and values of one position, in all of the decoder's layers."""
    depth = config.d_model // config.num_heads
    widths = (config.d_k or depth) + (config.d_v or depth)
    return config.num_decoder_layers * (config.num_kv_heads or config.num_heads) * widths
