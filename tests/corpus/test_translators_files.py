"""What translators and public collections really have, and the ways it has been misread.

The files in `files/` are model-written, each after a kind of fault that a real one showed.
"""

import json
import sys
import zipfile
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from tf_transformer import Corpus, UserError, cli
from tf_transformer.corpus import CleaningConfig, prepare
from tf_transformer.text import languages

FILES = Path(__file__).with_name("files")
PAIRS = [
    ("The kettle is on.", "Der Wasserkocher ist an."),
    ("We leave at noon.", "Wir fahren mittags los."),
    ("Her bike is green.", "Ihr Fahrrad ist grün."),
    ("Close the window, please.", "Mach bitte das Fenster zu."),
]
SWAPPED = [(target, source) for source, target in PAIRS]
EN_DE = {"source_lang": "en", "target_lang": "de"}


def pairs(data, *languages, **reading):
    return list(Corpus.load(data, *languages, **reading))


def dropped(data, **reading):
    report = prepare(Corpus.load(data, **reading)).report
    return {reason: count for reason, count in report.dropped.items() if count}


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "direction", "first", "count"),
    [
        ("rare-language-header.csv", ("en", "jv"), ("The water is cold.", "Banyune adhem."), 3),
        ("rare-language-header.csv", ("ace", "ind"), ("Ie nyan leupie.", "Air itu dingin."), 3),
        ("one-known-language.csv", ("en", "su"), ("water", "cai"), 4),
        ("language-code-columns.tsv", ("en", "de"), PAIRS[0], 4),
        ("line-break.tmx", (), ("Open the door.", "Öffne die Tür."), 1),
        ("editor-tags.tmx", (), ("Press Start now.", "Drücke jetzt Start."), 1),
        ("control-reference.tmx", (), PAIRS[0], 3),
        ("glossary.txt", (), ("kettle", "Wasserkocher"), 3),
    ],
)
def test_files_that_were_misread(name, direction, first, count):
    kept = list(prepare(Corpus.load(FILES / name, *direction)).train)
    assert (kept[0], len(kept)) == (first, count)


@pytest.mark.parametrize(
    "name",
    ["messages.po", "messages.xlf", "messages-2.xlf", "wmt-test.xml", "language-code-columns.tsv"],
)
def test_the_direction_is_the_one_asked_for_or_an_error(name):
    assert pairs(FILES / name, "English", "deu_Latn") == pairs(FILES / name, None, "de") == PAIRS
    assert pairs(FILES / name, "de", "en") == SWAPPED
    for direction in ("en", "fr"), ("fr", "de"), (None, "fr"):
        with pytest.raises(UserError, match="has .*de.*not clear which two"):
            pairs(FILES / name, *direction)


@pytest.mark.parametrize(
    ("name", "tag"),
    [("Javanese", "jv"), ("jav_Latn", "jv-latn"), ("Ngaju", "nij"), ("ger", "de"), ("英文", "en")]
    + [("cmn_Hans", "zh-hans"), ("PT_br", "pt-br"), ("Klingon", "tlh"), ("my own", "my own")],
)
def test_any_name_of_a_language(name, tag):
    assert languages.tag(name) == tag


def test_what_is_no_language_or_another():
    assert not any(map(languages.known, ["src", "tgt", "url", "key", "roa", "Germany is big", ""]))
    assert languages.closeness("zh-CN", "zho_Hans") == languages.closeness("eng_Latn", "en-US") == 1
    assert languages.closeness("zh-TW", "zh-Hans") == languages.closeness("pt-BR", "pt-PT") == 0


@pytest.mark.parametrize(
    "header",
    [("english", "notes"), ("fr", "translation"), ("other", "en"), ("en", "fr"), ("pt", "it")],
)
def test_a_column_of_another_or_of_no_language_is_not_taken(read, header):
    with pytest.raises(UserError, match="not clear which two are en and de"):
        read("a.tsv", tsv([header, *PAIRS]), **EN_DE)


@pytest.mark.parametrize(
    "header", [["id", "de"], ["No", "German"], ["key", "de"], ["sn", "de"], None]
)
def test_numbers_and_keys_are_not_a_side(read, header):
    with pytest.raises(UserError, match="one column of text"):
        pairs(FILES / "row-numbers-named-id.csv")
    content = tsv([header] * bool(header) + [[f"{n}", de] for n, (_, de) in enumerate(PAIRS)])
    with pytest.raises(UserError, match="one column of text"):
        read("a.tsv", content)
    assert read("a.tsv", content, source_column="1", target_column="2")[-1] == ("3", PAIRS[3][1])


