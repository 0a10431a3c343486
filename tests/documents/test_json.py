import json

import pytest
from documents.rewritten import lines, rewritten, with_warnings

from tf_transformer import UserError


@pytest.mark.parametrize(
    "expected",
    [
        '{ "a" :{"b\\"":["A DOG", 1.50, null, {"c":"2\\n\\"THREE\\""}]},\n\t"a":"HI {n}","d":""}',
        '{"$schema": "a b", "a": "#ffa", "b": "https://a.org/b", "c": "logo.png", "d": "\\/b"}',
        '{"a": {"message": "YES", "description": "no", "placeholders": {"b": {"example": "no"}}}}',
        '{"a": {"message": "YES", "description": "DO IT"}, "b": "DO IT"}',
        '{"a": {"message": "YES", "title": "DO IT"}, "b": {"message": "YES", "title": "DO IT"}}',
        '{"a": {"message": "YES", "context": "a b"}, "b": {"message": "YES", "author": "an ant"}}',
        '{"z": "DO IT", "a": {"message": "YES", "id": "an ant"}, "b": {"message": "YES"}}',
        '{"align": "left", "left": "LEFT", "day_other": "DAYS", "time.minutes": "MINUTE"}',
        '{"a": "DO IT", "@a": {"description": "no"}}',
        '[{"id": "no", "message": "YES"}]',
    ],
)
def test_only_messages_are_translated(expected):
    """Capitals show what is translated."""
    assert rewritten(expected.lower(), ".json") == expected


def test_flutters_locale_is_set():
    assert rewritten('{"@@locale": "en"}', ".arb", target="pt-br") == '{"@@locale": "pt_BR"}'


def test_a_file_that_escapes_its_letters_goes_on_doing_so():
    assert rewritten('["Caf\\u00e9"]', ".json") == '["CAF\\u00c9"]'
    assert rewritten('["Cafe"]', ".json", "Café") == '["Café"]'


def test_a_plural_message_is_not_divided_at_its_line_breaks():
    source = json.dumps(["{n, plural,\n  one {A dog.}\n  other {# dogs.}}"])
    assert lines(source, ".json") == ["{n, plural, one {A dog.} other {# dogs.}}"]


def test_an_answer_is_only_text():
    assert json.loads(rewritten('["Hi"]', ".json", '", "\\')) == ['", "\\']


def test_a_warning_names_the_key():
    source = '{"menu": [{"hi": "Hi {name}"}]}'
    warning = "key menu.0.hi: the translation lost {name}, so this text is left untranslated."
    assert with_warnings(source, ".json", "Hallo Name") == (source, [warning])


@pytest.mark.parametrize(
    "source", ["", '{"a": "b', '{"a": "b",}', '["a"]\n["b"]', "[" * 100_000], ids=len
)
def test_a_damaged_file_is_refused(source):
    with pytest.raises(UserError, match=r"file, line \d: .*JSON"):
        lines(source, ".json")
