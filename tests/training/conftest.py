"""Most of a tiny run is tracing and exporting. These fixtures do each once, or not at all."""

import shutil
from types import SimpleNamespace

import pytest
import runs
from once import once

from tf_transformer import interop
from tf_transformer.stored import layout
from tf_transformer.stored.model_directory import WEIGHTS, sha256
from tf_transformer.training import checkpoints, reporting, run, stopwatch, validation
from tf_transformer.training.schedule import RunSchedule
from tf_transformer.training.supervisor import Supervisor

NEW_MODEL = run.new_model
NOT_IN_THE_GRAPH = (
    *("train_steps", "log_steps", "checkpoint_steps", "average_checkpoints"),
    *("early_stopping", "trial", "profile_steps", "export", "paper_bleu"),
)


@pytest.fixture(scope="session", autouse=True)
def shared_graphs():
    """Runs of one shape share a traced model, which is reset, and an engine to validate with."""
    models, engines, new_engine = {}, {}, validation.ModelEngine

    def shared_model(plan, *arguments):
        settings = plan.training.to_dict() | dict.fromkeys(NOT_IN_THE_GRAPH)
        settings["train_minutes"] = bool(settings["train_minutes"])
        settings["device_tokens"] = min(settings["device_tokens"] or 4096, 4096)  # Whole updates.
        key = repr((plan.model, settings, plan.init_from and sha256(plan.init_from / WEIGHTS)))
        if key not in models:
            model, rate = NEW_MODEL(plan, *arguments)
            models[key] = model, rate, checkpoints.snapshot(model)
        model, rate, first_values = models[key]
        checkpoints.restore(model, first_values)
        model.totals.clear()
        rate.pace.assign(RunSchedule(plan.training, plan.model.d_model).pace)
        return model, rate

    def shared_engine(model, vocabulary, *settings):
        key = repr((model.config, model.card, vocabulary.contents, vocabulary.options, settings))
        if key not in engines:
            engines[key] = new_engine(model, vocabulary, *settings)
        return engines[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "new_model", shared_model)
        patch.setattr(validation, "ModelEngine", shared_engine)
        yield


@pytest.fixture
def own_model(monkeypatch):
    """For a test that changes what a step does."""
    monkeypatch.setattr(run, "new_model", NEW_MODEL)


def skip_exports(monkeypatch):
    """Records exports instead of making them, and draws no curves."""
    made = []

    def export(engine, format, output):
        made.append(output)
        path = output / str(max(layout.versions(output), default=0) + 1)
        path.mkdir(parents=True)
        (path / layout.SAVED_MODEL).write_bytes(b"a graph")
        layout.write_description(engine.description, path, format)
        return SimpleNamespace(path=path)

    monkeypatch.setattr(interop, "export", export)
    monkeypatch.setattr(reporting, "plot_curves", lambda records, path: path.touch())
    return made


@pytest.fixture
def exports(monkeypatch):
    return skip_exports(monkeypatch)


@pytest.fixture(scope="session")
def finished_run():
    """Gives the run of a name and some flags, which is trained once for all tests."""

    def make(directory, flags):
        with pytest.MonkeyPatch.context() as patch:
            skip_exports(patch)
            assert runs.train(directory, *flags) == 0

    return lambda name, *flags: once(f"run-{name}", lambda directory: make(directory, flags))


@pytest.fixture(scope="session")
def unbroken(finished_run):
    """Six steps with dropout, over two epochs."""
    return finished_run("unbroken")


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "run")


@pytest.fixture
def clock(monkeypatch):
    """A clock that only moves by its `step` during each step, and `validation` during each."""
    clock = SimpleNamespace(now=0, step=10, validation=0, perf_counter=lambda: clock.now)

    def then_advance(owner, name, field):
        method = getattr(owner, name)

        def timed(*arguments, **options):
            result = method(*arguments, **options)
            clock.now += getattr(clock, field)
            return result

        monkeypatch.setattr(owner, name, timed)

    monkeypatch.setattr(stopwatch, "time", clock)
    then_advance(Supervisor, "on_train_batch_begin", "step")
    then_advance(validation.Validator, "run_model", "validation")
    return clock
