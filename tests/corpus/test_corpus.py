import os
import subprocess
import sys
from pathlib import Path

import pytest

from tf_transformer import Corpus, UserError
from tf_transformer.corpus import prepare


def aligned(write, source, target):
    return Corpus.load(f"{write('a.en', source)},{write('a.de', target)}")


def test_breaks_inside_a_sentence_never_shift_the_alignment(write):
    corpus = aligned(write, "a\rb\nc\x85d\ne\n", "A\r\nC\r\nE\u2028F\tG\r\n")
    assert list(corpus) == [("a b", "A"), ("c d", "C"), ("e", "E F G")]


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("a\n\n\nd\n", "A\nB\n\nD", [("a", "A"), ("", "B"), ("", ""), ("d", "D")]),
        ("a\n\n \n\x1a", "A", [("a", "A")]),
        ("a\nb\n", "A\n\n", [("a", "A"), ("b", "")]),
        ("", "", []),
    ],
)
def test_blank_lines(write, source, target, expected):
    corpus = aligned(write, source, target)
    assert (len(corpus), bool(corpus), list(corpus)) == (len(expected), bool(expected), expected)


@pytest.mark.parametrize("tail", ["", "\n\n\n"])
def test_unequal_sides_are_refused_even_if_blank_lines_fill_the_gap(write, tail):
    with pytest.raises(UserError, match="a.en has 3 lines but a.de has 2"):
        list(aligned(write, "a\nb\nc\n", "A\nC\n" + tail))


def test_length_is_counted_once_and_passes_are_independent(write, monkeypatch):
    corpus = aligned(write, "a\nb\n", "A\nB\n")
    assert list(zip(corpus, corpus, strict=True))[1] == (("b", "B"), ("b", "B"))
    monkeypatch.setattr(corpus, "_rows", None)
    assert len(corpus) == 2


@pytest.mark.parametrize(
    ("plain", "accented", "few"), [(1000, 0, 10), (100, 0, 5), (30, 0, 1), (2, 2, 2), (0, 50, 5)]
)
def test_a_few_bad_bytes_are_dropped_and_more_are_refused(write, plain, accented, few):
    def corpus(damaged):
        lines = [b"plain"] * plain + ["schön".encode()] * accented + [b"sch\xf6n"] * damaged
        return aligned(write, b"word\n" * len(lines), b"\n".join(lines))

    assert prepare(corpus(few)).report.dropped["undecodable"] == few
    with pytest.raises(UserError, match=f"a.de, line {plain + accented + 1}: .*--encoding"):
        prepare(corpus(few + 1))


def test_a_bad_byte_is_warned_of_once(write, caplog):
    corpus = aligned(write, b"a\nb\n", "ä\n".encode() + b"sch\xf6n\n")
    assert corpus and list(corpus) == list(corpus)
    assert caplog.text.count("line 2: a byte that cannot be decoded") == 1


def test_several_corpora_and_a_changed_directory(write, monkeypatch):
    corpus = Corpus.load([Path(write("a.tsv", "a\tA\n")), write("b.csv", "b,B\n")])
    monkeypatch.chdir("..")
    assert list(corpus) == [("a", "A"), ("b", "B")]
    assert corpus.name == "a.tsv + b.csv"


def test_paths_with_commas_and_tildes(write, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    write("May, 2024.tsv", "a\tb\n"), write("x,1.en", "c\n"), write("x,1.de", "d\n")
    assert list(Corpus.load("May, 2024.tsv")) == [("a", "b")]
    assert list(Corpus.load("x,1.en,~/x,1.de")) == [("c", "d")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a,missing", "^missing does not exist"),
        ("a,", "lacks the name of a file"),
        ("Multi30K:test", "Did you mean multi30k"),
        ("folder", "folder is a directory"),
        ("a,pipe", "pipe is a pipe"),
        ("a,b,c", "could mean a and b,c or a,b and c"),
        ("c,c,c", "more than two files"),
        ("a.tsv,b.tsv", "these hold both sides"),
        (["a", "b"], "SOURCE_FILE,TARGET_FILE"),
        ([], "No data"),
    ],
)
def test_load_refuses_at_once(write, data, message):
    for name in ("a", "b", "c", "a,b", "b,c"):
        write(name, "text\n")
    write("a.tsv", "a\tb\n"), write("b.tsv", "c\td\n")
    Path("folder").mkdir()
    os.mkfifo("pipe")
    with pytest.raises(UserError, match=message):
        Corpus.load(data)


def test_files_that_contradict_the_languages(write, caplog):
    data = f"{write('a.de', 'Hund')},{write('a.en', 'dog')}"
    assert Corpus.load(data, "de", "en").languages == Corpus.load(data).languages == ["de", "en"]
    assert not caplog.text
    with pytest.raises(UserError, match="go from de to en.*Swap the files"):
        Corpus.load(data, "en", "de")
    assert Corpus.load(data, "de", "fr").languages == ["de", "fr"]
    assert "correct the flags" in caplog.text


def test_from_pairs():
    corpus = Corpus.from_pairs(iter([["Cafe\u0301 ", "a\nb"]]))
    assert list(corpus) == list(corpus) == [("Café", "a b")]
    for wrong in "ab", ("a",), ("a", None), {"en": "a", "de": "b"}:
        with pytest.raises(UserError, match="Pair 2 must be two strings"):
            Corpus.from_pairs([("a", "b"), wrong])


def test_nothing_heavy_is_imported():
    code = "import sys, tf_transformer.cli.prepare; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"tensorflow", "tensorflow_datasets", "keras", "rich"} & set(modules)
