"""Snapshots hold the files byte for byte, and putting one back loses nothing."""

import os
import random
import shutil
import stat

import pytest
from support.folders import bash, commit_all, contents

from loopchart.actors.workspace import capture
from loopchart.actors.workspace.git import WorkspaceError
from loopchart.actors.workspace.run_snapshots import Rewind, RunSnapshots
from loopchart.actors.workspace.snapshots import Snapshots


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def snapshots(tmp_path, work):
    return Snapshots(tmp_path / "store", work)


def changed(snapshots, before):
    return [str(change) for change in snapshots.changes(before, snapshots.take())]


def test_changes_diff_and_read(work, snapshots):
    bash(work, "echo one >a; echo two >b; echo same >c")
    start = snapshots.take()
    assert snapshots.take() == start
    bash(work, "printf '1\\n2\\n' >a; rm b; mkdir d; echo new >d/e")
    end = snapshots.take()
    assert snapshots.changes(start, end) == (
        ("a", "modified", 2, 1),
        ("b", "deleted", 0, 1),
        ("d/e", "added", 1, 0),
    )
    assert b"-one\n+1\n+2\n" in snapshots.diff(start, end)
    assert b"one" not in snapshots.diff(start, end, ["d"])
    assert (snapshots.read(start, "b"), snapshots.read(end, "b")) == (b"two\n", None)
    assert snapshots.files(end) == ["a", "c", "d/e"]
    assert stat.S_IMODE(snapshots.store.stat().st_mode) == 0o700


@pytest.mark.parametrize("repository", [False, True])
def test_odd_files_come_back_byte_for_byte(tmp_path, work, snapshots, repository):
    for name in [b"caf\xe9", b"a\nb", b" -x *", b'q"\\', b":(top)", b"t\tb", b"git~1"]:
        (work / os.fsdecode(name)).write_bytes(name + b"\r\n\0")
    bash(work, "echo s >key; chmod 600 key; echo x >run; chmod 755 run; ln -s nowhere link; >empty")
    bash(work, "mkdir -m 700 private; echo s >private/key; ln -s . loop")
    if repository:
        bash(work, "git init -q -b main; git config core.protectNTFS false")
        commit_all(work)
    original, start = contents(work), snapshots.take()
    shutil.rmtree(work)
    work.mkdir()
    restored = snapshots.restore(start)
    assert (restored.after, restored.not_restored) == (start, {})
    assert contents(work) == original
    assert stat.S_IMODE((work / "private").stat().st_mode) == 0o700
    snapshots.export(start, tmp_path / "copy")
    assert contents(tmp_path / "copy") == original


def test_no_filter_or_line_end_setting_changes_the_bytes(tmp_path, work, snapshots):
    bash(
        work,
        """git init -q -b main; git config filter.rot.clean 'tr a-z n-za-m'
        printf '*.txt text eol=crlf\\n*.rot filter=rot\\n* -diff\\n' >.gitattributes
        printf 'a\\r\\n' >dos.txt; echo secret >x.rot; touch -d 2020-01-01 *""",
    )
    commit_all(work)
    start = snapshots.take()
    snapshots.export(start, tmp_path / "copy")
    assert contents(tmp_path / "copy") == contents(work)
    bash(work, "printf 'b\\r\\nc\\n' >dos.txt")
    assert b"-a\r\n+b\r\n+c\n" in snapshots.diff(start, snapshots.take())


@pytest.mark.parametrize(
    "setup",
    [
        "git gc -q",
        "git update-index --assume-unchanged a",
        "git update-index --skip-worktree a",
        "git update-index --split-index",
        "echo n >n; git add -N n",
        "echo staged >a; git add a",
    ],
)
def test_the_users_repository_is_only_read_and_may_be_deleted(work, snapshots, setup, monkeypatch):
    bash(work, "echo a >a; mkdir d; echo b >d/b; touch -d 2020-01-01 a d/b")
    commit_all(work)
    bash(work, f"{setup}; echo uncommitted >a")
    original = contents(work)

    def git_folder():
        files = [file for file in work.glob(".git/**/*") if "sharedindex" not in file.name]
        return {file: file.stat().st_mtime_ns for file in files}

    before = git_folder()
    monkeypatch.setenv("GIT_INDEX_FILE", str(work / ".git/index"))
    start = snapshots.take()
    bash(work, "cp d/b again")
    snapshots.take()
    assert git_folder() == before
    bash(work, "rm -rf .git *")
    snapshots.restore(start)
    assert contents(work) == original


