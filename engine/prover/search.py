"""Explores, and explores again whenever it learns of something more that decides."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from math import inf
from typing import Any

from loopchart.engine.errors import ChartError, suggest
from loopchart.engine.machine import Machine
from loopchart.engine.part import Part
from loopchart.engine.prover.declaration import Bound, Declaration, Invariant
from loopchart.engine.prover.domains import fields_of
from loopchart.engine.prover.explorer import Explorer, NotProved
from loopchart.engine.prover.nested import Figures
from loopchart.engine.prover.space import Cost, Space
from loopchart.engine.prover.stand_ins import Refine, Unknown
from loopchart.engine.prover.symbolic_run import Subject

_MOST_STATES_WITH_TIME = 5_000


class Search:
    """`run` raises `NotProved` or `Violated`, and `explorer` then says how far it came.

    Attributes:
        worst: The most still to come from each state: with no command, with one, and so on.
    """

    explorer: Explorer
    worst: list[list[Cost]]

    def __init__(self, subject: Subject) -> None:
        self.subject, self.declaration = subject, subject.declarations[0]
        self._tracked: set[Any] = {
            (kind, name)
            for each in subject.declarations
            for kind in each.reads
            for name in each.reads[kind]
        }

    def run(self, max_states: int) -> Figures:
        with _no_collecting():
            try:
                self._refine(self.subject, max_states)
            except NotProved as first:
                if not any(each.key == (None, "elapsed_ms") for each in first.origins):
                    raise
                try:
                    timed = self.subject._replace(keeps_time=True)
                    self._refine(timed, min(max_states, _MOST_STATES_WITH_TIME))
                except NotProved:
                    raise first from None
        return Figures(self.most(0), self.most(-1), (*self.explorer.endings,), self._first_calls())

    def _first_calls(self) -> tuple[str, ...] | None:
        space = self.explorer.space
        costs = [cost for _, cost in space.arcs[0]]
        if not all(any(cost[:-2]) and not cost[-2] for cost in costs):
            return None
        return tuple(actor for at, actor in enumerate(space.actors) if any(c[at] for c in costs))

    def most(self, commands: int) -> Bound:
        *calls, backoff_ms, time_ms = self.worst[commands][0]
        budget_ms: Any = self.declaration.time_budget_ms
        if budget_ms is not None:
            if type(budget_ms) is Unknown:
                budget_ms = budget_ms.at_first[2]
            if commands:  # they may have raised it
                budget_ms = max(budget_ms, self.explorer.run.costs.latest_deadline_ms)
            backoff_ms, time_ms = min(backoff_ms, budget_ms), min(time_ms, budget_ms)
        return Bound(
            dict(zip(self.explorer.space.actors, map(int, calls), strict=True)),
            _tidy(backoff_ms),
            None if time_ms == inf else _tidy(time_ms),
        )

    def _refine(self, subject: Subject, max_states: int) -> None:
        steps = 0
        while True:
            self.explorer = explorer = Explorer(subject, max_states, self._tracked, steps)
            try:
                costs = explorer.space.worst_costs(explorer.explore())
            except Refine as more:
                keys, steps = {each.key for each in more.origins}, explorer.run.paths_taken
                assert not keys <= self._tracked
                self._tracked |= keys
            else:
                self.worst = list(islice(costs, explorer.commands + 1))
                return


def remaining_bound(loop: Part, max_states: int, *assumed: Invariant) -> Bound | None:
    """From where a loop of a real run stands, with no operator. None if no bound is found."""
    declared = declaration_of(loop.machine)
    declaration = figures_only(declared)._replace(
        max_commands=0, time_budget_ms=None, assumptions=(*declared.assumptions, *assumed)
    )
    subject = Subject(loop.machine, [declaration], start=loop, is_real=False)
    try:
        return Search(subject).run(max_states).most
    except NotProved:
        return None


def playable_space(machine: Machine[Any], max_states: int, is_exact: bool) -> Space:
    """As far as a search comes that explores nested loops too, so that runs can follow it.

    Args:
        is_exact: It follows `opaque` functions and, in a loop, tracks the fields that it `ignores`.
    """
    machines = {type(each): each for _, each in ((None, machine), *machine.nested())}
    declarations = [*map(declaration_of, machines.values())]
    if is_exact:
        declarations = [
            each._replace(opaque=(), ignores=each.ignores if machine.part_charts else {})
            for each in declarations
        ]
    search = Search(Subject(machine, declarations))
    with suppress(NotProved):
        search.run(max_states)
    return search.explorer.space


def figures_only(declaration: Declaration) -> Declaration:
    return declaration._replace(invariants=(), promises={})


def declaration_of(machine: Machine[Any]) -> Declaration:
    declaration, actors = machine.declaration(), machine.compiled.actors
    if not isinstance(declaration, Declaration):
        raise ChartError(f"{machine.name}.declaration() must return a Declaration")
    for actor in declaration.outcomes.keys() - actors.keys():
        raise ChartError(f"{machine.name} has no actor {actor!r}{suggest(actor, actors)}")
    for kind, names in (*declaration.reads.items(), *declaration.ignores.items()):
        known = fields_of(kind) if isinstance(kind, type) else None
        if known is None or isinstance(names, str):
            raise ChartError(
                f"a declaration lists fields by class, as in {{MyContext: ['rounds']}}, "
                f"not {{{kind!r}: {names!r}}}"
            )
        for name in set(names) - known.keys():
            raise ChartError(f"{kind.__name__} has no field {name!r}{suggest(name, known)}")
    return declaration


@contextmanager
def _no_collecting() -> Iterator[None]:
    """The search keeps all that it makes, so collecting would only walk it again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _tidy(ms: float) -> float:
    return int(ms) if ms == int(ms) else ms
