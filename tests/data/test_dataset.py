import logging
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from small_models import pad, small_model

import tf_transformer as tft
from tf_transformer import files
from tf_transformer.data import token_cache
from tf_transformer.data.dataset import epoch_seed, run_dataset
from tf_transformer.data.packing import pack
from tf_transformer.data.token_cache import tokenize
from tf_transformer.data.tokenizer import Tokenizer
from tf_transformer.data.updates import Updates


@pytest.fixture(scope="module")
def pairs():
    pairs = list(tft.Corpus.load("demo"))[:400]
    return [*pairs, (pairs[0][0] * 5, pairs[0][1]), (pairs[1][0], pairs[1][1] * 7)]


@pytest.fixture(scope="module")
def vocabulary(pairs):
    return tft.Vocabulary.train(pairs, 500)


def unpack(batch):
    """(source, decoder input, target) of each pair in a packed batch."""
    (source, decoder_input, source_segments, target_segments), target = tf.nest.map_structure(
        np.asarray, batch
    )
    return [
        (
            tuple(source[row][source_segments[row] == number]),
            tuple(decoder_input[row][target_segments[row] == number]),
            tuple(target[row][target_segments[row] == number]),
        )
        for row in range(len(source))
        for number in range(1, target_segments[row].max() + 1)
    ]


def test_tf_text_gives_the_ids_of_sentencepiece(vocabulary):
    texts = ["Der Hund schläft.", "schla\u0308ft", "  two  spaces ", "犬 🐕 m² …", ""]
    tokenizer = Tokenizer(vocabulary)
    ids = tokenizer.encode(tf.constant(texts))
    assert ids.to_list() == [vocabulary.encode(text) for text in texts]
    assert tokenizer.decode(ids).numpy()[3].decode() == texts[3]


@pytest.mark.parametrize("batch_tokens", [1, 20, 500, 10**6])
def test_an_epoch_holds_every_pair_once(pairs, vocabulary, batch_tokens):
    dataset = tft.make_dataset(pairs, vocabulary, batch_tokens)
    batches = [unpack(batch) for batch in dataset]
    encoded = [[vocabulary.encode(side) for side in pair] for pair in pairs]
    expected = [((*source, 3), (2, *target), (*target, 3)) for source, target in encoded]
    assert Counter(pair for batch in batches for pair in batch) == Counter(expected)
    assert dataset.options().autotune.enabled is False
    assert len(batches) == len(dataset) and all(batches)
    if batch_tokens == 500:
        tokens = [sum(len(target) for *_, target in batch) for batch in batches]
        assert 450 < np.mean(tokens) <= 500 and max(tokens) < 650


def test_epochs_are_reshuffled_as_the_seed_says(pairs, vocabulary):
    def first_batches(seed):
        dataset = tft.make_dataset(pairs, vocabulary, 500, seed=seed)
        return [frozenset(unpack(next(iter(dataset)))) for _ in range(2)]

    first = first_batches(0)
    tf.random.set_seed(99)
    assert first_batches(0) == first
    assert len({*first_batches(0), *first_batches(1)}) == 4


def test_a_run_begins_anywhere_with_the_batches_it_would_have_had(pairs, vocabulary):
    updates = Updates(tokenize(pairs, vocabulary, 256), vocabulary, 2000)
    whole = [unpack(batch) for batch in run_dataset(updates, 1, 0).take(9)]
    assert updates.per_epoch <= 5 and whole[0] != whole[updates.per_epoch]
    assert [unpack(batch) for batch in run_dataset(updates, 1, 5).take(4)] == whole[5:]
    assert unpack(next(iter(run_dataset(updates, 1, 10**12))))


def test_the_pairs_of_an_update_do_not_depend_on_the_replicas(pairs, vocabulary):
    updates = Updates(tokenize(pairs, vocabulary, 256), vocabulary, 500)
    key = epoch_seed(1, 0), updates.one_of_each_shape(epoch_seed(1, 0))[0]
    one, seven = (updates.rows(*key, replicas) for replicas in (1, 7))
    longest = max(len(target) for *_, target in unpack((one[:4], one[4])))
    assert len(seven[0]) % 7 == 0 and longest == updates.corpus.lengths[:, 1].max()
    assert unpack((one[:4], one[4])) == unpack((seven[:4], seven[4]))


@pytest.mark.parametrize(("rate", "max_length"), [(0.1, 256), (0.99, 256), (0.3, 16)])
def test_subword_dropout_changes_the_pieces_and_not_the_text(pairs, vocabulary, rate, max_length):
    def epoch(rate):
        dataset = tft.make_dataset(
            [*pairs, ("犬 <s>", "🐕 <0x41>")],
            vocabulary,
            500,
            max_length=max_length,
            subword_dropout=rate,
        )
        return [pair for batch in dataset for pair in unpack(batch)]

    def texts(epoch):
        return Counter(tuple(map(vocabulary.decode, pair)) for pair in epoch)

    whole, cut = epoch(0.0), epoch(rate)
    assert texts(cut) == texts(whole)
    assert all(source[-1] == 3 and (*inputs[1:], 3) == target for source, inputs, target in cut)
    assert max(len(side) for pair in cut for side in pair) <= max_length
    for side in (0, 2):
        growth = sum(len(pair[side]) for pair in cut) / sum(len(pair[side]) for pair in whole)
        assert 1.04 < growth < 1.13 if rate == 0.1 else growth > 1


