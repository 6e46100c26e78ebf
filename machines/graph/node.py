"""One task of a graph, as its author declares it."""

from collections import Counter
from collections.abc import Callable
from enum import StrEnum
from typing import Any, Self

from attrs import Attribute, field, fields, frozen

from loopchart.engine import Machine, checks
from loopchart.engine.errors import ConfigError, suggest
from loopchart.engine.part import item_name
from loopchart.engine.table import Shared
from loopchart.machines.fields import of_type
from loopchart.machines.graph.signals import EDGE_SIGNALS
from loopchart.machines.turns.policy import TurnPolicy


class Join(StrEnum):
    """How many of a node's incoming edges must fire for it to run."""

    ALL = "all"
    SETTLED = "settled"
    ANY = "any"
    QUORUM = "quorum"


def as_tuple(items: Any) -> Any:
    """Leaves what is no list for the checks to refuse: a string is not a list of its letters."""
    is_list = hasattr(items, "__iter__") and not isinstance(items, (str, bytes, dict))
    return tuple(items) if is_list else items


@frozen(slots=False)
class Node(Shared):
    """A task for the graph's worker or, if it has a `loop`, for that machine.

    Args:
        needs: The nodes whose success fires an edge to this one.
        on_signal: Edges from nodes that end on a signal, as `{"build": "escalate"}`.
        on_condition: Edges from nodes whose result passes a test, as `{"triage": "not urgent"}`.
        quorum: How many edges must fire. Giving it makes the join a quorum.
        gate: Whether it always waits for a person's verdict after its worker.
        revises: The ancestor that this node sends round again by returning `ReviseNeeded`.
        max_retries: How often it runs again by itself after an escalation or a timeout.
        backoff_ms: The wait before the first such retry. It doubles, up to five minutes.
        timeout_ms: The watchdog of each launch.
        max_tokens, max_cost_usd, max_time_ms: Its own budget, over all its launches.
        turn_policy: Retries the launches that its worker reports as `TurnFailed`.
        spends: False for work that costs nothing, so that no share is set aside for it.
        for_each: One of its inputs, whose result is a list. It runs once for each item, with its
            retries, watchdog, gate and loop, and its result is the list of their results.
        max_items: The longest list that it takes.
        worktree: It, or each of its items, works on files of its own, which later nodes merge.
        data: JSON of the host's own, which the worker gets as `request.data`.
    """

    id: str
    prompt: str = ""
    needs: tuple[str, ...] = field(default=(), converter=as_tuple)
    on_signal: dict[str, str] = field(factory=dict, kw_only=True)
    on_condition: dict[str, str] = field(factory=dict, kw_only=True)
    join: str = field(default="all", kw_only=True)
    quorum: int | None = field(default=None, kw_only=True)
    gate: bool = field(default=False, kw_only=True)
    revises: str | None = field(default=None, kw_only=True)
    max_revisions: int = field(default=3, kw_only=True)
    max_retries: int = field(default=0, kw_only=True)
    backoff_ms: float = field(default=1000, kw_only=True)
    timeout_ms: float | None = field(default=None, kw_only=True)
    max_tokens: int | None = field(default=None, kw_only=True)
    max_cost_usd: float | None = field(default=None, kw_only=True)
    max_time_ms: int | None = field(default=None, kw_only=True)
    loop: Machine[Any] | None = field(default=None, kw_only=True)
    data: dict[str, Any] = field(factory=dict, kw_only=True)
    turn_policy: TurnPolicy | None = field(default=None, kw_only=True)
    spends: bool = field(default=True, kw_only=True)
    for_each: str | None = field(default=None, kw_only=True)
    max_items: int = field(default=1000, kw_only=True)
    worktree: bool = field(default=False, kw_only=True)

    def __new__(cls, *args: Any, **keys: Any) -> Self:
        # Python's own error for an unknown keyword would not say which node has it.
        if not keys.keys() <= _FIELDS.keys():
            key = next(key for key in keys if key not in _FIELDS)
            name = args[0] if args else keys.get("id")
            raise ConfigError(f"node {name!r}: unknown key {key!r}{suggest(key, _FIELDS)}")
        return object.__new__(cls)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id:
            raise ConfigError(f"a node's id must be a string that is not empty: {self.id!r:.80}")
        try:
            for name, check in _CHECKS.items():
                if (value := getattr(self, name)) is not _FIELDS[name].default:
                    check(self, _FIELDS[name], value)
        except ConfigError as error:
            raise ConfigError(f"node {self.id!r}: {error}") from None

    def for_item(self, index: int) -> "Node":
        """This node with no edges, as one of its items. It needs none of the checks again."""
        item = object.__new__(Node)
        vars(item).update(vars(self) | _NO_EDGES, id=item_name(self.id, index))
        return item

    @property
    def most_items(self) -> int:
        """How many times over it can run. Without `for_each`, it is its own one item."""
        return 1 if self.for_each is None else self.max_items

    @property
    def race_quorum(self) -> int | None:
        """How many edges win the race, if its join is one."""
        return 1 if self.join == "any" else self.quorum

    @property
    def input_count(self) -> int:
        return len(self.needs) + len(self.on_signal) + len(self.on_condition)


