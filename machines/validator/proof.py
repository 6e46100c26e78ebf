"""What the prover is told about the validator loop."""

from loopchart.engine import Cancel, Extend, Resume, Step
from loopchart.engine.prover import Bound, Declaration, Invariant
from loopchart.machines.turns import proof as turn
from loopchart.machines.turns.values import Question
from loopchart.machines.validator.config import ValidatorConfig
from loopchart.machines.validator.context import ValidatorContext, _iso_time
from loopchart.machines.validator.faults import Classification, resolve_backoff_ms
from loopchart.machines.validator.values import (
    Attest,
    Fault,
    FindingStatus,
    ValidatorOutcome,
)

_DECIDING = (
    *("attempt", "faults", "first_turn_owed", "is_validating"),
    *("validator_is_next", "worker_is_next"),
)

Tally = tuple[str, ...]
"""The row of each fault so far, sorted."""


def bound(loop: ValidatorConfig) -> Bound:
    """Between two spawns comes one respawn or one wait, whichever is longer."""
    spawns = loop.validator_retry_max
    gaps = spawns - 1
    waits = [
        resolve_backoff_ms(row.backoff, retry)
        for row in loop.fault_table.values()
        if row.backoff.first_ms or row.backoff.second_ms
        for retry in range(1, min(row.retry_count, gaps) + 1)
    ]
    longest = sorted(waits, reverse=True)[:gaps]
    beyond_respawn = sum(max(0, wait - loop.worker_timeout_ms) for wait in longest)
    turns, tries = gaps + (loop.first_turn is not False), turn.tries(loop.turn_policy)
    retry_waits_ms = (spawns + turns) * turn.backoff_ms(loop.turn_policy)
    calls_ms = tries * (spawns * loop.subagent_timeout_ms + turns * loop.worker_timeout_ms)
    time_ms = calls_ms + beyond_respawn + retry_waits_ms
    if loop.total_timeout_ms is not None:
        time_ms = min(time_ms, loop.total_timeout_ms)
    # A stored run learns of its first turn from a spawn, whose retries then start afresh.
    calls = {"spawn_validator": (spawns + (loop.first_turn is None)) * tries}
    return Bound(calls | {"respawn_worker": turns * tries}, sum(longest) + retry_waits_ms, time_ms)


def declaration(loop: ValidatorConfig) -> Declaration:
    return Declaration(
        invariants=[
            turn.turns_at_most("validator_retry_max", calls_to="spawn_validator", also=(Question,)),
            Invariant(
                "nothing follows a permanent fault, and no fault is retried past its row's count",
                _row_is_obeyed,
                _tally,
                (),
            ),
            Invariant("only an attestation whose findings all pass attests", _attests_honestly),
            *turn.within_budget(loop, "spawn_validator", "respawn_worker"),
        ],
        commands=_commands,
        max_commands=1,
        labels=("worker_task_id", "briefing", "project_root", "started_in"),
        time_budget_ms=loop.total_timeout_ms,
        assumptions=turn.assumptions(loop.turn_policy),
        reads={ValidatorContext: [*_DECIDING, *turn.DECIDING]},
        opaque=[_iso_time],
        ignores={ValidatorContext: turn.ONLY_SHORTEN},
    )


def _commands(ctx: ValidatorContext, state: str) -> list[object]:
    cap = ctx.config.validator_retry_max
    at_cap = state == ValidatorOutcome.ESCALATE_HITL and ctx.attempt >= cap
    raised = [Extend({"validator_retry_max": cap + 1})] * at_cap
    if (total_ms := ctx.config.total_timeout_ms) is not None and state == ValidatorOutcome.BUDGET:
        raised = [Extend({"total_timeout_ms": total_ms + 1})]
    return [Cancel(), Resume(), *turn.INSTRUCTIONS, *raised]


def _row_name(step: Step, ctx: ValidatorContext) -> str | None:
    """If the step took a fault of the validator, other than the time budget's."""
    if step.transition.target.name == "deciding":
        return None
    if type(step.payload) is Fault and step.answers and step.answers.actor == "spawn_validator":
        return ctx.config.row_name(step.payload.kind)
    return None


def _tally(step: Step, ctx: ValidatorContext, faults: Tally) -> Tally:
    name = _row_name(step, ctx)
    return faults if name is None else tuple(sorted((*faults, name)))


def _row_is_obeyed(step: Step, ctx: ValidatorContext, faults: Tally) -> bool:
    if (name := _row_name(step, ctx)) is None:
        return True
    row = ctx.config.fault_table[name]
    is_spent = faults.count(name) >= row.retry_count
    if row.classification is Classification.PERMANENT or (
        row.classification is Classification.TRANSIENT_THEN_PERMANENT and is_spent
    ):
        return not (step.calls or step.transition.target.transitions)
    return not (is_spent and step.calls)


def _attests_honestly(step: Step, _ctx: ValidatorContext, _memory: None) -> bool:
    verdict = step.payload
    return step.target != ValidatorOutcome.ATTEST or (
        type(verdict) is Attest
        and all(each.status is FindingStatus.PASS for each in verdict.findings)
    )
