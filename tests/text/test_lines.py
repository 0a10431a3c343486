import bz2
import gzip
import io
import itertools
import lzma
import random
import sys
import tarfile
import unicodedata
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tf_transformer import UserError
from tf_transformer.text.lines import LINE_LIMIT, clean, read_lines

zstd = pytest.importorskip("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")

LINES = ["Grüße aus Köln.", "", "„Das ist groß“, sagte er – für 5 €.", "The end"]
TEXT = "\n".join(LINES) + "\n"
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, zstd.compress]


def read(content, **options):
    return list(read_lines(io.BytesIO(content), name="in.txt", **options))


class Pipe:
    """Gives its chunks one at a time, and counts them."""

    def __init__(self, chunks):
        self._chunks = iter(chunks)
        self.reads, self._rest = 0, b""

    def read1(self, size):
        self.reads += not self._rest
        data = self._rest or next(self._chunks, b"")
        self._rest = data[size:]
        return data[:size]

    def read(self, size):
        raise AssertionError("This would wait for a full buffer.")


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (" a\tb\rc\x85d\u2028e\u2029f\x0bg\x00h\r\n", "a b c d e f g h"),
        ("one\r\ntwo", "one two"),
        ("Cafe\u0301", "Café"),
        ("\ufeff\x1b[32mgreen\x1b[0m", "green"),
        ("5\xa0m²  … 👩\u200d🎨 می\u200cروم", "5\xa0m²  … 👩\u200d🎨 می\u200cروم"),
        ("a\udcffb", "a\ufffdb"),
    ],
)
def test_clean(raw, expected):
    assert clean(raw) == expected


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.sampled_from("ae\u0301\u0323 \t\r\n\x85\u2028\ufeff\x1b[m\xa0한\u1112\u1161")))
def test_clean_text_is_one_stable_nfc_line(raw):
    text = clean(raw)
    assert clean(text) == text == unicodedata.normalize("NFC", text)
    assert len(text.splitlines()) <= 1


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_encodings_and_line_ends(encoding, end):
    assert read(TEXT.replace("\n", end).encode(encoding)) == LINES
    assert read(end.join(LINES * 3).encode(encoding)) == LINES * 3


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compression_is_known_by_content(compress, tmp_path):
    (tmp_path / "plain.txt").write_bytes(compress(TEXT.encode("utf-16")))
    assert list(read_lines(tmp_path / "plain.txt")) == LINES
    assert read(compress(b"")) == []
    with pytest.raises(UserError, match="in.txt is cut short or damaged"):
        read(compress(TEXT.encode())[:-9])


def test_breaks_inside_a_line_do_not_end_it():
    assert read("a\rb\nc\x85d\r\ne\u2028f\x0cg\n".encode()) == ["a b", "c d", "e f g"]
    assert read(b"a\rb\rc\n") == ["a b c"]


def test_returns_end_lines_although_an_editor_added_a_last_line_feed():
    assert read(b"1\r2\r3\r4\r5\r6\r7\n") == list("1234567")


@pytest.mark.parametrize("stray", [b"\xff", b"\xc3", b"\x81", b"\xe9"])
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_a_stray_byte_is_refused_with_its_line_after_the_lines_before_it(stray, end):
    content = end.join(["schön".encode()] * 9 + [b"a" + stray + b" b", b"more"])
    lines = read_lines(io.BytesIO(content), name="in.txt")
    assert list(itertools.islice(lines, 9)) == ["schön"] * 9
    with pytest.raises(UserError, match="in.txt, line 10: this is not UTF-8.*--encoding"):
        next(lines)


def test_nul_is_a_space_once_the_encoding_is_named():
    assert read(b"one\x00two\n", encoding="utf-8") == ["one two"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Grüße aus Köln.", "cp1252"),
        ("Zażółć gęślą.", "cp1250"),
        ("Собака бежит.", "cp1251"),
        ("犬が走っています。", "shift_jis"),
        ("狗在公园里跑。", "gbk"),
        ("Plain words.", "utf-16-le"),
        ("Plain words.", "utf-16-be"),
    ],
)
def test_other_encodings_are_refused_until_named(text, encoding):
    content = f"{text}\n".encode(encoding)
    with pytest.raises(UserError, match="in.txt, line 1: .*--encoding"):
        read(content)
    assert read(content, encoding=encoding) == [text]


