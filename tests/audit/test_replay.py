"""Reading: damage and an early end are told apart."""

import hashlib
import json
from codecs import BOM_UTF8

import pytest
from support.errand import Errand

from loopchart import AutoLoop, Completed, LogError, NeedsContinuation, fork, replay, resume, run
from loopchart.audit import DamagedLog, reader
from loopchart.testing import Script, assert_replays

ACTORS = {
    "dispatcher": lambda prompt, attempt: f"résultat {attempt}",
    "verifier": lambda result, n: Completed(result) if n == 3 else NeedsContinuation(result, "on"),
}


@pytest.fixture
def lines(log):
    run(AutoLoop("go", 3), log=log, fsync=False, **ACTORS)
    return log.read_bytes().splitlines(keepends=True)


def rechained(lines):
    """Chains lines as docs/log.md says, without the project's code."""
    previous = b""
    for line in lines:
        body = line[: line.rindex(b',"hash":"')]
        previous = hashlib.sha256(previous + body).hexdigest()[:32].encode()
        yield body + b',"hash":"' + previous + b'"}\n'


def test_the_chain_is_as_documented(log, lines):
    assert list(rechained(lines)) == lines
    assert replay(log).last_hash == json.loads(lines[-1])["hash"]


@pytest.mark.parametrize(
    ("damage", "line"),
    [
        (lambda lines: [*lines[:2], lines[2].replace(b" 1", b" 9"), *lines[3:]], 3),
        (lambda lines: lines[:3] + lines[4:], 4),
        (lambda lines: [*lines[:3], lines[4], lines[3], *lines[5:]], 4),
        (lambda lines: [*lines[:3], lines[2], *lines[3:]], 4),
        (lambda lines: [lines[0].replace(b'"go"', b'"no"'), *lines[1:]], 1),
        (lambda lines: lines[1:], 1),
        (lambda lines: [*lines[:4], lines[4][:30], *lines[5:]], 5),
        (lambda lines: [*lines[:-1], lines[-1].replace(b" 3", b" 4").rstrip()], 8),
        (lambda lines: [b"\n", b"\n", lines[0], b"\xff\n"], 4),
    ],
)
def test_damage_names_its_first_line_and_a_resume_leaves_it_alone(damage, line, log, lines):
    damaged = b"".join(damage(lines))
    log.write_bytes(damaged)
    for read in (replay, resume):
        with pytest.raises(DamagedLog, match=f"line {line}:") as caught:
            read(log)
        assert caught.value.line == line
    assert log.read_bytes() == damaged


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n \r\n"),
        lambda data: BOM_UTF8 + data,
        bytes.rstrip,
    ],
)
def test_a_log_that_went_through_an_editor_verifies_and_resumes(resave, log, lines):
    whole = replay(log)
    log.write_bytes(resave(b"".join(lines)))
    assert (replay(log).result, replay(log).last_hash) == (whole.result, whole.last_hash)
    log.write_bytes(resave(b"".join(lines[:4])))
    assert resume(log, **ACTORS) == assert_replays(log) == whole.result


def test_a_log_that_stops_early_is_unfinished(log, lines):
    log.write_bytes(b"".join(lines[:3]))
    replayed = replay(log)
    assert (replayed.finished, replayed.result, replayed.state) == (False, None, "verifying")
    with pytest.raises(AssertionError, match="unfinished"):
        assert_replays(log)


def test_a_torn_end_is_set_aside_on_resume(log, lines):
    log.write_bytes(b"".join(lines[:3]) + lines[3][:40])
    assert resume(log, **ACTORS) == assert_replays(log)
    assert log.with_name("run.jsonl.torn").read_bytes() == lines[3][:40] + b"\n"


def test_resuming_a_finished_run_needs_no_actor_and_writes_nothing(log, lines):
    assert resume(log).status == "completed"
    assert log.read_bytes() == b"".join(lines)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no run"),
        (b'{"loopch', "holds no run"),
        (b"# notes\n", "not a loopchart log"),
        (b'{"level":"info"}\n', "not a loopchart log"),
        (bytes(range(256)), "not a loopchart log"),
        (b'{"loopchart":3,"chained":"otherwise"}\n', "format 3.*upgrade"),
    ],
)
def test_a_file_that_is_no_log_of_ours_is_refused_untouched(content, message, log):
    log.write_bytes(content)
    for read in (replay, resume):
        with pytest.raises(LogError, match=message):
            read(log)
    assert log.read_bytes() == content


def test_a_log_never_makes_its_reader_import_anything(log, lines):
    lines[0] = lines[0].replace(b'"machine":"auto"', b'"machine":"this:d"')
    log.write_bytes(b"".join(rechained(lines)))
    with pytest.raises(LogError, match="not built in"):
        replay(log)


def test_a_users_machine_must_be_named(log):
    result = run(Errand(), fetch=Script(1), log=log)
    with pytest.raises(LogError, match=r"'Errand'.*machine="):
        replay(log)
    assert replay(log, machine=Errand).result == result


@pytest.mark.parametrize("depth", [150, 1_000_000])
def test_a_line_nested_past_the_limit_is_refused(depth, log, lines):
    nested = b"[" * depth + b"]" * depth
    lines[2] = lines[2].replace('"résultat 1"'.encode(), nested)
    log.write_bytes(b"".join(rechained(lines)))
    with pytest.raises(LogError, match="nested more than 100 levels"):
        replay(log)


def test_a_line_past_the_size_limit_is_refused(log, lines, monkeypatch):
    monkeypatch.setattr(reader, "MAX_LINE_BYTES", 2**20)
    log.write_bytes(lines[0] + b"x" * 2**22)
    with pytest.raises(DamagedLog, match="line 2: it is longer than 1 MiB"):
        replay(log)


def test_the_state_and_context_at_any_step(log, lines):
    seen = [
        (each.state, each.context.iterations) for each in (replay(log, until=n) for n in range(4))
    ]
    assert seen == [("idle", 0), ("dispatching", 1), ("verifying", 1), ("dispatching", 2)]
    with pytest.raises(LogError, match="no step 8: its last is 7"):
        replay(log, until=8)


def test_a_fork_names_its_parent_leaves_it_alone_and_goes_its_own_way(log, lines, tmp_path):
    child = tmp_path / "fork.jsonl"
    fork(log, 2, child)
    then, forked = replay(log, until=2), replay(child)
    parent = forked.header.parent
    assert (parent.run, parent.step, parent.hash) == (then.run_id, 2, then.last_hash)
    assert forked.pending[0].id != then.pending[0].id
    result = resume(child, dispatcher=Script(), verifier=Script(Completed("early")))
    assert (result.iterations, result.final_result) == (1, "early")
    assert log.read_bytes() == b"".join(lines)
    with pytest.raises(LogError, match="exists already"):
        fork(log, 2, child)