def test_a_languages_code_is_no_side_but_a_word_like_one_is(read):
    with pytest.raises(UserError, match="one column of text"):
        read("a.tsv", tsv((f"{n}", "deu", de) for n, (_, de) in enumerate(PAIRS)))
    assert read("a.tsv", "cat\tKatze\tpet\n") == [("cat", "Katze")]
    assert read("a.tsv", "sentence1\tsentence2\tnote\nA.\tB.\tC.\n") == [("A.", "B.")]


def test_id_is_indonesian_over_sentences_or_if_asked_for(read):
    assert read("a.csv", "id,en\nSaya suka kopi.,I like coffee.\n")[0][0] == "Saya suka kopi."
    assert read("a.csv", "n,id,en\n1,air,water\n", target_lang="id") == [("water", "air")]
    with pytest.raises(UserError, match="one column of text"):
        read("a.csv", "id,de\nmenu_open,Öffnen\nmenu_close,Schließen\n")


@pytest.mark.parametrize("reading", [{}, EN_DE, {"source_column": "3", "target_column": "4"}])
def test_a_row_of_a_crawl_is_no_header(write, reading):
    corpus = Corpus.load(FILES / "crawl-rows.tsv", **reading)
    assert (len(corpus), dropped(FILES / "crawl-rows.tsv", **reading)) == (5, {"empty": 1})
    rows = [("Home", "Start"), ("English", "Deutsch"), *PAIRS]
    crawl = tsv((f"http://a.org/{n}", f"http://b.org/{n}", *row) for n, row in enumerate(rows))
    assert pairs(write("a.tsv", crawl), **reading) == rows


def test_a_glossary_may_have_notes(read):
    assert pairs(FILES / "glossary.txt")[1] == ("bike", "Rad")
    assert read("a.csv", "kettle,Kessel\nbike,Rad,short form\ndoor,Tür\n")[1] == ("bike", "Rad")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ((), lambda a, b, one, other: (a, b, one, other)),
        ((), lambda a, b, one, other: (a, one, b, other)),
        (("tgt_lang", "src_lang", "src", "tgt"), lambda a, b, one, other: (b, a, one, other)),
        (("lp", "source", "target"), lambda a, b, one, other: (f"{a}-{b}", one, other)),
    ],
)
def test_each_row_has_its_own_direction(write, header, row):
    rows = [("eng", "deu", *PAIRS[0]), ("deu", "eng", *SWAPPED[1]), ("eng", "fra", "Yes.", "Oui.")]
    write("a.tsv", tsv([header, *(row(*one) for one in rows)]))
    assert pairs("a.tsv", **EN_DE) == PAIRS[:2]
    assert dropped("a.tsv", **EN_DE) == {"untranslated": 1}


def test_prepare_shows_how_it_read(capsys):
    flags = [f"--data={FILES}/rare-language-header.csv", "--source_lang=en", "--target_lang=jv"]
    assert cli.main(["prepare", *flags]) == 0
    assert capsys.readouterr().out.splitlines()[:3] == [
        f"{FILES}/rare-language-header.csv is read as en to jv:",
        '  source, column 4 "english": "The water is cold."',
        '  target, column 5 "javanese": "Banyune adhem."',
    ]
    assert cli.main(["prepare", *flags, "--json"]) == 0
    (reading,) = json.loads(capsys.readouterr().out)["readings"]
    assert (reading["languages"], reading["first_pair"][1]) == (["en", "jv"], "Banyune adhem.")


def test_text_that_was_prepared_or_damaged_before_is_kept_with_a_word(caplog):
    assert prepare(Corpus.from_pairs([*PAIRS, ("Is it ?", "Est-ce ?")])) and not caplog.text
    assert prepare(Corpus.load(FILES / "tokenised.tsv")).report.kept == 4
    assert "looks tokenised and escaped, and a model will write so too" in caplog.text
    corpus = Corpus.load(FILES / "replacement-character.tsv")
    report = prepare(corpus).report
    assert (report.kept, report.replacement_characters) == (3, 2)
    assert "2 of the kept pairs hold the replacement character" in caplog.text
    assert prepare(corpus, CleaningConfig(drop_replacement_character=True)).report.kept == 1


