"""A graph's nodes as a table: live on a terminal, and in the closing summary."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from loopchart.cli.terminal import COLOURS, one_line
from loopchart.engine.amounts import format_duration, format_spend
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.execution import Execution
from loopchart.machines.graph import NodeStatus
from loopchart.machines.graph.state import AT_WORK, GraphContext, NodeContext
from loopchart.runs.gates import outcome_of

_CLOSING_ROWS = 40
_LONGEST_NAME = 30
_STATUS_WIDTH = len("interrupted")
_QUIET = (NodeStatus.PENDING, NodeStatus.SKIPPED)


def graph_of(run: Execution[Any]) -> GraphContext:
    ctx = run.root.context
    assert isinstance(ctx, GraphContext)
    return ctx


def status_word(node: NodeContext, is_live: bool = True) -> str:
    """A gate, a review, a question and a suspension all have the status `blocked`."""
    if node.status in AT_WORK and not is_live:
        return "interrupted"
    return node.attempt.waits_for if node.status is NodeStatus.BLOCKED else node.status


def loop_progress(ctx: Any) -> str:
    cap = getattr(ctx.config, "max_iterations", None)
    return "" if cap is None else f"iteration {ctx.iterations}/{cap}"


def closing_table(run: Execution[Any]) -> str:
    graph = graph_of(run)
    nodes = _worth_showing(graph, _CLOSING_ROWS)
    word = partial(status_word, is_live=False)
    lines = [
        f"{name}  {word(node):<{_STATUS_WIDTH}}  {_why(run, node, 80)}".rstrip()
        for name, node in _named(nodes)
    ]
    if len(nodes) < len(graph.nodes):
        counts = Counter(map(word, graph.nodes.values())).most_common()
        tally = ", ".join(f"{count:,} {status}" for status, count in counts)
        lines.append(f"in all {tally}; --json lists every node")
    return "\n".join(lines)


class LiveTable:
    """The nodes at work. It takes at most half the screen, and costs the same for any graph."""

    def __init__(self, run: Execution[Any]) -> None:
        self._run = run

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        run, graph = self._run, graph_of(self._run)
        nodes = _worth_showing(graph, max(1, options.size.height // 2 - 1))
        yield Text()
        for name, node in _named(nodes):
            colour = (
                "dim" if node.status in _QUIET else COLOURS[run.parts[node.config.id].state.kind]
            )
            notes = (format_spend(node.spent), _why(run, node, options.max_width))
            yield Text.assemble(
                f"  {name}  ",
                (f"{status_word(node):<{_STATUS_WIDTH}}", colour),
                (f" {_running_time(run, node):>6}  {' · '.join(filter(None, notes))}", "dim"),
                no_wrap=True,
                overflow="ellipsis",
            )
        if hidden := len(graph.nodes) - len(nodes):
            yield Text(f"  and {hidden:,} more", "dim")


def _worth_showing(graph: GraphContext, rows: int) -> list[NodeContext]:
    """All the nodes if they fit, and else those that need attention or are at work."""
    if len(graph.nodes) <= rows:
        return list(graph.nodes.values())
    groups = (graph.blocked, graph.running, graph.failures, graph.cancelled, graph.frontier)
    shown = {name: node for group in groups for name, node in islice(group.items(), rows)}
    return list(islice(shown.values(), rows))


def _named(nodes: list[NodeContext]) -> Iterator[tuple[str, NodeContext]]:
    names = [one_line(node.config.id, _LONGEST_NAME) for node in nodes]
    width = max(map(cell_len, names), default=0)
    return zip((set_cell_size(name, width) for name in names), nodes, strict=True)


def _running_time(run: Execution[Any], node: NodeContext) -> str:
    ms = node.time_ms
    if node.status is NodeStatus.RUNNING:
        ms += run.elapsed_at(SYSTEM_CLOCK.now_ms()) - run.parts[node.config.id].elapsed_mark
    return format_duration(ms) if node.sessions_spawned else ""


def _why(run: Execution[Any], node: NodeContext, width: int) -> str:
    loop = run.parts[node.config.id].child
    if node.status is NodeStatus.RUNNING and loop is not None:
        return f"{loop.state.name} {loop_progress(loop.context)}".rstrip()
    return one_line(outcome_of(node), width)
