import gzip
import json
import os
import pty
import re
import select
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from translator.fake_engine import Attending, FakeEngine

from tf_transformer import Translator, UserError, engines
from tf_transformer.cli import main, streams
from tf_transformer.config import DecodingConfig
from tf_transformer.text.lines import LINE_LIMIT

COMMAND = [sys.executable, Path(__file__).with_name("fake_engine.py"), "translate", "--model=m"]
PATIENCE = 60  # Seconds after which a test that would hang fails instead.


@pytest.fixture
def engine(monkeypatch, tmp_path):
    engine = FakeEngine()
    monkeypatch.setattr(engines, "load", lambda *_, **__: engine)
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("A dog. A cat.\n\nSchläft 😀\n", "utf-8")
    return engine


def translate(*flags):
    return main(["translate", "--model=m", "--input=in.txt", *flags])


def test_a_file_is_translated_to_stdout_or_to_a_file(engine, capsys):
    assert translate() == 0
    assert capsys.readouterr() == ("A DOG. A CAT.\n\nSCHLÄFT 😀\n", "")
    assert translate("--output=new/out.txt") == 0
    assert Path("new/out.txt").read_bytes() == "A DOG. A CAT.\n\nSCHLÄFT 😀\n".encode()
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("für\r\n\r\ndich".encode("utf-16"), []),
        ("fu\u0308r\n\ndich\n".encode("utf-8-sig"), []),
        ("für\n\ndich\n".encode("cp1252"), ["--encoding=cp1252"]),
        ("für\n\ndich\n".encode("cp850"), ["--encoding=cp850"]),
        (gzip.compress("für\n\ndich\n".encode(), mtime=0), []),
    ],
)
def test_files_are_read_as_people_save_them(engine, capsys, content, flags):
    Path("in.txt").write_bytes(content)
    assert translate(*flags) == 0
    assert capsys.readouterr().out == "FÜR\n\nDICH\n"


@pytest.mark.parametrize(("text", "encoding"), [("für", "cp1252"), ("żółw", "cp1250")])
def test_no_encoding_is_guessed(engine, capsys, text, encoding):
    Path("in.txt").write_text(f"A dog.\n{text}\n", encoding)
    assert translate("--output=out.txt") == 1
    assert re.search("in.txt, line 2: .*--encoding", capsys.readouterr().err)
    assert not Path("out.txt").exists()


@pytest.mark.parametrize("last", [b"caf\xe9", b"a" * (LINE_LIMIT + 1)], ids=["byte", "length"])
def test_a_late_bad_line_is_refused_before_any_is_translated(engine, capsys, last):
    Path("in.txt").write_bytes(b"A dog.\n" * 300 + last)
    assert translate("--output=out.txt", "--batch_size=2") == 1
    assert "in.txt, line 301" in capsys.readouterr().err and not engine.seen


def test_only_given_flags_replace_the_engines_settings(engine):
    engine.decoding = DecodingConfig(beam_size=8, length_penalty=1.0)
    assert translate("--n_best=6", "--nosplit_sentences") == 0
    assert engine.decodings == [engine.decoding.replace(n_best=6)]
    assert "A dog. A cat." in engine.seen


def test_n_best_is_one_json_object_for_each_line(engine, capsys):
    assert translate("--n_best=2") == 0
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [len(record["translations"]) for record in records] == [2, 1, 2]
    assert records[2] == {
        "source": "Schläft 😀",
        "translations": [
            {"text": "SCHLÄFT 😀", "score": -1.0, "truncated": False, "warnings": []},
            {"text": "SCHLÄFT* 😀", "score": -2.0, "truncated": False, "warnings": []},
        ],
    }