def test_subword_dropout_follows_from_the_step_alone(pairs, vocabulary):
    updates = Updates(tokenize(pairs, vocabulary, 256), vocabulary, 10**6, subword_dropout=0.1)
    steps = [unpack(batch) for batch in run_dataset(updates, 1, 0).take(3)]
    assert Counter(steps[0]) != Counter(steps[1])  # Both hold the whole corpus.
    assert unpack(next(iter(run_dataset(updates, 1, 2)))) == steps[2]
    one, seven = (updates.rows(1, 0, replicas) for replicas in (1, 7))
    assert unpack((one[:4], one[4])) == unpack((seven[:4], seven[4]))


def test_the_whole_corpus_is_shuffled(vocabulary):
    sorted_by_domain = [("a", "a a")] * 20_000 + [("b", "b b")] * 20_000
    updates = Updates(tokenize(sorted_by_domain, vocabulary, 256), vocabulary, 3000)
    sources = [updates.rows(1, index)[0] for index in range(updates.per_epoch)]
    shares = [(ids == vocabulary.encode("a")[-1]).sum() / (ids == 3).sum() for ids in sources]
    assert 0.4 < min(shares) < max(shares) < 0.6


@pytest.mark.parametrize("seed", range(5))
def test_packing_has_a_slot_for_every_pair_and_overfills_no_row(seed):
    widths = np.array([17, 23])
    generator = np.random.default_rng(seed)
    lengths, counts = generator.integers(1, widths + 1, (60, 2)), generator.integers(0, 9, 60) ** 2
    rows = pack(lengths, counts, widths)
    assert (np.bincount(rows.kinds, minlength=60) == counts).all()
    used = np.add.reduceat(lengths[rows.kinds], np.cumsum(rows.sizes) - rows.sizes)
    assert rows.sizes.sum() == counts.sum() and (used <= widths).all()


@pytest.mark.parametrize("subword_dropout", [0, 0.2])
def test_every_epoch_has_only_the_shapes_that_the_trial_meets(pairs, vocabulary, subword_dropout):
    updates = Updates(tokenize(pairs, vocabulary, 256), vocabulary, 500, subword_dropout)

    def shape(seed, index):
        return tuple(field.shape for field in updates.rows(seed, index, 3))

    tried = [shape(0, index) for index in updates.one_of_each_shape(0)]
    assert 2 <= len(set(tried)) == len(tried) <= 3
    assert tried == sorted(tried, key=lambda shapes: -shapes[0][1])
    assert {shape(seed, n) for seed in range(4) for n in range(updates.per_epoch)} == set(tried)


@pytest.mark.slow
def test_packed_and_unpacked_give_the_same_loss(pairs, vocabulary):
    dataset = tft.make_dataset(pairs[-60:], vocabulary, 400)
    sources, inputs, targets = map(
        pad, zip(*(p for batch in dataset for p in unpack(batch)), strict=True)
    )
    model = small_model(vocab_size=500)
    model.compile()
    unpacked = model.evaluate((sources, inputs), targets, verbose=0)
    assert model.evaluate(dataset, verbose=0) == pytest.approx(unpacked, rel=1e-5)


@pytest.mark.slow
def test_the_papers_batches_of_wmt_have_little_padding_and_few_shapes(real_data):
    stems = [
        real_data / "wmt14-sample" / name for name in ("europarl", "news-commentary", "commoncrawl")
    ]
    wmt = list(tft.Corpus.load([f"{stem}.en,{stem}.de" for stem in stems]))
    vocabulary = tft.Vocabulary.train(wmt, 16_000, sample_size=20_000)
    updates = Updates(tokenize(wmt, vocabulary, 256), vocabulary, 25_000)
    batches = [updates.rows(1, index, 8) for index in range(updates.per_epoch)]
    for side in (2, 3):
        assert np.concatenate([batch[side].ravel() == 0 for batch in batches]).mean() < 0.1
    assert len({batch[0].shape for batch in batches}) <= 3


def test_overlong_pairs_are_left_out_and_counted(pairs, vocabulary, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tf_transformer"), "propagate", True)
    assert len(tokenize(pairs, vocabulary, 50)) == len(pairs) - 2
    assert "Left out 2 pairs" in caplog.text
    with pytest.raises(tft.UserError, match="max_length"):
        tokenize(pairs[-2:], vocabulary, 50)
    with pytest.raises(tft.UserError, match="no pairs"):
        tft.make_dataset([], vocabulary)


def test_the_cache_serves_only_the_same_text_and_vocabulary(
    pairs, vocabulary, tmp_path, monkeypatch
):
    monkeypatch.setenv("TF_TRANSFORMER_CACHE", str(tmp_path))
    writes, write = [], token_cache._write
    monkeypatch.setattr(token_cache, "_write", lambda *a: writes.append(1) or write(*a))
    ids = np.array(tokenize(pairs, vocabulary, 256).ids)
    assert (tokenize(iter(pairs), vocabulary, 256).ids == ids).all() and len(writes) == 1

    (stored,) = files.cache_directory().glob("tokens/*/ids")
    stored.write_bytes(stored.read_bytes()[::-1])
    assert (tokenize(pairs, vocabulary, 256).ids == ids).all() and len(writes) == 2

    tokenize([*pairs[:-1], ("other", "anders")], vocabulary, 256)
    tokenize(pairs, tft.Vocabulary.train(pairs, 499), 256)
    assert len(writes) == 4
