"""Documents through the real `Translator` and command, on an engine that applies a function."""

import json
import re
import shutil
from pathlib import Path

import polib
import pytest
from documents.rewritten import capitals
from hypothesis import given, settings
from hypothesis import strategies as st
from translator.fake_engine import FakeEngine

from tf_transformer import Translator, UserError, engines
from tf_transformer.cli import main

FILES = Path(__file__).with_name("files")
NAMES = ["app.po", "app.xlf", "en.json", "film.srt", "guide.md", "page.html"]


@pytest.fixture
def engine(monkeypatch, tmp_path):
    engine = FakeEngine(capitals)
    monkeypatch.setattr(engines, "load", lambda *_, **__: engine)
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return engine


def translate(*flags):
    return main(["translate", "--model=m", *flags])


def translated(engine, path, data, **options):
    Path(path).write_bytes(data)
    translator = Translator.from_engine(engine)
    translator.translate_document(path, f"{path}.out", overwrite=True, **options)
    return Path(f"{path}.out").read_bytes()


@pytest.mark.parametrize("name", NAMES)
def test_each_format_comes_back_as_the_same_document(engine, capsys, name):
    assert translate("--document", f"--input={name}", "--strict") == 0
    assert capsys.readouterr() == ((FILES / "capitals" / name).read_text(), "")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_the_encoding_and_line_ends_stay(engine, name, encoding, line_end):
    source, expected = (
        (folder / name).read_text().replace("\n", line_end).encode(encoding)
        for folder in (FILES, FILES / "capitals")
    )
    assert translated(engine, name.upper(), source) == expected


@pytest.mark.parametrize("name", NAMES)
def test_mixed_line_ends_give_the_same_text(engine, name):
    source = re.sub(rb"\n(.*\n)", rb"\r\n\1", (FILES / name).read_bytes())
    expected = (FILES / "capitals" / name).read_bytes()
    assert translated(engine, name, source).replace(b"\r", b"") == expected


def test_a_declared_encoding_stays_if_the_translation_fits_it(engine):
    page = '<meta charset="{}"><p>{}'
    source = page.format("ISO-8859-2", "żółw").encode("iso8859-2")
    expected = page.format("ISO-8859-2", "ŻÓŁW").encode("iso8859-2")
    assert translated(engine, "a.html", source) == expected
    engine.function = lambda _: "亀"
    assert (
        translated(engine, "a.html", source, protect=False) == page.format("UTF-8", "亀").encode()
    )


def test_any_other_encoding_becomes_utf_8(engine):
    source = "# кот".encode("cp1251")
    assert translated(engine, "a.md", source, encoding="cp1251", protect=False) == "# КОТ".encode()
    with pytest.raises(UserError, match="a.md, line 2: .*--encoding"):
        translated(engine, "a.md", "é\na".encode() + b"\xff")


def test_warnings_name_the_entry_and_strict_fails_after_writing(engine, capsys):
    Path("en.json").write_text('{"a": "Fine", "b": {"c": "An endless story"}}')
    warnings = Translator.from_engine(engine).translate_document("en.json", "de.json")
    assert [warning.partition(":")[0] for warning in warnings] == ["key b.c"]
    assert translate("--document", "--input=en.json", "--output=new/de.json", "--strict") == 1
    assert f"en.json, {warnings[0]}" in capsys.readouterr().err
    assert json.loads(Path("new/de.json").read_text())["a"] == "FINE"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input=cut.json"], "cut.json, line 1"),
        (["--input=missing.po"], "missing.po cannot be read"),
        (["--input=in.txt"], "ends in one of .po"),
        ([], "give --input=FILE"),
        (["--input=en.json", "--json"], "--json is for lines"),
        (["--input=en.json", "--keep_layout"], "--keep_layout is for lines"),
        (["--input=en.json", "--n_best=2"], "--n_best is for lines"),
        (["--input=en.json", "--targets=out.txt"], "--targets is for lines"),
    ],
)
def test_nothing_is_written_after_a_mistake(engine, capsys, flags, message):
    Path("cut.json").write_text('{"a": "b')
    Path("out.txt").write_text("old")
    Path("in.txt").write_text("new")
    assert translate("--document", "--output=out.txt", *flags) == 1
    assert message in capsys.readouterr().err
    assert Path("out.txt").read_text() == "old"
    assert not engine.seen


def test_the_input_is_not_overwritten(engine, capsys):
    with pytest.raises(UserError, match="same file"):
        Translator.from_engine(engine).translate_document("app.po", Path("app.po"))
    assert translate("--document", "--input=app.po", "--output=app.po") == 1
    assert Path("app.po").read_bytes() == (FILES / "app.po").read_bytes()