def test_words_are_aligned_on_request(engine, monkeypatch, capsys):
    aligning = Attending(lambda line: " ".join(reversed(line.upper().split())))
    monkeypatch.setattr(engines, "load", lambda *_, **__: aligning)
    Path("in.txt").write_text("the dog  runs\n\n")
    assert translate("--json", "--alignments") == 0
    records = [json.loads(line)["translations"][0] for line in capsys.readouterr().out.splitlines()]
    assert [one["alignment"] for one in records] == [[[0, 2], [1, 1], [2, 0]], []]
    align = Translator.from_engine(aligning).align
    assert align(["the dog", ""], iter(["DOG THE", "A"])) == [[(0, 1), (1, 0)], []]
    for sides, message in [((["a"], []), "1 sources but 0"), (("a", "b"), "list of strings")]:
        with pytest.raises(UserError, match=message):
            align(*sides)


def test_strict_fails_on_a_warning_after_writing_everything(engine, capsys):
    assert translate("--strict") == 0
    Path("in.txt").write_text("endless\n" * 7 + "A dog.\n")
    assert translate("--strict", "--json", "--output=out.jsonl") == 1
    assert "7 of the lines got a warning" in capsys.readouterr().err
    records = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [len(record["translations"][0]["warnings"]) for record in records] == [1] * 7 + [0]


def test_layout_glossary_and_protection_are_flags(engine, capsys):
    Path("in.txt").write_text("  - a dog\t%s runs  \n")
    Path("terms.csv").write_text("de,en\nWauwau,dog\n")
    for flags in ([], ["--keep_layout"], ["--glossary=terms.csv"], ["--noprotect"]):
        assert translate(*flags) == 0
    assert capsys.readouterr().out.splitlines() == [
        "- A DOG %s RUNS",
        "  - A DOG\t%s RUNS  ",
        "- A WAUWAU %s RUNS",
        "- A DOG %S RUNS",
    ]


