"""What the goal's transitions do."""

from hashlib import sha256

from loopchart.engine import Call, Cancel, Start, calls
from loopchart.machines.goal import prompts
from loopchart.machines.goal.context import GoalContext
from loopchart.machines.goal.tasks import DECLARE_DONE_TOOL, TaskResult, TaskSpec, TaskStatus
from loopchart.machines.goal.values import (
    DONECHECK_ERROR,
    CheckFailed,
    GoalTurnState,
    GoalVerdict,
)
from loopchart.machines.judge.values import Checked
from loopchart.machines.turns.values import TurnFailed

_FINGERPRINTS_KEPT = 100
_PAUSES = (TaskStatus.SUSPENDED, TaskStatus.NEEDS_REVIEW)

# Calls


@calls("runner")
def run_task(ctx: GoalContext, payload: object) -> Call:
    ctx.iterations += 1
    ctx.begin_turn()
    config = ctx.config
    template, objective = config.task_spec, config.objective
    by_tool = template.output_schema is None
    limits = ctx.task_limits()
    spec = TaskSpec(
        ctx.turn_prompt(objective if ctx.follow_up is None else f"{objective}\n\n{ctx.follow_up}"),
        prompts.GOAL_COMPLETION_GUIDANCE if by_tool else prompts.SUBMIT_OUTPUT_GUIDANCE,
        ctx.session_id,
        ctx.iterations,
        template.model,
        (*template.tools, DECLARE_DONE_TOOL) if by_tool else template.tools,
        template.output_schema,
        limits,
        template.options,
        ctx.session_state,
        ctx.checkpoint_token,
        ctx.messages,
    )
    ctx.call_time_budget_ms = config.total_timeout_ms
    left_ms = limits.timeout_ms if template.limits.timeout_ms is None else ctx.time_left_ms()
    return Call(spec, budget_ms=left_ms)


@calls("done_check")
def run_check(ctx: GoalContext, payload: object) -> Call:
    assert ctx.result is not None
    ctx.check_owed = True
    state = GoalTurnState(ctx.result, ctx.iterations, ctx.session_id, ctx.spent.tokens)
    return ctx.timed_call(state)


# Keeping what happened


def open_session(ctx: GoalContext, payload: Start) -> None:
    template = ctx.config.task_spec
    ctx.session_id = template.session_id or _session_id(payload.seed)
    ctx.session_state, ctx.messages = template.session_state, tuple(template.messages)
    ctx.checkpoint_token = template.checkpoint_token


def _session_id(seed: str) -> str:
    """The run's id, unless a host could not name a file after it."""
    return seed if seed.isalnum() else sha256(seed.encode()).hexdigest()[:32]


def keep_task(ctx: GoalContext, payload: TaskResult) -> None:
    ctx.result, ctx.checkpoint_token = payload, payload.checkpoint_token
    ctx.keep_session(payload)
    ctx.end_turn(payload.text, is_paused=payload.status in _PAUSES)


def track_progress(ctx: GoalContext, payload: TaskResult) -> None:
    if ctx.config.stall_limit is None:
        return
    ctx.unchanged = ctx.unchanged_after(payload)
    ctx.told_it_passes = ctx.told_it_passes and ctx.unchanged > 0
    before = payload.fingerprint_before if ctx.fingerprint is None else ctx.fingerprint
    ctx.earlier_fingerprints = (*ctx.earlier_fingerprints[1 - _FINGERPRINTS_KEPT :], before)
    ctx.fingerprint, ctx.fingerprint_returned = payload.fingerprint, payload.fingerprint != before


def track_failures(ctx: GoalContext, payload: Checked) -> None:
    ctx.same_failures, ctx.signature = ctx.same_failures_after(payload), payload.signature


def forget_stall(ctx: GoalContext, payload: object) -> None:
    ctx.unchanged, ctx.same_failures, ctx.told_it_passes = 0, 0, False


def keep_limited_task(ctx: GoalContext, payload: TaskResult) -> None:
    """The task will be given again as it was, so its follow-up and checkpoint stand."""
    ctx.result, ctx.checkpoint_token = payload, payload.checkpoint_token or ctx.checkpoint_token
    ctx.keep_session(payload)


def keep_failed_turn(ctx: GoalContext, payload: TurnFailed) -> None:
    """The tool calls that it answered wait no longer, if it got as far as a message."""
    if payload.new_messages:
        ctx.messages, ctx.session_state = ctx.messages + payload.new_messages, None


def refund_iteration(ctx: GoalContext, payload: object) -> None:
    ctx.iterations -= 1


def keep_verdict(ctx: GoalContext, payload: GoalVerdict) -> None:
    ctx.verdict, ctx.check_owed = payload, False


def hold_for_review(ctx: GoalContext, payload: GoalVerdict) -> None:
    """The check stays owed, so going on runs it on whatever the reviewer has left."""
    ctx.verdict = payload


def owe_check(ctx: GoalContext, payload: object) -> None:
    ctx.check_owed = True


def keep_acceptance(ctx: GoalContext, payload: object) -> None:
    ctx.verdict, ctx.check_owed = GoalVerdict(True, ctx.report or ""), False


def keep_refusal(ctx: GoalContext, payload: object) -> None:
    ctx.verdict, ctx.check_owed = GoalVerdict(False, ctx.report or ""), False


def hold_for_approval(ctx: GoalContext, payload: object) -> None:
    ctx.verdict = GoalVerdict(False, ctx.report or "")


def keep_task_error(ctx: GoalContext, payload: TaskResult) -> None:
    ctx.error_code = payload.error_code


def fail_closed(ctx: GoalContext, payload: CheckFailed) -> None:
    ctx.error_code, ctx.reason = DONECHECK_ERROR, f"the check gave no verdict: {payload.error}"


def keep_cancel_reason(ctx: GoalContext, payload: Cancel) -> None:
    ctx.reason = payload.reason or "cancelled"


# What to tell the agent next


def ask_to_continue(ctx: GoalContext, payload: object) -> None:
    ctx.follow_up = prompts.CONTINUE


def say_it_passes(ctx: GoalContext, payload: object) -> None:
    ctx.follow_up, ctx.told_it_passes = prompts.CHECK_PASSES, True


def pass_on_feedback(ctx: GoalContext, payload: object) -> None:
    ctx.follow_up = ctx.feedback


def feed_back(ctx: GoalContext, payload: GoalVerdict) -> None:
    ctx.follow_up = prompts.feedback(payload.reason)


def ask_to_restore(ctx: GoalContext, payload: GoalVerdict) -> None:
    ctx.follow_up, ctx.told_to_restore = prompts.restore(payload.changed_protected_files), True
