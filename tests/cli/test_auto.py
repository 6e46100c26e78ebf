import os
import pty
import resource
import signal
import subprocess
import sys
from functools import partial

import pytest
from support.cli import is_running, report, wait_until
from support.logs import records

from loopchart import replay
from loopchart.cli.main import main

COUNT_TURNS = "cat > ../prompt; echo turn >> turns"
TWO_TURNS = "echo 'saw ```'; test $(wc -l < turns) -ge 2"


def test_the_checks_output_goes_back_fenced_with_the_prompt_until_it_passes(sh, log):
    done = sh(
        "auto", "fix $(it)", "--agent", COUNT_TURNS, "--check", TWO_TURNS, "--log", log, "--json"
    )
    assert list(done.json) == [
        "status",
        "iterations",
        "final_result",
        "error",
        "evidence",
        "changes",
        "discarded",
    ]
    assert (done.json["status"], done.json["iterations"]) == ("completed", 2)
    prompt = sh.read("../prompt")
    assert prompt.startswith("fix $(it)\n")
    assert f"````text\nThe check `{TWO_TURNS}` exited with code 1.\nsaw ```\n````" in prompt
    assert "turns (added)" in done.err
    assert records(log)[-1]["hash"] in done.err
    changes = {"changes": [change._asdict() for change in replay(log).changes], "discarded": []}
    assert sh("replay", log, "--json").json["result"] | changes == done.json


def test_running_out_of_iterations_has_its_own_code_and_the_cap_can_be_raised(sh):
    done = sh(
        "auto", "go", "--agent", COUNT_TURNS, "--check", TWO_TURNS, "--max-iterations", 1, code=3
    )
    assert "1 iteration," in done.err
    next_command = done.out.split("next")[-1].split()
    assert "exhausted" in sh("resume", "last", code=3).out
    assert "no limit of auto" in sh("resume", "last", "--max-parallel", 5, code=2).err
    assert "completed" in sh(*next_command[1:], cwd="/").out
    assert sh.read("turns") == "turn\n" * 2


@pytest.mark.parametrize(
    ("agent", "check", "shown"),
    [
        (
            "test -e ../mended || { echo no key >&2; exit 3; }; touch work",
            "true",
            "code 3\n              no key",
        ),
        ("touch work", "test -e ../mended || no-such-program", "no-such-program: not found"),
    ],
)
def test_an_infrastructure_failure_shows_its_error_output_and_resumes(sh, agent, check, shown):
    done = sh("auto", "go", "--agent", agent, "--check", check, "--json", code=12)
    assert done.json["status"] == "interrupted"
    assert shown in done.err
    sh.write("../mended", "")
    assert sh("resume", "last", "--json").json["iterations"] == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-iterations", "0"], "more than zero"),
        (["--max-iterations", "2.5"], "not a count"),
        (["--max-iteration", "2"], "No such option"),
        (["max-iterations=2"], "unexpected extra argument"),
        (["--check", " "], "it is empty"),
        (["--agent-timeout", "soon"], "not a duration"),
        (["--prices", "3"], "IN,OUT"),
        (["--log", "no/such/folder.jsonl"], "cannot write the log"),
        (["--log", "../notes"], "exists already"),
        (["--prompt-file", "../notes"], "Give the prompt once"),
    ],
)
def test_bad_input_gets_one_message_and_nothing_is_run(sh, flags, message, monkeypatch, capsys):
    sh.write("../notes", "mine")
    monkeypatch.chdir(sh.folder)
    command = ["loopchart", "auto", "go", "--agent", "touch ran", "--check", "true", *flags]
    monkeypatch.setattr(sys, "argv", command)
    with pytest.raises(SystemExit, match=r"^2$"):
        main()
    assert message in capsys.readouterr().err
    assert (list(sh.folder.iterdir()), sh.read("../notes")) == ([], "mine")


