"""How a person's instruction reaches a node's agent: the rules of `tell` in both charts."""

from loopchart.engine import Send
from loopchart.engine.errors import EventRefused
from loopchart.machines.graph.nested_loops import loop_paused
from loopchart.machines.graph.state import UNFINISHED, GraphContext, NodeContext, NodeStatus
from loopchart.machines.turns.values import Tell


def only_listener(graph: GraphContext) -> NodeContext:
    """For an instruction that names no node: the one that asks, or else the one at work."""
    asking = [number for number in graph.blocked if graph.nodes[number].is_stopped]
    found = asking or [number for number in graph.running if graph.nodes[number].config.spends]
    if len(found) != 1:
        choice = f"one of {graph.names_of(dict.fromkeys(found))}" if found else "a node"
        raise EventRefused(f"name {choice} to tell")
    return graph.nodes[found[0]]


def require_listening(node: NodeContext, payload: Tell) -> None:
    if why := _why_deaf(node, payload):
        raise EventRefused(f"node {node.config.id!r} {why}")


def _why_deaf(node: NodeContext, payload: Tell) -> str | None:
    config, status, nest = node.config, node.status, node.attempt.nest
    if status not in UNFINISHED:
        return f"has finished already, as {status}; retry it with a modified prompt"
    if status is NodeStatus.BLOCKED and not node.is_stopped:
        return "waits for a verdict; approve it, or send it back with feedback"
    if config.for_each is not None:
        return "only hands out items; name one of those"
    if not config.spends:
        return "has no agent"
    if nest is None or not (status is NodeStatus.RUNNING or loop_paused(node, payload)):
        return None
    if status is NodeStatus.READY:
        return "is about to go on; tell it once it runs"
    if status is NodeStatus.RUNNING:  # in any state, since the graph cannot see which it is in
        states = nest.machine.compiled.table.states.values()
        is_heard = all("tell" in s.transitions or s.resting or s.may_move_on for s in states)
    else:
        is_heard = nest.state is not None and "tell" in nest.state.transitions
    return None if is_heard else "is in a loop that takes no instructions"


def pass_to_loop(ctx: NodeContext, payload: Tell) -> Send:
    assert ctx.attempt.nest is not None
    return Send(ctx.attempt.nest.part, payload)


def keep_for_loop(ctx: NodeContext, payload: Tell) -> None:
    ctx.attempt.event = payload
