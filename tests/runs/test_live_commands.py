"""The command line, talking to runs that another process drives."""

import json
import os
import shlex
from contextlib import suppress
from datetime import datetime
from select import select

from support.cli import LOOPCHART, is_running, report, wait_until

from loopchart import Runs
from loopchart.machines.graph import Approve

UNTIL_GO = "until test -e ../go; do sleep 0.02; done"
FLOW = f"""
[nodes.plan]
command = "echo the plan"
gate = true
[nodes.ship]
command = "echo shipped > ../shipped"
needs = ["plan"]
[nodes.slow]
command = "{UNTIL_GO}"
"""


def notices(sh, count):
    path = sh.folder.parent / "notices"
    wait_until(lambda: path.exists() and path.read_text().count("\n") >= count)
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_detached_run_says_when_it_needs_a_person_and_takes_the_command_it_names(sh):
    sh.write("flow.toml", FLOW)
    run = sh("graph", "run", "flow.toml", "--detach", "--notify", "cat >> ../notices").out.strip()
    try:
        [gate] = notices(sh, 1)
        assert (gate["event"], gate["run"], gate["node"]) == ("waiting", run, "plan")
        assert gate["status"] == "gate"
        assert sh("runs", "--waiting").out.splitlines()[1].split()[2:4] == ["running", "plan"]
        shown = sh("show", run).out
        assert all(each in shown for each in ("│ the plan", "approve plan: at", "--launch plan#1"))
        assert "--max-time 1d, which" in sh("resume", run, "--max-time", "1h", code=2).err
        assert "sent" in sh(*shlex.split(gate["next"].splitlines()[0])[1:]).out
        sh.wait_for("../shipped")
    finally:
        sh.write("../go", "")
    assert Runs().wait(run).outcome == "succeeded"
    assert [each["event"] for each in notices(sh, 2)] == ["waiting", "ended"]


def test_a_parked_run_that_python_approves_goes_on_in_a_process_of_its_own(sh):
    sh.write("flow.toml", FLOW)
    sh.write("../go", "")
    sh("graph", "run", "flow.toml", code=8)
    [listed] = Runs().list()
    Runs().send(listed.run, Approve("plan"))
    assert Runs().wait(listed.run).outcome == "succeeded"
    assert "repeated" not in open(listed.log).read()  # noqa: SIM115


def test_a_long_wait_is_told_once_with_its_end(sh):
    limited = report(rate_limited=True, retry_after=7200)
    flags = "--agent", f"{limited}; exit 1", "--check", "false", "--notify", "cat >> ../notices"
    run = sh("auto", "go", *flags, "--detach").out.strip()
    try:
        [wait] = notices(sh, 1)
        shown = sh("show", run).out
    finally:
        sh("cancel", run)
    assert f"{datetime.fromtimestamp(wait['until_ms'] / 1000):%b %d %H:%M:%S}" in shown
    assert (wait["event"], wait["status"]) == ("long_wait", "waits 2h before its next try")
    assert wait["until_ms"] - Runs().get(run).started_ms >= 7_200_000
    assert [each["event"] for each in notices(sh, 2)] == ["long_wait", "ended"]


def test_the_notice_of_a_cancelled_run_has_what_its_last_turn_spent(sh):
    agent = f"{report(usage={'cost_usd': 2})}; echo >../started; {UNTIL_GO}"
    flags = "--agent", agent, "--check", "false", "--notify", "cat >> ../notices"
    run = sh("auto", "go", *flags, "--detach").out.strip()
    try:
        sh.wait_for("../started")
    finally:
        sh("cancel", run)
    assert notices(sh, 1)[0]["spent"]["cost_usd"] == 2


def test_a_notify_command_that_fails_or_hangs_does_no_harm(sh):
    sh.write("flow.toml", '[nodes.a]\ncommand = "true"')
    sh.env["LOOPCHART_NOTIFY"] = f"echo $$ > ../pid; {UNTIL_GO}; cat > ../notices"
    try:
        sh("graph", "run", "flow.toml")
        assert is_running(sh.wait_for("../pid"))
    finally:
        sh.write("../go", "")
    assert notices(sh, 1)[0]["status"] == "succeeded"
    sh("graph", "run", "flow.toml", "--notify", "no-such-program")


def test_an_agent_cannot_approve_its_own_gate(sh, state_folder):
    """Not from a daemon with a cleared environment, and not by skipping the sender's own check."""
    unchecked = (
        "import loopchart.runs.sending as s, loopchart.cli.main as m;"
        "s.require_person = lambda header: None; m.main()"
    )
    tries = [
        shlex.join(["env", "-i", f"LOOPCHART_STATE_DIR={state_folder}", *program])
        + " approve last plan 2>> ../said"
        for program in (LOOPCHART, [LOOPCHART[0], "-c", unchecked])
    ]
    sh.write("../tries", "\n".join([*tries, "touch ../go"]))
    sh.write("flow.toml", FLOW.replace(UNTIL_GO, f"(setsid sh ../tries &); {UNTIL_GO}"))
    sh("graph", "run", "flow.toml", code=8)
    assert sh.read("../said").count("only a person may") == 2


def test_an_agent_can_command_a_run_that_it_started_itself(sh):
    own = shlex.join(LOOPCHART)
    sh.write("inner/flow.toml", '[nodes.plan]\ncommand = "true"\ngate = true')
    inner = f"cd inner; {own} graph run flow.toml; {own} approve last plan"
    sh.write("flow.toml", f"[nodes.tests]\ncommand = {json.dumps(inner)}")
    sh("graph", "run", "flow.toml")


def test_a_gate_that_is_being_asked_at_one_terminal_is_answered_from_another(sh):
    sh.write("flow.toml", FLOW)
    sh.write("../go", "")
    screen, terminal = os.openpty()
    with sh.start("graph", "run", "flow.toml", stdin=terminal, stderr=terminal) as driver:
        try:
            os.close(terminal)
            shown = b""
            while b"[a]pprove" not in shown or b"approve plan: at most" not in shown:
                assert select([screen], [], [], 30)[0], shown
                shown += os.read(screen, 4096)
            Runs().send(Runs().list()[0].run, Approve("plan"))
            with suppress(OSError):  # until the terminal closes
                while os.read(screen, 4096):
                    pass
            assert "succeeded" in driver.communicate()[0]
        finally:
            driver.kill()
            os.close(screen)