def _check_needs(node: Node, attribute: "Attribute[Any]", needs: Any) -> None:
    if type(needs) is not tuple:
        raise ConfigError(f"needs must be a list of node ids, not {needs!r:.80}")
    for need in needs:
        if not isinstance(need, str):
            raise ConfigError(f"needs must hold node ids, not {need!r:.80}")
    if len(set(needs)) < len(needs):
        raise ConfigError(f"needs names {Counter(needs).most_common(1)[0][0]!r} more than once")


def _check_edges(node: Node, attribute: "Attribute[Any]", edges: Any) -> None:
    if not isinstance(edges, dict) or not all(
        isinstance(text, str) for edge in edges.items() for text in edge
    ):
        raise ConfigError(f"{attribute.name} must map node ids to names, not {edges!r:.80}")


def _check_signals(node: Node, attribute: "Attribute[Any]", edges: Any) -> None:
    _check_edges(node, attribute, edges)
    for signal in edges.values():
        if signal not in EDGE_SIGNALS:
            raise ConfigError(
                f"on_signal has the unknown signal {signal!r}{suggest(signal, EDGE_SIGNALS)}; "
                f"there are: {', '.join(EDGE_SIGNALS)}"
            )


def _check_join(node: Node, attribute: "Attribute[Any]", join: Any) -> None:
    if join not in tuple(Join):
        raise ConfigError(f"join must be one of {', '.join(Join)}, not {join!r:.80}")
    if join == Join.QUORUM and node.quorum is None:
        raise ConfigError("a quorum join needs its number: set quorum")
    if join != Join.ALL and not node.input_count:
        raise ConfigError(f"join is {join!s}, but the node has no inputs")
    object.__setattr__(node, "join", str(join))


def _check_quorum(node: Node, attribute: "Attribute[Any]", quorum: Any) -> None:
    if type(quorum) is not int or not 1 <= quorum <= node.input_count:
        raise ConfigError(
            f"quorum must be from 1 to the number of inputs ({node.input_count}), "
            f"not {quorum!r:.80}"
        )
    if node.join not in (Join.ALL, Join.QUORUM):
        raise ConfigError(f"quorum does not go with join={node.join!r}")
    object.__setattr__(node, "join", Join.QUORUM.value)


def _check_timeout(node: Node, attribute: "Attribute[Any]", timeout_ms: Any) -> None:
    checks.amount(node, attribute, timeout_ms)
    if not timeout_ms:
        raise ConfigError("timeout_ms must be more than 0; leave it out for no watchdog")


def _check_loop(node: Node, attribute: "Attribute[Any]", loop: Any) -> None:
    if not isinstance(loop, Machine):
        raise ConfigError(f"loop must be a machine, such as AutoLoop(...), not {loop!r:.80}")
    if loop.part_charts:
        raise ConfigError(f"a {loop.name} cannot be a node's loop; add its nodes to this graph")


def _check_for_each(node: Node, attribute: "Attribute[Any]", source: Any) -> None:
    checks.text(node, attribute, source)
    if source not in (*node.needs, *node.on_signal, *node.on_condition):
        raise ConfigError(f"for_each names {source!r}, which is not an input; add it to needs")
    if node.revises is not None:
        raise ConfigError("revises does not go with for_each; put the reviewer after this node")


_FIELDS = {attribute.name: attribute for attribute in fields(Node)}
_NO_EDGES: dict[str, Any] = {
    "needs": (),
    "on_signal": {},
    "on_condition": {},
    "join": Join.ALL.value,
    "quorum": None,
    "for_each": None,
}
_CHECKS: dict[str, Callable[[Any, Any, Any], None]] = {
    "prompt": checks.text,
    "needs": _check_needs,
    "on_signal": _check_signals,
    "on_condition": _check_edges,
    "join": _check_join,
    "quorum": _check_quorum,
    "gate": checks.flag,
    "revises": checks.text,
    "max_revisions": checks.count,
    "max_retries": checks.count,
    "backoff_ms": checks.amount,
    "timeout_ms": _check_timeout,
    "max_tokens": checks.count,
    "max_cost_usd": checks.amount,
    "max_time_ms": checks.count,
    "loop": _check_loop,
    "data": of_type(dict),
    "turn_policy": of_type(TurnPolicy),
    "spends": checks.flag,
    "for_each": _check_for_each,
    "worktree": checks.flag,
    "max_items": checks.positive_int,
}
