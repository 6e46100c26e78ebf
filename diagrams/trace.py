"""Follows a log's records through the charts in its header, with none of the machine's code."""

from collections import Counter
from typing import NamedTuple

from loopchart.audit.format import Header, Move, Record


class TracedMove(NamedTuple):
    """A transition that a part took.

    `transition` is its index in the chart. It is None for one that the header does not have: a
    raised limit, or a transition that the chart gained before the run was resumed.
    """

    move: Move
    chart: int
    transition: int | None


class Trace:
    """Where each part of a run stands, and the transitions that it took. The root is the part None.

    Attributes:
        counts: For each chart, how often each of its transitions was taken, by any part.
    """

    def __init__(self, header: Header) -> None:
        self.charts = charts = header.charts
        self.states: dict[str | None, str] = {None: charts[0].initial}
        self.counts = [Counter[int]() for _ in charts]
        self._chart_of: dict[str | None, int] = {None: 0}
        self._indexes = [
            {
                (each.source, each.event, each.guard, each.target): index
                for index, each in enumerate(chart.transitions)
            }
            for chart in charts
        ]

    def follow(self, record: Record) -> list[TracedMove]:
        if record.event is None or record.source is None or record.target is None:
            return []
        first = Move(record.part, record.event, record.source, record.target, record.guard)
        return [self._trace(move) for move in (first, *record.moves)]

    def _trace(self, move: Move) -> TracedMove:
        key = (move.source, move.event, move.guard, move.target)
        if move.part not in self._chart_of:
            self._chart_of[move.part] = self._find_chart(move.part or "", key)
        chart = self._chart_of[move.part]
        transition = self._indexes[chart].get(key)
        if transition is not None:
            self.counts[chart][transition] += 1
        self.states[move.part] = move.target
        return TracedMove(move, chart, transition)

    def _find_chart(self, part: str, first_move: tuple[str, str, str | None, str]) -> int:
        """A nested loop's part is named for its chart. Any other is known by its first move."""
        _, slash, nested = part.partition("#")[0].rpartition("/")
        return max(
            range(len(self.charts)),
            key=lambda index: (
                first_move in self._indexes[index],
                bool(slash) and self.charts[index].name == nested,
                index > 0,
            ),
        )
