"""`loopchart backlog` and its merge, through the command line, on a real repository."""

import json

import pytest
from support.cli import report
from support.folders import IDENTITY, bash, contents
from support.tickets import AGENT, CHECK, branches, make_project

ASK = report(blocked="Which colour?")


@pytest.fixture(autouse=True)
def project(sh):
    sh.env |= IDENTITY
    make_project(sh)


def backlog(sh, tickets, *flags, code=0, check=CHECK):
    lines = [f"- [ ] Ticket {n}\n  run: {command}" for n, command in enumerate(tickets)]
    sh.write("../todo.md", "\n".join(["Keep it short.\n", "- [x] Done\n  run: false", *lines]))
    options = "--agent", AGENT, "--check", check, "--max-iterations", 1
    return sh("backlog", "../todo.md", *options, *flags, code=code)


@pytest.mark.workspace
def test_each_ticket_ends_by_itself_and_only_sound_work_is_merged(sh):
    before = contents(sh.folder)
    tickets = [
        ASK,
        'echo "$prompt" >prompt.txt; sed -i s/shop/store/ shop.py',
        "sed -i s/shop/mart/ shop.py",
        "echo 'import os; os._exit(0)' >shop.py",
        "echo 'import os; assert not os.path.exists(\"prompt.txt\")' >test_alone.py",
    ]
    ran = backlog(sh, tickets, "--json", "--max-parallel", 2, code=8)

    rows = ran.json["tickets"]
    endings = ["question", "achieved", "achieved", "max_iterations", "achieved"]
    assert [row["ending"] for row in rows] == endings
    assert (rows[1]["lines_removed"], rows[0]["reason"]) == (1, "Which colour?")
    assert [row["next_command"].split()[1] for row in rows[:4]] == [
        "tell",
        "merge",
        "merge",
        "retry",
    ]
    assert ("ticket[0]: question" in ran.err, ": blocked" in ran.err) == (True, False)
    assert all(row["branch"] in ran.err for row in rows)
    assert contents(sh.folder) == before
    prompt = bash(sh.folder, f"git show {rows[1]['branch']}:prompt.txt")
    assert ("Keep it short." in prompt, "Ticket 1" in prompt, "Ticket 2" in prompt) == (1, 1, 0)

    merged = sh("merge", "last", "--json", code=1).json["branches"]

    whys = ["question", None, "it conflicts in shop.py", "max_iterations", "the merged files fail"]
    for each, why in zip(merged, whys, strict=True):
        assert each["left_out"] == why or each["left_out"].startswith(why)
    assert "mart" in bash(merged[2]["worktree"], "cat shop.py")
    assert "store" in sh.read("shop.py")
    assert bash(sh.folder, "git status --short; git log -1 --format=%s") == "Ticket 1\n"


@pytest.mark.workspace
def test_the_projects_setup_prepares_each_ticket(sh):
    sh.write("loopchart.toml", 'setup = "echo ready >made"')
    sh("trust")
    backlog(sh, ["cat made >copy"])
    sh("merge", "last")
    assert sh.read("copy") == "ready\n"


@pytest.mark.workspace
def test_a_rejected_ticket_is_no_longer_listed_as_waiting(sh):
    backlog(sh, [ASK], code=8)
    (row,) = sh("reject", "last", "ticket[0]", "--json", code=1).json["tickets"]
    assert (row["ending"], row["next_command"].split()[1]) == ("rejected", "retry")


@pytest.mark.workspace
def test_a_retried_ticket_starts_from_clean_files_and_the_last_merge_leaves_nothing(sh, tmp_path):
    second_time = f"test -e {tmp_path}/tried && echo b >b || touch {tmp_path}/tried shop.py/ junk"
    check = f"{CHECK} && test ! -e junk && date +%N >report.txt"
    backlog(sh, ["echo a >a", second_time], check=check, code=1)
    assert "1 merged, 1 left out" in sh("merge", "last", code=1).out

    assert "merged" in sh("retry", "last", "ticket[1]").out
    assert "2 merged, 0 left out" in sh("merge", "last").out

    assert bash(sh.folder, "git ls-files; git status --short").split() == [
        *(".gitignore", "a", "b", "shop.py", "test_shop.py")
    ]
    assert branches(sh) == []
    assert len(bash(sh.folder, "git worktree list").splitlines()) == 1


