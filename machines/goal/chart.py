"""The goal loop's rules.

An iteration is one task and, if the agent declared done in it, one check. Only both together
achieve the goal. Every way to a task leads through `deciding`, which a run leaves in the step
that enters it. Caps and budgets are looked at there, never between a declaration and its check,
so the last allowed iteration can still succeed. A task that fails is no iteration: the turn policy
has it tried again a bounded number of times, and then the run pauses.

The check is `done_check`'s one verdict or, in a loop with a judge, the trials of `judging`.
A judge also looks before a stall stops the run, but a pass then only has the agent told of it.
"""

from statemachine import State, StateMachine

from loopchart.engine import Failure, Pause, Review, Success
from loopchart.machines.goal import actions as do
from loopchart.machines.goal import guards as when
from loopchart.machines.judge import chart as judge
from loopchart.machines.turns import rules as turn
from loopchart.machines.turns import telling

_COMPLETED = [do.keep_task, do.track_progress]
_PAUSED = [do.keep_task, do.ask_to_continue]
_REFUSED = [do.keep_refusal, do.track_failures, do.pass_on_feedback]
_LIMITED = [do.keep_limited_task, do.refund_iteration]


class GoalChart(StateMachine):
    idle = State(initial=True)
    deciding = State()
    working = State(enter=do.run_task)
    checking = State(enter=do.run_check)
    waiting = State(enter=turn.wait_to_retry)
    baseline = judge.baseline_states()
    judging = judge.judging_states()
    suspended = Pause()
    needs_review = Review()
    unfinished = State(
        initial=True,
        states=[
            *(idle, deciding, baseline, working, checking, judging, waiting),
            *(suspended, needs_review),
        ],
    )
    achieved = Success()
    max_iterations = Failure(final=False)
    budget = Failure(final=False)
    blocked = Failure(final=False)
    failed = Failure()
    aborted = Failure()

    # What comes next. These need no event, and the first whose guards pass is taken.
    deciding.to(judging, cond=[when.check_owed, judge.judged])
    deciding.to(checking, cond=when.check_owed)
    deciding.to(max_iterations, cond=when.iterations_spent)
    deciding.to(budget, cond=turn.budget_spent)
    deciding.to(baseline, cond=judge.baseline_owed)
    deciding.to(waiting, cond=turn.may_retry)
    deciding.to(suspended, cond=turn.turn_failed, on=turn.give_up_retrying)
    deciding.to(working)

    baseline.recorded.to(deciding, on=do.pass_on_feedback)
    judging.accepted.to(achieved, cond=when.check_owed, on=do.keep_acceptance)
    judging.accepted.to(deciding, on=do.say_it_passes)
    judging.refused.to(blocked, cond=when.stalled, on=_REFUSED)
    judging.refused.to(blocked, cond=when.keeps_failing_alike, on=_REFUSED)
    judging.refused.to(deciding, on=_REFUSED)
    judging.disputed.to(blocked, unless=when.check_owed, on=do.keep_refusal)
    judging.disputed.to(
        deciding,
        unless=[judge.told_of_dispute, when.iterations_spent, turn.budget_spent],
        on=[judge.tell_of_dispute, do.keep_refusal, do.pass_on_feedback],
    )
    judging.disputed.to(needs_review, on=[judge.ask_for_review, do.hold_for_approval])

    start = idle.to(deciding, on=do.open_session)
    task_ended = (
        working.to(judging, cond=[when.declared_done, judge.judged], on=[*_COMPLETED, do.owe_check])
        | working.to(checking, cond=when.declared_done, on=_COMPLETED)
        | working.to(blocked, cond=when.task_blocked, on=do.keep_task)
        | working.to(failed, cond=when.task_failed, on=[do.keep_task, do.keep_task_error])
        | working.to(aborted, cond=when.task_aborted, on=do.keep_task)
        | working.to(suspended, cond=when.task_suspended, on=_PAUSED)
        | working.to(needs_review, cond=when.task_needs_review, on=_PAUSED)
        | working.to(deciding, cond=turn.turn_failed, on=_LIMITED)
        | working.to(
            judging, cond=[when.stalled, judge.judged], unless=when.told_it_passes, on=_COMPLETED
        )
        | working.to(blocked, cond=when.stalled, on=_COMPLETED)
        | working.to(deciding, on=[*_COMPLETED, do.ask_to_continue])
    )
    turn_failed = working.to(deciding, on=[do.keep_failed_turn, do.refund_iteration])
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
        | checking.to(deciding, cond=when.check_passed, on=[do.keep_verdict, do.ask_to_restore])
        | checking.to(blocked, cond=when.stalled, on=do.keep_verdict)
        | checking.to(deciding, on=[do.keep_verdict, do.feed_back])
    )
    check_failed = checking.to(failed, on=do.fail_closed)
    timed_out = (
        working.to(deciding, cond=when.task_can_go_on, on=do.refund_iteration)
        | deciding.from_(baseline, checking, judging, cond=turn.time_budget_raised)
        | budget.from_(baseline, working, checking, judging)
    )
    woke = waiting.to(deciding)
    resume = deciding.from_(suspended, needs_review) | blocked.to(deciding, on=do.forget_stall)
    approve_tests = needs_review.to(
        judging, validators=judge.saw_these_files, cond=judge.in_review, on=judge.owe_approval
    ) | needs_review.to(deciding)
    extend = deciding.from_(max_iterations, budget, on=turn.write_off_unknown_spend) | blocked.to(
        deciding, on=do.forget_stall
    )
    tell = (
        working.to(
            deciding, cond=telling.at_once, on=[telling.keep_instruction, do.refund_iteration]
        )
        | suspended.to(deciding, on=telling.keep_instruction)
        | blocked.to(deciding, on=[telling.keep_instruction, do.forget_stall])
        | telling.keeping_instructions(unfinished, max_iterations, budget)
    )
    cancel = aborted.from_(unfinished, blocked, on=do.keep_cancel_reason)
