import itertools

import numpy as np
import pytest
from formats.random_models import vocabulary

from tf_transformer import Corpus, UserError
from tf_transformer.text import shortlist
from tf_transformer.text.shortlist import Shortlist


def test_it_learns_which_piece_translates_which(monkeypatch, tmp_path):
    monkeypatch.setattr(shortlist, "FREQUENT", 1)
    monkeypatch.setattr(shortlist, "FOR_EACH_PIECE", 1)
    monkeypatch.setattr(shortlist, "_CHUNK", 70)

    class Numbers:
        end_id = 0

        def __len__(self):
            return 60

        def encode(self, text, target=False):
            return list(map(int, text.split()))

    generator = np.random.default_rng(0)
    sources = [generator.integers(2, 30, generator.integers(2, 9)) for _ in range(300)]
    targets = [[1, *generator.permutation(source + 30)] for source in sources]
    pairs = [tuple(" ".join(map(str, s)) for s in p) for p in zip(sources, targets, strict=True)]
    Shortlist.learn(pairs, Numbers()).save(tmp_path / "list.npz")
    allowed = Shortlist.load(tmp_path / "list.npz").allowed(np.array([[5, 9], [7, 0]]))
    assert [np.flatnonzero(row).tolist() for row in allowed] == [
        [0, 1, 5, 9, 35, 39],
        [0, 1, 7, 37],
    ]


def test_it_needs_pairs():
    blank = [("", target) for _, target in itertools.islice(Corpus.load("demo"), 3)]
    with pytest.raises(UserError, match="needs pairs"):
        Shortlist.learn(blank, vocabulary())
