import contextlib
import csv
import io

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tf_transformer import UserError
from tf_transformer.text.lines import clean

PAIRS = [
    ("Hello, Tom.", "Hallo, Tom."),
    ('"Stop!" he said.', '"Halt!", sagte er.'),
    ("Wait; it is 3.5 m.", "Warte; es sind 3,5 m."),
    ("A dog runs.", "Ein Hund läuft."),
]
SWAPPED = [(target, source) for source, target in PAIRS]
seeded = settings(
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def saved(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def bare(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(
    "top",
    [
        [],
        [("en", "de")],
        [("My sentences",), ()],
        [("My sentences", ""), ("", "")],
        [("Sentences",), ("Exported:", "3 May"), ("Source", "Target")],
        [("Sentences",), ("Exported", "3 May"), (), ("Source", "Target")],
    ],
)
@pytest.mark.parametrize(
    ("name", "delimiter"),
    [("a.csv", ","), ("a.csv", ";"), ("a.csv", "\t"), ("a.tsv", "\t"), ("a.txt", ";")],
)
def test_as_spreadsheets_save(read, name, delimiter, top, quoting):
    rows = [*top, *PAIRS[:2], ("", ""), (), *PAIRS[2:], ("", "")]
    assert read(name, saved(rows, delimiter, quoting=quoting)) == PAIRS


@pytest.mark.parametrize(
    "header",
    [
        ("DE", "EN"),
        ("De", "En"),
        ("de-AT", "en_US"),
        ("deu_Latn", "eng_Latn"),
        (" German ", "English"),
        ("Deutsch", "Englisch"),
        ("text_de", "text_en"),
        ("German sentence", "English (UK)"),
        ("Text in German", "Text in English"),
        ("Target", "Source"),
        ("tgt_text", "src_text"),
        ("translation", "text"),
        ("targetText", "sourceText"),
    ],
)
def test_columns_are_found_by_name(read, header):
    assert read("a.tsv", bare([header, *SWAPPED])) == PAIRS
    assert read("a.csv", saved([header, *SWAPPED]), source_lang="en", target_lang="de") == PAIRS


@pytest.mark.parametrize(
    "first",
    [
        ("English", "Englisch"),
        ("German", "Deutsch"),
        ("It", "Es"),
        ("No", "Nein"),
        ("Source", "Quelle"),
        ("Translation", "Übersetzung"),
        ("Text", "Text"),
        ("1984", "1984"),
        ("<doc> is a tag.", "<doc> ist ein Tag."),
        ("", "Leer."),
        ("Untranslated.", ""),
    ],
)
def test_a_first_pair_is_not_taken_for_a_header_or_title(read, first):
    assert read("a.tsv", bare([first, *PAIRS])) == [first, *PAIRS]


def test_a_glossary_may_hold_words_that_are_language_codes(read):
    pairs = [("I", "ich"), ("you", "du"), ("it", "es"), ("we", "wir")]
    assert read("a.tsv", bare(pairs)) == pairs


def test_an_unknown_header_is_warned_of_and_can_be_declared(read, caplog):
    content = bare([("left", "right"), *PAIRS])
    assert read("a.tsv", content, header="yes") == PAIRS
    assert not caplog.text
    assert read("a.tsv", content) == [("left", "right"), *PAIRS]
    assert "a.tsv, line 1: read as a pair, but it may be a header" in caplog.text
    assert read("a.tsv", bare([("en", "de"), *PAIRS]), header="no")[0] == ("en", "de")


@pytest.mark.parametrize(
    ("name", "content", "warning"),
    [
        ("a.tsv", bare([("My sentences", "second batch"), *PAIRS]), "may be a header"),
        ("a.csv", "Hello, Tom.\nYes, please.\n", "is taken to separate"),
    ],
)
def test_doubtful_pairs_are_warned_of(read, caplog, name, content, warning):
    read(name, content)
    assert f"{name}, line 1" in caplog.text and warning in caplog.text


def test_a_title_with_a_comma_is_no_pair(read, caplog):
    assert read("a.csv", "Sentences, second batch\n" + saved(PAIRS)) == PAIRS
    assert "a.csv, line 1: skipped as a title" in caplog.text


def test_choosing_among_many_columns(read):
    rows = [("id", "fr", "en", "de", "source")]
    content = saved(rows + [(n, "Oui.", *pair, "web") for n, pair in enumerate(PAIRS)])
    assert read("a.csv", content) == PAIRS
    assert read("a.csv", content, source_lang="German", target_lang="en-GB") == SWAPPED
    assert read("a.csv", content, source_column="DE", target_column="3") == SWAPPED
    for reading, message in [
        ({"source_lang": "en", "target_lang": "ja"}, 'has "fr", .* are en and ja'),
        ({"source_lang": "fr"}, "not clear which two"),
        ({"source_column": "en", "target_column": "9"}, "--target_column=9 .* 1 to 5"),
        ({"source_column": "en", "target_column": "3"}, "one column of its own"),
        ({"source_column": "en"}, "both source_column and target_column"),
    ]:
        with pytest.raises(UserError, match=message):
            read("a.csv", content, **reading)


def test_regions_and_unlisted_languages(read):
    content = bare([("pt-PT", "pt-BR", "gsw"), ("comboio", "trem", "Zug")])
    assert read("a.tsv", content, source_lang="pt_br", target_lang="gsw") == [("trem", "Zug")]
    with pytest.raises(UserError, match='"pt-PT", "pt-BR".* not clear which two are pt'):
        read("a.tsv", content, source_lang="pt", target_lang="gsw")


@pytest.mark.parametrize(
    ("top", "row"),
    [
        ([], lambda n, en, de: (en, de, f"CC-BY 2.0 (France) Attribution: #{n}")),
        ([], lambda n, en, de: (en, de, "CC-BY 2.0")[: 2 + (n == 3)]),
        ([], lambda n, en, de: (n, en, n + 50, de)),
        ([], lambda n, en, de: (f"doc_{n}", "eng", en, "deu", de)),
        ([], lambda n, en, de: ("", en, de, "")),
        ([], lambda n, en, de: ("news", "https://example.org/a", en, de)),
        ([("", 0, 1)], lambda n, en, de: (n, en, de)),
        ([("en", "de")], lambda n, en, de: (n, en, de)),
        ([("sentence1", "sentence2")], lambda n, en, de: (en, de)),
    ],
)
def test_columns_that_hold_no_sentences_are_passed_over(read, top, row):
    assert read("a.txt", bare(top + [row(n, *pair) for n, pair in enumerate(PAIRS)])) == PAIRS


def test_tables_joined_end_to_end(read):
    assert read("a.csv", "sep=;\n" + saved([("en", "de"), *PAIRS], ";") * 2) == PAIRS * 2


@pytest.mark.parametrize(
    "pairs",
    [
        [
            ('"It began', "Es begann"),
            ("and went on", "und ging weiter"),
            ('to the end."', "bis da"),
        ],
        [("He said", '"Es begann'), ("and ended", 'und endete"')],
        [('"Go."', '"Geh."'), ("A dog.", "Ein Hund."), ("A cat.", "Eine Katze.")],
        [('"Go, Tom."', '"Geh, Tom."'), ('A 12" disc.', "Eine Platte.")],
        [('"Yes?" "No."', '"Ja?" "Nein."')],
    ],
)
def test_bare_quotes_in_tsv_are_text(read, pairs):
    assert read("a.tsv", bare(pairs)) == pairs


def test_doubtful_quotes_get_a_notice_and_a_flag(read, caplog):
    content = 'A dog.\tEin Hund.\n"Go."\tGeh.\n'
    assert read("a.tsv", content)[1] == ('"Go."', "Geh.")
    assert "a.tsv: quotes around cells" in caplog.text
    assert read("a.tsv", content, quoting="spreadsheet")[1] == ("Go.", "Geh.")
    assert read("a.csv", '"Go,Geh"\n', quoting="none") == [('"Go', 'Geh"')]


def test_spreadsheet_quotes_are_found_far_down(read):
    assert read("a.tsv", saved([PAIRS[0]] * 500 + PAIRS, "\t"))[-4:] == PAIRS


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_breaks_inside_cells(read, delimiter, end):
    content = f'"One\n\ntwo."{delimiter}"Eins\nzwei."{end}' + f"a\u2028b{delimiter}c{end}" * 15
    assert read("a.csv", content) == [("One two.", "Eins zwei.")] + [("a b", "c")] * 15


def test_spaces_around_quoted_cells(read):
    assert read("a.csv", 'en, de\n"Hi, Tom." , "Hallo, Tom." \n') == [("Hi, Tom.", "Hallo, Tom.")]


def test_a_cell_longer_than_the_csv_modules_own_limit(read):
    assert read("a.csv", saved([("a, " * 50_000 + "b", "c")]))[0][1] == "c"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "en,de\nHi.,Hallo.\nHi, Tom.,Hallo.\n", "line 3: .* has 3.*in quotes"),
        ("a.csv", "en,de,note\nHi, Tom.,Hallo.,\nA.,B.,\n", "line 2: .* has 4"),
        ("a.csv", "a, b,c\nd, e,f\ng,h\n", "line 3: .* has 2.*in quotes"),
        ("a.csv", 'a,b\n"c,d\ne,f\n', "line 2: a cell opens with a quote"),
        ("a.csv", 'a,b\n"c,d\n"e",f\n', "line 2: a cell opens with a quote"),
        ("a.csv", "Hi, Tom.,Hallo.\nYes, sir.,Ja.\n", "line 1: .*part of a sentence"),
        ("a.csv", "a,b;c\nd,e;f\n", "cells .* comma or by a semicolon.*--delimiter"),
        ("a.tsv", "A.\tB.\nC\td.\tE.\nF.\tG.\n", "line 2: .* has 3.*holds a tab"),
        ("a.tsv", "a\tb\tCC-BY\nc\td\te\tCC-BY\n", "line 2: .* has 4"),
        ("a.tsv", "a\tb\nc\nd\te\n", "line 2: .* has 1.*broken over two lines"),
        ("a.tsv", "a\tCC-BY 1\nb\tCC-BY 2\n", "has one column of text.*SOURCE_FILE,TARGET_FILE"),
        ("a.txt", "Hello, Tom.\nYes, please.\n", "no tab .*SOURCE_FILE,TARGET_FILE"),
        ("a.tsv", "\n \n", "is empty"),
    ],
)
def test_broken_tables_are_refused(read, name, content, message):
    with pytest.raises(UserError, match=f"{name}[,:]? {message}"):
        read(name, content)


