"""A vocabulary without byte fallback: what it lacks is put back or reported, never just lost."""

import functools
import io
import logging

import pytest
import sentencepiece
from translator.fake_engine import FakeEngine

from tf_transformer import Translator, Vocabulary


@functools.cache
def vocabulary(unknown_surface):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["Mr Pena met Ms Capek in a cafe, and zdemir too."]),
        model_writer=proto,
        model_type="char",
        unk_surface=unknown_surface,
        minloglevel=2,
    )
    return Vocabulary(proto.getvalue())


@pytest.fixture(params=["⁇", " ⁇ "], ids=["imported", "SentencePiece's default"])
def translate(request, caplog, monkeypatch):
    """Gives the translation of a line by a model that writes `output`, and the warnings."""
    monkeypatch.setattr(logging.getLogger("tf_transformer"), "propagate", True)

    def translate(line, output, **options):
        engine = FakeEngine(lambda _: output.replace("⁇", request.param))
        engine.vocabulary = vocabulary(request.param)
        return *Translator.from_engine(engine).translate([line], **options), caplog.messages

    return translate


def test_copied_characters_come_back_each_in_its_own_word(translate):
    found = translate("Mr Peña met Ms Čapek", "Frau ⁇apek traf Herrn Pe⁇a")
    assert found == ("Frau Čapek traf Herrn Peña", [])


def test_characters_that_are_not_copied_are_named(translate):
    text, [warning] = translate("Mr Peña met 東京 in a café", "Herr Pe⁇a traf sich", protect=False)
    assert text == "Herr Peña traf sich"
    assert warning.startswith("line 1: the model's vocabulary lacks 東京 é,")


def test_a_character_that_the_model_cannot_write_is_reported(translate):
    text, [warning] = translate("a cafe", "die ⁇nderung ⁇ hier")
    assert text == "die nderung hier"
    assert "missing a character that the model cannot write" in warning


def test_with_byte_fallback_the_mark_is_a_character_like_any_other():
    assert Translator.from_engine(FakeEngine()).translate(["what⁇ ñ"]) == ["WHAT⁇ Ñ"]
