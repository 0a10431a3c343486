from types import SimpleNamespace

import pytest

from tf_transformer import interop
from tf_transformer.formats import layout
from tf_transformer.training import supervisor, validation


@pytest.fixture(scope="session", autouse=True)
def shared_validation_graphs():
    """Runs of one shape validate with one engine, whose weights each sets before it scores."""
    engines, make = {}, validation.ModelEngine

    def shared(model, vocabulary, *settings):
        key = repr((model.config, model.card, vocabulary.contents, vocabulary.options, settings))
        if key not in engines:
            engines[key] = make(model, vocabulary, *settings)
        return engines[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(validation, "ModelEngine", shared)
        yield


@pytest.fixture
def exports(monkeypatch):
    """Records exports instead of making them, and draws no curves, where neither is tested."""
    made = []

    def export(engine, format, output):
        made.append(output)
        path = output / str(max(layout.versions(output), default=0) + 1)
        path.mkdir(parents=True)
        (path / layout.SAVED_MODEL).write_bytes(b"a graph")
        layout.write_description(engine.description, path, format)
        return SimpleNamespace(path=path)

    monkeypatch.setattr(interop, "export", export)
    monkeypatch.setattr(supervisor, "plot_curves", lambda records, path: path.touch())
    return made
