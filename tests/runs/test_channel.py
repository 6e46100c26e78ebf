"""Whatever comes over a live run's own socket, the run goes on unharmed."""

import asyncio
import json
import os
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random

import psutil
import pytest
from abuse.fuzz import ODD_BYTES, ODD_JSON
from support.cli import wait_until
from support.logs import records

from loopchart import (
    Attest,
    AutoLoop,
    Completed,
    EventRefused,
    GoalLoop,
    GoalVerdict,
    Graph,
    Node,
    Runs,
    TaskResult,
    Tell,
    ValidatorLoop,
    replay,
)
from loopchart.runs.channel import MAX_COMMAND_BYTES, connect
from loopchart.runs.server import RunServer
from loopchart.runs.store import RunStore

CASES = int(os.environ.get("LOOPCHART_CHANNEL_CASES", "100"))
MACHINES = {
    "auto": AutoLoop("go"),
    "goal": GoalLoop("go"),
    "validator": ValidatorLoop("go", suppress_audit=True),
    "graph": Graph([Node("a"), Node("b", needs=["a"])]),
}


class LiveRun:
    """Its first call lasts until `finish`."""

    def __init__(self, runs, machine, release, folder):
        self.runs, self.machine, self._release = runs, machine, release
        self.id = runs.start(machine)
        self.log = Path(runs.get(self.id).log)
        self._path = RunStore(folder).socket_of(self.log)
        wait_until(self._path.exists)

    def connect(self):
        found = []
        wait_until(lambda: found.append(connect(self._path)) or found[-1])
        found[-1].settimeout(30)
        return found[-1]

    def say(self, data):
        """The owner's reply, or None if it hangs up."""
        with self.connect() as connection, suppress(ConnectionError):
            connection.sendall(data)
            return json.loads(connection.makefile("rb").readline() or "null")

    @property
    def commands(self):
        return [each["event"] for each in records(self.log) if "sender" in each]

    def finish(self):
        self._release.set()
        result = self.runs.wait(self.id)
        replayed = replay(self.log, strict=True)
        assert (replayed.rest.kind, replayed.result) == ("success", result)


@pytest.fixture
def live(request, tmp_path, caplog):
    release = threading.Event()

    def held(outcome):
        async def actor(*_):
            while not release.is_set():
                await asyncio.sleep(0.01)
            return outcome

        return actor

    actors = {
        "dispatcher": held("draft"),
        "verifier": held(Completed("draft")),
        "runner": held(TaskResult(declared_done=True)),
        "done_check": held(GoalVerdict(True)),
        "spawn_validator": held(Attest()),
        "respawn_worker": held(None),
        "worker": held("done"),
    }
    with Runs(tmp_path, **actors) as runs:
        yield LiveRun(runs, MACHINES[getattr(request, "param", "graph")], release, tmp_path)
    assert [each.getMessage() for each in caplog.get_records("call") if each.levelno >= 30] == []


def command(key="once", kind="Tell", **data):
    sender = {"by": "ada", "key": key, "comment": None}
    return {"type": "CommandRequest", "event": kind, "data": data, "sender": sender, "seen": None}


def line(message):
    return json.dumps(message).encode() + b"\n"


@pytest.mark.parametrize("live", MACHINES, indirect=True)
def test_of_all_the_machines_events_only_a_persons_commands_are_taken(live):
    for kind in live.machine.compiled.event_names:
        for data in ({}, {"input_tokens": 5}, {"message": "m"}, {"seed": "s"}, {"result": 1}):
            if kind.__name__ != "Cancel":
                assert live.say(line(command(kind=kind.__name__, **data)))["error"], kind
    live.finish()


@pytest.mark.parametrize("live", MACHINES, indirect=True)
def test_a_damaged_message_is_refused_or_is_a_whole_command(live):
    random, taken = Random(live.machine.name), 0
    for case in range(CASES):
        message = random.choice(
            [
                command(str(case), text="hello", node_id=None, now=False),
                command(str(case), "Extend", limits={"max_iterations": 99, "max_parallel": 9}),
                command(str(case), "Approve", node_id="a", event=None, task_id=None),
            ]
        )
        places = [message, message["data"], message["sender"], message["data"].get("limits")]
        place = random.choice([each for each in places if each])
        place[random.choice(list(place))] = random.choice(ODD_JSON)
        data = line(message)
        if case % 4 == 0:
            at = random.randrange(len(data))
            data = data[:at] + random.choice(ODD_BYTES) + data[at + random.randrange(3) :] + b"\n"
        reply = live.say(data)
        assert reply["error"] or reply["step"], data[:300]
        taken += not reply["error"]
    assert 0 < len(live.commands) <= taken
    assert all(each["sender"]["by"].strip() for each in records(live.log) if "sender" in each)
    live.finish()


def test_a_repeated_message_is_applied_once_and_a_partial_one_never(live):
    whole = line(command(text="hello"))
    for end in range(len(whole)):
        with live.connect() as connection:
            connection.sendall(line(command("part", text="hello"))[:end])
    assert len({live.say(whole * 3)["step"] for _ in range(20)}) == 1
    assert live.commands == ["tell"]
    live.finish()


def test_a_huge_command_is_refused_by_both_ends(live):
    text = "x" * MAX_COMMAND_BYTES
    with pytest.raises(EventRefused, match="at most 2,000,000 bytes"):
        live.runs.send(live.id, Tell(text))
    live.say(line(command(text=text)))
    live.say(b"x" * 8 * MAX_COMMAND_BYTES)
    assert live.commands == []
    live.finish()


@pytest.mark.parametrize("said", [b"", b"{", line({"type": "FollowRequest"})])
def test_clients_that_hang_on_cannot_use_up_the_runs_descriptors(live, said):
    before = psutil.Process().num_fds()
    with ExitStack() as held:
        for _ in range(400):
            with suppress(ConnectionError):
                held.enter_context(live.connect()).sendall(said)
        live.runs.send(live.id, Tell("still heard"))
        wait_until(lambda: psutil.Process().num_fds() < before + 400 + 150)
        assert next(live.runs.follow(live.id)).event == "start"
        live.finish()


@pytest.mark.parametrize("turns_of_the_loop", range(5))
def test_a_client_that_connects_as_the_owner_lets_go_is_hung_up_on(tmp_path, turns_of_the_loop):
    async def connect_late():
        async with RunServer(tmp_path / "socket", None, 0).serving():
            connection = connect(tmp_path / "socket")
            for _ in range(turns_of_the_loop):
                await asyncio.sleep(0)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        with connection, suppress(ConnectionError):
            assert connection.recv(1) == b""  # at once, since this socket does not wait

    asyncio.run(connect_late())