def test_the_prompt_can_come_from_standard_input_or_a_file_as_windows_saves_it(sh):
    sh("auto", "-", "--agent", "cat > first", "--check", "true", stdin="línea\nzwei\n")
    from_stdin = sh.read("first")
    (sh.folder / "task.md").write_bytes("\ufefflínea\r\nzwei\r\n\r\n".encode())
    sh("auto", "--prompt-file", "task.md", "--agent", "cat > got", "--check", "true")
    assert (sh.folder / "got").read_bytes().decode() == from_stdin
    assert from_stdin.startswith("línea\nzwei\n\nA check")


def test_a_check_passed_by_editing_a_test_is_refused_across_a_resume(sh):
    sh.write("tests/test_it.py", "assert False\n")
    cheat = "cat > ../prompt; echo pass > tests/test_it.py"
    flags = ["--agent", cheat, "--check", "python3 tests/test_it.py"]
    sh("auto", "go", *flags, "--max-iterations", 1, code=6)
    done = sh("resume", "last", "--max-iterations", 5, "--json", code=6)
    assert done.json["evidence"]["test_edits"] == ["tests/test_it.py (modified, -1 +1)"]
    done = sh("resume", "last", "--json", code=6)
    assert "tests/test_it.py" in sh.read("../prompt")
    assert (done.json["status"], done.json["iterations"]) == ("needs_review", 2)

    sh.write("tests/test_it.py", "assert False\n")
    sh("auto", "go", *flags, "--allow", "tests/*")


def test_secrets_never_reach_the_log_or_the_screen_and_are_refilled_on_resume(sh, log):
    sh.env["MY_API_KEY"] = secret = "sk-0123456789"
    agent = f"cat > ../prompt; echo {secret} | tee ../typed; touch work; test -e ../mended"
    first = sh(
        "auto",
        f"use {secret}",
        "--agent",
        agent,
        "--check",
        f"env A={secret} env",
        "--log",
        log,
        code=12,
    )
    del sh.env["MY_API_KEY"]
    assert "MY_API_KEY" in sh("resume", log, code=2).err
    sh.env["MY_API_KEY"] = "sk-rotated-since"
    sh.write("../mended", "")
    second = sh("resume", log)
    assert (sh.read("../prompt").partition("\n")[0], sh.read("../typed")) == (
        "use sk-rotated-since",
        "sk-rotated-since\n",
    )
    assert "sk-" not in first.text + second.text + log.read_text()
    sh("replay", log)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_the_whole_tree_and_the_run_resumes(sh, number):
    agent = "test -e child && exit; setsid sleep 600 & echo $! > child; wait"
    heed = partial(signal.signal, number, signal.SIG_DFL)  # the tests may run under nohup
    driver = sh.start("auto", "go", "--agent", agent, "--check", "true", preexec_fn=heed)
    child = sh.wait_for("child")
    driver.send_signal(number)
    _, err = driver.communicate(timeout=30)
    assert driver.returncode == 128 + number
    assert "loopchart resume" in err
    assert not is_running(child)
    assert sh("resume", "last", "--json").json["iterations"] == 1


def test_a_killed_drivers_agent_is_gone_before_another_starts(sh):
    agent = "if test -e old; then ps -o stat= -p $(cat old) > seen; true; "
    agent += "else echo $$ > old; sleep 600; fi"
    driver = sh.start("auto", "go", "--agent", agent, "--check", "true")
    sh.wait_for("old")
    assert f"process {driver.pid}" in sh("resume", "last", code=2).err
    assert sh("runs", "--json").json["runs"][0]["status"] == "running"
    driver.kill()
    driver.communicate()
    sh("resume", "last")
    assert sh.read("seen").strip()[:1] in ("", "Z")


def test_a_rate_limit_that_lasts_suspends_the_run_and_costs_no_iteration(sh):
    agent = f"touch work; test -e ../lifted || {report(rate_limited=True, retry_after=7200)}"
    done = sh("auto", "go", "--agent", agent, "--check", "true", "--limit-wait", "1h", code=7)
    assert "rate or usage limit" in done.out
    sh.write("../lifted", "")
    assert sh("resume", "last", "--json").json["iterations"] == 1


