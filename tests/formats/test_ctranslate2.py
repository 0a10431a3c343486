import dataclasses
import itertools
import platform
import re
import shutil
import signal
import subprocess
import threading
from pathlib import Path
from unittest.mock import Mock

import commands
import ctranslate2 as ctranslate2_runtime
import numpy as np
import pytest
from formats.random_models import SENTENCES, random_engine

from tf_transformer import Corpus, TransformerConfig, UserError, engines, interop
from tf_transformer.engines.ctranslate2 import lanes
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
    for one, count in ((engine, 4), (orphan, 1)):
        found = one.translate_batches(batches, engine.decoding)
        assert [[best.text for [best] in batch] for batch in found] == expected
        assert one._lanes.side_by_side.num_translators == count
        shutil.rmtree(copy, ignore_errors=True)


@pytest.mark.slow
def test_it_takes_a_gpu_and_the_cpu_if_that_fails(exported, monkeypatch, caplog):
    path, real = exported("real", "ctranslate2", "int8").path, ctranslate2_runtime.Translator
    on_gpu = Mock(device="cuda")
    opened = Mock(side_effect=lambda at, device, **s: on_gpu if device == "cuda" else real(at, **s))
    monkeypatch.setattr(ctranslate2_runtime, "Translator", opened)
    monkeypatch.setattr(ctranslate2_runtime, "get_cuda_device_count", lambda: 1)
    monkeypatch.setattr(ctranslate2_runtime, "get_supported_compute_types", lambda _: {"float32"})
    monkeypatch.setattr(lanes, "load_cublas", loading := Mock())
    assert engines.load(path)._lanes.side_by_side is on_gpu and loading.called

    on_gpu.score_batch.side_effect = RuntimeError("Library libcublas.so.12 is not found")
    assert engines.load(path, precision="float32")._lanes.alone.compute_type == "float32"
    assert "runs on the CPU: Library libcublas" in caplog.text


_ALONE_AND_TOGETHER = """
import itertools, sys
from tf_transformer import Corpus, engines
engine = engines.load(sys.argv[1])
lines = [source for source, _ in itertools.islice(Corpus.load("demo"), 80)]
texts = [" ".join(lines[n : n + 1 + n % 5]) for n in range(40)]
alone = [engine.translate([text], engine.decoding)[0] for text in texts]
assert engine.translate(texts, engine.decoding) == alone
scores = [engine.score([text], [line])[0] for text, line in zip(texts, lines)]
assert engine.score(texts, lines[:40]) == scores
"""


@pytest.mark.slow
def test_in_int8_an_answer_does_not_depend_on_its_batch(exported):
    """Padding matters most to the kernels for AVX2."""
    path = exported("real", "ctranslate2", "int8").path
    isa = "AVX2" if platform.machine() == "x86_64" else None
    commands.python(_ALONE_AND_TOGETHER, path, CT2_FORCE_CPU_ISA=isa, ONEDNN_MAX_CPU_ISA=isa)


@pytest.mark.slow
def test_ctrl_c_is_heard_during_a_batch_and_starts_no_more(exported, monkeypatch):
    engine = engines.load(exported("real", "ctranslate2", "int8").path)
    started, heard, search = [], threading.Event(), engine._search

    def interrupted(*arguments):
        started.append(threading.current_thread())
        if started[0] is threading.current_thread():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert heard.wait(60)
        return search(*arguments)

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(engine, "_search", interrupted)
    with pytest.raises(KeyboardInterrupt):
        list(engine.translate_batches([SENTENCES[:1]] * 50, engine.decoding))
    heard.set()
    started[0].join()
    assert len(started) == 1


@pytest.mark.slow
def test_a_second_caller_does_not_wait_for_the_first(exported, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    shared = engines.load(exported("real", "ctranslate2", "int8").path)._lanes
    first = shared.map(lambda translator, _: translator, range(2), 1)
    assert next(first) is shared.alone
    [second] = shared.map(lambda translator, _: translator, range(1), 1)
    assert second is not shared.alone and second.num_translators == 3


_OPEN_CUBLAS = """
import ctypes
from tf_transformer.engines.ctranslate2.lanes import load_cublas
load_cublas()
print(ctypes.CDLL("libcublas.so.12").answer())
"""


@pytest.mark.skipif(not shutil.which("cc") or platform.system() != "Linux", reason="needs cc")
def test_the_loader_finds_pips_cublas_by_its_bare_name(tmp_path):
    """Two stand-ins lie where the package nvidia-cublas-cu12 has its libraries."""
    (folder := tmp_path / "nvidia" / "cublas" / "lib").mkdir(parents=True)
    for name, code, needs in (
        ("libcublasLt.so.12", "int light(void) { return 12; }", []),
        (
            "libcublas.so.12",
            "int light(void); int answer(void) { return light(); }",
            ["libcublasLt.so.12"],
        ),
    ):
        (folder / "code.c").write_text(code)
        options = ["-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", name]
        subprocess.run(["cc", *options, "code.c", *needs], cwd=folder, check=True)
    assert commands.python(_OPEN_CUBLAS, PYTHONPATH=f"{tmp_path}:{commands.ROOT}").stdout == "12\n"


def test_a_setting_that_it_cannot_express_is_refused_by_name():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Extended(TransformerConfig):
        window: int = setting(0, "A setting that the export knows nothing of.")

    ctranslate2.check_expressible(Extended())
    with pytest.raises(UserError, match="CTranslate2 cannot express window=5"):
        ctranslate2.check_expressible(Extended(window=5))
