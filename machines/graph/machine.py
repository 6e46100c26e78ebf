"""A graph's configuration, and how its two charts meet the engine."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

from attrs import field, frozen

from loopchart.engine import Actor, Call, Machine, Rest, StateKind, checks
from loopchart.engine.errors import ConfigError, describe_error
from loopchart.engine.prover import Bound, Declaration
from loopchart.machines.fields import amount_or_none, count_or_none
from loopchart.machines.graph import commands, ledger, scheduler, status
from loopchart.machines.graph.conditions import BUILT_IN_CONDITIONS, NEGATION, Condition, Test
from loopchart.machines.graph.node import Node, as_tuple
from loopchart.machines.graph.node_chart import NodeChart
from loopchart.machines.graph.phase_chart import PhaseChart
from loopchart.machines.graph.plan import Plan, make_plan
from loopchart.machines.graph.signals import (
    Answer,
    Escalate,
    NeedApproval,
    Progress,
    ReviseNeeded,
    TimedOut,
)
from loopchart.machines.graph.state import GraphContext, GraphOutcome, Messages, NodeContext

_KINDS = {
    GraphOutcome.SUCCEEDED: StateKind.SUCCESS,
    GraphOutcome.FAILED: StateKind.FAILURE,
    GraphOutcome.CANCELLED: StateKind.FAILURE,
    GraphOutcome.WAITING: StateKind.PAUSE,
}


def _escalation(error: BaseException) -> Escalate:
    return Escalate(describe_error(error))


@frozen(repr=False)
class Graph(Machine[status.GraphResult]):
    """Calls `worker(request)` for each node as soon as its join holds.

    Args:
        max_parallel: How many nodes may run at once.
        max_tokens, max_cost_usd, max_time_ms: The budget of the whole graph.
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

    tests: ClassVar[Mapping[str, Test]] = {}

    name = "graph"
    chart = PhaseChart
    part_charts = {"node": NodeChart}
    context = GraphContext
    limits = ("max_parallel", "max_tokens", "max_cost_usd", "max_time_ms")
    events = {
        "answer": Answer,
        "revise_needed": ReviseNeeded,
        "escalate": Escalate,
        "need_approval": NeedApproval,
        "progress": Progress,
        "timed_out": TimedOut,
        "approve": commands.Approve,
        "reject": commands.RejectNode,
        "send_back": commands.SendBack,
        "cancel_node": commands.CancelNode,
        "retry": commands.Retry,
        "inputs_resolved": commands.InputsResolved,
        "force": commands.Force,
        "launch": commands.Launch,
        "unneeded": commands.Unneeded,
        "superseded": commands.Superseded,
        "reset": commands.Reset,
        "drained": commands.Drained,
    }
    actors = {
        "worker": Actor(
            returns=(Answer, ReviseNeeded, Escalate, NeedApproval),
            wrap=Answer,
            raised=_escalation,
            timed_out=TimedOut,
        )
    }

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

    @cached_property
    def plan(self) -> Plan:
        """The nodes and edges by number."""
        return make_plan(self.nodes, {**BUILT_IN_CONDITIONS, **self.tests, **self.conditions})

    @classmethod
    def example(cls) -> Self:
        return cls(
            [
                Node("build", "Build it.", max_retries=1, timeout_ms=600_000),
                Node("review", "Review it.", ["build"], revises="build", max_revisions=1),
                Node("ship", "Ship it.", ["review"], gate=True),
            ]
        )

    def declaration(self) -> Declaration:
        from loopchart.machines.graph.proof import declaration

        return declaration(self)

    def bound(self) -> Bound | None:
        from loopchart.machines.graph.bound import bound

        return bound(self)

    def parts(self, ctx: GraphContext) -> Iterator[tuple[str, str, NodeContext]]:
        return ((node.config.id, "node", node) for node in ctx.nodes)

    def entered(self, ctx: NodeContext, state: str) -> None:
        scheduler.entered(ctx, state)

    def follow_ups(self, ctx: GraphContext, asked: Sequence[Call]) -> Messages:
        return scheduler.follow_ups(ctx, asked)

    def must_wait(self, call: Call, stopped: Iterable[Call], running: int) -> bool:
        return running >= self.max_parallel or any(each.node == call.node for each in stopped)

    def nested(self) -> Iterator[tuple[str, Machine[Any]]]:
        return ((node.id, node.loop) for node in self.nodes if node.loop is not None)

    def needs_actor(self, name: str) -> bool:
        return any(node.loop is None for node in self.nodes)

    def observe(self, ctx: GraphContext, event: object, node: str | None, late: bool) -> None:
        if node is not None:
            observed = ctx.node(node)
            ledger.touch(observed)
            if isinstance(event, Progress) and not late:
                ledger.record(observed, "progress", event.message, ctx.now_ms)

    def result(self, state: str, ctx: GraphContext) -> status.GraphResult:
        return status.result_of(ctx)

    def rest(self, state: str, ctx: GraphContext) -> Rest:
        outcome, reason = status.verdict_of(ctx)
        return Rest(outcome.value, _KINDS[outcome], reason)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self.nodes)} nodes>"
