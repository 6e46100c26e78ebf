"""Nodes with worktrees of their own, and the merging of their work, through the command line."""

import json
import random
import re
import time
from pathlib import Path

import pytest
from support.cli import wait_until
from support.folders import IDENTITY, bash, contents
from support.tickets import AGENT, CHECK, branches, make_project

from loopchart import replay
from loopchart.engine.errors import ConfigError
from loopchart.workflow import load_workflow

TOP = f"agent = '''{AGENT}'''\ncheck = '{CHECK}'\n"
RIVALS = """
[nodes.a]
command = "sed -i s/shop/store/ shop.py; echo a >a"
worktree = true
[nodes.b]
command = "sed -i s/shop/mart/ shop.py"
worktree = true
[nodes.join]
command = "cat a; tail -n1 shop.py"
needs = ["a", "b"]
"""
WORKTREES = "git worktree list --porcelain"
RESOLVED = "printf 'PRICE = 3\\nNAME = 0\\n' >shop.py"


@pytest.fixture(autouse=True)
def project(sh):
    sh.env |= IDENTITY
    make_project(sh)


def run_flow(sh, text, code=0):
    sh.write("../flow.toml", text)
    return sh("graph", "run", "../flow.toml", "--log", "../run.jsonl", "--json", code=code).json


def merge_states(sh):
    records = map(json.loads, sh.read("../run.jsonl").splitlines())
    moves = (move for record in records for move in (record, *record.get("moves", ())))
    return [move["to"] for move in moves if move.get("part") == "join/merge" and "to" in move]


@pytest.mark.workspace
def test_items_work_apart_and_a_retry_replaces_the_merged_work(sh, tmp_path):
    flow = f"""
    setup = "pwd >made"
    [nodes.plan]
    command = '''echo planned >plan; rm .gitignore; echo '["x", "y"]' '''
    output = "json"
    [nodes.each]
    command = '''
    item=$(grep -o '"item": "."' | cut -c10); ls -A | grep -v git$ | xargs
    echo >>{tmp_path}/$item; touch $item$(wc -l <{tmp_path}/$item)'''
    needs = ["plan"]
    for_each = "plan"
    worktree = true
    [nodes.join]
    command = "echo [xy]?"
    needs = ["each"]
    """
    before, start = contents(sh.folder), "made plan shop.py test_shop.py"
    nodes = run_flow(sh, flow)["nodes"]
    assert (nodes["each"]["result"], nodes["join"]["result"]) == ([start, start], "x1 y1")

    nodes = sh("retry", "../run.jsonl", "each[0]", "--json").json["nodes"]
    assert (nodes["each"]["result"], nodes["join"]["result"]) == ([start, start], "x2 y1")
    assert contents(sh.folder) == before
    changed = [line.split()[0] for line in sh("diff", "last", "--stat").out.splitlines()[:-1]]
    assert changed == [".gitignore", "plan", "x2", "y1"]
    assert re.match(r"diff --git a/[xy]1 ", sh("diff", "last", "--turn", 2).out)

    sh("merge", "../run.jsonl")
    assert sorted(contents(sh.folder)) == ["plan", "shop.py", "test_shop.py", "x2", "y1"]
    assert branches(sh) == []


@pytest.mark.workspace
def test_a_chain_builds_on_its_input_and_work_that_is_sent_back_is_kept(sh):
    flow = """
    worktree = true
    [nodes.first]
    command = "echo 1 >>count"
    [nodes.second]
    command = "sed -i s/1/2/ count; cat count; test $(wc -l <count) = 2"
    needs = ["first"]
    revises = "first"
    """
    assert run_flow(sh, flow)["nodes"]["second"]["result"] == "2\n2"
    sh("merge", "../run.jsonl")
    assert sh.read("count") == "2\n2\n"


@pytest.mark.workspace
def test_an_agents_new_file_is_kept_however_often_the_check_formats_it(sh):
    flow = """
    [nodes.a]
    prompt = "Write."
    loop = "auto"
    agent = "echo draft >>notes.md"
    check = "date +%N >timings; sed -i s/draft/tidy/ notes.md; test $(grep -c . notes.md) = 3"
    worktree = true
    """
    run_flow(sh, flow)
    sh("merge", "../run.jsonl")
    assert (sh.read("notes.md"), (sh.folder / "timings").exists()) == ("tidy\n" * 3, False)


@pytest.mark.workspace
def test_a_conflict_goes_to_the_agent_and_the_merged_files_are_checked(sh):
    sh.env["RESOLVE"] = f"grep -q '^>>>>>>> b' shop.py && {RESOLVED}"
    assert run_flow(sh, TOP + RIVALS)["nodes"]["join"]["result"] == "a\nNAME = 0"
    passing = ("deciding", "choosing", "checked_once", "weighing", "accepted", "check_passed")
    assert [state for state in merge_states(sh) if state not in passing] == [
        *("merging", "merging", "conflict", "resolving"),
        *("checking", "running_check", "settling", "merged"),
    ]


@pytest.mark.workspace
def test_a_merge_must_pass_the_check_of_each_side(sh):
    def flow(more=""):
        return f"""
        [nodes.a]
        prompt = "Go."
        loop = "auto"
        agent = "touch a"
        check = "test -f a"
        worktree = true
        [nodes.b]
        prompt = "Go."
        loop = "auto"
        agent = "touch b"
        check = "test -f b -a ! -f a"
        worktree = true
        [nodes.join]
        command = "ls"
        needs = ["a", "b"]
        {more}"""

    assert "`test -f b -a ! -f a` exited" in run_flow(sh, flow(), code=8)["nodes"]["join"]["reason"]
    later = '[nodes.c]\nprompt = "Go."\nloop = "auto"\nagent = "true"\ncheck = "test -f c"'
    sh.write("../flow.toml", flow(later))
    refusal = sh("resume", "../run.jsonl", "--reload", code=2).err
    assert "it adds or removes a check, while node 'join' is merging" in refusal