def test_xliff_1(write):
    units = [
        '<source>Press <g id="1">Start</g><x ctype="lb"/>now.</source><target>Los.</target>',
        "<source>One</source><alt-trans><target>Eins</target></alt-trans>",
        '<source>Two</source><target state="new">Two</target>',
        '<source>Three</source><target state="needs-review-translation">Drei</target>',
        '<source>Four</source><target state-qualifier="fuzzy-match">Fünf</target>',
        '<source>Six</source><target state="final" state-qualifier="fuzzy-match">Sechs</target>',
        '<source>A. B.</source><seg-source><mrk mtype="seg" mid="1">A.</mrk> <mrk mtype="seg" '
        'mid="2">B.</mrk></seg-source><target><mrk mtype="seg" mid="1">X.</mrk></target>',
    ]
    body = "".join(f"<trans-unit>{unit}</trans-unit>" for unit in units)
    french = "<trans-unit><source>Yes</source><target>Oui</target></trans-unit>"
    write(
        "a.sdlxliff",
        f'<xliff><file source-language="en-US" target-language="de-DE"><group>{body}</group></file>'
        f'<file source-language="en-US" target-language="fr">{french}</file></xliff>',
    )
    corpus = Corpus.load("a.sdlxliff", **EN_DE)
    assert len(corpus) == 3
    assert list(corpus) == [("Press Start now.", "Los."), ("Six", "Sechs"), ("A.", "X.")]
    assert dropped("a.sdlxliff", **EN_DE) == {"untranslated": 4, "fuzzy": 2}
    assert prepare(corpus, CleaningConfig(drop_empty=False)).report.kept == 3
    assert pairs("a.sdlxliff", "fr", "en") == [("Oui", "Yes")]


def test_xliff_2(write):
    write(
        "a.xlf",
        '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en"><file><unit>'
        '<originalData><data id="d">&lt;br/&gt;</data></originalData><segment><source>O<pc>pe</pc>n'
        '<ph dataRef="d"/>it.</source><target>Mach<ph subType="xlf:lb"/>auf.</target></segment>'
        '<ignorable><source> </source></ignorable><segment state="initial"><source>No</source>'
        "<target>No</target></segment></unit></file></xliff>",
    )
    assert pairs("a.xlf") == pairs("a.xlf", **EN_DE) == [("Open it.", "Mach auf.")]
    assert pairs("a.xlf", "de", "en") == [("Mach auf.", "Open it.")]
    assert dropped("a.xlf") == {"untranslated": 1}


def test_po(write):
    catalogue = r"""# A comment.
msgid ""
msgstr ""
"Content-Type: text/plain; charset=KOI8-R\n"
"Language: ru_RU\n"
"Plural-Forms: nplurals=3; plural=(n==1 ? 0 : n<5 ? 1 : 2);\n"

msgctxt "menu"
msgid "Say \"yes\"\n"
"now"
msgstr "Да"

msgid "file"
msgid_plural "files"
msgstr[0] "файл"
msgstr[1] "файла"
msgstr[2] "файлов"

#, fuzzy
msgid "Open"
msgstr "Закрыть"

msgid "Save"
msgstr ""

#~ msgid "Old"
#~ msgstr "Старый"
"""
    write("ru.txt", catalogue.encode("koi8-r"))
    assert pairs("ru.txt") == [('Say "yes" now', "Да"), ("file", "файл"), ("files", "файлов")]
    assert dropped("ru.txt", source_lang="ru") == {"untranslated": 1, "fuzzy": 1}
    with pytest.raises(UserError, match=r"b.po: Syntax error .*line 2"):
        pairs(write("b.po", 'msgid "a"\nmsgstring "b"\n'))


def workbook(name, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return name


def test_a_workbook(write):
    rows = [("Sentences",), (), ("Nr", "German", "English"), (1, 1984, 2.5)]
    rows += [(n, *pair) for n, pair in enumerate(SWAPPED)]
    workbook("a.xlsx", Cover=[("By", "Someone")], Text=rows)
    assert pairs("a.xlsx") == [("2.5", "1984"), *PAIRS]
    workbook("b.xlsx", First=PAIRS, Second=SWAPPED)
    assert pairs("b.xlsx", sheet="Second") == SWAPPED
    with pytest.raises(UserError, match='"First", "Second". Choose with --sheet'):
        pairs("b.xlsx")


@pytest.mark.parametrize(
    "record",
    [
        lambda en, de: {"id": "7", "translation": {"de": de, "en": en}},
        lambda en, de: {"id": 7, "sentence_deu_Latn": de, "sentence_eng_Latn": en, "score": 0.5},
        lambda en, de: {"src_lang": "de", "tgt_lang": "en", "src": de, "tgt": en},
    ],
)
def test_parquet(write, record):
    parquet.write_table(pyarrow.Table.from_pylist([record(*pair) for pair in PAIRS]), "a.parquet")
    assert pairs("a.parquet", **EN_DE) == PAIRS


@pytest.mark.parametrize(
    ("extra", "module"), [("xlsx", "python_calamine"), ("parquet", "pyarrow.parquet")]
)
def test_a_damaged_file_and_a_missing_extra_are_named(read, monkeypatch, extra, module):
    with pytest.raises(UserError, match=f"a.{extra} is damaged"):
        read(f"a.{extra}", "text")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf"pip install '\.\[{extra}\]'"):
        read(f"a.{extra}", "text")


