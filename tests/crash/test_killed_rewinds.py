"""Real `kill -9`s during snapshots, rewinds and merges: `make test-crash`."""

import multiprocessing
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support.folders import IDENTITY, bash, commit_all, contents

from loopchart.actors.workspace.ignore_rules import PARTIAL_FILE
from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.runs.merge import Merge
from loopchart.runs.workspace import RunWorkspace

pytestmark = pytest.mark.crash

KILLS = 60
# Each turn rewrites every file, and turns `shape` from a file into a folder or back.
AGENT = """
    echo >>../count; n=$(wc -l <../count); for i in $(seq 150); do echo $n >f$i; done; echo >new$n
    if [ -d shape ]; then rm -r shape; echo $n >shape; else rm shape; mkdir shape; echo >shape/f; fi
"""


@pytest.fixture(autouse=True)
def project(sh, monkeypatch):
    for name, value in IDENTITY.items():
        monkeypatch.setenv(name, value)
    bash(sh.folder, "echo start >shape; echo '*.env' >.gitignore; echo key >my.env")
    commit_all(sh.folder)
    monkeypatch.chdir(sh.folder)


def files(folder):
    return contents(folder, skip=(".git", PARTIAL_FILE))


def killed(work, within, chance):
    """Whether the kill struck. Half the time it takes git too, and otherwise leaves it running."""
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    time.sleep(chance.uniform(0, within))
    children = psutil.Process(process.pid).children(recursive=True) * chance.randrange(2)
    process.kill()
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def seconds(work):
    began = time.monotonic()
    work()
    return time.monotonic() - began


def test_a_killed_snapshot_spoils_no_later_one(sh, tmp_path):
    chance, kills, rounds = random.Random(9), 0, 0
    while kills < KILLS // 2:
        rounds += 1
        snapshots = Snapshots(tmp_path / f"store{rounds // 3}", sh.folder)
        bash(sh.folder, f"{AGENT} chmod {chance.choice([600, 644])} f1")
        kills += killed(snapshots.take, 0.15, chance)
        snapshots.export(snapshots.take(), tmp_path / f"copy{rounds}")
        assert files(tmp_path / f"copy{rounds}") | {"my.env": files(sh.folder)["my.env"]} == files(
            sh.folder
        )


def test_a_killed_rewind_can_be_finished_or_undone(sh):
    sh("auto", "go", "--agent", AGENT, "--check", "false", "--max-iterations", 3, code=3)
    run, chance, kills, turns = RunWorkspace("last"), random.Random(9), 0, {}
    for turn in range(4):
        duration = seconds(lambda turn=turn: run.rewind(turn))
        turns[turn] = files(sh.folder)
    while kills < KILLS:
        sh.write("mine", f"work that is in no snapshot yet: {chance.random()}")
        before, turn = files(sh.folder), chance.randrange(4)
        kills += killed(lambda turn=turn: run.rewind(turn), duration, chance)
        for path, content in files(sh.folder).items():
            assert content in (before.get(path), turns[turn].get(path)), "a file is not whole"
        if files(sh.folder) != turns[turn] and chance.random() < 0.5:
            assert run.rewind(turn).not_restored == {}
            assert files(sh.folder) == turns[turn]
        if files(sh.folder) != before:
            run.undo()
        assert files(sh.folder) == before


def test_a_killed_merge_loses_neither_sides_work(sh):
    chance, kills, duration = random.Random(9), 0, None
    while kills < KILLS // 4:
        mark = chance.random()
        agent = f"for i in $(seq 50); do echo {mark} >f$i; done"
        sh("auto", "go", "--agent", agent, "--check", "true", "--worktree")
        sh.write("mine", str(mark))
        run = RunWorkspace("last")
        expected = files(run.stored.folder) | {"mine": files(sh.folder)["mine"]}
        if duration is None:
            duration = seconds(Merge(run).apply)
        else:
            kills += killed(Merge(run).apply, duration, chance)
        bash(sh.folder, "sleep 0.1; rm -f .git/*.lock .git/refs/heads/main.lock")  # as git advises
        if run.stored.awaits_merge:
            assert Merge(run).apply().status == "merged"
        assert files(sh.folder) == expected | {"my.env": files(sh.folder)["my.env"]}


def test_a_worktree_that_was_half_removed_is_not_merged_again(sh, monkeypatch):
    sh("auto", "go", "--agent", "echo new >added", "--check", "true", "--worktree")
    run = RunWorkspace("last")
    worktree = run.stored.folder

    def die_half_way(folder, **options):
        for file in Path(folder).rglob("shape"):
            file.unlink()
            raise KeyboardInterrupt

    monkeypatch.setattr("loopchart.actors.workspace.worktree.shutil.rmtree", die_half_way)
    with pytest.raises(KeyboardInterrupt):
        run.stored.worktree.tree.remove()
    assert not worktree.exists()
    assert not run.stored.awaits_merge
