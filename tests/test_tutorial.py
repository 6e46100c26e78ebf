"""The night's tutorial works as it is written, and prints what it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.tutorial
def test_a_night_from_the_first_command_to_the_merge(tmp_path):
    page = (ROOT / "docs/tutorial-night.md").read_text()
    commands, shown = (
        "".join(re.findall(rf"^```{kind}\n(.*?)^```$", page, re.MULTILINE | re.DOTALL))
        for kind in ("sh", "text")
    )
    (tmp_path / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", commands],
        cwd=ROOT,
        env=os.environ | {"HOME": str(tmp_path), "PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "6h in all" in done.stdout
    assert [line for line in shown.splitlines() if line.rstrip(" .") not in done.stdout] == []
    project = tmp_path / "loopchart-tutorial/project"
    assert '(900, "CM")' in subprocess.check_output(["git", "show"], cwd=project, text=True)
