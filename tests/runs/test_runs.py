"""`Runs`, as a service and its clients use it."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cli import wait_until

from loopchart import (
    AutoLoop,
    Cancel,
    Chunk,
    Completed,
    ConfigError,
    EventRefused,
    GoalLoop,
    GoalVerdict,
    Graph,
    LogError,
    Node,
    Progress,
    RunInterrupted,
    Runs,
    TaskResult,
    UnknownRun,
    Usage,
    current_call,
)
from loopchart.audit.reader import LogReader
from loopchart.machines.graph import Approve, Retry, SendBack
from loopchart.runs import listing, sending

GATED = Graph([Node("plan", gate=True), Node("ship", needs=["plan"])])
BESIDE_A_SLOW_NODE = Graph([*GATED.nodes, Node("slow")])


@pytest.fixture
def folder(tmp_path):
    return tmp_path / ("a folder whose path is too long for a socket's address " * 2)


async def worker(request):
    if request.node_id == "slow":
        await asyncio.sleep(3600)
    return request.task_id


def records(runs, run):
    with LogReader(runs.get(run).log) as reader:
        return list(reader)


def test_a_live_gate_is_approved_while_another_branch_runs(folder):
    with Runs(folder, worker=worker) as service:
        run, client = service.start(BESIDE_A_SLOW_NODE), Runs(folder)
        wait_until(lambda: client.get(run).waiting)
        [listed] = client.list()
        assert (listed.status, listed.needs_person, *listed.waiting) == ("running", True, "plan")
        step = client.send(run, Approve("plan"), by="ada", comment="reads well")
        verdict = records(client, run)[step - 1]
        assert (verdict.sender.by, verdict.sender.comment) == ("ada", "reads well")
        assert verdict.payload["task_id"] == "plan#1"
        wait_until(lambda: client.replay(run).part_states["ship"] == "completed")
        with pytest.raises(EventRefused, match="'plan' is completed") as refusal:
            client.send(run, Approve("plan"))
        assert refusal.value.state == "executing"
        client.send(run, Cancel())
        assert client.wait(run).outcome == "cancelled"


@pytest.mark.parametrize("graph", [GATED, BESIDE_A_SLOW_NODE], ids=["parked", "live"])
def test_a_command_sent_many_times_at_once_is_applied_once(folder, graph):
    with Runs(folder, worker=worker) as one, Runs(folder, worker=worker) as other:
        run = one.start(graph)
        wait_until(lambda: one.get(run).waiting)
        with ThreadPoolExecutor(6) as pool:
            sends = [
                pool.submit(runs.send, run, SendBack("plan", "again"), key="click")
                for runs in [one, other, Runs(folder)] * 2
            ]
        assert len({each.result() for each in sends}) == 1
        assert [each.event for each in records(one, run)].count("send_back") == 1


def test_a_verdict_on_an_earlier_launch_is_refused(folder):
    with Runs(folder, worker=worker) as runs:
        runs.wait(run := runs.start(GATED))
        seen = runs.get(run).records
        runs.send(run, SendBack("plan", "again"), seen=seen)
        runs.wait(run)
        before = records(runs, run)
        with pytest.raises(EventRefused, match="plan#2"):
            runs.send(run, Approve("plan", task_id="plan#1"))
        with pytest.raises(EventRefused, match="has moved on"):
            runs.send(run, Approve("plan"), seen=seen)
        assert records(runs, run) == before


def test_a_client_without_actors_leaves_the_calls_to_the_service(folder):
    with Runs(folder, worker=worker) as runs:
        runs.wait(run := runs.start(GATED))
    Runs(folder).send(run, Approve("plan"))
    with Runs(folder, worker=worker, max_repeats=0) as runs:
        assert runs.wait(run).outcome == "succeeded"
        runs.send(run, Retry("ship"))
        assert runs.wait(run).nodes["ship"].result == "ship#2"


def test_nobody_can_send_an_actors_outcome(folder):
    async def check(state, signal):
        await asyncio.sleep(3600)

    with Runs(folder, runner=lambda spec: TaskResult(declared_done=True), done_check=check) as runs:
        run = runs.start(GoalLoop("go"))
        wait_until(lambda: runs.replay(run).state == "checking")
        with pytest.raises(EventRefused, match="no command"):
            runs.send(run, GoalVerdict(True))


def test_clean_shutdowns_use_up_no_repeats(folder):
    tries = []

    async def dispatcher(prompt, attempt):
        tries.append(attempt)
        await asyncio.sleep(3600 if len(tries) < 6 else 0)

    actors = {"dispatcher": dispatcher, "verifier": lambda draft, n: Completed(n)}
    for count in range(1, 6):
        with Runs(folder, max_repeats=1, **actors) as runs:
            run = runs.start(AutoLoop("go")) if count == 1 else runs.list()[0].run
            wait_until(lambda count=count: len(tries) == count)
    with Runs(folder, max_repeats=1, **actors) as runs:
        assert runs.wait(run).final_result == 1


def test_a_run_that_an_error_stopped_waits_for_resume(folder):
    answers = [KeyError("the model is down"), "draft"]

    def dispatcher(prompt, attempt):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    with Runs(folder, dispatcher=dispatcher, verifier=lambda draft, n: Completed(draft)) as runs:
        with pytest.raises(RunInterrupted, match="the model is down"):
            runs.wait(run := runs.start(AutoLoop("go")))
        assert runs.recover() == []
        runs.resume(run)
        assert runs.wait(run).final_result == "draft"


SERVICE = """
import sys, time
from loopchart import Graph, Node, Runs
with Runs(sys.argv[1], worker=lambda job: time.sleep(3600 * (job.node_id == "slow"))) as runs:
    print(runs.start(Graph([Node("plan", gate=True), Node("slow")])), flush=True)
    time.sleep(3600)
