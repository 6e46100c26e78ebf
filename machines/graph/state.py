"""What a graph run remembers.

Edges name their nodes by id, so copying a long chain never recurses along it.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from attrs import define, field, frozen

from loopchart.engine import Context, Nest, Spend
from loopchart.engine.machine import Share
from loopchart.engine.wording import listed
from loopchart.machines.graph.config import NO_LIMIT, GraphConfig, limits_of
from loopchart.machines.graph.node import Node
from loopchart.machines.graph.plan import Edge, Plan
from loopchart.machines.graph.signals import Feedback, Saved
from loopchart.machines.turns.budget import left_of
from loopchart.machines.turns.context import TurnContext

_MAX_NAMED = 5
_NOTHING = Spend()
_HISTORY_LENGTH = 20
"""Signals kept for each node. The latest of each kind is never the one to go."""
GATE, REVIEW, SUSPENDED = "gate", "review", "suspended"
"""What a blocked node can wait for, beside a question and an interruption."""

Messages = Iterable[tuple[str | None, object]]
"""Events for nodes by id, or for the graph. Each is taken before the next is made."""


class NodeStatus(StrEnum):
    PENDING = "pending"
    READY = "ready"
    RUNNING = "running"
    BLOCKED = "blocked"
    FANNED_OUT = "fanned_out"
    MERGING = "merging"
    OPENING = "opening"
    SAVING = "saving"
    COMPLETED = "completed"
    SKIPPED = "skipped"
    ESCALATED = "escalated"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    DONE = "done"


class GraphPhase(StrEnum):
    IDLE = "idle"
    EXECUTING = "executing"
    COMPLETE = "complete"


class GraphOutcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    WAITING = "waiting"


class EdgeState(StrEnum):
    FIRED = "fired"
    NOT_TAKEN = "not_taken"
    FAILED = "failed"


AT_WORK = frozenset({NodeStatus.RUNNING, NodeStatus.MERGING, NodeStatus.OPENING})
"""A node in one of these takes one of the `max_parallel` slots."""
LIVE = AT_WORK | {NodeStatus.READY, NodeStatus.BLOCKED, NodeStatus.FANNED_OUT, NodeStatus.SAVING}
UNFINISHED = LIVE | {NodeStatus.PENDING}


@frozen
class Cause:
    """The first thing that went wrong, as the nodes after it cite it."""

    node_id: str
    reason: str


class Signal(NamedTuple):
    """One entry of the ledger. `point` places it among all the changes of the run."""

    name: str
    payload: Any
    task_id: str | None
    time_ms: int
    point: int


@define(weakref_slot=False)
class Attempt:
    """All that belongs to one lifecycle of a node. A reset replaces it whole.

    Attributes:
        let_go: The incoming edges that were still unresolved when the node stopped waiting.
        lost: Whether it was cancelled for losing a race.
        last_signal: How its latest launch ended.
        event: What its paused loop is told at the next launch.
        stopped_loop: The part of its loop, if the graph's budget has stopped that.
        keeps_loop: Whether its paused loop is to go on once a budget that refused it is raised.
        retry_at_ms: When its backoff ends.
        launched_at_ms: The node's running time at its latest launch.
        waited_ms: How much of the time since then its loop has waited for a folder.
        graph_ms_at_launch, time_limit_ms: The graph's running time then, and its time budget.
        share, spent_before_share: What was last set aside for it, and its spend at that moment.
        waits_for: While it is blocked, a word for why.
        values, item_count: The list that it has fanned out over.
        is_merged, is_open: Its inputs' work is in the run's branch; its own worktree is ready.
    """

    let_go: tuple[Edge, ...] = ()
    lost: bool = False
    cause: Cause | None = None
    last_signal: str | None = None
    nest: Nest | None = None
    event: Any = None
    stopped_loop: str | None = None
    keeps_loop: bool = False
    result: Any = None
    retry_at_ms: int | None = None
    launched_at_ms: int = 0
    waited_ms: int = 0
    graph_ms_at_launch: int = 0
    time_limit_ms: int | None = None
    share: Share = NO_LIMIT
    spent_before_share: Spend = _NOTHING
    waits_for: str = GATE
    task_id: str | None = None
    values: tuple[Any, ...] = ()
    item_count: int = 0
    is_merged: bool = False
    is_open: bool = False
    reason: str | None = None
    feedback: Feedback | None = None
    last_error: str | None = None
    signals: tuple[Signal, ...] = ()


@define(repr=False)
class NodeContext(TurnContext[Node]):
    """Its `spent` and its counters only grow.

    Attributes:
        unresolved, fired, failed: The join: counts of incoming edges, and the failed ones. A reset
            leaves it alone, since each source that is reset takes its own edges back.
        parent, index: For an item, its node and its place in the list.
        items: All that it has ever had.
        saved: The work in its worktree, as it last completed.
        released: The outgoing edges whose targets have stopped waiting, and for each whether
            that made this node a loser.
        retries_used, revisions_used, last_feedback, told_of_dispute: Allowances, which a manual
            retry renews.
    """

    graph: "GraphContext"
    id: str
    prompt: str
    unresolved: int = 0
    fired: int = 0
    failed: dict[Edge, Cause] | None = None
    attempt: Attempt = field(factory=Attempt)
    parent: "NodeContext | None" = None
    index: int = 0
    items: "tuple[NodeContext, ...]" = ()
    unfinished_items: int = 0
    saved: Saved | None = None
    status: NodeStatus = NodeStatus.PENDING
    released: dict[Edge, bool] | None = None
    retries_used: int = 0
    revisions_used: int = 0
    last_feedback: str | None = None
    told_of_dispute: bool = False
    time_ms: int = 0
    sessions_spawned: int = 0
    traversal_count: int = 0
    retry_count: int = 0

    @property
    def limits(self) -> Share:
        return limits_of(self.config)

    @property
    def is_stopped(self) -> bool:
        """While it is blocked: whether it waits for an obstacle to go, and for no verdict."""
        return self.attempt.waits_for not in (GATE, REVIEW)

    def turn_share(self) -> Share:
        """What is left of the share that was set aside for it."""
        return left_of(self.attempt.share, self.spent_of_share(), 0)

    def spent_of_share(self) -> Spend:
        now, before = self.spent, self.attempt.spent_before_share
        return Spend(now.tokens - before.tokens, now.cost_usd - before.cost_usd)

    def time_left_ms(self) -> int | None:
        """Of the graph's time, while the node runs, if that stops it."""
        config, attempt = self.graph.config, self.attempt
        if config.max_time_ms is None or not config.hard_limits:
            return None
        return config.max_time_ms - attempt.graph_ms_at_launch - self.running_ms

    def own_time_left_ms(self) -> int | None:
        """Likewise, of the node's own time budget."""
        limit_ms = self.config.max_time_ms
        if limit_ms is None or not self.graph.config.hard_limits:
            return None
        return limit_ms - self.declared.time_ms - self.running_ms

    @property
    def running_ms(self) -> int:
        """Since its latest launch."""
        return self.elapsed_ms - self.attempt.launched_at_ms

    def start_conversation(self) -> None:
        """Each launch has its own, unless it is a failed turn that is tried again."""
        self.end_turn("")
        self.conversation += 1
        self.answers, self.needs_account = (), False

    @property
    def declared(self) -> "NodeContext":
        """Itself or, for an item, the node that has its edges and its budget."""
        return self if self.parent is None else self.parent

    @property
    def inputs(self) -> Sequence[Edge]:
        return self.graph.plan.inputs.get(self.id, ())

    @property
    def outputs(self) -> Sequence[Edge]:
        return self.graph.plan.outputs.get(self.id, ())

    @property
    def listed_items(self) -> "tuple[NodeContext, ...]":
        """Those of its present list."""
        return self.items[: self.attempt.item_count]

    @property
    def is_listed(self) -> bool:
        """Whether the present list of this item's node has it."""
        return self.index < self.declared.attempt.item_count

    def begin_task(self) -> str:
        self.sessions_spawned += 1
        attempt = self.attempt
        attempt.result = attempt.reason = None
        attempt.waits_for = GATE
        attempt.task_id = task_id = f"{self.id}#{self.sessions_spawned}"
        return task_id

    def touch(self) -> int:
        """Note that it has changed, and return the point of that change."""
        history = self.graph.history
        history.point = point = history.point + 1
        history.changed.pop(self.id, None)
        history.changed[self.id] = point
        return point

    def record(self, name: str, payload: Any, now_ms: int) -> None:
        """Add a signal to the ledger, which is read off the nodes, and so cannot disagree."""
        attempt = self.attempt
        signals = (*attempt.signals, Signal(name, payload, attempt.task_id, now_ms, self.touch()))
        if len(signals) > _HISTORY_LENGTH:
            latest = {signal.name: signal for signal in signals}
            oldest = next(at for at, each in enumerate(signals) if latest[each.name] is not each)
            signals = signals[:oldest] + signals[oldest + 1 :]
        attempt.signals = signals

    def __repr__(self) -> str:
        return f"<node {self.id!r} {self.status}>"