@pytest.mark.parametrize("encoding", ["klingon", "base64"])
def test_unknown_encoding(encoding):
    with pytest.raises(UserError, match=f"no encoding '{encoding}'"):
        read(b"a", encoding=encoding)


def test_files_that_are_not_text(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("sheet", "text")
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.add(tmp_path / "a.xlsx")
    (tmp_path / "a.bin").write_bytes(random.Random(0).randbytes(5000))
    causes = dict.fromkeys(["a.xlsx", "a.tgz", "a.bin"], "An archive or an Office file")
    for name, cause in (causes | {"no": "No such file", "": "directory"}).items():
        with pytest.raises(UserError, match=f"{name}.*{cause}"):
            list(read_lines(tmp_path / name))


def test_a_line_is_given_as_soon_as_it_has_arrived():
    pipe = Pipe([b"\n", b"B\r\n", b"sch\xc3", b"\xb6n\nrest"])
    lines = read_lines(pipe)
    assert [(next(lines), pipe.reads) for _ in range(3)] == [("", 1), ("B", 2), ("schön", 4)]


def test_the_line_limit():
    assert read(b"a" * LINE_LIMIT + b"\r\nb") == ["a" * LINE_LIMIT, "b"]
    with pytest.raises(UserError, match="in.txt, line 2: longer than the limit"):
        read(b"b\n" + b"a" * (LINE_LIMIT + 1) + b"\n")


def test_an_endless_line_is_refused_early():
    pipe = Pipe(iter(lambda: b"a" * 100_000, None))
    with pytest.raises(UserError, match="line 1: longer than the limit"):
        list(read_lines(pipe))
    assert pipe.reads < 5 * LINE_LIMIT // 100_000


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text("aö€犬😀 \t\x85\u2028", max_size=6), max_size=9),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from([bytes, gzip.compress]),
    st.integers(1, 7),
)
def test_lines_do_not_depend_on_how_bytes_arrive(lines, end, encoding, compress, size):
    content = compress("".join(line + end for line in lines).encode(encoding))
    pipe = Pipe(content[start : start + size] for start in range(0, len(content), size))
    assert list(read_lines(pipe)) == [clean(line) for line in lines]


def outcome(source, caplog):
    """The lines, and the warnings and error that go with them."""
    caplog.clear()
    lines = []
    try:
        lines.extend(read_lines(source, name="in.txt"))
    except UserError as error:
        lines.append(str(error))
    return lines, caplog.messages


WORDS = ["a dog", "schön", "groß“", "„Größe ändern“", "Собака бежит", "犬が走る", "\0", "\ufeff"]
PIECES = [
    *(word.encode(code, "ignore") for word in WORDS for code in ("utf-8", "cp1252", "cp1251")),
    *[b"\n", b"\r", b"\r\n"] * 5,
    *[b"\xff", b"\xfe", b"\xc3", b"\r" * 4, "A wide line\n".encode("utf-16-le")],
]


@settings(
    max_examples=300,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(st.sampled_from(PIECES), max_size=14).map(b"".join),
    st.sampled_from([bytes, bytes, bytes, gzip.compress]),
    st.lists(st.integers(1, 12), min_size=1, max_size=4),
)
def test_the_same_bytes_read_alike_from_a_pipe_and_a_file(tmp_path, caplog, raw, pack, sizes):
    (tmp_path / "in.txt").write_bytes(content := pack(raw))
    stream = io.BytesIO(content)
    pipe = Pipe(map(stream.read, itertools.cycle(sizes)))
    assert outcome(pipe, caplog) == outcome(tmp_path / "in.txt", caplog)
