"""Other files stand in for one run, and nothing is lost however that ends."""

import subprocess
import sys

import psutil
import pytest
from support.cli import wait_until

from loopchart.actors.judge.swap import SAVED_SUFFIX, digest_of, recover, swapped

PATHS = ["edited", "new", "gone/deep", "link/inner", "was_file"]
HOLD = f"""
import sys, time
from pathlib import Path
from loopchart.actors.judge.swap import swapped
with swapped(*map(Path, sys.argv[1:]), {[*PATHS, "was_file/x"]}):
    print(flush=True)
    time.sleep(60)
"""


def tree(root):
    return {
        str(path.relative_to(root)): (path.lstat().st_mode, path.is_file() and path.read_text())
        for path in root.rglob("*")
    }


@pytest.fixture
def folders(tmp_path):
    files = {
        "work": ["edited", "new", "was_file/x", "other/inner"],
        "originals": ["edited", "gone/deep", "link/inner", "was_file", "other/inner"],
    }
    for folder, names in files.items():
        for name in names:
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_text("same" if "other" in name else folder)
    (tmp_path / "work/edited").chmod(0o750)
    (tmp_path / "work/link").symlink_to("other")
    return tmp_path / "work", tmp_path / "journal", tmp_path / "originals"


def test_files_links_and_folders_are_swapped_and_put_back(folders):
    work, _, originals = folders
    before = tree(work)
    with swapped(*folders, [*PATHS, "was_file/x"]):
        assert tree(work) == tree(originals)
    assert tree(work) == before


def holding(folders):
    process = subprocess.Popen([sys.executable, "-c", HOLD, *folders], stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


def test_after_a_kill_the_files_come_back_by_themselves(folders):
    work, journal, _ = folders
    before = tree(work)
    with holding(folders) as process:
        process.kill()
    wait_until(lambda: not (journal / "plan.json").exists())
    assert tree(work) == before


def test_after_a_power_cut_recovery_keeps_what_a_person_has_written_since(folders):
    work, journal, _ = folders
    before = tree(work)
    with holding(folders) as process:
        [watcher] = psutil.Process(process.pid).children()
        watcher.kill()
        process.kill()
    (work / "edited").write_text("mine")
    recover(journal)
    after = tree(work)
    assert after.pop("edited")[1] == "mine"
    assert after.pop(f"edited{SAVED_SUFFIX}") == before.pop("edited")
    assert after == before


def test_a_huge_file_is_neither_read_nor_moved(folders):
    work = folders[0]
    with (work / "huge").open("wb") as sparse:
        sparse.truncate(2**38)
    with swapped(*folders, ["huge", "new"]):
        assert digest_of(work, "huge").startswith(f"{2**38} bytes")
        assert not (work / "new").exists()
