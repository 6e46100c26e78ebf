"""Real `kill -9`s at random moments: `make test-crash`."""

import asyncio
import multiprocessing
import random
import signal
import time

import pytest
from support.errand import Errand
from support.scenarios import SCENARIOS, comparable

from loopchart import LogError, current_call, replay, resume, run
from loopchart.audit.reader import LogReader

pytestmark = pytest.mark.crash

KILLS = 1000
COMMAND_LINE_KILLS = 60


async def briefly(ms):
    await asyncio.sleep(0.001)


def drive(scenario, log, asked):
    """In a process of its own. Each actor writes down that it was called, and takes a moment."""

    def slow(actor):
        async def call(*args):
            with asked.open("a") as file:
                file.write(f"{current_call().call.number}\n")
            await asyncio.sleep(random.uniform(0, 0.003))
            return await actor(*args)

        return call

    actors = {"sleep": briefly, **{name: slow(actor) for name, actor in scenario.actors.items()}}
    if log.exists():
        resume(log, machine=Errand, max_repeats=KILLS, **actors)
    else:
        run(scenario.machine, log=log, **actors)


def read(log):
    """The hashes of the log's lines, the calls that it asked for, and those that it answered."""
    with LogReader(log) as reader:
        records = list(reader)
    return (
        [record.hash for record in records],
        {call.id for record in records for call in record.calls},
        {record.call for record in records if record.note is None},
    )


def kill_until_finished(scenario, folder, chance):
    """Returns how many kills struck a live driver."""
    folder.mkdir()
    log, asked = folder / "run.jsonl", folder / "asked"
    kills, hashes, answered = 0, [], set()
    while True:
        asked.write_text("")
        driver = multiprocessing.get_context("fork").Process(
            target=drive, args=(scenario, log, asked)
        )
        driver.start()
        driver.join(chance.uniform(0, 0.025) * (1 + kills / 10))
        driver.kill()
        driver.join()
        assert driver.exitcode in (0, -signal.SIGKILL)
        kills += driver.exitcode != 0
        made = set(map(int, asked.read_text().split()))
        assert not made & answered, "a recorded outcome was asked for again"
        try:
            now_hashes, recorded, answered = read(log)
        except LogError:
            assert (made, hashes) == (set(), []), "only a run not yet begun may have no header"
            log.unlink(missing_ok=True)
            continue
        assert made <= recorded, "a call started before its record was written"
        assert now_hashes[: len(hashes)] == hashes, "a record was lost"
        hashes = now_hashes
        if driver.exitcode == 0:
            return kills


def test_a_thousand_kills_repeat_no_recorded_outcome_and_lose_none(tmp_path):
    chance = random.Random(9)
    expected = {
        name: comparable(run(machine, sleep=briefly, log=tmp_path / f"{name}.jsonl", **actors))
        for name, (machine, actors) in SCENARIOS.items()
    }
    kills = runs = 0
    while kills < KILLS:
        for name, scenario in SCENARIOS.items():
            runs += 1
            kills += kill_until_finished(scenario, tmp_path / str(runs), chance)
            result = replay(tmp_path / str(runs) / "run.jsonl", machine=Errand).result
            assert comparable(result) == expected[name]
    print(f"\n{kills} kills in {runs} runs")


def test_killing_the_command_line_never_leaves_two_agents_at_work(sh):
    chance = random.Random(9)
    # The lock is inherited by the agent's child, which would hold it for ten minutes.
    agent = (
        "exec 9> ../lock; flock -n 9 || echo >> ../overlaps; setsid sleep 600 & "
        'sleep 0.1; echo turn >> turns; touch "$LOOPCHART_DONE_FILE"'
    )
    flags = ["--agent", agent, "--check", "test -e ../enough", "--max-iterations", 10_000]
    driver = sh.start("goal", "go", *flags, "--log", "../run.jsonl")
    sh.wait_for("turns")
    for _ in range(COMMAND_LINE_KILLS):
        time.sleep(chance.uniform(0, 1.2))
        assert driver.poll() is None, driver.communicate()
        driver.kill()
        driver.communicate()
        driver = sh.start("resume", "last", "--max-repeats", KILLS)
    sh.write("../enough", "")
    driver.communicate()
    assert driver.returncode == 0
    assert not (sh.folder.parent / "overlaps").exists()
    sh("replay", "last")
