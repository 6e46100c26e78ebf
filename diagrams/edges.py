"""A chart's transitions as they are drawn, and the words on each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from attrs import evolve, frozen

from loopchart.diagrams.picture import BoxRow, Line, TextRole
from loopchart.engine.outline import EVENTLESS, Outline, StateOutline

ARROW_WIDTH = 32
_ROW_WIDTH = 48
_FEWEST_SOURCES_TO_MERGE = 3
_INDENT = "\N{EN SPACE}\N{EN SPACE}"


@frozen
class ChartEdge:
    """A transition, or several that differ only in their sources.

    Attributes:
        rank: Its turn among the guards of its event, or 0 where their order decides nothing.
        remark: What its ends do not tell: whether it leaves its source.
        transitions: Their indexes in the outline.
    """

    sources: tuple[str, ...]
    event: str
    rank: int
    guard: str | None
    actions: tuple[str, ...]
    calls: tuple[str, ...]
    targets: tuple[str, ...]
    remark: str
    transitions: tuple[int, ...]
    count: int

    @property
    def is_loop(self) -> bool:
        return self.sources == self.targets and len(self.sources) == 1


def chart_edges(outline: Outline, counts: Mapping[int, int], actions: bool) -> Iterator[ChartEdge]:
    """`actions` says whether to name a transition's actions, beside the actors that it calls."""
    alternatives = defaultdict(list)
    for index, each in enumerate(outline.transitions):
        alternatives[each.source, each.event].append((index, each))
    for (source, event), group in alternatives.items():
        guards = [each.guard for _, each in group]
        opposites = len(guards) == 2 and any(
            f"not {guard}" in guards or f"not ({guard})" in guards for guard in guards
        )
        for turn, (index, each) in enumerate(group, 1):
            targets = (each.target, *each.other_targets)
            state = outline.state(source)
            if targets != (source,):
                remark = "internal" if each.internal else ""
            elif state.initial or state.parallel or state.enter or state.exit or state.invoke:
                remark = "stays" if each.internal else "re-enters"
            else:
                remark = "stays"
            yield ChartEdge(
                (source,),
                event,
                0 if len(group) == 1 or opposites else turn,
                each.guard,
                each.actions if actions else (),
                each.calls,
                targets,
                remark,
                (index,),
                counts.get(index, 0),
            )


def merge_sources(outline: Outline, edges: Iterable[ChartEdge]) -> Iterator[ChartEdge]:
    """A guarded edge stays beside its alternatives, and no state may look like a dead end."""
    exits = Counter(each.source for each in outline.transitions if each.target != each.source)
    alike: dict[object, list[ChartEdge]] = defaultdict(list)
    for edge in edges:
        (source,) = edge.sources
        is_ending = outline.states[source].is_ending
        likeness = (
            evolve(edge, sources=(), transitions=(), count=0),
            outline.state(source).parent,
            is_ending,
        )
        only_exit = exits[source] == 1 and not is_ending
        apart = edge.guard or edge.is_loop or edge.event == EVENTLESS or only_exit
        alike[edge if apart else likeness].append(edge)
    for group in alike.values():
        if len(group) < _FEWEST_SOURCES_TO_MERGE:
            yield from group
        else:
            yield evolve(
                group[0],
                sources=tuple(edge.sources[0] for edge in group),
                transitions=tuple(edge.transitions[0] for edge in group),
                count=sum(edge.count for edge in group),
            )


def arrow_lines(edges: Sequence[ChartEdge]) -> Iterator[Line]:
    event = None
    for edge in edges:
        lines = _guard_lines(edge, ARROW_WIDTH)
        if edge.event != event or not lines:
            lines.insert(0, _event(event := edge.event))
        lines[-1] += ((TextRole.ASIDE, edge.remark),) if edge.remark else ()
        lines[-1] += _count(edge)
        yield from lines
        yield from _action_lines(edge.actions, ARROW_WIDTH)
        if edge.calls:
            yield _calls(edge.calls)


def transition_rows(edges: Sequence[ChartEdge]) -> Iterator[BoxRow]:
    event = None
    for edge in edges:
        heading = _event(edge.event)
        if edge.guard and edge.event != event:
            yield BoxRow((heading,))
        event = edge.event
        cause = _guard_lines(edge, _ROW_WIDTH) or [heading]
        actions = _action_lines(edge.actions, _ROW_WIDTH)
        if len(actions) == 1 and not edge.guard:
            cause[0] += actions.pop()
        cause += actions
        target = edge.remark if edge.is_loop else ", ".join(edge.targets)
        outcome = ((TextRole.PLAIN, target), *_calls(edge.calls), *_count(edge))
        yield BoxRow(tuple(cause), outcome, edge.transitions[0])


def action_rows(state: StateOutline) -> Iterator[BoxRow]:
    for word, actions, calls in (
        ("enter", state.enter, state.enter_calls),
        ("invoke", state.invoke, ()),
        ("exit", state.exit, state.exit_calls),
    ):
        if actions:
            lines = _action_lines(actions, _ROW_WIDTH)
            lines[0] = ((TextRole.ASIDE, word), *lines[0])
            lines[-1] += _calls(calls)
            yield BoxRow(tuple(lines))


def _event(event: str) -> Line:
    return ((TextRole.ASIDE, "always") if event == EVENTLESS else (TextRole.EVENT, event),)


def _guard_lines(edge: ChartEdge, width: int) -> list[Line]:
    if edge.guard is None:
        return []
    first, *others = f"[{edge.guard}]".split(" and ")
    clauses = [f"{edge.rank}. {first}" if edge.rank else first, *(f"and {it}" for it in others)]
    return [((TextRole.GUARD, text),) for text in _fill(clauses, width)]


def _action_lines(actions: Sequence[str], width: int) -> list[Line]:
    if not actions:
        return []
    first, *others = [*(f"{action}," for action in actions[:-1]), actions[-1]]
    return [((TextRole.PLAIN, text),) for text in _fill([f"/ {first}", *others], width)]


def _fill(clauses: Sequence[str], width: int) -> list[str]:
    """Lines that break only between clauses."""
    lines = [clauses[0]]
    for clause in clauses[1:]:
        if len(longer := f"{lines[-1]} {clause}") <= width:
            lines[-1] = longer
        else:
            lines.append(_INDENT + clause)
    return lines


def _calls(actors: Sequence[str]) -> Line:
    return ((TextRole.CALL, f"→ {', '.join(actors)}"),) if actors else ()


def _count(edge: ChartEdge) -> Line:
    return ((TextRole.COUNT, f"×{edge.count:,}"),) if edge.count else ()
