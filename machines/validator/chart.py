"""The validator loop's rules.

Every spawn of the validator takes one from a single shared counter, whatever comes of it, so no
alternation of rejections and faults can outlast the cap. A rejection sends the worker back to
work. A fault is looked up in the table, whose rows have caps and waits of their own.
"""

from statemachine import State, StateMachine

from loopchart.engine import SLEEP, Call, Failure, Success, calls
from loopchart.machines.validator.context import ValidatorContext
from loopchart.machines.validator.faults import (
    BackoffKind,
    Classification,
    FaultRow,
    resolve_backoff_ms,
)
from loopchart.machines.validator.values import (
    Attest,
    Fault,
    FindingStatus,
    Reject,
    RetryDecision,
    SpawnRequest,
    WorkerRespawnContext,
)


def _row(ctx: ValidatorContext, fault: Fault) -> FaultRow:
    return ctx.config.fault_table[ctx.config.row_name(fault.kind)]


def _times_seen(ctx: ValidatorContext, fault: Fault) -> int:
    return dict(ctx.faults).get(ctx.config.row_name(fault.kind), 0)


# Guards. They run before the fault is counted.


def every_finding_passed(ctx: ValidatorContext, payload: Attest) -> bool:
    return all(finding.status is FindingStatus.PASS for finding in payload.findings)


def shared_cap_reached(ctx: ValidatorContext, payload: object) -> bool:
    return ctx.attempt >= ctx.config.validator_retry_max


def row_is_permanent(ctx: ValidatorContext, payload: Fault) -> bool:
    return _row(ctx, payload).classification is Classification.PERMANENT


def row_retries_spent(ctx: ValidatorContext, payload: Fault) -> bool:
    return _times_seen(ctx, payload) >= _row(ctx, payload).retry_count


def row_turns_permanent(ctx: ValidatorContext, payload: Fault) -> bool:
    return _row(ctx, payload).classification is Classification.TRANSIENT_THEN_PERMANENT


def row_has_backoff(ctx: ValidatorContext, payload: Fault) -> bool:
    return resolve_backoff_ms(_row(ctx, payload).backoff, _times_seen(ctx, payload) + 1) > 0


def row_downgrades(ctx: ValidatorContext, payload: Fault) -> bool:
    return _row(ctx, payload).backoff.kind is BackoffKind.IMMEDIATE_DOWNGRADE


def capped_on_rejection(ctx: ValidatorContext, payload: object) -> bool:
    return ctx.worker_is_next


def capped_on_fault(ctx: ValidatorContext, payload: object) -> bool:
    return ctx.validator_is_next


# Actions


@calls("spawn_validator")
def spawn_validator(ctx: ValidatorContext, payload: object) -> Call:
    config = ctx.config
    ctx.attempt += 1
    ctx.spawns_since_respawn += 1
    rejected = WorkerRespawnContext(ctx.verdict) if type(ctx.verdict) is Reject else None
    request = SpawnRequest(
        config.worker_task_id, ctx.spawns_since_respawn, ctx.downgrade, rejected, config.briefing
    )
    ctx.verdict = ctx.fault = None
    ctx.downgrade = False
    return Call(request, timeout_ms=config.subagent_timeout_ms)


@calls("respawn_worker")
def respawn_worker(ctx: ValidatorContext, payload: object) -> Call:
    ctx.audit(RetryDecision.RETRY_WORKER, 0)
    ctx.spawns_since_respawn = 0
    config = ctx.config
    return Call(
        config.worker_task_id, ctx.verdict, ctx.attempt, timeout_ms=config.worker_timeout_ms
    )


@calls(SLEEP)
def back_off(ctx: ValidatorContext, payload: Fault) -> Call:
    backoff_ms = resolve_backoff_ms(_row(ctx, payload).backoff, _times_seen(ctx, payload))
    ctx.audit(RetryDecision.RETRY_VALIDATOR, backoff_ms)
    return Call(backoff_ms)


def retry_at_once(ctx: ValidatorContext, payload: object) -> None:
    ctx.audit(RetryDecision.RETRY_VALIDATOR, 0)


def downgrade_model(ctx: ValidatorContext, payload: Fault) -> None:
    ctx.downgrade = True


def keep_attestation(ctx: ValidatorContext, payload: Attest) -> None:
    ctx.verdict = payload
    ctx.audit(RetryDecision.ATTEST)


def keep_rejection(ctx: ValidatorContext, payload: Reject) -> None:
    ctx.verdict = payload


