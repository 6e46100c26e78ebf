"""Tries every move in every state, breadth first, so that the first fault found is the nearest.

A run with no operator is explored first, then all that one command can add, and so on. A state
that was reached with fewer commands can do all that it could with more, so it is never redone.
"""

import gc
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from heapq import heappop, heappush
from typing import Any

from loopchart.engine.effects import SLEEP, Call
from loopchart.engine.errors import (
    ChartError,
    EventRefused,
    RunInterrupted,
    describe_error,
)
from loopchart.engine.machine import Machine
from loopchart.engine.prover.fields import Fields
from loopchart.engine.prover.moves import Declarations, Input, Simulator, deadline_ms
from loopchart.engine.prover.snapshot import Camera, Snapshot
from loopchart.engine.prover.space import Arcs, Cost, Edge, Route, Space
from loopchart.engine.prover.watch import Watch, watched_execution
from loopchart.engine.records import Step
from loopchart.engine.states import StateKind
from loopchart.engine.table import Transition
from loopchart.engine.usage import Usage


class Stop(Exception):
    """Why there is no proof, and the moves that show it."""

    def __init__(self, reason: str, route: Route | None = None, cycle: int = 0) -> None:
        super().__init__(reason)
        self.route = route
        self.cycle = cycle  # how many of the last moves can repeat for ever


class Violated(Stop):
    """The machine is at fault."""


class Undeclared(Stop):
    """The declaration is at fault: states may have been merged that differ."""


class TooLarge(Stop):
    """The search reached its limit."""


