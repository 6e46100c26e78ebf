"""What every loop remembers about its agent's turns."""

from math import ceil
from typing import Any, TypeVar

from attrs import define

from loopchart.engine import Call, Context
from loopchart.engine.machine import Share
from loopchart.machines.fence import fenced
from loopchart.machines.turns import budget
from loopchart.machines.turns.policy import QUICK_RETRIES, TurnPolicy
from loopchart.machines.turns.values import LASTING, TurnFailed, TurnFault

Config = TypeVar("Config")

_ANSWERS_KEPT, _ANSWER_CHARS = 5, 600


@define(slots=False, kw_only=True)
class TurnContext(Context[Config]):
    """Its configuration is a `TurnConfig`, or has a `turn_policy` and budgets of its own.

    Attributes:
        retries, crashes, waits, waited_ms: Of the turn under way. The last two are for outages
            and limits.
        failure: Why that turn last failed.
        on_fallback: The fallback agent takes the turns, and not the first one.
        conversation: Numbers the agent's conversations. An actor starts a new one when it changes.
        needs_account: The conversation has not seen the earlier turns.
        answers: The start of what the agent said in its last few turns.
        undelivered: Instructions from a person, which wait for the next turn.
        instructions: Those that go with the turn under way, and with every retry of it.
        written_off: The turns of unknown spend that a person has accepted, by raising a limit.
        question: The agent's latest.
        reason: Why the loop has ended, if a rule has said.
        call_time_budget_ms: The time budget in force when the latest call was made.
    """

    retries: int = 0
    crashes: int = 0
    waits: int = 0
    waited_ms: int = 0
    failure: TurnFailed | None = None
    on_fallback: bool = False
    conversation: int = 0
    needs_account: bool = False
    answers: tuple[str, ...] = ()
    undelivered: tuple[str, ...] = ()
    instructions: tuple[str, ...] = ()
    written_off: int = 0
    question: str | None = None
    reason: str | None = None
    call_time_budget_ms: int | None = None

    @property
    def policy(self) -> TurnPolicy | None:
        config: Any = self.config
        policy: TurnPolicy | None = config.turn_policy
        return policy

    # Retries

    def failure_in(self, event: object) -> TurnFailed | None:
        return event if isinstance(event, TurnFailed) else None

    def retry_wait_ms(self, failed: TurnFailed) -> int | None:
        """The wait before the turn is tried again, or None if it is not."""
        policy = self.policy
        if policy is None or self.retries >= policy.max_retries:
            return None
        if failed.fault not in LASTING:
            return self.quick_retry_ms(failed, policy.first_wait_ms)
        asked_ms = 0 if failed.retry_after_ms is None else ceil(failed.retry_after_ms)
        if failed.hands_over:
            if self.retries == 0:
                return 0
            asked_ms = 0  # that wait is for the agent which is handing over
        left_ms = policy.limit_wait_ms - self.waited_ms
        if left_ms <= 0 or asked_ms > left_ms:
            return None
        return min(max(asked_ms, policy.backoff_ms(self.waits)), left_ms)

    @property
    def longest_wait_ms(self) -> int:
        return 0 if self.policy is None else self.policy.limit_wait_ms

    def quick_retry_ms(self, failed: TurnFailed, after_crash_ms: int) -> int | None:
        if failed.fault is TurnFault.INTERRUPTED:
            return 0
        if failed.fault is TurnFault.REFUSED or self.crashes >= QUICK_RETRIES:
            return None
        return after_crash_ms if failed.fault is TurnFault.CRASH else 0

    def forget_retries(self) -> None:
        self.retries = self.crashes = self.waits = self.waited_ms = 0

    # Conversations

    def begin_turn(self) -> None:
        self.instructions, self.undelivered = self.instructions + self.undelivered, ()

    def turn_prompt(self, prompt: str) -> str:
        """All that the next turn is told. Every loop's prompt for its agent goes through here."""
        blocks = [prompt]
        if self.needs_account:
            blocks.append("This is a new conversation. The files hold the work so far.")
            if self.answers:
                said = "\n\n".join(self.answers)
                blocks.append(fenced(said, "What was said at the end of the last turns"))
        return "\n\n".join([*blocks, *self.instructions])

    def replace_conversation(self) -> None:
        self.conversation += 1
        self.needs_account = True

    def end_turn(self, answer: str, is_paused: bool = False) -> None:
        """The agent has had its turn. One that has paused keeps its conversation."""
        self.forget_retries()
        self.failure, self.instructions, self.needs_account = None, (), False
        if (policy := self.policy) is None:
            return
        self.answers = (*self.answers[1 - _ANSWERS_KEPT :], answer.strip()[:_ANSWER_CHARS])
        if policy.fresh_context and not is_paused:
            self.replace_conversation()

    # Budgets

    @property
    def limits(self) -> Share:
        config: Any = self.config
        return Share(config.budget_tokens, config.budget_cost_usd, config.total_timeout_ms)

    def spent_budget(self) -> str | None:
        """The name of a budget that allows no further turn."""
        config: Any = self.config
        if (
            config.budget_tokens is None
            and config.budget_cost_usd is None
            and config.total_timeout_ms is None
        ):
            return None
        return budget.spent_budget(self.limits, self.spent, self.elapsed_ms, self.written_off)

    def why_out_of_budget(self, name: str | None = None) -> str:
        name = name or self.spent_budget() or budget.TIME
        return f"the {budget.why_spent(name, self.limits, self.spent, self.elapsed_ms)}"

    def turn_share(self) -> Share:
        """What the next turn may spend."""
        return budget.left_of(self.limits, self.spent, self.elapsed_ms)

    def time_left_ms(self) -> int | None:
        config: Any = self.config
        total_ms: int | None = config.total_timeout_ms
        return None if total_ms is None else total_ms - self.elapsed_ms

    def timed_call(self, *args: object, timeout_ms: float | None = None) -> Call:
        """A call that the time budget stops."""
        config: Any = self.config
        self.call_time_budget_ms = config.total_timeout_ms
        return Call(*args, timeout_ms=timeout_ms, budget_ms=self.time_left_ms())