"""


def test_a_suspended_owner_applies_nothing_late_and_a_killed_one_is_replaced(folder, monkeypatch):
    monkeypatch.setattr(sending, "ANSWER_SECONDS", 0.2)
    client = Runs(folder)
    with subprocess.Popen([sys.executable, "-c", SERVICE, folder], stdout=subprocess.PIPE) as owner:
        try:
            run = owner.stdout.readline().decode().strip()
            wait_until(lambda: client.get(run).waiting)
            assert client.recover() == []
            owner.send_signal(signal.SIGSTOP)
            os.waitpid(owner.pid, os.WUNTRACED)
            with pytest.raises(LogError, match="withdrawn"):
                client.send(run, Cancel())
            owner.send_signal(signal.SIGCONT)
            monkeypatch.undo()
            client.send(run, Approve("plan"))
        finally:
            owner.kill()
    assert client.get(run).status == "interrupted"
    with Runs(folder, worker=lambda request: "done") as runs:
        assert runs.wait(run).outcome == "succeeded"


def test_a_follower_gets_chunks_in_their_places_and_the_log_keeps_none(folder):
    heard = threading.Event()

    def runner(spec):
        current_call().emit("first words")
        current_call().report(Progress("half way", Usage(7)))
        assert heard.wait(30)
        return TaskResult(declared_done=True)

    async def follow():
        async with Runs(folder, runner=runner, done_check=lambda *_: GoalVerdict(True)) as runs:
            run, items = await runs.astart(GoalLoop("go")), []
            async for item in Runs(folder).afollow(run):
                items.append((item.kind, item.data) if isinstance(item, Chunk) else item.event)
                if item == Chunk("half way", 1, kind="progress"):
                    heard.set()
            assert (await runs.await_(run)).status == "achieved"
            return await runs.aget(run), items

    listed, items = asyncio.run(follow())
    chunks = [("output", "first words"), ("progress", "half way")]
    assert items[:5] == ["start", *chunks, "usage", "task_ended"]
    assert listed.spent.tokens == 7
    with open(listed.log) as log:
        assert not any(text in line for line in log for _, text in chunks)
    assert [each.n for each in Runs(folder).follow(listed.run, after=2)] == [3, 4]


def test_following_to_the_end_goes_through_a_pause(folder):
    with Runs(folder, worker=worker) as runs:
        runs.wait(run := runs.start(GATED))
        for record in runs.follow(run, to_end=True):
            if record.rest is not None and record.rest.status == "waiting":
                runs.send(run, Approve("plan"))
    assert record.rest.status == "succeeded"


def test_sync_methods_on_the_hosts_own_loop_never_wait_for_it(folder):
    async def serve():
        async with Runs(folder, worker=worker) as runs:
            run = runs.start(BESIDE_A_SLOW_NODE)
            with pytest.raises(ConfigError, match="async form"):
                runs.wait(run)
            runs.send(run, Cancel())
            return await runs.await_(run)

    assert asyncio.run(serve()).outcome == "cancelled"


def test_a_list_reads_only_the_logs_that_have_changed(folder, monkeypatch):
    with Runs(folder, worker=worker) as runs:
        ids = [runs.start(GATED) for _ in range(3)]
        for run in ids:
            runs.wait(run)
    opened, reader = [], listing.LogReader
    monkeypatch.setattr(listing, "LogReader", lambda log: opened.append(log) or reader(log))
    assert [each.status for each in runs.list()] == ["waiting"] * 3
    assert opened == []
    with open(runs.get(ids[0]).log, "a") as log:
        log.write("{}\n")
    os.unlink(runs.get(ids[1]).log)
    assert {each.run: each.status for each in runs.list()} == {
        ids[0]: "unreadable",
        ids[2]: "waiting",
    }


@pytest.mark.parametrize("name", ["", "last", "../x", "*", "a" * 500, None])
def test_an_id_is_never_taken_for_a_path(folder, name):
    with Runs(folder, worker=worker) as runs:
        runs.wait(runs.start(GATED))
        with pytest.raises(UnknownRun):
            runs.get(name)


def test_a_missing_actor_stores_nothing(folder):
    with pytest.raises(ConfigError, match="needs the actor 'verifier'"):
        Runs(folder, dispatcher=print).start(AutoLoop("go"))
    assert Runs(folder).list() == []
