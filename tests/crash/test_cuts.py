"""However a log is cut, the resumed run ends as the uninterrupted one does."""

import asyncio
import json

import pytest
from support.errand import Errand
from support.scenarios import SCENARIOS, comparable

from loopchart import LogError, aresume, arun, current_call, replay
from loopchart.testing import VirtualClock

SLICES = 48
# `make test` tries one slice of the bytes, and `make test-crash` all the others.
OFFSETS = [0, *(pytest.param(each, marks=pytest.mark.crash) for each in range(1, SLICES))]


async def at_once(ms):
    return None


def noting_calls(actors, asked):
    def noted(actor):
        async def call(*args):
            asked.append(current_call().call.number)
            return await actor(*args)

        return call

    return {name: noted(actor) for name, actor in actors.items()}


async def resume_from_each(cuts, scenario, log):
    options = {"log": log, "fsync": False, "clock": VirtualClock(), "sleep": at_once}
    expected = comparable(await arun(scenario.machine, **scenario.actors, **options))
    whole = log.read_bytes()
    del options["log"]
    ends, answered = [], []
    for line in whole.splitlines(keepends=True):
        ends.append(sum(ends[-1:]) + len(line))
        answered.append(json.loads(line).get("call"))

    for cut in cuts(ends):
        log.write_bytes(whole[:cut])
        # A line that lacks only its newline is kept.
        kept = sum(end - 1 <= cut for end in ends)
        asked = []
        actors = noting_calls(scenario.actors, asked)
        if not kept:
            with pytest.raises(LogError, match="holds no run"):
                await aresume(log, machine=Errand, **actors, **options)
            continue
        result = await aresume(log, machine=Errand, **actors, **options)
        assert comparable(result) == expected, cut
        assert not set(asked) & set(answered[:kept]), cut
        assert log.read_bytes().startswith(whole[: ends[kept - 1] - 1]), cut
        assert replay(log, machine=Errand).result == result, cut


@pytest.mark.parametrize("name", SCENARIOS)
def test_stopping_at_every_record_boundary(name, log):
    asyncio.run(resume_from_each(lambda ends: ends, SCENARIOS[name], log))


@pytest.mark.parametrize("offset", OFFSETS)
@pytest.mark.parametrize("name", SCENARIOS)
def test_cutting_at_every_byte(name, offset, log):
    asyncio.run(
        resume_from_each(lambda ends: range(offset, ends[-1], SLICES), SCENARIOS[name], log)
    )
