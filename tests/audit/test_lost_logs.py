"""A log that is taken away under a live run, or cut by a power cut, loses and repeats nothing."""

import errno
import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.cli import wait_until
from support.drivers import each_driver

from loopchart import AutoLoop, Completed, LogError, NeedsContinuation, Stepper, replay, resume, run
from loopchart.audit import DamagedLog, LogLocked, WriteFailed, disk
from loopchart.audit.reader import LogReader
from loopchart.testing import Script

MISHAPS = {
    "deleted": 'rm "$LOG"',
    "its folder deleted": 'rm -r "$(dirname "$LOG")"',
    "moved": 'mv "$LOG" "$LOG.old"',
    "emptied": ': > "$LOG"',
    "cut": 'head -n 1 "$LOG" > "$LOG.x"; cat "$LOG.x" > "$LOG"',
    "replaced by a copy": 'cp "$LOG" "$LOG.x"; mv "$LOG.x" "$LOG"',
    "replaced by an old copy": 'head -n 2 "$LOG" > "$LOG.x"; mv "$LOG.x" "$LOG"',
}
each_mishap = pytest.mark.parametrize("mishap", MISHAPS.values(), ids=MISHAPS)


@pytest.fixture
def log(tmp_path, monkeypatch):
    (path := tmp_path / "logs" / "run.jsonl").parent.mkdir()
    monkeypatch.setenv("LOG", str(path))
    return path


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return folder


def shell(command):
    subprocess.run(command, shell=True, check=True)


def verifier(result, attempt):
    return Completed(result) if attempt == 3 else NeedsContinuation(result, "on")


def run_with(mishap, log, drive=run):
    def dispatcher(prompt, attempt):
        if attempt == 2:
            shell(mishap)
        return attempt

    return drive(AutoLoop("go"), dispatcher=dispatcher, verifier=verifier, log=log, fsync=False)


@each_driver
@each_mishap
def test_the_log_is_whole_at_the_end(mishap, drive, log, temporary):
    assert run_with(mishap, log, drive) == replay(log).result
    assert log.stat().st_mode & 0o777 == 0o600
    assert not [each for each in temporary.rglob("*") if each.is_file()]


@pytest.mark.parametrize("mishap", ['echo mine > "$LOG"', 'echo mine >> "$LOG"'])
def test_what_was_put_in_its_place_is_set_aside(mishap, log):
    assert run_with(mishap, log) == replay(log).result
    assert "mine" in log.with_name("run.jsonl.torn").read_text()


@each_mishap
def test_a_second_driver_is_refused_before_and_after_the_repair(mishap, log):
    with Stepper(AutoLoop("go"), log=log) as stepper:
        [call] = stepper.start().calls
        shell(mishap)
        with pytest.raises(LogLocked):
            Stepper.open(log)
        stepper.answer(call, 1)
        for each in (log, *log.parent.glob("*.old")):
            with pytest.raises(LogLocked):
                Stepper.open(each)


KILLED = """
import os, sys, loopchart
def dispatcher(prompt, attempt):
    if attempt == 2:
        os.system(sys.argv[1])
        os.kill(os.getpid(), 9)
verifier = lambda *_: loopchart.NeedsContinuation(1, "on")
loop = loopchart.AutoLoop("go")
loopchart.run(loop, dispatcher=dispatcher, verifier=verifier, log=os.environ["LOG"])
"""


@each_mishap
def test_a_kill_at_once_loses_nothing(mishap, log):
    assert subprocess.run([sys.executable, "-c", KILLED, mishap]).returncode == -9
    dispatcher = Script(2, 3)
    assert resume(log, dispatcher=dispatcher, verifier=verifier) == replay(log).result
    assert [attempt for _, attempt in dispatcher.calls] == [2, 3]


def test_a_killed_runs_spare_gives_way_to_a_new_run_and_to_another_log(log, tmp_path):
    other = run_with(":", tmp_path / "other.jsonl")
    subprocess.run([sys.executable, "-c", KILLED, ":"])
    shutil.copy(tmp_path / "other.jsonl", log)
    assert resume(log) == other
    log.unlink()
    subprocess.run([sys.executable, "-c", KILLED, 'rm "$LOG"'])
    assert run_with(":", log) == replay(log).result


def test_a_reader_that_follows_goes_on_in_the_new_file(log):
    with Stepper(AutoLoop("go"), log=log) as stepper, LogReader(log) as reader:
        [call] = stepper.start().calls
        assert [record.n for record in reader] == [1]
        log.unlink()
        stepper.answer(call, 1)
        assert [record.n for record in reader] == [2]


