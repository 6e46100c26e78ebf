"""The auto-loop's rules.

Each iteration is one dispatch and one verdict. Only the verifier can end the loop well, and it
is always asked, so the last allowed iteration can still complete.
"""

from typing import Any

from attrs import define
from statemachine import State, StateMachine

from loopchart.engine import Call, Context, Failure, Success, calls
from loopchart.machines.auto.config import AutoLoopConfig
from loopchart.machines.auto.values import Completed, Dispatched, Failed, NeedsContinuation


@define
class AutoLoopContext(Context[AutoLoopConfig]):
    iterations: int = 0
    next_prompt: str | None = None
    result: Any = None
    error: str | None = None


def attempts_left(ctx: AutoLoopContext, payload: object) -> bool:
    return ctx.iterations < ctx.config.max_iterations


@calls("dispatcher")
def call_dispatcher(ctx: AutoLoopContext, payload: object) -> Call:
    ctx.iterations += 1
    prompt = ctx.config.initial_prompt if ctx.next_prompt is None else ctx.next_prompt
    return Call(prompt, ctx.iterations)


@calls("verifier")
def call_verifier(ctx: AutoLoopContext, payload: Dispatched) -> Call:
    return Call(payload.result, ctx.iterations)


def keep_result(ctx: AutoLoopContext, payload: Completed) -> None:
    ctx.result = payload.result


def keep_next_prompt(ctx: AutoLoopContext, payload: NeedsContinuation) -> None:
    ctx.result, ctx.next_prompt = payload.result, payload.next_prompt


def keep_error(ctx: AutoLoopContext, payload: Failed) -> None:
    ctx.result, ctx.error = payload.result, payload.error


class AutoLoopChart(StateMachine):
    idle = State(initial=True)
    dispatching = State(enter=call_dispatcher)
    verifying = State(enter=call_verifier)
    task_completed = Success(value="completed")
    task_failed = Failure(value="failed")
    exhausted = Failure(final=False)

    start = idle.to(dispatching)
    dispatched = dispatching.to(verifying)
    completed = verifying.to(task_completed, on=keep_result)
    needs_continuation = verifying.to(
        dispatching, cond=attempts_left, on=keep_next_prompt
    ) | verifying.to(exhausted, on=keep_next_prompt)
    failed = verifying.to(task_failed, on=keep_error)
    extend = exhausted.to(dispatching, cond=attempts_left)
