"""The library runs in tests/logs: what started them, and the actors that take them on.

The actors keep no state. Each adds a line to the file $TRACE, and hangs if that line is $HANG.
"""

import os
import time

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
from loopchart.machines.graph import Answer, Escalate, ReviseNeeded

BACKOFF_MS = 1500


def trace(line):
    with open(os.environ["TRACE"], "a") as file:
        print(line, file=file)
    if os.environ.get("HANG") == line:
        time.sleep(60)


def dispatcher(prompt, attempt):
    trace(f"dispatch {attempt}")
    return {"draft": attempt, "text": "é" * (5000 if prompt == "long" else 1)}


def verifier(result, attempt):
    trace(f"verify {attempt}")
    return Completed(result) if attempt == 3 else NeedsContinuation(result, "go on")


def runner(spec):
    trace(f"task {spec.iteration}")
    spend = {"tokens": 100, "cost_usd": 0.25}
    if spec.iteration == 2 and spec.session_state != "paused":
        for status in ("suspended", "needs_review", "rate_limited"):
            if spec.objective.startswith(status):
                wait_ms = BACKOFF_MS if status == "rate_limited" else None
                return TaskResult(status, session_state="paused", retry_after_ms=wait_ms, **spend)
    return TaskResult(text=f"turn {spec.iteration}", declared_done=spec.iteration > 1, **spend)


def done_check(state, signal):
    trace(f"check {state.iteration}")
    return GoalVerdict(state.iteration >= 3, "one test fails")


def spawn_validator(request):
    if request.worker_respawn_context:
        trace("validate again")
        return Attest("all met", usage=Usage(30, 0.5))
    trace(f"validate {request.attempt_number}")
    if request.worker_task_id == "faulty" and request.attempt_number == 1:
        return Fault("timeout", "hung")
    return Reject("no tests", usage=Usage(30, 0.5))


def respawn_worker(task_id, rejection, attempt):
    trace("respawn")


def worker(request):
    trace(request.task_id)
    if request.task_id == "review#1":
        return ReviseNeeded("shorter")
    if request.task_id == "flaky#1":
        return Escalate("bad gateway")
    return Answer([request.task_id, sorted(request.inputs)], usage=Usage(10, 0.125))


def fetch(index):
    tries = current_call().context.tries
    trace(f"fetch {tries}")
    return Missed("busy") if tries == 1 else Fetched(index, Usage(2))


_AUTO = {"dispatcher": dispatcher, "verifier": verifier}
_GOAL = {"runner": runner, "done_check": done_check}
_VALIDATOR = {"spawn_validator": spawn_validator, "respawn_worker": respawn_worker}
_ACTORS = {
    "auto": _AUTO,
    "goal": _GOAL,
    "validator": _VALIDATOR,
    "Errand": {"fetch": fetch},
    "graph": {"worker": worker},
}


def actors_for(machine):
    machines = [machine, *(each for _, each in machine.nested())]
    return {name: actor for each in machines for name, actor in _ACTORS[each.name].items()}


def starts():
    """By name: the machine, and where it is killed, as a traced line or a state in its log."""
    checked = {"verification_kind": "mechanical"}
    quiet = {"suppress_audit": True}
    essay = [Node("write"), Node("review", needs=["write"], revises="write")]
    ship = Node("ship", needs=["build"])

    def around(loop):
        return Graph([Node("plan"), Node("build", "Build.", ["plan"], loop=loop), ship])

    return {
        "auto-finished": (AutoLoop("long"), None),
        "auto-killed": (AutoLoop("long"), "verify 1"),
        "auto-capped": (AutoLoop("go", 2), None),
        "goal-finished": (GoalLoop("go", **checked), None),
        "goal-killed": (GoalLoop("go", **checked), "task 3"),
        "goal-capped": (GoalLoop("go", 2, **checked), None),
        "goal-over-budget": (GoalLoop("go", budget_tokens=150), None),
        "goal-suspended": (GoalLoop("suspended"), None),
        "goal-needs-review": (GoalLoop("needs_review"), None),
        "goal-in-backoff": (GoalLoop("rate_limited"), '"actor":"sleep"'),
        "validator-finished": (ValidatorLoop("T1", **quiet), None),
        "validator-killed": (ValidatorLoop("T1", **quiet), "respawn"),
        "validator-capped": (ValidatorLoop("T1", 1, **quiet), None),
        "validator-in-backoff": (ValidatorLoop("faulty", **quiet), '"actor":"sleep"'),
        "graph-finished": (Graph([*essay, Node("aside")], max_tokens=1000), None),
        "graph-killed": (Graph(essay), "write#2"),
        "graph-capped": (Graph([Node("build"), ship], max_tokens=10), None),
        "graph-at-gate": (Graph([Node("build", gate=True), ship]), None),
        "graph-in-backoff": (
            Graph([Node("flaky", max_retries=1, backoff_ms=BACKOFF_MS)]),
            '"actor":"sleep"',
        ),
        "graph-shares": (
            Graph(
                [Node("build", loop=GoalLoop("go")), Node("aside"), ship],
                max_tokens=1000,
                max_cost_usd=8,
            ),
            None,
        ),
        "nested-goal-killed": (around(GoalLoop("go")), "check 2"),
        "nested-goal-suspended": (
            Graph([Node("build", loop=GoalLoop("suspended")), ship]),
            None,
        ),
        "nested-validator-killed": (around(ValidatorLoop("T1", **quiet)), "respawn"),
        "nested-own-killed": (around(Errand()), "fetch 2"),
        "own-finished": (Errand(), None),
        "own-killed": (Errand(), "fetch 2"),
        "own-paused": (Errand(max_tries=1), None),
    }
