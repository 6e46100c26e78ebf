"""Each of loopchart's machines on the common work, and each way to drive one."""

import asyncio
from collections.abc import Callable
from typing import Any

from attrs import frozen

from benchmarks.work import PROMPT, Work
from loopchart import (
    Attest,
    AutoLoop,
    Completed,
    GoalLoop,
    Graph,
    NeedsContinuation,
    Node,
    Reject,
    Stepper,
    ValidatorLoop,
    arun,
    asteps,
    run,
    steps,
)
from loopchart.machines.goal import GoalVerdict, TaskResult


@frozen
class Job:
    """`machine` builds one, and `last_text` is false for a result that is no success."""

    machine: Callable[[], Any]
    actors: dict[str, Callable[..., Any]]
    async_actors: dict[str, Callable[..., Any]]
    last_text: Callable[[Any], Any]


def auto(work: Work) -> Job:
    def verifier(draft, attempt):
        done, text = work.verify(draft, attempt)
        return Completed(text) if done else NeedsContinuation(text, PROMPT)

    async def averifier(draft, attempt):
        done, text = await work.averify(draft, attempt)
        return Completed(text) if done else NeedsContinuation(text, PROMPT)

    return Job(
        lambda: AutoLoop(PROMPT, work.iterations),
        {"dispatcher": work.dispatch, "verifier": verifier},
        {"dispatcher": work.adispatch, "verifier": averifier},
        lambda result: result.status == "completed" and result.final_result,
    )


def goal(work: Work) -> Job:
    def runner(spec):
        text = work.dispatch(spec.objective, spec.iteration)
        return TaskResult(text=text, declared_done=True, tokens=900)

    def done_check(state, signal):
        return GoalVerdict(*work.verify(state.result.text, state.iteration))

    def last_text(result):
        counted = result.cumulative_tokens == 900 * work.iterations
        return result.status == "achieved" and counted and result.last_verdict.reason

    actors = {"runner": runner, "done_check": done_check}
    return Job(lambda: GoalLoop(PROMPT, work.iterations), actors, _async(actors), last_text)


def validator(work: Work) -> Job:
    """The loop starts at the validation, so the host makes the first dispatch."""
    attempt = 0

    def machine():
        nonlocal attempt
        work.dispatch(PROMPT, attempt := 1)
        return ValidatorLoop("T1", work.iterations, suppress_audit=True)

    def spawn_validator(request):
        done, text = work.verify("", attempt)
        return Attest(text) if done else Reject(text)

    def respawn_worker(task_id, rejection, counter):
        nonlocal attempt
        work.dispatch(rejection.summary, attempt := attempt + 1)

    actors = {"spawn_validator": spawn_validator, "respawn_worker": respawn_worker}
    return Job(
        machine,
        actors,
        _async(actors),
        lambda result: result.outcome == "attest" and result.verdict.summary,
    )


def chain(work: Work) -> Job:
    names = [f"n{number}" for number in range(2 * work.iterations)]

    def machine():
        return Graph([Node(name, needs=names[n - 1 : n]) for n, name in enumerate(names)])

    actors = {"worker": lambda request: work.dispatch(request.prompt, 1)}
    return Job(
        machine,
        actors,
        _async(actors),
        lambda result: result.outcome == "succeeded" and result.nodes[names[-1]].result,
    )


def _async(actors: dict[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    def as_async(function):
        async def actor(*args):
            return function(*args)

        return actor

    return {name: as_async(function) for name, function in actors.items()}


JOBS = {"auto": auto, "validator": validator, "goal": goal, "graph": chain}


def by_run(job: Job, **log: Any) -> Any:
    return run(job.machine(), **log, **job.actors)


async def by_arun(job: Job, **log: Any) -> Any:
    return await arun(job.machine(), **log, **job.async_actors)


async def by_arun_on_threads(job: Job, **log: Any) -> Any:
    return await arun(job.machine(), **log, **job.actors)


def by_steps(job: Job, **log: Any) -> Any:
    with Stepper(job.machine(), **log) as stepper:
        for _ in steps(stepper, **job.actors):
            pass
        return stepper.result


async def by_asteps(job: Job, **log: Any) -> Any:
    with Stepper(job.machine(), **log) as stepper:
        async for _ in asteps(stepper, **job.async_actors):
            pass
        return stepper.result


def by_hand(job: Job, **log: Any) -> Any:
    with Stepper(job.machine(), **log) as stepper:
        calls = stepper.start().calls
        while calls:
            (call,) = calls
            args = (*call.args, None) if call.actor == "done_check" else call.args
            calls = stepper.answer(call, job.actors[call.actor](*args)).calls
        return stepper.result


def rival(make_job: Callable[[Work], Job], drive: Callable[..., Any], fsync: bool | None = None):
    """In the form that `rivals.timed` takes. An `fsync` of None is no log."""

    def set_up(work, folder, cleanup):
        job = make_job(work)

        def log(number):
            return {} if fsync is None else {"log": folder / f"{number}.jsonl", "fsync": fsync}

        async def arun_once(number):
            return job.last_text(await drive(job, **log(number)))

        if asyncio.iscoroutinefunction(drive):
            return arun_once
        return lambda number: job.last_text(drive(job, **log(number)))

    return set_up