@frozen(slots=False)
class NodeResult:
    """One node. The fields from `sessions_spawned` on cover all its lifecycles, and only grow.

    Attributes:
        result: Its answer; while it is blocked, the answer that awaits a verdict.
        reason: Why it failed, was skipped or cancelled, or is waiting.
        cause: The id of the node where its failure began, which may be its own.
        signals: The latest payload of each signal in this lifecycle.
        retry_at_ms: When its backoff ends, in milliseconds since the epoch.
        sessions_spawned: How often it was launched.
        traversal_count: How often a revision sent it round again.
        retry_count: How often it was the target of a manual retry.
    """

    status: NodeStatus
    result: Any
    reason: str | None
    cause: str | None
    prompt: str
    task_id: str | None
    signals: dict[str, Any]
    retry_at_ms: int | None
    sessions_spawned: int
    tokens_consumed: int
    cost_usd: float
    time_ms: int
    traversal_count: int
    retry_count: int


@define(eq=False, repr=False)
class History:
    """What status reports need.

    Attributes:
        point: Counts changes.
        changed: The point of each node's last change, oldest first.
        results: Each node as it was at `results_point`, so that a report redoes only the rest.
        superseded_task_ids: Those that the latest reset cleared.
    """

    point: int = 0
    changed: dict[str, int] = field(factory=dict)
    results: dict[str, NodeResult] = field(factory=dict)
    results_point: int = 0
    superseded_task_ids: tuple[str, ...] = ()