def treat_as_rejection(ctx: ValidatorContext, payload: Attest) -> None:
    unmet = [each.criterion_id for each in payload.findings if each.status != FindingStatus.PASS]
    summary = f"attested, but {', '.join(unmet)} did not pass. {payload.summary}".rstrip()
    ctx.verdict = Reject(summary, payload.findings, usage=payload.usage)


def count_fault(ctx: ValidatorContext, payload: Fault) -> None:
    ctx.fault = payload
    counts = dict(ctx.faults)
    counts[ctx.config.row_name(payload.kind)] = _times_seen(ctx, payload) + 1
    ctx.faults = tuple(sorted(counts.items()))


def _escalate(ctx: ValidatorContext, decision: RetryDecision, why: str) -> None:
    ctx.audit(decision)
    last = ctx.attempts[-1]
    atom = ctx.config.fault_table[last.fault_kind or ""].escalation_atom
    where = f"attempt {ctx.attempt} of {ctx.config.validator_retry_max}"
    ctx.reason = f"{atom}: {why} ({where}): {last.message}".removesuffix(": ")


def report_permanent(ctx: ValidatorContext, payload: Fault) -> None:
    why = f"{payload.kind} is a permanent fault, which no retry can mend"
    _escalate(ctx, RetryDecision.ESCALATE_PERMANENT, why)


def report_row_cap(ctx: ValidatorContext, payload: Fault) -> None:
    why = f"the retries for {payload.kind} are exhausted"
    _escalate(ctx, RetryDecision.ESCALATE_HITL, why)


def report_fault_at_cap(ctx: ValidatorContext, payload: Fault) -> None:
    ctx.validator_is_next, ctx.downgrade = True, row_downgrades(ctx, payload)
    why = f"the shared retry cap is exhausted after {payload.kind}"
    _escalate(ctx, RetryDecision.ESCALATE_HITL, why)


def report_rejection_at_cap(ctx: ValidatorContext, payload: object) -> None:
    ctx.worker_is_next = True
    why = "the shared retry cap is exhausted, and the work is still rejected"
    _escalate(ctx, RetryDecision.ESCALATE_HITL, why)


def report_failed_respawn(ctx: ValidatorContext, payload: Fault) -> None:
    ctx.fault = payload
    _escalate(ctx, RetryDecision.ESCALATE_HITL, f"the worker's respawn failed with {payload.kind}")


def reopen(ctx: ValidatorContext, payload: object) -> None:
    ctx.worker_is_next = ctx.validator_is_next = False
    ctx.reason = None


class ValidatorChart(StateMachine):
    idle = State(initial=True)
    validating = State()
    backing_off = State()
    respawning = State()
    attested = Success(value="attest")
    hitl = Failure(value="escalate-hitl", final=False)
    permanent = Failure(value="escalate-permanent")

    start = idle.to(validating, on=spawn_validator)
    attest = (
        validating.to(attested, cond=every_finding_passed, on=keep_attestation)
        | validating.to(
            hitl, cond=shared_cap_reached, on=[treat_as_rejection, report_rejection_at_cap]
        )
        | validating.to(respawning, on=[treat_as_rejection, respawn_worker])
    )
    reject = validating.to(
        hitl, cond=shared_cap_reached, on=[keep_rejection, report_rejection_at_cap]
    ) | validating.to(respawning, on=[keep_rejection, respawn_worker])
    fault = (
        validating.to(permanent, cond=row_is_permanent, on=[count_fault, report_permanent])
        | validating.to(
            permanent,
            cond=[row_turns_permanent, row_retries_spent],
            on=[count_fault, report_permanent],
        )
        | validating.to(hitl, cond=row_retries_spent, on=[count_fault, report_row_cap])
        | validating.to(hitl, cond=shared_cap_reached, on=[count_fault, report_fault_at_cap])
        | validating.to(backing_off, cond=row_has_backoff, on=[count_fault, back_off])
        | validating.to(
            validating,
            cond=row_downgrades,
            on=[count_fault, downgrade_model, retry_at_once, spawn_validator],
        )
        | validating.to(validating, on=[count_fault, retry_at_once, spawn_validator])
        | respawning.to(hitl, on=report_failed_respawn)
    )
    woke = backing_off.to(validating, on=spawn_validator)
    respawned = respawning.to(validating, on=spawn_validator)
    extend = hitl.to(
        respawning, cond=capped_on_rejection, unless=shared_cap_reached, on=[reopen, respawn_worker]
    ) | hitl.to(
        validating,
        cond=capped_on_fault,
        unless=shared_cap_reached,
        on=[reopen, retry_at_once, spawn_validator],
    )