@pytest.mark.workspace
def test_a_ticket_whose_work_was_rewound_is_not_called_merged(sh):
    backlog(sh, ["echo a >a", "echo b >b"], "--max-parallel", 1)
    sh("rewind", "last", "--turn", 1)
    assert "its work was rewound" in sh("merge", "last", code=1).out
    sh("rewind", "last", "--undo", 1)
    assert "2 merged, 0 left out" in sh("merge", "last").out
    assert (sh.read("a"), sh.read("b")) == ("a\n", "b\n")


@pytest.mark.workspace
def test_an_interrupted_backlog_has_no_running_ticket(sh):
    ran = backlog(sh, ["kill -INT $(ps -o ppid= $PPID); sleep 30"], code=130)
    assert "[0] Ticket 0  interrupted" in ran.err


@pytest.mark.workspace
def test_a_file_that_worktrees_lack_stops_it_before_any_turn(sh, tmp_path):
    sh.write("generated", "by a build")
    ticket, check = f"touch {tmp_path}/worked a", f"test -e generated && {CHECK}"
    stopped = backlog(sh, [ticket], check=check, code=1).out
    assert "A worktree lacks what git ignores: generated" in stopped
    assert "cannot run" in backlog(sh, [ticket], check="no-such-runner", code=1).out
    assert "set-up command" in backlog(sh, [ticket], "--setup", "false", code=2).err
    assert not (tmp_path / "worked").exists()
    backlog(sh, [ticket], "--setup", "touch generated; pwd >made", check=check)
    sh("merge", "last")
    assert not (sh.folder / "made").exists()


@pytest.mark.workspace
def test_an_answer_that_is_given_once_the_budget_is_spent_reaches_the_agent_later(sh):
    asks = report(blocked="Which colour?", usage={"cost_usd": 1})
    spend = report(usage={"cost_usd": 1})
    ticket = f'case "$prompt" in *Gr[e]en*) echo a >a; {spend};; *) {asks};; esac'
    flags = "--max-cost", 1, "--prices", "reported", "--max-parallel", 1, "--max-iterations", 2
    assert "--max-cost 2" in backlog(sh, [ticket, f"echo b >b; {spend}"], *flags, code=8).out

    assert "not delivered: Green" in sh("tell", "last", "Green", code=1).out
    sh("resume", "last", "--max-cost", 9)


@pytest.mark.workspace
def test_one_budget_holds_for_all_tickets_and_can_be_raised(sh):
    spend = report(usage={"cost_usd": 1})
    flags = "--prices", "reported", "--max-cost", 1, "--max-parallel", 1, "--json"
    ran = backlog(sh, [f"touch {name}; {spend}" for name in "ab"], *flags, code=1)
    assert [row["ending"] for row in ran.json["tickets"]] == ["achieved", "budget"]
    assert "--max-cost 2" in ran.err
    resumed = sh("resume", "last", "--max-cost", 2, "--json")
    assert "--reload" not in resumed.err  # the list is no workflow file
    rows = resumed.json["tickets"]
    assert [(row["ending"], row["spent"]["cost_usd"]) for row in rows] == [("achieved", 1)] * 2


@pytest.mark.workspace
def test_a_ticket_that_the_budget_stopped_keeps_its_iterations(sh, tmp_path):
    ticket = f"echo >>{tmp_path}/turns; date +%N >junk; {report(usage={'cost_usd': 1})}"
    flags = "--prices", "reported", "--max-cost", 2, "--max-iterations", 3
    backlog(sh, [ticket], *flags, check=f"{CHECK} && test ! -e junk", code=1)
    (row,) = sh("resume", "last", "--max-cost", 9, "--json", code=1).json["tickets"]
    assert (row["ending"], (tmp_path / "turns").read_text()) == ("max_iterations", "\n" * 3)
    sh("replay", "last", "--strict")
    sh("report", "last", "-o", tmp_path / "run.html")


def test_a_list_with_nothing_open_starts_no_run(sh):
    sh.write("../issues.json", json.dumps([{"number": 1, "title": "Old", "state": "CLOSED"}]))
    assert "nothing to do" in sh("backlog", "../issues.json", "--agent", "x", "--check", CHECK).out
    assert branches(sh) == []
