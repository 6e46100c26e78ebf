"""What a goal run remembers, and the sums that follow from it."""

from math import ceil
from typing import Any, TypeVar

from attrs import define

from loopchart.engine import Call
from loopchart.machines.goal.config import GoalConfig
from loopchart.machines.goal.tasks import TaskLimits, TaskResult
from loopchart.machines.goal.values import GoalVerdict
from loopchart.machines.judge.chart import JudgedContext
from loopchart.machines.judge.values import Trial

N = TypeVar("N", int, float)

FIRST_LIMIT_WAIT_MS = 60_000
LIMIT_WAIT_FACTOR = 3
"""Six waits then add up to six hours, which outlasts the usual window of a usage limit."""


@define
class GoalContext(JudgedContext[GoalConfig]):
    """Guards read only the first group of fields.

    Attributes:
        limit_waits: Waits since a task last got past the rate limit.
        unchanged: Iterations in a row that left `fingerprint` as it was.
        check_owed: This iteration's declaration has no verdict that settles it yet.
        call_time_budget_ms: The time budget in force when the latest call was made.
        follow_up: What the next task is told after the objective.
    """

    iterations: int = 0
    limit_waits: int = 0
    unchanged: int = 0
    fingerprint: str | None = None
    told_to_restore: bool = False
    check_owed: bool = False
    call_time_budget_ms: int | None = None

    session_id: str = ""
    session_state: Any = None
    messages: tuple[Any, ...] = ()
    checkpoint_token: str | None = None
    follow_up: str | None = None
    result: TaskResult | None = None
    verdict: GoalVerdict | None = None
    error_code: str | None = None
    reason: str | None = None

    def ask(self, trial: Trial) -> Call:
        self.call_time_budget_ms = self.config.total_timeout_ms
        return Call(trial, self.evidence, budget_ms=self.time_left_ms())

    def time_left_ms(self) -> int | None:
        total_ms = self.config.total_timeout_ms
        return None if total_ms is None else total_ms - self.elapsed_ms

    def spent_budget(self) -> str | None:
        """The name of a budget that allows no further task."""
        config, spent = self.config, self.spent
        if config.budget_tokens is not None and spent.tokens >= config.budget_tokens:
            return "budget_tokens"
        cost_usd = config.budget_cost_usd
        if cost_usd is not None and (spent.cost_usd >= cost_usd or spent.unpriced_tokens):
            return "budget_cost_usd"
        if config.total_timeout_ms is not None and self.elapsed_ms >= config.total_timeout_ms:
            return "total_timeout_ms"
        return None

    def task_limits(self) -> TaskLimits:
        """The template's limits, narrowed to what remains of the budgets."""
        config, own = self.config, self.config.task_spec.limits
        tokens, cost_usd, time_ms = own.max_tokens, own.max_cost_usd, own.timeout_ms
        if config.budget_tokens is not None:
            tokens = _lower(tokens, max(1, config.budget_tokens - self.spent.tokens))
        if config.budget_cost_usd is not None:
            cost_usd = _lower(
                cost_usd, max(0.0, round(config.budget_cost_usd - self.spent.cost_usd, 12))
            )
        if config.total_timeout_ms is not None:
            time_ms = _lower(time_ms, max(1, config.total_timeout_ms - self.elapsed_ms))
        return TaskLimits(tokens, cost_usd, own.max_turns, time_ms)

    def limit_wait_ms(self, limited: TaskResult) -> int:
        if limited.retry_after_ms is not None:
            return ceil(limited.retry_after_ms)
        backoff_ms: int = FIRST_LIMIT_WAIT_MS * LIMIT_WAIT_FACTOR**self.limit_waits
        return min(backoff_ms, self.config.max_limit_wait_ms)

    def unchanged_after(self, task: TaskResult) -> int:
        if task.fingerprint is None:
            return 0
        before = task.fingerprint_before if self.fingerprint is None else self.fingerprint
        return self.unchanged + 1 if task.fingerprint == before else 0

    def keep_session(self, task: TaskResult) -> None:
        if task.session_state is not None:
            self.session_state = task.session_state
        if task.new_messages:
            self.messages += task.new_messages


def _lower(own: N | None, left: N) -> N:
    return left if own is None else min(own, left)
