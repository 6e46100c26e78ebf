import asyncio
import json
import os
import signal
import subprocess
import sys
import time
import tracemalloc
from contextlib import contextmanager, suppress

import psutil
import pytest
from support.cli import wait_until

from loopchart.actors.process import output
from loopchart.actors.process import tree as process_tree
from loopchart.actors.process.command import Ending, StopCommand, run_command
from loopchart.actors.process.tree import stop_leftovers


def run(command, **options):
    return asyncio.run(run_command(command, **{"timeout": 30, **options}))


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


def test_a_big_prompt_passes_through_while_both_outputs_fill():
    result = run("tee /dev/stderr", stdin="é" * 10**6, max_output=10**6)
    assert result.ok
    assert result.stdout == result.stderr == "é" * 10**6


def test_a_command_that_never_reads_its_prompt():
    assert run("echo hi", stdin="x" * 10**6).stdout == "hi\n"


def test_output_is_shown_whole_and_stored_with_head_and_tail():
    shown = []
    result = run("seq 100000", max_output=20, on_output=lambda _, text: shown.append(text))
    assert "".join(shown).split() == [str(n) for n in range(1, 100001)]
    assert result.stdout == "1\n2\n3\n4\n5\n\n[... 588,875 characters left out ...]\n99\n100000\n"


def test_a_line_of_output_does_not_copy_all_that_came_before():
    kept = output.CappedText(2**26)
    for _ in range(10**4):
        kept.add("x" * 100)
    tracemalloc.start()
    kept.add("one more")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6
    assert str(kept) == "x" * 10**6 + "one more"


def test_json_lines_are_whole_and_bounded(monkeypatch):
    monkeypatch.setattr(output, "MAX_LINE_BYTES", 500_000)
    long, overlong = {"a": "x" * 400_000}, {"b": "x" * 900_000}
    lines = [json.dumps(long), "prose", json.dumps(overlong), "[" * 10**5, '{"c": "\\ud800"}']
    records = []
    run("cat", stdin="\r\n".join(lines), on_record=records.append)
    assert records == [long, {"c": "\\ud800"}]


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("exit 3", Ending.EXITED),
        ("no-such-program-here", Ending.NOT_STARTED),
        ("/dev/null", Ending.NOT_STARTED),
        (["no-such-program-here"], Ending.NOT_STARTED),
        ("echo \0", Ending.NOT_STARTED),
        ("kill -9 $$", Ending.OUT_OF_MEMORY),
        ("sh -c 'kill -9 $$'; exit $?", Ending.OUT_OF_MEMORY),
        ("kill -TERM $$", Ending.SIGNALLED),
    ],
)
def test_endings_are_told_apart(command, ending):
    result = run(command)
    assert (result.ending, result.ok) == (ending, False)


def test_a_missing_folder_is_named(tmp_path):
    result = run("true", folder=tmp_path / "gone")
    assert result.ending is Ending.NOT_STARTED
    assert "gone" in result.description


def test_silence_and_endless_chatter_have_separate_timeouts():
    assert run("sleep 60", idle_timeout=0.1).ending is Ending.IDLE
    chatter = "while :; do echo .; sleep 0.02; done"
    assert run(chatter, timeout=1.2, idle_timeout=1).ending is Ending.TIMEOUT


