"""JSON Lines, TMX and SGML, and what all formats have in common."""

import bz2
import gzip
import json
import lzma
import unicodedata
from xml.sax.saxutils import escape

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tf_transformer import Corpus, UserError
from tf_transformer.corpus import prepare
from tf_transformer.text.lines import LINE_LIMIT, clean

PAIRS = [("Tom & Mary are tall.", "Tom & Maria sind groß."), ("Is 2 < 3?", "Gilt 2 < 3, Jürgen?")]
SWAPPED = [(target, source) for source, target in PAIRS]


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def tmx(*units, top="", header='srclang="en"'):
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n{top}'
        f'<tmx version="1.4"><header {header}/><body>\n'
        + "".join(f"<tu>{unit}</tu>\n" for unit in units)
        + "</body></tmx>\n"
    )


def tuv(language, text, attribute="xml:lang"):
    return f'<tuv {attribute}="{language}"><note>No text.</note><seg>{text}</seg></tuv>'


def sgml(texts, document="d"):
    segments = "".join(f'<seg id="{n}">{text}</seg>\n' for n, text in enumerate(texts, 1))
    return (
        f'<refset setid="s">\n<doc sysid="ref" docid="{document}">\n{segments}</doc>\n</refset>\n'
    )


FORMS = {
    "aligned": lambda pairs: {
        "a.en": "".join(f"{source}\n" for source, _ in pairs),
        "a.de": "".join(f"{target}\n" for _, target in pairs),
    },
    "tsv": lambda pairs: {"a.tsv": "".join(f"{source}\t{target}\n" for source, target in pairs)},
    "csv": lambda pairs: {"a.csv": "".join(f'"{source}";"{target}"\n' for source, target in pairs)},
    "jsonl": lambda pairs: {"a.jsonl": jsonl({"en": en, "de": de} for en, de in pairs)},
    "tmx": lambda pairs: {
        "a.tmx": tmx(*(tuv("en", escape(en)) + tuv("de", escape(de)) for en, de in pairs))
    },
    "sgml": lambda pairs: {
        "a.en.sgm": sgml(source for source, _ in pairs),
        "a.de.sgm": sgml(target for _, target in pairs),
    },
}
SAVINGS = {
    "bom": ("", lambda text: text.encode("utf-8-sig")),
    "utf-16 crlf": ("", lambda text: text.replace("\n", "\r\n").encode("utf-16")),
    "cr": ("", lambda text: text.replace("\n", "\r").encode()),
    "decomposed": ("", lambda text: unicodedata.normalize("NFD", text).encode()),
    "no last newline": ("", lambda text: text.rstrip().encode()),
    "blank tail": ("", lambda text: (text + "\n \n").encode()),
    "gzip": (".gz", lambda text: gzip.compress(text.encode())),
    "bzip2": (".bz2", lambda text: bz2.compress(text.encode())),
    "xz": (".xz", lambda text: lzma.compress(text.encode())),
}


def load(write, form, pairs, suffix="", encode=str.encode, **reading):
    files = FORMS[form](pairs).items()
    return Corpus.load(
        ",".join(write(name + suffix, encode(text)) for name, text in files), **reading
    )


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_however_it_is_saved(write, form, saving):
    assert list(load(write, form, PAIRS, *SAVINGS[saving])) == PAIRS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
@pytest.mark.parametrize("form", FORMS)
def test_an_encoding_that_no_file_states_is_refused_until_named(write, form, encoding):
    saving = "", lambda text: text.encode(encoding)
    with pytest.raises(UserError, match=r"line \d: this is not .*--encoding"):
        list(load(write, form, PAIRS, *saving))
    assert list(load(write, form, PAIRS, *saving, encoding=encoding)) == PAIRS


@pytest.mark.parametrize("form", FORMS)
def test_a_bad_byte_costs_its_pair_only(write, form):
    pairs = [*PAIRS, ("Here @ it is.", "Hier ist es."), ("Old \ufffd.", "Alt \ufffd.")]
    corpus = load(write, form, pairs, encode=lambda text: text.encode().replace(b"@", b"\xff"))
    prepared = prepare(corpus)
    assert list(prepared.train) == [*PAIRS, pairs[3]]
    assert prepared.report.dropped["undecodable"] == 1
    assert list(corpus)[2] == ("Here \ufffd it is.", "Hier ist es.")