class Explorer:
    """One run, put back into each of its states in turn.

    Attributes:
        endings: Each status at which a run can rest.
        last_fired: The last firing of each transition, which has the longest history.
        returned: The kinds of event that each actor was seen to give, by machine class.
        snapshots: Of each state that something can follow.
        latest_deadline_ms: The running time by which every call has ended.
    """

    def __init__(self, machine: Machine[Any], declarations: Declarations, max_states: int) -> None:
        self.machine = machine
        self.declarations = declarations
        self.declaration = self.declarations.root
        self.fields = Fields([self.declaration, *self.declarations.nested.values()])
        self.watch = Watch(self.fields)
        self.run = watched_execution(machine, self.watch)
        self.simulator = Simulator(self.run, self.declarations)
        self.machines = [machine, *(inner for _, inner in machine.nested())]
        actors = (name for each in self.machines for name in each.actors if each.needs_actor(name))
        self.space = Space(tuple(dict.fromkeys(actors)))
        self.endings: dict[str, StateKind] = {}
        self.last_fired: dict[Transition, Edge] = {}
        self.returned: dict[tuple[type[Machine[Any]], str], set[type]] = {}
        self.snapshots: dict[int, Snapshot] = {}
        self.latest_deadline_ms = 0.0
        self._max_states = max_states
        self._camera = Camera()
        self._numbers: dict[Hashable, int] = {}
        self._memories: list[tuple[Hashable, ...]] = []
        self._free: Cost = (0,) * (len(self.space.actors) + 2)
        self._commands_sent = 0
        self._untried: dict[int, list[Input]] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        classes = {*self.fields.classes, *(type(part.context) for part in self.run.parts.values())}
        for machine in self.machines:
            classes.update([machine.context, *machine.blueprint.event_names])
        # The search keeps all that it makes, so collecting would only walk it again and again.
        collecting = gc.isenabled()
        gc.disable()
        try:
            with self.watch.over(classes - {Usage}):
                yield
        finally:
            if collecting:
                gc.enable()

    def explore(self) -> None:
        """Call it while `watching`. Raises `Stop`."""
        depths, memory = self.space.depths, [each.initially for each in self.declaration.invariants]
        self._add(0, 0, tuple(memory), self._open_commands())
        agenda = [(0, 0, False)]
        while agenda:
            while agenda:
                depth, state, by_operator = heappop(agenda)
                known = len(depths)
                self._expand(state, by_operator)
                for found in range(known, len(depths)):
                    if found in self.snapshots:
                        heappush(agenda, (depth + 1, found, False))
            self._commands_sent += 1
            agenda = sorted((depths[state], state, True) for state in self._untried)

    def _open_commands(self) -> list[Input]:
        is_last = self._commands_sent == self.declaration.max_commands
        return [] if is_last else self.simulator.commands()

    def take(self, move: Input) -> Step:
        self.watch.armed = True
        try:
            return self.simulator.take(move)
        finally:
            self.watch.armed = False

    def reached(self) -> Hashable:
        """The state that the run is in now."""
        state = self.run.root.state
        return self.fields.key_of(self.run) if state.transitions else state

    def sampled_firings(self) -> list[Edge]:
        """The first and the last of each transition."""
        return list(dict.fromkeys([*self.space.fired.values(), *self.last_fired.values()]))

    def _expand(self, state: int, by_operator: bool) -> None:
        restore = self.snapshots[state].restore
        restore()
        if by_operator:
            moves = [(~number, move) for number, move in enumerate(self._untried.pop(state))]
        else:
            moves = list(enumerate(self.simulator.outcomes()))
        arcs: Arcs = {}
        for number, move in moves:
            if number not in (0, -1):
                restore()
            try:
                step = self._step(move, by_operator)
                if step is not None:
                    arc = self._arrive(state, number, step), self._cost(step)
                    arcs.setdefault(arc, number)
            except (Violated, Undeclared) as stop:
                stop.route = [*self.space.route_to(state), number]
                raise
        if not by_operator:
            self.space.arcs[state] = arcs
        elif arcs:
            self.space.commands[state] = arcs

    def _step(self, move: Input, by_operator: bool) -> Step | None:
        """None if a command is refused."""
        step, fault = None, None
        try:
            step = self.take(move)
        except EventRefused as refusal:
            fault = None if by_operator else f"an outcome is refused: {refusal}"
        except RunInterrupted as error:
            raise ChartError(f"a declared outcome makes no event: {move} ({error})") from None
        except Exception as error:
            fault = str(error) if isinstance(error, ChartError) else describe_error(error)
        if self.watch.trespass is not None:
            raise Undeclared(self.watch.trespass)
        if fault is not None:
            raise Violated(fault)
        return step

    def _arrive(self, state: int, number: int, step: Step) -> int:
        """Check the step, and give the number of the state that it led to."""
        run = self.run
        memory = self._judge(step, self._memories[state])
        is_resting = not (run.pending or run.coordinates)
        commands = self._open_commands() if is_resting and run.root.state.transitions else None
        # Where nothing can follow, only the way in is told apart.
        key = step.transition if is_resting and not commands else (self.fields.key_of(run), memory)
        target = self._numbers.get(key)
        if target is None:
            if not run.pending:
                self._check_rest()
            commands = commands if is_resting else self._open_commands()
            target = self._numbers[key] = self._add(state, number, memory, commands)
        firing, fired = Edge(state, number, target), self.space.fired
        for _, transition in ((None, step.transition), *step.moves):
            if transition.source.transitions.get(
                transition.event
            ):  # unlike the transition made up for a raised limit
                self.last_fired[transition] = firing
                fired.setdefault(transition, firing)
        if (call := step.answers) is not None:
            caller = type(call.part.machine), call.actor
            self.returned.setdefault(caller, set()).add(type(step.payload))
        return target

    def _add(
        self, origin: int, move: int, memory: tuple[Hashable, ...], commands: list[Input] | None
    ) -> int:
        if len(self._memories) >= self._max_states:
            raise TooLarge(f"the search stopped at its limit of {self._max_states:,} states")
        state = self.space.add(origin, move)
        self._memories.append(memory)
        if commands:
            self._untried[state] = commands
        if commands or self.run.pending or not state:
            self.snapshots[state] = self._camera.take(self.run)
        return state

    def _judge(self, step: Step, memories: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
        watch, ctx = self.watch, self.run.root.context
        after, broken = [], None
        watch.armed = True
        try:
            for (name, holds, remember, _), memory in zip(
                self.declaration.invariants, memories, strict=True
            ):
                watch.judge = name
                if not holds(step, ctx, memory):
                    broken = name
                    break
                after.append(None if remember is None else remember(step, ctx, memory))
        except Exception as error:
            why = describe_error(error)
            raise ChartError(f"the invariant {watch.judge!r} raised {why}") from error
        finally:
            watch.armed, watch.judge = False, None
        if watch.trespass is not None:
            raise Undeclared(watch.trespass)
        if broken is not None:
            raise Violated(f"it is not true that {broken}")
        return tuple(after)

    def _check_rest(self) -> None:
        try:
            rest = self.run.rest()
            if rest is None:
                return
            result = self.run.result()
        except Exception as error:
            own_words = isinstance(error, ChartError)
            why = str(error) if own_words else f"making the result raised {describe_error(error)}"
            raise Violated(why) from error
        self.endings.setdefault(rest.status, rest.kind)
        for name, holds in self.declaration.promises.items():
            if not holds(result):
                raise Violated(f"it is not true that {name}")

    def _cost(self, step: Step) -> Cost:
        if not step.calls:
            return self._free
        cost = list(self._free)
        budget_ms = None if self._commands_sent else self.declaration.time_budget_ms
        for call in step.calls:
            if call.number not in self.run.pending:
                continue  # withdrawn within the step, so never made
            longest_ms = max(0, deadline_ms(call))
            self.latest_deadline_ms = max(self.latest_deadline_ms, call.elapsed_ms + longest_ms)
            if budget_ms is not None and self.latest_deadline_ms > budget_ms:
                raise Violated(f"a call to {call.actor} can outlast the time budget")
            if call.actor != SLEEP:
                cost[self.space.actors.index(call.actor)] += 1
            elif not _is_watchdog(call):
                cost[-2] += longest_ms
            parent = call.part.parent
            if not (call.part.nested and parent and any(map(_is_watchdog, parent.calls))):
                cost[-1] += longest_ms
        return tuple(cost)


def _is_watchdog(call: Call) -> bool:
    """A wait beside a nested machine is that machine's deadline, and holds nothing up."""
    child = call.part.child
    return call.actor == SLEEP and child is not None and not child.state.resting
