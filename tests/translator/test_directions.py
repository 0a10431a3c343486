"""A line that asks for what the model never learned gets a warning."""

import dataclasses
import functools

import pytest
from translator.fake_engine import FakeEngine

from tf_transformer import Translator, Vocabulary
from tf_transformer.text import languages

GERMAN = "Der Hund läuft heute durch den großen Garten."
ENGLISH = "The dog is running through the large garden today."


@functools.cache
def tagged_vocabulary():
    pairs = [(f">>de<< {ENGLISH}", GERMAN), (f">>en<< {GERMAN}", ENGLISH), (">>fr<< A dog.", "Un.")]
    return Vocabulary.train(pairs, size=320)


def warnings(line, answer, directions=None, **options):
    engine = FakeEngine(lambda _: answer)
    if directions is not None:
        vocabulary = tagged_vocabulary()
        prefixes = dataclasses.replace(vocabulary.prefixes, default=">>de<<", directions=directions)
        engine.vocabulary = vocabulary.with_prefixes(prefixes)
    [[best]] = Translator.from_engine(engine).hypotheses([line], **options)
    assert best.text == answer
    return " ".join(best.warnings)


@pytest.mark.parametrize("directions", [None, ()], ids=["without tags", "with other tags"])
def test_an_unknown_tag_gets_a_warning(directions):
    assert "does not have the tag >>es<<" in warnings(f">>es<< {ENGLISH}", GERMAN, directions)
    assert not warnings(f">>de<< {ENGLISH}", GERMAN, directions)


def test_a_model_of_one_direction_warns_of_another_source_language():
    assert "from fr into de" in warnings("Un chien.", "Ein Hund.", source_lang="fr")
    assert not warnings("A dog.", "Ein Hund.", source_lang="en-GB")


def test_a_direction_that_training_did_not_record_gets_a_warning():
    learned = ("en de", "de en", "en fr")
    assert "from de into fr" in warnings(">>fr<< Ein Hund.", "Un chien.", learned, source_lang="de")
    assert not warnings(">>en<< Ein Hund.", "A dog.", learned, source_lang="de")
    assert not warnings(">>fr<< Ein Hund.", "Un chien.", (), source_lang="de")  # It is not known.


def test_a_model_that_ignores_its_tag_gets_a_warning():
    assert "does not seem to be in en" in warnings(f">>en<< {ENGLISH}", GERMAN, ())
    assert not warnings(f">>en<< {GERMAN}", ENGLISH, ())


@pytest.mark.parametrize(
    ("text", "language", "is_not_english"),
    [
        (ENGLISH, "en", False),
        (GERMAN, "de", True),
        ("Привет, мир", None, True),  # It could be Russian or Bulgarian.
        ("Hola", None, False),
        ("hagaki (postcard)", None, False),
    ],
)
def test_a_language_is_named_or_ruled_out_only_if_that_is_clear(text, language, is_not_english):
    assert languages.identify(text) == language
    assert languages.rules_out(text, "en-GB") == is_not_english
    assert not languages.rules_out(text, "tlh")  # py3langid has no Klingon.


def test_a_sentence_in_another_language_gets_a_warning():
    french = "Le train ne part pas ce soir à cause de la neige."
    assert f'"{french}" does not seem to be in a language' in warnings(french, GERMAN)
    assert not warnings(french, GERMAN, ("en de", "fr de"))
