"""The one budget: how it is stamped on every leaf, and the guard that it was the same for all."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from math import inf, isclose
from typing import Any, Self

from attrs import asdict, evolve, field, fields_dict, frozen

from loopchart.engine import checks
from loopchart.engine.errors import ConfigError, suggest
from loopchart.machines.goal import TaskLimits, TaskSpec

_AMOUNTS = ("max_tokens", "max_cost_usd", "max_turns", "max_rounds")
_TEAM_SUM = "team_worker_budget_sum_usd"


class Arm(StrEnum):
    """One way to work on a task. `Arm(name)` takes a name in any case."""

    SOLO = "solo"
    SUP = "sup"
    TEAM = "team"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.__members__.get(str(value).upper())


@frozen
class BenchBudget:
    """What one cell may use, whatever its arm.

    Attributes:
        max_turns: Runs of an agent. One that can limit its model requests gets it for those too.
        max_rounds: Rounds of work, check and fix.
        sup_auto_budget: Approvals that cost the supervisor no review time.
    """

    model_id: str = field(validator=checks.text)
    max_tokens: int = field(validator=checks.positive_int)
    max_cost_usd: float = field(validator=checks.amount)
    max_turns: int = field(validator=checks.positive_int)
    max_rounds: int = field(validator=checks.positive_int)
    sup_auto_budget: int = field(validator=checks.count)


@frozen
class RowBudget:
    """What a cell was given. It holds any values, since judging them is the guard's job."""

    model_id: str
    max_tokens: int
    max_cost_usd: float
    max_turns: int
    max_rounds: int
    sup_auto_budget: int | None = None
    team_worker_budget_sum_usd: float | None = None


def budget_descriptor(
    budget: BenchBudget, arm: str, team_worker_budget_sum_usd: float | None = None
) -> RowBudget:
    """Only SUP's has the automatic approvals, and only TEAM's has the sum."""
    return RowBudget(
        budget.model_id,
        budget.max_tokens,
        budget.max_cost_usd,
        budget.max_turns,
        budget.max_rounds,
        budget.sup_auto_budget if arm.lower() == Arm.SUP else None,
        team_worker_budget_sum_usd if arm.lower() == Arm.TEAM else None,
    )


def leaf_budget_fields(
    budget: BenchBudget, override_max_cost_usd: float | None = None
) -> dict[str, dict[str, Any]]:
    """The fields to stamp on a leaf. The override is a worker's share of the dollars."""
    if override_max_cost_usd is not None:
        budget = evolve(budget, max_cost_usd=override_max_cost_usd)
    return {
        "limits": {
            "max_tokens": budget.max_tokens,
            "max_cost_usd": budget.max_cost_usd,
            "max_turns": budget.max_turns,
        }
    }


def leaf_task_spec(*, limits: Mapping[str, Any] | None = None, **fields: Any) -> TaskSpec:
    """A goal's `task_spec`, from `**leaf_budget_fields(...)` and any other fields of one."""
    known = fields_dict(TaskLimits)
    if misplaced := sorted(known.keys() & fields.keys()):
        raise ConfigError(f"{misplaced[0]} would limit nothing there: put it under limits")
    if limits is None:
        raise ConfigError("a leaf with no limits is unbounded: stamp it with leaf_budget_fields")
    if unknown := sorted(limits.keys() - known.keys()):
        raise ConfigError(f"limits has the unknown key {unknown[0]!r}{suggest(unknown[0], known)}")
    return TaskSpec(limits=TaskLimits(**limits), **fields)


def assert_budget_match(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """The ways in which an arm had another budget than the rest on the same task; none is fair.

    Each row has `arm`, `task_id` and `budget`, which is a `RowBudget` or a mapping of its fields.
    """
    by_task = defaultdict(list)
    for row in rows:
        if missing := [key for key in ("arm", "task_id", "budget") if key not in row]:
            raise ConfigError(f"a row has no {missing[0]!r}; its keys are {', '.join(row)}")
        budget = row["budget"] or {}
        given = budget if isinstance(budget, Mapping) else asdict(budget)
        by_task[row["task_id"]].append((str(row["arm"]), given))
    violations = (
        f"task {task!r}: {violation}"
        for task, budgets in by_task.items()
        for violation in _violations(budgets)
    )
    return list(dict.fromkeys(violations))  # the repeats of a cell would each say the same


def require_budget_match(rows: Iterable[Mapping[str, Any]]) -> None:
    if violations := assert_budget_match(rows):
        raise ConfigError("the arms are not on one budget:\n  " + "\n  ".join(violations))


def exceeds(amount: float, limit: float) -> bool:
    """By more than rounding."""
    return amount > limit and not isclose(amount, limit)


def _violations(budgets: list[tuple[str, Mapping[str, Any]]]) -> Iterator[str]:
    first: dict[str, tuple[str, Any]] = {}
    for arm, budget in budgets:
        for name in ("model_id", *_AMOUNTS):
            value: Any = budget.get(name)
            if not (_is_amount(value) if name in _AMOUNTS else isinstance(value, str)):
                yield f"{arm} has no usable {name}: {value!r}"
                continue
            other_arm, other = first.setdefault(name, (arm, value))
            if value != other and not (name == "max_cost_usd" and isclose(value, other)):
                yield f"{name} differs: {other_arm} has {other!r} and {arm} has {value!r}"
        total, limit = budget.get(_TEAM_SUM), budget.get("max_cost_usd", inf)
        if arm.lower() == Arm.TEAM and total is not None:
            if not _is_amount(total):
                yield f"{arm} has no usable {_TEAM_SUM}: {total!r}"
            elif _is_amount(limit) and exceeds(total, limit):
                yield f"{arm}'s {_TEAM_SUM}, {total!r}, exceeds max_cost_usd, {limit!r}"


def _is_amount(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < inf
