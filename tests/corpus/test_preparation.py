import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tf_transformer import Corpus, UserError, cli
from tf_transformer.corpus import CleaningConfig, prepare

GOOD = [("A dog runs.", "Ein Hund läuft."), ("A dog runs.", "Ein Hund rennt.")]
FAULTS = {
    "empty": ("drop_empty", ("", "Hier fehlt die ganze englische Seite des Paares.")),
    "too_long": ("drop_too_long", ("a" * 1001, "b" * 1000)),
    "length_ratio": (
        "drop_length_ratio",
        ("Yes.", "Das ist ein ganz anderer und viel längerer Satz."),
    ),
    "copy": ("drop_copies", ("Berlin 2024", "Berlin 2024")),
    "overlap": ("drop_overlap", ("A cat sleeps.", "Eine Katze schläft.")),
    "duplicate": ("drop_duplicates", GOOD[0]),
}
DIRTY = GOOD + [pair for _, pair in FAULTS.values()]
TEST = [("A cat sleeps.", "Ein Kater schläft.")]


def numbered(count):
    return [(f"Dog {n}.", f"Hund {n}.") for n in range(count)]


def tsv(pairs):
    return "".join(f"{source}\t{target}\n" for source, target in pairs)


def test_each_reason_is_counted_with_its_line(write):
    corpus = Corpus.load(write("a.tsv", "en\tde\n\n" + tsv(DIRTY)))
    prepared = prepare(corpus, exclude=[Corpus.from_pairs(TEST)])
    report = prepared.report
    assert (list(prepared.train), len(prepared.train), prepared.validation) == (GOOD, 2, None)
    assert (report.read, report.kept) == (8, 2)
    assert {why: n for why, n in report.dropped.items() if n} == dict.fromkeys(FAULTS, 1)
    assert [report.examples[reason][0].line for reason in FAULTS] == [5, 6, 7, 8, 9, 10]
    assert 'line 8: "Berlin 2024" "Berlin 2024"' in report.summary()
    assert list(corpus) == DIRTY


@pytest.mark.parametrize(("switch", "pair"), FAULTS.values())
def test_each_filter_can_be_switched_off(switch, pair):
    cleaning = CleaningConfig(**{switch: False})
    assert list(prepare(Corpus.from_pairs(DIRTY), cleaning, exclude=[TEST]).train) == [*GOOD, pair]


def test_languages_without_spaces_are_not_wronged():
    pairs = [
        ("A loss may well turn out to be a blessing in disguise.", "塞翁失马。"),
        ("Thank you very much for all of your hard work today.", "お疲れ様でした。"),
        ("The People's Republic of China was founded in October.", "中华人民共和国十月成立。"),
        ("It is raining. " * 40, "雨が降っています。" * 40),
    ]
    pairs += [(target, source) for source, target in pairs]
    assert prepare(Corpus.from_pairs(pairs)).report.kept == len(pairs)
    assert prepare(Corpus.from_pairs([("It is raining. " * 9, "雨。")])).report.kept == 0


def test_histogram():
    report = prepare(Corpus.from_pairs([("a" * 32, "b" * 33), ("a" * 70, "b" * 64)])).report
    assert [tuple(bin.values()) for bin in report.to_json()["lengths"]] == [
        (17, 32, 1, 0),
        (33, 64, 0, 2),
        (65, 128, 1, 0),
    ]


def test_the_held_out_set_is_seeded_and_shares_no_source():
    corpus = Corpus.from_pairs(numbered(200) + [(en, de + "!") for en, de in numbered(200)])
    first, again, other = (prepare(corpus, hold_out=True, seed=seed) for seed in (1, 1, 2))
    assert list(first.validation) == list(again.validation) != list(other.validation)
    assert not dict(first.validation).keys() & dict(first.train).keys()
    assert set(first.validation) < set(corpus)
    report = first.report
    assert (report.kept, report.held_out, report.dropped["overlap"]) == (380, 10, 10)


@pytest.mark.parametrize(("size", "held_out"), [(2, 1), (25_000, 1000)])
def test_the_held_out_size(size, held_out):
    assert len(prepare(Corpus.from_pairs(numbered(size)), hold_out=True).validation) == held_out


@pytest.mark.parametrize("pairs", [[], GOOD, [("a", "a")]])
def test_too_little_to_hold_out(pairs):
    assert prepare(Corpus.from_pairs(pairs)).report.summary()
    with pytest.raises(UserError, match="too small to hold out .*--eval_data"):
        prepare(Corpus.from_pairs(pairs), hold_out=True)


def test_the_fingerprint_follows_the_kept_text_and_its_order(write):
    def fingerprint(pairs):
        return prepare(Corpus.from_pairs(pairs)).fingerprint

    saved = Corpus.load(write("a.tsv", tsv(GOOD * 2).encode("utf-16")))
    assert prepare(saved).fingerprint == fingerprint(GOOD)
    others = [GOOD, GOOD[::-1], GOOD[:1], [("ab", "c")], [("a", "bc")], [("c", "ab")]]
    assert len(set(map(fingerprint, others))) == len(others)


def test_a_prepared_corpus_can_be_prepared_again():
    once = prepare(Corpus.from_pairs(DIRTY), CleaningConfig(drop_duplicates=False)).train
    assert list(prepare(once, exclude=[TEST]).train) == GOOD


def test_a_file_that_changes_afterwards_is_refused(write):
    train = prepare(Corpus.load(write("a.tsv", tsv(DIRTY)))).train
    write("a.tsv", tsv(GOOD))
    with pytest.raises(UserError, match="a.tsv has changed"):
        list(train)


def test_the_command(write, capsys):
    flags = [f"--data={write('a.tsv', tsv(DIRTY))}", f"--data={write('b.tsv', tsv(GOOD))}"]
    flags += [f"--test_data={write('test.tsv', tsv(TEST))}", "--nodrop_copies"]
    assert cli.main(["prepare", *flags, "--json", "--output=out.jsonl"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["read"], report["kept"], report["dropped"]["duplicate"]) == (10, 3, 3)
    assert [(one["data"], one["line"]) for one in report["examples"]["duplicate"]] == [
        ("a.tsv", 8),
        ("b.tsv", 1),
        ("b.tsv", 2),
    ]
    assert list(Corpus.load("out.jsonl")) == [*GOOD, FAULTS["copy"][1]]
    first = json.loads(Path("out.jsonl").read_bytes().splitlines()[0])
    assert first == {"source": "A dog runs.", "target": "Ein Hund läuft."}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data=a.jsonl", "--output=./a.jsonl"], "one of the files being read"),
        (["--data=a.jsonl", "--output=b.tsv"], "end its name in .jsonl"),
        (["--data=b.tsv", "--output=a.jsonl"], "b.tsv, line 2"),
    ],
)
def test_a_failed_command_loses_nothing(write, capsys, flags, message):
    files = {"a.jsonl": '{"en": "a", "de": "b"}', "b.tsv": "a\tb\nc\n"}
    for name, content in files.items():
        write(name, content)
    assert cli.main(["prepare", *flags]) == 1
    assert message in capsys.readouterr().err
    assert {path.name: path.read_text() for path in Path().iterdir()} == files


def test_the_summary_prints_in_an_ascii_locale(write):
    script = Path(__file__).parents[2] / "tools" / "prepare.py"
    command = [sys.executable, script, f"--data={write('a.tsv', tsv(DIRTY))}"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert b"8 pairs read, 3 kept, 5 dropped" in output
