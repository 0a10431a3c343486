"""The NumPy search against the TensorFlow one, on made-up distributions."""

import numpy as np
import pytest
import tensorflow as tf

from tf_transformer.decoding import beam_search, search
from tf_transformer.engines import numpy_search

START, END = 0, 1
CAPS = np.array([0, 1, 3, 7, 7, 12, 12, 5], np.int32)
HISTORIES = 101


def distributions(vocab_size, rounded):
    """[sentence, hash of the history, piece]. Rounding makes ties, which must break alike."""
    generator = np.random.default_rng(vocab_size)
    logits = generator.normal(0, 2, (len(CAPS), HISTORIES, vocab_size))
    logits[:, :, END] += np.log(vocab_size) - 2
    table = logits - np.log(np.exp(logits).sum(2, keepdims=True))
    table[:, :, START] = numpy_search.NEVER
    return (np.floor(table * 2) / 2 if rounded else table).astype(np.float32)


@pytest.mark.parametrize(
    ("vocab_size", "beam_size", "n_best", "alpha", "block", "rounded"),
    [
        (200, 1, 1, 0.6, 0, False),
        (200, 4, 1, 0.6, 0, False),
        (200, 4, 1, 1.0, 0, False),
        (1000, 4, 4, 2.0, 0, False),
        (1000, 3, 2, 0.0, 0, True),
        (5, 3, 3, 1.0, 2, False),
        (5, 2, 2, 1.0, 1, False),
        (6, 3, 2, 3.0, 3, False),
        (4, 40, 40, 0.6, 0, False),
        (4000, 4, 2, 0.6, 0, True),
        (4001, 2, 2, 0.6, 0, True),
    ],
)
def test_both_searches_find_the_same(vocab_size, beam_size, n_best, alpha, block, rounded):
    table = distributions(vocab_size, rounded)
    settings = {"beam_size": beam_size, "n_best": n_best, "alpha": alpha}
    settings |= {"start_id": START, "end_id": END, "style": "marian" if alpha == 1 else "paper"}

    def tensorflow_step(ids, position, parents, sentences):
        places = tf.range(1, position + 2, dtype=ids.dtype)
        history = tf.reduce_sum((ids[:, :, : position + 1] + 1) * places, 2) % HISTORIES
        next_piece = tf.gather(tf.gather(table, sentences), history, batch_dims=1)
        if block:
            next_piece = search.block_repeats(next_piece, ids, position, block, START)
        return next_piece, sentences

    last = {}

    def numpy_step(sentences, ids, parents):
        for sentence, hypotheses, their_parents in zip(sentences, ids, parents, strict=True):
            if sentence in last:
                assert (last[sentence][their_parents] == hypotheses[:, :-1]).all()
            last[sentence] = hypotheses
        history = ((ids + 1) * np.arange(1, ids.shape[2] + 1)).sum(2) % HISTORIES
        next_piece = table[sentences[:, None], history]
        if block:
            numpy_search.block_repeats(next_piece, ids[:, :, 1:], block)
        return next_piece

    state, caps = tf.range(len(CAPS)), tf.constant(CAPS)
    expected = beam_search.beam_search(tensorflow_step, state, caps, **settings)
    results = numpy_search.beam_search(numpy_step, CAPS, **settings)
    for found, ids, lengths, scores in zip(results, *(f.numpy() for f in expected), strict=True):
        real = np.flatnonzero(scores > beam_search.NEVER / 2)
        assert [one.ids for one in found] == [ids[n, : lengths[n]].tolist() for n in real]
        assert [one.score for one in found] == pytest.approx(scores[real], rel=1e-5)
    assert len({len(one.ids) for found in results for one in found}) > 1
