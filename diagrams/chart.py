"""The picture of a chart, made from its outline alone.

Arrows that crowd a picture are spared in three ways. Transitions between the same two states
share one. So do those that many states have alike, such as `cancel`. A transition from a state
to itself is a row in that state's box.

Where one event has a long run of guards, their order is what a reader needs, and labels strewn
over a dozen arrows hide it. In such a chart every box lists its transitions, and arrows are bare.

Neither Graphviz nor Mermaid can draw an arrow between a box and one that lies within it. So a
transition inwards starts at a small box inside, and one outwards goes by a junction outside.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from textwrap import wrap

from attrs import Factory, define, evolve

from loopchart.diagrams.edges import (
    ARROW_WIDTH,
    ChartEdge,
    action_rows,
    arrow_lines,
    chart_edges,
    merge_sources,
    transition_rows,
)
from loopchart.diagrams.picture import Arrow, Box, Line, Picture, Shape, TextRole
from loopchart.engine import Legend, StateKind
from loopchart.engine.outline import EVENTLESS, Outline

_MOST_GUARDS_ON_ARROWS = 6
_HISTORY_MARKS = {"shallow": "H", "deep": "H*"}

_Names = tuple[str, ...]


def chart_picture(
    outline: Outline,
    *,
    current: Collection[str] = (),
    counts: Mapping[int, int] | None = None,
    legend: Legend | None = None,
    titles: Mapping[str, str] = {},
    bare: bool = False,
) -> Picture:
    """The whole chart.

    Args:
        counts: How often a run took each transition, by its index in the outline.
        titles: Words to put under the names of some states.
        bare: Whether the chart belongs to no machine, and so has actions to show but no actors.
    """
    edges = list(merge_sources(outline, chart_edges(outline, counts or {}, actions=bare)))
    listed = any(edge.rank > _MOST_GUARDS_ON_ARROWS for edge in edges)
    reached = None if counts is None else _reached(outline, edges)
    picture = _PictureBuilder(outline, reached, listed, titles, bare).build(outline.states, edges)
    effect = "/ action" if bare else "→ actor called"
    key = [f"event  [guard]  {'next state  ' if listed else ''}{effect}"]
    if any(edge.rank for edge in edges):
        key.append("numbered guards are tried in order")
    if any(arrow.back for arrow in picture.arrows):
        key.append("dashed: out of an ending")
    active = {outer for name in current for outer in outline.lineage(name)}
    boxes = tuple(evolve(box, current=box.name in active) for box in picture.boxes)
    return evolve(picture, boxes=boxes, key=tuple(key), legend=legend)


def path_picture(outline: Outline, counts: Mapping[int, int]) -> Picture:
    """Only the states that a run reached and the transitions that it took."""
    edges = [edge for edge in chart_edges(outline, counts, actions=False) if edge.count]
    reached = _reached(outline, edges)
    states = [name for name in outline.states if name in reached]
    return _PictureBuilder(outline, reached).build(states, edges)


def _reached(outline: Outline, edges: Iterable[ChartEdge]) -> set[str]:
    """A run that was resumed under a newer version begins in the middle of that version's chart."""
    taken = [edge for edge in edges if edge.count]
    targets = [name for edge in taken for name in edge.targets] or [outline.initial]
    sources = [edge.sources[0] for edge in taken if len(edge.sources) == 1]
    innermost = [*sources, *map(outline.entered, targets)]
    return {name for state in innermost for name in outline.lineage(state)}


