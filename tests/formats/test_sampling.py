import numpy as np
import pytest
import tensorflow as tf
from formats.random_models import SENTENCES, random_engine

from tf_transformer.config import DecodingConfig
from tf_transformer.decoding import sampling
from tf_transformer.decoding.beam_search import NEVER, beam_search

pytestmark = pytest.mark.slow

PROBABILITIES = np.array([0.05, 0.5, 0.15, 0.3], np.float32)
DRAWS = 4000


@pytest.fixture(scope="module")
def engine():
    return random_engine(num_decoder_layers=1)


def draw(decoding, steps):
    """[DRAWS, steps] pieces from PROBABILITIES. Piece 4 is the end, which only the cap allows."""

    def step(ids, position, parents, state):
        end = tf.where(position >= steps, 0.0, NEVER)
        return tf.tile(tf.concat([np.log(PROBABILITIES), [end]], 0)[None, None], [DRAWS, 1, 1]), ()

    caps = tf.fill([DRAWS], steps)
    drawing = sampling.drawing_step(step, sampling.new_sampler(decoding, 5), tf.constant(7))
    found = beam_search(drawing, ((), caps), caps, start_id=0, end_id=4, beam_size=1, alpha=0)
    return found.ids.numpy()[:, 0, :steps], found.scores.numpy()[:, 0]


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"top_k": 2}, [0, 0.5, 0, 0.3]),
        ({"top_k": 1000}, PROBABILITIES),
        ({"top_p": 0.9}, [0, 0.5, 0.15, 0.3]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
        ({"top_p": 0.9, "top_k": 2}, [0, 0.5, 0, 0.3]),
        ({"top_p": 1.0, "temperature": 0.5}, PROBABILITIES**2),
    ],
)
def test_pieces_follow_the_distribution_and_scores_are_the_models(options, weights):
    pieces, scores = draw(DecodingConfig(**options), steps=2)
    shares = np.array(weights) / np.sum(weights)
    pairs = np.bincount(pieces[:, 0] * 4 + pieces[:, 1], minlength=16).reshape(4, 4) / DRAWS
    # The product shows that each step draws afresh.
    np.testing.assert_allclose(pairs, np.outer(shares, shares), atol=0.025)
    assert not pairs[shares == 0].any()
    np.testing.assert_allclose(scores, np.log(PROBABILITIES)[pieces].sum(1), rtol=1e-5)


def test_a_seed_repeats_its_samples_and_needs_no_new_graph(engine):
    decoding = engine.decoding.replace(top_k=20, n_best=5)
    first, again, other, free, also_free = (
        engine.translate(SENTENCES, decoding.replace(seed=seed)) for seed in (1, 1, 2, None, None)
    )
    assert first == again != other
    assert free != also_free
    assert engine.searcher(decoding).graph.experimental_get_tracing_count() == 1
    for found in first:
        assert len(found) == 5 and len({one.text for one in found}) > 1
        assert [one.score for one in found] == sorted((one.score for one in found), reverse=True)


def test_sampling_among_one_piece_is_greedy_search(engine):
    decoding = engine.decoding.replace(no_repeat_ngram_size=2)
    greedy = engine.translate(SENTENCES, decoding.replace(beam_size=1))
    drawn = engine.translate(SENTENCES, decoding.replace(top_k=1, n_best=2))
    for [expected], found in zip(greedy, drawn, strict=True):
        assert found == [expected._replace(score=pytest.approx(expected.score, abs=1e-4))] * 2
