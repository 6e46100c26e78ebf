"""The auto-loop's rules.

Each iteration is one dispatch and one verdict. Only the verifier can end the loop well, and it
is always asked, so the last allowed iteration can still complete. In a loop with a judge, the
trials of `judging` take the verifier's place. A dispatch that fails is no iteration: the turn
policy has it tried again by way of `deciding`, which a run leaves in the step that enters it.
"""

from typing import Any

from attrs import define
from statemachine import State, StateMachine

from loopchart.engine import Call, Failure, Pause, Review, Success, calls
from loopchart.machines.auto.config import AutoLoopConfig
from loopchart.machines.auto.values import Completed, Dispatched, Failed, NeedsContinuation
from loopchart.machines.judge import chart as judge
from loopchart.machines.judge.values import Trial
from loopchart.machines.turns import rules as turn
from loopchart.machines.turns import telling
from loopchart.machines.turns.context import TurnContext
from loopchart.machines.turns.values import Question


@define
class AutoLoopContext(judge.JudgedContext[AutoLoopConfig], TurnContext[AutoLoopConfig]):
    iterations: int = 0
    next_prompt: str | None = None
    result: Any = None

    def ask(self, trial: Trial) -> Call:
        return self.timed_call(trial, self.evidence)


def attempts_left(ctx: AutoLoopContext, payload: object) -> bool:
    return ctx.iterations < ctx.config.max_iterations


@calls("dispatcher")
def call_dispatcher(ctx: AutoLoopContext, payload: object) -> Call:
    ctx.iterations += 1
    ctx.begin_turn()
    prompt = ctx.config.initial_prompt if ctx.next_prompt is None else ctx.next_prompt
    return ctx.timed_call(ctx.turn_prompt(prompt), ctx.iterations)


@calls("verifier")
def call_verifier(ctx: AutoLoopContext, payload: Dispatched) -> Call:
    return Call(payload.result, ctx.iterations)


def keep_result(ctx: AutoLoopContext, payload: Completed | Dispatched) -> None:
    ctx.result = payload.result


def keep_next_prompt(ctx: AutoLoopContext, payload: NeedsContinuation) -> None:
    ctx.result, ctx.next_prompt = payload.result, payload.next_prompt


def keep_error(ctx: AutoLoopContext, payload: Failed) -> None:
    ctx.result, ctx.reason = payload.result, payload.error


def end_turn(ctx: AutoLoopContext, payload: Dispatched) -> None:
    result = payload.result
    answer = result.get("answer") if isinstance(result, dict) else result
    ctx.end_turn(answer if isinstance(answer, str) else "")


def keep_question(ctx: AutoLoopContext, payload: Question) -> None:
    ctx.end_turn(payload.text)
    ctx.question = payload.text


def refund_iteration(ctx: AutoLoopContext, payload: object) -> None:
    ctx.iterations -= 1


def pass_on_feedback(ctx: AutoLoopContext, payload: object) -> None:
    ctx.next_prompt = f"{ctx.config.initial_prompt}\n\n{ctx.feedback}\n"


class AutoLoopChart(StateMachine):
    idle = State(initial=True)
    deciding = State()
    dispatching = State(enter=call_dispatcher)
    verifying = State(enter=call_verifier)
    waiting = State(enter=turn.wait_to_retry)
    baseline = judge.baseline_states()
    judging = judge.judging_states()
    suspended = Pause()
    blocked = Review()
    needs_review = Review()
    unfinished = State(
        initial=True,
        states=[
            *(idle, deciding, baseline, dispatching, verifying, judging, waiting),
            *(suspended, blocked, needs_review),
        ],
    )
    task_completed = Success(value="completed")
    task_failed = Failure(value="failed")
    exhausted = Failure(final=False)
    budget = Failure(final=False)
    cancelled = Failure()

    # What comes next. These need no event, and the first whose guards pass is taken.
    deciding.to(exhausted, unless=attempts_left)
    deciding.to(budget, cond=turn.budget_spent)
    deciding.to(baseline, cond=judge.baseline_owed)
    deciding.to(waiting, cond=turn.may_retry)
    deciding.to(suspended, cond=turn.turn_failed, on=turn.give_up_retrying)
    deciding.to(dispatching)

    baseline.recorded.to(deciding, on=pass_on_feedback)
    judging.accepted.to(task_completed)
    judging.refused.to(deciding, on=pass_on_feedback)
    judging.disputed.to(
        deciding,
        cond=attempts_left,
        unless=[judge.told_of_dispute, turn.budget_spent],
        on=[judge.tell_of_dispute, pass_on_feedback],
    )
    judging.disputed.to(needs_review, on=judge.ask_for_review)

    start = (
        idle.to(deciding, cond=judge.judged)
        | idle.to(budget, cond=turn.budget_spent)
        | idle.to(dispatching)
    )
    dispatched = dispatching.to(
        judging, cond=judge.judged, on=[end_turn, keep_result]
    ) | dispatching.to(verifying, on=end_turn)
    turn_failed = dispatching.to(deciding, on=refund_iteration)
    question = dispatching.to(blocked, on=keep_question)
    completed = verifying.to(task_completed, on=keep_result)
    needs_continuation = (
        verifying.to(deciding, cond=turn.budget_spent, on=keep_next_prompt)
        | verifying.to(dispatching, cond=attempts_left, on=keep_next_prompt)
        | verifying.to(exhausted, on=keep_next_prompt)
    )
    failed = verifying.to(task_failed, on=keep_error)
    timed_out = (
        dispatching.to(deciding, cond=turn.time_budget_raised, on=refund_iteration)
        | baseline.to(deciding, cond=turn.time_budget_raised)
        | judging.to(judging, cond=turn.time_budget_raised)
        | budget.from_(baseline, dispatching, judging)
    )
    woke = waiting.to(deciding)
    resume = deciding.from_(suspended, blocked) | needs_review.to(judging)
    approve_tests = needs_review.to(
        judging, validators=judge.saw_these_files, on=judge.owe_approval
    )
    extend = deciding.from_(exhausted, budget, on=turn.write_off_unknown_spend)
    tell = (
        dispatching.to(
            deciding, cond=telling.at_once, on=[telling.keep_instruction, refund_iteration]
        )
        | deciding.from_(suspended, blocked, on=telling.keep_instruction)
        | telling.keeping_instructions(unfinished, exhausted, budget)
    )
    cancel = unfinished.to(cancelled, on=turn.keep_cancel_reason)
