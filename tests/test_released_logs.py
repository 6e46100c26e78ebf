"""The logs in tests/logs were written by releases, and every later one must open them.

Never rewrite them. A release that changes the format adds a folder of its own.
"""

import json
import shutil
from pathlib import Path

import pytest
from support.errand import Errand

from loopchart import fork, replay, resume, write_report

LOGS = sorted((Path(__file__).parent / "logs").glob("*/*.jsonl"))
each_log = pytest.mark.parametrize("stored", LOGS, ids=lambda log: f"{log.parent.name}/{log.stem}")


def last_line(log):
    return json.loads(log.read_bytes().splitlines()[-1])


def test_every_machine_has_a_log():
    assert {log.stem for log in LOGS} >= {"auto", "validator", "goal", "graph", "own"}


@each_log
def test_it_replays_whole(stored):
    replayed, last = replay(stored, machine=Errand), last_line(stored)
    assert (replayed.steps, replayed.last_hash) == (last["n"], last["hash"])
    assert replayed.rest.status == last["rest"]["status"]


@each_log
def test_resuming_it_gives_its_result_and_changes_nothing(stored, log):
    shutil.copy(stored, log)
    assert resume(log, machine=Errand) == replay(stored, machine=Errand).result
    assert log.read_bytes() == stored.read_bytes()


@each_log
def test_it_forks(stored, log):
    fork(stored, 2, log)
    assert replay(log, machine=Errand).steps == 2


@each_log
def test_it_is_shown_and_reported(stored, sh, tmp_path):
    status = last_line(stored)["rest"]["status"]
    assert status in sh("show", stored).out
    write_report(stored, page := tmp_path / "run.html")
    assert status in page.read_text()
