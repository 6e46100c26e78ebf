"""The guards and actions of the validator's chart."""

from loopchart.engine import SLEEP, Call, calls
from loopchart.machines.turns.values import Question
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
    Respawned,
    RetryDecision,
    SpawnRequest,
    WorkerRespawnContext,
)


def _row(ctx: ValidatorContext, fault: Fault) -> FaultRow:
    return ctx.config.fault_table[ctx.config.row_name(fault.kind)]


def _times_seen(ctx: ValidatorContext, fault: Fault) -> int:
    return dict(ctx.faults).get(ctx.config.row_name(fault.kind), 0)


def _backoff_ms(ctx: ValidatorContext, fault: Fault) -> int:
    return resolve_backoff_ms(_row(ctx, fault).backoff, _times_seen(ctx, fault))


# Guards. Those of `fault` run before the fault is counted.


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


def row_has_backoff(ctx: ValidatorContext, payload: object) -> bool:
    """Asked once the fault is counted. A raised cap brings no fault, and so no wait."""
    return isinstance(payload, Fault) and _backoff_ms(ctx, payload) > 0


def row_downgrades(ctx: ValidatorContext, payload: Fault) -> bool:
    return _row(ctx, payload).backoff.kind is BackoffKind.IMMEDIATE_DOWNGRADE


def was_rejected(ctx: ValidatorContext, payload: object) -> bool:
    return ctx.worker_is_next


def first_turn_owed(ctx: ValidatorContext, payload: object) -> bool:
    return ctx.first_turn_owed


def met_time_budget(ctx: ValidatorContext, payload: object) -> bool:
    """A call that the time budget stops reports a timeout too."""
    return ctx.call_time_budget_ms is not None and ctx.elapsed_ms >= ctx.call_time_budget_ms


def cap_was_lifted(ctx: ValidatorContext, payload: object) -> bool:
    """Whether the shared cap was all that stopped the run, and no longer does."""
    return (ctx.worker_is_next or ctx.validator_is_next) and not shared_cap_reached(ctx, payload)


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
    ctx.before_spawn = ctx.verdict, ctx.downgrade
    ctx.verdict = ctx.fault = None
    ctx.downgrade, ctx.is_validating = False, True
    return ctx.timed_call(request, timeout_ms=config.subagent_timeout_ms)


def end_spawn(ctx: ValidatorContext, payload: object) -> None:
    ctx.is_validating, ctx.has_worked = False, True
    ctx.validator_conversation += 1
    ctx.forget_retries()


def take_back_turn(ctx: ValidatorContext, payload: object) -> None:
    """It will be given again as it was. A spawn that gave no outcome is no attempt."""
    if not ctx.is_validating:
        return
    ctx.attempt -= 1
    ctx.spawns_since_respawn -= 1
    ctx.is_validating = False
    ctx.verdict, ctx.downgrade = ctx.before_spawn
    ctx.first_turn_owed = ctx.config.first_turn is None and not ctx.has_worked


def plan_first_turn(ctx: ValidatorContext, payload: object) -> None:
    ctx.first_turn_owed = ctx.config.first_turn is True


@calls("respawn_worker")
def respawn_worker(ctx: ValidatorContext, payload: object) -> Call:
    config = ctx.config
    ctx.begin_turn()
    return ctx.timed_call(
        config.worker_task_id, ctx.verdict, ctx.attempt, timeout_ms=config.worker_timeout_ms
    )


def retry_worker(ctx: ValidatorContext, payload: object) -> None:
    ctx.audit(RetryDecision.RETRY_WORKER, 0)
    ctx.spawns_since_respawn = 0


def end_worker_turn(ctx: ValidatorContext, payload: Respawned) -> None:
    ctx.end_turn(payload.answer)
    ctx.worker_is_next, ctx.first_turn_owed, ctx.has_worked = False, False, True


def keep_question(ctx: ValidatorContext, payload: Question) -> None:
    ctx.forget_retries()
    ctx.question = payload.text


@calls(SLEEP)
def back_off(ctx: ValidatorContext, payload: Fault) -> Call:
    backoff_ms = _backoff_ms(ctx, payload)
    ctx.audit(RetryDecision.RETRY_VALIDATOR, backoff_ms)
    left_ms = ctx.time_left_ms()
    return Call(backoff_ms if left_ms is None else max(0, min(backoff_ms, left_ms)))


def retry_at_once(ctx: ValidatorContext, payload: object) -> None:
    ctx.audit(RetryDecision.RETRY_VALIDATOR, 0)


def downgrade_model(ctx: ValidatorContext, payload: Fault) -> None:
    ctx.downgrade = True


def keep_attestation(ctx: ValidatorContext, payload: Attest) -> None:
    ctx.verdict = payload
    ctx.audit(RetryDecision.ATTEST)


def keep_rejection(ctx: ValidatorContext, payload: Reject) -> None:
    ctx.verdict, ctx.worker_is_next = payload, True


def treat_as_rejection(ctx: ValidatorContext, payload: Attest) -> None:
    unmet = [each.criterion_id for each in payload.findings if each.status != FindingStatus.PASS]
    summary = f"attested, but {', '.join(unmet)} did not pass. {payload.summary}".rstrip()
    keep_rejection(ctx, Reject(summary, payload.findings, usage=payload.usage))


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


def report_shared_cap(ctx: ValidatorContext, payload: object) -> None:
    why = "the shared retry cap is exhausted, and the work is still rejected"
    if isinstance(payload, Fault):
        ctx.validator_is_next = True
        why = f"the shared retry cap is exhausted after {payload.kind}"
    _escalate(ctx, RetryDecision.ESCALATE_HITL, why)


def report_failed_respawn(ctx: ValidatorContext, payload: Fault) -> None:
    ctx.fault, ctx.worker_is_next = payload, False
    _escalate(ctx, RetryDecision.ESCALATE_HITL, f"the worker's respawn failed with {payload.kind}")


def reopen(ctx: ValidatorContext, payload: object) -> None:
    ctx.validator_is_next = False
    ctx.reason = None
