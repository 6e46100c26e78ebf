"""Nobody reads the progress: deadlines and signals must work all the same."""

import os
import pty
import re
import signal
import termios

import pytest
from support.cli import is_running, wait_until

FLOOD = "echo $$ > pid; seq {lines}; echo > flooded; {then}"


def goal(lines, then, *flags):
    agent = FLOOD.format(lines=lines, then=then)
    return "goal", "x", "--agent", agent, "--check", "true", "--log", "../run.jsonl", *flags


@pytest.fixture(params=["pipe", "paused terminal"])
def stalled(request):
    reading, writing = os.pipe() if request.param == "pipe" else pty.openpty()
    yield writing
    os.close(reading)
    os.close(writing)


def pause_once_started(sh, stream):
    sh.wait_for("pid")
    if os.isatty(stream):
        termios.tcflow(stream, termios.TCOOFF)


def test_term_ends_the_agent_and_the_process(sh, stalled):
    process = sh.start(*goal(50_000, "sleep 60", "--json"), stdout=stalled, stderr=stalled)
    pause_once_started(sh, stalled)
    sh.wait_for("flooded")
    process.terminate()
    assert process.wait(30) == 128 + signal.SIGTERM
    assert not is_running(sh.read("pid"))


def test_a_deadline_ends_the_run(sh, stalled):
    process = sh.start(*goal(50_000, "sleep 60", "--timeout", "1"), stderr=stalled)
    pause_once_started(sh, stalled)
    wait_until(lambda: '"status":"budget"' in sh.read("../run.jsonl"))
    wait_until(lambda: not is_running(sh.read("pid")))
    if os.isatty(stalled):
        process.terminate()
        process.communicate(timeout=30)
    else:
        summary, _ = process.communicate(timeout=30)
        assert process.returncode == 4
        assert re.search(r"up to [\d,]+ lines dropped", summary)


def test_a_late_reader_gets_the_newest_lines_and_a_true_count_of_the_rest(sh):
    lines, padded = 60_000, "-f %0200.0f 60000"
    process = sh.start(*goal(padded, 'touch "$LOOPCHART_DONE_FILE"'))
    sh.wait_for("flooded")
    _, progress = process.communicate(timeout=30)
    shown = [int(number) for number in re.findall(r"│ (\d+)\n", progress)]
    gaps = re.findall(r"\[([\d,]+) lines dropped", progress)
    assert gaps
    assert shown == sorted(shown)
    assert shown[-1] == lines
    assert len(shown) + sum(int(gap.replace(",", "")) for gap in gaps) == lines
