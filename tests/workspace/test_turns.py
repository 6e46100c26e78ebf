"""Seeing and undoing turns from the command line."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.cli import report
from support.folders import bash, commit_all, contents

from loopchart import ConfigError, fork
from loopchart.runs.workspace import RunWorkspace

DONE = 'touch "$LOOPCHART_DONE_FILE"'
COUNTING = (
    'cat >../prompt; echo >>../count; n=$(wc -l <../count); echo $n >value; echo $n >"file$n"'
)


def only_log():
    return next(Path(os.environ["LOOPCHART_STATE_DIR"]).glob("runs/*/*.jsonl"))


def value(sh):
    return sh.read("value").strip()


@pytest.fixture
def three_turns(sh):
    bash(sh.folder, "echo old >draft; echo 0 >value")
    commit_all(sh.folder)
    bash(sh.folder, "echo 'two days of work' >>draft")
    agent = f"git reset -q --hard; {COUNTING}; {report(usage={'cost_usd': 0.25})}; {DONE}"
    flags = "--agent", agent, "--check", "grep 9 value", "--max-iterations", 3, "--json"
    return sh("goal", "count", *flags, code=3)


def test_every_turn_can_be_seen_and_undone(sh, three_turns):
    assert [change["path"] for change in three_turns.json["changes"]] == [
        *("draft", "file1", "file2", "file3", "value")
    ]
    assert three_turns.json["discarded"] == ["draft"]
    second = sh("show", "last").out.split("turn 2")[1].split("turn 3")[0]
    assert all(word in second for word in ("check failed", "$0.25", "file2 (added) +1"))
    assert "file1" not in second
    assert "-1\n+2\n" in sh("diff", "last", "--turn", 2).out
    assert "5 files changed  +4 -2" in sh("diff", "last", "--stat").out
    assert "its last is 3" in sh("rewind", "last", "--turn", 4, code=2).err

    sh.write("notes", "written after the run")
    morning, patch = contents(sh.folder), sh("diff", "last").out
    sh("rewind", "last", "--turn", 0)
    assert (sh.read("draft"), value(sh)) == ("old\ntwo days of work\n", "0")
    assert sorted(contents(sh.folder)) == ["draft", "value"]
    (sh.folder.parent / "patch").write_text(patch)
    bash(sh.folder, "git apply --check ../patch")

    run = RunWorkspace(only_log())
    run.rewind(1)
    sh.write("later", "written between rewinds")
    undone = run.undo()
    assert value(sh) == "0"
    sh("rewind", "last", "--undo")
    assert contents(sh.folder) == morning
    with pytest.raises(ConfigError, match="no rewind left"):
        run.undo()
    run.undo(undone.number)
    assert sh.read("later") == "written between rewinds"


@pytest.mark.workspace
def test_a_resume_tells_the_agent_once_and_a_fork_has_the_turns_files(sh, three_turns):
    parent = RunWorkspace(only_log())
    fork(only_log(), parent.turns[0].last_step, sh.folder.parent / "fork.jsonl")
    assert RunWorkspace(sh.folder.parent / "fork.jsonl").diff() == parent.diff(1)
    parent.rewind(1)
    sh("resume", "last", "--max-iterations", 4, code=3)
    assert "rewound the files to how they were after turn 1" in sh.read("../prompt")
    sh("resume", "last", "--max-iterations", 5, code=3)
    assert "rewound" not in sh.read("../prompt")

    child = sh("fork", "last", "--turn", 2, "--json").json["run_id"]
    assert value(sh) == "2"
    sh("prune", parent.stored.header.run)
    assert "have been pruned" in sh("diff", parent.stored.log, code=2).err
    assert "file5 (added)" in sh("show", parent.stored.log).out
    sh("resume", child, code=3)
    turns = RunWorkspace(child).turns
    assert [change.path for change in turns[2].changes] == ["file6", "value"]
    assert (len(turns), turns[2].before) == (3, turns[1].after)
    RunWorkspace(child).rewind(0)
    assert "two days of work" in sh.read("draft")


def test_a_killed_turn_is_kept_and_its_agent_is_stopped_before_a_rewind(sh):
    agent = "echo half >work; while :; do echo >>../beats; touch again; sleep 0.01; done"
    driver = sh.start("auto", "go", "--agent", agent, "--check", "false", "--log", "run.jsonl")
    sh.wait_for("../beats")
    assert "the run is live" in sh("rewind", "last", "--turn", 0, code=2).err
    run_id = RunWorkspace(sh.folder / "run.jsonl").stored.header.run
    (sh.folder / "sub").mkdir()
    second = sh("auto", "go", "--agent", "true", "--check", "true", code=2, cwd=sh.folder / "sub")
    assert run_id in second.err
    assert "--worktree" in second.err
    driver.kill()
    driver.communicate()
    sh("rewind", "last", "--turn", 0)
    assert "+half" in sh("diff", "last", "--turn", 1).out
    assert list(contents(sh.folder)) == ["run.jsonl"]


@pytest.mark.parametrize(
    ("work", "code"),
    [
        ("date +%N >../b/code", 3),
        ("cd ../vendor/lib; date +%N >code; git -c user.name=a -c user.email=a@b commit -qam x", 3),
        ("date +%N >../trees/other/b/code; mkdir -p __pycache__; date +%N >__pycache__/x", 5),
    ],
)
@pytest.mark.workspace
def test_progress_is_judged_across_the_repository(sh, work, code):
    bash(sh.folder, "mkdir -p a b vendor/lib; echo vendor >.gitignore; touch {a,b,vendor/lib}/code")
    commit_all(sh.folder / "vendor/lib")
    commit_all(sh.folder)
    bash(sh.folder, "git worktree add -q trees/other")
    flags = "--agent", work, "--check", "false", "--max-iterations", 3, "--stall-limit", 2
    with open(sh.folder / "a/output", "w") as output:
        assert sh.start("goal", "go", *flags, cwd=sh.folder / "a", stderr=output).wait() == code


def test_editing_nodes_take_turns_and_others_do_not_wait(sh):
    def meets(own, other):
        return (
            f"touch {sh.folder.parent}/{own}; until [ -e {sh.folder.parent}/{other} ]; do :; done"
        )

    def appends(word):
        return f'old=$(cat f); sleep 0.2; echo "$old {word}" >f'

    nodes = {
        "a": {"agent": f"{meets('a', 'apart')}; {meets('a', 'reader')}; {appends('A')}"},
        "b": {"agent": appends("B"), "loop": "auto", "check": "grep B f"},
        "reader": {"agent": meets("reader", "a"), "read_only": True},
        "apart": {"agent": f"echo >f; {meets('apart', 'a')}", "folder": "two"},
    }
    tables = [
        f"[nodes.{name}]\n"
        + "".join(f"{key} = {json.dumps(item)}\n" for key, item in table.items())
        for name, node in nodes.items()
        for table in [{"prompt": "go", "folder": "one", **node}]
    ]
    bash(sh.folder, "mkdir one two; echo base >one/f")
    sh("graph", "run", sh.write("../flow.toml", "".join(tables)))
    assert sorted(sh.read("one/f").split()) == ["A", "B", "base"]
    run = RunWorkspace(only_log())
    assert {turn.node: [each.path for each in run.changes(turn.number)] for turn in run.turns} == {
        "a": ["one/f"],
        "b": ["one/f"],
        "reader": [],
        "apart": ["two/f"],
    }


@pytest.mark.workspace
def test_a_node_in_another_folder_is_rewound_too(sh):
    bash(sh.folder, "mkdir ../api; echo 0 | tee value ../api/value")
    flow = """
        [nodes.here]
        command = "echo 1 >value"
        [nodes.there]
        command = "echo 2 >value"
        folder = "../api"
        needs = ["here"]
    """
    assert "../api/value (modified)" in sh("graph", "run", sh.write("../flow.toml", flow)).out
    RunWorkspace(only_log()).rewind(1)
    assert (value(sh), sh.read("../api/value")) == ("1", "0\n")


@pytest.mark.workspace
def test_a_validators_verdict_belongs_to_the_workers_turn(sh):
    finding = {"criterion_id": "AC1", "status": "pass", "reasoning": "", "evidence": ""}
    judge = report(output={"summary": "Fine.", "remediation_hints": [], "findings": [finding]})
    criteria = sh.write("../criteria.md", "- it works")
    sh("validate", "go", "--criteria", criteria, "--agent", "echo >made", "--validator", judge)
    (turn,) = RunWorkspace(only_log()).turns
    assert (turn.verdict, turn.explanation, turn.changes[0].path) == ("attested", "Fine.", "made")


@pytest.mark.workspace
def test_a_log_from_elsewhere_changes_no_file_unasked(sh, three_turns, tmp_path):
    log = only_log()
    sh.env["LOOPCHART_STATE_DIR"] = str(tmp_path / "another machine")
    assert "pass --yes" in sh("rewind", log, "--turn", 0, code=2).err
    assert value(sh) == "3"


def test_a_run_of_the_first_release_says_why_it_has_no_files(sh):
    log = shutil.copy(Path(__file__).parents[1] / "logs/0.1.0/cli-goal-finished.jsonl", sh.folder)
    for command in (["diff", log], ["rewind", log, "--turn", 0]):
        assert "loopchart 0.1, which took none" in sh(*command, code=2).err


@pytest.mark.workspace
def test_the_logs_spare_is_no_change_when_the_temporary_folder_is_in_the_repository(sh):
    (temporary := sh.folder / "tmp").mkdir()
    sh.env["TMPDIR"] = str(temporary)
    ran = sh("auto", "go", "--agent", "touch work", "--check", "test -e work", "--json")
    assert [change["path"] for change in ran.json["changes"]] == ["work"]
