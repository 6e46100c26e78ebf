"""The keep-or-revert example, run as its users would, with a real command for the agent."""

import subprocess
import sys
from pathlib import Path

import pytest

from loopchart import prove

EXAMPLES = Path(__file__).parent.parent / "examples"
AGENT = """
echo >>../turns
case $(wc -l <../turns) in
  1) echo 7 >number;;
  2) echo 9 >number; echo junk >added;;
  3) echo 1 >number; rm needed;;
  4) echo nan >number; kill -9 $(cat ../pid); exec sleep 5;;
  5) echo nan >number;;
  6) echo $(($(cat number) - 1)) >number;;
esac
"""


@pytest.mark.workspace
def test_only_turns_that_improve_are_kept_also_across_a_kill(tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / "number").write_text("8\n")
    (work / "needed").write_text("by the check\n")
    start = ["sh", "-c", 'echo $$ >../pid; exec "$@"', "sh", sys.executable]
    start += [EXAMPLES / "keep_or_revert.py", AGENT, "test -f needed", "cat number"]

    assert subprocess.run(start, cwd=work).returncode == -9
    printed = subprocess.check_output(start, cwd=work, text=True)

    assert "status='finished'" in printed
    assert "score=6.0" in printed
    files = {file.name: file.read_text() for file in work.iterdir() if file.is_file()}
    assert files == {"number": "6\n", "needed": "by the check\n"}


def test_it_is_proved(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from keep_or_revert import KeepOrRevert

    proof = prove(KeepOrRevert())
    assert proof.verdict == "proved"
    assert proof.max_calls == {"work": 5, "measure": 6, "revert": 5}
