"""The goal loop's rules.

An iteration is one task and, if the agent declared done in it, one check. Only both together
achieve the goal. Caps and budgets are looked at before a task starts, never between a declaration
and its check, so the last allowed iteration can still succeed. A rate-limited task is no
iteration: it is waited out a bounded number of times, and then the run pauses.
"""

from collections.abc import Sequence
from functools import partial

from statemachine import State, StateMachine
from statemachine.transition_list import TransitionList

from loopchart.engine import Failure, Pause, Success
from loopchart.engine.table import Rule
from loopchart.machines.goal import actions as do
from loopchart.machines.goal import guards as when


def _next_iteration(
    capped: State,
    spent: State,
    working: State,
    source: State,
    cond: Sequence[Rule] = (),
    unless: Sequence[Rule] = (),
    on: Sequence[Rule] = (),
) -> TransitionList:
    """Start another task, unless the cap or a budget forbids it."""
    transitions: TransitionList = (
        source.to(capped, cond=[*cond, when.iterations_spent], unless=[*unless], on=[*on])
        | source.to(spent, cond=[*cond, when.budget_spent], unless=[*unless], on=[*on])
        | source.to(working, cond=[*cond], unless=[*unless], on=[*on, do.run_task])
    )
    return transitions


_ENDED = [do.keep_task]
_COMPLETED = [do.keep_task, do.track_progress]
_PAUSED = [do.keep_task, do.ask_to_continue]
_LIMITED = [do.keep_limited_task, do.refund_iteration]


class GoalChart(StateMachine):
    idle = State(initial=True)
    working = State()
    checking = State()
    waiting = State()
    achieved = Success()
    max_iterations = Failure(final=False)
    budget = Failure(final=False)
    blocked = Failure()
    failed = Failure()
    aborted = Failure()
    suspended = Pause()
    needs_review = Pause()

    next_iteration = partial(_next_iteration, max_iterations, budget, working)

    start = idle.to(budget, cond=when.budget_spent, on=do.open_session) | idle.to(
        working, on=[do.open_session, do.run_task]
    )
    task_ended = (
        working.to(checking, cond=when.declared_done, on=[*_COMPLETED, do.run_check])
        | working.to(blocked, cond=when.task_blocked, on=_ENDED)
        | working.to(failed, cond=when.task_failed, on=[*_ENDED, do.keep_task_error])
        | working.to(aborted, cond=when.task_aborted, on=_ENDED)
        | working.to(suspended, cond=when.task_suspended, on=_PAUSED)
        | working.to(needs_review, cond=when.task_needs_review, on=_PAUSED)
        | working.to(budget, cond=[when.rate_limited, when.budget_spent], on=_LIMITED)
        | working.to(
            waiting, cond=[when.rate_limited, when.wait_fits], on=[*_LIMITED, do.wait_out_limit]
        )
        | working.to(suspended, cond=when.rate_limited, on=[*_LIMITED, do.reset_waits])
        | working.to(blocked, cond=when.stalled, on=_COMPLETED)
        | next_iteration(working, on=[*_COMPLETED, do.ask_to_continue])
    )
    verdict = (
        checking.to(
            achieved,
            cond=when.check_passed,
            unless=when.protected_files_changed,
            on=do.keep_verdict,
        )
        | checking.to(
            needs_review,
            cond=[when.protected_files_changed, when.told_to_restore],
            on=do.hold_for_review,
        )
        | checking.to(blocked, cond=when.stalled, unless=when.check_passed, on=do.keep_verdict)
        | next_iteration(checking, unless=[when.check_passed], on=[do.keep_verdict, do.feed_back])
        | next_iteration(
            checking, cond=[when.protected_files_changed], on=[do.keep_verdict, do.ask_to_restore]
        )
    )
    check_failed = checking.to(failed, on=do.fail_closed)
    woke = waiting.to(budget, cond=when.budget_spent) | waiting.to(working, on=do.run_task)
    timed_out = (
        working.to(
            working,
            cond=when.time_budget_raised,
            unless=when.budget_spent,
            on=[do.refund_iteration, do.run_task],
        )
        | working.to(budget)
        | checking.to(checking, cond=when.time_budget_raised, on=do.run_check)
        | checking.to(budget)
    )
    resume = (
        next_iteration(suspended)
        | needs_review.to(checking, cond=when.check_owed, on=do.run_check)
        | next_iteration(needs_review)
    )
    extend = (
        next_iteration(max_iterations)
        | budget.to(checking, cond=when.check_owed, on=do.run_check)
        | next_iteration(budget)
    )
    cancel = aborted.from_(
        idle, working, checking, waiting, suspended, needs_review, on=do.keep_cancel_reason
    )

    del next_iteration
