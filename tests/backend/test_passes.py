"""The hook through which a caller reaches every layer of a forward pass."""

import threading

import numpy as np
import pytest

from tf_transformer import backend, layers

X = np.ones((1, 3, 4), "float32")


class Own(layers.FeedForward):
    def call(self, x):
        return 2 * x


def test_a_watcher_sees_a_subclass_that_never_calls_super_and_only_in_its_own_thread():
    layer, seen = Own(4), []

    def watcher(layer, call):
        seen.append(layer)
        return call() + 1

    with backend.forward_pass(watcher=watcher):
        other = threading.Thread(target=layer, args=(X,))
        other.start()
        other.join()
        assert not seen
        assert (layer(X).numpy() == 3).all()
    assert (layer(X).numpy() == 2).all() and seen == [layer]


def test_settings_nest_and_end_with_their_block():
    with pytest.raises(KeyError), backend.forward_pass(compile_attention=True):
        with backend.forward_pass(watcher=print):
            assert backend.current_pass()[:3] == (None, True, print)
        raise KeyError
    assert backend.current_pass()[:3] == (None, False, None)
