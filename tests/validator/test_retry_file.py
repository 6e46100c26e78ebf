"""The retry file holds each audit row once, however the run is driven or interrupted."""

import asyncio
import json

import pytest
from support.drivers import each_driver

from loopchart import (
    Attest,
    Extend,
    Fault,
    Graph,
    Node,
    Reject,
    RunInterrupted,
    Stepper,
    ValidatorLoop,
    replay,
    resume,
    run,
    run_validator_max_n,
)
from loopchart.testing import Script, VirtualClock, assert_replays


def retry_file(root):
    return root / ".cleo/audit/validator-retries.jsonl"


def rows(root):
    return [json.loads(line) for line in retry_file(root).read_text().splitlines()]


def actors(*spawns):
    return {"spawn_validator": Script(*spawns), "respawn_worker": Script(None, None)}


@each_driver
def test_rows_have_the_specified_keys(drive, tmp_path):
    fault = Fault("timeout", "two\nlines, два", {"pid": 7})
    loop = ValidatorLoop("T1", project_root=tmp_path)
    drive(loop, **actors(fault, Attest()), clock=VirtualClock())
    first, second = rows(tmp_path)
    assert first == {
        "timestamp": "1970-01-01T00:00:00.000Z",
        "taskId": "T1",
        "attemptNumber": 1,
        "faultFamily": "infra",
        "faultKind": "timeout",
        "classification": "transient",
        "backoffMs": 5000,
        "retryDecision": "retry-validator",
        "message": "two\nlines, два",
        "detail": {"pid": 7},
    }
    assert second.keys() == first.keys() - {"detail"}
    assert (second["faultKind"], second["retryDecision"]) == (None, "attest")


def test_it_goes_to_the_enclosing_project_unless_suppressed(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    asyncio.run(run_validator_max_n("T1", **actors(Attest()), suppress_audit=True))
    assert not (tmp_path / ".cleo").exists()
    asyncio.run(run_validator_max_n("T2", **actors(Attest()), now=lambda: "noon"))
    run(ValidatorLoop("T3"), **actors(Attest()))
    assert [row["taskId"] for row in rows(tmp_path)] == ["T2", "T3"]
    assert rows(tmp_path)[0]["timestamp"] == "noon"


def test_a_resume_from_another_project_keeps_to_the_first(tmp_path, log, monkeypatch):
    first, other = tmp_path / "first", tmp_path / "other"
    for project in (first, other):
        (project / ".git").mkdir(parents=True)
    monkeypatch.chdir(first)
    run(ValidatorLoop("T1", 1), **actors(Reject("no")), log=log)
    monkeypatch.chdir(other)
    resume(log, Extend({"validator_retry_max": 2}), **actors(Attest()))
    assert rows(first)[-1]["retryDecision"] == "attest"
    assert not retry_file(other).exists()


def test_any_detail_makes_valid_json(tmp_path):
    fault = Fault("tool-not-resolved", detail={"load": float("nan"), "tools": {"grep"}})
    run(ValidatorLoop("T1", project_root=tmp_path), **actors(fault))
    assert rows(tmp_path)[0]["detail"] == {"load": "NaN", "tools": "{'grep'}"}


def test_a_broken_now_is_not_taken_for_a_fault_of_the_validator():
    running = run_validator_max_n("T1", **actors(Attest()), suppress_audit=True, now=lambda: 12)
    with pytest.raises(RunInterrupted, match=r"now\(\) gave no timestamp"):
        asyncio.run(running)


def test_a_row_is_there_as_soon_as_its_step_is_taken(tmp_path):
    stepper = Stepper(ValidatorLoop("T1", project_root=tmp_path))
    stepper.start()
    stepper.send(Reject("wrong"))
    assert [row["retryDecision"] for row in rows(tmp_path)] == ["retry-worker"]


@pytest.mark.parametrize("lost_bytes", [0, 1, 30, 10_000])
def test_a_resume_adds_what_a_crash_lost_and_repeats_nothing(tmp_path, log, lost_bytes):
    with pytest.raises(RunInterrupted):
        run(ValidatorLoop("T1", project_root=tmp_path), **actors(Reject("a"), Reject("b")), log=log)
    written = retry_file(tmp_path).read_bytes()
    retry_file(tmp_path).write_bytes(written[: max(0, len(written) - lost_bytes)])
    for _ in range(2):
        resume(log, **actors(Attest()))
    replay(log)
    whole = [line for line in retry_file(tmp_path).read_text().splitlines() if line.endswith("}")]
    assert [json.loads(line)["attemptNumber"] for line in whole] == [1, 2, 3]


def test_an_unwritable_file_stops_the_run_before_any_spend(tmp_path):
    (tmp_path / ".cleo").write_text("a file")
    with pytest.raises(RunInterrupted, match="cannot write the retry file"):
        run(ValidatorLoop("T1", project_root=tmp_path), **actors())


def test_loops_nested_in_a_graph_write_it_too(tmp_path, log):
    graph = Graph(
        [
            Node("a", loop=ValidatorLoop("A", project_root=tmp_path)),
            Node("b", loop=ValidatorLoop("B", project_root=tmp_path), needs=["a"]),
        ]
    )
    cast = actors(Reject("no"), Attest("a is sound"), Attest())
    result = run(graph, **cast, log=log)
    assert [row["taskId"] for row in rows(tmp_path)] == ["A", "A", "B"]
    assert "a is sound" in cast["spawn_validator"].calls[-1][0].briefing
    assert assert_replays(log) == result
