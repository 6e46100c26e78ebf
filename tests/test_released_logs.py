"""The logs in tests/logs were written by releases, and every later one must open them.

Never rewrite them. tests/logs/record.py adds a folder for a new release.
"""

import json
import os
import shutil
from hashlib import sha256
from pathlib import Path

import attrs
import pytest
from click.testing import CliRunner
from support.errand import Errand
from support.logs import records, write_chained
from support.released_runs import actors_for

from loopchart import Extend, fork, replay, resume
from loopchart.cli.main import cli
from loopchart.engine import Resume
from loopchart.machines.graph import Approve

LOGS = sorted((Path(__file__).parent / "logs").glob("*/*.jsonl"))


def facts_of(stored):
    """What the release said of the run. The oldest logs have only their own last lines."""
    if (beside := stored.with_suffix(".json")).exists():
        facts = json.loads(beside.read_bytes())
        # These logs do not hold a node's own reason, so that is given in today's words.
        if stored.stem in ("cli-workflow-capped", "library-graph-capped"):
            ship = facts["result"]["nodes"]["ship"]
            ship["reason"] = ship["reason"].replace("of max_tokens=", "of ")
        return facts
    last = records(stored)[-1]
    return {"status": last["rest"]["status"], "steps": last["n"], "last_hash": last["hash"]}


def each_log(wanted=lambda facts: True):
    logs = [log for log in LOGS if wanted(facts_of(log))]
    return pytest.mark.parametrize("stored", logs, ids=lambda log: f"{log.parent.name}/{log.stem}")


def command(*args):
    """In this process, which is quicker for the commands that only read."""
    done = CliRunner().invoke(cli, map(str, args), standalone_mode=False, catch_exceptions=False)
    return done.stdout


def relocate(stored, folder, log):
    """Copies a log as if its run had been started in this folder. Gives the header's hash."""
    header = stored.read_bytes().splitlines()[0].replace(b"/tmp/project", bytes(folder))
    return write_chained(log, [json.loads(header), *records(stored)])[0]


def install(stored, folder, state_folder):
    """Puts the run's files, log and index entry where that release would have, for this folder."""
    facts = facts_of(stored)
    for name, text in facts["files"].items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    runs = state_folder / "runs" / sha256(os.fsencode(folder.resolve())).hexdigest()[:16]
    runs.mkdir(parents=True)
    log = runs / f"{facts['entry']['run']}.jsonl"
    entry = facts["entry"] | {"log": str(log), "header_hash": relocate(stored, folder, log)}
    log.with_suffix(".json").write_text(json.dumps(entry))
    return log


def holds(today, released):
    """Whether today's value has all that the released one had. It may have gained fields."""
    if isinstance(released, dict) and isinstance(today, dict):
        return all(key in today and holds(today[key], each) for key, each in released.items())
    if isinstance(released, list) and isinstance(today, list | tuple):
        return len(today) == len(released) and all(map(holds, today, released))
    return today == released


def plain(result):
    return attrs.asdict(result) if attrs.has(type(result)) else result


@pytest.fixture
def trace(tmp_path, monkeypatch):
    """The file in which agents, checks and actors note each call."""
    (path := tmp_path / "trace").touch()
    monkeypatch.setenv("TRACE", str(path))
    return path


def assert_went_on(log, before, then, trace):
    assert log.read_bytes().startswith(before)
    assert trace.read_text().splitlines() == then["trace"]
    replayed = replay(log, machine=Errand)
    assert replayed.rest.status == then["status"]
    assert holds(replayed.spent._asdict(), then["spent"])
    assert then["status"] in command("show", log)
    return replayed


def test_every_machine_has_a_log():
    assert {log.stem for log in LOGS} >= {"auto", "validator", "goal", "graph", "own"}


@each_log()
def test_it_replays_whole_to_the_same_ending_totals_and_result(stored):
    replayed, facts = replay(stored, machine=Errand), facts_of(stored)
    assert (replayed.steps, replayed.last_hash) == (facts["steps"], facts["last_hash"])
    assert (replayed.rest.status if replayed.rest else "interrupted") == facts["status"]
    if "result" in facts:
        assert holds(replayed.spent._asdict(), facts["spent"])
        assert holds(plain(replayed.result), facts["result"]), replayed.result


@each_log(lambda facts: "then" not in facts)
def test_resuming_a_finished_one_gives_its_result_and_changes_nothing(stored, log):
    relocate(stored, log.parent, log)
    before = log.read_bytes()
    assert resume(log, machine=Errand) == replay(stored, machine=Errand).result
    assert log.read_bytes() == before


@each_log()
def test_it_forks(stored, log):
    fork(stored, 1, log)
    assert replay(log, machine=Errand).steps == 1


@each_log()
def test_it_is_shown(stored):
    facts, shown = facts_of(stored), command("show", stored)
    assert f"\n{facts['status']}\n" in shown
    assert facts["last_hash"] in shown


@each_log()
def test_it_is_reported(stored, tmp_path):
    command("report", stored, "-o", page := tmp_path / "run.html")
    assert facts_of(stored)["status"] in page.read_text()


@each_log(lambda facts: "entry" in facts)
def test_the_command_line_lists_and_replays_it(stored, sh, state_folder, monkeypatch):
    install(stored, sh.folder, state_folder)
    monkeypatch.chdir(sh.folder)
    facts = facts_of(stored)
    (row,) = json.loads(command("runs", "--json"))["runs"]
    assert holds(row, {"run": facts["entry"]["run"], "status": facts["status"]})
    assert holds(row["spent"], facts["spent"])
    replayed = json.loads(command("replay", "last", "--json"))
    assert replayed["verdict"] == ("unfinished" if facts["result"] is None else "same")
    assert holds(replayed["result"], facts["result"])


@each_log(lambda facts: "args" in facts.get("then", ()))
def test_the_command_line_takes_it_to_its_end_and_repeats_nothing(stored, sh, state_folder, trace):
    log, then = install(stored, sh.folder, state_folder), facts_of(stored)["then"]
    before = log.read_bytes()
    sh.write("tests/test_work.py", "assert True\n")  # as a reviewer would put it back
    assert then["status"] in sh(*then["args"]).out
    assert_went_on(log, before, then, trace)


@each_log(lambda facts: "command" in facts.get("then", ()))
def test_the_library_takes_it_to_its_end_and_repeats_nothing(stored, log, trace):
    shutil.copy(stored, log)
    then = facts_of(stored)["then"]
    given = then["command"]
    sent = given and (Approve(given) if isinstance(given, str) else Extend(given))
    if facts_of(stored)["status"] == "needs_review":  # the upgrade step: a review needs a command
        sent = Resume()
    result = resume(log, sent, machine=Errand, **actors_for(replay(log, machine=Errand).machine))
    assert assert_went_on(log, stored.read_bytes(), then, trace).result == result