def test_ignore_rules_are_gits_as_they_stood_at_the_start(work, snapshots):
    bash(
        work,
        """mkdir -p golden sub/deep/out sub/out 'o [d]/x'; git init -q -b main
        printf '\\xef\\xbb\\xbf*.log\\r\\ngolden/\\r\\n!golden/keep\\r\\n' >.gitignore
        printf '!keep.log\\n/out/\\ndeep/a\\nb \\n' >sub/.gitignore; echo x >'o [d]/.gitignore'
        echo local >.git/info/exclude
        touch a.log golden/keep local sub/{keep.log,x.log,out/f,deep/{a,b,c,out/f}} 'o [d]'/{y,x/y}
        echo tracked >kept.log; git add -f kept.log""",
    )
    start = snapshots.take()
    by_git = bash(work, "git ls-files -zco --exclude-standard").split("\0")[:-1]
    assert sorted(snapshots.files(start)) == sorted(by_git)
    bash(work, "echo hidden >.gitignore; touch hidden b.log; rm kept.log")
    assert changed(snapshots, start) == [
        ".gitignore (modified)",
        "hidden (added)",
        "kept.log (deleted)",
    ]
    assert snapshots.restore(start).after == start
    assert (work / "b.log").exists()


def test_caches_and_the_log_are_no_part_of_the_work(work):
    snapshots = Snapshots(work / "store", work, ignore=["run.jsonl"])
    start = snapshots.take()
    bash(work, "mkdir -p __pycache__ env/lib; touch __pycache__/a env/{pyvenv.cfg,lib/a} run.jsonl")
    assert Snapshots(work / "store").take() == start


def test_a_change_that_keeps_the_size_and_the_time_is_seen(work, snapshots):
    bash(work, "echo 1 >a; touch -d 2020-01-01 a")
    start = snapshots.take()
    bash(work, "echo 2 >a; touch -d 2020-01-01 a")
    assert changed(snapshots, start) == ["a (modified)"]
    bash(work, "echo 1 >a; chmod 600 a")
    assert changed(snapshots, start) == ["a (modified)"]
    assert snapshots.restore(start).after == start


def test_nested_repositories_are_held_but_other_checkouts_are_not(tmp_path, work, snapshots):
    bash(tmp_path, "mkdir lib; echo lib >lib/code")
    commit_all(tmp_path / "lib")
    bash(work, "echo a >a; echo ignored/ >.gitignore")
    commit_all(work)
    bash(
        work,
        """git -c protocol.file.allow=always submodule -q add ../lib module
        git clone -q ../lib nested; git clone -q ../lib ignored/lib
        git worktree add -q trees/other; git clone -q . clone""",
    )
    start, commits = snapshots.take(), snapshots.ignored_commits()
    assert snapshots.files(start) == [
        ".gitignore",
        ".gitmodules",
        "a",
        "module/code",
        "nested/code",
    ]
    assert list(commits) == ["ignored/lib"]
    bash(work, "echo 2 | tee {module,nested,ignored/lib}/code {clone,trees/other}/a nested/new")
    bash(work, "git -C ignored/lib commit -qam more")
    assert snapshots.ignored_commits() != commits
    assert changed(snapshots, start) == [
        "module/code (modified)",
        "nested/code (modified)",
        "nested/new (added)",
    ]
    assert snapshots.restore(start).after == start
    assert (work / "trees/other/a").read_text() == "2\n"
    assert bash(work, "git -C nested status --short") == ""
    named = Snapshots(tmp_path / "other store", work, check="cd clone && pytest")
    assert "clone/a" in named.files(named.take())


def test_a_run_in_one_package_covers_the_repository(tmp_path, work):
    bash(work, "mkdir a b scratch; touch a/x b/y scratch/z; echo scratch >.gitignore")
    commit_all(work)
    assert Snapshots(tmp_path / "one", work / "a").root == work
    assert Snapshots(tmp_path / "two", work / "scratch").root == work / "scratch"


def test_what_no_snapshot_holds_is_never_overwritten(work, snapshots):
    bash(work, "echo '*.env' >.gitignore; echo a >grown; echo b >file; truncate -s 200G shrunk")
    start = snapshots.take()
    assert snapshots.left_out(start) == {"shrunk": "it is over 50 MB"}
    bash(work, "truncate -s 200G grown new; echo c >shrunk; rm file; mkdir file; >file/my.env")
    assert changed(snapshots, start) == [
        "file (deleted)",
        "grown (modified)",
        "new (added)",
        "shrunk (modified)",
    ]
    assert b"grown" not in snapshots.diff(start, snapshots.take())
    assert sorted(snapshots.restore(start).not_restored) == ["file", "grown", "new", "shrunk"]
    assert (work / "grown").stat().st_size == (work / "new").stat().st_size == 200 * 2**30
    assert (work / "file/my.env").exists()
    assert (work / "shrunk").read_text() == "c\n"