sentences = st.text("ab ö,;\"'\t\n#", max_size=8).map(lambda text: f"x{text}y")


@seeded
@given(
    st.lists(st.tuples(sentences, sentences), min_size=1, max_size=6),
    st.sampled_from(",;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_csv_writes_is_read_back(read, pairs, delimiter, quoting):
    content = saved([("en", "de"), *pairs], delimiter, quoting=quoting)
    assert read("a.csv", content) == [(clean(source), clean(target)) for source, target in pairs]


@seeded
@given(st.lists(st.tuples(*[st.text('ab ",', max_size=5).map("{}.".format)] * 2), max_size=8))
@example([(".", '".')])
def test_no_quote_swallows_a_row_of_tsv(read, pairs):
    pairs = [("A.", "B."), *pairs, ('End."', 'Ende."')]
    assert read("a.tsv", bare(pairs)) == [tuple(map(clean, pair)) for pair in pairs]


@seeded
@given(
    st.lists(st.sampled_from([*'a1 ,;\t"\n\n\r\x00#', "en", "de", "source", "sep=,"]), max_size=14),
    st.sampled_from(["a.csv", "a.tsv"]),
    st.sampled_from(["auto", "yes", "no"]),
)
def test_any_table_is_read_or_refused_with_a_message(read, parts, name, header):
    with contextlib.suppress(UserError):
        assert all(len(pair) == 2 for pair in read(name, "".join(parts), header=header))