@define
class _PictureBuilder:
    """`reached` has the states that a run came to, or is None if there is no run."""

    outline: Outline
    reached: set[str] | None
    listed: bool = False
    titles: Mapping[str, str] = Factory(dict)
    bare: bool = False
    boxes: list[Box] = Factory(list)
    indexes: dict[str | None, int] = Factory(dict)
    rows: dict[_Names, list[ChartEdge]] = Factory(lambda: defaultdict(list))
    source_boxes: dict[_Names, int] = Factory(dict)

    def build(self, states: Collection[str], edges: Iterable[ChartEdge]) -> Picture:
        bundles: dict[tuple[_Names, _Names], list[ChartEdge]] = defaultdict(list)
        for edge in edges:
            if edge.is_loop or self.listed:
                self.rows[edge.sources].append(edge)
            if not edge.is_loop:
                bundles[edge.sources, edge.targets].append(edge)
        self.indexes = {name: index for index, name in enumerate(states)}
        self.boxes = [self._state_box(name) for name in states]
        arrows = tuple(arrow for bundle in bundles.values() for arrow in self._arrows(bundle))
        starts_here = self.outline.entered(self.outline.initial) in self.indexes
        initial = self.indexes[self.outline.initial] if starts_here else None
        return Picture(self.outline.name, tuple(self.boxes), arrows, initial)

    def _state_box(self, name: str) -> Box:
        state, kind = self.outline.state(name), self.outline.states[name]
        lines: list[Line] = [((TextRole.NAME, name),)]
        if name in self.titles:
            lines.append(((TextRole.PLAIN, self.titles[name]),))
        shape = Shape.STATE
        if state.history:
            shape, lines = Shape.HISTORY, [((TextRole.NAME, _HISTORY_MARKS[state.history]),)]
        elif state.parallel:
            shape, lines[0] = Shape.PARALLEL, (*lines[0], (TextRole.ASIDE, "parallel"))
        elif kind is not StateKind.ACTIVE:
            is_plain = kind is StateKind.ENDED and (self.bare or state.parent is not None)
            word = "final" if is_plain else kind.value
            lines.append(((TextRole.ASIDE, word),))
        return Box(
            tuple(lines),
            kind,
            name,
            (*action_rows(state), *transition_rows(self.rows[name,])),
            faint=self.reached is not None and name not in self.reached,
            shape=shape,
            parent=self.indexes.get(state.parent),
            initial=tuple(self.indexes[each] for each in state.initial if each in self.indexes),
        )

    def _arrows(self, bundle: Sequence[ChartEdge]) -> Iterator[Arrow]:
        outline, sources, targets = self.outline, bundle[0].sources, bundle[0].targets
        ends = heads = [self.indexes[name] for name in targets]
        around_head = outline.state(targets[0]).parent
        if len(targets) > 1 or targets[0] in outline.lineage(outline.state(sources[0]).parent):
            around_head = self._around(targets)
            junction = Box((), shape=Shape.JUNCTION, parent=self.indexes.get(around_head))
            heads = [self._add(junction)]
        is_default = outline.state(sources[0]).history and bundle[0].event == EVENTLESS
        if is_default:
            bundle = [evolve(edge, event="default") for edge in bundle]
        arrow = Arrow(
            self._tail(sources, inwards=sources[0] in outline.lineage(around_head)),
            heads[0],
            () if self.listed else tuple(arrow_lines(bundle)),
            back=outline.states[sources[0]].is_ending,
            taken=None if self.reached is None else any(edge.count for edge in bundle),
            transitions=tuple(index for edge in bundle for index in edge.transitions),
        )
        yield arrow
        if heads is not ends:
            yield from (evolve(arrow, source=heads[0], target=end, lines=()) for end in ends)

    def _around(self, names: _Names) -> str | None:
        """The innermost state that holds them all."""
        first, *others = (
            list(self.outline.lineage(self.outline.state(name).parent)) for name in names
        )
        return next((name for name in first if all(name in other for other in others)), None)

    def _tail(self, sources: _Names, inwards: bool) -> int:
        if len(sources) == 1 and not inwards:
            return self.indexes[sources[0]]
        if sources not in self.source_boxes:
            parent: str | None
            if len(sources) == 1:
                lead, parent, rows = "from anywhere in", sources[0], []
            else:
                lead, parent = "from any of", self.outline.state(sources[0]).parent
                rows = self.rows[sources]
            names = wrap(
                ", ".join(sources), ARROW_WIDTH, break_long_words=False, break_on_hyphens=False
            )
            box = Box(
                (((TextRole.ASIDE, lead),), *(((TextRole.PLAIN, line),) for line in names)),
                rows=tuple(transition_rows(rows)),
                shape=Shape.SOURCES,
                parent=self.indexes.get(parent),
            )
            self.source_boxes[sources] = self._add(box)
        return self.source_boxes[sources]

    def _add(self, box: Box) -> int:
        self.boxes.append(box)
        return len(self.boxes) - 1
