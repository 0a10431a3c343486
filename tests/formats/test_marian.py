"""Importing, against the real Marian classes of `transformers` (`make install-peers`)."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest
import tensorflow as tf
from commands import python
from formats import checkpoints
from formats.checkpoints import PEERS, TRAIN, edit
from sacremoses import MosesPunctNormalizer
from safetensors.numpy import load_file, save_file
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tf_transformer import Translator, UserError, interop
from tf_transformer.cli import main
from tf_transformer.config import TrainingConfig
from tf_transformer.data.subword_dropout import SubwordDropout
from tf_transformer.data.token_cache import TokenizedCorpus
from tf_transformer.data.tokenizer import tokenizer_for
from tf_transformer.text.paired_vocabulary import PairedVocabulary
from tf_transformer.training.plan import Plan
from tf_transformer.training.text import read_text

pytestmark = [pytest.mark.slow, checkpoints.needs_peers]

PROBES = checkpoints.PROBES["marian"]
SOURCES, TARGETS = zip(*PROBES, strict=True)


@pytest.fixture(scope="module")
def peer():
    return checkpoints.made_by_peer("marian")


@pytest.fixture(scope="module")
def expected(peer):
    return json.loads((peer / "expected.json").read_text())


@pytest.fixture(scope="module")
def imported():
    return checkpoints.imported_once("marian", "safetensors")


@pytest.fixture(scope="module")
def translator(imported):
    return Translator.load(imported)


@pytest.fixture
def folder(peer, tmp_path):
    return shutil.copytree(peer / "safetensors", tmp_path / "folder")


def test_token_ids_are_equal_in_python_and_in_the_graph(translator, expected):
    vocabulary = translator.engine.vocabulary
    assert vocabulary.unknown_id in expected[-2]["source_ids"]
    for name, texts in (("source_ids", SOURCES), ("target_ids", TARGETS)):
        theirs, target = [one[name][:-1] for one in expected], name == "target_ids"
        assert [vocabulary.encode(text, target=target) for text in texts] == theirs
        graph = tokenizer_for(vocabulary).encode(tf.constant(texts), target=target)
        assert graph.to_list() == theirs


def test_logits_are_equal(translator, expected, peer):
    model = translator.engine.model
    for n in (0, 1, *range(len(expected))[-3:]):
        inputs = [model.config.start_id, *expected[n]["target_ids"][:-1]]
        logits = model((np.int32([expected[n]["source_ids"]]), np.int32([inputs])))
        theirs = np.load(peer / f"logits-{n}.npy")
        assert model.config.pad_id == theirs.shape[1] - 1  # It is ruled out before the softmax.
        np.testing.assert_allclose(logits[0, :, :-1], theirs[:, :-1], atol=1e-4)
        assert tf.reduce_max(tf.nn.softmax(logits[0])[:, -1]) == 0
        assert tf.reduce_max(tf.nn.softmax(theirs)[:, -1]) > 0.1


def test_greedy_and_beam_output_are_equal(translator, expected):
    engine = translator.engine
    assert sum(one["greedy"] != one["beam"] for one in expected) >= 3
    greedy = engine.translate(SOURCES, engine.decoding.replace(beam_size=1))
    assert [found[0].text for found in greedy] == [one["greedy"] for one in expected]
    beam = [found[0] for found in engine.translate(SOURCES, engine.decoding)]
    assert [one.text for one in beam] == [one["beam"] for one in expected]
    assert [one.score for one in beam] == pytest.approx([e["score"] for e in expected], abs=1e-4)


def test_a_tag_holds_for_every_sentence_of_its_line(translator, expected):
    line = f"{SOURCES[0]} {SOURCES[1].removeprefix('>>de<< ')}"
    assert translator.translate([line, ">>de<<"], protect=False) == [
        f"{expected[0]['beam']} {expected[1]['beam']}",
        "",
    ]


def test_a_tag_can_be_chosen_once_for_all_lines(folder, imported, expected, tmp_path, capsys):
    interop.import_model(folder, tmp_path / "model", prefix=">>de<<")
    plain = SOURCES[0].removeprefix(">>de<< ")
    for chosen in (Translator.load(tmp_path / "model"), Translator.load(imported, "German")):
        assert chosen.translate([plain], protect=False) == [expected[0]["beam"]]
    assert "tags" not in capsys.readouterr().err
    with pytest.raises(UserError, match="only its own tags: >>de<< >>up<<"):
        interop.import_model(folder, tmp_path / "other", prefix="to German:")


def test_punctuation_is_normalised_as_by_moses_where_the_vocabulary_lacks_curly_quotes(translator):
    vocabulary = translator.engine.vocabulary
    plain = PairedVocabulary(*vocabulary.protos, **json.loads(vocabulary.contents["pieces.json"]))
    texts = ["“The dog’s cat”, he says – ( 5 % ) of 1\u00a0000…", " „Der Hund.“ «\u00a0So», ٣ %"]
    for target, language in enumerate(("en", "de")):
        normalized = map(MosesPunctNormalizer(language).normalize, texts)
        expected = [plain.encode(text, target=target) for text in normalized]
        assert expected != [plain.encode(text, target=target) for text in texts]
        assert [vocabulary.encode(text, target=target) for text in texts] == expected
        graph = tokenizer_for(vocabulary).encode(tf.constant(texts), target=target)
        assert graph.to_list() == expected


def test_a_vocabulary_with_curly_quotes_keeps_them(folder, tmp_path):
    ids = json.loads((folder / "vocab.json").read_text())
    source = ModelProto.FromString((folder / "source.spm").read_bytes())
    for piece, quote in zip(source.pieces[-3:], "“”’", strict=True):
        ids[quote], piece.piece = ids.pop(piece.piece), quote
    (folder / "vocab.json").write_text(json.dumps(ids))
    (folder / "source.spm").write_bytes(source.SerializeToString())
    vocabulary = interop.import_model(folder, tmp_path / "model").vocabulary
    assert vocabulary.decode(vocabulary.encode("“dog”")) == "“dog”"


@pytest.fixture(scope="module")
def run(imported, tmp_path_factory):
    """Fine-tuned with LoRA, on text with a character that the model lacks."""
    path = tmp_path_factory.mktemp("tuned")
    before = {file.name: file.read_bytes() for file in imported.iterdir()}
    for name, pairs in (("train", TRAIN[:600]), ("valid", TRAIN[600:630])):
        lines = (f">>de<< {en}\t{de[:-1]}¶\n" for en, de in pairs)
        (path / f"{name}.tsv").write_text("".join(lines), "utf-8")
    flags = [f"--init_from={imported}", f"--model_dir={path}/run", "--lora_rank=8", "--dropout=0"]
    flags += [f"--data={path}/train.tsv", f"--eval_data={path}/valid.tsv", "--train_steps=200"]
    assert main(["train", "--flagfile=finetune.flags", *flags, "--learning_rate=1e-2"]) == 0
    assert before == {file.name: file.read_bytes() for file in imported.iterdir()}
    return path / "run"


@pytest.fixture(scope="module")
def tuned(run):
    return Translator.load(run)


def test_it_fine_tunes_and_gains_a_character(run, tuned, translator):
    result = json.loads((run / "result.json").read_text())
    assert result["validation"]["steps"] != [0]
    assert result["validation"]["bleu"] > result["before"]["validation"]["bleu"] + 1
    assert tuned.engine.decoding == translator.engine.decoding
    assert tuned.vocabulary.table == [*translator.vocabulary.table, "¶"]


@pytest.mark.parametrize("format", interop.FORMATS)
def test_each_export_equals_the_model_and_writes_that_character(run, tuned, tmp_path, format):
    if format == "saved_model":
        export = Translator.load(run / "saved_model")
    else:
        export = Translator.load(interop.export(tuned.engine, format, tmp_path / "export").path)
    decoding = export.engine.decoding
    decoding = decoding.replace(beam_size=1) if format == "ctranslate2" else decoding
    found, expected = (
        [best.text for best, *_ in one.engine.translate(SOURCES, decoding)]
        for one in (export, tuned)
    )
    assert found == expected and all(text.endswith("¶") for text in found[:30])
    assert export.score(SOURCES, TARGETS) == pytest.approx(tuned.score(SOURCES, TARGETS), abs=1e-3)


@pytest.mark.parametrize(
    ("file", "changes", "named"),
    [
        ("config.json", {"model_type": "bart"}, "model_type=bart"),
        ("config.json", {"share_encoder_decoder_embeddings": False}, "share_encoder_decoder"),
        ("config.json", {"activation_function": "gelu_new"}, "activation_function=gelu_new"),
        ("config.json", {"normalize_before": True}, "normalize_before=True"),
        ("config.json", {"decoder_ffn_dim": 7}, "decoder_ffn_dim=7"),
        ("config.json", {"decoder_layers": 1}, "not supported, such as model.decoder.layers.1"),
        ("config.json", {"decoder_layers": 3}, "lack model.decoder.layers.2"),
        ("config.json", {"d_model": 64}, "does not fit"),
        ("config.json", {"vocab_size": "300", "decoder_vocab_size": "300"}, "vocab_size"),
        ("tokenizer_config.json", {"separate_vocabs": True}, "separate_vocabs"),
        ("vocab.json", {"one more": 5}, "vocab.json"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(folder, tmp_path, file, changes, named):
    edit(folder / file, **changes)
    with pytest.raises(UserError, match=named):
        interop.import_model(folder, tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


@pytest.mark.parametrize("name", ["config.json", "vocab.json", "target.spm", "model.safetensors"])
def test_a_missing_or_damaged_file_is_named(folder, tmp_path, name):
    (folder / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match=f"{name}.*git lfs pull"):
        interop.import_model(folder, tmp_path / "model")
    (folder / name).unlink()
    with pytest.raises(UserError, match=f"has (no|neither) {name}"):
        interop.import_model(folder, tmp_path / "model")


def test_a_stale_output_matrix_is_left_out_but_untied_embeddings_are_refused(
    folder, imported, tmp_path, capsys
):
    arrays = load_file(folder / "model.safetensors")
    other = arrays["model.shared.weight"] + 1
    save_file(arrays | {"lm_head.weight": other}, folder / "model.safetensors")
    interop.import_model(folder, tmp_path / "model")
    assert "lm_head.weight" in capsys.readouterr().err
    weights = [path / "model.weights.h5" for path in (tmp_path / "model", imported)]
    assert weights[0].read_bytes() == weights[1].read_bytes()
    save_file(arrays | {"model.decoder.embed_tokens.weight": other}, folder / "model.safetensors")
    with pytest.raises(UserError, match="not tied"):
        interop.import_model(folder, tmp_path / "untied")


def test_a_table_of_ids_that_lacks_one_side_is_refused(folder, translator, tmp_path):
    lost = set(translator.engine.vocabulary.side_pieces()[3:])
    ids = json.loads((folder / "vocab.json").read_text())
    renamed = {f"{piece}?!" if piece in lost else piece: id for piece, id in ids.items()}
    (folder / "vocab.json").write_text(json.dumps(renamed))
    with pytest.raises(UserError, match=r"lacks most pieces of its source\.spm"):
        interop.import_model(folder, tmp_path / "model")


def test_a_group_is_no_language_and_search_settings_are_not_dropped_silently(
    folder, imported, tmp_path, capsys
):
    edit(folder / "tokenizer_config.json", source_lang="eng", target_lang="roa")
    assert interop.import_model(folder, tmp_path / "one").languages == ("en", None)
    assert "does not follow" not in capsys.readouterr().err
    edit(folder / "generation_config.json", bad_words_ids=[[7]], suppress_tokens=[8])
    interop.import_model(folder, tmp_path / "two")
    assert "does not follow its suppress_tokens, bad_words_ids" in capsys.readouterr().err


def test_fine_tuning_warns_of_sources_without_a_tag(translator, tmp_path, capsys):
    engine, data = translator.engine, tmp_path / "pairs.tsv"
    data.write_text("".join(f"{en}\t{de}\n" for en, de in PROBES), "utf-8")
    plan = Plan(
        model_dir=tmp_path,
        data=[str(data)],
        eval_data=["demo:validation"],
        vocabulary=engine.vocabulary,
        model=engine.config,
        training=TrainingConfig(),
    )
    read_text(plan)
    warnings = capsys.readouterr().err
    assert "warning: 1 training sources" in warnings and "300 validation sources" in warnings


def test_subword_dropout_keeps_to_the_pieces_of_each_side(translator):
    vocabulary = translator.engine.vocabulary
    sides = [[vocabulary.encode(en), vocabulary.encode(de, target=True)] for en, de in TRAIN[:50]]
    lengths = np.array([list(map(len, pair)) for pair in sides])
    starts = lengths.cumsum().reshape(-1, 2) - lengths
    corpus = TokenizedCorpus(np.concatenate(sum(sides, [])), starts, lengths, 0, 128)
    dropout, widths = SubwordDropout(vocabulary, 0.5), np.array([128, 128])
    cut = dropout(corpus, np.arange(50), widths, np.random.default_rng(0))
    for side in (0, 1):
        assert cut.lengths[:, side].sum() > lengths[:, side].sum()
        spans = zip(cut.starts[:, side], cut.lengths[:, side], strict=True)
        used = {p for start, n in spans for p in vocabulary.pieces(cut.ids[start : start + n])}
        assert used <= set(vocabulary.side_pieces(target=bool(side)))


def test_a_pickle_is_read_with_pytorch_and_runs_no_code(peer, folder, translator, tmp_path):
    """The good one is in float16, with every tied copy."""

    class MakesADirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(MakesADirectory(), 2))
    # A process of this environment that also sees the peers' PyTorch.
    [packages] = PEERS.parents[1].glob("lib/python*/site-packages")
    code = f"""
import sys; sys.path.append({str(packages)!r})
from tf_transformer.cli import main
for folder in sys.argv[1:]:
    main(["import", f"--from={{folder}}", "--output={tmp_path}/model"])
"""
    [message] = python(code, folder, peer / "pickle").stderr.splitlines()
    assert "holds more than weights" in message and not (tmp_path / "ran").exists()
    halved = Translator.load(tmp_path / "model").model.get_weights()
    for found, full in zip(halved, translator.model.get_weights(), strict=True):
        assert (found == full.astype("float16")).all()
