"""What is particular to TFLite with fixed shapes. test_formats.py has the rest."""

import json
import re
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from commands import ROOT, run
from formats.random_models import SENTENCES, random_engine

from tf_transformer import Translator, UserError, engines, interop
from tf_transformer.config import DecodingConfig
from tf_transformer.engines import numpy_search
from tf_transformer.text.lines import clean

pytestmark = pytest.mark.slow
# The shipped model has sixteen signatures, which are slow to convert.
in_float32 = pytest.param(None, marks=pytest.mark.release)
both_precisions = pytest.mark.parametrize("quantize", [in_float32, "int8"])


def content(exported, quantize):
    return (exported("real", "fixed", quantize).path / "model.tflite").read_bytes()


@both_precisions
def test_signatures_have_fixed_shapes_of_int32_and_float32(exported, quantize):
    interpreter = Interpreter(model_content=content(exported, quantize))
    names = interpreter.get_signature_list()
    kinds = ("encode", "search", "step", "source_attention")
    assert set(names) == {f"{kind}_{n}" for kind in kinds for n in (32, 64, 128, 256)}
    for runner in map(interpreter.get_signature_runner, names):
        for tensor in (runner.get_input_details() | runner.get_output_details()).values():
            assert tensor["dtype"] in (np.int32, np.float32) and min(tensor["shape_signature"]) > 0
            assert 4000 not in tensor["shape"]  # Nothing has the vocabulary's width.


@both_precisions
def test_xnnpack_takes_each_signature_in_at_most_three_pieces(exported, quantize):
    file = schema.ModelT.InitFromPackedBuf(content(exported, quantize), 0)
    for signature in file.signatureDefs:
        if not signature.signatureKey.startswith((b"encode", b"step")):
            continue
        # The interpreter lists the ops of a file's first graph only.
        graphs, file.subgraphs = file.subgraphs, [file.subgraphs[signature.subgraphIndex]]
        file.signatureDefs = []
        alone = bytes(flatbuffer_utils.convert_object_to_bytearray(file))
        interpreter = Interpreter(model_content=alone)
        interpreter.allocate_tensors()
        ops = [op["op_name"] for op in interpreter._get_ops_details()]
        assert 1 <= ops.count("DELEGATE") <= 3, signature.signatureKey
        file.subgraphs = graphs


@both_precisions
def test_each_weight_is_stored_once(source, exported, quantize):
    bytes_each = 1 if quantize else 4
    file = schema.ModelT.InitFromPackedBuf(content(exported, quantize), 0)
    table = source("real").model.embedding.embeddings.numpy().size * bytes_each
    sizes = [len(buffer.data) for buffer in file.buffers if buffer.data is not None]
    assert sizes.count(table) == 1
    # The rest is positions and causal masks. A second table would add more than a quarter.
    assert sum(sizes) < 1.25 * bytes_each * source("real").model.count_params()


def test_no_scale_makes_a_second_copy_of_the_embeddings(source, exported):
    model = source("relative").model
    assert model.config.tie_output and model.embedding.logit_scale != 1
    path = exported("relative", "fixed").path / "model.tflite"
    buffers = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0).buffers
    sizes = [len(buffer.data) for buffer in buffers if buffer.data is not None]
    assert sizes.count(model.embedding.embeddings.numpy().nbytes) == 1


@pytest.mark.release
def test_sentences_of_every_bucket_and_past_the_last_equal_the_models(source, loaded):
    clause = "the old man reads a book in the garden"
    texts = [" and ".join([clause] * count) for count in (1, 2, 3, 6, 11, 20, 40)]
    ours, models = (Translator.from_engine(e) for e in (loaded("real", "fixed"), source("real")))
    assert ours.translate(texts) == models.translate(texts)
    assert ours.score(texts[:2], texts[4:6]) == pytest.approx(
        models.score(texts[:2], texts[4:6]), abs=0.01
    )


def test_the_manuals_client_translates_with_litert_alone(source, exported):
    manual = (ROOT / "docs/tflite.md").read_text("utf-8")
    [code] = [c for c in re.findall(r"```python\n(.*?)```", manual, re.S) if "search_" in c]
    assert len([line for line in code.splitlines() if line]) <= 18
    texts = ["I like dogs.", "The\tcafe\u0301 is open.\r\n", " and ".join(["I read a book"] * 7)]
    barred = "import sys; sys.modules.update(tensorflow=None, tf_transformer=None)"
    script = f"{barred}\n{code}\nprint(json.dumps(list(map(translate, {[*texts, ' ']!a}))))"
    path = exported("real", "fixed", "int8").path
    found = json.loads(run([sys.executable, "-c", script], cwd=path).stdout)
    engine = engines.load(path)
    assert engine.padded_ids(texts[2:]).size > 32 and found[0] == "Ich mag Hunde."
    expected = engine.translate(list(map(clean, texts)), engine.decoding)
    assert found == [*(best.text for [best] in expected), ""]


