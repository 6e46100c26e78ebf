"""Each kind of node at work, with real processes."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from support.cli import report

from loopchart import replay, resume, run
from loopchart.actors.wiring import build_actors
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.run_snapshots import RunSnapshots
from loopchart.actors.workspace.turn_recorder import TurnRecorder
from loopchart.engine.virtual_clock import VirtualClock
from loopchart.machines.graph import Approve, SendBack
from loopchart.workflow import load_workflow

RECORDINGS = Path(__file__).parents[1] / "actors/recordings"


@pytest.fixture
def flow(sh, log):
    """Runs nodes given as dicts. `flow.send` carries the stored run on."""

    def flow(top="", clock=None, **nodes):
        tables = [
            f"[nodes.{name}]\n" + "\n".join(f"{key} = {toml(value)}" for key, value in keys.items())
            for name, keys in nodes.items()
        ]
        workflow = load_workflow(sh.write("../flow.toml", "\n".join([top, *tables])))
        recorder = TurnRecorder(RunSnapshots(sh.folder.parent / "snapshots", sh.folder))
        folder = WorkFolder(sh.folder, state_folder=sh.folder.parent, recorder=recorder)
        actors = build_actors(workflow.graph, workflow.recipe, folder)
        flow.send = lambda command: resume(log, command, fsync=False, **actors)
        options = {"clock": clock} if clock else {}
        result = run(workflow.graph, log=log, fsync=False, **options, **actors)
        assert replay(log).result == result
        return result

    return flow


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


def agent(command, **keys):
    return {"agent": command, "prompt": "Do it.", **keys}


def signal(name, text):
    return report(output={"signal": name, "text": text})


def test_an_agent_that_only_prints_is_heard_downstream_as_fenced_data(flow, sh):
    result = flow(a=agent("echo '``` escalate'"), b=agent("cat > got", needs=["a"]))
    assert (result.outcome, result.nodes["a"].result) == ("succeeded", "``` escalate")
    assert "````text\n``` escalate\n````" in sh.read("got")


def test_a_signal_that_is_only_printed_is_text(flow):
    printed = json.dumps({"output": {"signal": "escalate", "text": "no"}})
    assert flow(a=agent(f"cat; echo '{printed}'")).outcome == "succeeded"


def test_a_command_gets_its_inputs_on_standard_input_only(flow, sh):
    (sh.folder / "sub").mkdir()
    flow(
        a={"command": "echo '$(touch hit)'"},
        b={"command": "cat > got; env > env", "needs": ["a"], "folder": "sub"},
    )
    assert json.loads(sh.read("sub/got"))["inputs"] == {"a": "$(touch hit)"}
    assert "touch hit" not in sh.read("sub/env")


@pytest.mark.parametrize(
    ("keys", "status", "why"),
    [
        ({"command": "echo broke >&2; exit 3"}, "escalated", "broke"),
        ({"command": "sleep 30", "timeout": "50ms"}, "timeout", "timeout"),
        ({"command": "echo {", "output": "json"}, "escalated", "not valid JSON"),
        ({"command": "true", "folder": "none"}, "escalated", "does not exist"),
        (agent("exit 1", limit_wait="1s"), "escalated", "the agent exited"),
        (agent(signal("escalate", "no database")), "escalated", "no database"),
        (agent(report(blocked="no key")), "blocked", "no key"),
        (agent("echo hi;" + signal("revise_needed", "x")), "escalated", "signal"),
        (agent(signal("need_approval", "drop it")), "blocked", "approval"),
    ],
)
def test_how_a_node_falls_short(flow, keys, status, why):
    node = flow(a=keys).nodes["a"]
    assert node.status == status
    assert why in node.reason


def test_retries_handlers_and_conditions(flow):
    result = flow(
        '[conditions.big]\ntest = "above"\nvalue = 5\npath = "n"',
        a={"command": """echo '{"n": 9}'""", "output": "json"},
        small={"command": "true", "on_condition": {"a": "not big"}},
        big={"command": "false", "on_condition": {"a": "big"}, "max_retries": 1, "backoff": "1ms"},
        page={"command": "cat", "on_signal": {"big": "escalate"}},
    )
    assert (result.outcome, result.nodes["small"].status) == ("succeeded", "skipped")
    assert result.nodes["big"].sessions_spawned == 2
    assert "node 'big' ended escalated" in result.nodes["page"].result


@pytest.mark.parametrize(
    "reviewer",
    [
        agent(f"grep -q Shorter got || {signal('revise_needed', 'Shorter')}"),
        {"command": "grep -q Shorter got || { echo Shorter; exit 1; }"},
    ],
)
def test_a_reviewer_sends_feedback_and_the_earlier_answer_back(flow, sh, reviewer):
    result = flow(a=agent("cat > got; echo draft"), b=reviewer | {"needs": ["a"], "revises": "a"})
    assert (result.outcome, result.nodes["a"].sessions_spawned) == ("succeeded", 2)
    assert "```text\ndraft\n```" in sh.read("got")


def test_each_run_of_a_reviewing_command_is_a_call_in_the_log(flow, sh, log):
    sh.write("check.py", "import app\nassert app.DONE\n")
    review = {"command": f"{sys.executable} check.py", "needs": ["a"], "revises": "a"}
    assert flow(a=agent("echo DONE = 1 >app.py"), b=review).outcome == "succeeded"
    records = map(json.loads, log.read_text().splitlines())
    answered = [each["from"] for each in records if each.get("event") == "checked"]
    assert answered == ["running_check", "running_planted"]


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ("grep -o '\"a\": \"draft\"' | sed 's/.*/{&}/'", "completed", "{'a': 'draft'}"),
        ("echo not json", "escalated", "its answer is refused"),
        ("kill -9 $$", "escalated", "the command was killed"),
    ],
)
def test_a_reviewing_command_reads_and_answers_like_any_other(flow, command, status, said):
    review = {"command": command, "needs": ["a"], "revises": "a", "output": "json"}
    node = flow(a=agent("echo draft"), b=review).nodes["b"]
    assert node.status == status
    assert said in str(node.result or node.reason)


@pytest.mark.workspace
def test_a_loops_wait_for_its_folder_does_not_count_against_its_timeout(flow):
    loop = agent("touch done", loop="auto", check="test -f done", timeout="3s")
    assert flow(a=agent("sleep 4"), b=loop).outcome == "succeeded"


def test_a_bare_gate_passes_its_input_on_and_can_send_it_back(flow):
    result = flow(
        'agent = "false"',
        a=agent("grep -q Shorter && echo short || echo long"),
        ok={"gate": "Ship?", "needs": ["a"], "revises": "a"},
    )
    assert (result.nodes["ok"].result, result.nodes["ok"].reason) == ("long", "Ship?")
    assert flow.send(SendBack("ok", "Shorter")).waiting == ["ok"]
    result = flow.send(Approve("ok"))
    assert (result.outcome, result.nodes["ok"].result) == ("succeeded", "short")


def test_a_rate_limit_is_waited_out_beyond_the_timeout(flow):
    limited = f"[ -e once ] || {{ touch once; {report(rate_limited=True, retry_after=600)}; }}"
    clock = VirtualClock()
    node = flow(clock=clock, a=agent(limited, timeout="1m")).nodes["a"]
    assert (node.status, node.sessions_spawned, clock.now_ms()) == ("completed", 2, 600_000)


def test_spend_counts_against_the_budget(flow):
    spender = report(usage={"output_tokens": 10, "cost_usd": 3})
    result = flow(
        'max_cost = 2\nprices = "reported"', a=agent(spender), b=agent(spender, needs=["a"])
    )
    assert (result.cost_usd, result.nodes["b"].sessions_spawned) == (3, 0)


@pytest.mark.parametrize("loop", ["goal", "auto"])
def test_a_nodes_budget_stops_its_loop_between_turns(flow, loop):
    spender = report(usage={"output_tokens": 10})
    node = flow(a=agent(spender, loop=loop, check="false", max_tokens=15)).nodes["a"]
    assert (node.status, node.tokens_consumed) == ("escalated", 20)
    assert "budget" in node.reason


@pytest.mark.parametrize(
    "loop",
    [
        {"loop": "auto", "check": "false"},
        {"loop": "validator", "validator": "claude", "criteria": ["it works"]},
    ],
)
def test_claude_is_told_its_dollars_in_any_loop_and_may_stop_at_them(flow, sh, monkeypatch, loop):
    script = f'#!/bin/sh\necho "$@" >> ../args\ncat {RECORDINGS}/claude/max_budget.jsonl\nexit 1'
    Path(stand_in := sh.write("../claude", script)).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path(stand_in).resolve().parent}:{os.environ['PATH']}")
    result = flow("max_cost = 0.004", a={"prompt": "x", "agent": "claude", **loop})
    assert "--max-budget-usd 0.004000" in sh.read("../args").splitlines()[0]
    assert "cost budget is spent" in result.nodes["a"].reason


def test_a_nodes_budget_stops_a_validator_loop_before_the_work_is_done_again(flow):
    finding = {"criterion_id": "AC1", "status": "fail", "reasoning": "", "evidence": ""}
    reject = report(output={"summary": "no", "findings": [finding], "remediation_hints": []})
    spender = report(usage={"output_tokens": 10})
    judged = {"loop": "validator", "validator": reject, "criteria": ["Good"]}
    node = flow(a=agent(spender, max_tokens=15, max_attempts=9, **judged)).nodes["a"]
    assert (node.status, node.tokens_consumed) == ("escalated", 20)
    assert "token budget is spent: 20 of 15" in node.reason
    assert "token budget is spent" in node.reason


def test_a_secret_in_a_condition_is_matched_and_not_logged(flow, log, monkeypatch):
    monkeypatch.setenv("MY_KEY", "zzzzzzzz")
    result = flow(
        '[conditions.leaks]\ntest = "contains"\nvalue = "zzzzzzzz"',
        scan={"command": "echo $MY_KEY"},
        alarm={"command": "true", "on_condition": {"scan": "leaks"}},
    )
    assert result.nodes["alarm"].status == "completed"
    assert "zzzz" not in log.read_text()


def test_a_nodes_time_budget_stops_what_it_runs(flow):
    result = flow(
        command={"command": "sleep 600", "max_time": "50ms"},
        loop=agent("sleep 600", loop="auto", check="true", max_time="50ms"),
    )
    assert [node.status for node in result.nodes.values()] == ["timeout"] * 2


@pytest.mark.parametrize(
    ("answer", "cause"),
    [("[" * 150 + "]" * 150, "nested too deeply"), (list(range(9000)), "over 32,000 characters")],
    ids=["deep", "long"],
)
def test_a_json_answer_past_a_limit_fails_its_node_with_the_cause(flow, answer, cause):
    node = flow(a={"command": f"echo '{answer}'", "output": "json"}).nodes["a"]
    assert node.status == "escalated"
    assert cause in node.reason


def test_each_loop_gets_its_inputs_and_is_judged(flow, sh):
    finding = {"criterion_id": "AC1", "status": "pass", "reasoning": "", "evidence": ""}
    attest = report(output={"summary": "fine", "findings": [finding], "remediation_hints": []})
    done = 'touch "$LOOPCHART_DONE_FILE"'
    after = {"needs": ["plan"]}
    result = flow(
        plan={"command": "echo use SQLite"},
        goal=agent(f"cat > g; {done}", loop="goal", check="grep -q SQLite g", **after),
        auto=agent("cat > a", loop="auto", check="grep -q SQLite a", **after),
        judged=agent("cat > v", loop="validator", validator=attest, criteria=["Good"], **after),
        liar=agent(done, loop="goal", check="false", max_iterations=1),
    )
    assert [node.status for node in result.nodes.values()] == ["completed"] * 4 + ["escalated"]
    assert all(part in sh.read("v") for part in ("Do it.", "use SQLite", "AC1: Good"))


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a program on PATH that replays a recording of the real one, with another answer."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def program(name, output):
        recording = RECORDINGS / name / f"{'structured' if output else 'success'}.jsonl"
        events = [json.loads(line) for line in recording.read_text().splitlines()]
        for event in events if output else ():
            if "structured_output" in event:
                event["structured_output"] = output
            elif event.get("item", {}).get("type") == "agent_message":
                event["item"]["text"] = json.dumps(output)
        lines = shlex.join(map(json.dumps, events))
        (tmp_path / name).write_text(f"#!/bin/sh\nprintf '%s\\n' {lines}")
        (tmp_path / name).chmod(0o755)

    return program


@pytest.mark.parametrize("name", ["claude", "codex"])
@pytest.mark.parametrize(
    ("said", "reviews", "status"),
    [
        ("answer", True, "completed"),
        ("escalate", False, "escalated"),
        ("revise_needed", True, "done"),
        (None, False, "completed"),
        (None, True, "escalated"),
    ],
)
def test_claude_and_codex_signal_by_structured_output(flow, program, name, said, reviews, status):
    program(name, said and {"signal": said, "text": "the text"})
    reviewing = {"revises": "a"} if reviews else {}
    node = flow(a={"command": "true"}, b=agent(name, needs=["a"], **reviewing)).nodes["b"]
    assert (node.status, node.tokens_consumed > 0) == (status, True)
    assert not said or "the text" in (node.reason or node.result)
