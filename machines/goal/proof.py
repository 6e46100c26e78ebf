"""What the prover is told about the goal loop.

Its rules multiply: each iteration has a state for every mix of waits, unchanged workspaces and
warnings, and each outcome can also use up any budget. So in a long goal the iteration number is
treated as the other numbers are, with every mix tried at its boundaries.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from attrs import evolve

from loopchart.engine import SLEEP, Call, Cancel, Extend, Resume, Spend, Step, TimedOut, Usage
from loopchart.engine.prover import Bound, Declaration, Invariant, Slow
from loopchart.engine.prover.declaration import nothing
from loopchart.machines.goal.config import GoalConfig
from loopchart.machines.goal.context import GoalContext
from loopchart.machines.goal.tasks import TaskResult, TaskStatus
from loopchart.machines.goal.values import GoalStatus, GoalVerdict

_SHORT = 10
"""Up to this many iterations, every mix is tried in all of them."""
_PAUSES = (GoalStatus.SUSPENDED, GoalStatus.NEEDS_REVIEW)
_CANCEL, _RESUME = Cancel(), Resume()
_DONE: dict[str, Any] = {"declared_done": True, "output": "done"}
_ACTOR = attrgetter("actor")


def bound(loop: GoalConfig) -> Bound:
    """A rate-limited task is no iteration, so each iteration can have several."""
    iterations, total_ms = loop.max_iterations, loop.total_timeout_ms
    backoff_ms = iterations * loop.max_limit_waits * loop.max_limit_wait_ms
    return Bound(
        {"runner": iterations * (loop.max_limit_waits + 1), "done_check": iterations},
        backoff_ms if total_ms is None else min(backoff_ms, total_ms),
        total_ms,
    )


def declaration(loop: GoalConfig) -> Declaration:
    world = _World(loop)
    assumptions = [
        "a call or wait uses none of a budget, or all that is left (not amid a row of waits)",
        "a limit is raised by one, and only in the last two iterations",
    ]
    if loop.max_iterations > _SHORT:
        assumptions.append(
            "every kind of outcome is tried in every iteration, but every mix of it with waits, "
            "stalls, warnings and spent budgets only in the first and the last two"
        )
    return Declaration(
        outcomes={"runner": world.tasks, "done_check": world.verdicts, SLEEP: world.waits},
        reads={
            GoalContext: [
                *("iterations", "limit_waits", "unchanged", "told_to_restore", "check_owed"),
                *("call_time_budget_ms", "elapsed_ms", "spent"),
            ],
            TaskResult: [
                *("status", "declared_done", "output", "retry_after_ms"),
                *("fingerprint", "fingerprint_before", "tokens", "nested_tokens", "cost_usd"),
            ],
            GoalVerdict: ["done", "changed_protected_files", "usage"],
        },
        # It is only ever compared with the next, and the outcomes are made relative to it.
        views={GoalContext: {"fingerprint": nothing}},
        invariants=[
            Invariant(
                "only a declaration and a clean, passing check in one iteration achieve the goal",
                _both_gates,
                _declared,
                False,
            ),
            Invariant("no task starts on a spent budget", _budget_left, _spent, Spend()),
            Invariant("no iteration starts past max_iterations", _within_cap, _iterations, 0),
        ],
        promises={"the loop never accepts its own work": lambda result: result.accepted is False},
        commands=world.commands,
        max_commands=1,
        labels=("objective", "task_signature"),
        time_budget_ms=loop.total_timeout_ms,
        assumptions=assumptions,
    )


class _Left(NamedTuple):
    """What remains of each budget that a call could use up."""

    tokens: int | None = None
    cost_usd: float | None = None
    time_ms: int | None = None

    def usages(self) -> Iterator[Usage]:
        if self.tokens:
            yield Usage(self.tokens, 0.0)
        if self.cost_usd:
            yield from (Usage(0, self.cost_usd), Usage(1, None))


_NO_BUDGETS = _Left()


class _World:
    """What the actors and the operator of one goal can do."""

    def __init__(self, loop: GoalConfig) -> None:
        self._loop = loop

    def _at_boundary(self, ctx: GoalContext) -> bool:
        loop, config, last = self._loop, ctx.config, self._loop.max_iterations
        if last > _SHORT and 1 < ctx.iterations < last - 1:
            return False
        # A graph gives its loop lower limits, and an operator higher ones.
        return config is loop or not any(
            getattr(config, name) > limit
            for name in loop.limits
            if (limit := getattr(loop, name)) is not None
        )

    def _left(self, ctx: GoalContext) -> _Left:
        if not self._at_boundary(ctx) or 0 < ctx.limit_waits < self._loop.max_limit_waits:
            return _NO_BUDGETS
        tokens, cost_usd = ctx.config.budget_tokens, ctx.config.budget_cost_usd
        if ctx.spent_budget() is not None:
            return _Left(time_ms=ctx.time_left_ms())
        return _Left(tokens, cost_usd, ctx.time_left_ms())

    def tasks(self, ctx: GoalContext, _call: Call) -> Sequence[object]:
        longest_ms, left_ms = self._loop.max_limit_wait_ms, ctx.time_left_ms()
        fitting_ms = longest_ms if left_ms is None else max(0, min(longest_ms, left_ms - 1))
        before = ctx.fingerprint or "a"
        if self._at_boundary(ctx):
            return _tasks(before, (fitting_ms, fitting_ms + 1, None), self._left(ctx))
        if ctx.unchanged or ctx.told_to_restore:
            return _completed(before)
        if ctx.limit_waits:
            return [_completed(before)[0], _limited(fitting_ms)]
        return _tasks(before, (fitting_ms, fitting_ms + 1), _NO_BUDGETS)

    def verdicts(self, ctx: GoalContext, _call: Call) -> Sequence[object]:
        return _verdicts(self._left(ctx))

    def waits(self, ctx: GoalContext, _call: Call) -> Sequence[object]:
        left_ms = self._left(ctx).time_ms
        return [None, Slow(left_ms)] if left_ms else [None]

    def commands(self, ctx: GoalContext, state: str) -> list[object]:
        commands: list[object] = [_RESUME] if state in _PAUSES else []
        loop = self._loop
        if self._at_boundary(ctx) or not (ctx.unchanged or ctx.told_to_restore or ctx.limit_waits):
            commands.append(_CANCEL)
        if ctx.iterations >= loop.max_iterations - 1 and state != "idle" and not ctx.limit_waits:
            at_rest = state in tuple(GoalStatus)
            # While a call runs, only its own deadline is touched by a raised limit.
            for name in loop.limits if at_rest else ("total_timeout_ms",):
                if (limit := getattr(loop, name)) is not None:
                    commands.append(Extend({name: limit + 1}))
        return commands


@lru_cache
def _completed(before: str) -> list[TaskResult]:
    changed = "b" if before == "a" else "a"
    return [
        TaskResult(fingerprint=after, fingerprint_before=before, **claim)
        for claim in (_DONE, {})
        for after in (changed, before)
    ]


@lru_cache
def _limited(retry_after_ms: int | None) -> TaskResult:
    return TaskResult(status=TaskStatus.RATE_LIMITED, retry_after_ms=retry_after_ms)


@lru_cache
def _tasks(before: str, waits: tuple[int | None, ...], left: _Left) -> list[object]:
    going_on = [
        *_completed(before),
        *map(_limited, waits),
        TaskResult(status=TaskStatus.SUSPENDED),
        TaskResult(status=TaskStatus.NEEDS_REVIEW),
    ]
    ending = (TaskStatus.BLOCKED, TaskStatus.FAILED, TaskStatus.ABORTED)
    return [
        *going_on,
        *(TaskResult(status=status, **_DONE) for status in ending),
        *(
            evolve(task, tokens=usage.tokens, cost_usd=usage.cost_usd)
            for usage in left.usages()
            for task in going_on
        ),
        *(Slow(left.time_ms, task) for task in going_on if left.time_ms),
    ]


@lru_cache
def _verdicts(left: _Left) -> list[object]:
    verdicts = [
        GoalVerdict(done, changed_protected_files=files)
        for files in ((), ("a test",))
        for done in (True, False)
    ]
    return [
        *verdicts,
        *(evolve(verdict, usage=usage) for usage in left.usages() for verdict in verdicts),
        *(Slow(left.time_ms, verdict) for verdict in verdicts if left.time_ms),
    ]


# The invariants keep their own counts, from the events alone.


def _starts_task(step: Step) -> bool:
    return "runner" in map(_ACTOR, step.calls)


def _declared(step: Step, _ctx: GoalContext, declared: bool) -> bool:
    task = step.payload
    if type(task) is TaskResult:
        declared = task.status is TaskStatus.COMPLETED and task.declared_done
    return declared and not _starts_task(step)


def _both_gates(step: Step, _ctx: GoalContext, declared: bool) -> bool:
    if step.transition.target.name != GoalStatus.ACHIEVED:
        return True
    verdict = step.payload
    passed = type(verdict) is GoalVerdict and verdict.done and not verdict.changed_protected_files
    return declared and passed


def _spent(step: Step, _ctx: GoalContext, spent: Spend) -> Spend:
    usage = getattr(step.payload, "usage", None)
    return spent if usage is None else spent.plus(usage)


def _budget_left(step: Step, ctx: GoalContext, before: Spend) -> bool:
    if not _starts_task(step):
        return True
    loop, spent = ctx.config, _spent(step, ctx, before)
    cost_usd = float("inf") if spent.unpriced_tokens else spent.cost_usd
    return (
        (loop.budget_tokens is None or spent.tokens < loop.budget_tokens)
        and (loop.budget_cost_usd is None or cost_usd < loop.budget_cost_usd)
        and (loop.total_timeout_ms is None or step.calls[0].elapsed_ms < loop.total_timeout_ms)
    )


def _iterations(step: Step, _ctx: GoalContext, count: int) -> int:
    """A task is no iteration if it was rate-limited, or goes on under a raised time budget."""
    event = step.payload
    if type(event) is TimedOut:
        return count
    is_limited = type(event) is TaskResult and event.status is TaskStatus.RATE_LIMITED
    return count + _starts_task(step) - is_limited


def _within_cap(step: Step, ctx: GoalContext, count: int) -> bool:
    cap = ctx.config.max_iterations
    return count < cap or _iterations(step, ctx, count) <= cap
