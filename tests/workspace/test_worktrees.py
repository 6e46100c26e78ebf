"""A run in a worktree leaves the user's files alone, until a merge that is all or nothing."""

import sys
from pathlib import Path

import pytest
from support.folders import IDENTITY, bash, commit_all, contents

from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.runs.merge import Merge
from loopchart.runs.pruning import prunable_runs
from loopchart.runs.store import RunStore
from loopchart.runs.workspace import RunWorkspace

FIX = "sed -i s/broken/fixed/ code"
CHECK = "grep -q fixed code && ! test -e poison"


@pytest.fixture(autouse=True)
def project(sh, monkeypatch):
    for name, value in IDENTITY.items():
        monkeypatch.setenv(name, value)
    bash(
        sh.folder,
        "printf 'broken\\n1\\n2\\n3\\nend\\n' >code; echo a >other; echo '*.env' >.gitignore",
    )
    commit_all(sh.folder)
    monkeypatch.chdir(sh.folder)


def run_in_worktree(sh, agent=FIX, *flags, check=CHECK, code=0):
    return sh("auto", "Fix it", "--agent", agent, "--check", check, "--worktree", *flags, code=code)


def state(sh):
    return contents(sh.folder), bash(sh.folder, "git rev-parse HEAD; git ls-files --stage")


@pytest.mark.workspace
def test_what_only_the_check_wrote_is_neither_shown_nor_merged(sh):
    writes = "date +%N >timings; test -e notes || echo draft >notes"
    run_in_worktree(sh, f"{FIX}; {writes}; echo more >>notes", check=f"{writes}; {CHECK}")
    assert "timings" not in sh("diff", "last").out
    assert "left out    timings: only the check wrote it" in sh("merge", "last").out
    assert bash(sh.folder, "git show --name-only --format=; git status -s").split() == [
        "code",
        "notes",
    ]
    assert not (sh.folder / "timings").exists()


def test_it_starts_from_the_files_as_they_are_and_merges_into_a_commit(sh):
    bash(sh.folder, "echo staged >other; git add other; echo more >>other; echo new >untracked")
    bash(sh.folder, "echo 1 | tee my.env not.env; echo my.env >.worktreeinclude")
    before = state(sh)
    agent = f"{FIX}; cat other untracked my.env generated >seen; test ! -e not.env"
    out = run_in_worktree(sh, agent, "--setup", "echo built >generated").out
    assert "loopchart merge" in out
    assert state(sh) == before
    worktree = RunWorkspace("last").stored.folder
    assert bash(worktree, "git branch --show-current").startswith("loopchart/")

    undo = sh("merge", "last").out.partition("to undo")[2].split()[1:]
    assert sh.read("seen") == "staged\nmore\nnew\n1\nbuilt\n"
    assert bash(sh.folder, "git show --format=%s --name-only") == "Fix it\n\ncode\nseen\n"
    status = "MM other\n?? .worktreeinclude\n?? untracked\n"
    assert bash(sh.folder, "git status --short; git show :other") == f"{status}staged\n"
    assert not worktree.exists()
    assert bash(sh.folder, "git branch; git worktree list | wc -l") == "* main\n1\n"
    assert "merged or removed already" in sh("merge", "last", code=2).err
    assert "+fixed" in sh("diff", "last").out
    assert "ended already" in sh("resume", "last").out
    assert " ".join(undo) in sh("rewind", "last", "--turn", 0, code=2).err
    assert "  code (modified)" in sh(*undo).out
    assert contents(sh.folder) == before[0]


@pytest.mark.workspace
def test_what_is_shown_follows_a_worktree_that_a_person_edits_or_removes(sh):
    run_in_worktree(sh, "echo b >other", "--max-iterations", 1, code=3)
    worktree = RunWorkspace("last").stored.folder
    bash(worktree, FIX)
    assert "+fixed" in sh("diff", "last").out
    assert "loopchart resume" in sh("show", "last").out

    bash(sh.folder, f"git worktree remove --force {worktree}")
    shown = sh("show", "last").out
    assert ("loopchart resume" in shown, "so the run cannot go on" in shown) == (False, True)


@pytest.mark.workspace
def test_a_run_and_its_fork_never_merge_or_work_on_each_others_files(sh):
    run_in_worktree(sh, FIX, "--log", "../first")
    fork = sh("fork", "../first", "--turn", 0, "--json").json["run_id"]
    assert f"has the files of run {fork}" in sh("merge", "../first", code=2).err

    sh("rewind", "../first", "--turn", 1)
    assert all("since a fork" in sh(verb, fork, code=2).err for verb in ("resume", "merge"))
    assert "note" not in sh("merge", "../first").out
    assert sh.read("code").startswith("fixed")