def zipped(name, members):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, text in members.items():
            archive.writestr(member, text)
    return name


def test_zip_files(write):
    english, german = ("\n".join(side) for side in zip(*PAIRS, strict=True))
    opus = {"README": "", "B.de-en.de": german, "B.de-en.en": english, "B.de-en.ids": "1"}
    assert pairs(zipped("a.zip", opus | {"B.de-en.xml": "<a/>", "__MACOSX/._B.de": ""})) == PAIRS
    assert pairs("a.zip", "de") == SWAPPED
    assert pairs(zipped("b.zip", {"deu.txt": tsv(PAIRS), "_about.txt": "Hello"})) == PAIRS
    write("cut.zip", Path("a.zip").read_bytes()[:-30])
    for data, message in [
        ("a.zip", "not clear which two are en and fr"),
        ("cut.zip", "cannot be unpacked"),
        (zipped("c.zip", {"a.tsv": "", "b.tsv": ""}), '"a.tsv", "b.tsv"; unpack it'),
    ]:
        with pytest.raises(UserError, match=message):
            pairs(data, "en", "fr")


@pytest.mark.parametrize(
    "names",
    [
        ("./c.en", "./c.de"),
        ("_data/c.en", "_data/c.de"),
        ("en/train.en", "de/train.de"),
        ("dev.eng_Latn", "dev.deu_DE"),
        ("news-src.en", "news-ref.de"),
        ("English.en.txt", "German.de.txt"),
    ],
)
def test_files_in_a_zip_that_belong_together(write, names):
    members = dict(zip(names, PAIRS[0], strict=True)) | {"./": "", "./.DS_Store": "x"}
    assert pairs(zipped("a.zip", members)) == PAIRS[:1]


@pytest.mark.parametrize(
    "names", [("train.en", "test.de"), ("train/a.en", "dev/a.de"), ("part1.en", "part2.de")]
)
def test_files_in_a_zip_that_do_not(write, names):
    with pytest.raises(UserError, match=f"{names[0]}.*unpack it and give SOURCE_FILE,TARGET_FILE"):
        pairs(zipped("a.zip", dict(zip(names, PAIRS[0], strict=True))))


@pytest.mark.parametrize(
    "header", [("eng", "day"), ("day", "xkl"), ("Indonesian", "Basap dialect")]
)
def test_a_header_with_a_rare_language_over_single_words_is_warned_of(write, caplog, header):
    rows = [("water", "aaa"), ("stone", "bbb")]
    assert pairs(workbook("a.xlsx", Words=[header, *rows]), header="yes") == rows
    assert pairs(write("b.tsv", tsv([("cat", "Katze"), *rows]))) and not caplog.text
    assert pairs("a.xlsx") == [header, *rows]
    assert "a.xlsx, line 1: read as a pair, but it may be a header" in caplog.text


@pytest.mark.parametrize("cell", ["Z1048576", "XFD1048576", "XFD2000"])
def test_a_far_cell_is_refused_before_the_sheet_is_loaded(write, monkeypatch, cell):
    book = openpyxl.load_workbook(workbook("a.xlsx", Text=PAIRS))
    book["Text"][cell].number_format = "0.00"  # A format alone costs nothing.
    book.save("a.xlsx")
    assert pairs("a.xlsx") == PAIRS
    book["Text"][cell] = "x"
    book.save("a.xlsx")
    monkeypatch.setattr("python_calamine.CalamineWorkbook", None)
    with pytest.raises(UserError, match="nearly empty. Delete the stray cells"):
        pairs("a.xlsx")


def test_a_far_cell_in_open_document(write, monkeypatch):
    def saved(last_cell):
        cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
        gap = '<table:table-cell table:number-columns-repeated="25"/>'
        content = (
            f'<table:table table:name="S"><table:table-row>{(cell * 2).format(*PAIRS[0])}'
            f'</table:table-row><table:table-row table:number-rows-repeated="1000000">{gap}'
            f"</table:table-row><table:table-row>{gap}{cell.format('x') * last_cell}"
            "</table:table-row></table:table>"
        )
        kind = {"mimetype": "application/vnd.oasis.opendocument.spreadsheet"}
        return zipped("a.ods", kind | {"META-INF/manifest.xml": "<a/>", "content.xml": content})

    assert pairs(saved(last_cell=False)) == PAIRS[:1]
    monkeypatch.setattr("python_calamine.CalamineWorkbook", None)
    with pytest.raises(UserError, match="1,000,002 rows and 26 columns"):
        pairs(saved(last_cell=True))
