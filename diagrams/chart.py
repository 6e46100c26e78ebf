"""The picture of a chart, made from its outline alone.

Arrows that crowd a picture are spared in three ways. Transitions between the same two states
share one. So do those that many states have alike, such as `cancel`. A transition that stays in
its state is a row in that state's box.

Where one event has a long run of guards, their order is what a reader needs, and labels strewn
over a dozen arrows hide it. In such a chart every box lists its transitions, and arrows are bare.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from textwrap import wrap

from attrs import evolve, frozen

from loopchart.diagrams.picture import Arrow, Box, BoxRow, Line, Picture, TextRole
from loopchart.engine import Legend, StateKind
from loopchart.engine.outline import Outline

_FEWEST_STATES_TO_POOL = 3
_MOST_GUARDS_ON_ARROWS = 8
_ARROW_WIDTH = 32
_ROW_WIDTH = 48


@frozen
class _Way:
    """A transition, or several that differ only in their sources.

    Attributes:
        rank: Its turn among the guards of its event, or 0 where their order decides nothing.
        transitions: Their indexes in the outline.
    """

    sources: tuple[str, ...]
    event: str
    rank: int
    guard: str | None
    calls: tuple[str, ...]
    target: str
    transitions: tuple[int, ...]
    count: int

    @property
    def stays(self) -> bool:
        return self.sources == (self.target,)


def chart_picture(
    outline: Outline,
    *,
    current: str | None = None,
    counts: Mapping[int, int] | None = None,
    legend: Legend | None = None,
) -> Picture:
    """`counts` says how often a run took each transition, by its index in the outline."""
    ways = _pooled(outline, _ways(outline, counts or {}))
    listed = any(way.rank > _MOST_GUARDS_ON_ARROWS for way in ways)
    picture = _picture(outline, outline.states, ways, listed, of_run=counts is not None)
    key = [f"event  [guard]  {'next state  ' if listed else ''}→ actor called"]
    if any(way.rank for way in ways):
        key.append("numbered guards are tried in order")
    if any(arrow.back for arrow in picture.arrows):
        key.append("dashed: out of an ending")
    boxes = tuple(evolve(box, current=box.name == current) for box in picture.boxes)
    return evolve(picture, boxes=boxes, key="  ·  ".join(key), legend=legend)


def path_picture(outline: Outline, counts: Mapping[int, int]) -> Picture:
    """Only the states that a run reached and the transitions that it took."""
    ways = [way for way in _ways(outline, counts) if way.count]
    seen = {outline.initial, *(name for way in ways for name in (*way.sources, way.target))}
    states = [name for name in outline.states if name in seen]
    return _picture(outline, states, ways, listed=False, of_run=True)


def _picture(
    outline: Outline, states: Iterable[str], ways: Sequence[_Way], listed: bool, of_run: bool
) -> Picture:
    rows, bundles = defaultdict(list), defaultdict(list)
    for way in ways:
        if way.stays or listed:
            rows[way.sources].append(way)
        if not way.stays:
            bundles[way.sources, way.target].append(way)
    reached = {outline.initial, *(way.target for way in ways if way.count)}
    boxes: dict[tuple[str, ...], Box] = {}
    for name in states:
        kind, faint = outline.states[name], of_run and name not in reached
        own_rows = tuple(_rows(rows[name,]))
        boxes[name,] = Box(_state_lines(name, kind), kind, name, own_rows, faint=faint)
    for sources, _ in bundles:
        if sources not in boxes:
            boxes[sources] = Box(_pool_lines(sources), None, rows=tuple(_rows(rows[sources])))
    indexes = {sources: index for index, sources in enumerate(boxes)}
    arrows = tuple(
        Arrow(
            indexes[sources],
            indexes[target,],
            () if listed else tuple(_arrow_lines(bundle)),
            back=outline.states[sources[0]].is_ending,
            taken=any(way.count for way in bundle) if of_run else None,
            transitions=tuple(index for way in bundle for index in way.transitions),
        )
        for (sources, target), bundle in bundles.items()
    )
    return Picture(outline.name, tuple(boxes.values()), arrows, indexes[outline.initial,])


def _ways(outline: Outline, counts: Mapping[int, int]) -> Iterator[_Way]:
    rivals = defaultdict(list)
    for index, each in enumerate(outline.transitions):
        rivals[each.source, each.event].append((index, each))
    for (source, event), group in rivals.items():
        guards = [each.guard for _, each in group]
        opposites = len(guards) == 2 and any(f"not {guard}" in guards for guard in guards)
        for turn, (index, each) in enumerate(group, 1):
            rank = 0 if len(group) == 1 or opposites else turn
            count = counts.get(index, 0)
            yield _Way((source,), event, rank, each.guard, each.calls, each.target, (index,), count)


def _pooled(outline: Outline, ways: Iterator[_Way]) -> list[_Way]:
    """Only an unguarded way is pooled: a guarded one is read beside its rivals."""
    alike: dict[object, list[_Way]] = defaultdict(list)
    for way in ways:
        ending = outline.states[way.sources[0]].is_ending
        alike[way if way.guard or way.stays else (way.event, way.calls, way.target, ending)] += [
            way
        ]
    pooled = []
    for group in alike.values():
        if len(group) < _FEWEST_STATES_TO_POOL:
            pooled += group
        else:
            pooled.append(
                evolve(
                    group[0],
                    sources=tuple(way.sources[0] for way in group),
                    transitions=tuple(way.transitions[0] for way in group),
                    count=sum(way.count for way in group),
                )
            )
    return pooled


def _state_lines(name: str, kind: StateKind) -> tuple[Line, ...]:
    title = ((TextRole.NAME, name),)
    return (title,) if kind is StateKind.ACTIVE else (title, ((TextRole.ASIDE, kind.value),))


def _pool_lines(sources: tuple[str, ...]) -> tuple[Line, ...]:
    names = wrap(", ".join(sources), _ARROW_WIDTH, break_long_words=False, break_on_hyphens=False)
    return (((TextRole.ASIDE, "from any of"),), *(((TextRole.PLAIN, line),) for line in names))


def _arrow_lines(ways: Sequence[_Way]) -> Iterator[Line]:
    event = None
    for way in ways:
        lines = _guard_lines(way, _ARROW_WIDTH)
        if way.event != event:
            lines.insert(0, ((TextRole.EVENT, event := way.event),))
        lines[-1] += _count(way)
        yield from lines
        if way.calls:
            yield _calls(way)


def _rows(ways: Sequence[_Way]) -> Iterator[BoxRow]:
    event = None
    for way in ways:
        heading: Line = ((TextRole.EVENT, way.event),)
        if way.guard and way.event != event:
            yield BoxRow((heading,))
        event = way.event
        outcome = (
            (TextRole.PLAIN, "stays" if way.stays else way.target),
            *_calls(way),
            *_count(way),
        )
        yield BoxRow(
            tuple(_guard_lines(way, _ROW_WIDTH)) or (heading,), outcome, way.transitions[0]
        )


def _guard_lines(way: _Way, width: int) -> list[Line]:
    if way.guard is None:
        return []
    first, *others = f"[{way.guard}]".split(" and ")
    texts = [f"{way.rank}. {first}" if way.rank else first]
    for clause in others:
        if len(longer := f"{texts[-1]} and {clause}") <= width:
            texts[-1] = longer
        else:
            texts.append(f"\N{EN SPACE}\N{EN SPACE}and {clause}")
    return [((TextRole.GUARD, text),) for text in texts]


def _calls(way: _Way) -> Line:
    return ((TextRole.CALL, f"→ {', '.join(way.calls)}"),) if way.calls else ()


def _count(way: _Way) -> Line:
    return ((TextRole.COUNT, f"×{way.count:,}"),) if way.count else ()