def test_a_log_that_the_agent_deletes_is_put_back(sh):
    sh("auto", "go", "--agent", "rm run.jsonl; touch work", "--check", "true", "--log", "run.jsonl")
    assert "ends completed" in sh("replay", "run.jsonl").out


def test_a_closed_pipe_does_not_stop_a_run(sh):
    driver = sh.start(
        "auto", "go", "--agent", "seq 100000; touch work", "--check", "true", "--json"
    )
    driver.stderr.close()
    assert '"completed"' in driver.stdout.read()
    assert driver.wait() == 0


def test_a_terminal_gets_a_live_status_and_no_escape_code_of_the_agents(sh):
    sh.env["TERM"] = "xterm"
    screen, terminal = pty.openpty()
    agent = r"printf '\033]0;owned\007\033[2J\233 hello\n'; sleep 0.4; touch work"
    driver = sh.start(
        "auto", "go", "--agent", agent, "--check", "true", stdout=terminal, stderr=terminal
    )
    os.close(terminal)
    shown = subprocess.run(["cat"], stdin=screen, capture_output=True, check=False).stdout
    os.close(screen)
    wait_until(lambda: driver.poll() == 0)
    assert "dispatching · iteration 1/10 · ".encode() in shown
    assert b"hello" in shown
    for forbidden in (b"\033]0", b"\033[2J", b"\007"):
        assert forbidden not in shown + sh("show", "last", "--step", "1-").out.encode()


def test_output_that_nobody_takes_is_not_told_as_a_failed_run(sh):
    reader, writer = os.pipe()
    os.close(reader)
    lost = sh.start("auto", "go", "--agent", "touch work", "--check", "true", stdout=writer)
    assert "the run ended completed" in lost.communicate()[1]
    listing = sh.start("runs", stdout=writer)
    os.close(writer)
    assert (lost.returncode, listing.communicate()[1], listing.returncode) == (141, "", 141)


def test_closed_streams_and_a_narrow_locale_do_no_harm(sh):
    sh(
        "auto",
        "日本",
        "--agent",
        "tee a",
        "--check",
        "true",
        preexec_fn=lambda: os.closerange(0, 3),
    )
    sh.env["PYTHONIOENCODING"] = "latin-1"
    assert "\\u65e5\\u672c" in sh("show", "last").out


def test_a_folder_that_cannot_be_used_is_named_as_the_cause(sh):
    command = ("auto", "go", "--agent", "true", "--check", "true")
    if sys.platform == "linux":  # others refuse such a name themselves
        (odd := sh.folder / os.fsdecode(b"caf\xe9")).mkdir()
        assert "not UTF-8" in sh(*command, cwd=odd, code=2).err
    (gone := sh.folder / "gone").mkdir()
    assert "has been deleted" in sh(*command, cwd=gone, preexec_fn=gone.rmdir, code=2).err
    sh.env["LOOPCHART_STATE_DIR"] = str(sh.write("a-file", ""))
    assert "cannot keep runs in" in sh(*command, code=2).err


def test_a_full_disk_refuses_a_new_run_and_interrupts_one_under_way(sh, log):
    def room_for(size):
        return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    command = (
        "auto",
        "go",
        "--agent",
        "seq 5000; touch work",
        "--check",
        "true",
        "--log",
        log,
        "--json",
    )
    assert "resumed" not in sh(*command, preexec_fn=room_for(500), code=2).err
    assert sh(*command, preexec_fn=room_for(20_000), code=12).json["status"] == "interrupted"
    assert sh("resume", "last", "--json").json["status"] == "completed"


def test_exit_codes_are_read_although_the_parent_ignores_sigchld(sh):
    ignore = partial(signal.signal, signal.SIGCHLD, signal.SIG_IGN)
    sh("auto", "go", "--agent", "touch work", "--check", "true", preexec_fn=ignore)
