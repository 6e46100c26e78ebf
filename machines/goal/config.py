"""The goal loop's configuration."""

from typing import ClassVar

from attrs import Attribute, field, frozen

from loopchart.engine import checks
from loopchart.engine.errors import ConfigError
from loopchart.machines.fields import count_or_none, positive_or_none, text_or_none
from loopchart.machines.goal.tasks import (
    DECLARE_DONE_TOOL_NAME,
    TaskSpec,
)
from loopchart.machines.goal.values import (
    VerificationKind,
)
from loopchart.machines.judge.values import JudgeConfig
from loopchart.machines.turns.budget import BUDGETS, DEFAULT_TIME_MS
from loopchart.machines.turns.config import TurnConfig

_HOUR_MS = 3_600_000


def _check_template(_loop: object, _attribute: "Attribute[TaskSpec]", spec: TaskSpec) -> None:
    if not isinstance(spec, TaskSpec):
        raise ConfigError(f"task_spec must be a TaskSpec, not {spec!r:.80}")
    if spec.objective or spec.guidance or spec.iteration:
        raise ConfigError("the loop sets each task's objective, guidance and iteration itself")
    if any(tool.name == DECLARE_DONE_TOOL_NAME for tool in spec.tools):
        raise ConfigError(f"the tool name {DECLARE_DONE_TOOL_NAME} is reserved for the loop's own")


@frozen
class GoalConfig(TurnConfig):
    """The fields of `GoalLoop`. None turns a budget or the stall limit off.

    Args:
        verification_kind: What the check really does. Say `mechanical` only if no model decides.
        task_spec: The template for every task.
        task_signature: Groups task outcomes. By default it is a hash of the objective.
        stall_limit: How many iterations in a row may leave the workspace as it has been before.
        max_limit_waits: With no `turn_policy`, how often in a row a task is tried again.
        max_limit_wait_ms: The longest such wait.
        judge: Set by the command line, whose `judge` actor takes the place of `done_check`.
    """

    objective: str = field(validator=checks.text)
    max_iterations: int = field(default=10, validator=checks.positive_int)
    verification_kind: VerificationKind = field(
        default=VerificationKind.SELF_REPORT_ONLY, kw_only=True, converter=VerificationKind
    )
    task_spec: TaskSpec = field(default=TaskSpec(), kw_only=True, validator=_check_template)
    total_timeout_ms: int | None = field(
        default=DEFAULT_TIME_MS, kw_only=True, validator=count_or_none
    )
    task_signature: str | None = field(default=None, kw_only=True, validator=text_or_none)
    stall_limit: int | None = field(default=3, kw_only=True, validator=positive_or_none)
    max_limit_waits: int = field(default=6, kw_only=True, validator=checks.count)
    max_limit_wait_ms: int = field(default=6 * _HOUR_MS, kw_only=True, validator=checks.count)
    judge: JudgeConfig | None = field(default=None, kw_only=True)

    limits: ClassVar[tuple[str, ...]] = ("max_iterations", *BUDGETS)
