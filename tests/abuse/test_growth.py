"""A run ten times as long takes ten times the room, whatever its agent prints."""

from support.logs import records

from loopchart import GoalLoop, GoalVerdict, TaskResult, run


def test_a_log_grows_in_step_with_its_iterations(tmp_path):
    def size_after(iterations):
        log = tmp_path / f"{iterations}.jsonl"
        run(
            GoalLoop("go", iterations),
            log=log,
            fsync=False,
            runner=lambda spec: TaskResult(text="x" * 1000, declared_done=True),
            done_check=lambda state, signal: GoalVerdict(False, "y" * 1000),
        )
        assert len(records(log)) > iterations
        return len(log.read_bytes().partition(b"\n")[2])

    assert size_after(200) < 11 * size_after(20)


def test_a_flood_of_output_is_stored_by_its_head_and_tail(sh, log):
    flood = "echo first; head -c 3000000 /dev/zero | tr '\\0' x; echo last"
    sh("auto", "go", "--agent", f"{flood}; touch work", "--check", "true", "--log", log)
    assert log.stat().st_size < 100_000
    assert "xxxlast" in log.read_text()
    assert "first\\nxxx" in log.read_text()