@pytest.mark.parametrize(
    "command",
    [
        "sleep 60 & echo $!",
        "env -i sleep 60 >/dev/null 2>&1 & echo $!",
        "(setsid sleep 60 >/dev/null 2>&1 & echo $!)",
        "sleep 60 & kill -STOP $!; echo $!",
    ],
)
def test_no_child_outlives_a_normal_exit(command):
    result = run(command)
    assert result.ok
    assert not alive(result.stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it is out of reach")
def test_a_daemon_that_also_loses_its_environment_is_stopped(tmp_path):
    daemon = "env -i setsid sh -c 'echo $$ > pid; exec sleep 60' >/dev/null 2>&1"
    run(f"cat; ({daemon} &); until test -s pid; do sleep 0.01; done", folder=tmp_path)
    assert not alive((tmp_path / "pid").read_text())


@pytest.mark.parametrize("turns", range(1, 8))
def test_cancelling_while_the_command_starts_leaves_nothing(turns, tmp_path):
    child = tmp_path / "child"

    async def cancel_early():
        task = asyncio.create_task(run_command(f"setsid sleep 600 & echo $! > {child}; wait"))
        for _ in range(turns):
            await asyncio.sleep(0)
        time.sleep(0.03)  # lets the command get ahead of the event loop
        task.cancel()
        await asyncio.wait([task], timeout=20)
        return task.cancelled()

    assert asyncio.run(cancel_early())
    assert not (child.exists() and alive(child.read_text()))


def test_cancelling_twice_still_kills_a_tree_that_ignores_term(monkeypatch):
    monkeypatch.setattr(process_tree, "GRACE_SECONDS", 0.5)

    async def main():
        shown = asyncio.Queue()
        command = "trap '' TERM; setsid env -i sleep 60 & echo $! $$; wait"
        task = asyncio.create_task(run_command(command, on_output=lambda _, t: shown.put_nowait(t)))
        pids = (await shown.get()).split()
        task.cancel()
        await asyncio.sleep(0.05)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not any(map(alive, pids))

    asyncio.run(main())


def test_a_stopped_command_may_clean_up():
    def stop(*_):
        raise StopCommand

    command = "trap 'echo tidied; exit' TERM; echo ready; while :; do sleep 0.05; done"
    result = run(command, on_output=stop)
    assert (result.ending, result.stdout) == (Ending.STOPPED, "ready\ntidied\n")


def test_an_error_in_a_callback_stops_the_tree_and_is_raised():
    def fail(_, text):
        raise KeyError(text)

    with pytest.raises(KeyError) as raised:
        run("echo $$; sleep 60", on_output=fail)
    assert not alive(raised.value.args[0])


def test_concurrent_commands_leave_each_other_alone():
    async def main():
        return await asyncio.gather(run_command("sleep 0.3"), run_command("true"))

    assert all(result.ok for result in asyncio.run(main()))


DRIVER = """
import asyncio, json, pathlib, sys
from loopchart.actors.process.command import run_command
asyncio.run(run_command(
    sys.argv[1],
    on_tree=lambda identity: print(json.dumps(identity), flush=True),
    on_output=lambda _, text: print(text, end="", flush=True),
    keep=pathlib.Path(sys.argv[2]) if sys.argv[2:] else None,
))
"""
THREE_WAYS_OUT = (
    "a=$(env -i setsid sh -c 'sleep 60 >&- & echo $!'); setsid sleep 60 & echo $a $! $$; wait"
)


@contextmanager
def driven(*args):
    """A driver, its tree before and after the start, and the first line of output."""
    with subprocess.Popen([sys.executable, "-c", DRIVER, *args], stdout=subprocess.PIPE) as driver:
        try:
            before, after = (json.loads(driver.stdout.readline()) for _ in range(2))
            yield driver, before, after, driver.stdout.readline().decode()
        finally:
            driver.kill()


def test_nothing_outlives_a_killed_driver():
    with driven(THREE_WAYS_OUT) as (_, _, tree, pids):
        assert all(map(alive, pids.split()))
    wait_until(lambda: not any(map(alive, [tree["pid"], *pids.split()])))


def test_the_identity_known_before_the_start_finds_what_a_killed_supervisor_left():
    with driven(THREE_WAYS_OUT) as (driver, before, after, pids):
        driver.send_signal(signal.SIGSTOP)
        os.kill(after["pid"], signal.SIGKILL)
    assert list(before) == ["tag"]
    assert all(map(alive, pids.split()))
    assert asyncio.run(stop_leftovers(before)) >= 3
    assert not any(map(alive, pids.split()))


def scripts_that_go_on(file):
    """Each writes a line if its child, or the writer of its pipe, ends before it is stopped."""
    after_child = f"(sleep 60; echo child >> {file})"
    after_writer = f"sleep 60 | (read -r line; echo writer >> {file})"
    after_job = f"bash -mc 'sleep 60; echo job >> {file}'"
    each = f"{after_child} & {after_writer} & {after_job} &"
    return f"exec 2>/dev/null; for n in $(seq 20); do {each} done; sleep 0.3; echo up; wait"


def test_a_stopped_script_does_not_go_on_to_its_next_command(tmp_path):
    def stop(*_):
        raise StopCommand

    run(scripts_that_go_on(tmp_path / "went-on"), on_output=stop)
    assert not (tmp_path / "went-on").exists()


def test_nor_does_a_script_that_a_killed_driver_left(tmp_path):
    with driven(scripts_that_go_on(tmp_path / "went-on")) as (driver, before, after, _):
        driver.send_signal(signal.SIGSTOP)
        os.kill(after["pid"], signal.SIGKILL)
    assert asyncio.run(stop_leftovers(before)) > 60
    assert not (tmp_path / "went-on").exists()


def test_a_command_that_kills_its_supervisor_is_stopped_all_the_same():
    result = run("env -i setsid sleep 60 & echo $! $$; kill -9 $PPID; wait")
    assert not result.ok
    assert not any(map(alive, result.stdout.split()))


def test_the_environment_is_the_drivers_own(monkeypatch):
    for name in ("LC_ALL", "LC_CTYPE", "LANG"):
        monkeypatch.delenv(name, raising=False)
    assert run('echo "[$LC_CTYPE]"; yes | head -1').output == "[]\ny\n"


def test_a_command_that_finishes_after_its_driver_is_killed_is_not_run_again(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "z" * 30)
    monkeypatch.chdir(tmp_path)
    command = "echo up; until test -e go; do sleep 0.01; done; echo . >> runs; echo $MY_KEY; exit 3"
    with driven(command, "kept") as (driver, _, tree, _):
        driver.send_signal(signal.SIGSTOP)
        (tmp_path / "go").touch()
        wait_until(lambda: not alive(tree["pid"]))
    assert b"z" * 30 not in (tmp_path / "kept").read_bytes()
    result = run(command, keep=tmp_path / "kept")
    assert (result.exit_code, result.stdout) == (3, "up\n[masked:MY_KEY]\n")
    assert (tmp_path / "runs").read_text() == ".\n"


def test_only_a_finished_commands_result_is_kept_and_it_is_masked(tmp_path, monkeypatch):
    def stop(*_):
        raise StopCommand

    monkeypatch.setenv("MY_KEY", "z" * 30)
    keep = tmp_path / "kept"
    run("trap 'exit 0' TERM; echo up; while :; do sleep 0.05; done", on_output=stop, keep=keep)
    assert not keep.exists()
    first = run("seq 200000; echo $MY_KEY", keep=keep)
    assert first.stdout.endswith("200000\n[masked:MY_KEY]\n")
    assert b"z" * 30 not in keep.read_bytes()
    again = run("false", keep=keep)
    assert again.ok
    assert again.stdout.split("left out")[1] == first.stdout.split("left out")[1]


def test_a_reused_pid_is_left_alone():
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as other:
        started = psutil.Process(other.pid).create_time()
        identity = {"tag": os.urandom(8).hex(), "pid": other.pid, "started": started - 100}
        assert asyncio.run(stop_leftovers(identity)) == 0
        assert alive(other.pid)
        assert asyncio.run(stop_leftovers({**identity, "started": started})) == 1
