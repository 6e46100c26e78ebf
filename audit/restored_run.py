"""A run that was rebuilt from its log, and what rebuilding it showed."""

from typing import Any

from attrs import frozen

from loopchart.audit.errors import ReplayMismatch
from loopchart.audit.following import Select
from loopchart.audit.stored_form import ABSENT
from loopchart.engine import Call, Machine, Note, Rest, Step
from loopchart.engine.execution import Execution
from loopchart.engine.part import Part
from loopchart.engine.table import Transition

MOST_DIFFERENCES_KEPT = 100
_EXCERPT_LENGTH = 240


@frozen
class Difference:
    """A text that today's code words otherwise. `where` names its place in that step's record."""

    step: int
    where: str
    recorded: str | None
    replayed: str | None


def excerpts(one: str, other: str, length: int = _EXCERPT_LENGTH) -> tuple[str, str]:
    """The two texts, cut to the stretch where they first differ."""
    pairs = enumerate(zip(one, other, strict=False))
    same = next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))
    start = max(0, same - length // 2)

    def cut(text: str) -> str:
        end = start + length
        return f"{'…' if start else ''}{text[start:end]}{'…' if len(text) > end else ''}"

    return cut(one), cut(other)


class RestoredRun(Execution[Any]):
    """Until it moves again, its ending and its result are those that were recorded.

    Attributes:
        differences: The first differences of wording, of `difference_count` in all.
        was_migrated: Whether some of its records were an older version's.
        result_is_recorded: Whether the log vouches for the result that it was restored with.
    """

    def __init__(self, machine: Machine[Any], run_id: str) -> None:
        super().__init__(machine, run_id)
        self.differences: list[Difference] = []
        self.difference_count = 0
        self.was_migrated = self.result_is_recorded = False
        self._select: Select | None = None
        self._rest: Rest | None = None
        self._result: Any = ABSENT
        self._refusal: ReplayMismatch | None = None

    def add_difference(self, difference: Difference) -> None:
        self.difference_count += 1
        if self.difference_count <= MOST_DIFFERENCES_KEPT:
            self.differences.append(difference)

    def keep(self, rest: Rest, result: Any = ABSENT, refusal: ReplayMismatch | None = None) -> None:
        self._rest, self._result, self._refusal = rest, result, refusal

    def reconfigure(self, machine: Machine[Any]) -> None:
        """Raises `EventRefused`, and is of no more use, if its history does not fit."""
        root, before = self.root, self.parts
        root.machine = root.context.config = machine
        machine.reconfigured(root.context)
        self.parts = {None: root}
        for name, chart, context in machine.parts(root.context):
            if name in before:
                self.parts[name], before[name].machine = before[name], machine
            else:
                self.add_part(name, chart, context, root)
        self.parts |= {n: p for n, p in before.items() if p.nested and p.node in self.parts}
        if self.allowance is not None:
            self.allowance.renew(machine)

    def follow(self, select: Select, event: Any, now_ms: int, answers: Call | None) -> Step:
        """Take a step whose transitions `select` chooses."""
        self._select = select
        try:
            return self.advance(event, now_ms, answers)
        finally:
            self._select = None

    def select(self, part: Part, name: str, event: object) -> Transition | None:
        return (self._select or super().select)(part, name, event)

    def rest(self) -> Rest | None:
        return self._rest or super().rest()

    def result(self) -> Any:
        if self._refusal is not None:
            raise self._refusal
        return super().result() if self._result is ABSENT else self._result

    def advance(self, event: Any, now_ms: int, answers: Call | None = None) -> Step:
        step = super().advance(event, now_ms, answers)
        self._rest, self._result, self._refusal = None, ABSENT, None
        return step

    def note(self, *what: Any) -> Note:
        spent = self.root.context.spent
        note = super().note(*what)
        if note.event is not None or self.root.context.spent != spent:
            self._result, self._refusal = ABSENT, None
        return note
