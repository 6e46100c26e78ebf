"""A graph's configuration."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

from attrs import field, frozen

from loopchart.engine import checks
from loopchart.engine.errors import ConfigError
from loopchart.engine.machine import Share
from loopchart.machines.fields import amount_or_none, count_or_none
from loopchart.machines.graph.conditions import BUILT_IN_CONDITIONS, NEGATION, Condition, Test
from loopchart.machines.graph.node import Node, as_tuple
from loopchart.machines.graph.plan import Plan, make_plan
from loopchart.machines.turns.policy import TurnPolicy

NO_LIMIT = Share()


@frozen(repr=False)
class GraphConfig:
    """The fields of `Graph`.

    Args:
        max_parallel: How many nodes may run at once.
        max_tokens, max_cost_usd, max_time_ms: The budget of the whole graph.
        hard_limits: The budget also stops work that is under way. A launch ends with the graph's
            time or its node's, and each turn of a node's loop gets a share of its own.
        merge_policy: Retries the turn of an agent that resolves a conflict, should it break down.
        merge_checks: How many different checks the files of a merge may have to pass.
        conditions: The tests that nodes name in `on_condition`.

    Attributes:
        tests: For a subclass to name pure functions of a result as further conditions.
    """

    nodes: tuple[Node, ...] = field(converter=as_tuple)
    max_parallel: int = field(default=8, kw_only=True, validator=checks.positive_int)
    max_tokens: int | None = field(default=None, kw_only=True, validator=count_or_none)
    max_cost_usd: float | None = field(default=None, kw_only=True, validator=amount_or_none)
    max_time_ms: int | None = field(default=None, kw_only=True, validator=count_or_none)
    conditions: dict[str, Condition] = field(factory=dict, kw_only=True)
    hard_limits: bool = field(default=False, kw_only=True, validator=checks.flag)
    merge_policy: TurnPolicy | None = field(default=None, kw_only=True)
    merge_checks: int = field(default=0, kw_only=True, validator=checks.count)

    tests: ClassVar[Mapping[str, Test]] = {}

    limits: ClassVar[tuple[str, ...]] = (
        "max_parallel",
        "max_tokens",
        "max_cost_usd",
        "max_time_ms",
    )

    def __attrs_post_init__(self) -> None:
        if type(self.nodes) is not tuple or not self.nodes:
            raise ConfigError(f"nodes must be a list of at least one Node, not {self.nodes!r:.80}")
        if not isinstance(self.conditions, dict):
            raise ConfigError(f"conditions must be a dict by name, not {self.conditions!r:.80}")
        for name, condition in self.conditions.items():
            if not isinstance(name, str) or name.startswith(NEGATION):
                raise ConfigError(f"{name!r:.80} cannot be the name of a condition")
            if not isinstance(condition, Condition):
                raise ConfigError(
                    f"condition {name!r} must be a Condition(...), which a log can hold; "
                    "a function of your own goes in the `tests` of a Graph subclass"
                )
        _ = self.plan

    @property
    def has_worktrees(self) -> bool:
        return any(node.worktree for node in self.nodes)

    def timeout_ms_of(self, node: Node) -> float | None:
        """The longest that one launch of the node can take."""
        if node.max_time_ms is None or not self.hard_limits:
            return node.timeout_ms
        return min(node.timeout_ms or node.max_time_ms, node.max_time_ms)

    @cached_property
    def has_budget(self) -> bool:
        """Whether it or any of its nodes has one."""
        budgeted: tuple[GraphConfig | Node, ...] = (self, *self.nodes)
        limits = ((each.max_tokens, each.max_cost_usd, each.max_time_ms) for each in budgeted)
        return any(each != (None, None, None) for each in limits)

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.nodes, {**BUILT_IN_CONDITIONS, **self.tests, **self.conditions})


def limits_of(config: GraphConfig | Node) -> Share:
    return Share(config.max_tokens, config.max_cost_usd, config.max_time_ms)
