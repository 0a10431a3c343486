import errno
import os
import signal
import subprocess

import pytest
from commands import tool

from tf_transformer import files
from tf_transformer.cli import main, prepare


def contents(directory):
    return {
        str(p.relative_to(directory)): p.read_text() for p in directory.rglob("*") if p.is_file()
    }


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    files.write_text(tmp_path / "a", "old")
    with pytest.raises(ZeroDivisionError), files.atomic_file(tmp_path / "a") as partial:
        partial.write_text(f"{partial.write_text('half') / 0}")
    assert contents(tmp_path) == {"a": "old"}


@pytest.mark.parametrize("fails", [False, True])
def test_a_directory_is_replaced_whole_or_not_at_all(tmp_path, fails):
    files.write_text(tmp_path / "model" / "ours", "old")
    files.write_text(tmp_path / "model" / "notes" / "ours", "theirs")
    try:
        with files.atomic_directory(tmp_path / "model", replace=True) as partial:
            (partial / "ours").write_text("new")
            if fails:
                raise OSError
    except OSError:
        assert fails
    assert contents(tmp_path) == {
        "model/ours": "old" if fails else "new",
        "model/notes/ours": "theirs",
    }


def test_a_kill_between_the_two_renames_is_undone(tmp_path):
    files.write_text(tmp_path / ".previous-model" / "file", "old")
    files.write_text(tmp_path / ".partial-0-model" / "file", "new")
    files.write_text(tmp_path / ".mine", "kept")
    files.recover(tmp_path)
    assert contents(tmp_path) == {"model/file": "old", ".mine": "kept"}


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("write", [files.atomic_file, files.atomic_directory])
def test_a_signal_during_a_write_leaves_nothing(tmp_path, write, name):
    number = getattr(signal, name)
    before = signal.signal(number, signal.SIG_DFL)
    try:
        with pytest.raises(SystemExit) as left, write(tmp_path / "out") as partial:
            (partial / "file" if partial.is_dir() else partial).write_text("half")
            assert signal.getsignal(number) != signal.SIG_DFL
            signal.raise_signal(number)
        assert left.value.code == 128 + number and not list(tmp_path.iterdir())
        assert signal.getsignal(number) == signal.SIG_DFL
    finally:
        signal.signal(number, before)


def test_a_signal_that_the_program_catches_does_not_stop_a_write(tmp_path):
    caught = []
    before = signal.signal(signal.SIGTERM, lambda number, _: caught.append(number))
    try:
        with files.atomic_file(tmp_path / "checkpoint") as partial:
            signal.raise_signal(signal.SIGTERM)
            partial.write_text("whole")
    finally:
        signal.signal(signal.SIGTERM, before)
    assert caught == [signal.SIGTERM] and contents(tmp_path) == {"checkpoint": "whole"}


def test_a_file_that_grows_too_large_is_named_with_the_cure(tmp_path):
    command = ["sh", "-c", 'ulimit -f 10; exec "$@"', "sh", *tool("prepare", "--data=demo:test")]
    done = subprocess.run([*command, "--output=out.jsonl"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert done.stderr.decode() == (
        f"error: Could not write {tmp_path / 'out.jsonl'}: File too large. "
        "Raise the limit on a file's size (ulimit -f), or write to another disk.\n"
    )


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT, errno.EFBIG])
def test_a_librarys_own_error_for_a_failed_write(tmp_path, monkeypatch, capsys, number):
    def export(flags):
        with files.atomic_directory(tmp_path / "1") as out, files.atomic_file(out / "weights"):
            try:
                raise RuntimeError(f"Can't write data (error message = '{os.strerror(number)}')")
            finally:
                raise KeyError("and another while closing")

    monkeypatch.setattr(prepare, "run", export)
    assert main(["prepare", "--data=any"]) == 1
    message = f"error: Could not write {tmp_path / '1'}: {os.strerror(number)}."
    assert capsys.readouterr().err.startswith(message) and not list(tmp_path.iterdir())
    assert files.explain_failed_write(KeyError("a bug")) is None
