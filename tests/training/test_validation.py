"""What a run scores."""

import pytest
import runs
import tensorflow as tf
from translator.fake_engine import vocabulary

import tf_transformer as tft
from tf_transformer.decoding.searcher import Searcher
from tf_transformer.engines.engine import Engine, Hypothesis
from tf_transformer.stored.model_directory import Description
from tf_transformer.training import validation
from tf_transformer.training.stopwatch import Stopwatch


class Forgetful(Engine):
    """Copies its source, without any placeholder."""

    def __init__(self):
        self.vocabulary = vocabulary()
        self.config = tft.TransformerConfig.tiny(vocab_size=len(self.vocabulary))

    def translate(self, sentences, decoding):
        return [[Hypothesis(text.replace(" %s", ""), -1.0, False)] for text in sentences]

    def score(self, sources, targets):
        return [-2.0 * (len(self.vocabulary.encode(text, target=True)) + 1) for text in targets]


def test_the_bare_model_is_scored_and_threads_keep_the_order(tmp_path, monkeypatch):
    engine = Forgetful()
    pairs = [(f"I see %s dog number {n} here.", f"I see dog number {n} here.") for n in range(11)]
    description = Description(engine.config, engine.vocabulary)
    validator = validation.Validator(description, {description.languages: pairs}, tmp_path, 2)
    validator.engine = engine
    monkeypatch.setattr(validation, "BATCH_SIZE", 2)
    assert validator.translate(pairs) == [target for _, target in pairs]
    bleu, loss, _ = validator.validate()
    assert (round(bleu), loss) == (100, 2)


@pytest.mark.release
def test_a_compiled_run_compiles_its_search_in_the_trial(tmp_path, monkeypatch, exports, capsys):
    """The set is far too small to repay compiling, if it were searched only once."""
    activities, calls, switch, make = [], [], Stopwatch.switch, Searcher.__init__

    def making(searcher, *arguments):
        make(searcher, *arguments)
        programs = searcher.programs

        def noting(source_ids, *options):
            tf.debugging.Assert(activities[-1] != "test", ["Out of memory"])
            calls.append((activities[-1], "steps" in activities, source_ids.shape))
            return programs(source_ids, *options)

        searcher.programs = noting

    monkeypatch.setattr(Stopwatch, "switch", lambda it, to: activities.append(to) or switch(it, to))
    monkeypatch.setattr(Searcher, "__init__", making)
    flags = "--jit_compile=step", "--trial", "--train_steps=2", "--test_data=demo:test"
    assert runs.train(tmp_path, *flags, "--extra_length=2") == 0
    assert calls == [("compiling", False, (64, 64)), ("validation", True, (64, 64))]
    assert capsys.readouterr().err.count("searches go on uncompiled") == 1
    assert runs.result(tmp_path)["tests"][0]["sentences"] > 0