@pytest.mark.parametrize("name", ["app.po", "app.xlf", "en.json"])
def test_without_the_flag_a_file_that_would_be_invalid_is_refused(engine, capsys, name):
    assert translate(f"--input={name}", "--output=out") == 1
    assert "Add --document" in capsys.readouterr().err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<!doctype html><HEAD><title>tür", "<!doctype html><HEAD>@<title>TÜR"),
        ("<html lang=en><header>tür", '<html lang="de">@<header>TÜR'),
        ("<head><p>door", "<head><p>DOOR"),
        ("<p>tür", "<p>TÜR"),
    ],
)
def test_a_page_that_needs_an_encoding_declares_it(engine, source, expected):
    expected = expected.replace("@", '<meta charset="utf-8">')
    assert translated(engine, "a.html", source.encode()) == expected.encode()


def test_what_is_not_prose_is_left_alone_and_counted(engine, capsys):
    others = ["MMMM d, yyyy", "dddd, MMMM Do YYYY [at] h:mm A", "h:mm a", "yyyy-MM-dd'T'HH:mm:ss"]
    others += ["d/m/Y", "[Today at] LT", "ltr", "true", "en-US", "text/html", "Ctrl+Shift+Delete"]
    others += ["MB/s", "e.g", "Yes.No", "fooBar", "^[a-z]+$", "me@a.org", "#ffa", "/a/b", "$HOME"]
    prose = ["Loading...please wait", "No.", "Ok", "[Add]", "Yes/No", "(optional)", "Don't", "3rd"]
    prose += ["E-mail", "File(s):", "✓Done", "<b>Bold</b>", "{n} days", "Hmm", "Été", "Summary"]
    Path("en.json").write_text(json.dumps([others, prose]))
    assert translate("--document", "--input=en.json", "--noprotect") == 0
    out, error = capsys.readouterr()
    assert json.loads(out) == [others, list(map(capitals, prose))]
    assert "16 translated, 20 left alone as not prose (key 0.0; key 0.1; key 0.2; ...)" in error


def test_without_the_flag_lines_stay_lines_with_a_warning(engine, capsys):
    assert translate("--input=film.srt") == 0
    out, err = capsys.readouterr()
    assert "I would like to go to the" in engine.seen
    assert out.count("\n") == Path("film.srt").read_text().count("\n")
    assert re.search("film.srt seems to be SubRip.*--document", err)


WORDS = ["the dog", "Runs.", "café", "犬", "3.5", "%s", "{name}", "it's", '"so"', "-", "😀", "\xa0"]
MARKUP = {
    ".json": ["<b>a</b>", "\n", "\t", "  ", "\\", "&"],
    ".po": ["<b>a</b>", "\n", "\t", "  ", "\\", "&Open"],
    ".xlf": ['<g id="1">a b</g>', '<x id="2"/>', "&lt;", "\n", "\n  "],
    ".html": ["<b>a b</b>", "<p>", "</i>", "<br>", "\n", "&amp;", "<img alt='a'>", "<kbd>a</kbd>"],
    ".md": ["*a b*", "[a](b 'c')", "[r]", "`a`", "\n", "\n\n", "\n> ", "\n- ", " \n", "\\*", "<b>"],
    ".srt": ["<i>a b</i>", "<i>", "\n-", "\na", "\n\n2\n00:00:02,000 --> 00:00:03,000\n"],
    ".vtt": ["<v A>", "<i>a b</i>", "&amp;", "\na", "\n\n00:02.000 --> 00:03.000\na"],
}


def before_and_after(suffix, text):
    """A document around `text`, and the same with what has to be filled in."""
    if suffix == ".po":
        header = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n\n'
        filled = polib.POEntry(msgid=text, msgstr=text, flags=["fuzzy"])
        return f"{header}{polib.POEntry(msgid=text)}", f"{header}{filled}"
    if suffix == ".xlf":
        file = "<xliff><file target-language='de'><trans-unit>\0</trans-unit></file></xliff>"
        source = f"<source>{text}</source>"
        state = 'state="needs-review-translation" state-qualifier="mt-suggestion"'
        target = f"<target {state}>{text}</target>"
        return file.replace("\0", source), file.replace("\0", source + target)
    same = {
        ".json": json.dumps({"a": [text]}, indent=3),
        ".md": f"{text}\n\n[r]: /a\n",
        ".srt": f"1\n00:00:01,000 --> 00:00:02,000\n{text}\n",
        ".vtt": f"WEBVTT\n\n00:01.000 --> 00:02.000\n{text}\n",
    }.get(suffix, text)
    return same, same


@pytest.mark.parametrize("suffix", MARKUP)
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_an_engine_that_copies_changes_only_what_must_be_filled_in(tmp_path_factory, suffix, data):
    parts = data.draw(st.lists(st.sampled_from(WORDS + MARKUP[suffix]), max_size=12))
    source, expected = before_and_after(suffix, " ".join(["So", *parts]))
    path = tmp_path_factory.getbasetemp() / f"copied{suffix}"
    found = translated(FakeEngine(str), path, source.encode()).decode()
    if suffix == ".po":  # A new msgstr is not wrapped as polib would wrap it.
        assert str(polib.pofile(found)) == str(polib.pofile(expected))
    else:
        assert found == expected
