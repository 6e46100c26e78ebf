"""Follows a log's records through the charts that it holds, with none of the machine's code."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from loopchart.audit.format import Header, Move, Record, decode
from loopchart.audit.tags import plain
from loopchart.engine.outline import Outline
from loopchart.engine.records import MENDED_CONFIG, NoteKind


class TracedMove(NamedTuple):
    """A transition that a part took, with its chart's index in the trace and its own in the chart.

    `transition` is None for one that the chart does not have, such as a raised limit.
    """

    move: Move
    chart: int
    transition: int | None


class TracedChart:
    """One version of a chart.

    Attributes:
        since: The record from which it was in force, or 0 for the header.
        counts: How often each of its transitions was taken, by any part.
    """

    def __init__(self, outline: Outline, since: int) -> None:
        self.outline, self.since = outline, since
        self.counts = Counter[int]()
        self._indexes: dict[tuple[str, str, str | None], list[int]] = defaultdict(list)
        for index, each in enumerate(outline.transitions):
            self._indexes[each.source, each.event, each.guard].append(index)

    def find(self, move: Move) -> int | None:
        """A log names innermost states. The transition may be of a compound state round either."""
        outline = self.outline
        for source in outline.lineage(move.source):
            for index in self._indexes.get((source, move.event, move.guard), ()):
                each = outline.transitions[index]
                stays = each.internal and each.target == source and move.target == move.source
                if stays or outline.entered(each.target) == move.target:
                    return index
        return None


class Trace:
    """Where each part of a run stands, and the transitions that it took. The root is the part None.

    Attributes:
        charts: The header's, and then each that a newer version of the machine changed or added.
        config: The header's, or that of the latest edit.
    """

    def __init__(self, header: Header) -> None:
        self.charts = [TracedChart(outline, 0) for outline in header.charts]
        self.config, root = header.config, header.charts[0]
        self.states: dict[str | None, str] = {None: root.entered(root.initial)}
        self._in_force = list(range(len(self.charts)))
        self._chart_of: dict[str | None, int] = {None: 0}

    def follow(self, record: Record) -> list[TracedMove]:
        if record.upgrade is not None:
            self._upgrade(record.upgrade.charts, record.n)
        if record.note is NoteKind.MENDED and MENDED_CONFIG in (mend := plain(record.payload)):
            self.config = decode(mend[MENDED_CONFIG])
        if record.event is None or record.source is None or record.target is None:
            return []
        first = Move(record.part, record.event, record.source, record.target, record.guard)
        return [self._trace(move) for move in (first, *record.moves)]

    def versions(self, name: str) -> list[TracedChart]:
        return [chart for chart in self.charts if chart.outline.name == name]

    def _upgrade(self, outlines: Sequence[Outline], since: int) -> None:
        before = {self.charts[index].outline.name: index for index in self._in_force}
        self._in_force = []
        for outline in outlines:
            index = before.get(outline.name)
            if index is None or self.charts[index].outline != outline:
                index = len(self.charts)
                self.charts.append(TracedChart(outline, since))
            self._in_force.append(index)
        self._chart_of = {None: self._in_force[0]}

    def _trace(self, move: Move) -> TracedMove:
        if move.part not in self._chart_of:
            self._chart_of[move.part] = self._find_chart(move)
        index = self._chart_of[move.part]
        transition = self.charts[index].find(move)
        if transition is not None:
            self.charts[index].counts[transition] += 1
        self.states[move.part] = move.target
        return TracedMove(move, index, transition)

    def _find_chart(self, first: Move) -> int:
        """A nested loop's part is named for its chart. Any other is known by its first move."""
        _, slash, nested = (first.part or "").partition("#")[0].rpartition("/")
        return max(
            self._in_force,
            key=lambda index: (
                self.charts[index].find(first) is not None,
                bool(slash) and self.charts[index].outline.name == nested,
                index != self._in_force[0],
            ),
        )
