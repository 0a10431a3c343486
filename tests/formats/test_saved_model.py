import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from commands import ROOT
from formats.random_models import SENTENCES
from tensorflow.core.protobuf import saved_model_pb2

from tf_transformer import Corpus, Translator, UserError, backend, engines
from tf_transformer.engines.saved_model import allowed_ops, blocks
from tf_transformer.engines.saved_model.writer import MOST_SENTENCES, SENTENCES_AT_ONCE
from tf_transformer.evaluation.scores import bleu
from tf_transformer.text.lines import clean

pytestmark = pytest.mark.slow


def read_proto(directory):
    return saved_model_pb2.SavedModel.FromString((directory / "saved_model.pb").read_bytes())


def call(engine, signature="serving_default", **inputs):
    tensors = {name: tf.constant(values) for name, values in inputs.items()}
    outputs = engine._loaded.signatures[signature](**tensors)
    return {name: value.numpy().tolist() for name, value in outputs.items()}


@pytest.mark.release
def test_it_works_as_the_server_uses_it(source, exported, loaded):
    client = [sys.executable, Path(__file__).with_name("session_client.py")]
    result = subprocess.run(
        [*client, exported("real", "saved_model").path], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    seen, model = json.loads(result.stdout), source("real")
    expected = [found[0] for found in model.translate(seen["sources"], model.decoding)]
    assert seen["translations"] == [one.text for one in expected]
    assert seen["scores"] == pytest.approx([one.score for one in expected], abs=1e-4)
    assert set(seen["warmed_up"]) == set(loaded("real", "saved_model")._loaded.signatures)


def test_signatures_keep_the_contract(exported):
    [graph] = read_proto(exported("post_norm", "saved_model").path).meta_graphs

    def specs(tensors):
        return {
            name: (tf.as_dtype(one.dtype).name, [dim.size for dim in one.tensor_shape.dim])
            for name, one in tensors.items()
        }

    def outputs(*shape):
        kinds = {"translation": "string", "score": "float32", "truncated": "bool"}
        return {name: (kind, list(shape)) for name, kind in kinds.items()}

    best, n_best, score = (graph.signature_def[n] for n in ("serving_default", "n_best", "score"))
    text = ("string", [-1])
    assert specs(best.inputs) == specs(n_best.inputs) == {"text": text}
    assert specs(best.outputs) == outputs(-1)
    paragraphs = graph.signature_def["paragraphs"]
    assert (specs(paragraphs.inputs), specs(paragraphs.outputs)) == ({"text": text}, outputs(-1))
    assert specs(n_best.outputs) == outputs(-1, 3) | {"count": ("int32", [-1])}
    assert specs(score.inputs) == {"source": text, "target": text}
    assert specs(score.outputs) == {
        "log_probability": ("float32", [-1]),
        "truncated": ("bool", [-1]),
    }


def test_each_weight_is_stored_once(source, exported):
    report = exported("post_norm", "saved_model")
    weights = 4 * source("post_norm").model.count_params()
    stored = sum(file.stat().st_size for file in (report.path / "variables").iterdir())
    assert weights < stored < 1.25 * weights
    [graph] = read_proto(report.path).meta_graphs
    nodes = [node for one in graph.graph_def.library.function for node in one.node_def]
    constants = [node.attr["value"].tensor for node in nodes if node.op == "Const"]
    assert max(tensor.ByteSize() for tensor in constants) < 10_000


@pytest.mark.parametrize("name", ["relative", "post_norm"])
def test_blocks_replace_the_large_matrices_and_change_no_logit(source, monkeypatch, name):
    monkeypatch.setattr(blocks, "LEAST_SIZE", 32 * 48)
    monkeypatch.setattr(blocks, "WIDTH", 16)  # It divides the layers' widths, but not 350 pieces.
    model, ids = source(name).model, source(name).padded_ids(SENTENCES)
    ids[0, :3] = 349, 336, 335
    with backend.forward_pass(layout=blocks.Blocks(model)):
        traced = tf.function(lambda: model((ids, ids[:, :5])), autograph=False)
        read = {tuple(variable.shape) for variable in traced.get_concrete_function().variables}
    np.testing.assert_allclose(traced(), model((ids, ids[:, :5])), atol=1e-4)
    assert {(3, 32, 16), (2, 48, 16), (22, 32, 16)} <= read
    assert not {(32, 48), (48, 32)} & read
    assert ((350, 32) in read) == (not model.config.tie_output)


def test_an_export_of_version_0_1_opens(tmp_path):
    """tests/stored/run-2 is the model that it was made from."""
    shutil.unpack_archive(ROOT / "tests/stored/saved-model-1.tar.xz", tmp_path, filter="data")
    export, model = engines.load(tmp_path), engines.load(ROOT / "tests/stored/run-2")
    texts = ["The dog sees a cat. It runs.", "Hi"]
    found, expected = (one.translate(texts, model.decoding) for one in (export, model))
    for [theirs], [ours] in zip(found, expected, strict=True):
        assert theirs == (clean(ours.text), pytest.approx(ours.score, abs=1e-4), ours.truncated)
    assert export.score(texts, texts) == pytest.approx(model.score(texts, texts), abs=1e-3)
    assert export.attention(texts, texts) is None


def test_attention_equals_the_models(source, loaded):
    pairs = SENTENCES, SENTENCES[:0:-1] + ["Hi"]
    expected = source("post_norm").attention(*pairs)
    assert expected.max() > 0.1
    np.testing.assert_allclose(
        loaded("post_norm", "saved_model").attention(*pairs), expected, atol=1e-4
    )


@pytest.mark.parametrize("name", ["relative", "post_norm"])
def test_it_asks_for_no_xla_no_device_and_no_other_ops(exported, name):
    [graph] = read_proto(exported(name, "saved_model").path).meta_graphs
    functions = graph.graph_def.library.function
    nodes = [*graph.graph_def.node, *(node for one in functions for node in one.node_def)]
    assert {node.op for node in nodes} <= allowed_ops.ALLOWED | allowed_ops.CHECKPOINT_OPS
    assert not [one for one in (*nodes, *functions) if "_XlaMustCompile" in one.attr]
    assert {node.device for node in nodes} <= {"", "/device:CPU:0", "/device:CPU:*"}


@pytest.mark.parametrize("op", ["WriteFile", "PyFuncStateless", "SaveV2"])
def test_a_graph_that_does_more_than_compute_is_not_loaded(exported, tmp_path, op):
    copy = shutil.copytree(exported("post_norm", "saved_model").path, tmp_path / "1")
    proto = read_proto(copy)
    functions = proto.meta_graphs[0].graph_def.library.function
    next(one for one in functions if "while_body" in one.signature.name).node_def.add(op=op)
    (copy / "saved_model.pb").write_bytes(proto.SerializeToString())
    description = copy / "assets.extra" / "config.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"sha256": {}}))
    with pytest.raises(UserError, match=op):
        engines.load(copy)


def test_paragraphs_are_translated_sentence_by_sentence(loaded):
    engine = loaded("post_norm", "saved_model")
    sentences = ["It is raining.", "Dr. Lee stays!", "Where are you?"]
    texts = ["{} {}\n{}".format(*sentences), " ", "Go. " * (MOST_SENTENCES + 1)]
    found, each = call(engine, "paragraphs", text=texts), call(engine, text=sentences)
    assert found["translation"][:2] == [b"%b %b\n%b" % tuple(each["translation"]), b""]
    assert found["score"][:2] == pytest.approx([sum(each["score"]), 0], abs=1e-4)
    assert found["truncated"] == [any(each["truncated"]), False, True]


def test_the_default_signature_loses_no_sentence_and_gives_one_line(source, loaded):
    model, sentences = source("post_norm"), ["It is raining.", "Dr. Lee stays!", "A title", "Go."]
    each = [best for [best] in model.translate(sentences, model.decoding)]
    many = SENTENCES_AT_ONCE - 2  # So that the request takes two searches.
    rows = {
        "It is raining. Dr. Lee stays!": [0, 1],
        "\nA title\r\n \r\nIt is\nraining.\nGo.\n\n": [2, 0, 3],
        "Go. " * many: [3] * many,
        "Dr. Lee stays!": [1],
        " ": [],
    }
    found = call(loaded("post_norm", "saved_model"), text=list(rows))
    for row, places in enumerate(rows.values()):
        parts = [each[place] for place in places]
        assert found["translation"][row].decode() == " ".join(clean(one.text) for one in parts)
        assert found["score"][row] == pytest.approx(sum(one.score for one in parts), rel=1e-4)
        assert found["truncated"][row] == any(one.truncated for one in parts)


def test_lists_of_several_sentences_are_truncated_but_the_engine_takes_them_as_one(source, loaded):
    model, engine = source("post_norm"), loaded("post_norm", "saved_model")
    several = ["The dog sees a cat. é 🙂!", "é 🙂! The dog sees a cat."]
    texts = [*several, *SENTENCES]
    expected = model.translate(texts, model.decoding.replace(n_best=3))
    for count in (1, 3):
        whole = engine.translate(texts, model.decoding.replace(n_best=count))
        for theirs, ours in zip(whole, expected, strict=True):
            assert (theirs[0].text, theirs[0].truncated) == (clean(ours[0].text), ours[0].truncated)
    at_cap = np.array([[one.truncated for one in found] for found in expected])
    assert not at_cap[: len(several)].all() and not at_cap[len(several) :].all()
    at_cap[: len(several)] = True
    assert call(engine, "n_best", text=texts)["truncated"] == at_cap.tolist()
    found = call(engine, "search", text=texts, beam_size=[3] * len(texts), n_best=[3] * len(texts))
    assert found["truncated"] == np.pad(at_cap, [(0, 0), (0, 5)]).tolist()


@pytest.mark.release
def test_real_paragraphs_are_served_as_well_as_they_are_translated(source, loaded, real_data):
    pairs = list(Corpus.load(str(real_data / "tatoeba/test.tsv")))
    texts, references = (
        [" ".join(side[start : start + 3]) for start in range(0, len(side), 3)]
        for side in zip(*pairs, strict=True)
    )
    served = call(loaded("real", "saved_model"), text=texts)["translation"]
    translated = Translator.from_engine(source("real")).translate(texts)
    scores = bleu([text.decode() for text in served], references), bleu(translated, references)
    print("BLEU of serving_default and of translate:", scores)
    assert scores[0] > scores[1] - 2 and scores[1] > 40


@pytest.mark.release
def test_paragraphs_are_translated_as_translator_does(loaded):
    engine = loaded("real", "saved_model")
    texts = ["It is raining. Dr. Lee stays at home! Where are you?", " ", "A dog runs."]
    found = call(engine, "paragraphs", text=[*texts, "Go. " * (MOST_SENTENCES + 1)])
    expected = [best for [best] in Translator.from_engine(engine).hypotheses(texts)]
    assert [text.decode() for text in found["translation"][:3]] == [one.text for one in expected]
    assert found["score"][:3] == pytest.approx([one.score for one in expected], abs=1e-4)
    assert found["truncated"] == [False, False, False, True]


def test_each_request_of_a_batch_chooses_its_beam_and_alternatives(source, loaded):
    model, texts = source("post_norm"), [*SENTENCES[:3], " ", SENTENCES[4]]
    found = loaded("post_norm", "saved_model")._loaded.signatures["search"](
        text=tf.constant(texts),
        beam_size=tf.constant([1, 8, 8, 2, 1000]),
        n_best=tf.constant([3, 4, 2, 2, -1]),
    )
    assert found["count"].numpy().tolist() == [1, 4, 2, 1, 1]
    assert found["translation"].shape == (5, 8) and found["translation"][3, 0] == b""
    for row, beam_size, n_best in ((0, 1, 1), (1, 8, 4), (2, 8, 2), (4, 8, 1)):
        decoding = model.decoding.replace(beam_size=beam_size, n_best=n_best)
        [expected] = model.translate([texts[row]], decoding)
        written = [text.decode() for text in found["translation"][row].numpy()]
        assert written == [clean(one.text) for one in expected] + [""] * (8 - n_best)
        scores = found["score"][row, :n_best].numpy()
        assert scores == pytest.approx([one.score for one in expected], abs=1e-3)


def test_untidy_input_is_translated_as_tidy_input(loaded):
    texts = ["The café is open.", "\ufeff The  cafe\u0301\tis\nopen.\r\n"]
    found = call(loaded("post_norm", "saved_model"), text=texts)
    assert found["translation"][0] == found["translation"][1]
    assert found["score"][0] == pytest.approx(found["score"][1], abs=1e-4)


def test_input_is_cut_exactly_at_the_limit(source, loaded):
    limit = source("post_norm").config.max_length - 1
    fits, too_long = (" ".join(["a"] * count) for count in (limit, limit + 1))
    assert len(source("post_norm").vocabulary.encode(fits)) == limit
    hidden = "a" + " " * 10_000 + "b"
    engine = loaded("post_norm", "saved_model")
    found = call(engine, "score", source=[fits, too_long, hidden], target=["Hi"] * 3)
    assert found["truncated"] == [False, True, True]
    assert found["log_probability"][0] == pytest.approx(found["log_probability"][1], abs=1e-4)


def test_a_blank_line_has_one_blank_translation(loaded):
    found = call(loaded("post_norm", "saved_model"), "n_best", text=[" ", "Hi"])
    assert found["count"] == [1, 3]
    assert (found["translation"][0], found["score"][0][0]) == ([b""] * 3, 0.0)


def test_a_model_that_writes_line_breaks_still_gives_one_line(loaded):
    engine = loaded("post_norm", "saved_model")
    [*_, line_break], size = engine.vocabulary.encode("\n"), engine.config.vocab_size
    [bias] = [weight for weight in engine._loaded.weights if weight.shape == [size]]
    before = bias.numpy()
    bias.assign(before + 100 * (np.arange(size) == line_break))
    try:
        found = call(engine, "n_best", text=["Hi"])
    finally:
        bias.assign(before)
    assert found["translation"][0][0] == b""  # All that it wrote was line breaks.
    assert not any(b"\n" in text for text in found["translation"][0])


@pytest.mark.parametrize(
    "option",
    [{"beam_size": 1}, {"length_penalty": 1.0}, {"extra_length": 9}, {"no_repeat_ngram_size": 3}],
)
def test_another_search_is_refused_with_the_cure(loaded, option):
    [(name, value)] = option.items()
    with pytest.raises(UserError, match=f"export it again with --{name}={value}"):
        Translator.from_engine(loaded("post_norm", "saved_model")).translate(["Hi"], **option)
