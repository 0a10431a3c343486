import pytest
from documents.rewritten import lines, rewritten, with_warnings
from lxml import etree

from tf_transformer import UserError

REVIEW = 'state="needs-review-translation" state-qualifier="mt-suggestion"'


def version_1(units, languages="source-language='en-US' target-language='de'"):
    return (
        "<?xml version='1.0'?>\n<!-- é -->\n"
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">'
        f"<file {languages} ><body>{units}</body></file></xliff>\n"
    )


def unit(inside, attributes=""):
    return version_1(f'<trans-unit id="a"{attributes}>{inside}</trans-unit>')


@pytest.mark.parametrize(
    "target", ["", "<target/>", "<target state='new'>Hi</target>", "<target> </target>"]
)
def test_a_missing_target_is_filled_and_marked(target):
    source = unit(f"<source>Hi</source>{target}<alt-trans><target>Alt</target></alt-trans>")
    filled = etree.fromstring(rewritten(source, ".xlf")).find(".//{*}source").getnext()
    assert (etree.QName(filled).localname, filled.text) == ("target", "HI")
    assert filled.get("state") == "needs-review-translation"


@pytest.mark.parametrize(
    "source",
    [
        unit("<source>Hi</source><target>Hallo</target>"),
        unit("<source>Hi</source><target state='needs-review-l10n'>Hallo</target>"),
        unit("<source>Hi</source><target state='final'/>"),
        unit("<source>Hi</source>", " approved='yes'"),
        unit("<source/>"),
        version_1("<group translate='no'><trans-unit><source>Hi</source></trans-unit></group>"),
    ],
)
def test_what_is_finished_or_locked_stays(source):
    assert rewritten(source, ".xlf") == source


@pytest.mark.parametrize(
    ("inside", "line"),
    [
        ('An <g id="1">B &amp; C</g> <x id="2" />', "An <g1>B & C</g1> {x2}"),
        ('An <bpt id="1">&lt;b></bpt>B<ept id="1">&lt;/b></ept>', "An <g1>B</g1>"),
        ('An <ph id="1">name</ph> <mrk mtype="protected">acme</mrk>', "An {x1} {x2}"),
        ('An <ph id="1">&lt;b></ph>B<ph id="2">&lt;/b></ph> C', "An <x1/>B<x2/> C"),
        ('An <x id="START_LINK_1"/>B<x id="CLOSE_LINK"/>', "An <g1>B</g1>"),
    ],
)
def test_inline_codes_are_copied_to_the_target(inside, line):
    source = f"\n  <source>{inside}</source>"
    assert lines(unit(source), ".xlf") == [line]
    text = rewritten(unit(source), ".xlf", line.replace("An", "<X>"))
    target = inside.replace("An ", "&lt;X&gt; ")
    assert text == unit(f"{source}\n  <target {REVIEW}>{target}</target>")


def test_text_is_read_whole_however_it_is_written():
    source = unit("<source>\n  See <![CDATA[<b>the]]>\n  Town&#33;\n</source>")
    assert lines(source, ".xlf") == ["See <b>the Town!"]


def test_marked_sentences_are_marked_in_the_target_too():
    marks = '<mrk mtype="seg" mid="1">{}</mrk> <mrk mtype="seg" mid="2">{}</mrk>'
    sources = f"<source>so. no.</source><seg-source>{marks.format('so.', 'no.')}</seg-source>"
    text = rewritten(unit(f"{sources}<target>{marks.format('', '')}</target>"), ".xlf")
    assert text == unit(f"{sources}<target {REVIEW}>{marks.format('SO.', 'NO.')}</target>")


def test_version_2():
    inside = 'a <x:pc id="1">big</x:pc> <x:ph id="2"/> <x:sc id="3"/>dog<x:ec startRef="3"/>'
    file = f"""<x:xliff xmlns:x="urn:oasis:names:tc:xliff:document:2.0"
    version="2.1" srcLang="en"{{}}>
    <x:file id="f"><x:unit id="u"><x:segment{{}}><x:source>{inside}</x:source>{{}}</x:segment>
    <x:ignorable><x:source>no</x:source></x:ignorable>
    <x:segment><x:source>Yes</x:source><x:target>Ja</x:target></x:segment></x:unit>
    <x:unit id="v" translate="no"><x:segment><x:source>No</x:source></x:segment></x:unit>
    </x:file></x:xliff>"""
    target = inside.replace("a ", "A ").replace("big", "BIG").replace("dog", "DOG")
    state = ' state="translated" subState="mt:needs-review"'
    expected = file.format(' trgLang="de"', state, f"<x:target>{target}</x:target>")
    assert rewritten(file.format("", "", ""), ".xliff") == expected


def test_a_unit_whose_codes_were_lost_gets_no_target():
    source = unit('<source>Hi <x id="1"/></source>')
    text, (warning,) = with_warnings(source, ".xlf", "Hallo")
    assert text == source
    assert warning.startswith("unit a: ")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (unit("<source>Hi</source>")[:-9], "line 3: not well-formed"),
        (unit("<source>A & B</source>"), "line 3: not well-formed"),
        ("<tmx/>", "not XLIFF"),
        ("<!DOCTYPE xliff [<!ENTITY a SYSTEM 'a.txt'>]><xliff>&a;</xliff>", "entity &a;"),
        (unit("<g>" * 200), "nested too deeply"),
        (version_1("", "source-language='en' target-language='fr'"), "fr as its target"),
        (version_1("", "source-language='ja'"), "ja as its source"),
    ],
)
def test_a_damaged_file_or_one_for_other_languages_is_refused(source, message):
    with pytest.raises(UserError, match=message):
        lines(source, ".xlf")
