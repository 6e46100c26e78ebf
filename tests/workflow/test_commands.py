"""`graph run`, and the commands that steer a stored run from a new process."""

import os
import pty
import re
import select
import shlex
import shutil
import termios
from pathlib import Path

import pytest
from support.cli import is_running, report, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples/workflow"
GATED = """
[nodes.draft]
agent = "cat >> prompts; echo the draft"
prompt = "Write."
gate = "Ship it?"
[nodes.ship]
command = "touch shipped"
needs = ["draft"]
"""


def next_words(outcome):
    return shlex.split(re.search(r"next +loopchart (.*)", outcome.text)[1])


def test_the_example_runs_to_its_gate_and_the_printed_line_approves_it(sh):
    shutil.copytree(EXAMPLE, sh.folder, dirs_exist_ok=True)
    # The example's own failing test prints a traceback, which `sh(...)` would take for ours.
    process = sh.start("graph", "run", "workflow.toml")
    out, err = process.communicate()
    assert process.returncode == 8, err
    assert "Publish these notes?" in out
    assert "slug/goal: working  iteration 2/4" in err
    (sh.folder / "workflow.toml").unlink()
    approve = re.search(r"loopchart (approve .*)", out)[1].split()
    result = sh(*approve, "--json").json
    assert (result["outcome"], result["nodes"]["plan"]["traversal_count"]) == ("succeeded", 1)
    assert "slug()" in sh.read("NOTES.md")


def test_the_summary_names_the_tests_that_a_loop_added(sh):
    sh.write("api/test_old.py", "")
    node = 'loop = "auto"\nprompt = "Go."\nagent = "touch test_new.py"\ncheck = "true"'
    sh.write("flow.toml", f'[nodes.a]\n{node}\nfolder = "api"')
    assert re.search(r"test edits +a: api/test_new.py \(added", sh("graph", "run", "flow.toml").out)


def test_a_proof_reads_its_workflow_once(sh):
    (sh.folder / "piped.toml").symlink_to("/dev/stdin")
    assert sh("prove", "piped.toml", stdin='[nodes.a]\ncommand = "true"').out.startswith("proved")


def test_sending_back_rejecting_and_retrying_keep_secrets_out_of_the_log(sh, log):
    secret = sh.env["API_TOKEN"] = "sk-0123456789"
    sh.write(
        "flow.toml", GATED.replace("Write.", f"Use {secret}").replace("cat", f"K={secret} cat")
    )
    shown = sh("graph", "run", "flow.toml", "--log", log, code=8).text
    shown += sh("reject", log, "draft", "--feedback", f"Shorter, {secret}", code=8).text
    rejected = sh("reject", log, "draft", "--reason", "too dull", code=1)
    assert re.search(r"draft +escalated +rejected: too dull", rejected.out)
    shown += sh(*next_words(rejected), "--modify-prompt", "Be bold.", code=8).text
    assert f"Shorter, {secret}" in sh.read("prompts")
    assert f"Be bold.\n\nUse {secret}" in sh.read("prompts")
    assert secret not in log.read_text() + shown


def test_a_log_from_elsewhere_needs_trust_only_to_run_something(sh, log, tmp_path):
    many = "".join(f'[nodes.n{n}]\ncommand = "echo {n}"\nneeds = ["draft"]\n' for n in range(60))
    sh.write("flow.toml", GATED + many)
    started = sh("graph", "run", "flow.toml", "--log", log, code=8)
    assert "echo 59" not in started.text
    assert len(started.text.splitlines()) < 55  # with the gate's diff, and not a line a node
    sh.env["LOOPCHART_STATE_DIR"] = str(tmp_path / "another machine")
    before = log.read_bytes()
    assert "did you mean 'draft'" in sh("approve", log, "drfat", code=2).err
    asked = sh("approve", log, "draft", code=2).err
    assert "--yes" in asked
    assert "echo 59" in asked
    assert log.read_bytes() == before
    assert sh("cancel", log, "--json", code=9).json["outcome"] == "cancelled"


