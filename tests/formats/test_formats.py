"""What holds for every format."""

import itertools
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from formats.random_models import SENTENCES, random_engine

from tf_transformer import Corpus, Translator, UserError, engines
from tf_transformer.evaluation.scores import bleu
from tf_transformer.interop import FORMATS, export
from tf_transformer.text.lines import clean

EXPORTS = (*FORMATS, "fixed")
pytestmark = pytest.mark.slow
every_format = pytest.mark.parametrize("format", EXPORTS)
every_architecture = pytest.mark.parametrize(
    ("name", "format"),
    [
        *itertools.product(["relative", "post_norm"], EXPORTS),
        ("learned", "ctranslate2"),
        ("additive", "tflite"),
        pytest.param("additive", "saved_model", marks=pytest.mark.release),
        pytest.param("additive", "fixed", marks=pytest.mark.release),
    ],
)

WEIGHTS = {
    "saved_model": "variables/variables.data-00000-of-00001",
    "tflite": "model.tflite",
    "fixed": "model.tflite",
    "ctranslate2": "model.bin",
}


def assert_same(found, expected):
    for ours, theirs in zip(expected, found, strict=True):
        assert [clean(one.text) for one in theirs] == [clean(one.text) for one in ours]
        assert [one.truncated for one in theirs] == [one.truncated for one in ours]
        assert [one.score for one in theirs] == pytest.approx([one.score for one in ours], abs=1e-3)


def comparable(engine, format):
    """CTranslate2's beam search is its own."""
    return engine.decoding.replace(beam_size=1) if format == "ctranslate2" else engine.decoding


@every_architecture
def test_translations_equal_the_models(source, loaded, name, format):
    model = source(name)
    longest = "é" * 19
    assert len(model.vocabulary.encode(longest)) == model.config.max_length - 1
    decoding, sentences = comparable(model, format), [*SENTENCES, longest]
    found = loaded(name, format).translate(sentences, decoding)
    assert_same(found, model.translate(sentences, decoding))


@every_architecture
def test_scores_of_pairs_equal_the_models(source, loaded, name, format):
    pairs = [*SENTENCES, "é" * 19], ["é" * 19, *SENTENCES]
    assert loaded(name, format).score(*pairs) == pytest.approx(source(name).score(*pairs), abs=1e-3)


@pytest.mark.parametrize("format", ["tflite", "fixed"])
@pytest.mark.parametrize("name", ["relative", "post_norm"])
def test_attention_equals_the_models(source, loaded, name, format):
    model, pairs = source(name), ([*SENTENCES, "Hi"], ["é" * 19, *SENTENCES])
    found, expected = (one.attention(*pairs) for one in (loaded(name, format), model))
    for ours, theirs, text, target in zip(expected, found, *pairs, strict=True):
        rows, columns = len(model.vocabulary.encode(target)), model.padded_ids([text]).size
        assert theirs[:rows, :columns] == pytest.approx(ours[:rows, :columns], abs=1e-4)


@pytest.mark.parametrize(
    "setting", [{"attention": "additive"}, {"attention_window": 3}, {"d_k": 5}]
)
def test_ctranslate2_refuses_an_alternative_by_name(tmp_path, setting):
    [(name, value)] = setting.items()
    with pytest.raises(UserError, match=f"cannot express {name}={value};"):
        export(random_engine(**setting), "ctranslate2", tmp_path / "export")


@pytest.mark.parametrize("format", ["saved_model", "tflite", "fixed"])
def test_n_best_lists_equal_the_models(source, loaded, format):
    decoding = source("post_norm").decoding.replace(n_best=2)
    expected = source("post_norm").translate(SENTENCES, decoding)
    assert {one.truncated for found in expected for one in found} == {True, False}
    assert_same(loaded("post_norm", format).translate(SENTENCES, decoding), expected)


@every_format
def test_neither_companions_nor_threads_change_a_result(loaded, format):
    engine = loaded("post_norm", format)
    together = engine.translate(SENTENCES, engine.decoding)
    with ThreadPoolExecutor(3) as pool:
        alone = pool.map(lambda text: engine.translate([text], engine.decoding)[0], SENTENCES * 2)
        assert_same(list(alone), together * 2)


