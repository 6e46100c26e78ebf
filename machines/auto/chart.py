"""The auto-loop's rules.

Each iteration is one dispatch and one verdict. Only the verifier can end the loop well, and it
is always asked, so the last allowed iteration can still complete. In a loop with a judge, the
trials of `judging` take the verifier's place.
"""

from typing import Any

from attrs import define
from statemachine import State, StateMachine

from loopchart.engine import Call, Failure, Pause, Success, calls
from loopchart.machines.auto.config import AutoLoopConfig
from loopchart.machines.auto.values import (
    AgentBlocked,
    Completed,
    Dispatched,
    Failed,
    NeedsContinuation,
)
from loopchart.machines.judge import chart as judge


@define
class AutoLoopContext(judge.JudgedContext[AutoLoopConfig]):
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


def keep_result(ctx: AutoLoopContext, payload: Completed | Dispatched) -> None:
    ctx.result = payload.result


def keep_next_prompt(ctx: AutoLoopContext, payload: NeedsContinuation) -> None:
    ctx.result, ctx.next_prompt = payload.result, payload.next_prompt


def keep_error(ctx: AutoLoopContext, payload: Failed) -> None:
    ctx.result, ctx.error = payload.result, payload.error


def keep_obstacle(ctx: AutoLoopContext, payload: AgentBlocked) -> None:
    ctx.result, ctx.error = payload.result, f"the agent is blocked: {payload.reason}"


def pass_on_feedback(ctx: AutoLoopContext, payload: object) -> None:
    ctx.next_prompt = f"{ctx.config.initial_prompt}\n\n{ctx.feedback}\n"


class AutoLoopChart(StateMachine):
    idle = State(initial=True)
    dispatching = State(enter=call_dispatcher)
    verifying = State(enter=call_verifier)
    baseline = judge.baseline_states()
    judging = judge.judging_states()
    needs_review = Pause()
    task_completed = Success(value="completed")
    task_failed = Failure(value="failed")
    exhausted = Failure(final=False)

    start = idle.to(baseline, cond=judge.judged) | idle.to(dispatching)
    dispatched = dispatching.to(judging, cond=judge.judged, on=keep_result) | dispatching.to(
        verifying
    )
    agent_blocked = dispatching.to(task_failed, on=keep_obstacle)
    completed = verifying.to(task_completed, on=keep_result)
    needs_continuation = verifying.to(
        dispatching, cond=attempts_left, on=keep_next_prompt
    ) | verifying.to(exhausted, on=keep_next_prompt)
    failed = verifying.to(task_failed, on=keep_error)
    extend = exhausted.to(dispatching, cond=attempts_left)

    baseline.recorded.to(dispatching, on=pass_on_feedback)
    judging.accepted.to(task_completed)
    judging.refused.to(dispatching, cond=attempts_left, on=pass_on_feedback)
    judging.refused.to(exhausted, on=pass_on_feedback)
    judging.disputed.to(
        dispatching,
        cond=attempts_left,
        unless=judge.told_of_dispute,
        on=[judge.tell_of_dispute, pass_on_feedback],
    )
    judging.disputed.to(needs_review, on=judge.ask_for_review)
    approve_tests = needs_review.to(judging, on=judge.owe_approval)
    resume = needs_review.to(judging)
