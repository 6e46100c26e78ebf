"""Commands are updates, status is a query, and a closed run can be reopened."""

import asyncio
from contextlib import suppress

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import WorkflowExecutionStatus, WorkflowUpdateFailedError
from temporalio.service import RPCError

from loopchart import (
    AutoLoop,
    EventRefused,
    Extend,
    GoalLoop,
    Graph,
    Node,
    RunInterrupted,
    Tell,
    replay,
)
from loopchart.audit.reader import LogReader
from loopchart.engine import Resume
from loopchart.integrations.temporal import TemporalRun
from loopchart.machines.graph import Approve, CancelNode, RejectNode, Retry

pytestmark = pytest.mark.temporal

RELEASE = Graph([Node("build", gate=True), Node("ship", needs=["build"])])


async def test_a_gate_waits_in_the_workflow_and_a_refusal_changes_nothing(cluster):
    run = await cluster.start(RELEASE)
    assert (await run.result()).waiting == ["build"]
    status = await run.status()
    assert (status.rest.status, status.part_states["build"]) == ("waiting", "blocked")
    history = await run.handle.fetch_history()

    with pytest.raises(EventRefused, match="takes no verdict") as refusal:
        await run.send(Approve("ship"))
    assert (refusal.value.state, refusal.value.event) == ("executing", "approve")
    with pytest.raises(EventRefused, match="not an event of graph"):
        await run.send("approve")
    for name, payload, why in [
        ("aprove", {}, "did you mean 'approve'"),
        ("approve", {"node": "build"}, "payload of 'approve' is wrong"),
    ]:
        with pytest.raises(WorkflowUpdateFailedError) as failure:
            await run.handle.execute_update(name, payload)
        assert why in failure.value.cause.message
    assert await run.status() == status
    assert (await run.handle.fetch_history()).events == history.events

    await run.handle.execute_update("approve", {"node_id": "build"})
    assert (await run.result()).outcome == "succeeded"


async def test_the_log_says_who_gave_a_verdict(cluster, log):
    run = await cluster.start(RELEASE)
    await run.result()
    await run.send(Approve("build"), by="ada", comment="reads well")
    await run.result()
    await run.export_log(log)
    with LogReader(log) as reader:
        [sender] = [each.sender for each in reader if each.sender]
    assert (sender.by, sender.comment) == ("ada", "reads well")


async def test_an_agent_streams_and_is_told_at_once_and_another_is_answered(cluster):
    run = await cluster.start(Graph([Node("a", "listen"), Node("b", "ask")]))
    chunks = await cluster.wait_for_marks(f"{run.id}.chunks", 2)
    assert chunks == ["a output: first words", "a progress: half way"]
    await run.send(Tell("no hurry", "a"))
    await run.handle.execute_update("tell", {"text": "stop that", "node_id": "a", "now": True})
    assert (await run.result()).waiting == ["b"]
    with pytest.raises(EventRefused, match="finished"):
        await run.send(Tell("too late", "a"))
    await run.send(Tell("the second"))
    nodes = (await run.result()).nodes
    assert all(text in nodes["a"].result for text in ("no hurry", "stop that"))
    assert "the second" in nodes["b"].result
    assert "first words" not in str(await cluster.records(run))


async def test_a_finished_graph_is_retried_in_the_same_log(cluster):
    started = await cluster.start(RELEASE)
    await started.result()
    run = TemporalRun(cluster.client, started.id)
    await run.send(RejectNode("build", "no"))
    assert (await run.result()).outcome == "failed"
    closed = await run.handle.describe()
    assert closed.status is WorkflowExecutionStatus.COMPLETED

    with pytest.raises(EventRefused, match="no node 'biuld'"):
        await run.send(Retry("biuld"))
    await run.resume()
    assert (await run.handle.describe()).run_id == closed.run_id

    await run.send(Retry("build"))
    assert (await run.result()).waiting == ["build"]
    await run.send(Approve("build", task_id="build#2"))
    result = await run.result()
    assert (result.outcome, result.nodes["build"].sessions_spawned) == ("succeeded", 2)
    assert replay(await cluster.export(run)).result == result