@pytest.mark.parametrize("form", FORMS)
def test_the_length_limit(write, form):
    with pytest.raises(UserError, match=r"line \d: .*longer than the limit"):
        list(load(write, form, [*PAIRS, ("a" * (LINE_LIMIT + 1), "b")]))


sentences = st.text("aö犬 ,;&<>'\\\x85\u2028\u0301", max_size=8).map("x{}y.".format)


@pytest.mark.parametrize("form", FORMS)
@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=5))
def test_round_trip(write, form, pairs):
    assert list(load(write, form, pairs)) == [tuple(map(clean, pair)) for pair in pairs]


@pytest.mark.parametrize(
    "record",
    [
        lambda en, de: {"target": de, "source": en},
        lambda en, de: {"id": "7", "translation": {"de": de, "en": en}},
        lambda en, de: {"id": 7, "de": de, "en": en, "source": "web"},
        lambda en, de: {"translation": de, "text": en},
        lambda en, de: {"id": "x", "left": en, "right": de, "score": 0.5},
    ],
)
def test_json_keys(read, record):
    assert read("a.txt", jsonl(record(*pair) for pair in PAIRS)) == PAIRS


def test_json_languages_and_flags(read):
    content = jsonl({"translation": {"de": de, "en": en, "fr": "Oui."}} for en, de in PAIRS)
    assert read("a.jsonl", content, source_lang="de", target_lang="en") == SWAPPED
    assert read("a.jsonl", content, source_column="de", target_column="en") == SWAPPED


@pytest.mark.parametrize("missing", ["en", "de"])
@pytest.mark.parametrize("others", [{}, {"id": 1}, {"note": "A remark."}])
def test_a_key_that_the_first_record_lacks_is_named_with_its_line(read, missing, others):
    records = [others | {"en": source, "de": target} for source, target in PAIRS]
    del records[0][missing]
    with pytest.raises(UserError, match=f'line 1: the key "{missing}" is missing'):
        read("a.jsonl", "\n".join(map(json.dumps, records)))


def test_json_nulls_and_numbers(read):
    assert read("a.jsonl", '{"en": null, "de": 1.50}') == [("", "1.50")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"en": "a", "de": "b"}\n{"en": "a", "de', "line 2: not valid JSON"),
        ('{"en": "a", "de": "b"}\n\n{"en": "a"}', 'line 3: the key "de" is missing'),
        ('{"en": "a", "de": ["b"]}', 'line 1: the key "de" must be a string'),
        ('[["a", "b"]]', "line 1: not a JSON object"),
        ('"text"', "line 1: not a JSON object"),
        ('{"a": "x", "b": "y", "c": "z"}', 'has "a", "b", "c".*--source_column'),
        ('{"en":' * 50_000, "line 1: not valid JSON .*depth"),
    ],
    ids=range(7),
)
def test_broken_json(read, content, message):
    with pytest.raises(UserError, match=f"a.jsonl,? {message}"):
        read("a.jsonl", content)


def test_tmx_1_1_with_a_doctype_and_regions(read):
    units = [tuv("DE-de", "Hund", "lang") + tuv("EN_US", "dog", "lang")]
    units.append(tuv("en-gb", "cat", "lang") + tuv("de", "Katze", "lang"))
    content = tmx(*units, top='<!DOCTYPE tmx SYSTEM "tmx11.dtd">', header='srclang="DE-DE"')
    assert read("a.tmx", content) == [("Hund", "dog"), ("Katze", "cat")]
    assert read("a.tmx", content, source_lang="en") == [("dog", "Hund"), ("cat", "Katze")]


def test_tmx_with_many_languages(read):
    content = tmx(
        tuv("en", "bus") + tuv("pt-PT", "autocarro") + tuv("pt-BR", "ônibus"),
        tuv("en", "yes") + tuv("fr", "oui"),
    )
    pairs = read("a.tmx", content, source_lang="en", target_lang="pt-BR")
    assert pairs == [("bus", "ônibus"), ("yes", "")]
    for reading in {}, {"source_lang": "en", "target_lang": "ja"}:
        with pytest.raises(UserError, match='has "en", "pt.*"fr".*--source_lang'):
            read("a.tmx", content, **reading)


