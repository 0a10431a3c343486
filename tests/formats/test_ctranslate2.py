import dataclasses
import itertools
import re
import shutil
from pathlib import Path
from unittest.mock import Mock

import ctranslate2 as ctranslate2_runtime
import numpy as np
import pytest
from formats.random_models import SENTENCES, random_engine

from tf_transformer import Corpus, TransformerConfig, UserError, engines, interop
from tf_transformer.engines.ctranslate2 import writer as ctranslate2
from tf_transformer.settings import setting
from tf_transformer.text import shortlist


@pytest.mark.slow
def test_the_documented_client_translates(source, exported, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text("utf-8")
    [code] = [c for c in re.findall(r"```python\n(.*?)```", manual, re.S) if "translate_batch" in c]
    (tmp_path / "ct2").symlink_to(exported("real", "ctranslate2").path)
    monkeypatch.chdir(tmp_path)
    client = {}
    exec(code, client)
    model = source("real")
    [[expected]] = model.translate(["A dog runs."], model.decoding.replace(beam_size=1))
    assert client["translation"] == expected.text


@pytest.mark.slow
def test_n_best_has_the_papers_scores_best_first(source, loaded):
    model = source("real")
    decoding = model.decoding.replace(n_best=3, length_penalty=2.0)
    [found] = loaded("real", "ctranslate2").translate(["I like dogs."], decoding)
    assert len({one.text for one in found}) == 3
    assert [one.score for one in found] == sorted((one.score for one in found), reverse=True)
    for one in found:
        [total] = model.score(["I like dogs."], [one.text])
        length = len(model.vocabulary.encode(one.text, target=True)) + 1
        assert one.score == pytest.approx(total / ((5 + length) / 6) ** 2, abs=1e-3)


@pytest.mark.slow
def test_positions_beyond_the_table_are_refused(loaded):
    engine = loaded("post_norm", "ctranslate2")
    longest, limit = "é" * 19, engine.config.max_length
    [[found]] = engine.translate([longest], engine.decoding.replace(extra_length=limit))
    assert found.score < 0
    with pytest.raises(UserError, match=f"--extra_length={limit + 1}"):
        engine.translate(SENTENCES, engine.decoding.replace(extra_length=limit + 1))


@pytest.mark.slow
def test_a_shortlist_is_its_vocabulary_map(source, exported, monkeypatch):
    model, path = source("post_norm"), exported("post_norm", "ctranslate2", short=True).path
    monkeypatch.setattr(shortlist, "FREQUENT", 20)
    monkeypatch.setattr(shortlist, "FOR_EACH_PIECE", 3)
    pieces, ids = model.vocabulary.pieces, model.padded_ids(SENTENCES[:1])
    pairs = itertools.islice(Corpus.load("demo"), 500)
    [allowed] = shortlist.Shortlist.learn(pairs, model.vocabulary).allowed(ids)
    [found] = ctranslate2_runtime.Translator(str(path)).translate_batch(
        [pieces(ids[0, :-1].tolist())], use_vmap=True, beam_size=1, min_decoding_length=20
    )
    assert set(found.hypotheses[0]) <= set(pieces(allowed.nonzero()[0].tolist()))
    greedy = model.decoding.replace(beam_size=1)
    [[short]], [[full]] = (e.translate(SENTENCES[:1], greedy) for e in (engines.load(path), model))
    assert short.score != pytest.approx(full.score, abs=0.1)


@pytest.mark.slow
def test_only_a_score_that_would_be_wrong_is_computed_again(source, exported, monkeypatch):
    engine, model = engines.load(exported("real", "ctranslate2").path), source("real")
    monkeypatch.setattr(engine, "_score", again := Mock(side_effect=engine._score))
    texts, greedy = [SENTENCES[0], SENTENCES[2], "I am here."], model.decoding.replace(beam_size=1)
    for decoding in (greedy, greedy.replace(extra_length=0)):
        found, expected = (one.translate(texts, decoding) for one in (engine, model))
        assert found == [[e._replace(score=pytest.approx(e.score, abs=1e-4))] for [e] in expected]
        assert again.call_count == sum(best.truncated for [best] in found)
    assert 0 < again.call_count < len(texts)


@pytest.mark.slow
def test_what_the_model_may_not_write_is_searched_for_again(tmp_path):
    model = random_engine(num_decoder_layers=1, output_bias=True)
    bias, config = model.model.embedding.bias, model.config
    for favourite in (config.pad_id, config.start_id, config.end_id):
        bias.assign(9.0 * (np.arange(config.vocab_size) == favourite))
        # The export's check compares greedy translations and their scores with the model's.
        report = interop.export(model, "ctranslate2", tmp_path / str(favourite))
        assert report.agreeing == report.probes
        engine = engines.load(report.path)
        assert all(best.text for [best] in engine.translate(SENTENCES[:2], engine.decoding))


@pytest.mark.slow
def test_many_batches_go_side_by_side_unless_the_files_have_gone(exported, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    copy = shutil.copytree(exported("real", "ctranslate2").path, tmp_path / "copy")
    engine, orphan = engines.load(copy), engines.load(copy)
    batches = [[f"{text} {n}" for text in SENTENCES[:3]] for n in range(5)] + [[]]
    expected = [[best.text for [best] in engine.translate(b, engine.decoding)] for b in batches]
    for one, lanes in ((engine, 4), (orphan, 1)):
        found = one.translate_batches(batches, engine.decoding)
        assert [[best.text for [best] in batch] for batch in found] == expected
        assert one._lanes.side_by_side.num_translators == lanes
        shutil.rmtree(copy, ignore_errors=True)


@pytest.mark.slow
def test_it_takes_a_gpu_and_the_cpu_if_that_fails(exported, monkeypatch, caplog):
    path, real = exported("real", "ctranslate2", "int8").path, ctranslate2_runtime.Translator
    on_gpu = Mock(device="cuda")
    opened = Mock(side_effect=lambda at, device, **s: on_gpu if device == "cuda" else real(at, **s))
    monkeypatch.setattr(ctranslate2_runtime, "Translator", opened)
    monkeypatch.setattr(ctranslate2_runtime, "get_cuda_device_count", lambda: 1)
    monkeypatch.setattr(ctranslate2_runtime, "get_supported_compute_types", lambda _: {"float32"})
    assert engines.load(path)._lanes.side_by_side is on_gpu

    on_gpu.score_batch.side_effect = RuntimeError("Library libcublas.so.12 is not found")
    assert engines.load(path, precision="float32")._lanes.alone.compute_type == "float32"
    assert "runs on the CPU: Library libcublas" in caplog.text


def test_a_setting_that_it_cannot_express_is_refused_by_name():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Extended(TransformerConfig):
        window: int = setting(0, "A setting that the export knows nothing of.")

    ctranslate2.check_expressible(Extended())
    with pytest.raises(UserError, match="CTranslate2 cannot express window=5"):
        ctranslate2.check_expressible(Extended(window=5))
