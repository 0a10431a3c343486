"""TMX, XLIFF, PO and WMT's XML: what is finished, what a code stands for, and which way it goes."""

from pathlib import Path
from xml.sax.saxutils import escape

import pytest

from tf_transformer import Corpus, UserError
from tf_transformer.corpus import inline, prepare

FILES = Path(__file__).with_name("files")
LAMP = ("The lamp is on.", "Die Lampe ist an.")
DOOR = ("The door is shut.", "Die Tür ist zu.")


def kept_and_dropped(data, *languages):
    prepared = prepare(Corpus.load(data, *languages))
    return list(prepared.train), {why: n for why, n in prepared.report.dropped.items() if n}


def xliff(units, languages='source-language="en" target-language="de"'):
    return (
        '<xliff xmlns:sdl="http://sdl.com/FileTypes/SdlXliff/1.0" xmlns:mq="MQXliff" '
        f'xmlns:m="http://www.memsource.com/mxlf/2.0"><file {languages}>{units}</file></xliff>'
    )


def unit(source, target, attributes="", more=""):
    sides = f"<source>{source}</source><target>{target}</target>"
    return f"<trans-unit {attributes}>{sides}{more}</trans-unit>"


def tmx(source, target):
    sides = f'<tuv lang="en"><seg>{source}</seg></tuv><tuv lang="de"><seg>{target}</seg></tuv>'
    return f"<tmx><body><tu>{sides}</tu></body></tmx>"


def test_trados_drafts_and_rejections_are_dropped():
    assert kept_and_dropped(FILES / "rejected.sdlxliff") == ([LAMP], {"fuzzy": 2})


def trados(status):
    return {"more": f'<sdl:seg-defs><sdl:seg id="1" conf="{status}"/></sdl:seg-defs>'}


@pytest.mark.parametrize(
    ("finished", "draft"),
    [
        (trados("Translated"), trados("Draft")),
        (trados("ApprovedSignOff"), trados("RejectedSignOff")),
        ({"attributes": 'mq:status="ManuallyConfirmed"'}, {"attributes": 'mq:status="Rejected"'}),
        ({"attributes": 'mq:status="Proofread"'}, {"attributes": 'mq:status="PreTranslated"'}),
        ({"attributes": 'm:confirmed="2"'}, {"attributes": 'm:confirmed="0"'}),
        ({}, {"attributes": 'state="translated" subState="mt:needs-review"'}),
        ({"attributes": 'approved="no"'}, {"attributes": 'state="x-draft"'}),
    ],
)
def test_each_tool_marks_its_drafts(write, finished, draft):
    write("a.xlf", xliff(unit(*LAMP, **finished) + unit(*DOOR, **draft)))
    assert kept_and_dropped("a.xlf") == ([LAMP], {"fuzzy": 1})


def test_trados_has_a_status_for_each_sentence_and_keeps_struck_out_words(write):
    def marked(first, second):
        return (
            f'<mrk mtype="seg" mid="1_x0020_a">{first}</mrk><mrk mtype="seg" mid="2">{second}</mrk>'
        )

    target = marked(DOOR[1], 'Die Lampe ist <mrk mtype="x-sdl-deleted">aus</mrk>an.')
    more = (
        f"<seg-source>{marked(DOOR[0], LAMP[0])}</seg-source><sdl:seg-defs>"
        '<sdl:seg id="1 a" conf="Draft"/><sdl:seg id="2" conf="Translated"/></sdl:seg-defs>'
    )
    write("a.sdlxliff", xliff(unit("", target, more=more)))
    assert kept_and_dropped("a.sdlxliff") == ([LAMP], {"fuzzy": 1})


def test_placeholders_and_escaped_text_stay():
    assert list(Corpus.load(FILES / "words-as-tags.xlf")) == [
        ("Hello {{name}}, you have {{n}} dogs.", "Hallo {{name}}, du hast {{n}} Hunde."),
        ("Use the <h1> tag and <h2>.", "Nutze <h1>."),
        ("If a<5>b", "x <3 y"),
    ]


@pytest.mark.parametrize(
    ("segment", "expected"),
    [
        ("Hello <ph>%s</ph>, you owe <ph>{0:N}</ph>.", "Hello %s, you owe {0:N}."),
        ('A <x equiv-text="n"/> or <ph disp="{{a}}" equiv="INTERPOLATION"/>.', "A n or {{a}}."),
        ("你好<ph>{name}</ph>。", "你好{name}。"),
        ("Press <ph>&lt;b&gt;</ph>OK<ph>&lt;/b&gt;</ph> now.", "Press OK now."),
        ("按<ut>{\\b </ut>确定<ut>}</ut>。", "按确定。"),
        ('<x id="1"/>A note<x id="2"/>, and one.<x id="3"/>', "A note, and one."),
        ('One<x ctype="x-br"/>two<ph>&lt;w:tab/&gt;</ph>three', "One two three"),
        (escape('A <g id="1">b</g> <bx id="2"/>c<br0/><1>d</1>.'), "A b c d."),
        (escape("Write <h1>Title</h1> or List<T1>."), "Write <h1>Title</h1> or List<T1>."),
    ],
)
@pytest.mark.parametrize("form", [tmx, lambda *pair: xliff(unit(*pair))], ids=["tmx", "xliff"])
def test_what_a_code_leaves(read, form, segment, expected):
    assert read("a.xml", form(segment, "Gut.")) == [(expected, "Gut.")]