def test_tmx_inline_tags(read):
    source = (
        '\n  Press <bpt i="1">&lt;a title="<sub>Tip</sub>"&gt;</bpt>O<hi>K</hi><ept i="1">'
        "&lt;/a&gt;</ept>\n  now.<ph>&lt;br/&gt;</ph>Done<it>{\\b</it><ut>}</ut><ph/>.\n"
    )
    content = tmx(tuv("en", source) + tuv("de", "<![CDATA[a < b]]>\x0b&#228;"))
    assert read("a.tmx", content) == [("Press OK now. Done.", "a < b ä")]


def test_tmx_in_its_declared_encoding(read):
    content = tmx(tuv("en", "dog") + tuv("ru", "собака")).replace("UTF-8", "windows-1251")
    assert read("a.tmx", content.encode("cp1251")) == [("dog", "собака")]


def test_tmx_on_one_line_of_any_length(read):
    content = tmx(*[tuv("en", "a" * 9000) + tuv("de", "b")] * 600).replace("\n", "")
    assert len(read("a.tmx", content)) == 600


@pytest.mark.parametrize(
    "doctype",
    [
        '[<!ENTITY x "text">]',
        '[<!ENTITY x SYSTEM "other.txt">]',
        '[<!ENTITY % outer SYSTEM "other.dtd"> %outer;]',
        'SYSTEM "other.dtd"',
    ],
)
def test_tmx_expands_no_entity(read, write, doctype):
    write("other.txt", "text")
    write("other.dtd", '<!ENTITY x "text">')
    with pytest.raises(UserError, match=r"a.tmx, line \d: the entity .* is never expanded"):
        read("a.tmx", tmx(tuv("en", "&x;") + tuv("de", "b"), top=f"<!DOCTYPE tmx {doctype}>"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tmx(tuv("en", "a & b")), "line 3: not well-formed"),
        (tmx(tuv("en", "a") + tuv("de", "b"))[:-10], "line 4: .*cut short"),
        (tmx("<tuv><seg>a</seg></tuv>"), "line 3: <tuv> does not name its language"),
        (tmx(), "holds no translation units"),
        (tmx("<hi>" * 300), "line 3: not well-formed XML .*depth"),
        (tmx("<!--" + "a" * 6 * LINE_LIMIT), r"line \d: not well-formed XML .Comment"),
        ('<?xml version="1.0"?><html/>', "is XML, but not TMX"),
    ],
    ids=range(7),
)
def test_broken_tmx(read, content, message):
    with pytest.raises(UserError, match=f"a.tmx,? {message}"):
        read("a.tmx", content)


def test_sgml_as_it_varies(write):
    write(
        "a.sgm", "<SRCSET>\n<DOC docid=d><p><SEG id=1> a &amp;\n b </SEG><seg id='2'>&x; <c</seg>"
    )
    write("b.sgm", sgml(["&#228;&quot;", ""]))
    write("b.txt", "one\ntwo\n\n")
    assert list(Corpus.load("a.sgm,b.sgm")) == [("a & b", 'ä"'), ("&x; <c", "")]
    assert list(Corpus.load("a.sgm,b.txt")) == [("a & b", "one"), ("&x; <c", "two")]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (sgml("xyz"), "a.sgm has 2 segments but b.sgm has 3"),
        (
            sgml("xy", "e"),
            "a.sgm, line 3, has segment 1 of the document d where b.sgm.* document e",
        ),
        (sgml("xy").replace("x</seg>", "x"), "b.sgm, line 3: <seg> is not closed"),
    ],
)
def test_sgml_that_does_not_match(write, other, message):
    with pytest.raises(UserError, match=message):
        list(Corpus.load(f"{write('a.sgm', sgml('ab'))},{write('b.sgm', other)}"))


def test_one_sgml_file_is_not_a_corpus(read):
    with pytest.raises(UserError, match="holds one language"):
        read("a.sgm", sgml("ab"))
