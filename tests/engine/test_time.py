"""Deadlines and running time ignore the time of day, and the time that a driver is suspended."""

import asyncio
import signal
import time

import pytest
from support.cli import wait_until
from support.drivers import each_driver
from support.errand import Errand
from support.logs import notes, records

from loopchart import replay, run
from loopchart.engine import clock

DAY_MS = 86_400_000


@pytest.fixture
def set_the_clock(monkeypatch):
    def by(ms):
        monkeypatch.setattr(clock, "time_ns", lambda: time.time_ns() + ms * 10**6)

    return by


@each_driver
@pytest.mark.parametrize("jump_ms", [DAY_MS, -DAY_MS])
def test_a_jump_is_no_running_time_and_misses_no_deadline(drive, jump_ms, set_the_clock, log):
    errand = Errand(timeout_ms=60_000, budget_ms=60_000)
    assert drive(errand, fetch=lambda index: set_the_clock(jump_ms), log=log)[0] == "done"
    assert 0 <= replay(log, machine=Errand).context.elapsed_ms < 60_000


def test_a_jump_back_does_not_put_a_deadline_off(set_the_clock):
    async def fetch(index):
        set_the_clock(-DAY_MS)
        await asyncio.Event().wait()

    assert run(Errand(timeout_ms=20, max_tries=1), fetch=fetch) == ("stuck", [], ["timeout"])


def test_after_a_jump_the_log_goes_on_at_the_new_time_of_day(set_the_clock, log):
    def fetch(index):
        set_the_clock(DAY_MS)
        wait_until(lambda: "resumed" in notes(log))

    assert run(Errand(budget_ms=60_000), fetch=fetch, log=log)[0] == "done"
    first, *_, last = records(log)
    assert last["t"] - first["t"] >= DAY_MS
    assert replay(log, machine=Errand).context.elapsed_ms < 60_000


def test_an_actor_that_blocks_the_event_loop_still_spends_its_time():
    async def fetch(index):
        time.sleep(1.3)

    assert run(Errand(budget_ms=1200, max_tries=1), fetch=fetch)[2] == ["timeout"]


def test_a_command_that_finished_while_its_driver_was_suspended_keeps_its_outcome(sh):
    command = "echo ran >> ../runs; until [ -e ../go ]; do sleep 0.05; done"
    sh.write("flow.toml", f'[nodes.deploy]\ncommand = "{command}"\ntimeout = 3\nmax_retries = 1\n')
    driver = sh.start("graph", "run", "flow.toml")
    sh.wait_for("../runs")
    driver.send_signal(signal.SIGSTOP)
    sh.write("../go", "")
    time.sleep(3.2)
    driver.send_signal(signal.SIGCONT)
    driver.communicate(timeout=30)
    assert (driver.returncode, sh.read("../runs")) == (0, "ran\n")