def test_pairs_are_scored(engine, capsys):
    Path("targets.txt").write_text("b\n\nbb\n\n\n")
    assert translate("--targets=targets.txt") == 0
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [record["score"] for record in records] == [-13.01, None, -9.02]
    assert records[0] == {"source": "A dog. A cat.", "target": "b", "score": -13.01}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input=missing.txt"], "--input=missing.txt does not exist"),
        (["--input=."], "is a directory"),
        (["--output=."], "is a directory"),
        (["--output=in.txt/out.txt"], "--output=in.txt/out.txt cannot be written"),
        (["--output=./in.txt"], "same file as --input"),
        (["--output=link.txt"], "same file as --input"),
        (["--targets=short.txt", "--output=short.txt"], "same file as --targets"),
        (["--targets=short.txt"], "in.txt has 3 lines but short.txt has 1"),
        (["--targets=short.txt", "--beam_size=2"], "leave --beam_size out"),
        (["--targets=short.txt", "--keep_layout"], "leave --keep_layout out"),
        (["--glossary=missing.tsv"], "--glossary=missing.tsv is not a file"),
        (["--glossary=short.txt"], "short.txt"),
        (["--glossary=short.txt", "--noprotect"], "takes no glossary"),
        (["--glossary=short.txt", "--output=short.txt"], "same file as --glossary"),
        (["--alignments"], "give --json"),
        (["--alignments", "--json"], "gives no alignments"),
        (["--batch_size=0"], "batch_size must be"),
        (["--top_k=5", "--beam_size=2"], "uses no beam"),
        (["--beam_size=0"], "beam_size must be"),
        (["--n_best=5"], "raise beam_size"),
        (["--encoding=klingon"], "no encoding 'klingon'"),
    ],
)
def test_mistakes_get_one_message_and_harm_no_file(engine, capsys, flags, message):
    Path("short.txt").write_text("b\n")
    Path("link.txt").hardlink_to("in.txt")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert translate(*flags) == 1
    out, error = capsys.readouterr()
    assert message in error
    assert (out, error.count("\n")) == ("", 1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_failure_half_way_leaves_the_earlier_output(engine, capsys):
    def fail_on_the_cat(text):
        if "cat" in text:
            raise UserError("The engine failed.")
        return text

    engine.function = fail_on_the_cat
    Path("in.txt").write_text("A dog.\n" * 100 + "A cat.\n")
    Path("out.txt").write_text("earlier")
    assert translate("--output=out.txt", "--batch_size=1") == 1
    assert "A dog." in engine.seen
    assert "The engine failed." in capsys.readouterr().err
    assert Path("out.txt").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["in.txt", "out.txt"]


def test_line_numbers_and_seeds_carry_on_from_chunk_to_chunk(engine, capsys):
    Path("in.txt").write_text("A dog.\n" * 69 + "endless\n")
    assert translate("--batch_size=1", "--top_k=3", "--seed=1") == 0
    assert "line 70: the translation hit" in capsys.readouterr().err
    assert len({decoding.seed for decoding in engine.decodings}) == 70


def test_a_named_pipe_is_written_to_and_not_replaced(engine):
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert translate("--output=pipe") == 0
    assert os.read(reader, 6) == b"A DOG."
    os.close(reader)


@pytest.mark.parametrize("gather", [streams.chunks, streams.Arrivals])
@pytest.mark.parametrize(
    ("line", "most"), [("a", 10), ("a" * streams.CHUNK_CHARACTERS, 1)], ids=["short", "long"]
)
def test_reading_stays_within_two_chunks_of_translating(gather, line, most):
    taken = []

    def rows():
        for number in range(100):
            assert number - len(taken) <= 2 * most
            yield line, str(number)

    for chunk in gather(rows(), 10):
        assert len(chunk) <= most
        taken += [int(number) for _, number in chunk]
    assert taken == list(range(100))


def test_lines_before_a_fault_on_a_pipe_are_answered():
    answered = threading.Event()

    def rows():
        yield ("first",)
        assert answered.wait(PATIENCE)
        raise UserError("broken")

    arrivals = iter(streams.Arrivals(rows(), 10))
    assert next(arrivals) == [("first",)]
    answered.set()
    with pytest.raises(UserError, match="broken"):
        next(arrivals)


def read(descriptor):
    assert select.select([descriptor], [], [], PATIENCE)[0], "No answer came."
    return os.read(descriptor, 4096)


def test_a_waiting_pipe_is_answered_in_utf8_and_a_closed_one_ends_quietly():
    environment = os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(COMMAND, bufsize=0, env=environment, **pipes) as process:
        for line in ("für\n", "\n", "dich\n"):
            process.stdin.write(line.encode())
            assert read(process.stdout.fileno()) == line.upper().encode()
        process.stdout.close()
        process.stdin.write(b"more\n")
        assert process.wait(PATIENCE) == 0
        assert process.stderr.read() == b""


def test_a_terminal_is_answered_line_by_line():
    ours, theirs = pty.openpty()
    with subprocess.Popen(COMMAND, stdin=theirs, stdout=subprocess.PIPE) as process:
        try:
            os.write(ours, b"a dog\n")
            assert read(process.stdout.fileno()) == b"A DOG\n"
            os.write(ours, b"\x04")
            assert process.wait(PATIENCE) == 0
        finally:
            os.close(ours)
            os.close(theirs)


def test_a_file_gets_a_progress_bar_that_stays_out_of_the_output(tmp_path):
    (tmp_path / "in.txt").write_text("a dog\n" * 7)
    ours, theirs = pty.openpty()
    with (tmp_path / "in.txt").open() as text:
        environment = os.environ | {"TERM": "xterm"}
        out = subprocess.check_output(COMMAND, stdin=text, stderr=theirs, env=environment)
    assert out == b"A DOG\n" * 7
    assert b"7/7" in read(ours)
    os.close(ours)
    os.close(theirs)


def test_redirection_cannot_make_the_output_the_input(tmp_path):
    path = tmp_path / "in.txt"
    path.write_text("a dog\n")
    with path.open() as text, path.open("a") as appended:
        result = subprocess.run(COMMAND, stdin=text, stdout=appended, stderr=subprocess.PIPE)
    assert b"Standard output is the same file" in result.stderr
    assert path.read_text() == "a dog\n"


def test_the_command_imports_nothing_that_a_small_machine_lacks():
    heavy = {"tensorflow", "keras", "rich", "sacrebleu", "sacremoses"}
    code = f"import sys, tf_transformer.cli.translate; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
