"""Writing: ahead of the calls, exact, private, and by one writer."""

import errno
import json
import logging
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import jsonschema
import pytest
import structlog
from hypothesis import given
from hypothesis import strategies as st
from support.drivers import each_driver, run_async
from support.errand import Errand, Fetched, Missed
from support.logs import notes, records

from loopchart import (
    AutoLoop,
    Completed,
    LogError,
    NeedsContinuation,
    Stepper,
    Usage,
    replay,
    resume,
    run,
)
from loopchart.audit import LogLocked, log_file
from loopchart.audit.format import json_schema
from loopchart.audit.reader import LogReader
from loopchart.engine.errors import UnloggableValue
from loopchart.testing import Script

SCHEMA = Path(__file__).parents[2] / "docs" / "log.schema.json"


def complete(result, attempt):
    return Completed(result)


def run_returning(value, log):
    return run(AutoLoop("go"), dispatcher=lambda *_: value, verifier=complete, log=log, fsync=False)


@pytest.fixture
def syncs(monkeypatch):
    """The log's size at each sync."""
    sizes, sync = [], log_file.sync_data

    def watched(descriptor):
        sync(descriptor)
        sizes.append(os.fstat(descriptor).st_size)

    monkeypatch.setattr(log_file, "sync_data", watched)
    return sizes


@each_driver
def test_a_call_is_on_disk_and_synced_before_it_starts(drive, log, syncs):
    def actor(*_):
        return Completed([records(log)[-1]["calls"][0]["actor"], syncs[-1] == log.stat().st_size])

    seen = []
    result = drive(
        AutoLoop("go"), dispatcher=lambda *_: seen.append(actor().result), verifier=actor, log=log
    )
    assert [*seen, result.final_result] == [["dispatcher", True], ["verifier", True]]
    assert syncs[-1] == log.stat().st_size


def test_calls_that_end_together_share_a_sync(log, syncs):
    run_async(Errand(width=40), fetch=Script(*range(40)), log=log)
    assert len(records(log)) == 41
    assert len(syncs) <= 5


def test_the_file_is_private_even_if_it_was_there_empty(log):
    log.touch(0o644)
    run_returning(1, log)
    assert log.stat().st_mode & 0o777 == 0o600


def test_a_new_run_never_touches_an_existing_file(log):
    log.write_text("my notes")
    with pytest.raises(LogError, match="exists already"):
        run_returning(1, log)
    assert log.read_text() == "my notes"


@pytest.mark.parametrize("path", ["missing/run.jsonl", ".", os.devnull])
def test_an_unwritable_log_is_refused_before_any_call(path, tmp_path):
    with pytest.raises(LogError, match="cannot write the log"):
        run(AutoLoop("go"), dispatcher=Script(), verifier=Script(), log=tmp_path / path)


def test_a_second_writer_is_told_which_process_holds_the_log(log):
    with Stepper(AutoLoop("go"), log=log), pytest.raises(LogLocked, match=f"process {os.getpid()}"):
        Stepper.open(log)
    Stepper.open(log).close()


def holding_itself():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("value", "path"),
    [
        ({"a": (0, {print})}, "Dispatched.result['a'][1][0]"),
        ({object(): "a"}, "Dispatched.result[<object"),
        (Completed([sys.stdin]), "Dispatched.result.result[0]"),
        (object(), "Dispatched.result"),
        (json.loads("[" * 150 + "]" * 150), "Dispatched.result[0][0]"),
        (holding_itself(), "Dispatched.result[0][0]"),
    ],
    ids=range(6),
)
def test_a_value_that_cannot_round_trip_is_named_and_carried_and_the_run_resumes(value, path, log):
    with pytest.raises(UnloggableValue) as caught:
        run_returning(value, log)
    assert caught.value.path.startswith(path)
    assert caught.value.value is value
    assert notes(log) == ["interrupted"]
    assert resume(log, dispatcher=Script(1), verifier=complete).iterations == 1
    assert run_returning(value, None).final_result is value


def test_a_typed_field_is_never_coerced(log):
    with Stepper(Errand(), log=log) as stepper:
        [call] = stepper.start().calls
        assert stepper.answer(call, Missed(None)).payload == Missed(None)
    assert replay(log, machine=Errand).context == stepper.context


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(JSON | st.sampled_from([10**40, "a\u2028b\r\n\x85", {"z": 1, "a": 1.0}]))
def test_any_json_value_replays_exactly(tmp_path_factory, value):
    log = tmp_path_factory.mktemp("log") / "run.jsonl"
    live = run_returning(value, log)
    assert repr(replay(log).result.final_result) == repr(live.final_result) == repr(value)


