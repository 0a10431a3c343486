from types import SimpleNamespace

import pytest

from tf_transformer import interop
from tf_transformer.formats import layout


@pytest.fixture
def exports(monkeypatch):
    """Records exports instead of making them, where they are not what is tested."""
    made = []

    def export(engine, format, output):
        made.append(output)
        path = output / str(max(layout.versions(output), default=0) + 1)
        path.mkdir(parents=True)
        (path / layout.SAVED_MODEL).write_bytes(b"a graph")
        layout.write_description(engine.description, path, format)
        return SimpleNamespace(path=path)

    monkeypatch.setattr(interop, "export", export)
    return made
