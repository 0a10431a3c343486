import itertools

import equations
import numpy as np
import pytest
import tensorflow as tf
from small_models import by_equations, pad, sentences, small_model

from tf_transformer.config import DecodingConfig
from tf_transformer.decoding.search import log_probabilities, search
from tf_transformer.decoding.searcher import Searcher

START, END = 2, 3
DEPTH = {"num_decoder_layers": 2}


def find(model, sources, **options):
    """For each source, (ids, score) of its hypotheses."""
    found, _ = search(model, tf.constant(pad(sources)), DecodingConfig(**options))
    return [
        [(ids[:length].tolist(), score) for ids, length, score in zip(*row, strict=True)]
        for row in zip(*(field.numpy() for field in found), strict=True)
    ]


def next_pieces(model, source, ids):
    return np.log(equations.softmax(by_equations(model, source, [START, *ids], **DEPTH)))


def score(model, source, ids, alpha=0.6):
    total = next_pieces(model, source, ids)[np.arange(len(ids) + 1), [*ids, END]].sum()
    return total / ((5 + len(ids) + 1) / 6) ** alpha


@pytest.mark.parametrize(("seed", "alpha"), [(0, 0.6), (1, 0.0), (2, 2.5), (3, 4.0)])
def test_a_wide_beam_equals_exhaustive_search(seed, alpha):
    model, pieces = small_model(seed, vocab_size=6, **DEPTH), [1, 4, 5]
    sources = [[4, 5, END], [5, END]]
    options = {"length_penalty": alpha, "extra_length": 2, "n_best": 5}
    for source, found in zip(sources, find(model, sources, beam_size=128, **options), strict=True):
        lengths = range(1, len(source) - 1 + 2 + 1)
        every = [list(ids) for n in lengths for ids in itertools.product(pieces, repeat=n)]
        best = sorted(((score(model, source, ids, alpha), ids) for ids in every), reverse=True)[:5]
        assert [ids for ids, _ in found] == [ids for _, ids in best]
        assert [s for _, s in found] == pytest.approx([s for s, _ in best], abs=1e-4)


@pytest.fixture(scope="module")
def model():
    """Ends its sentences after varied numbers of pieces."""
    model = small_model(seed=5, **DEPTH)
    (table,) = model.embedding.get_weights()
    table[END] *= 2
    model.embedding.set_weights([table * 2])
    return model


def test_a_beam_of_one_is_greedy_search(model):
    sources = sentences(8, 3)
    for source, [(ids, _)] in zip(
        sources, find(model, sources, beam_size=1, extra_length=3), strict=True
    ):
        greedy = []
        while len(greedy) < len(source) - 1 + 3:
            scores = next_pieces(model, source, greedy)[-1]
            scores[[0, START] if greedy else [0, START, END]] = -np.inf
            if scores.argmax() == END:
                break
            greedy.append(scores.argmax())
        assert ids == greedy


@pytest.mark.slow
def test_a_result_depends_neither_on_its_batch_nor_on_n_best(model):
    sources = sentences(6, 4)
    together = find(model, sources, n_best=4, extra_length=4)
    assert len({len(ids) for found in together for ids, _ in found}) > 3
    searcher = Searcher(model, DecodingConfig(extra_length=4), "off")
    each = searcher([pad([source]) for source in sources], n_best=1, seed=0)
    for source, found, [([ids], [length], [alone], _)] in zip(sources, together, each, strict=True):
        ids = ids[:length].tolist()
        assert (ids, alone) == (found[0][0], pytest.approx(found[0][1], abs=1e-5))
        for ids, reported in found:
            assert len(ids) <= len(source) - 1 + 4
            assert reported == pytest.approx(score(model, source, ids), abs=1e-4)


def test_no_translation_is_empty(model):
    sources = sentences(8, 3)
    found = find(model, sources, length_penalty=0, extra_length=1)
    assert any(
        score(model, source, [], 0) > best
        for source, [(_, best)] in zip(sources, found, strict=True)
    )
    assert all(ids for [(ids, _)] in found)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_no_ngram_repeats_when_blocked(size):
    model, sources = small_model(vocab_size=8), [[4, 5, 6, 7, END]]

    def repeats(**options):
        [[(ids, _)]] = find(model, sources, length_penalty=6, extra_length=6, **options)
        ngrams = [tuple(ids[start : start + size]) for start in range(len(ids) - size + 1)]
        assert ngrams
        return len(ngrams) - len(set(ngrams))

    assert repeats() > 0
    assert repeats(no_repeat_ngram_size=size) == 0


def test_given_pairs_get_their_log_probability(model):
    sources, targets = sentences(3, 5), sentences(3, 6)
    found = log_probabilities(model, tf.constant(pad(sources)), tf.constant(pad(targets)))
    expected = [score(model, s, t[:-1], 0) for s, t in zip(sources, targets, strict=True)]
    assert found.numpy() == pytest.approx(expected, abs=1e-4)