@pytest.mark.parametrize(
    ("resolve", "why"),
    [
        ("true", "shop.py: it has conflict markers"),
        ("echo PRICE = 4 >shop.py; sed -i s/3/4/ test_shop.py", "the agent's edits to the tests"),
    ],
)
@pytest.mark.workspace
def test_what_the_agent_does_not_resolve_goes_to_a_person(sh, resolve, why):
    sh.env["RESOLVE"] = resolve
    assert why in run_flow(sh, TOP + RIVALS, code=8)["nodes"]["join"]["reason"]
    assert "has not passed its check" in sh("merge", "../run.jsonl", code=1).out

    folder = Path(replay(sh.folder.parent / "run.jsonl").header.meta["folder"])
    bash(folder, f"git checkout -q test_shop.py; {RESOLVED}")
    sh("approve", "../run.jsonl")

    assert merge_states(sh).count("resolving") == 1
    sh("merge", "../run.jsonl")
    assert sh.read("shop.py") == "PRICE = 3\nNAME = 0\n"


@pytest.mark.workspace
def test_a_gate_and_the_diff_show_a_conflict_as_a_person_has_mended_it(sh):
    run_flow(sh, RIVALS.replace('command = "cat a; tail -n1 shop.py"', "gate = true"), code=8)
    bash(replay(sh.folder.parent / "run.jsonl").header.meta["folder"], RESOLVED)
    assert "│ +NAME = 0" in sh("resume", "../run.jsonl", code=8).out
    sh("approve", "../run.jsonl")
    sh("merge", "../run.jsonl")
    added = re.findall(r"^\+(?!\+).*", sh("diff", "../run.jsonl").out, re.MULTILINE)
    assert added == ["+a", "+NAME = 0"]


def worktree_of(sh, node):
    (path,) = re.findall(rf"^worktree (.*--{node}/.*)", bash(sh.folder, WORKTREES), re.MULTILINE)
    return path


def added_lines(sh):
    return re.findall(r"^\+(?!\+)(.*)", sh("diff", "../run.jsonl").out, re.MULTILINE)


@pytest.mark.workspace
def test_edits_by_hand_in_a_nodes_worktree_are_in_the_diff_before_and_after_the_merge(sh):
    run_flow(sh, '[nodes.a]\ncommand = "echo node >a"\nworktree = true')
    bash(worktree_of(sh, "a"), "echo person >>a")
    assert added_lines(sh) == ["node", "person"]
    sh("merge", "../run.jsonl")
    assert (sh.read("a"), added_lines(sh)) == ("node\nperson\n", ["node", "person"])


@pytest.mark.workspace
def test_a_merge_keeps_a_worktree_with_edits_that_came_too_late_for_it(sh):
    flow = """
    [nodes.a]
    command = "echo node >a"
    worktree = true
    [nodes.join]
    command = "true"
    needs = ["a"]
    """
    run_flow(sh, flow)
    bash(path := worktree_of(sh, "a"), "echo person >>a")
    assert added_lines(sh) == ["node", "person"]
    said = sh("merge", "../run.jsonl", code=1).out
    assert (sh.read("a"), Path(path, "a").read_text()) == ("node\n", "node\nperson\n")

    assert bash(sh.folder, "git log -1 --format=%s") == "Apply the workflow flow.toml\n"

    bash(sh.folder, re.search("`(git worktree remove .*)`", said)[1])
    sh("merge", "../run.jsonl")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('[nodes.b]\ncommand = "x"\nneeds = ["a"]\nfor_each = "a"', 'needs output = "json"'),
        ('[nodes.b]\ncommand = "x"\nmax_items = 3', "does nothing without `for_each`"),
        ('setup = "make"', "does nothing unless a node has worktree"),
        ("[nodes.b]\ngate = true\nworktree = true", "does not go with a gate"),
    ],
)
def test_a_faulty_file_is_refused(sh, text, why):
    with pytest.raises(ConfigError, match=why):
        load_workflow(sh.write("../flow.toml", f'{text}\n[nodes.a]\ncommand = "x"'))


def test_the_worst_case_counts_the_turns_and_checks_of_merging(sh):
    opening = sh("graph", "run", sh.write("../flow.toml", TOP + RIVALS), "--dry-run").out
    assert "2 agent turns, 40 checks and 3 other node runs" in opening


@pytest.mark.workspace
def test_it_is_killed_again_and_again_and_ends_the_same(sh):
    sh.env["RESOLVE"], rng = RESOLVED, random.Random(0)
    log = sh.folder.parent / "run.jsonl"
    command = "graph", "run", sh.write("../flow.toml", TOP + RIVALS), "--log", log
    for mark in ("open_worktree", "save_worktree", "merge_work", "resolve_conflict", "check_merge"):
        with sh.start(*command) as driver:
            wait_until(
                lambda mark=mark: log.exists() and mark in log.read_text().partition("\n")[2]
            )
            time.sleep(rng.uniform(0, 0.05))
            driver.kill()
        command = "resume", log, "--max-repeats", 9
    assert sh(*command, "--json").json["nodes"]["join"]["result"] == "a\nNAME = 0"