async def test_a_raised_limit_reopens_a_loop(cluster):
    run = await cluster.start(AutoLoop("2", max_iterations=1))
    assert (await run.result()).status == "exhausted"
    await run.send(Extend({"max_iterations": 5}))
    assert (await run.result()).iterations == 2


async def test_a_paused_goal_is_resumed(cluster):
    run = await cluster.start(GoalLoop("pause", max_iterations=1))
    assert (await run.result()).checkpoint_token == "here"
    await run.resume()
    assert (await run.result()).status == "needs_review"  # recovering passes no review
    await run.send(Resume())
    assert (await run.result()).status == "max_iterations"


async def test_a_cancelled_call_unwinds_before_the_next_starts_and_its_usage_counts(cluster):
    data = {"mark": "unwinding"}
    graph = Graph([Node("a", "hang", data=data), Node("b", "note", data=data)], max_parallel=1)
    run = await cluster.start(graph)
    while (status := await run.status()).spent.tokens != 7:
        await asyncio.sleep(0.1)
    assert [(call.actor, call.node) for call in status.pending] == [("worker", "a")]

    await run.send(CancelNode("a"))
    result = await run.result()
    assert cluster.marks("unwinding") == ["started", "unwound", "b"]
    assert (result.nodes["a"].status, result.nodes["a"].tokens_consumed) == ("cancelled", 12)
    assert await cluster.notes(run) == ["reported", "late"]


async def test_temporals_cancel_ends_a_chart_that_can_be_cancelled(cluster):
    run = await cluster.start(Graph([Node("a", "hang", data={"mark": "cancel"})]))
    await cluster.wait_for_marks("cancel")
    await run.handle.cancel()
    assert (await run.result()).outcome == "cancelled"
    assert cluster.marks("cancel") == ["started", "unwound"]


async def test_temporals_cancel_interrupts_any_other_chart_and_signals_its_thread(cluster):
    run = await cluster.start(AutoLoop("block thread"))
    await cluster.wait_for_marks("thread")
    await run.handle.cancel()
    with pytest.raises(RunInterrupted, match="cancelled"):
        await run.result()
    assert (await run.handle.describe()).status is WorkflowExecutionStatus.CANCELED
    assert cluster.marks("thread") == ["started", "withdrawn"]
    assert await cluster.notes(run) == ["late", "interrupted"]


async def test_a_terminated_run_is_resumed(cluster):
    run = await cluster.start(Graph([Node("a", "hang", timeout_ms=2500, data={"mark": "ended"})]))
    await cluster.wait_for_marks("ended")
    await run.handle.terminate()
    with pytest.raises(RunInterrupted, match="was stopped"):
        await run.result()
    await cluster.wait_for_marks("ended", 2)

    await run.resume()
    assert (await run.result()).nodes["a"].status == "timeout"
    assert cluster.marks("ended") == ["started", "unwound"] * 2
    assert (await cluster.notes(run)).count("repeated") == 1


async def test_a_log_is_whole_after_temporal_has_dropped_its_first_workflow_run(cluster):
    run = await cluster.start(AutoLoop("2", max_iterations=1))
    await run.result()
    first = WorkflowExecution(workflow_id=run.id, run_id=(await run.handle.describe()).run_id)
    await run.send(Extend({"max_iterations": 2}))
    await run.result()
    await cluster.client.workflow_service.delete_workflow_execution(
        DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=first)
    )

    with suppress(RPCError):
        while await cluster.client.get_workflow_handle(run.id, run_id=first.run_id).describe():
            await asyncio.sleep(0.2)
    assert replay(await cluster.export(run)).result.iterations == 2
