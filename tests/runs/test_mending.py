"""Going on with another agent, or with an edited file."""

import json

from support.logs import records

from loopchart import draw, replay
from loopchart.runs.store import RunStore
from loopchart.runs.stored_run import StoredRun

FLOW = """
[nodes.first]
command = "echo . >> ../first"
[nodes.second]
prompt = "old words"
agent = "sleep 60"
timeout = "0.2s"
needs = ["first"]
"""


def test_another_agent_takes_over_and_later_commands_keep_to_it(sh, log, state_folder):
    flags = "--check", "test -e done", "--max-iterations", 1, "--log", log
    sh("auto", "go", "--agent", "echo old >> turns", *flags, code=3)
    agent = "grep -q new turns && touch done; echo new >> turns"
    assert (
        "changed the agent"
        in sh("resume", log, "--agent", agent, "--max-iterations", 2, code=3).out
    )
    sh("resume", log, "--max-iterations", 3)
    assert sh.read("turns").split() == ["old", "new", "new"]
    [mend] = [each["payload"] for each in records(log) if each.get("note") == "mended"]
    assert mend["changes"] == [f"the agent, to {agent}"]

    assert StoredRun.read(RunStore(), log).trusted
    for voucher in (state_folder / "mends").iterdir():  # as if somebody else had added the mend
        voucher.unlink()
    assert not StoredRun.read(RunStore(), log).trusted


def test_an_edited_workflow_is_mentioned_and_taken_only_if_it_fits(sh, log):
    sh.write("flow.toml", FLOW)
    sh("graph", "run", "flow.toml", "--log", log, code=1)
    before = log.read_bytes()
    sh.write("flow.toml", FLOW.replace("first]", "zero]").replace('["first"]', '["zero"]'))
    assert "flow.toml differs" in sh("resume", log, code=1).out
    assert "removes node 'first', which has completed" in sh("resume", log, "--reload", code=2).err
    assert log.read_bytes() == before

    edited = FLOW.replace("old", "new").replace("sleep 60", "sleep 0.3; cat").replace("0.2s", "1m")
    sh.write("flow.toml", edited)
    done = sh("retry", log, "second", "--reload", "--json", cwd=sh.folder.parent)
    assert done.json["nodes"]["second"]["result"].startswith("new words")
    assert "differs" not in done.text
    assert sh.read("../first") == ".\n"
    assert replay(log, strict=True).result.outcome == "succeeded"


def test_nodes_are_added_before_a_failed_one_and_after_the_end(sh, log):
    def node(name, *needs, command="true"):
        return f'[nodes.{name}]\ncommand = "{command} && echo {name} >> ran"\nneeds = {[*needs]}\n'

    first, test = node("first"), {"command": "grep -q install ran"}
    sh.write("flow.toml", first + node("test", "first", **test) + node("old", "test"))
    sh("graph", "run", "flow.toml", "--log", log, code=1)
    flow = node("install", "first") + first + node("test", "install", **test)
    sh.write("flow.toml", flow)
    sh("retry", log, "test", "--reload")
    sh.write("flow.toml", flow + node("ship", "test"))
    assert "ship" in sh("resume", log, "--reload", "--json").json["nodes"]
    assert sh.read("ran").split() == ["first", "install", "test", "ship"]
    drawn = draw(log).mermaid()
    assert ("ship" in drawn, "old" in drawn.replace("bold", "")) == (True, False)
    assert replay(log, strict=True).result.outcome == "succeeded"


def test_edited_criteria_are_taken(sh):
    def verdict(status):
        finding = {"criterion_id": "AC1", "status": status, "reasoning": "r", "evidence": ""}
        output = {"summary": "s", "remediation_hints": [], "findings": [finding]}
        return f"echo '{json.dumps({'output': output})}' > $LOOPCHART_REPORT_FILE"

    sh.write("criteria.md", "- All 16 files are listed")
    judge = f"if grep -q 'All 12'; then {verdict('pass')}; else {verdict('fail')}; fi"
    agents = "--agent", "true", "--validator", judge, "--max-attempts", 1
    sh("validate", "list them", "--criteria", "criteria.md", *agents, code=10)
    sh.write("criteria.md", "- All 12 files are listed")
    assert "changed the criteria" in sh("resume", "last", "--reload", "--max-attempts", 2).out
