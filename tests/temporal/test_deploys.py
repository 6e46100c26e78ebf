"""What a run did is a fact, whatever code its workers and clients have later."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import date, timedelta

import pytest
from attrs import define, frozen
from statemachine import State, StateMachine
from temporalio.worker import Worker

from loopchart import AutoLoop, Completed, LogError, replay
from loopchart.audit import ReplayMismatch
from loopchart.engine import Actor, Call, Context, Failure, Machine, Pause, Resume, Success, calls
from loopchart.engine.migration import Migration
from loopchart.integrations.temporal import LoopchartPlugin, TemporalRun

pytestmark = pytest.mark.temporal


@frozen
class Scored:
    score: int


@define
class Scores(Context):
    last: int = 0


@define
class MoreScores(Scores):
    best: int = -1


def review(pass_mark=8, words="Grade it", remembers=Scores, **members):
    """A release of one machine: it grades, waits for a person if that fails, and grades again."""

    @calls("grader")
    def grade(ctx, payload):
        return Call(words)

    def keep(ctx, payload):
        ctx.last = payload.score

    def is_good(ctx, payload):
        return payload.score >= pass_mark

    class Chart(StateMachine):
        idle = State(initial=True)
        grading = State()
        parked = Pause()
        regrading = State()
        approved = Success()
        gave_up = Failure()

        start = idle.to(grading, on=grade)
        resume = parked.to(regrading, on=grade)
        scored = (
            grading.to(approved, cond=is_good, on=keep)
            | grading.to(parked, on=keep)
            | regrading.to(approved, cond=is_good, on=keep)
            | regrading.to(gave_up, on=keep)
        )

    members |= {
        "chart": Chart,
        "context": remembers,
        "events": {"scored": Scored},
        "actors": {"grader": Actor(returns=(Scored,), wrap=Scored)},
        "result": lambda self, state, ctx: (state, ctx.last, getattr(ctx, "best", -1)),
    }
    return frozen(type("Review", (Machine,), members))


@pytest.fixture
def deploy(cluster, request):
    """Runs a worker with this release. It gives a client's view of the test's run, and a list."""
    name = request.node.name

    @asynccontextmanager
    async def deploy(kind, start=False):
        prompts = []
        plugin = LoopchartPlugin(machine=kind, grader=lambda words: prompts.append(words) or 6)
        async with Worker(
            cluster.client, task_queue=name, plugins=[plugin], max_cached_workflows=0
        ):
            if start:
                await cluster.start(kind(), name, id=name)
            yield TemporalRun(cluster.client, name, machine=kind), prompts

    return deploy


async def test_an_ending_stands_after_a_guard_or_a_context_has_changed(cluster, deploy):
    async with deploy(review(), start=True) as (run, _):
        await run.result()
        await run.resume()
        assert await run.result() == ("gave_up", 6, -1)
        status, log = await run.status(), (await cluster.export(run)).read_bytes()
    assert status.rest.status == "gave_up"

    async with deploy(review(pass_mark=5)) as (run, _):
        assert await run.status() == status
        assert (await cluster.export(run)).read_bytes() == log
        with pytest.raises(ReplayMismatch, match="version = 2"):
            await run.result()

    async with deploy(review(5, version=2, migrations={1: Migration()})) as (run, _):
        assert await run.result() == ("gave_up", 6, -1)

    with_a_field = TemporalRun(cluster.client, run.id, machine=review(remembers=MoreScores))
    assert await with_a_field.result() == ("gave_up", 6, -1)


async def test_a_parked_run_goes_on_in_new_words(cluster, deploy):
    async with deploy(review(), start=True) as (run, _):
        await run.result()
    async with deploy(reworded := review(words="Mark it")) as (run, prompts):
        await run.resume()
        assert (await run.result(), prompts) == (("gave_up", 6, -1), ["Mark it"])
        replayed = replay(await cluster.export(run), machine=reworded)
    assert [each.recorded for each in replayed.differences] == ["Grade it"]


async def test_a_parked_run_is_refused_until_its_migration_is_deployed(cluster, deploy):
    async with deploy(review(), start=True) as (run, _):
        await run.result()
    async with deploy(review(pass_mark=5)) as (run, prompts):
        with pytest.raises(ReplayMismatch, match=r"add a migration"):
            await run.send(Resume())
        assert ((await run.status()).state, prompts) == ("parked", [])
    async with deploy(second := review(5, version=2, migrations={1: Migration()})) as (run, _):
        await run.resume()
        assert await run.result() == ("approved", 6, -1)
        assert replay(await cluster.export(run), machine=second).state == "approved"


async def test_an_outcome_of_the_old_version_is_migrated(cluster):
    began, may_end = asyncio.Event(), asyncio.Event()

    async def grader(words):
        began.set()
        await may_end.wait()
        return 9

    def worker(kind, **options):
        plugin = LoopchartPlugin(machine=kind, grader=grader)
        return Worker(
            cluster.client, task_queue="mid", plugins=[plugin], max_cached_workflows=0, **options
        )

    percent = Migration(payloads={"scored": lambda data: {"score": 10 * data["score"]}})
    first, second = review(), review(80, version=2, migrations={1: percent})
    old = worker(first, graceful_shutdown_timeout=timedelta(seconds=30))
    serving = asyncio.create_task(old.run())
    started = await cluster.start(first(), "mid")
    await began.wait()
    leaving = asyncio.create_task(old.shutdown())
    await asyncio.sleep(1)  # until it takes no more workflow tasks
    may_end.set()
    await asyncio.gather(serving, leaving)
    async with worker(second):
        run = TemporalRun(cluster.client, started.id, machine=second)
        assert await run.result() == ("approved", 90, -1)
        log = (await cluster.export(run)).read_text()
    assert '"payload":{"score":90}' in log
    assert '"repeated"' not in log


@dataclass
class Plan:
    due: date
    steps: tuple[str, ...]


async def test_an_outcome_waits_for_a_worker_that_knows_its_class(cluster):
    plan, made = Plan(date(2027, 1, 4), ("test",)), []
    actors = {
        "dispatcher": lambda *_: made.append(1) or plan,
        "verifier": lambda plan, _: Completed({1: plan}),
    }

    def worker(**types):
        plugin = LoopchartPlugin(**types, **actors)
        return Worker(cluster.client, task_queue="plans", plugins=[plugin], max_cached_workflows=0)

    async with worker():
        started = await cluster.start(AutoLoop("go"), "plans", types=[Plan])
        with pytest.raises(LogError, match=r"types=\[Plan\]"):
            await TemporalRun(cluster.client, started.id).result()
    async with worker(types=[Plan]):
        await started.resume()
        while (await started.status()).blocked:
            await asyncio.sleep(0.1)
        assert (await started.result()).final_result == {1: plan}
    assert made == [1]
