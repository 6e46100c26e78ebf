"""The validator loop's rules.

Every spawn of the validator takes one from a single shared counter, whatever comes of it, so no
alternation of rejections and faults can outlast the cap. A rejection sends the worker back to
work. A fault is looked up in the table, whose rows have caps and waits of their own. Both lead
through `retrying`, and every way to an agent's turn leads through `deciding`, where the budgets
and the turn policy apply. A run leaves either in the step that enters it.
"""

from statemachine import State, StateMachine

from loopchart.engine import Failure, Pause, Review, Success
from loopchart.machines.turns import rules as turn
from loopchart.machines.turns import telling
from loopchart.machines.validator import rules as do

_COUNTED = [do.end_spawn, do.count_fault]


class ValidatorChart(StateMachine):
    idle = State(initial=True)
    deciding = State()
    working = State(enter=do.respawn_worker)
    validating = State(initial=True, enter=do.spawn_validator)
    respawning = State(enter=do.respawn_worker)
    turn_under_way = State(states=[working, validating, respawning])
    retrying = State()
    backing_off = State(enter=do.back_off)
    waiting = State(enter=turn.wait_to_retry)
    suspended = Pause()
    blocked = Review()
    unfinished = State(
        initial=True,
        states=[idle, deciding, turn_under_way, retrying, backing_off, waiting, suspended, blocked],
    )
    attested = Success(value="attest")
    hitl = Failure(value="escalate-hitl", final=False)
    permanent = Failure(value="escalate-permanent")
    budget = Failure(final=False)
    cancelled = Failure()

    # How to go on. These need no event, and the first whose guards pass is taken.
    retrying.to(hitl, cond=do.shared_cap_reached, on=do.report_shared_cap)
    retrying.to(deciding, cond=do.was_rejected, on=do.retry_worker)
    retrying.to(backing_off, cond=do.row_has_backoff)
    retrying.to(deciding, on=do.retry_at_once)

    deciding.to(budget, cond=turn.budget_spent)
    deciding.to(waiting, cond=turn.may_retry)
    deciding.to(suspended, cond=turn.turn_failed, on=turn.give_up_retrying)
    deciding.to(working, cond=do.first_turn_owed)
    deciding.to(respawning, cond=do.was_rejected)
    deciding.to(validating)

    start = idle.to(deciding, on=do.plan_first_turn)
    attest = validating.to(
        attested, cond=do.every_finding_passed, on=[do.end_spawn, do.keep_attestation]
    )
    attest |= validating.to(retrying, on=[do.end_spawn, do.treat_as_rejection])
    reject = validating.to(retrying, on=[do.end_spawn, do.keep_rejection])
    fault = (
        deciding.from_(
            working, validating, respawning, cond=do.met_time_budget, on=do.take_back_turn
        )
        | validating.to(permanent, cond=do.row_is_permanent, on=[*_COUNTED, do.report_permanent])
        | validating.to(
            permanent,
            cond=[do.row_turns_permanent, do.row_retries_spent],
            on=[*_COUNTED, do.report_permanent],
        )
        | validating.to(hitl, cond=do.row_retries_spent, on=[*_COUNTED, do.report_row_cap])
        | validating.to(retrying, cond=do.row_downgrades, on=[*_COUNTED, do.downgrade_model])
        | validating.to(retrying, on=_COUNTED)
        | hitl.from_(working, respawning, on=do.report_failed_respawn)
    )
    respawned = deciding.from_(working, respawning, on=do.end_worker_turn)
    turn_failed = turn_under_way.to(deciding, on=do.take_back_turn)
    question = turn_under_way.to(blocked, on=[do.take_back_turn, do.keep_question])
    woke = deciding.from_(backing_off, waiting)
    resume = deciding.from_(suspended, blocked)
    extend = hitl.to(retrying, cond=do.cap_was_lifted, on=do.reopen) | budget.to(
        deciding, on=turn.write_off_unknown_spend
    )
    tell = (
        deciding.from_(working, respawning, cond=telling.at_once, on=telling.keep_instruction)
        | deciding.from_(suspended, blocked, on=telling.keep_instruction)
        | telling.keeping_instructions(unfinished, hitl, budget)
    )
    cancel = unfinished.to(cancelled, on=turn.keep_cancel_reason)
