"""Fan-out: the rules of a node with `for_each`, and of its items.

An item is a node of its own with no edges. Its join holds while its parent's list has it. Items
outlive a reset, so that their counters only grow; one that a later list lacks is skipped.
"""

from collections.abc import Iterator
from typing import Any

from loopchart.engine.effects import NewPart
from loopchart.machines.graph import edges
from loopchart.machines.graph.commands import Reset, Unneeded
from loopchart.machines.graph.state import UNFINISHED, Cause, Messages, NodeContext, NodeStatus


def fans_out(ctx: NodeContext, payload: object) -> bool:
    """It has for_each."""
    return ctx.config.for_each is not None


def list_is_refused(ctx: NodeContext, payload: object) -> bool:
    """That input is no list, or has more than max_items."""
    found = _list_of(ctx)
    return not isinstance(found, list | tuple) or len(found) > ctx.config.max_items


def item_failed(ctx: NodeContext, payload: object) -> bool:
    """An item has failed."""
    return any(item.status is not NodeStatus.CANCELLED for item in _incomplete(ctx))


def item_cancelled(ctx: NodeContext, payload: object) -> bool:
    """An item was cancelled."""
    return any(_incomplete(ctx))


def explain_list(ctx: NodeContext, payload: object) -> None:
    found, source = _list_of(ctx), ctx.config.for_each
    ctx.attempt.last_signal = None
    if isinstance(found, list | tuple):
        why = f"has {len(found):,} items, more than max_items={ctx.config.max_items}"
    else:
        why = f"is no list: {found!r:.80}"
    ctx.attempt.reason = f"the result of node {source!r} {why}"


def start_items(ctx: NodeContext, payload: object) -> list[NewPart]:
    attempt, earlier, fresh = ctx.attempt, ctx.items, []
    ctx.begin_task()
    attempt.values = tuple(_list_of(ctx))
    for _ in attempt.values[: ctx.config.max_items]:  # it fits, but the prover must see a cap
        if attempt.item_count >= len(earlier):
            fresh.append(_new_item(ctx, attempt.item_count))
        attempt.item_count += 1
    ctx.items = (*earlier, *fresh)
    ctx.graph.orders.append(_start(ctx, earlier))
    return [NewPart(item.id, "node", item) for item in fresh]


def reopen(ctx: NodeContext, payload: object) -> None:
    attempt = ctx.attempt
    edges.retract(ctx)
    ctx.begin_task()
    attempt.cause = attempt.last_signal = None
    attempt.let_go = ()


def drop_items(ctx: NodeContext, payload: object) -> None:
    ctx.graph.orders.append(_unneeded(ctx))


def gather(ctx: NodeContext, payload: object) -> None:
    """An item that did not complete leaves None in its place."""
    ctx.attempt.result = [
        item.attempt.result if item.status is NodeStatus.COMPLETED else None
        for item in ctx.listed_items
    ]
    ctx.attempt.last_signal = "answer"


def fail_with_items(ctx: NodeContext, payload: object) -> None:
    ctx.graph.failures[ctx.id] = ctx
    ctx.attempt.last_signal = "escalate"
    _blame(ctx, next(i for i in _incomplete(ctx) if i.status is not NodeStatus.CANCELLED))
    ctx.record("escalate", ctx.attempt.reason, ctx.now_ms)


def cancel_with_items(ctx: NodeContext, payload: object) -> None:
    ctx.graph.cancelled[ctx.id] = ctx
    _blame(ctx, next(_incomplete(ctx)))


def _blame(ctx: NodeContext, first: NodeContext) -> None:
    count, name = len(list(_incomplete(ctx))), first.id
    ctx.attempt.reason = reason = (
        f"{count:,} of the {ctx.attempt.item_count:,} items of node {ctx.id!r} did not "
        f"complete; {name!r} ended {first.status}: {first.attempt.reason}"
    )
    ctx.attempt.cause = Cause(name, reason)
    edges.spread_failure(ctx)


def _list_of(ctx: NodeContext) -> Any:
    return edges.inputs_of(ctx).get(ctx.config.for_each or "")


def _incomplete(ctx: NodeContext) -> Iterator[NodeContext]:
    return (item for item in ctx.listed_items if item.status is not NodeStatus.COMPLETED)


def _new_item(parent: NodeContext, index: int) -> NodeContext:
    graph, config = parent.graph, parent.config.for_item(index)
    graph.nodes[config.id] = item = NodeContext(
        config, graph, config.id, "", parent=parent, index=index
    )
    graph.unfinished += 1
    parent.unfinished_items += 1
    return item


def _start(parent: NodeContext, earlier: tuple[NodeContext, ...]) -> Messages:
    graph = parent.graph
    for item in earlier:
        yield item.id, Reset()
    for item in parent.items:
        item.prompt, item.attempt.feedback = parent.prompt, parent.attempt.feedback
        graph.undecided.append(item)
    graph.undecided.append(parent)


def _unneeded(parent: NodeContext) -> Messages:
    for item in parent.listed_items:
        if item.status in UNFINISHED:
            yield item.id, Unneeded()