@pytest.mark.workspace
def test_the_merge_of_a_run_that_gave_up_says_so(sh):
    flags = "--check", "true", "--worktree", "--max-iterations", 1
    sh("goal", "Fix it", "--agent", FIX, *flags, code=3)
    assert "had not succeeded (max_iterations)" in sh("merge", "last").out


@pytest.mark.workspace
def test_a_run_whose_agent_removed_its_worktree_is_not_told_to_resume(sh):
    said = run_in_worktree(sh, 'rm -rf "$PWD"', code=12).err
    sh(*said.rpartition("next")[2].split()[1:], code=9)


@pytest.mark.workspace
def test_a_merge_names_and_keeps_the_ignored_files_that_the_agent_wrote(sh):
    bash(sh.folder, "echo old >given.env; echo given.env >.worktreeinclude")
    run_in_worktree(sh, f"{FIX}; echo new >needed.env", "--setup", "touch made.env")
    ignored = sh("merge", "last", "--json").json["ignored"]
    assert {path: Path(copy).read_text() for path, copy in ignored.items()} == {
        "needed.env": "new\n"
    }


def test_a_state_folder_that_would_split_pythonpath_is_refused(sh, tmp_path):
    sh.env["LOOPCHART_STATE_DIR"] = str(tmp_path / "a:b")
    assert "PYTHONPATH cannot hold its colon" in run_in_worktree(sh, code=2).err


def test_a_merge_keeps_the_uncommitted_work_that_the_agent_cleared_away(sh):
    bash(sh.folder, "echo mine >>other; echo new >untracked")
    agent = f"git reset -q --hard; git clean -fdq; git rm -q .gitignore; {FIX}"
    run_in_worktree(sh, agent)
    assert "untracked: your uncommitted work" in sh("merge", "last").out
    assert (sh.read("other"), sh.read("untracked")) == ("a\nmine\n", "new\n")
    assert bash(sh.folder, "git show --format= --name-status") == "D\t.gitignore\nM\tcode\n"


@pytest.mark.parametrize(
    ("agent", "ending"),
    [
        ("git stash -q", "3\nend\nmine\n"),
        ("sed -i s/mine/better/ code", "3\nend\nbetter\n"),
        ("sed -i 's/mine/better/; s/end/last/' code", "3\nlast\nbetter\n"),
        ("sed -i '/mine/d; s/3/mine\\n3/' code", "mine\n3\nend\n"),
    ],
    ids=["stashed", "rewritten", "rewritten with its neighbour", "moved"],
)
@pytest.mark.workspace
def test_an_uncommitted_line_outlasts_a_stash_in_a_file_that_the_agent_edits(sh, agent, ending):
    bash(sh.folder, "echo mine >>code")
    run_in_worktree(sh, f"{agent}; {FIX}")
    spared = sh("merge", "last", "--json").json["spared"]
    assert sh.read("code") == f"fixed\n1\n2\n{ending}"
    assert spared == ["code"] * ("stash" in agent)


@pytest.mark.workspace
def test_a_line_that_was_reset_away_is_named_though_the_agent_then_edits_its_file(sh):
    bash(sh.folder, "sed -i '1a mine' code")
    flags = "--agent", f"git reset -q --hard; {FIX}", "--check", CHECK, "--json"
    assert sh("auto", "Fix it", *flags).json["discarded"] == ["code"]


@pytest.mark.workspace
def test_nothing_changes_until_the_merged_files_pass(sh):
    run_in_worktree(sh, f"{FIX}; git commit -qam 'By the agent'; echo theirs >new")
    worktree = RunWorkspace("last").stored.folder
    theirs = contents(worktree)

    def refused(edit):
        bash(sh.folder, edit)
        before = state(sh)
        result = Merge(RunWorkspace("last")).apply()
        assert (state(sh), contents(worktree)) == (before, theirs)
        return result.status, list(result.conflicts)

    assert refused("sed -i s/broken/mine/ code") == ("conflict", ["code"])
    assert refused("git checkout -q code; mkdir new; touch new/file") == ("conflict", ["new"])
    assert refused("mv new/file new/my.env") == ("conflict", ["new"])
    assert refused("rm -r new; touch poison") == ("check_failed", [])
    assert "fail the check" in sh("merge", "last", code=1).out

    bash(sh.folder, "rm poison; sed -i s/end/staged/ code; git add code; echo unstaged >>code")
    index = state(sh)[1]
    merged = sh("merge", "last", "--json").json
    assert sh.read("code") == "fixed\n1\n2\n3\nstaged\nunstaged\n"
    assert (state(sh)[1], merged["uncommitted"]) == (index, "you have uncommitted changes to code")
    assert bash(sh.folder, f"git log -1 --format=%s {merged['branch']}") == "By the agent\n"


