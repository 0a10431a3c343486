"""int4, full_int8, and conversions of the user's own."""

import itertools
import json
import shutil

import nbclient
import nbformat
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from commands import ROOT
from formats.random_models import SENTENCES, random_engine

from tf_transformer import Corpus, Translator, UserError, engines, interop
from tf_transformer.cli import main
from tf_transformer.engines.tflite import weights
from tf_transformer.evaluation.scores import bleu

pytestmark = pytest.mark.slow
PAIRS = list(itertools.islice(Corpus.load("demo"), 16))
BRIEF = SENTENCES[:2]


@pytest.fixture(scope="module")
def small():
    return random_engine(num_decoder_layers=1)


def product_types(content, signature):
    """The types of the two operands of each product with weights."""
    file = schema.ModelT.InitFromPackedBuf(content, 0)
    [graph] = (
        file.subgraphs[s.subgraphIndex] for s in file.signatureDefs if s.signatureKey == signature
    )
    names = {code: name for name, code in vars(schema.TensorType).items()}
    return {
        tuple(names[graph.tensors[index].type] for index in op.inputs[:2])
        for op in graph.operators
        if file.operatorCodes[op.opcodeIndex].builtinCode == schema.BuiltinOperator.FULLY_CONNECTED
    }


def assert_scores_as(engine, model, tolerance):
    assert engine.score(BRIEF, BRIEF[::-1]) == pytest.approx(
        model.score(BRIEF, BRIEF[::-1]), rel=tolerance
    )


def to_integers(converter):
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]