@pytest.mark.parametrize(
    "command",
    [("graph", "run", "flow.toml"), ("goal", "x", "--check", "true", "--agent", "sh agent")],
)
def test_cancel_ends_a_live_run_and_its_agent(sh, log, command):
    sh.write("agent", "echo $$ > pid; exec sleep 60")
    sh.write("flow.toml", '[nodes.a]\ncommand = "sh agent"')
    with sh.start(*command, "--log", log) as driver:
        pid = sh.wait_for("pid")
        assert str(driver.pid) in sh("resume", log, code=2).err
        assert sh("cancel", log, "--json").json["status"] == "sent"
        driver.communicate()
    assert driver.returncode == 9
    assert not is_running(pid)


def test_cancelling_one_node_carries_the_rest_on(sh):
    race = '[nodes.b]\ngate = true\n[nodes.c]\ncommand = "touch c"\nneeds = ["b"]\n'
    sh.write("flow.toml", GATED + race)
    sh("graph", "run", "flow.toml", code=8)
    assert "nobody would get" in sh("reject", "last", "b", "--feedback", "x", code=2).err
    result = sh("cancel", "last", "draft", "--json", code=8).json
    assert (result["nodes"]["draft"]["status"], result["waiting"]) == ("cancelled", ["b"])


@pytest.mark.parametrize(
    "node",
    ['gate = "Ship it?"', 'command = "sh test_a.sh"\nrevises = "build"'],
    ids=["a bare gate", "a command's review of edited tests"],
)
def test_feedback_that_would_reach_no_agent_is_neither_offered_nor_taken(sh, node):
    sh.write("test_a.sh", "exit 1")
    build = '[nodes.build]\nprompt = "Go."\nagent = "echo true >test_a.sh"'
    sh.write("flow.toml", f'{build}\n[nodes.ask]\nneeds = ["build"]\n{node}')
    said = sh("graph", "run", "flow.toml", code=8).out
    assert re.findall(r"loopchart (approve|reject).*?(--feedback|\n)", said) == [
        ("approve", "\n"),
        ("reject", "\n"),
    ]
    assert "nobody would get" in sh("reject", "last", "ask", "--feedback", "x", code=2).err


def test_a_spent_budget_offers_the_line_that_raises_it(sh):
    spender = report(usage={"output_tokens": 10})
    sh.write("agent", spender)
    sh.write("flow.toml", 'agent = "sh agent"\n[nodes]\na.prompt = "x"\nb.prompt = "y"')
    spent = sh("graph", "run", "flow.toml", "--max-tokens", 5, "--max-parallel", 1, code=1)
    assert sh(*next_words(spent), "--json").json["tokens_consumed"] == 20


def test_a_faulty_file_runs_nothing(sh, log):
    (sh.folder / "backend").mkdir()
    sh.write("flow.toml", GATED + '[nodes.b]\ncommand = "true"\nfolder = "bakend"')
    refused = sh("graph", "run", "flow.toml", "--log", log, code=2).err
    assert "nodes.b.folder: there is no folder 'bakend' (did you mean 'backend'?)" in refused
    assert not log.exists()
    assert not (sh.folder / "prompts").exists()


def test_at_a_terminal_a_gate_is_answered_while_another_branch_runs(sh):
    slow = '[nodes.slow]\ncommand = "until [ -e shipped ]; do sleep 0.02; done"\n'
    sh.write("flow.toml", GATED + slow + '[nodes.last]\ngate = true\nneeds = ["slow"]')
    sh.env |= {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
    ours, theirs = pty.openpty()
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text.encode() in screen

    def answer(after, keys):
        wait_until(lambda: shows(after))
        screen.clear()
        os.write(ours, keys.encode())

    os.write(ours, b"a\n")  # typed before the question, so it is no answer
    process = sh.start("graph", "run", "flow.toml", stdin=theirs, stderr=theirs)
    try:
        wait_until(lambda: shows("│ the draft\r\n"))
        answer("draft: [a]pprove", "s Shortr\x7fer\n")
        answer("draft: Ship it?", "approve\n")
        answer("last: [a]pprove", "later\n")
        wait_until(lambda: not shows("") or process.poll() is not None)
    finally:
        process.kill()
    assert (process.wait(), "Shorter" in sh.read("prompts")) == (8, True)
    assert re.search(r"slow +completed", process.communicate()[0])
    assert termios.tcgetattr(theirs)[3] & termios.ECHO
    os.close(ours)
    os.close(theirs)
