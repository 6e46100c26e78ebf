"""Actors for every machine, steered by their prompts. As a program, a Temporal worker with them."""

import asyncio
import os
import random
import sys
import time
from datetime import timedelta

from attrs import define, frozen
from statemachine import State, StateMachine
from support.errand import Errand

from loopchart import (
    Attest,
    Completed,
    Fault,
    NeedsContinuation,
    Reject,
    RunInterrupted,
    Usage,
    current_call,
)
from loopchart.engine import Actor, Call, Context, Machine, Success, calls
from loopchart.machines.goal import GoalVerdict, TaskResult
from loopchart.machines.graph import Answer, Progress, ReviseNeeded
from loopchart.machines.turns import Question


@frozen
class Ticket:
    """An argument whose class no event or context mentions."""

    number: int
    tags: frozenset[str]


@frozen
class Counted:
    value: int


@define
class Tally(Context):
    total: int = 0


def below_target(ctx, payload):
    return ctx.total + payload.value < ctx.config.target


def add(ctx, payload):
    if not payload.value:
        raise ZeroDivisionError("a bug in the chart")
    ctx.total += payload.value


@calls("counter")
def count(ctx, payload):
    return Call(Ticket(ctx.total, frozenset({ctx.config.tag})))


class CountChart(StateMachine):
    idle = State(initial=True)
    counting = State()
    reached = Success()

    start = idle.to(counting, on=count)
    counted = counting.to.itself(cond=below_target, on=[add, count]) | counting.to(reached, on=add)


@frozen
class Count(Machine):
    target: int = 4
    tag: str = ""

    chart = CountChart
    context = Tally
    events = {"counted": Counted}
    actors = {"counter": Actor(returns=(Counted,), wrap=Counted)}

    def result(self, state, ctx):
        return Ticket(ctx.total, frozenset({state}))

    def answer(self, result):
        return result.number


OWN_MACHINES = (Count, Errand)
OWN_TYPES = (Ticket,)


def mark(name, line=""):
    with open(name, "a") as file:
        print(line, file=file)


def noise(size):
    """Text that does not compress."""
    return random.Random(size).randbytes(size // 2).hex()


def counter(ticket):
    return 0 if "zero" in ticket.tags else 1


def dispatcher(prompt, attempt):
    """A prompt is `ROUNDS`, or `WHAT NAME`."""
    what, _, name = prompt.partition(" ")
    call = current_call()
    if what == "broken" and not os.path.exists(f"{name}.mended"):
        mark(name, call.id)
        raise ConnectionError("the model is down")
    if what == "interrupt":
        mark(name, call.id)
        raise RunInterrupted("out of credit")
    if what == "huge":
        mark(name, call.id)
        return noise(3_000_000)
    if what == "block":
        mark(name, "started")
        call.signal.wait(50)
        mark(name, call.signal.reason)
    if what == "bulky":
        return noise(20_000 + 2 * attempt)
    return f"draft {attempt}"


async def verifier(draft, attempt):
    prompt = current_call().machine.initial_prompt
    rounds = prompt.split()[-1]
    if attempt >= (int(rounds) if rounds.isdigit() else 1):
        return Completed(draft)
    return NeedsContinuation(draft, prompt)


class Runner:
    async def run_task(self, spec):
        assert current_call().context.iterations == spec.iteration
        if spec.objective.startswith("pause") and spec.checkpoint_token is None:
            return TaskResult("needs_review", checkpoint_token="here")
        if spec.objective.startswith("slow"):
            await asyncio.sleep(50)
        message = noise(1_200_000 + spec.iteration * 2) if "wordy" in spec.objective else "said"
        return TaskResult(
            text=f"after {len(spec.messages)} messages",
            declared_done=True,
            tokens=10,
            cost_usd=0.1,
            new_messages=[message],
        )


def done_check(state, signal):
    assert not signal.cancelled
    return GoalVerdict(state.iteration >= 3 and "wordy" not in current_call().machine.objective)


def spawn_validator(request):
    if request.worker_respawn_context is not None:
        return Attest()
    if request.attempt_number == 1:
        return Fault("conduit-drop", "no answer")
    return Reject("no tests")


async def worker(request):
    call, name = current_call(), request.data.get("mark")
    if request.prompt == "review" and "feedback" not in request.inputs["write"]:
        return ReviseNeeded("shorter")
    if request.prompt == "flaky" and request.last_error is None:
        raise ValueError("flaked")
    if request.prompt == "hang":
        call.report(Progress("working", Usage(7)))
        mark(name, "started")
        try:
            await asyncio.sleep(50)
        except asyncio.CancelledError:
            await asyncio.sleep(0.3)
            mark(name, "unwound")
            return Answer("too late", Usage(5))
    if request.prompt.startswith("listen"):
        call.emit("first words")
        call.report(Progress("half way"))
        await asyncio.sleep(50 * ("stop that" not in request.prompt))
        return request.prompt
    if request.prompt == "ask":
        return Question("which?")
    if request.prompt.startswith("ask"):
        return request.prompt
    if request.prompt == "note":
        mark(name, request.node_id)
    if request.prompt == "nap":
        call.extend_timeout(request.data.get("extend_ms", 0))
        await asyncio.sleep(request.data["seconds"])
    if request.prompt == "remember":
        call.remember("seen", [*(call.recall("seen") or ()), call.node], Usage(1))
        return call.recall("seen")
    if request.prompt == "file":
        return Answer(sys.stdin, Usage(9))
    if request.prompt == "node":
        return call.context.config.id
    if request.prompt == "peek":
        return call.context.attempt
    if request.prompt == "bulky":
        return noise(request.data["size"])
    return Answer(f"{request.task_id}{' with feedback' if request.feedback else ''}", Usage(3, 0.5))


def fetch(index):
    time.sleep(5)


ACTORS = {
    "counter": counter,
    "dispatcher": dispatcher,
    "verifier": verifier,
    "runner": Runner(),
    "done_check": done_check,
    "spawn_validator": spawn_validator,
    "respawn_worker": lambda task_id, rejection, attempt: None,
    "worker": worker,
    "fetch": fetch,
}


def on_chunk(workflow_id, chunk):
    mark(f"{workflow_id}.chunks", f"{chunk.node} {chunk.kind}: {chunk.data}")


def hanging(actor, from_call):
    """Hangs for good in later calls, once it has remembered that it was here."""

    async def hang_or_call(*args):
        call = current_call()
        if call.call.number >= from_call:
            call.remember("hung in", call.id)
            await asyncio.sleep(0.5)
            mark("hung", call.call.run_id)
            await asyncio.Event().wait()
        outcome = getattr(actor, "run_task", actor)(*args)
        return await outcome if asyncio.iscoroutine(outcome) else outcome

    return hang_or_call


async def serve(address, queue, hang_from_call):
    from temporalio.client import Client
    from temporalio.worker import Worker

    from loopchart.integrations.temporal import LoopchartPlugin

    actors = ACTORS
    if hang_from_call:
        actors = {name: hanging(actor, hang_from_call) for name, actor in ACTORS.items()}
    await Worker(
        await Client.connect(address),
        task_queue=queue,
        plugins=[
            LoopchartPlugin(machine=OWN_MACHINES, types=OWN_TYPES, on_chunk=on_chunk, **actors)
        ],
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    ).run()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], sys.argv[2], int(sys.argv[3])))