def test_int4_has_4_bits_and_one_copy_of_a_tied_matrix(source, exported, loaded):
    model, content = source("relative"), exported("relative", "tflite", "int4").path
    content = (content / "model.tflite").read_bytes()
    assert ("FLOAT32", "INT4") in product_types(content, b"encode")
    buffers = schema.ModelT.InitFromPackedBuf(content, 0).buffers
    size = model.model.embedding.embeddings.numpy().size
    sizes = [len(buffer.data) for buffer in buffers if buffer.data is not None]
    assert [one for one in sizes if one in (size // 2, size, 4 * size)] == [size]
    assert_scores_as(loaded("relative", "tflite", "int4"), model, 0.02)


def test_the_command_makes_full_int8_and_names_what_stays_in_float(small, tmp_path, capsys):
    small.save(tmp_path / "model")
    (tmp_path / "pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in PAIRS), "utf-8")
    flags = [f"--model={tmp_path}/model", "--format=tflite", f"--output={tmp_path}/npu"]
    flags += ["--quantize=full_int8", f"--calibration={tmp_path}/pairs.tsv"]
    assert main(["export", *flags]) == 0
    floats = capsys.readouterr().out.partition("stay in float:")[2]
    assert "RSQRT" in floats and "BATCH_MATMUL" not in floats and " SOFTMAX" not in floats
    content = (tmp_path / "npu/model.tflite").read_bytes()
    for name in (b"encode_32", b"encode_40"):
        assert product_types(content, name) == {("INT8", "INT8")}
    assert ("INT8", "INT8") in product_types(content, b"step_32")
    assert ("FLOAT32", "INT8") not in product_types(content, b"step_32")
    assert_scores_as(engine := engines.load(tmp_path / "npu"), small, 0.02)
    [[expected]] = small.translate(BRIEF[:1], small.decoding)
    assert engine._alone.search(small.padded_ids(BRIEF[:1]))[1] == pytest.approx(
        expected.score, 0.05
    )


def test_a_kind_that_ruins_a_model_is_refused(small, tmp_path, monkeypatch):
    rounded = weights._in_4_bits
    monkeypatch.setattr(weights, "_in_4_bits", lambda file, matrix: rounded(file, -matrix))
    with pytest.raises(UserError, match="With int4 this model is ruined"):
        interop.export(small, "tflite", tmp_path / "x", "int4")
    assert not list(tmp_path.iterdir())


def test_a_hook_makes_the_converters_own_integer_file(small, tmp_path):
    options = {"calibration": PAIRS, "configure_converter": to_integers}
    report = interop.export(small, "tflite", tmp_path / "x", **options)
    content = (report.path / "model.tflite").read_bytes()
    assert product_types(content, b"decode_step") == {("INT8", "INT8")}
    assert "FULLY_CONNECTED" not in report.float_ops
    assert_scores_as(engines.load(report.path), small, 0.05)


@pytest.fixture(scope="module")
def graphs(source):
    return interop.tflite_graphs(source("post_norm"), fixed_shapes=True)


def test_examples_fit_every_signature_and_their_caches_are_real(source, graphs):
    examples = list(graphs.representative_dataset([(SENTENCES[0], "Der Hund sieht eine Katze.")])())
    assert {name for name, _ in examples} == set(graphs.functions)
    total = 0
    for name, inputs in examples:
        takes = graphs.functions[name].structured_input_signature[1]
        assert {k: tf.TensorSpec(v.shape, v.dtype, k) for k, v in inputs.items()} == takes
        if name == "step_32":
            scores = graphs.functions[name](**inputs)["asked_log_probabilities"].numpy()
            total += scores[np.unique(inputs["positions"], return_index=True)[1]].sum()
    [expected] = source("post_norm").score(SENTENCES[:1], ["Der Hund sieht eine Katze."])
    assert total == pytest.approx(expected, abs=1e-3)
    with pytest.raises(UserError, match="there are none"):
        graphs.representative_dataset([("Hi", " ")])


def test_ones_own_file_can_be_put_into_an_export(source, exported, graphs, tmp_path, caplog):
    copy = shutil.copytree(exported("post_norm", "fixed").path, tmp_path / "copy")

    def put(*names, **options):
        functions = [graphs.functions[name] for name in names]
        converter = tf.lite.TFLiteConverter.from_concrete_functions(functions, graphs.module)
        to_integers(converter)
        converter.representative_dataset = graphs.representative_dataset(PAIRS, names)
        vars(converter).update(options)
        (copy / "model.tflite").write_bytes(converter.convert())

    put("encode_32", "step_32")
    engine = engines.load(copy)
    assert "taken for your own" in caplog.text
    assert_scores_as(engine, source("post_norm"), 0.05)
    assert engine.translate(BRIEF, engine.decoding)[0][0].text
    assert engine.attention(BRIEF, BRIEF) is None
    with pytest.raises(UserError, match="Convert the longer ones too"):
        engine.translate(["é" * 19], engine.decoding)
    put("encode_32", "encode_40")
    with pytest.raises(UserError, match="It needs encode and decode_step, or"):
        engines.load(copy)


def test_a_changed_byte_is_still_damage(exported, tmp_path):
    path = shutil.copytree(exported("post_norm", "fixed").path, tmp_path / "copy") / "model.tflite"
    content = bytearray(path.read_bytes())
    content[-2000] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match="model.tflite is damaged"):
        engines.load(path)


@pytest.mark.release
def test_the_shipped_model_keeps_its_bleu(source, exported, real_data, tmp_path):
    test, dev = (Corpus.load(f"{real_data}/tatoeba/{name}.tsv") for name in ("test", "dev"))
    sources, references = zip(*test, strict=True)
    reports = [exported("real", "fixed", kind) for kind in ("int8", "int4")]
    reports.append(interop.export(source("real"), "tflite", tmp_path, "full_int8", calibration=dev))
    int8, int4, full = (
        bleu(Translator.load(report.path).translate(sources, protect=False), references)
        for report in reports
    )
    assert int4 >= int8 - 2 and full >= int8 - 3
    assert reports[1].size <= 0.75 * reports[0].size


@pytest.mark.release
def test_the_notebook_does_its_experiment(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "notebooks/tflite-experiments.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("print(__import__('json').dumps(results))"))
    nbclient.NotebookClient(
        notebook, timeout=900, resources={"metadata": {"path": tmp_path}}
    ).execute()
    results = json.loads(notebook.cells[-1].outputs[0].text)
    print(results)
    (size, ours), (_, integers), (twice, theirs) = results.values()
    assert ours / 3 < integers < ours and abs(theirs - ours) < 3 and twice > size + 0.5
