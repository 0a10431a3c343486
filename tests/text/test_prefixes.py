import dataclasses
import json

import pytest

from tf_transformer import Corpus, TransformerConfig, UserError, Vocabulary
from tf_transformer.stored import targets
from tf_transformer.stored.model_directory import Description, Languages
from tf_transformer.text.prefixes import Prefixes


def offering(codes, default=""):
    return Prefixes({code: f">>{code}<<" for code in codes}, default)


@pytest.mark.parametrize(
    ("wanted", "offered", "chosen"),
    [
        ("German", "deu fra", "deu"),
        ("fr-FR", "de fr", "fr"),
        ("pt-BR", "por pob spa", "pob"),
        ("pt-BR", "pt pt_PT pt_BR", "pt_BR"),
        ("pt-BR", "por spa", "por"),
        ("pt-PT", "por pob", "por"),
        ("pt", "por pob", "por"),
        ("zh-TW", "cmn cmn_Hans cmn_Hant yue_Hant", "cmn_Hant"),
        ("zh-TW", "zh zh_Hant zh_Latn", "zh_Hant"),
        ("zh-HK", "zhs zht", "zht"),
        ("zh-CN", "cmn cmn_Hans cmn_Hant", "cmn_Hans"),
        ("zh-CN", "zh zh_Hant", "zh"),
        ("zh-TW", "zh ja", None),
        ("sr-Latn", "srp_Cyrl srp_Latn", "srp_Latn"),
        ("no", "dan nno nob", "nob"),
        ("no", "nob nor", "nor"),
        ("nb-NO", "da nn no", "no"),
        ("nn", "da no", None),
        ("cmn", "cmn zho", "cmn"),
        ("es", "por pob", None),
    ],
)
def test_the_variant_that_is_meant_is_chosen_in_any_order(wanted, offered, chosen):
    for codes in (offered.split(), offered.split()[::-1]):
        assert offering(codes).language_for(wanted) == chosen


@pytest.mark.parametrize(
    ("wanted", "tied"),
    [("zh", "cmn_Hans, cmn_Hant"), ("sr", "srp_Cyrl, srp_Latn"), ("pt", "pt_BR, pt_PT")],
)
def test_a_tie_is_an_error_unless_the_model_is_set_to_one_of_the_two(wanted, tied):
    codes = tied.split(", ")
    with pytest.raises(UserError, match=f"Choose one of {tied}\\."):
        offering(["deu", *codes]).language_for(wanted)
    assert offering(codes, f">>{codes[1]}<<").language_for(wanted) == codes[1]


@pytest.fixture(scope="module")
def tagged():
    tags = [">>de<<", ">>en<<", ">>pob<<"]
    pairs = Corpus.load("demo:validation")
    vocabulary = Vocabulary.train([(f"{tag} {en}", de) for en, de in pairs for tag in tags], 350)
    return Description(TransformerConfig(vocab_size=350), vocabulary, Languages("en", "de"))


def test_a_code_of_opus_is_stored_as_its_standard_tag(tagged):
    assert targets.with_language(tagged, "pt-BR", "It").languages == ("en", "pt-br")


def test_trained_directions_are_stored_apart_and_tell_the_source_language(tagged, tmp_path):
    directions = ("en de", "de en", "en pt-br")
    prefixes = dataclasses.replace(tagged.vocabulary.prefixes, directions=directions)
    vocabulary = tagged.vocabulary.with_prefixes(prefixes)
    dataclasses.replace(tagged, vocabulary=vocabulary).write(tmp_path)
    # Older releases refuse anything else in this entry.
    assert json.loads((tmp_path / "config.json").read_text())["vocabulary"] == Vocabulary.LAYOUT
    english = targets.with_language(Description.read(tmp_path), "en", "It")
    assert english.languages == ("de", "en")
    assert english.vocabulary.prefixes.directions == directions
