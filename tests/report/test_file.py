"""The report as a file."""

import re
import subprocess
import sys

import pytest
from support.reported_runs import run_goal_to_its_cap

from loopchart import AutoLoop, Completed, ConfigError, LogError, NeedsContinuation, replay, run
from loopchart.diagrams.report import timeline
from loopchart.drawing import write_report


@pytest.fixture
def page(log):
    run_goal_to_its_cap(log)
    return log.with_name("run.html")


def test_the_command_writes_one_private_page_that_refers_to_nothing(log, page):
    command = [sys.executable, "-m", "loopchart", "report", log.name]
    done = subprocess.run(command, capture_output=True, text=True, cwd=log.parent, check=True)
    written = log.with_name(done.stdout.strip())
    assert written.name == "run.report.html"
    assert written.stat().st_mode & 0o777 == 0o600
    assert not re.search(r"(?:src|href)=|url\(|@import", written.read_text(encoding="utf-8"))


def test_an_earlier_page_is_replaced_and_made_private(log, page):
    page.write_text("x" * 1_000_000)
    page.chmod(0o644)
    write_report(log, page)
    assert page.stat().st_mode & 0o777 == 0o600
    assert page.read_text(encoding="utf-8").endswith("</html>\n")


def test_no_log_is_overwritten_under_any_name(log, page):
    before = log.read_bytes()
    page.symlink_to(log)
    (headless := log.with_name("damaged.jsonl")).write_bytes(before.split(b"\n", 1)[1])
    for target in (log, page, headless):
        with pytest.raises(ConfigError, match="looks like a log"):
            write_report(log, target)
    assert log.read_bytes() == before


def test_a_damaged_log_gets_no_page(log, page):
    log.write_bytes(log.read_bytes().replace(b"token bucket", b"leaky bucket"))
    with pytest.raises(LogError, match="damaged at line 3"):
        write_report(log, page)
    assert not page.exists()


def test_a_log_that_gained_line_ends_gives_the_same_page(log, page):
    write_report(log, page)
    clean = page.read_bytes()
    log.write_bytes(b"\xef\xbb\xbf" + log.read_bytes().replace(b"\n", b"\r\n\r\n"))
    write_report(log, page)
    assert page.read_bytes() == clean


def test_a_huge_output_keeps_both_its_ends(log):
    output = f"first words {'x' * 3_000_000} last words"
    actors = {"dispatcher": lambda *_: output, "verifier": lambda *_: Completed(None)}
    run(AutoLoop("go"), **actors, log=log, fsync=False)
    write_report(log, page := log.with_name("run.html"))
    text = page.read_text(encoding="utf-8")
    assert len(text) < 400_000
    for kept in ("first words", "2,800,023 more characters are in the log", "last words"):
        assert kept in text


def test_a_machine_of_your_own_needs_none_of_its_code(log):
    class Homemade(AutoLoop):
        pass

    actors = {"dispatcher": lambda *_: "hello", "verifier": lambda *_: Completed(None)}
    run(Homemade("go"), **actors, log=log)
    with pytest.raises(LogError, match="not built in"):
        replay(log)
    write_report(log, page := log.with_name("run.html"))
    assert "<title>completed · Homemade run " in page.read_text(encoding="utf-8")


def test_a_growing_text_is_cut_once_the_page_is_full_and_its_end_shows(log, monkeypatch):
    def dispatch(prompt, attempt):
        return "".join(f"turn {n} says {'so ' * 300}that is {n}." for n in range(attempt + 1))

    monkeypatch.setattr(timeline, "TEXT_BUDGET", 300_000)
    again = {"dispatcher": dispatch, "verifier": lambda text, _: NeedsContinuation(None, "more")}
    run(AutoLoop("go", 80), log=log, fsync=False, **again)
    write_report(log, page := log.with_name("run.html"))
    assert page.stat().st_size < 1_000_000 < 40 * len(dispatch("", 40))
    assert "that is 80." in page.read_text(encoding="utf-8")
