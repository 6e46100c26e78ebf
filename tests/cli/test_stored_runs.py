"""runs, show, replay, fork, and resuming a log from elsewhere."""

import re
from pathlib import Path

import pytest
from support.cli import is_running, report
from support.errand import Errand
from support.logs import records

from loopchart import run
from loopchart.cli.exit_codes import ExitCode
from loopchart.testing import Script

TESTS = Path(__file__).parents[1]
SPENDING = f"echo turn >> turns; {report(usage={'input_tokens': 1200, 'cost_usd': 0.25})}"


@pytest.fixture
def finished(sh, log):
    check = "echo so far; cat turns; test $(wc -l < turns) -ge 2"
    sh("auto", "mend the parser", "--agent", SPENDING, "--check", check, "--log", log)
    return log


def test_runs_lists_this_folders_runs_which_a_prefix_names(sh, finished, tmp_path):
    [row] = sh("runs").out.splitlines()[1:]
    assert re.search(r"auto +completed +2,400 tokens, \$0\.50 +[\d.]+s +mend the parser", row)
    assert "No runs in this folder" in sh("runs", cwd=tmp_path).out
    assert row[:16] in sh("show", row[:5], cwd=tmp_path).out
    assert "`loopchart runs --all` lists" in sh("show", "zzz", code=2).err


def test_show_gives_the_turns_and_chosen_steps_in_full(sh, finished):
    assert "turn 1  check failed" in sh("show", "last").out
    timeline = sh("show", "last", "--step", "1-").out
    assert "running_check → weighing  on checked" in timeline
    last = sh("show", "last", "--step", records(finished)[-1]["n"]).out
    assert re.search(r"so far\n +turn\n +turn\n", last)
    assert "idle" not in last


def test_show_follows_a_live_run_to_its_end(sh):
    agent = "echo waiting > started; until test -e go; do sleep 0.02; done"
    driver = sh.start("auto", "go", "--agent", agent, "--check", "true")
    sh.wait_for("started")
    follower = sh.start("show", "last", "--follow")
    while "turn 1 starts" not in follower.stdout.readline():
        assert follower.poll() is None
    sh.write("go", "")
    assert "turn 1  check passed" in follower.stdout.read()
    driver.communicate()
    assert (driver.returncode, follower.wait()) == (0, 0)


def test_a_follower_never_puts_two_nodes_words_on_one_line(sh):
    wait = "until test -e {}; do sleep 0.02; done".format
    sh.write(
        "flow.toml",
        f"""
        [nodes.a]
        command = '''echo a >started; until test -e go; do echo ready; sleep 0.05; done
        printf "one "; touch half; {wait("done")}; echo line'''
        [nodes.b]
        command = "{wait("half")}; sleep 0.2; echo other; sleep 0.2; touch done"
        """,
    )
    driver = sh.start("graph", "run", "flow.toml")
    sh.wait_for("started")
    follower = sh.start("show", "last", "--follow")
    assert follower.stderr.readline().split() == ["a", "│", "ready"]
    sh.write("go", "")
    lines = [line.strip() for line in follower.stderr if "ready" not in line]
    driver.communicate()
    follower.communicate()
    assert lines == ["b │ other", "a │ one line"]


def test_replay_takes_many_logs_and_tells_their_faults_apart(sh, finished):
    lines = finished.read_text().splitlines(keepends=True)
    sh.write("logs/good.jsonl", "\r\n".join(lines))
    sh.write("logs/short.jsonl", "".join(lines[:3]))
    assert "2 logs: 1 same, 1 unfinished" in sh("replay", "logs", code=15).out
    sh.write("logs/edited.jsonl", "".join(lines[:2] + lines[3:]))
    assert "edited.jsonl is damaged at line 3" in sh("replay", "logs", code=13).err
    assert "not a loopchart log" in sh("replay", "turns", code=2).err
    assert "iterations=1" in sh("replay", finished, "--until", 1).out


def test_a_users_machine_is_named_for_replay_and_not_needed_for_show(sh, log):
    run(Errand(), fetch=Script(1), log=log)
    assert "--machine module:Class" in sh("replay", log, code=2).err
    assert "ends done" in sh("replay", log, "--machine", "support.errand:Errand", cwd=TESTS).out
    assert "fetching → done" in sh("show", log).out
    assert "started from Python" in sh("resume", log, code=2).err


def test_a_fork_resumes_as_a_run_of_its_own(sh, finished):
    before = finished.read_bytes()
    forked = sh("fork", finished, "--step", 1, "--json").json["run_id"]
    assert sh("resume", forked, "--json").json["iterations"] == 1
    assert "forked from" in sh("show", forked).out
    assert finished.read_bytes() == before


def test_a_log_from_elsewhere_shows_its_commands_and_runs_nothing_unasked(sh, finished, tmp_path):
    theirs = sh.write("../theirs.jsonl", "".join(finished.read_text().splitlines(True)[:2]))
    sh.env["LOOPCHART_STATE_DIR"] = str(tmp_path / "another user")
    refused = sh("resume", theirs, code=2, stdin="y\n")
    assert "echo turn >> turns" in refused.err
    assert "--yes" in refused.err
    sh("fork", theirs, "--step", 1)
    sh("resume", "last", code=2)
    assert sh.read("turns") == "turn\n" * 2
    sh("resume", theirs, "--yes")
    assert sh.read("turns") == "turn\n" * 3


def test_a_misspelt_command_gets_a_suggestion(sh):
    assert "did you mean 'replay'" in sh("repaly", code=2).err


def test_every_exit_code_is_documented():
    page = (TESTS.parent / "docs" / "command-line.md").read_text()
    documented = re.findall(r"\d+", " ".join(re.findall(r"^\| ([\d, ]+) \|", page, re.MULTILINE)))
    assert sorted(map(int, documented)) == sorted(ExitCode)


def test_cancel_ends_an_auto_loop_whose_driver_was_killed(sh):
    agent = "echo $$ > pid; exec sleep 60"
    with sh.start("auto", "go", "--agent", agent, "--check", "true") as driver:
        pid = sh.wait_for("pid")
        driver.kill()
    assert sh("cancel", "last", "--json", code=9).json["status"] == "cancelled"
    assert not is_running(pid)


def test_a_miss_is_explained_in_the_command_lines_own_words(sh, finished):
    assert "--max-iterations 10, which" in sh("resume", "last", "--max-iterations", 5, code=2).err
    last = records(finished)[-1]["n"]
    assert f"the run's last is {last}" in sh("show", "last", "--step", 99, code=2).err
    assert str(sh.folder) in sh("runs", "--all").out


def test_a_long_failure_is_cut_to_its_end_in_the_summary(sh):
    sh.write("flow.toml", '[nodes.test]\ncommand = "seq 5000; exit 1"')
    summary = sh("graph", "run", "flow.toml", "--log", "../run.jsonl", code=1).out
    assert re.search(r"code 1\n +\[4,992 lines not shown\]\n( +\d+\n){7} +5000\n", summary)
    assert f"{sh.folder.parent / 'run.jsonl'}\n" in summary
    assert "did you mean 'test'" in sh("show", "last", "--node", "tset", code=2).err
