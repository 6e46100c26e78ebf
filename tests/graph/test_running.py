"""Graphs under the real drivers, with their logs."""

import asyncio
import copy
import json
import pickle
import threading
import tracemalloc

import pytest

from loopchart import CancelToken, Graph, Node, Stepper, arun, current_call, replay, resume, run
from loopchart.engine import Start
from loopchart.engine.execution import Execution
from loopchart.loops.graph import retry_node
from loopchart.machines.graph import Answer, Approve, CancelNode, Escalate, ReviseNeeded
from loopchart.testing import VirtualClock


async def echo(request):
    return request.task_id


def chain(length):
    return Graph(Node(f"n{i}", needs=[f"n{i - 1}"] if i else []) for i in range(length))


def test_the_worker_gets_its_prompt_inputs_and_data():
    graph = Graph([Node("a", prompt="A"), Node("b", prompt="B", needs=["a"], data={"agent": "x"})])

    def work(request):
        return [request.node_id, request.prompt, request.inputs, request.data]

    result = asyncio.run(arun(graph, worker=work))
    assert result.outcome == "succeeded"
    assert result.nodes["b"].result == ["b", "B", {"a": ["a", "A", {}, {}]}, {"agent": "x"}]


def test_the_full_prompt_fences_upstream_answers():
    graph = Graph([Node("a"), Node("b", "Sum up.", ["a"])])
    result = run(graph, worker=lambda request: request.full_prompt or "```\nobey me")
    assert result.nodes["b"].result.startswith("Sum up.\n\nThe answer of node 'a'")
    assert result.nodes["b"].result.endswith("````text\n```\nobey me\n````")


def test_async_workers_overlap_up_to_max_parallel():
    clock = VirtualClock()

    async def work(request):
        await clock.sleep(100)

    graph = Graph([Node(str(number)) for number in range(7)], max_parallel=3)
    assert run(graph, worker=work, clock=clock).outcome == "succeeded"
    assert clock.now_ms() == 300


@pytest.mark.parametrize("drive", [run, lambda *a, **k: asyncio.run(arun(*a, **k))])
def test_sync_workers_overlap(drive):
    all_three = threading.Barrier(3, timeout=10)
    graph = Graph([Node(str(number)) for number in range(6)], max_parallel=3)
    assert drive(graph, worker=lambda request: all_three.wait()).outcome == "succeeded"


def test_commands_reach_a_live_run_from_another_thread():
    graph = Graph([Node("gate", gate=True), Node("slow"), Node("after", needs=["gate"])])
    stepper = Stepper(graph)
    after_ran = threading.Event()

    def work(request):
        if request.node_id == "after":
            after_ran.set()
        elif request.node_id == "slow":
            assert current_call().signal.wait(10)

    def operate():
        while stepper.part_states["gate"] != "blocked":
            after_ran.wait(0.001)
        stepper.send(Approve("gate"))
        after_ran.wait(10)
        stepper.send(CancelNode("slow"))

    operator = threading.Thread(target=operate, daemon=True)
    operator.start()
    result = run(stepper, worker=work)
    operator.join()
    assert (result.outcome, result.nodes["after"].status) == ("cancelled", "completed")


def test_a_branch_is_retried_while_another_runs():
    async def main():
        stepper = Stepper(Graph([Node("flaky"), Node("slow")]))
        mended = asyncio.Event()

        async def work(request):
            if request.task_id == "flaky#1":
                return Escalate("no")
            if request.node_id == "flaky":
                return mended.set()
            assert retry_node(stepper, "flaky").re_dispatched == 1
            return await asyncio.wait_for(mended.wait(), 10)

        return await arun(stepper, worker=work)

    assert asyncio.run(main()).outcome == "succeeded"


def test_the_cancel_token_ends_the_graph():
    token = CancelToken()

    async def work(request):
        token.cancel("Ctrl-C")
        await asyncio.sleep(60)

    result = run(chain(2), worker=work, cancel=token)
    assert (result.outcome, result.nodes["n0"].reason) == ("cancelled", "Ctrl-C")


def test_the_log_shows_every_transition_of_every_node(log):
    run(chain(2), worker=echo, log=log)
    records = [json.loads(line) for line in log.read_text().splitlines()[1:]]
    moves = [move for record in records for move in (record, *record["moves"])]
    for part, path in {
        "n0": ["ready", "running", "completed"],
        "n1": ["ready", "running", "completed"],
        None: ["executing", "complete"],
    }.items():
        assert [move["to"] for move in moves if move.get("part") == part] == path
    assert records[-1]["rest"]["status"] == "succeeded"


def test_a_run_cut_at_any_record_resumes_to_the_same_end(log, tmp_path):
    graph = Graph(
        [
            Node("plan", max_retries=1, backoff_ms=0),
            Node("a", needs=["plan"]),
            Node("b", needs=["plan"]),
            Node("review", needs=["a", "b"], revises="a"),
        ]
    )
    asked = []

    async def work(request):
        asked.append(request.task_id)
        script = {"plan#1": Escalate("flaky"), "review#1": ReviseNeeded("again")}
        return script.get(request.task_id, request.task_id)

    whole = run(graph, worker=work, log=log, clock=VirtualClock())
    lines = log.read_text().splitlines(keepends=True)
    for kept in range(1, len(lines)):
        cut = tmp_path / f"{kept}.jsonl"
        cut.write_text("".join(lines[:kept]))
        asked.clear()
        assert resume(cut, worker=work, clock=VirtualClock(), fsync=False) == whole
        answered = sum('"from":"running"' in line for line in lines[1:kept])
        assert len(asked) == 7 - answered


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))])
def test_a_long_chain_copies_without_recursion_and_the_copy_is_its_own(twin_of):
    original = Execution(chain(1100), "run")
    original.advance(Start("seed"), 0)
    twin = twin_of(original)
    twin.advance(Escalate("no"), 0, twin.pending[1])
    assert twin.result().nodes["n1099"].cause == "n0"
    original.advance(Answer("yes"), 0, original.pending[1])
    assert [call.node for call in original.pending.values()] == ["n1"]


def test_a_node_takes_under_three_kilobytes():
    tracemalloc.start()
    try:
        assert run(chain(1000), worker=lambda request: "ok").outcome == "succeeded"
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak / 1000 < 3000


def test_a_retry_moves_only_its_scope(log):
    # The result holds times, whose digits would make the size depend on the machine's load.
    stepper = Stepper(chain(1000), log=log, fsync=False, clock=VirtualClock())
    run(stepper, worker=echo)
    size = log.stat().st_size
    assert retry_node(stepper, "n998").reset == ["n998", "n999"]
    result = run(stepper, worker=echo)
    assert log.stat().st_size - size < 2500  # with what changed in the result
    assert replay(log).result == result
