"""Follows a log's records through the charts in its header, with none of the machine's code."""

from collections import Counter
from typing import NamedTuple

from loopchart.audit.format import Header, Move, Record


class Hop(NamedTuple):
    """A transition that a part took.

    `transition` is its place in the chart. It is None for one that the header does not have: a
    raised limit, or a transition that the chart gained before the run was resumed.
    """

    move: Move
    chart: int
    transition: int | None


class Trail:
    """Where each part of a run stands, and the ways that it went. The root is the part None.

    Attributes:
        counts: For each chart, how often each of its transitions was taken, by any part.
    """

    def __init__(self, header: Header) -> None:
        self.charts = charts = header.charts
        self.states: dict[str | None, str] = {None: charts[0].initial}
        self.counts = [Counter[int]() for _ in charts]
        self._chart_of: dict[str | None, int] = {None: 0}
        self._places = [
            {
                (each.source, each.event, each.guard, each.target): place
                for place, each in enumerate(chart.transitions)
            }
            for chart in charts
        ]

    def follow(self, record: Record) -> list[Hop]:
        if record.event is None or record.source is None or record.target is None:
            return []
        first = Move(record.part, record.event, record.source, record.target, record.guard)
        return [self._hop(move) for move in (first, *record.moves)]

    def _hop(self, move: Move) -> Hop:
        key = (move.source, move.event, move.guard, move.target)
        if move.part not in self._chart_of:
            self._chart_of[move.part] = self._find_chart(move.part or "", key)
        chart = self._chart_of[move.part]
        transition = self._places[chart].get(key)
        if transition is not None:
            self.counts[chart][transition] += 1
        self.states[move.part] = move.target
        return Hop(move, chart, transition)

    def _find_chart(self, part: str, first_hop: tuple[str, str, str | None, str]) -> int:
        """A nested loop's part is named for its chart. Any other is known by its first hop."""
        _, slash, nested = part.partition("#")[0].rpartition("/")
        return max(
            range(len(self.charts)),
            key=lambda place: (
                first_hop in self._places[place],
                bool(slash) and self.charts[place].name == nested,
                place > 0,
            ),
        )
