"""What the prover is told about the validator loop."""

from loopchart.engine import Extend, Step
from loopchart.engine.prover import Bound, Declaration, Invariant, at_most
from loopchart.machines.validator.config import ValidatorConfig
from loopchart.machines.validator.context import ValidatorContext
from loopchart.machines.validator.faults import Classification, resolve_backoff_ms
from loopchart.machines.validator.values import (
    Attest,
    Fault,
    FindingStatus,
    ValidatorOutcome,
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
    return Bound(
        {"spawn_validator": spawns, "respawn_worker": gaps},
        sum(longest),
        spawns * loop.subagent_timeout_ms + gaps * loop.worker_timeout_ms + beyond_respawn,
    )


def declaration(loop: ValidatorConfig) -> Declaration:
    return Declaration(
        invariants=[
            at_most("validator_retry_max", calls_to="spawn_validator"),
            Invariant(
                "nothing follows a permanent fault, and no fault is retried past its row's count",
                _row_is_obeyed,
                _tally,
                (),
            ),
            Invariant("only an attestation whose findings all pass attests", _attests_honestly),
        ],
        commands=_commands,
        max_commands=1,
        labels=("worker_task_id", "briefing", "project_root", "started_in"),
    )


def _commands(ctx: ValidatorContext, state: str) -> list[object]:
    cap = ctx.config.validator_retry_max
    at_cap = state == ValidatorOutcome.ESCALATE_HITL and ctx.attempt >= cap
    return [Extend({"validator_retry_max": cap + 1})] if at_cap else []


def _row_name(step: Step, ctx: ValidatorContext) -> str | None:
    """If the step took a fault of the validator."""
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