def test_with_no_room_for_a_spare_a_deleted_log_is_put_back_and_an_emptied_one_stops_the_run(
    log, temporary
):
    (temporary / f"loopchart-{os.geteuid()}").write_text("not a folder")
    assert run_with(MISHAPS["deleted"], log) == replay(log).result
    log.unlink()
    with pytest.raises(WriteFailed, match="was truncated"):
        run_with(MISHAPS["emptied"], log)


def test_a_goal_whose_log_was_deleted_gets_it_back_during_the_turn_and_outlives_a_kill(sh):
    agent = (
        "echo turn >> ../turns; if [ -e ../hung ]; then touch $LOOPCHART_DONE_FILE; "
        "elif [ -e first ]; then sleep .1; rm run.jsonl; echo yes > ../hung; sleep 60; "
        "else touch first; fi"
    )
    driver = sh.start("goal", "x", "--log", "run.jsonl", "--check", "true", "--agent", agent)
    sh.wait_for("../hung")
    wait_until((sh.folder / "run.jsonl").exists)
    driver.kill()
    driver.communicate()
    assert sh("resume", "last", "--json").json["iterations"] == 2
    assert sh.read("../turns").count("turn") == 3


def test_a_workflow_whose_log_was_stashed_says_so_and_deploys_once(sh):
    git = "git -c user.name=a -c user.email=a@example.com"
    shell(f"cd {sh.folder}; git init -q .; {git} commit -q --allow-empty -m first")
    flow = sh.write(
        "../flow.toml",
        f"[nodes.work]\ncommand = {json.dumps(f'{git} stash -uq; git stash pop -q; true')}\n"
        '[nodes.deploy]\nneeds = ["work"]\ncommand = "echo deployed >> ../effects"\n',
    )
    assert "has been put back" in sh("graph", "run", flow, "--log", "run.jsonl").text
    assert [each["status"] for each in sh("runs", "--json").json["runs"]] == ["succeeded"]
    sh("resume", "last")
    assert sh.read("../effects") == "deployed\n"


@pytest.mark.parametrize(
    "cut",
    [
        lambda last: last + bytes(4096),
        lambda last: last + b'{"n":9,"t":1' + bytes(4096),
        lambda last: bytes(60) + last[60:],
        lambda last: last[:20] + bytes(40) + last[60:] + bytes(100),
        lambda last: last[:-1] + bytes(10),
    ],
    ids=range(5),
)
def test_nuls_after_a_power_cut_are_a_torn_end(cut, log):
    result = run_with(":", log)
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join(lines[:3]) + cut(lines[3]))
    assert replay(log).torn
    assert resume(log, dispatcher=lambda _, n: n, verifier=verifier) == replay(log).result == result
    assert b"\0" in log.with_name("run.jsonl.torn").read_bytes()


def test_nuls_before_whole_lines_are_damage(log):
    run_with(":", log)
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join([*lines[:3], bytes(20) + lines[3][20:], *lines[4:]]))
    with pytest.raises(DamagedLog, match="line 4: it holds NULs"):
        resume(log)


def test_a_file_system_with_no_locks_gets_a_clear_error(log, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    with Stepper(AutoLoop("go"), log=log) as stepper:
        stepper.start()
    monkeypatch.setattr(fcntl, "flock", refuse)
    assert replay(log).steps == 1
    with pytest.raises(LogError, match=r"cannot lock .*run\.jsonl: No locks available.*local disk"):
        Stepper.open(log)


def test_macos_is_asked_to_empty_the_drives_cache(log, monkeypatch):
    asked = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda *args: asked.append(args))
    disk.sync_data(7)
    assert asked == [(7, 51)]


def test_a_read_only_log_gives_its_result_and_is_refused_more_before_any_call(log, monkeypatch):
    result = run_with(":", log)
    (parked := log.with_name("parked.jsonl")).write_bytes(
        b"".join(log.read_bytes().splitlines(keepends=True)[:3])
    )
    really_open = os.open

    def open_read_only(path, flags, *args):  # permissions would not stop a test that runs as root
        if Path(path).parent == log.parent and flags & (os.O_RDWR | os.O_WRONLY):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return really_open(path, flags, *args)

    monkeypatch.setattr(os, "open", open_read_only)
    assert resume(log) == result
    with pytest.raises(LogError, match=r"cannot write the log .* Read-only"):
        resume(parked, dispatcher=Script(), verifier=Script())


def test_a_log_that_cannot_be_put_back_stops_the_run_which_resumes_from_the_spare(log):
    with pytest.raises(WriteFailed, match="can be resumed"):
        run_with('rm -r "$(dirname "$LOG")"; touch "$(dirname "$LOG")"', log)
    log.parent.unlink()
    dispatcher = Script(2, 3)
    assert resume(log, dispatcher=dispatcher, verifier=verifier) == replay(log).result
    assert [attempt for _, attempt in dispatcher.calls] == [2, 3]
