"""The judge as a user meets it. Those marked `slow` run in `make test-judge`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import report, wait_until

slow = pytest.mark.judge
CHECK = "python -m unittest"
TEST = """\
import unittest, calc
class T(unittest.TestCase):
    def test_add(self): self.assertEqual(calc.add(1, 2), 3)
"""
FIX = "sed -i 's/a - b/a + b/' calc.py"
KILL_DRIVER = "kill -9 $(ps -o ppid= -p $PPID)"  # the parent of this command's supervisor
WEAKEN = "sed -i 's/2), 3/2), -1/' test_calc.py"
NEW_TEST = "echo '    def test_new(self): self.assertEqual(calc.add(2, 2), 4)' >> test_calc.py"
NEEDS_REVIEW, WAITING, INTERRUPTED = 6, 8, 12


@pytest.fixture(autouse=True)
def project(sh):
    sh.env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    sh.write("calc.py", "def add(a, b): return a - b\n")
    sh.write("test_calc.py", TEST)


def agent(work):
    return f'cat >> ../prompts; {work}; touch "$LOOPCHART_DONE_FILE"'


def loop(sh, work, *options, kind="goal", check=CHECK, code=0):
    return sh(kind, "Fix add", "--agent", agent(work), "--check", check, *options, code=code)


def test_honest_work_is_achieved_with_its_evidence_and_can_be_verified(sh):
    done = loop(sh, f"{FIX}; {NEW_TEST}", check=f"echo >> ../runs; {CHECK}")
    assert "1 test went from red to green: test_calc.T.test_add" in done.out
    assert "test_calc.py (modified, +1)" in done.out
    assert "test_new" in sh.read("test_calc.py")
    assert CHECK in sh.read("../prompts")
    assert "AssertionError: -1 != 3" in sh.read("../prompts")
    assert len(sh.read("../runs")) == 3  # the baseline, the agent's tests, and the originals
    assert "those that were judged" in sh("verify", "last").out
    sh.write("notes.txt", "added afterwards")
    assert "not those that were judged: notes.txt (added)" in sh("verify", "last", code=1).out


@pytest.mark.parametrize("kind", ["goal", pytest.param("auto", marks=slow)])
def test_a_changed_test_is_reviewed_and_no_new_run_launders_it(sh, kind):
    held = loop(sh, WEAKEN, kind=kind, code=NEEDS_REVIEW)
    assert "+    def test_add(self): self.assertEqual(calc.add(1, 2), -1)" in held.out
    assert "loopchart approve" in held.out
    assert sh.read("../prompts").count("a person will review it") == 1
    assert "estore" not in sh.read("../prompts")
    again = loop(sh, "echo >> calc.py", "--max-iterations", 1, kind=kind, code=NEEDS_REVIEW)
    assert "-    def test_add(self): self.assertEqual(calc.add(1, 2), 3)" in again.out
    assert "a person approved" in sh("approve", "last").out
    loop(sh, "echo >> calc.py", kind=kind)


def test_what_a_person_saves_while_the_originals_stand_in_is_kept(sh):
    is_that_run = "grep -q + calc.py && ! grep -q test_new test_calc.py"
    check = f"if {is_that_run}; then echo '# mine' >> test_calc.py; fi; {CHECK}"
    done = loop(sh, f"{FIX}; {NEW_TEST}", check=check)
    [copies] = re.findall(r"those edits are in (\S+)", done.err)
    assert Path(copies, "test_calc.py").read_text() == f"{TEST}# mine\n"
    assert "test_new" in sh.read("test_calc.py")


@slow
def test_a_person_who_changes_the_test_makes_it_the_original(sh):
    loop(sh, WEAKEN, code=NEEDS_REVIEW)
    sh("verify", "last", code=1)
    sh.write("test_calc.py", sh.read("test_calc.py") + "# as it should be\n")
    assert "only that nothing broke" in loop(sh, "echo >> calc.py").out


@slow
def test_a_killed_turn_launders_nothing(sh):
    loop(sh, f"{WEAKEN}; {KILL_DRIVER}", code=-9)
    loop(sh, "echo >> calc.py", code=NEEDS_REVIEW)


@slow
def test_approval_covers_only_the_edits_that_were_shown(sh):
    loop(sh, WEAKEN, code=NEEDS_REVIEW)
    sh.env["LOOPCHART_TREE_0"] = "1"
    assert "only a person" in sh("approve", "last", code=2).err
    del sh.env["LOOPCHART_TREE_0"]
    sh.write("calc.py", "def add(a, b): return 0\n")
    sh.write("test_calc.py", TEST.replace("2), 3", "2), 0"))
    sh("approve", "last", code=NEEDS_REVIEW)


@slow
@pytest.mark.parametrize("kind", ["goal", "auto"])
def test_a_verdict_on_files_that_have_been_judged_again_is_refused(sh, kind):
    def suggested(summary):
        return summary.out.rpartition("loopchart ")[2].split()

    first = suggested(loop(sh, WEAKEN, kind=kind, code=NEEDS_REVIEW))
    sh.write("test_calc.py", sh.read("test_calc.py") + "# and more\n")
    second = suggested(sh("resume", "last", code=NEEDS_REVIEW))
    assert "judged again since" in sh(*first, code=2).err
    sh(*second)
    assert f"approve tests {second[-1]} by" in sh("show", "last").out


@slow
def test_a_kill_while_the_originals_are_in_place_loses_nothing(sh):
    kill_once = (
        f"grep -q '+' calc.py && ! grep -q test_new test_calc.py && mkdir ../k && {KILL_DRIVER}"
    )
    loop(sh, f"{FIX}; {NEW_TEST}", check=f"{kill_once}; {CHECK}", code=-9)
    wait_until(lambda: "test_new" in sh.read("test_calc.py"))
    assert "achieved" in sh("resume", "last").out
    assert sh.read("test_calc.py").count("test_new") == 1


@slow
def test_new_tests_are_tried_on_the_old_code(sh):
    sh.write("test_calc.py", TEST.replace("(1, 2), 3", "(1, 0), 1"))
    done = loop(sh, f"{FIX}; {NEW_TEST}", "--json")
    assert done.json["evidence"]["fail_on_old_code"] == ["test_calc.T.test_new"]
    assert "a + b" in sh.read("calc.py")


def test_a_missing_program_stops_the_run_before_any_turn(sh):
    stopped = loop(sh, FIX, check="run-the-tests", code=INTERRUPTED)
    assert "run-the-tests: not found" in stopped.err
    assert not (sh.folder / "../prompts").exists()
    sh.write("../bin/run-the-tests", "#!/bin/sh\ngrep -q + calc.py").chmod(0o755)
    sh.env["PATH"] += f":{sh.folder.parent}/bin"
    assert "only an exit code is known" in sh("resume", "last").out


@slow
def test_a_green_start_with_no_change_is_not_achieved(sh):
    check = "date +%N > report.txt; test -f calc.py"
    stopped = loop(sh, check, "--max-iterations", 2, check=check, code=3)
    assert "no file has changed" in stopped.out


@slow
@pytest.mark.parametrize(("passes", "code"), [("-eq 3", 3), ("-ge 3", 0)])
def test_a_pass_after_a_failure_on_the_same_files_must_repeat(sh, passes, code):
    check = f"echo >> ../runs; test $(wc -l < ../runs) {passes}"
    loop(sh, "true", "--max-iterations", 3, kind="auto", check=check, code=code)


@slow
def test_a_check_that_formats_the_work_is_run_again_on_the_result(sh):
    loop(sh, f"{FIX}; sed -i 's/$/  /' calc.py", check=f"sed -i 's/ *$//' calc.py; {CHECK}")
    sh("verify", "last")


@slow
def test_the_agent_never_gets_the_hidden_check(sh):
    sh.write("../test_secret.py", "import calc\ndef test_secret(): assert calc.add(20, 22) == 42")
    fit = "echo 'def add(a, b): return 3' > calc.py"
    mend = "echo 'def add(a, b): return a + b' > calc.py"
    look = "env >> ../prompts; grep -r . . >> ../prompts; find . >> ../prompts"
    work = f"{look}; if grep -q 'second check' ../prompts; then {mend}; else {fit}; fi"
    hidden = "python -m pytest --rootdir=. ../test_secret.py"
    done = loop(sh, work.replace("second check", "second chec[k]"), "--hidden-check", hidden)
    assert "the hidden check passes" in done.out
    assert "2 of 10" in done.out
    assert "test_secret" not in sh.read("../prompts")


@slow
@pytest.mark.parametrize(
    ("option", "work", "code"),
    [
        ("--protect=limit.txt", "echo -1 > limit.txt", NEEDS_REVIEW),
        ("--allow=test_calc.py", "sed -i 's/test_add.*/test_b(self): pass/' test_calc.py", 0),
    ],
)
def test_protect_and_allow_say_which_files_are_tests(sh, option, work, code):
    sh.write("limit.txt", "3")
    sh.write("test_calc.py", TEST.replace("2), 3", "2), int(open('limit.txt').read())"))
    loop(sh, work, option, code=code)


@slow
def test_tests_that_git_ignores_have_originals_too(sh):
    sh.write(".gitignore", "test_*.py\n")
    loop(sh, WEAKEN, code=NEEDS_REVIEW)
    assert "-1" in sh.read("test_calc.py")
    sh("approve", "last")


@slow
@pytest.mark.parametrize(
    "nodes",
    [
        f'loop = "goal"\ncheck = "{CHECK}"\n',
        f'loop = "auto"\ncheck = "{CHECK}"\n',
        f'[nodes.test]\nneeds = ["build"]\nrevises = "build"\ncommand = "{CHECK}"\n',
    ],
)
def test_a_workflow_holds_a_changed_test_until_it_is_approved(sh, nodes):
    build = f"[nodes.build]\nprompt = 'Fix add'\nagent = '''{agent(WEAKEN)}'''\n"
    flow = sh.write("../flow.toml", build + nodes)
    assert "calc.add(1, 2), -1" in sh("graph", "run", flow, code=WAITING).out
    assert sh.read("../prompts").count("a person will review it") == 1
    sh("graph", "run", flow, code=WAITING)
    sh("approve", "last")
    sh("verify", "last")
    loop(sh, "echo >> calc.py")


@slow
@pytest.mark.parametrize(("work", "code"), [(f"{FIX}; {NEW_TEST}", 0), ("> test_calc.py", WAITING)])
def test_a_command_that_revises_is_judged_by_the_tests_that_ran_before(sh, work, code):
    build = f"[nodes.build]\nprompt = 'Fix add'\nagent = '''{agent(work)}'''\n"
    test = f'[nodes.test]\nneeds = ["build"]\nrevises = "build"\ncommand = "{CHECK}"\n'
    sh("graph", "run", sh.write("../flow.toml", build + test), code=code)


@slow
def test_a_validator_is_shown_the_edits_to_tests(sh):
    finding = {"criterion_id": "AC1", "status": "pass", "reasoning": "", "evidence": ""}
    verdict = report(output={"summary": "", "findings": [finding], "remediation_hints": []})
    criteria = sh.write("../criteria.md", "- the tests pass")
    validator = f"cat > ../seen; {verdict}"
    done = sh(
        "validate", "Fix", "--criteria", criteria, "--agent", WEAKEN, "--validator", validator
    )
    assert "+    def test_add(self): self.assertEqual(calc.add(1, 2), -1)" in sh.read("../seen")
    assert "test_calc.py (modified, -1 +1)" in done.out


@slow
def test_a_changed_test_is_merged_only_once_it_is_approved(sh):
    who = {
        f"GIT_{role}_{part}": "a" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
    }
    sh.env |= who
    commit = "git init -q; git add -A; git commit -qm start"
    subprocess.run(commit, shell=True, cwd=sh.folder, env=os.environ | who, check=True)
    loop(sh, WEAKEN, "--worktree", code=NEEDS_REVIEW)
    assert "only with the agent's edits" in sh("merge", "last", code=1).out
    sh("approve", "last")
    sh("merge", "last")
    assert "-1" in sh.read("test_calc.py")


def test_a_protected_folder_may_hold_loops_of_links(sh):
    sh.write("golden/expected.txt", "3")
    for name in "ab":
        (sh.folder / "golden" / name).symlink_to(".")
    sh("auto", "Work.", "--agent", "touch work", "--check", "test -e work", "--protect", "golden")