@every_format
def test_an_empty_batch_gives_nothing(loaded, format):
    engine = loaded("post_norm", format)
    assert engine.translate([], engine.decoding) == []
    assert engine.score([], []) == []


@every_format
def test_the_description_travels_with_the_export(source, loaded, format):
    model, engine = source("relative"), loaded("relative", format)
    assert (engine.config, engine.decoding) == (model.config, model.decoding)
    assert (engine.languages, engine.vocabulary.proto) == (("en", "de"), model.vocabulary.proto)


@every_format
def test_the_card_travels_with_the_export(source, exported, format):
    [card] = exported("post_norm", format).path.rglob("README.md")
    assert card.read_bytes() == source("post_norm").card != b""


@every_format
@pytest.mark.parametrize("option", [{"top_k": 5}, {"top_p": 0.9}])
def test_sampling_is_refused_not_ignored(loaded, format, option):
    with pytest.raises(UserError, match="cannot sample.*top_k and top_p"):
        Translator.from_engine(loaded("post_norm", format)).translate(["Hi"], **option)


@every_format
def test_a_way_to_compute_is_honoured_or_refused(exported, format):
    path = exported("post_norm", format).path
    for name, value in (("jit_compile", "on"), ("precision", "float16")):
        with pytest.raises(UserError, match=f"cannot run with {name}={value}. Leave {name} out"):
            engines.load(path, **{name: value})
    if format != "saved_model":  # It is slow to load.
        assert engines.load(path, jit_compile="off", precision="float32").score(["Hi"], ["Hi"])


@every_format
def test_damage_is_named(exported, tmp_path, format):
    copy = shutil.copytree(exported("post_norm", format).path, tmp_path / "copy")
    weights = copy / WEIGHTS[format]
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match=f"{weights.name} is damaged"):
        engines.load(copy)
    weights.unlink()
    with pytest.raises(UserError, match=f"{weights.name} is missing"):
        engines.load(copy)


@pytest.mark.parametrize("format", ["tflite", "ctranslate2"])
def test_quantised_exports_are_smaller_and_close(exported, format):
    full, half = exported("post_norm", format), exported("post_norm", format, "float16")
    assert half.size < 0.9 * full.size
    assert full.score_error < half.score_error < 0.01
    assert exported("real", format, "int8").size < 0.45 * exported("real", format).size


@pytest.mark.parametrize("format", ["tflite", "ctranslate2"])
def test_translate_needs_no_tensorflow_and_says_nothing_else(source, exported, format):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['tensorflow', 'keras', 'tensorflow_text']));"
        "from tf_transformer.cli import main; sys.exit(main())"
    )
    model = f"--model={exported('real', format).path}"
    command = [sys.executable, "-c", script, "translate", model, "--beam_size=1"]
    result = subprocess.run(command, input=b"I like dogs.\n\n", capture_output=True)
    [expected] = Translator.from_engine(source("real")).translate(["I like dogs."], beam_size=1)
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout.decode() == f"{expected}\n\n"


@pytest.fixture(scope="module")
def test_set(real_data):
    return tuple(zip(*Corpus.load(str(real_data / "tatoeba" / "test.tsv")), strict=True))


@pytest.mark.parametrize(
    "format",
    [
        "tflite",
        "ctranslate2",
        pytest.param("saved_model", marks=pytest.mark.release),
        pytest.param("fixed", marks=pytest.mark.release),
    ],
)
def test_real_text_agrees_on_99_percent(source, loaded, test_set, format):
    sources = test_set[0][:300]
    options = comparable(source("real"), format).to_dict() | {"protect": False}
    expected = Translator.from_engine(source("real")).translate(sources, **options)
    found = Translator.from_engine(loaded("real", format)).translate(sources, **options)
    assert sum(a == b for a, b in zip(found, expected, strict=True)) >= 0.99 * len(sources)


def test_tflite_int8_loses_at_most_half_a_bleu(loaded, test_set):
    sources, references = test_set
    full, small = (
        bleu(Translator.from_engine(engine).translate(sources, protect=False), references)
        for engine in (loaded("real", "tflite"), loaded("real", "tflite", "int8"))
    )
    assert small >= full - 0.5
