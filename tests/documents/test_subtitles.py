import pytest
from documents.rewritten import lines, rewritten, with_warnings

from tf_transformer import UserError


def srt(*texts, step=2):
    return "".join(
        f"{n}\n00:00:{step * n:02},000 --> 00:00:{step * n + 1:02},900\n{text}\n\n"
        for n, text in enumerate(texts, 1)
    )


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (srt("Tell Mr.\nSmith to go to\nBerlin."), ["Tell Mr. Smith to go to Berlin."]),
        (srt("- Go away,\nyou fool\n- No"), ["Go away, you fool", "No"]),
        (srt("[door slams]\nWho is it\nJOHN: Me"), ["[door slams]", "Who is it", "JOHN: Me"]),
        (
            srt("When I was", "young,", "I sang.", "so what"),
            ["When I was young, I sang.", "so what"],
        ),
        (srt("When I was", "young.", step=9), ["When I was", "young."]),
        (srt(" \nso we", "so we\n ", "so we\nwent", "went"), [*["so we"] * 3, "went", "went"]),
        (srt("Hello", "Good morning"), ["Hello", "Good morning"]),
        (srt("{\\an8}<i>I would\nlike</i>", "<i>to</i>\n<i>go.</i>"), ["I would like to go."]),
        (srt("<i>Titanic</i> is a film"), ["<g1>Titanic</g1> is a film"]),
        (srt(*["do", "re", "mi", "fa", "so", "la", "ti"]), ["do re mi fa so", "la ti"]),
        (srt("", "1984", "One.\n\nAt 10:30:00 sharp."), ["One.", "At 10:30:00 sharp."]),
        (srt("One.", "Two.").replace("\n\n", "\n"), ["One.", "Two."]),
    ],
)
def test_sentences_are_whole_and_speakers_apart(source, expected):
    assert lines(source, ".srt") == expected


def test_a_sentence_is_shared_out_among_its_lines_and_cues():
    source = srt("<i>I would like to go\nto the station</i>", "<i>with my brother.</i>")
    text = rewritten(source, ".srt", "Ich möchte gern mit meinem Bruder zum Bahnhof gehen.")
    assert text == srt("<i>Ich möchte gern mit\nmeinem Bruder</i>", "<i>zum Bahnhof gehen.</i>")


def test_a_pair_of_tags_stays_within_one_cue():
    text = rewritten(srt("We saw the", "film <i>Jaws</i>."), ".srt", "<g1>Der weiße Hai</g1> lief.")
    assert text == srt("<i>Der weiße Hai</i>", "lief.")


def test_a_short_translation_leaves_no_blank_line():
    assert rewritten(srt("Off you\ngo"), ".srt", "Los") == srt("Los")


def test_webvtt_keeps_its_notes_names_and_settings():
    file = """WEBVTT - a title
Kind: captions

STYLE
::cue {{ color: red }}

intro
00:01.000 --> 00:03.000 align:start position:10%
<v Bob>{}

NOTE a note

2
00:00:09.000 --> 00:00:10.000
{}"""
    source = file.format("salt &amp; <c.red>pepper</c>.", "one <00:00:09.500>two")
    expected = file.format("SALT &amp; <c.red>PEPPER</c>.", "ONE <00:00:09.500>TWO")
    assert rewritten(source, ".vtt") == expected


@pytest.mark.parametrize(
    ("suffix", "head"), [(".vtt", "WEBVTT\n\n00:01.000 --> 00:02.000\n"), (".srt", srt("")[:-2])]
)
@pytest.mark.parametrize("text", [" \nHELLO\n \n", "HELLO.\n\t\nYOU\n", "10:30:00\nIT IS LATE.\n"])
def test_a_cue_may_have_blank_lines_and_clocks(suffix, head, text):
    assert rewritten(head + text.lower(), suffix) == head + text


def test_substation_is_read_by_its_format_line_and_pairs_its_switches():
    head = "[Events]\nFormat: Start, End, Text\ndialogue: 0:00:01.00,0:00:02.00,"
    source = head + r"Yes, I {\b1}buy{\b0} a\ncar {\i1}now"
    assert lines(source, ".ass") == ["Yes, I <g1>buy</g1> a car <x2/>now"]
    assert rewritten(source, ".ass") == head + r"YES, I {\b1}BUY{\b0} A\nCAR {\i1}NOW"


def test_substation_keeps_its_comments_overrides_and_drawings():
    fields = "0,0:00:01.00,0:00:02.00,Default,Bob,0,0,0,,"
    file = (
        f"[Events]\nComment: {fields}no\nDialogue: {fields}TEXT\nDialogue: {fields}{{\\p1}}m 0 0\n"
    )
    source = file.replace("TEXT", r"{\an8}Hi, I am\Nthe doctor.")
    assert lines(source, ".ass") == ["Hi, I am the doctor."]
    assert rewritten(source, ".ass") == file.replace("TEXT", r"{\an8}HI, I AM\NTHE DOCTOR.")


@pytest.mark.parametrize("answer", ["<b>Hallo", "{\\an8}Hallo", "00:00:05,000 --> 00:00:06,000"])
def test_an_answer_does_not_become_markup(answer):
    text, (warning,) = with_warnings(srt("Hi"), ".srt", answer)
    assert text == srt("Hi")
    assert warning.startswith("line 3: ")


def test_webvtt_escapes_an_answer():
    cue = "WEBVTT\n\n00:01.000 --> 00:02.000\n"
    assert rewritten(f"{cue}Hi", ".vtt", "<b> --> &") == f"{cue}&lt;b&gt; --&gt; &amp;"


@pytest.mark.parametrize(
    ("source", "suffix"),
    [
        ("Just words.", ".srt"),
        (srt("Hi") + "2\n", ".srt"),
        (srt("Hi") + "2\n00:00:0", ".srt"),
        (srt("Hi", "Ho").replace("4,000 -->", "4,000 ->"), ".srt"),
        (srt("Hi", "Ho").replace("05,900", "xx"), ".srt"),
        (srt("Hi"), ".vtt"),
        ("WEBVTT\n\n00:01.000 --> 00:02.000\nHi\n\n00:03.000 --", ".vtt"),
        ("[Events]\nDialogue: 0,0:00", ".ass"),
        ("Just words.", ".ass"),
    ],
)
def test_a_damaged_file_is_refused(source, suffix):
    with pytest.raises(UserError, match=r"file, line \d"):
        lines(source, suffix)