def test_an_actor_that_changes_a_value_afterwards_changes_neither_run_nor_replay(log):
    shared = {"files": []}

    def verify(result, attempt):
        result["files"].append("by the verifier")
        return Completed(shared)

    live = run(AutoLoop("go"), dispatcher=lambda *_: shared, verifier=verify, log=log)
    shared["files"].append("later")
    assert live.final_result == replay(log).result.final_result == {"files": []}


def test_a_full_disk_stops_the_run_which_resumes_later(log):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    def fill_the_disk(prompt, attempt):
        resource.setrlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + 50, limits[1]))
        return "x" * 100

    try:
        with pytest.raises(LogError, match=f"{os.strerror(errno.EFBIG)}.*can be resumed"):
            run(AutoLoop("go"), dispatcher=fill_the_disk, verifier=Script(), log=log)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert replay(log).torn
    assert resume(log, dispatcher=Script("y"), verifier=complete) == replay(log).result


def test_every_line_fits_the_published_schema(log):
    schema = json.loads(SCHEMA.read_text())
    assert schema == json_schema(), "run `make schemas`"
    fetch = Script(Fetched(1, Usage(3, 0.5)), Missed("no"), 1, 2, 3, 4)
    run(Errand(width=3, timeout_ms=9000), fetch=fetch, log=log)
    for line in log.read_text().splitlines():
        jsonschema.validate(json.loads(line), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"n": 1, "t": 0}, schema)


def test_steps_are_mirrored_to_structlog_with_the_run_bound(log):
    with structlog.testing.capture_logs() as captured:
        run_returning("private", log)
    structlog.reset_defaults()
    assert [entry["target"] for entry in captured] == ["dispatching", "verifying", "completed"]
    assert {(entry["run"], entry["machine"], entry["node"]) for entry in captured} == {
        (replay(log).run_id, "auto", None)
    }
    assert "private" not in repr(captured)


def test_steps_are_mirrored_to_standard_logging(caplog):
    with caplog.at_level(logging.INFO, "loopchart"):
        run_returning(1, None)
    assert [record.target for record in caplog.records] == ["dispatching", "verifying", "completed"]
    assert "machine=auto" in caplog.messages[0]


def test_the_library_prints_nothing_unasked():
    program = """
import structlog, loopchart
try: loopchart.run(loopchart.AutoLoop("go"), dispatcher=max, verifier=max)
except loopchart.ActorError: pass
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert done.stdout + done.stderr == b""


def test_a_long_text_that_is_handed_on_is_stored_once_and_read_back_everywhere(log):
    def dispatch(prompt, attempt):
        return {"files": [f"{attempt}é" * 50_000]}

    def verify(result, attempt):
        return NeedsContinuation(result, result["files"][0])

    live = run(AutoLoop("go", 3), dispatcher=dispatch, verifier=verify, log=log)
    assert 3 * 150_000 < log.stat().st_size < 3.1 * 150_000
    assert replay(log).result == live
    with LogReader(log) as reader:
        _, dispatched, verdict, *_ = reader
    assert dispatched.calls[0].args[0] == verdict.payload["result"] == dispatch("", 1)
    assert verdict.calls[0].args[0] == "1é" * 50_000


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 18)), min_size=1, max_size=6))
def test_long_texts_replay_at_any_distance_and_across_a_resume(tmp_path_factory, rounds):
    log = tmp_path_factory.mktemp("log") / "run.jsonl"
    Stepper(AutoLoop("go", len(rounds)), log=log, fsync=False).close()
    for text, gap in rounds:
        with Stepper.open(log, fsync=False) as stepper:
            [call] = stepper.pending or stepper.start().calls
            [call] = stepper.answer(call, [str(text) * 5000, "0" * 5000]).calls
            for _ in range(gap):
                stepper.report(call, Usage())
            stepper.answer(call, NeedsContinuation(call.args[0], "0" * 5000))
    assert replay(log).result == stepper.result


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_does_not_keep_a_closed_log_locked(log):
    worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
    with Stepper(AutoLoop("go"), log=log) as stepper:
        stepper.start()
        worker.start()
    try:
        with Stepper.open(log) as again:
            assert again.state == "dispatching"
    finally:
        worker.kill()
        worker.join()
