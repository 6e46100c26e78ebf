"""Retries, deadlines and `current_call()` mean what they do locally."""

import asyncio

import pytest
from support.errand import Errand
from support.temporal_crew import Count
from temporalio.api.enums.v1 import EventType
from temporalio.worker import Worker

from loopchart import AutoLoop, Completed, GoalLoop, Graph, Node, RunInterrupted, current_call
from loopchart.engine.errors import ChartError, RepeatLimit, UnloggableValue
from loopchart.integrations.temporal import LoopchartPlugin

pytestmark = pytest.mark.temporal


async def test_the_chart_alone_retries_and_its_backoff_is_a_timer(cluster):
    node = Node("a", "flaky", max_retries=1, backoff_ms=300)
    run = await cluster.start(Graph([node]))
    assert (await run.result()).nodes["a"].sessions_spawned == 2

    events = (await run.handle.fetch_history()).events
    assert {event.activity_task_started_event_attributes.attempt for event in events} == {0, 1}
    kinds = [event.event_type for event in events]
    assert kinds.count(EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED) == 2
    assert kinds.count(EventType.EVENT_TYPE_TIMER_FIRED) == 1
    times = {record["event"]: record["t"] for record in await cluster.records(run)}
    assert times["woke"] - times["escalate"] >= 300


async def test_an_infrastructure_error_is_repeated_within_the_allowance(cluster):
    run = await cluster.start(AutoLoop("broken model"), max_repeats=1)
    with pytest.raises(RepeatLimit, match=r"interrupted 2 times.*the model is down"):
        await run.result()
    assert cluster.marks("model") == [(await run.status()).pending[0].id] * 2

    await run.resume()
    with pytest.raises(RepeatLimit):
        await run.result()
    assert len(cluster.marks("model")) == 2

    (cluster.folder / "model.mended").touch()
    await run.resume(max_repeats=2)
    assert (await run.result()).iterations == 1
    assert (await cluster.notes(run)).count("repeated") == 2


async def test_an_actor_that_stops_the_run_is_not_repeated_and_the_others_carry_on(cluster):
    nodes = [Node("a", loop=AutoLoop("interrupt credit")), Node("b"), Node("c", needs=["b"])]
    run = await cluster.start(Graph(nodes))
    with pytest.raises(RunInterrupted, match="out of credit"):
        await run.result()
    assert len(cluster.marks("credit")) == 1
    assert (await run.status()).part_states["c"] == "completed"


async def test_a_worker_that_shuts_down_hands_its_call_back(cluster):
    started, ids = asyncio.Event(), []

    async def dispatcher(prompt, attempt):
        ids.append(current_call().id)
        if not started.is_set():
            started.set()
            await asyncio.sleep(50)

    def worker():
        plugin = LoopchartPlugin(dispatcher=dispatcher, verifier=lambda draft, n: Completed(n))
        return Worker(
            cluster.client, task_queue="leaving", plugins=[plugin], max_cached_workflows=0
        )

    async with worker():
        run = await cluster.start(AutoLoop("go"), "leaving")
        await started.wait()
    async with worker():
        assert (await run.result()).iterations == 1
    assert ids == [ids[0]] * 2


async def test_timeouts_budgets_and_heartbeats(cluster):
    graph = Graph(
        [
            Node("late", "nap", timeout_ms=200, data={"seconds": 30}),
            Node("excused", "nap", timeout_ms=200, data={"seconds": 0.5, "extend_ms": 30_000}),
            Node("long", "nap", data={"seconds": 4.5}),
        ]
    )
    naps = await cluster.start(graph, heartbeat_timeout_ms=3000)
    goal = await cluster.start(GoalLoop("slow", total_timeout_ms=500))
    threads = await cluster.start(Errand(max_tries=1, timeout_ms=100))

    assert (await goal.result()).status == "budget"
    assert await threads.result() == ("stuck", [], ["timeout"])
    assert "abandoned" in await cluster.notes(threads)
    statuses = [node.status for node in (await naps.result()).nodes.values()]
    assert statuses == ["timeout", "completed", "completed"]
    assert "interrupted" not in await cluster.notes(naps)


async def test_memos_reach_later_calls_and_a_graphs_context_does_not(cluster):
    graph = Graph([Node("a", "remember"), Node("b", "remember", ["a"]), Node("c", "peek")])
    result = await (await cluster.start(Graph([*graph.nodes, Node("d", "node")]))).result()
    assert result.nodes["d"].result == "d"
    assert (result.nodes["b"].result, result.tokens_consumed) == (["a", "b"], 2)
    assert "stay in the workflow" in result.nodes["c"].reason


async def test_a_value_that_no_log_can_hold_is_named_and_its_usage_counts(cluster):
    run = await cluster.start(Graph([Node("a", "file")]))
    with pytest.raises(UnloggableValue, match=r"Answer\.result"):
        await run.result()
    assert (await run.status()).spent.tokens == 9


async def test_a_broken_rule_fails_the_workflow_and_leaves_its_log(cluster):
    run = await cluster.start(Count(tag="zero"))
    with pytest.raises(ChartError, match="a bug in the chart"):
        await run.result()
    assert [record["event"] for record in await cluster.records(run)] == ["start"]