@pytest.mark.workspace
def test_the_agents_commits_are_merged_and_it_cannot_merge_them_itself(sh):
    run_in_worktree(sh, f"{FIX}; git commit -qam 'By the agent'")
    run = RunWorkspace("last")
    merging = f"{sys.executable} -m loopchart merge {run.stored.header.run}"
    flags = "--agent", merging, "--check", "true", "--worktree"
    assert "only a person may merge" in sh("auto", "go", *flags, code=12).err
    bash(sh.folder, "echo b >other; git commit -qam 'By the user'")
    assert Merge(run).apply().branch is None
    log = bash(sh.folder, "git log --format=%s; git status --short")
    assert sorted(log.splitlines()) == ["By the agent", "By the user", "Fix it", "start"]


@pytest.mark.workspace
def test_a_worktree_that_cannot_be_used_is_not_left_behind(sh, state_folder):
    assert "set-up command exited" in run_in_worktree(sh, FIX, "--setup", "exit 3", code=2).err
    assert "your own files" in run_in_worktree(sh, check=f"cat {sh.folder}/code", code=2).err
    assert bash(sh.folder, "git branch; git worktree list | wc -l") == "* main\n1\n"
    assert not [path for path in state_folder.rglob("*") if path.is_file()]


FINDER = """\
import sys, importlib.util as u
class Finder:
    def find_spec(name, path=None, target=None):
        return u.spec_from_file_location(name, "{src}/pkg/__init__.py") if name == "pkg" else None
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("through_finder", [False, True])
@pytest.mark.workspace
def test_an_editable_install_is_made_to_read_the_worktree(sh, through_finder):
    sh.write("src/pkg/__init__.py", "works = True")
    bash(sh.folder, f"{sys.executable} -m venv --without-pip .venv")
    packages, src = next(sh.folder.glob(".venv/lib/*/site-packages")), sh.folder / "src"
    (packages / "pkg.pth").write_text("import __editable__pkg" if through_finder else str(src))
    (packages / "__editable__pkg.py").write_text(FINDER.format(src=src))
    check = f"{sh.folder}/.venv/bin/python -c 'import pkg; print(pkg.works); exit(not pkg.works)'"
    wreck = "echo 'works = False' >src/pkg/__init__.py"
    out = run_in_worktree(sh, wreck, "--max-iterations", 1, check=check, code=3).out
    assert "False" in out.split("last check")[1]
    assert "editable install" in run_in_worktree(sh, check=f"PYTHONPATH=. {check}", code=2).err


def test_merging_snapshots_keeps_modes_links_and_deletions(sh, tmp_path):
    snapshots = Snapshots(tmp_path / "store", sh.folder)
    base = snapshots.take()
    bash(sh.folder, "chmod 700 code; rm other; mkdir other; ln -s ../code other/link")
    theirs = snapshots.take()
    snapshots.restore(base)
    bash(sh.folder, FIX)
    snapshots.restore(snapshots.merge(base, snapshots.take(), theirs).snapshot)
    assert contents(sh.folder)["code"] == (0o700, b"fixed\n1\n2\n3\nend\n")
    assert (sh.folder / "other/link").readlink() == Path("../code")


@pytest.mark.workspace
def test_a_submodules_files_come_along_and_are_merged_back(sh, tmp_path):
    bash(tmp_path, "mkdir lib; echo 1 >lib/a")
    commit_all(tmp_path / "lib")
    bash(sh.folder, "git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib")
    run_in_worktree(sh, f"{FIX}; echo 2 >>lib/a")
    assert list(prunable_runs(RunStore(), 0)) == []
    assert Merge(RunWorkspace("last")).apply().uncommitted == "lib is a repository of its own"
    assert bash(sh.folder, "cat lib/a; git -C lib status --short") == "1\n2\n M a\n"
    assert len(list(prunable_runs(RunStore(), 0))) == 1
    assert list(prunable_runs(RunStore(), 3_600_000)) == []