@define(repr=False)
class GraphContext(Context[GraphConfig]):
    """Its dicts of nodes are by id, in the order in which the nodes came into them.

    Attributes:
        nodes: Those that were declared, and then items as they come.
        frontier: The ready nodes that wait only for a free slot.
        failures: The nodes where a failure began, as opposed to those that it reached.
        cancelled: Those that the operator cancelled.
        refused: Those that the graph's budget did not let launch, or stopped.
        awaiting_share: Ready ones, for which the running nodes' shares leave nothing.
        retrying: Ready ones that wait to be tried again.
        written_off: The turns of unknown spend that a person has accepted, by raising a limit.
        edited: The ids of the nodes that an edit has added, removed or rewired since the last step.
        orders, undecided, losers: The scheduler's agenda, which is empty between steps.
    """

    plan: Plan = field(init=False)
    nodes: dict[str, NodeContext] = field(init=False)
    edges: dict[Edge, EdgeState | None] = field(init=False)
    unfinished: int = field(init=False)
    frontier: OrderedDict[str, NodeContext] = field(factory=OrderedDict)
    running: dict[str, NodeContext] = field(factory=dict)
    blocked: OrderedDict[str, NodeContext] = field(factory=OrderedDict)
    failures: dict[str, NodeContext] = field(factory=dict)
    cancelled: dict[str, NodeContext] = field(factory=dict)
    refused: dict[str, NodeContext] = field(factory=dict)
    awaiting_share: dict[str, NodeContext] = field(factory=dict)
    retrying: dict[str, NodeContext] = field(factory=dict)
    written_off: int = 0
    outcome: GraphOutcome | None = None
    reason: str | None = None
    dispatch_held: bool = False
    edited: dict[str, None] = field(factory=dict)
    orders: list[Messages] = field(factory=list)
    undecided: list[NodeContext] = field(factory=list)
    losers: list[NodeContext] = field(factory=list)
    history: History = field(factory=History)

    def __attrs_post_init__(self) -> None:
        self.plan = self.config.plan
        self.nodes = {
            node.id: NodeContext(node, self, node.id, node.prompt, node.input_count)
            for node in self.config.nodes
        }
        self.edges = dict.fromkeys(self.plan.edges)
        self.unfinished = len(self.nodes)

    @property
    def limits(self) -> Share:
        return limits_of(self.config)


def first(nodes: Mapping[str, NodeContext], count: int) -> list[NodeContext]:
    """The prover can follow `zip` over nodes, and not `islice`."""
    return [node for _, node in zip(range(count), nodes.values(), strict=False)]


def names_of(node_ids: Collection[str]) -> str:
    return listed(node_ids, _MAX_NAMED, repr)
