"""A short, seeded stretch of what `fuzz.py` can do for as long as one likes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

FUZZER = Path(__file__).with_name("fuzz.py")


@pytest.mark.parametrize(
    ("kind", "cases", "refusals"),
    [
        ("logs", 50, {"DamagedLog", "ReplayMismatch"}),
        ("workflows", 150, {"ConfigError"}),
        ("experiments", 100, {"ConfigError"}),
        ("criteria", 60, {"ConfigError"}),
        ("backlogs", 40, {"ConfigError"}),
        ("settings", 40, {"ConfigError"}),
        ("prices", 30, {"ConfigError"}),
        ("env_files", 30, set()),
    ],
)
def test_a_damaged_file_is_taken_or_gets_a_clear_error(kind, cases, refusals, tmp_path):
    command = [sys.executable, FUZZER, kind, str(cases)]
    done = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert {"exit 0", *refusals} <= json.loads(done.stdout).keys()