@pytest.mark.parametrize(
    "segment",
    [
        'Hello <ph x="1"/>, come in.',
        '<x id="1"/> has left.',
        'You have <x id="1"/>MB left.',
        "Click <ph>&lt;img src='a.png'&gt;</ph> to save.",
        "See <ph>{\\field page}</ph>.",
        '你好<x id="1"/>，请进。',
        escape("Hello <x0/>, come in."),
    ],
)
def test_a_placeholder_without_text_drops_its_pair(write, segment):
    for content in tmx(segment, "Gut."), xliff(unit("Good.", segment)):
        assert kept_and_dropped(write("a.xml", content)) == ([], {"placeholder": 1})


def test_the_original_data_of_a_unit_is_collected_once(read, monkeypatch):
    data = "".join(f'<data id="d{n}">%{n}</data>' for n in range(50))
    segments = "".join(
        f'<segment><source>A <ph dataRef="d{n}"/>.</source><target>B.</target></segment>'
        for n in range(50)
    )
    content = xliff(f"<unit><originalData>{data}</originalData>{segments}</unit>")
    collect, units = inline.originals_in, []
    monkeypatch.setattr(inline, "originals_in", lambda unit: units.append(unit) or collect(unit))
    assert read("a.xlf", content) == [(f"A %{n}.", "B.") for n in range(50)]
    assert len(units) <= 3  # Once for each pass over the file, not for each segment.


def test_tmx_without_seg(read):
    assert list(Corpus.load(FILES / "no-seg.tmx")) == [LAMP, DOOR]
    content = tmx("<note>Old.</note>Yes.", "Ja.").replace("<seg>", "").replace("</seg>", "")
    assert read("a.tmx", content) == [("Yes.", "Ja.")]


@pytest.mark.parametrize("languages", [("de", "en"), ("de", None), (None, "en"), ("fr", "it")])
def test_the_flags_name_the_languages_that_a_file_does_not(write, languages):
    pair = ("Ein Hund rennt.", "A dog runs.")
    for data in FILES / "nolang.po", write("a.xlf", xliff(unit(*pair), languages="")):
        corpus = Corpus.load(data, *languages)
        assert (list(corpus), tuple(corpus.languages)) == ([pair], languages)


def test_a_file_that_names_one_language(write):
    def catalogue(language):
        return write("a.po", f'msgid ""\nmsgstr "Language: {language}"\nmsgid "a"\nmsgstr "b"\n')

    assert list(Corpus.load(catalogue("en"), "de", "en")) == [("a", "b")]
    assert list(Corpus.load(catalogue("de"), "de", "en")) == [("b", "a")]
    with pytest.raises(UserError, match="X-Source-Language"):
        Corpus.load(catalogue("de"), "fr", "de")
    content = xliff(unit(*LAMP), "").replace("<target>", '<target xml:lang="de">')
    assert list(Corpus.load(write("a.xlf", content), "de", "en")) == [LAMP[::-1]]


def test_a_po_file_that_is_cut_short_is_refused(read):
    with pytest.raises(UserError, match="cut.po, line 10: .*cut short"):
        Corpus.load(FILES / "cut.po")
    entry = 'msgctxt "c"\nmsgid ""\n"A \\"cat\\"."\nmsgstr "Eine \\"Katze\\"."'
    for length in range(1, len(entry)):
        with pytest.raises(UserError, match="a.po"):
            read("a.po", 'msgid "a"\nmsgstr "b"\n\n' + entry[:length])


def test_po_flags_and_comments_in_every_spelling(read):
    assert list(Corpus.load(FILES / "new-flags.po")) == [LAMP]
    marks = ["#= fuzzy", "#,fuzzy", "#= c-format\n#, fuzzy", "#note\n#:a.c:1\n#.fuzzy"]
    content = "".join(f'{mark}\nmsgid "a{n}"\nmsgstr "b"\n\n' for n, mark in enumerate(marks))
    assert read("a.po", content) == [("a3", "b")]


def test_wmts_repeated_ids_and_test_suites(read):
    content, expected = (FILES / "repeated-ids.xml").read_text(), [("A dog.", "Hund.")]
    expected.append(("A cat.", "Katze."))
    assert read("a.xml", content) == expected
    document = content[content.index("<doc") : content.index("</collection>")]
    suite = document.replace("<doc", '<doc testsuite="idioms"')
    assert read("a.xml", content.replace(document, suite + document * 2)) == expected * 2
    with pytest.raises(UserError, match="segment 1 of the document 1 occurs more often"):
        read("a.xml", content.replace('<seg id="1">Hund.</seg>', ""))
