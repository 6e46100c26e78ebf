"""What a goal run remembers, and the sums that follow from it."""

from math import ceil
from typing import Any

from attrs import define

from loopchart.engine import Call
from loopchart.machines.goal.config import GoalConfig
from loopchart.machines.goal.tasks import TaskLimits, TaskResult, TaskStatus
from loopchart.machines.goal.values import GoalVerdict
from loopchart.machines.judge.chart import JudgedContext
from loopchart.machines.judge.values import Checked, Trial
from loopchart.machines.turns.context import TurnContext
from loopchart.machines.turns.values import LASTING, TurnFailed, TurnFault

_RATE_LIMIT_WAITS, _OUTAGE_WAITS = (60_000, 3), (2_000, 6)
"""The first, and their factor. Six add up to five or six hours, as long as a usage limit lasts."""


@define
class GoalContext(JudgedContext[GoalConfig], TurnContext[GoalConfig]):
    """Guards read only the first group of fields.

    Attributes:
        unchanged: Iterations in a row that left a fingerprint which had been seen before.
        same_failures: Declarations in a row whose checks failed with this `signature`.
        told_it_passes: The agent has heard, in this stall, that the check passes.
        check_owed: This iteration's declaration has no verdict that settles it yet.
        fingerprint_returned: The last task did change files, if only back to what they had been.
        follow_up: What the next task is told after the objective.
    """

    iterations: int = 0
    unchanged: int = 0
    fingerprint: str | None = None
    earlier_fingerprints: tuple[str | None, ...] = ()
    same_failures: int = 0
    signature: str = ""
    told_it_passes: bool = False
    told_to_restore: bool = False
    check_owed: bool = False

    fingerprint_returned: bool = False
    session_id: str = ""
    session_state: Any = None
    messages: tuple[Any, ...] = ()
    checkpoint_token: str | None = None
    follow_up: str | None = None
    result: TaskResult | None = None
    verdict: GoalVerdict | None = None
    error_code: str | None = None

    def ask(self, trial: Trial) -> Call:
        return self.timed_call(trial, self.evidence)

    def failure_in(self, event: object) -> TurnFailed | None:
        if isinstance(event, TaskResult) and event.status is TaskStatus.RATE_LIMITED:
            return TurnFailed(TurnFault.RATE_LIMIT, event.reason or "", event.retry_after_ms)
        return event if isinstance(event, TurnFailed) else None

    def retry_wait_ms(self, failed: TurnFailed) -> int | None:
        """With no turn policy, the goal's own settings give a few waits that grow fast."""
        config = self.config
        if config.turn_policy is not None:
            return TurnContext.retry_wait_ms(self, failed)
        if self.retries >= config.max_limit_waits:
            return None
        if failed.fault not in LASTING:
            return self.quick_retry_ms(failed, 0)
        if failed.retry_after_ms is not None:
            asked_ms = ceil(failed.retry_after_ms)
            return asked_ms if asked_ms <= config.max_limit_wait_ms else None
        first_ms, factor = (
            _RATE_LIMIT_WAITS if failed.fault is TurnFault.RATE_LIMIT else _OUTAGE_WAITS
        )
        return min(int(first_ms * factor**self.waits), config.max_limit_wait_ms)

    @property
    def longest_wait_ms(self) -> int:
        policy = self.config.turn_policy
        return self.config.max_limit_wait_ms if policy is None else policy.limit_wait_ms

    def task_limits(self) -> TaskLimits:
        """The template's limits, narrowed to what remains of the budgets."""
        own, left = self.config.task_spec.limits, self.turn_share()
        return TaskLimits(
            left.cap("tokens", own.max_tokens),
            left.cap("cost_usd", own.max_cost_usd),
            own.max_turns,
            left.cap("time_ms", own.timeout_ms),
        )

    def unchanged_after(self, task: TaskResult) -> int:
        if task.fingerprint is None:
            return 0
        before = task.fingerprint_before if self.fingerprint is None else self.fingerprint
        is_old = task.fingerprint == before or task.fingerprint in self.earlier_fingerprints
        return self.unchanged + 1 if is_old else 0

    def same_failures_after(self, checked: Checked) -> int:
        if not checked.signature:
            return 0
        return self.same_failures + 1 if checked.signature == self.signature else 1

    def replace_conversation(self) -> None:
        TurnContext.replace_conversation(self)
        self.messages, self.session_state = (), None

    def keep_session(self, task: TaskResult) -> None:
        if task.session_state is not None:
            self.session_state = task.session_state
        if task.new_messages:
            self.messages += task.new_messages
