import shutil
import subprocess

import polib
import pytest
from documents.rewritten import capitals, lines, rewritten, with_warnings

from tf_transformer import UserError

TEMPLATE = r"""# A comment.
#, fuzzy
msgid ""
msgstr ""
"Project-Id-Version: app\n"
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#: a.c:1
#, c-format
msgid "One file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""

#, c-format
msgid "%d café"
msgid_plural "%d cafés"
msgstr[0] ""
msgstr[1] ""

msgid ""
"\n"
"Say \"hello\" to the\n"
"whole world.\n"
"  -a\tshow all\n"
msgstr ""
"""
HEADER = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n\n'


def msgstr(msgid, answer=capitals):
    entry = polib.POEntry(msgid=msgid)
    return polib.pofile(rewritten(f"{HEADER}{entry}", ".po", answer))[0].msgstr


@pytest.mark.parametrize(
    ("target", "files", "cafes"),
    [
        ("de", ["ONE FILE", "%d FILES"], ["%d CAFÉ", "%d CAFÉS"]),
        ("ja", ["%d FILES"], ["%d CAFÉS"]),
        ("ru", ["%d FILES"] * 3, ["%d CAFÉ", "%d CAFÉS", "%d CAFÉS"]),  # The first is also for 21.
        (
            "ar",
            ["%d FILES", "ONE FILE", *["%d FILES"] * 4],
            ["%d CAFÉS", "%d CAFÉ", *["%d CAFÉS"] * 4],
        ),
    ],
)
def test_a_template_gets_the_target_languages_plural_forms(target, files, cafes):
    catalogue = polib.pofile(rewritten(TEMPLATE, ".pot", target=target))
    assert [list(entry.msgstr_plural.values()) for entry in catalogue[:2]] == [files, cafes]
    assert catalogue.metadata["Language"] == target
    assert catalogue.metadata["Plural-Forms"].startswith(f"nplurals={len(files)};")
    assert catalogue[2].msgstr == '\nSAY "HELLO" TO THE\nWHOLE WORLD.\n  -a\tSHOW ALL\n'


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="gettext is not installed")
@pytest.mark.parametrize("target", ["de", "fr", "ja", "ru", "ar", "pt-br"])
@pytest.mark.parametrize("source", [TEMPLATE, TEMPLATE.partition("\n\n")[2]], ids=["pot", "bare"])
def test_msgfmt_accepts_the_result(source, target):
    command = ["msgfmt", "--check", "--use-fuzzy", "--output-file=-", "-"]
    text = rewritten(source, ".po", target=target)
    done = subprocess.run(command, input=text.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr


def test_only_what_is_missing_changes():
    entries = """#, fuzzy
msgid "Draft"
msgstr "Entwurf"

msgctxt "door"
msgid   "Open"
msgstr "Of"
  "fen"

#, c-format
#~ msgid "Old"
#~ msgstr ""

# Note
{}#| msgid "Opn"
msgctxt "file"
msgid "Open"
msgstr "{}"

#, {}no-wrap
msgid "Shut"
msgstr "{}"
"""
    expected = HEADER + entries.format("#, fuzzy\n", "OPEN", "fuzzy, ", "SHUT")
    assert rewritten(HEADER + entries.format("", "", "", ""), ".po") == expected
    assert lines(expected, ".po") == []


def test_the_files_own_plural_rule_and_finished_forms_stay():
    header = HEADER.rstrip() + '\n"Plural-Forms: nplurals=3; plural=n==1 ? 2 : n==2;\\n"\n\n'
    entry = 'msgid "a cat"\nmsgid_plural "cats"\nmsgstr[0] "{}"\nmsgstr[1] "zwei"\nmsgstr[2] "{}"\n'
    expected = f"{header}#, fuzzy\n{entry.format('CATS', 'A CAT')}"
    assert rewritten(header + entry.format("", ""), ".po") == expected


def test_wrapped_lines_are_one_sentence_and_other_lines_are_not():
    assert lines(TEMPLATE, ".po")[-2:] == ['Say "hello" to the whole world.', "show all"]
    assert msgstr("name: %s\nsize: %d\n", lambda line: f"[{line}]") == "[name: %s]\n[size: %d]\n"


@pytest.mark.parametrize(
    ("msgid", "answers", "expected"),
    [
        ("Save &As", {"Save As": "Speichern als"}, "Speichern &als"),
        ("E&xit", {"Exit": "Beenden"}, "&Beenden"),
        ("_Open", {"Open": "開く"}, "開く (_O)"),
        ("&Save %s", {"Save %s": "%s ablegen"}, "%s &ablegen"),
        ("Do_wnload ({now}):", {"Download ({now}):": "({now}) laden:"}, "({now}) _laden:"),
        ("R&D & file_name", {"R&D & file_name": "F&E & file_name"}, "F&E & file_name"),
    ],
)
def test_a_shortcut_key_is_hidden_from_the_model(msgid, answers, expected):
    assert msgstr(msgid, answers.__getitem__) == expected


@pytest.mark.parametrize(
    ("msgid", "line", "answer", "expected"),
    [
        ("Get `Tools`_ now", "Get {x1} now", "Hol {x1}", "Hol `Tools`_"),
        (
            "A :py:class:`Dog` in |town|",
            "A {x1} in {x2}",
            "{x2}の{x1}",
            r"|town|\ の\ :py:class:`Dog`",
        ),
        ("See :ref:`it <a>`", "See <g1>it</g1>", "Sieh <g1>es</g1>", "Sieh :ref:`es <a>`"),
        ("See `it <a.org>`__", "See <g1>it</g1>", "<g1>Es</g1> da", "`Es <a.org>`__ da"),
        ("Run ``a b`` [#]_", "Run {x1}", "Starte {x1}", "Starte ``a b`` [#]_"),
        ("Run this::", "Run this:", "Starte das.", "Starte das::"),
        ("Run ``this``::", "Run {x1}:", "Starte {x1}:", "Starte ``this``::"),
        ("Say yes|no|never", "Say yes|no|never", "Sag ja|nein|nie", "Sag ja|nein|nie"),
    ],
)
def test_restructured_text_stays_intact(msgid, line, answer, expected):
    assert msgstr(msgid, {line: answer}.__getitem__) == expected


@pytest.mark.parametrize(
    ("msgid", "expected"),
    [
        (r"The \033[1mred\x1b[0m door", r"THE \033[1mRED\033[0m DOOR"),
        (r"\aThe caf\303\251\n", r"\aTHE CAFÉ\n"),
        (r"A\x20door \\x20 \377", r"A DOOR \\X20 \377"),
    ],
)
def test_gettexts_escapes_are_understood(msgid, expected):
    entry = f'msgid "{msgid}"\nmsgstr "{{}}"\n'
    assert (
        rewritten(HEADER + entry.format(""), ".po") == f"{HEADER}#, fuzzy\n{entry.format(expected)}"
    )


def test_a_finished_form_stays_byte_for_byte():
    entry = 'msgid "a cat"\nmsgid_plural "cats"\nmsgstr[0] "e\\x20"\n  "K"\nmsgstr[1] "{}"\n'
    assert rewritten(HEADER + entry.format(""), ".po").endswith(entry.format("CATS"))


@pytest.mark.parametrize("msgid", ["N j, Y", "yyyy-MM-dd", "translator-credits"])
def test_what_is_not_prose_stays_empty(msgid):
    assert msgstr(msgid) == ""


def test_a_catalogue_of_the_source_language_without_translations_is_a_template():
    english = TEMPLATE.replace("Language: ", "Language: en").replace(
        "INTEGER; plural=EXPRESSION", "2; plural=(n != 1)"
    )
    assert rewritten(english, ".po", target="ru") == rewritten(TEMPLATE, ".po", target="ru")
    with pytest.raises(UserError, match="en as its target"):
        lines(english.replace('msgstr[0] ""', 'msgstr[0] "A file"'), ".po")


@pytest.mark.parametrize(
    "answer", ["%s hat", "%s hat %d %s", "%d hat %s", "%s hat %d %", "%s hat <b>%d", "%s {hat %d"]
)
def test_an_answer_that_would_break_the_program_is_not_used(answer):
    source = f'{HEADER}#, c-format\nmsgid "%s has %d percent"\nmsgstr ""\n'
    text, (warning,) = with_warnings(source, ".po", answer)
    assert text == source
    assert warning.startswith("line 5, msgid '%s has %d percent': the translation")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('msgid "A"\nmsgstr "Ei', "line 2: a string is not closed"),
        ('msgid "A"\n', "cut short"),
        ('msgid "A"\n\nmsgid "B"\nmsgstr ""\n', "line 3"),
        ("Just words.\n", "line 1"),
        (TEMPLATE.replace("Language: ", "Language: fr_FR"), "fr_FR as its target.*is de"),
        (TEMPLATE.replace("INTEGER", "2"), "no valid Plural-Forms"),
    ],
)
def test_a_damaged_catalogue_or_one_for_another_language_is_refused(source, message):
    with pytest.raises(UserError, match=message):
        lines(source, ".po")