def test_a_full_store_still_takes_small_files(work, snapshots, monkeypatch):
    monkeypatch.setattr(capture, "MAX_STORE_BYTES", 10_000)
    bash(work, "head -c 5000 /dev/urandom >large; echo small >small")
    start = snapshots.take()
    assert (snapshots.files(start), list(snapshots.left_out(start))) == (["small"], ["large"])


def test_nothing_is_written_through_a_link(tmp_path, work, snapshots):
    bash(work, "mkdir tests ../outside; echo ours >tests/a; echo theirs >../outside/a; echo b >b")
    start = snapshots.take()
    bash(work, "rm -r tests; ln -s ../outside tests; echo 2 >b")
    linked = contents(work)
    restored = snapshots.restore(start, ["tests/a"])
    assert [(work / name).read_text() for name in ("tests/a", "b")] == ["ours\n", "2\n"]
    snapshots.restore(restored.before, ["tests/a"])
    assert contents(work) == linked
    with pytest.raises(WorkspaceError, match="cannot put 'tests/a'"):
        snapshots.export(start, work)
    assert (tmp_path / "outside/a").read_text() == "theirs\n"


def test_only_the_folders_that_were_made_since_are_removed(work, snapshots):
    bash(work, "mkdir -p out/logs; touch a")
    start = snapshots.take()
    bash(work, "mkdir -p new/deep; touch out/logs/a new/deep/a")
    snapshots.restore(start)
    assert bash(work, "find * | sort") == "a\nout\nout/logs\n"


def test_pipes_hang_nothing(work, snapshots):
    bash(work, "mkfifo .gitignore .gitattributes pipe; echo a >a")
    start = snapshots.take()
    assert snapshots.files(start) == ["a"]
    bash(work, "rm a .gitattributes; mkfifo a")
    assert snapshots.restore(start).after == start


def test_a_copy_of_the_store_outlasts_it(tmp_path, work):
    bash(work, "echo a >a")
    run = RunSnapshots(tmp_path / "run", work)
    start = run.main.take()
    run.copy_to(tmp_path / "copy")
    shutil.rmtree(run.path)
    bash(work, "echo b >a")
    assert RunSnapshots(tmp_path / "copy", work).main.restore(start).after == start
    with pytest.raises(WorkspaceError, match="is not in"):
        run.main.files(start)


@pytest.mark.parametrize("seed", range(3))
def test_any_snapshot_can_be_put_back_over_any_other(work, snapshots, seed):
    chance, seen = random.Random(seed), {}
    makers = [
        "echo {n} >{p}",
        "echo {n} >{p}; chmod 750 {p}",
        "ln -s . {p}",
        "mkdir {p}; echo {n} >{p}/a",
        "git init -q {p}; echo {n} >{p}/b",
        "true",
    ]
    for number in range(7):
        for path in chance.sample(["a", "b", "c"], 2):
            bash(work, f"rm -rf {path}; " + chance.choice(makers).format(p=path, n=number))
        seen[snapshots.take()] = contents(work)
    bash(work, "rm -rf ./*/.git")
    for snapshot in chance.sample(sorted(seen), len(seen)):
        assert snapshots.restore(snapshot).after == snapshot
        assert contents(work) == seen[snapshot]


@pytest.mark.parametrize(
    "making",
    ["git clone -q --shared ../source .", "cp ../source/a .; git init -q --object-format=sha256"],
)
def test_objects_that_cannot_be_linked_are_stored_all_the_same(tmp_path, work, snapshots, making):
    bash(tmp_path, "mkdir source; echo a >source/a")
    commit_all(tmp_path / "source")
    bash(work, f"{making}; touch -d 2020-01-01 a; git add a; git commit -q --allow-empty -m b")
    start = snapshots.take()
    bash(tmp_path, "rm -rf source work/.git")
    assert snapshots.read(start, "a") == b"a\n"


def test_rewinds_that_overlap_are_all_listed(tmp_path):
    """As when the reviewers of two folders have their changes put back at once."""
    run = RunSnapshots(tmp_path / "run", tmp_path)
    run.path.mkdir()
    with run.rewinding(Rewind("one", {"a": ""})), run.rewinding(Rewind("other", {"b": ""})):
        pass
    assert [(each.action, each.finished) for each in run.rewinds()] == [
        ("one", True),
        ("other", True),
    ]
