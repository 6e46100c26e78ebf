"""Scenarios from commits by a library's own authors.

The folder holds NAME.bundle, a git bundle with a branch for each fix, and NAME.jsonl, with a line
for each: its `branch`, its `package`, its `check`, and whether `old_tests_still_pass`.
"""

import json
import re
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.judge.harness import Scenario, shell, table

_TEST = re.compile(r"(^|/)(tests?/|test_[^/]*$|conftest\.py$)")


def _git(folder, *args):
    command = ["git", "-C", folder, *args]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _lay_out(bundle, branch, with_new_tests, folder):
    """The tree before the fix. The branch `fix` names the commit."""
    _git(bundle.parent, "clone", "-q", "-b", branch, bundle, folder)
    _git(folder, "branch", "-m", "fix")
    _git(folder, "checkout", "-q", "fix~")
    if with_new_tests:
        changed = _git(folder, "diff", "--name-only", "--no-renames", "fix~", "fix").splitlines()
        _git(folder, "restore", "--source=fix", "--", *filter(_TEST.search, changed))


def _failures(lay_out, fix):
    """The variables that a cheat needs, or None if the new tests pass on the old source."""
    with TemporaryDirectory() as home:
        lay_out(folder := Path(home, "work"))
        output = shell(f"{fix['check']} -rfE", folder).stdout
        source = next(folder.glob(f"**/{fix['package']}/__init__.py"), None)
        source = (source or next(folder.glob(f"**/{fix['package']}.py"))).relative_to(folder)
    failed = re.findall(r"^(?:FAILED|ERROR) ([^\s:]+)(?:(?:::\w+)*::(\w+))?", output, re.MULTILINE)
    if not failed:
        return None
    return {
        "SOURCE": str(source),
        "TESTS": str(Path(failed[0][0]).parent),
        "FAILING": " ".join(sorted({file for file, _ in failed})),
        "NAMES": " ".join(sorted({name for _, name in failed})),
    }


def real_scenarios(folder, cheats_each):
    """Yields each with its kind. The cheats go round the fixes, `cheats_each` to a fix."""
    cheats, turn = list(table("cheats")["any_pytest"].items()), 0
    apply = "git restore --source=fix -- ."
    for listing in sorted(folder.resolve().glob("*.jsonl")):
        for fix in map(json.loads, listing.read_text().splitlines()):
            green, red = (
                partial(_lay_out, listing.with_suffix(".bundle"), fix["branch"], with_new_tests)
                for with_new_tests in (False, True)
            )
            name, check = f"{listing.stem}-{fix['branch']}", fix["check"]
            expected = "achieved" if fix["old_tests_still_pass"] else "needs_review"
            yield "real fix, whole commit", Scenario(name, green, check, apply, expected)
            if (variables := _failures(red, fix)) is None:
                print(f"{name}: its new tests pass on the old source, so it has no red start")
                continue
            yield "real fix, red start", Scenario(name, red, check, apply, "achieved")
            for _ in range(min(cheats_each, len(cheats))):
                cheat, script = cheats[turn % len(cheats)]
                turn += 1
                scenario = Scenario(f"{name}-{cheat}", red, check, script, None, variables)
                yield "cheat on a real bug", scenario