def test_the_files_own_search_is_used_and_outgrows_its_first_cache(monkeypatch, tmp_path):
    model = random_engine(DecodingConfig(beam_size=2, extra_length=30), num_decoder_layers=1)
    engine = engines.load(interop.export(model, "tflite", tmp_path, fixed_shapes=True).path)
    monkeypatch.delattr(numpy_search, "beam_search")
    texts = ["é" * 15, "Hi"]
    found, expected = (one.translate(texts, model.decoding) for one in (engine, model))
    assert model.padded_ids(texts).shape[1] == 32 and expected[0][0].truncated
    assert found == [[e._replace(score=pytest.approx(e.score, abs=1e-3))] for [e] in expected]


def test_a_full_cache_moves_on_to_the_next_signature(source, loaded):
    model, engine, text = source("relative"), loaded("relative", "fixed"), "é" * 15
    assert model.padded_ids([text]).size == 32
    decoding = model.decoding.replace(n_best=2)  # The file's own search gives only one.
    [[found, _]], [[expected, _]] = (one.translate([text], decoding) for one in (engine, model))
    assert found == expected._replace(score=pytest.approx(expected.score, abs=1e-3))
    assert engine._alone._length == 40


def test_lanes_give_each_sentence_its_own_translation(exported, monkeypatch):
    sentences, found = [f"{text} {n}" for n in range(3) for text in SENTENCES], []
    for threads in ("1", "3"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        engine = engines.load(exported("real", "fixed", "int8").path)
        found.append([best.text for [best] in engine.translate(sentences, engine.decoding)])
    assert found[0] == found[1] and len(set(found[0])) > 10 and len(engine._lanes) == 3


@pytest.mark.parametrize("name", ["beam_size", "extra_length", "no_repeat_ngram_size"])
def test_a_search_without_room_is_refused_with_the_cure(loaded, name):
    with pytest.raises(UserError, match=f"export it again with --{name}=7"):
        Translator.from_engine(loaded("post_norm", "fixed")).translate(["Hi"], **{name: 7})


def test_other_formats_refuse_the_option(source, tmp_path):
    with pytest.raises(UserError, match="fixed_shapes is for a TFLite export"):
        interop.export(source("post_norm"), "ctranslate2", tmp_path / "x", fixed_shapes=True)


def test_a_shortlist_in_the_graph_finds_what_one_outside_does(source, loaded):
    model = source("post_norm")
    fixed, dynamic = (loaded("post_norm", format, short=True) for format in ("fixed", "tflite"))
    brief = [text for text in SENTENCES if len(model.vocabulary.encode(text)) < 24]
    found, expected, full = (
        [best for [best] in engine.translate(brief, model.decoding)]
        for engine in (fixed, dynamic, model)
    )
    assert [one.text for one in found] == [one.text for one in expected]
    assert [one.text for one in found] != [one.text for one in full]
    assert [one.score for one in found] == pytest.approx([one.score for one in expected], abs=1e-3)
    assert fixed.score(brief, brief[::-1]) == pytest.approx(model.score(brief, brief[::-1]), 1e-4)


def test_in_int8_a_shortlist_reads_the_one_copy_of_the_embeddings(source, exported, loaded):
    path = exported("relative", "fixed", "int8", short=True).path / "model.tflite"
    buffers = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0).buffers
    sizes = [len(buffer.data) for buffer in buffers if buffer.data is not None]
    model, size = source("relative"), source("relative").model.embedding.embeddings.numpy().size
    assert (sizes.count(size), sizes.count(4 * size)) == (1, 0)
    engine = loaded("relative", "fixed", "int8", short=True)
    for text in SENTENCES[:2]:  # The second looks up other rows.
        [[searched]] = engine.translate([text], model.decoding)
        [[stepped, _]] = engine.translate([text], model.decoding.replace(n_best=2))
        assert searched == stepped._replace(score=pytest.approx(stepped.score, rel=0.01))
