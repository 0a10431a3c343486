"""A change in Keras' private parts must stop the package, not alter what it computes."""

import ast
from pathlib import Path

import keras
import pytest
from bigram import Bigram
from small_models import padded_batch

import tf_transformer
from tf_transformer.backend import keras_internals

NAMES = [*keras_internals.METHODS.values(), *keras_internals.ATTRIBUTES.values()]
CHECKED = {name for names in NAMES for name in names}


def private_names(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return {name for name in names if name.startswith("_") and not name.startswith("__")}


def test_one_file_touches_them_and_checks_all_that_it_touches():
    home = Path(keras_internals.__file__)
    assert private_names(home) - {"_class_on_one_device"} <= CHECKED
    for path in set(Path(tf_transformer.__file__).parent.rglob("*.py")) - {home}:
        assert not private_names(path) & CHECKED and "keras.src" not in path.read_text(), path


@pytest.mark.parametrize("name", ["_backend_update_step", "_maybe_symbolic_build"])
def test_a_method_that_is_gone_is_named(monkeypatch, name):
    for base in {*keras.optimizers.Optimizer.__mro__, *keras.Model.__mro__}:
        if name in vars(base):
            monkeypatch.delattr(base, name)
    with pytest.raises(ImportError, match=f"has no {name}.*pip install"):
        keras_internals.check()


def test_an_attribute_that_is_gone_is_named(monkeypatch):
    def build(self, variables):
        return monkeypatch  # Keras' own has one free variable too.

    monkeypatch.setattr(keras.optimizers.Adam.build, "__code__", build.__code__)
    with pytest.raises(ImportError, match="has no _momentums, _velocities"):
        keras_internals.check()


def test_an_optimiser_that_would_sum_the_gradients_again_fails():
    class Changed(keras.optimizers.SGD):
        def apply(self, gradients, variables):
            replica = keras_internals.tf.distribute.get_replica_context()
            super().apply(replica.all_reduce("SUM", gradients), variables)

    model = Bigram()
    model.compile(Changed())
    with pytest.raises(AttributeError, match="all_reduce"):
        model.fit(*padded_batch(), verbose=0)
