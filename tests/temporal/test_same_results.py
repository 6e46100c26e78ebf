"""A machine gives the same result on Temporal as under the local driver, whatever befalls it."""

import asyncio
import json
import re
import subprocess
import sys

import pytest
from support.temporal_crew import ACTORS, OWN_MACHINES, Count
from temporalio.worker import Replayer

from loopchart import AutoLoop, GoalLoop, Graph, Node, Stepper, ValidatorLoop, arun, replay, resume
from loopchart.integrations.temporal import LoopchartPlugin, TemporalRun
from loopchart.machines.graph import Retry

pytestmark = pytest.mark.temporal

VALIDATOR = ValidatorLoop("T1", suppress_audit=True)
GRAPH = Graph(
    [
        Node("write"),
        Node("review", "review", ["write"], revises="write"),
        Node("flaky", "flaky", ["review"], max_retries=1, backoff_ms=10),
        Node("goal", needs=["review"], loop=GoalLoop("finish"), timeout_ms=600_000),
        Node("count", needs=["review"], loop=Count(2)),
        Node("ship", needs=["flaky", "goal", "count"]),
    ]
)
MACHINES = [AutoLoop("3"), GoalLoop("finish"), VALIDATOR, GRAPH, Count()]


async def local_result(machine, run):
    stepper = Stepper(machine, run_id=(await run.status()).run_id)
    kinds = [machine, *(inner for _, inner in machine.nested())]
    needed = {name for kind in kinds for name in kind.actors if kind.needs_actor(name)}
    return await arun(stepper, **{name: ACTORS[name] for name in needed})


def timeless(result):
    text = repr((result, getattr(result, "nodes", None)))
    return re.sub(r"(timestamp|time_ms|retry_at_ms)=[^,]*", "", text)


async def test_all_machines_outlive_a_killed_worker(cluster):
    doomed = cluster.spawn_worker("killed", hang_from_call=3)
    runs = [await cluster.start(each, "killed", heartbeat_timeout_ms=3000) for each in MACHINES]
    await cluster.wait_for_marks("hung", len(MACHINES))
    survivor = cluster.spawn_worker("killed")
    doomed.kill()

    for machine, run in zip(MACHINES, runs, strict=True):
        result = await run.result()
        assert timeless(result) == timeless(await local_result(machine, run))
        replayed = replay(await cluster.export(run), machine=OWN_MACHINES)
        assert replayed.result == result

        records = await cluster.records(run)
        third = [each.get("note", "outcome") for each in records if each.get("call") == 3]
        assert third == ["memo", "interrupted", "repeated", "outcome"]
    survivor.kill()


async def test_time_with_no_worker_spends_no_budget(cluster):
    goal = GoalLoop("finish", total_timeout_ms=4000)
    before = len(cluster.marks("hung"))
    doomed = cluster.spawn_worker("outage", hang_from_call=5)
    run = await cluster.start(goal, "outage", heartbeat_timeout_ms=3000)
    await cluster.wait_for_marks("hung", before + 1)
    doomed.kill()
    await asyncio.sleep(4)
    relief = cluster.spawn_worker("outage")

    assert (await run.result()).status == "achieved"
    records = await cluster.records(run)
    assert records[-1]["t"] - records[0]["t"] > goal.total_timeout_ms
    relief.kill()


async def test_a_long_run_continues_as_new_and_its_histories_replay(cluster):
    machine = AutoLoop("bulky 32", max_iterations=32)
    run = await cluster.start(machine)
    result = await run.result()
    assert result == await local_result(machine, run)

    histories = await cluster.histories(run)
    assert len(histories) >= 4

    log = await cluster.export(run)
    assert log.stat().st_mode & 0o777 == 0o600
    command = [sys.executable, "-m", "loopchart", "replay", str(log), "--json"]
    replayed = subprocess.run(command, capture_output=True, check=True)
    assert result.final_result in json.dumps(json.loads(replayed.stdout))

    replayer = Replayer(workflows=[], plugins=[LoopchartPlugin()])
    for history in histories:
        await replayer.replay_workflow(history)


async def test_a_graph_continues_as_new_with_loops_and_timers_under_way(cluster):
    graph = Graph(
        [
            Node("auto", loop=AutoLoop("8"), timeout_ms=600_000),
            Node("count", loop=Count(15)),
            Node("goal", loop=GoalLoop("finish")),
            Node("end", needs=["auto", "count", "goal"]),
        ]
    )
    run = await cluster.start(graph)
    result = await TemporalRun(cluster.client, run.id, machine=Count).result()
    assert result.outcome == "succeeded"
    assert timeless(result) == timeless(await local_result(graph, run))
    assert len(await cluster.histories(run)) > 1
    assert "repeated" not in await cluster.notes(run)


async def test_the_retry_file_is_written_from_the_exported_log(cluster, tmp_path):
    run = await cluster.start(ValidatorLoop("T2", project_root=tmp_path))
    result = await run.result()
    retry_file = tmp_path / ".cleo/audit/validator-retries.jsonl"
    assert not retry_file.exists()

    assert resume(await cluster.export(run)) == result
    assert len(retry_file.read_text().splitlines()) == len(result.attempts) == 3


async def test_a_log_of_several_pages_is_carried_into_a_reopened_run(cluster):
    nodes = [Node(str(n), "bulky", data={"size": 900_000 + 2 * n}) for n in range(3)]
    run = await cluster.start(Graph([*nodes, Node("a", loop=AutoLoop("1"))]))
    for _ in range(2):
        await run.result()
        await run.send(Retry("a"))
    result = await run.result()
    assert (await run.status()).part_states["a/auto#3"] == "completed"
    assert replay(await cluster.export(run)).result == result


async def test_a_fan_out_runs_each_items_loop_and_one_item_is_retried_alone(cluster):
    graph = Graph(
        [
            Node("plan", "remember"),
            Node("again", "remember", ["plan"]),
            Node("each", needs=["again"], for_each="again"),
            Node("loops", needs=["each"], for_each="each", loop=GoalLoop("finish")),
        ]
    )
    run = await cluster.start(graph)
    assert (await run.result()).nodes["each"].result == ["each[0]#1", "each[1]#1"]
    await run.send(Retry("each[1]"))
    result = await run.result()
    assert (result.outcome, len(result.nodes["loops"].result)) == ("succeeded", 2)
    assert result.nodes["each"].result == ["each[0]#1", "each[1]#2"]
    assert replay(await cluster.export(run)).result == result
