"""A second run: the output exists already, or the first run was stopped."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import polib
import pytest
from documents.rewritten import capitals
from lxml import etree
from translator.fake_engine import FakeEngine

from tf_transformer import Translator, UserError, engines
from tf_transformer.cli import main

HEADER = 'msgid ""\nmsgstr "Language: {}\\n"\n"Content-Type: text/plain; charset=UTF-8\\n"\n'


def po(*entries, language="de"):
    return "\n".join([HEADER.format(language), *entries])


def entry(msgid, msgstr="", comments=""):
    return f'{comments}msgid "{msgid}"\nmsgstr "{msgstr}"\n'


def xliff(*units, language="de"):
    head = f'<xliff version="1.2"><file source-language="en" target-language="{language}"><body>'
    return "\n".join([head, *units, "</body></file></xliff>"])


def unit(name, source, rest=""):
    return f'<trans-unit id="{name}"><source>{source}</source>{rest}</trans-unit>'


def draft(text):
    return (
        f'<target state="needs-review-translation" state-qualifier="mt-suggestion">{text}</target>'
    )


def bundle(suffix, texts):
    if suffix == ".json":
        nested = {f"k{n}": {"message": text, "description": "A"} for n, text in enumerate(texts)}
        return json.dumps(nested | {"list": texts[::-4], "more": {"a": {"b": texts[-1]}}}, indent=2)
    if suffix == ".po":
        return po(*map(entry, texts))
    return xliff(
        *(unit(n, text, f'<target state="new">Old {n}</target>') for n, text in enumerate(texts))
    )


@pytest.fixture(autouse=True)
def engine(monkeypatch, tmp_path):
    engine = FakeEngine(capitals)
    monkeypatch.setattr(engines, "load", lambda *_, **__: engine)
    monkeypatch.chdir(tmp_path)
    return engine


def translate(suffix, *flags):
    files = f"--input=en{suffix}", f"--output=de{suffix}"
    return main(["translate", "--model=m", "--document", *files, *flags])


def updated(suffix, source, earlier, *flags):
    """The output, which a further run must leave as it is."""
    Path(f"en{suffix}").write_text(source)
    (output := Path(f"de{suffix}")).write_text(earlier)
    assert translate(suffix, *flags) == 0
    text = output.read_text()
    assert translate(suffix) == 0
    assert output.read_text() == text
    return text


def backups():
    return [path.read_text() for path in sorted(Path().glob("*~"))]


def test_po_keeps_every_line_and_gains_the_new_entries(engine, capsys):
    kept = entry("Open", "Auf\\x20zu", "# Asked Anna.\n#: old.c:1\n")
    fuzzy = entry("Shut", "Zu", '#, fuzzy\n#| msgid "Shot"\n')
    in_context = entry("Open", "", 'msgctxt "file"\n')
    own = entry("Only here", "Nur hier"), '# Gone.\n#~ msgid "Gone"\n#~ msgstr "Weg"\n'
    source = po(*map(entry, ["First", "Open", "New", "Shut", "Empty"]), in_context, language="")
    earlier = "# By Anna.\n" + po(kept, fuzzy, entry("Empty", "", "# Hard!\n"), *own)
    first, new = (entry(text, text.upper(), "#, fuzzy\n") for text in ("First", "New"))
    empty = entry("Empty", "EMPTY", "# Hard!\n#, fuzzy\n")
    last = entry("Open", "OPEN", '#, fuzzy\nmsgctxt "file"\n')
    expected = "# By Anna.\n" + po(first, kept, new, fuzzy, empty, last, *own)
    assert updated(".po", source, earlier, "--strict") == expected
    assert "en.po: 4 translated, 3 kept." in capsys.readouterr().err
    assert sorted(engine.seen) == ["Empty", "First", "New", "Open"]
    assert not backups()


def test_po_plurals_obsolete_entries_and_the_inputs_own_translations():
    plural = 'msgid "{}"\nmsgid_plural "{}"\nmsgstr[0] "{}"\nmsgstr[1] "{}"\n'.format
    source = [plural("Cat", "Cats", "", ""), plural("Dog", "Some dogs", "", ""), entry("Back")]
    earlier = po(
        plural("Cat", "Cats", "Katze", ""),
        plural("Dog", "Dogs", "Hund", "Hunde"),
        entry("Done"),
        '#~ msgid "Back"\n#~ msgstr ""\n#~ "Zurück"\n',
    )
    text = updated(".po", "\n".join([*source, entry("Done", "Fertig")]), earlier)
    assert [
        (one.msgstr or [*one.msgstr_plural.values()], one.fuzzy) for one in polib.pofile(text)
    ] == [
        (["Katze", "CATS"], True),
        (["DOG", "SOME DOGS"], True),
        ("Fertig", False),
        ("Zurück", False),
    ]
    assert "#~" not in text
    assert backups() == [earlier]
    if shutil.which("msgfmt"):
        subprocess.run(["msgfmt", "--check-format", "--use-fuzzy", "de.po"], check=True)


def test_xliff_keeps_its_units_and_translates_a_changed_source_again(capsys):
    kept = unit("a", "Tom&apos;s\n  dog", '<target state="final">Toms Hund</target><note>Ok</note>')
    typed = unit("t", "Typed", '<target state="new">Getippt</target>')
    own = "<!-- Ours. -->" + unit("z", "Only here", "<target>Nur hier</target>")
    earlier = xliff(kept, unit("b", "Shut", "<target>Zu</target><note>Hm</note>"), typed, own)
    source = xliff(unit("a", "Tom's dog"), unit("n", "New"), unit("b", "Open"), unit("t", "Typed"))
    changed = unit("b", "Open", f"{draft('OPEN')}<note>Hm</note>")
    expected = xliff(kept, unit("n", "New", draft("NEW")), changed, typed, own)
    assert updated(".xlf", source, earlier, "--strict") == expected
    assert "2 translated, 3 kept, 1 replaced (unit b)" in capsys.readouterr().err
    assert backups() == [earlier]


def test_xliff_translations_follow_units_that_are_renumbered_or_regrouped():
    one, two = "<target>Eins</target>", "<target>Zwei</target>"
    file = lambda *units: xliff(*units[:2], f'<group id="g">{units[2]}</group>')  # noqa: E731
    source = file(unit(1, "New"), unit(2, "One"), unit(3, "Two"))
    text = updated(".xlf", source, xliff(unit(1, "One", one), unit(2, "Two", two)))
    assert text == file(unit(1, "New", draft("NEW")), unit(2, "One", one), unit(3, "Two", two))
    assert not backups()


def test_a_moved_source_with_several_translations_is_warned_of(capsys):
    earlier = xliff(*(unit(n, "Open", f"<target>{text}</target>") for n, text in enumerate("AB")))
    text = updated(".xlf", xliff(unit(5, "Open"), unit(6, "Open")), earlier)
    assert [one.text for one in etree.fromstring(text).iter("target")] == ["A", "B"]
    assert "unit 5: it has moved" in capsys.readouterr().err


@pytest.mark.parametrize("flags", ["#, fuzzy\n", "#, fuzzy, c-format\n", "#, c-format, fuzzy\n"])
def test_a_translation_in_the_input_replaces_a_draft_in_po(capsys, flags):
    source = po(entry("Open", "Öffnen"), entry("Shut", "Zu"))
    earlier = po(entry("Open", "OPEN", flags), entry("Shut", "Schließen"))
    comments = "#, c-format\n" * ("c-format" in flags)
    expected = po(entry("Open", "Öffnen", comments), entry("Shut", "Schließen"))
    assert updated(".po", source, earlier) == expected and backups() == [earlier]
    assert "'Shut': the input has another translation" in capsys.readouterr().err


def test_a_translation_in_the_input_replaces_a_draft_in_xliff(capsys):
    done = '<target state="final">{}</target>'.format
    source = xliff(unit(1, "Open", done("Öffnen")), unit(2, "Shut", done("Zu")))
    earlier = xliff(unit(1, "Open", draft("OPEN")), unit(2, "Shut", done("Schließen")))
    expected = xliff(unit(1, "Open", done("Öffnen")), unit(2, "Shut", done("Schließen")))
    assert updated(".xlf", source, earlier) == expected and backups() == [earlier]
    assert "unit 2: the input has another translation" in capsys.readouterr().err
    file = '<xliff version="2.0" srcLang="en"><file id="f"><unit id="u">{}</unit></file></xliff>'
    segment = "<segment {}><source>One.</source><target>{}</target></segment>".format
    earlier = file.format(segment('state="translated" subState="mt:needs-review"', "ONE."))
    assert "Eins." in updated(".xlf", file.format(segment('state="final"', "Eins.")), earlier)


def test_xliff_2_keeps_the_segments_that_have_not_changed():
    file = '<xliff version="2.0" srcLang="en"><file id="f"><unit id="u">{}</unit></file></xliff>'
    same = '<segment state="final"><source>One.</source><target>Eins.</target></segment>'
    earlier = f"<notes><note>Hm</note></notes>{same}" + same.replace("One", "Two")
    source = "<segment><source>One.</source></segment><segment><source>Six.</source></segment>"
    root = etree.fromstring(updated(".xlf", file.format(source), file.format(earlier)))
    assert list(root.itertext()) == ["Hm", "One.", "Eins.", "Six.", "SIX."]
    assert [one.get("state") for one in root.iter("segment")] == ["final", "translated"]


def test_json_keeps_its_values_keys_and_layout(capsys):
    source = {"a": "Open", "b": {"n_one": "A day", "new": {"c": "New"}}, "dir": "ltr", "e": "Empty"}
    earlier = {"b": {"n_one": "Ein Tag", "n_few": "Tage"}, "a": "Auf", "dir": "rtl", "e": ""}
    same = {"name": "Blue Garden", "left": "It was left."}
    text = updated(
        ".json", json.dumps(source | same, indent=2), json.dumps(earlier | same, indent=4)
    )
    inner = {"n_one": "Ein Tag", "new": {"c": "NEW"}, "n_few": "Tage"}
    expected = earlier | same | {"b": inner, "e": "EMPTY", "left": "IT WAS LEFT."}
    assert text == json.dumps(expected, indent=4)
    assert "3 translated, 4 kept, 1 kept though the same as the source (key name)" in (
        capsys.readouterr().err
    )
    assert backups() == [json.dumps(earlier | same, indent=4)]


def test_json_lists_are_matched_by_id_or_else_by_place_with_a_warning(capsys):
    source = '[{"id": "a", "message": "One"}, {"id": "b", "message": "Two"}]'
    text = updated(".json", source, '[{"id": "b", "message": "Zwei"}]', "--strict")
    assert [one["message"] for one in json.loads(text)] == ["ONE", "Zwei"]
    text = updated(
        ".json", '[{"id": 3, "t": "New"}, {"id": 1, "t": "Up"}]', '[{"id": 1, "t": "Auf"}]'
    )
    assert json.loads(text) == [{"id": 3, "t": "NEW"}, {"id": 1, "t": "Auf"}]
    assert updated(".json", '[{"id": "Top", "a": "Up"}]', "") == '[{"id": "Top", "a": "UP"}]'
    text = updated(".json", '{"a": ["One", "Two"]}', '{"a": ["Eins"]}')
    assert text == '{"a": ["Eins", "TWO"]}'
    assert "key a: the lists differ in length" in capsys.readouterr().err


@pytest.mark.parametrize("earlier", ["", "\n", "{}", '{"a": "Open"}', '{"a": null}'])
def test_an_empty_output_or_a_copy_has_nothing_to_keep(earlier):
    assert updated(".json", '{"a": "Open"}', earlier) == '{"a": "OPEN"}'
    assert not backups()


@pytest.mark.parametrize(
    ("suffix", "earlier"),
    [
        ("json", '{"a": "Auf"}'),  # A message that has become a group of them.
        ("json", '{"z": "Le chien court dans la rue, et le chat dort."}'),
        ("md", "Von Anna."),
    ],
)
def test_what_cannot_be_kept_in_place_is_saved_beside_it(capsys, suffix, earlier):
    Path(f"de.{suffix}.~1~").write_text("Older")
    source = '{"a": {"b": "Open"}}' if suffix == "json" else "Open"
    assert "OPEN" in updated(f".{suffix}", source, earlier)
    assert backups()[:2] == ["Older", earlier]
    error = capsys.readouterr().err
    assert f"saved as de.{suffix}.~2~" in error
    assert ("seem to be in fr" in error) == ("chien" in earlier)


def test_an_output_that_is_saved_during_the_work_is_not_lost(engine):
    engine.function = lambda line: (Path("de.po").write_text(po(entry("Hi", "Hallo"))), "HI")[1]
    updated(".po", po(entry("Hi")), po())
    assert backups() == [po(entry("Hi", "Hallo"))]


def test_the_output_keeps_its_encoding_and_line_ends():
    Path("en.po").write_text(po(entry("Door"), entry("Café")))
    earlier = po(entry("Door", "Tür")).replace("UTF-8", "ISO-8859-1").replace("\n", "\r\n")
    Path("de.po").write_bytes(earlier.encode("latin-1"))
    assert translate(".po", "--noprotect") == 0
    new = '\r\n#, fuzzy\r\nmsgid "Café"\r\nmsgstr "CAFÉ"\r\n'
    assert Path("de.po").read_bytes() == (earlier + new).encode("latin-1")


@pytest.mark.parametrize(
    ("suffix", "earlier", "message"),
    [
        (".po", po(entry("Hi", "Salut"), language="fr"), "de.po names fr"),
        (".po", po("<<<<<<< HEAD\n"), "de.po: .*line 5"),
        (".xlf", xliff(language="fr"), "de.xlf names fr"),
        (".xlf", xliff()[:-3], "de.xlf, line 2"),
        (".xlf", '<xliff version="2.0" srcLang="en"/>', "another version"),
        (".json", '{"@@locale": "fr"}', "de.json names fr"),
        (".json", '{"a": "Auf",}', "de.json, line 1"),
        (".json", '{"a": "Tür"}', "de.json, line 1: this is not UTF-8"),
    ],
)
def test_a_damaged_or_foreign_output_is_refused_until_overwritten(engine, suffix, earlier, message):
    Path(f"en{suffix}").write_text(bundle(suffix, ["Hi"]))
    (output := Path(f"de{suffix}")).write_text(earlier, "latin-1")
    with pytest.raises(UserError, match=f"{message}.*--overwrite"):
        Translator.from_engine(engine).translate_document(f"en{suffix}", output)
    assert (output.read_text("latin-1"), engine.seen) == (earlier, [])
    assert translate(suffix, "--overwrite") == 0
    assert "HI" in output.read_text()
    assert not backups()


def stopping(after, stop):
    count = iter(range(10_000))
    return lambda line: stop() if next(count) == after else capitals(line)


@pytest.mark.parametrize("suffix", [".po", ".xlf", ".json"])
@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_second_run_finishes_what_a_signal_stopped(engine, suffix, number, raised):
    texts = [f"Name {'ab' * (n % 7)}{chr(97 + n // 7)}" for n in range(30)]
    Path(f"en{suffix}").write_text(bundle(suffix, texts))
    translator, names = Translator.from_engine(engine), (f"en{suffix}", f"de{suffix}")
    translator.translate_document(names[0], "whole")
    engine.function = stopping(21, lambda: signal.raise_signal(number))
    with pytest.raises(raised):
        translator.translate_document(*names)
    finished = {text for text in texts if text.upper() in Path(names[1]).read_text()}
    assert len(finished) == 16
    engine.batches.clear()
    assert translator.translate_document(*names) == []
    assert sorted(engine.seen) == sorted(set(texts) - finished)
    assert Path(names[1]).read_text() == Path("whole").read_text()
    assert sorted(map(str, Path().iterdir())) == sorted([*names, "whole"])


def test_a_page_that_was_stopped_is_not_written(engine):
    Path("en.md").write_text("\n\n".join(f"Page {n}" for n in range(30)))
    engine.function = stopping(21, lambda: signal.raise_signal(signal.SIGINT))
    assert translate(".md") == 130
    assert list(Path().iterdir()) == [Path("en.md")]


def test_the_bar_moves_during_the_work(engine, monkeypatch):
    from rich.progress import Progress

    Path("en.md").write_text("\n\n".join(f"Page {n}" for n in range(30)))
    steps = []
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(Progress, "advance", lambda _, __, n: steps.append((n, len(engine.seen))))
    Translator.from_engine(engine).translate_document("en.md", "de.md")
    assert steps == [(8, 8), (8, 16), (8, 24), (6, 30)]
