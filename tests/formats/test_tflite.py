import shutil
from unittest.mock import Mock

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from formats.random_models import SENTENCES

from tf_transformer import Corpus, Translator, UserError, engines, interop
from tf_transformer.cli import export, main
from tf_transformer.engines import numpy_search
from tf_transformer.engines.tflite import dynamic_steps
from tf_transformer.evaluation.scores import bleu
from tf_transformer.stored import layout
from tf_transformer.text.shortlist import Shortlist

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "quantize"),
    [("relative", None), ("post_norm", None), ("post_norm", "float16"), ("real", "int8")],
)
def test_only_builtin_ops(exported, name, quantize):
    content = (exported(name, "tflite", quantize).path / "model.tflite").read_bytes()
    codes = schema.ModelT.InitFromPackedBuf(content, 0).operatorCodes
    assert schema.BuiltinOperator.FULLY_CONNECTED in [code.builtinCode for code in codes]
    assert not [code.customCode for code in codes if code.customCode]


def test_the_two_signatures_share_their_weights(source, exported):
    assert exported("real", "tflite").size < 1.1 * 4 * source("real").model.count_params()


@pytest.mark.parametrize(("steps_ahead", "worth_keeping"), [(1, 1.0), (100, 0.0)])
def test_the_caches_housekeeping_changes_nothing(loaded, monkeypatch, steps_ahead, worth_keeping):
    engine = loaded("real", "tflite")
    decoding = engine.decoding.replace(n_best=3)
    expected = [one for found in engine.translate(SENTENCES, decoding) for one in found]
    monkeypatch.setattr(dynamic_steps, "_STEPS_AHEAD", steps_ahead)
    monkeypatch.setattr(dynamic_steps, "_WORTH_KEEPING", worth_keeping)
    changed = [one for found in engine.translate(SENTENCES, decoding) for one in found]
    assert [one.text for one in changed] == [one.text for one in expected]
    assert [one.score for one in changed] == pytest.approx([e.score for e in expected], abs=1e-4)


def test_lanes_give_each_sentence_its_own_translation(exported, monkeypatch):
    sentences = [f"{text} {n}" for n in range(3) for text in SENTENCES][:14]
    found = []
    for threads in ("1", "3"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        engine = engines.load(exported("real", "tflite").path)
        found.append([best.text for [best] in engine.translate(sentences, engine.decoding)])
    assert found[0] == found[1] and len(set(found[0])) > 10 and len(engine._lanes) == 3


def test_it_works_after_ctrl_c_and_after_its_files_have_gone(exported, tmp_path, monkeypatch):
    engine = engines.load(shutil.copytree(exported("real", "tflite").path, tmp_path / "copy"))
    shutil.rmtree(tmp_path / "copy")
    expected = engine.translate(SENTENCES * 4, engine.decoding)[0][0].text
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as kept:
        patch.setattr(numpy_search, "_top", Mock(side_effect=KeyboardInterrupt))
        engine.translate(SENTENCES[:1], engine.decoding)
    assert kept.tb and engine.translate(SENTENCES[:1], engine.decoding)[0][0].text == expected


def test_the_command_reads_a_shortlists_pairs_in_the_models_direction(
    source, tmp_path, monkeypatch
):
    model = source("post_norm")
    Translator(model.model, model.vocabulary, "de", "en").save(tmp_path / "model")
    monkeypatch.setattr(export, "export", exporter := Mock())
    flags = [f"--model={tmp_path}/model", "--format=tflite", "--shortlist=demo", "--output=x"]
    assert main(["export", *flags]) == 0
    assert (
        next(iter(exporter.call_args.kwargs["shortlist"])) == next(iter(Corpus.load("demo")))[::-1]
    )


@pytest.mark.parametrize("name", ["post_norm", "additive"])
@pytest.mark.parametrize("most", [1, 10_000])
def test_pairs_are_scored_in_parts_that_fit(loaded, monkeypatch, name, most):
    engine = loaded(name, "tflite")
    expected = engine.score(SENTENCES, SENTENCES[::-1])
    monkeypatch.setattr(dynamic_steps, "_MOST_SCORES", most)
    assert engine.score(SENTENCES, SENTENCES[::-1]) == pytest.approx(expected, abs=1e-4)


def test_int8_refuses_to_compute_in_float32(exported):
    with pytest.raises(UserError, match="int8 TFLite export cannot run with precision=float32"):
        engines.load(exported("real", "tflite", "int8").path, precision="float32")


def test_a_shortlist_limits_each_sentence_to_its_own_pieces(source, exported, loaded, tmp_path):
    model, engine = source("post_norm"), loaded("post_norm", "tflite", short=True)
    learned = Shortlist.load(exported("post_norm", "tflite", short=True).path / layout.SHORTLIST)
    greedy = model.decoding.replace(beam_size=1)
    found = engine.translate(SENTENCES, greedy)
    assert [one[0].text for one in found] != [e[0].text for e in model.translate(SENTENCES, greedy)]
    for text, [translation] in zip(SENTENCES[:2], found, strict=False):
        ids, output = model.padded_ids([text]), [model.config.start_id]
        [allowed] = learned.allowed(ids)
        while output[-1] != model.config.end_id and len(output) < ids.size + greedy.extra_length:
            allowed[model.config.end_id] = len(output) > 1
            logits = model.model((ids, np.int32([output])))[0, -1]
            output.append(np.where(allowed, logits, -np.inf).argmax())
        assert translation.text == model.vocabulary.decode(output)
    expected = model.score(SENTENCES, SENTENCES[::-1])
    assert engine.score(SENTENCES, SENTENCES[::-1]) == pytest.approx(expected, abs=1e-3)
    with pytest.raises(UserError, match="Only a TFLite export .* takes a shortlist"):
        interop.export(model, "saved_model", tmp_path / "y", shortlist=[("Hi", "Hallo")])


@pytest.mark.release
def test_a_shortlist_loses_at_most_0_3_bleu(source, loaded, real_data, tmp_path):
    train, test = (Corpus.load(f"{real_data}/tatoeba/{name}.tsv") for name in ("train", "test"))
    report = interop.export(source("real"), "tflite", tmp_path / "x", "int8", shortlist=train)
    sources, references = zip(*test, strict=True)
    full, short = (
        bleu(Translator.from_engine(engine).translate(sources), references)
        for engine in (loaded("real", "tflite", "int8"), engines.load(report.path))
    )
    assert short >= full - 0.3
