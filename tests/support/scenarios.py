"""One eventful run of each machine. The actors keep no state, so any process can take over."""

from typing import Any, NamedTuple

from attrs import asdict, has
from support.errand import Errand, Fetched, Missed

from loopchart import (
    Attest,
    AutoLoop,
    Completed,
    Fault,
    GoalLoop,
    GoalVerdict,
    Graph,
    NeedsContinuation,
    Node,
    Reject,
    TaskResult,
    Usage,
    ValidatorLoop,
    current_call,
)
from loopchart.machines.graph import Answer, ReviseNeeded


async def dispatcher(prompt, attempt):
    return f"é{attempt}"


async def verifier(result, attempt):
    return Completed(result) if attempt == 2 else NeedsContinuation(result, "on")


async def spawn_validator(request):
    if request.worker_respawn_context:
        return Attest()
    return Fault("timeout") if request.attempt_number == 1 else Reject("no")


async def respawn_worker(task_id, rejection, attempt):
    return None


async def runner(spec):
    return TaskResult(declared_done=spec.iteration == 2, tokens=5, cost_usd=0.5)


async def done_check(state, signal):
    return GoalVerdict(True)


async def worker(request):
    if request.task_id == "review#1":
        return ReviseNeeded("again")
    return Answer(request.task_id, usage=Usage(1))


async def fetch(index):
    return Missed("busy") if current_call().context.tries == 1 else Fetched(index, Usage(2))


class Scenario(NamedTuple):
    machine: Any
    actors: dict


AUTO = {"dispatcher": dispatcher, "verifier": verifier}
SCENARIOS = {
    "auto": Scenario(AutoLoop("go", 2), AUTO),
    "validator": Scenario(
        ValidatorLoop("T1", suppress_audit=True),
        {"spawn_validator": spawn_validator, "respawn_worker": respawn_worker},
    ),
    "goal": Scenario(GoalLoop("go", 2), {"runner": runner, "done_check": done_check}),
    "graph": Scenario(
        Graph(
            [
                Node("write"),
                Node("review", needs=["write"], revises="write"),
                Node("nested", loop=AutoLoop("go", 2)),
            ]
        ),
        {"worker": worker, **AUTO},
    ),
    "own": Scenario(Errand(backoff_ms=5), {"fetch": fetch}),
}
_TIMES = {"timestamp", "time_ms", "elapsed_ms"}
_FROM_THE_RUN_ID = {"session_id"}


def comparable(result):
    """A result without what depends on the clock or the run's id."""
    if not has(type(result)):
        return result
    return asdict(result, filter=lambda field, _: field.name not in _TIMES | _FROM_THE_RUN_ID)
