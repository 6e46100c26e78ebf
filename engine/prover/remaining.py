"""The worst case from where a run rests, if it is given one command and nothing more."""

from collections.abc import Iterable
from copy import deepcopy
from math import inf
from typing import Any

from loopchart.engine.part import Part
from loopchart.engine.prover.declaration import Bound, Declaration, Invariant
from loopchart.engine.prover.explorer import Explorer, NotProved
from loopchart.engine.prover.inputs import Input, InputKind
from loopchart.engine.prover.stand_ins import Refine
from loopchart.engine.prover.symbolic_run import Successor, SymbolicRun
from loopchart.engine.prover.verify import declaration_of

_MOST_STATES = 600
"""A person is waiting for the figure, and this many take about a second."""


def remaining_bound(
    part: Part, command: object, assumptions: Iterable[Invariant] = ()
) -> Bound | None:
    """For a loop at rest that has no parts of its own. None if the search finds no bound."""
    declared = declaration_of(part.machine)
    declaration = declared._replace(
        invariants=(),
        promises={},
        max_commands=0,
        time_budget_ms=None,
        assumptions=(*declared.assumptions, *assumptions),
    )
    tracked: set[Any] = {(kind, name) for kind in declared.reads for name in declared.reads[kind]}
    while True:
        explorer = _ExplorerFromRest(part, command, declaration, tracked)
        try:
            order = explorer.explore()
        except Refine as more:
            tracked |= {each.key for each in more.origins}
        except NotProved:
            return None
        else:
            *calls, backoff_ms, time_ms = next(explorer.space.worst_costs(order))[0]
            counts = dict(zip(explorer.space.actors, map(int, calls), strict=True))
            return Bound(counts, backoff_ms, None if time_ms == inf else time_ms)


class _RunFromRest(SymbolicRun):
    def begin_at(self, part: Part, command: object) -> None:
        """The command takes the place of the start."""
        root, config = self._run.root, part.context.config
        root.state, root.context = part.state, deepcopy(part.context, {id(config): config})
        self.shapes[0] = self.shapes[0]._replace(snapshot=self._snapshots.take(self._run))
        self._command = command

    def _inputs(self, by_operator: bool) -> list[Input]:
        if self._run.pending:
            return super()._inputs(by_operator)
        return [Input(InputKind.COMMAND, None, self._command)]


class _ExplorerFromRest(Explorer):
    """It wants only figures. A witness would begin at the start, so no fault is shown."""

    def __init__(
        self, part: Part, command: object, declaration: Declaration, tracked: set[Any]
    ) -> None:
        machine = part.machine
        super().__init__(machine, [declaration], _MOST_STATES, tracked, False)
        self.run = run = _RunFromRest(machine, [declaration], self.space.actors, tracked, False)
        run.begin_at(part, command)

    def _rest(self, state: int) -> None:
        pass

    def _show(self, state: int, outcome: Successor, is_step: bool) -> None:
        if outcome.fault is not self.run.interpreter.raised_on_purpose:
            raise NotProved(str(outcome.fault))

    def _ending_order(self) -> list[int]:
        if len(order := self.space.ending_order()) < len(self.space.arcs):
            raise NotProved("a run may go round for ever")
        return order
