"""One run that holds stand-ins, and every path of the real step from one of its states."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from math import inf
from typing import Any, NamedTuple

from loopchart.engine.effects import SLEEP
from loopchart.engine.errors import EventRefused
from loopchart.engine.events import Extend
from loopchart.engine.execution import Execution
from loopchart.engine.machine import Machine
from loopchart.engine.part import Part
from loopchart.engine.prover import checks, inputs
from loopchart.engine.prover.abstraction import Abstraction, Update
from loopchart.engine.prover.calls import CallInterpreter
from loopchart.engine.prover.costs import Costs
from loopchart.engine.prover.declaration import Declaration, Invariant
from loopchart.engine.prover.domains import (
    cases_of,
)
from loopchart.engine.prover.inputs import Input, InputKind, pending_calls
from loopchart.engine.prover.memo import Memo, Reads
from loopchart.engine.prover.nested import Figures, NestedLoops, WayToRest
from loopchart.engine.prover.objects import Snapshot, contents
from loopchart.engine.prover.oracle import Oracle
from loopchart.engine.prover.rules import Rules
from loopchart.engine.prover.space import Cost, Path
from loopchart.engine.prover.stand_ins import (
    Origin,
    Refine,
    Source,
    Unknown,
    Unsupported,
    refine,
    refuse,
    settled,
)
from loopchart.engine.records import Step
from loopchart.engine.table import State, Transition


class AbstractState(NamedTuple):
    """A shape: what some states share, which differ only in their slots.

    Attributes:
        least_ms: The least running time so far, and then what each pending call adds to it if it
            lasts until its deadline. All are 0 unless the search keeps time.
    """

    snapshot: Snapshot
    memory: list[Any]
    least_ms: tuple[float, ...]
    rests_in: State | None
    is_final: bool


class Successor(NamedTuple):
    """Where a path leads; or else, with a `fault`, why it leads nowhere."""

    path: Path
    shape: int = 0
    updates: tuple[Update, ...] = ()
    cost: Cost = ()
    fault: BaseException | None = None
    is_deliberate: bool = False


class _AbstractExecution(Execution[Any]):
    """Its contexts hold unknown times, to which nothing need be added."""

    loops: NestedLoops | None = None

    def elapsed_at(self, now_ms: int) -> int:
        return 0

    def select(self, part: Part, name: str, event: object) -> Transition | None:
        if part.nested and self.loops is not None:
            return self.loops.select(part, name)
        return super().select(part, name, event)


class Subject(NamedTuple):
    """What a search is of.

    Attributes:
        declarations: The machine's own, and then those of the loops that are explored within it.
        figures_of: Gives those of a nested loop, which is then not explored within it.
        start: A part of a real run, to begin from in place of the start.
        is_real: Whether a real run can follow the search, and so show a fault.
        keeps_time: Whether a state holds the least running time, for a loop that only time ends.
    """

    machine: Machine[Any]
    declarations: list[Declaration]
    figures_of: Callable[[Machine[Any]], Figures] | None = None
    start: Part | None = None
    is_real: bool = True
    keeps_time: bool = False


class SymbolicRun:
    """It is put back into a shape for each path.

    Args:
        tracked: The fields and branches that are known to decide.

    Attributes:
        known_paths: By shape and kind of input, for `Oracle.paths`.
        paths_taken: How much work it has done, in steps.
    """

    def __init__(self, subject: Subject, actors: tuple[str, ...], tracked: set[Any]) -> None:
        self.oracle = oracle = Oracle()
        declarations, keeps_time = subject.declarations, subject.keeps_time
        machine, self._is_real = subject.machine, subject.is_real
        for each in contents([machine], into_shared=True):
            if type(each) is Unknown:  # a nested loop's share of a budget, say
                each.oracle = oracle
        machines = [machine, *(inner for _, inner in machine.nested())]
        packages = {type(each).__module__.partition(".")[0] for each in machines}
        self._run = run = inputs.unbounded(_AbstractExecution(machine, "proof"))
        self.interpreter = CallInterpreter(
            run, oracle, tracked, frozenset({"loopchart", *packages})
        )
        self.interpreter.keep_out("ctx.config", machine)
        for function in (function for each in declarations for function in each.opaque):
            self.interpreter.leave_out(function)
        self._declaration, self._keeps_time = declarations[0], keeps_time
        self._assumed = [e for d in declarations for e in d.assumptions if type(e) is Invariant]
        self._tracked = tracked
        self._loops = run.loops = subject.figures_of and NestedLoops(oracle, subject.figures_of)
        if subject.start is not None:
            inputs.put_at(run, subject.start)
        self.abstraction = Abstraction(run, oracle, tracked, declarations, self._loops)
        self._rules = Rules(run, self.interpreter, self.abstraction, self._loops)
        self.costs = Costs(run, oracle, actors, self._declaration.time_budget_ms)
        memory = [each.initially for each in self._declaration.invariants]
        self.shapes = [AbstractState(Snapshot(run), memory, (0,), None, False)]
        self._numbers: dict[Hashable, int] = {}
        self._observes = any(type(each).observe is not Machine.observe for each in machines)
        self.known_paths: dict[Hashable, dict[Hashable, Memo[Any]]] = {}
        self.paths_taken = 0

    def outcomes(self, number: int, by_operator: bool) -> Iterator[tuple[Successor | None, Reads]]:
        """The oracle's slots say which of the shape's states they are for."""
        known = self.known_paths.setdefault((number, by_operator), {})
        return self.oracle.paths(partial(self._outcome, self.shapes[number], by_operator), known)

    def _outcome(self, shape: AbstractState, by_operator: bool) -> Successor | None:
        shape.snapshot.restore()
        self.paths_taken += 1
        oracle, happening = self.oracle, Input(InputKind.COMMAND)
        taken: list[Any] = []
        try:
            if shape is self.shapes[0] and (calls := pending_calls(self._run)):  # it is under way
                arrival = self._arrive([], (0,) * (1 + len(calls)), self.costs.of(calls))
                return Successor(Path(happening, [], []), *arrival)
            if not (choices := self._inputs(by_operator)):
                return None
            happening = choices[oracle.choose(len(choices))]
            if isinstance(happening.value, type):
                happening = happening._replace(value=self._rules.stand_in(happening.value))
            arrived = self._take(happening, shape, taken)
        except (Exception, Unsupported) as fault:
            if by_operator and isinstance(fault, EventRefused):
                return None
            return self._failed(Path(happening, oracle.answers, taken), fault)
        return arrived and Successor(Path(happening, oracle.answers, taken), *arrived)

    def _failed(self, path: Path, fault: BaseException) -> Successor:
        return Successor(
            path, fault=fault, is_deliberate=fault is self.interpreter.raised_on_purpose
        )

    def _inputs(self, by_operator: bool) -> list[Input]:
        run, declared = self._run, self._declaration.commands
        if not by_operator:
            return [*inputs.outcomes(run, self._observes, self._loops is not None)]
        if callable(declared):
            declared = self._rules.apply(declared, run.root.context, run.root.state.name)
        commands = inputs.usual_commands(run.root) if declared is None else declared
        return [
            Input(InputKind.COMMAND, None, each)
            for each in commands
            if self._is_real or type(each) is not Extend
        ]

    def _take(
        self, happening: Input, shape: AbstractState, taken: list[Any]
    ) -> tuple[int, tuple[Update, ...], Cost] | None:
        run, oracle, root = self._run, self.oracle, self._run.root.context
        call = None if happening.call is None else pending_calls(run)[happening.call]
        least_ms = shape.least_ms[0]
        loops = self._loops.charged if self._loops else []
        loops.clear()
        if call is not None and (happening.kind is InputKind.TIMEOUT or call.actor == SLEEP):
            least_ms += shape.least_ms[1 + (happening.call or 0)]
        if least_ms:
            (origin,) = root.elapsed_ms.depends_on  # type: ignore[attr-defined]
            root.elapsed_ms = oracle.unknown(origin, (int,), least_ms, inf)  # type: ignore[assignment]
        if happening.kind is InputKind.REPORT and call is not None:
            late = oracle.unknown(Origin(Source.INPUT, "its lateness"), cases_of(bool))
            if call.part.nested and not self._loops:
                self._rules.perform(
                    call.part.machine.observe, call.part.context, happening.value, None, late
                )
            self._rules.perform(run.machine.observe, root, happening.value, call.node, late)
            return self._arrive(shape.memory, shape.least_ms, self.costs.of([]))
        try:
            event = inputs.event_of(happening, call, self._rules.apply)
        except Exception as error:
            if happening.kind is InputKind.WRAPPED and error is self.interpreter.raised_on_purpose:
                return None  # that counts as an exception from the actor
            raise
        if any(self._rules.rules_out(each, event) for each in self._assumed):
            return None
        step = self._rules.advance(event, call)
        self.paths_taken += len(step.moves) // 6  # a long step counts as several
        taken += (step.transition, *(transition for _, transition in step.moves))
        if not all(self._rules.apply(each.holds, step, root, None) for each in self._assumed):
            return None
        memory = checks.remembered(self._declaration, step, root, shape.memory, self._rules.recall)
        cost = self.costs.of([each for each in step.calls if each.number in run.pending], loops)
        return self._arrive(memory, self._least_ms(least_ms, step), cost)

    def _least_ms(self, least_ms: float, step: Step) -> tuple[float, ...]:
        if not self._keeps_time:
            return (0,) * (1 + len(self._run.pending))
        least_ms = min(least_ms, self.oracle.bounds(self._run.root.context.elapsed_ms)[0])
        lengths = (
            self.costs.deadline(each) if each in step.calls else 0
            for each in pending_calls(self._run)
        )
        return least_ms, *(max(0, self.oracle.bounds(each)[0]) for each in lengths)

    def _arrive(
        self, memory: list[Any], least_ms: tuple[float, ...], cost: Cost
    ) -> tuple[int, tuple[Update, ...], Cost]:
        run, abstraction = self._run, self.abstraction
        rests_in = run.root.state if run.is_at_rest() else None
        is_final = rests_in is not None and not rests_in.transitions
        key: Hashable = rests_in
        if is_final and rests_in not in self._tracked:
            abstraction.updates = []
        else:
            key = abstraction.shape(memory), least_ms
        if (number := self._numbers.get(key)) is None:
            memory = memory if key is rests_in else abstraction.forget()
            number = self._numbers[key] = len(self.shapes)
            self.shapes.append(AbstractState(Snapshot(run), memory, least_ms, rests_in, is_final))
        return number, tuple(abstraction.updates), cost

    def endings(self, number: int) -> Iterator[tuple[WayToRest | Successor | None, Reads]]:
        """How a run rests in a shape with no call pending, or else a promise that it breaks.

        Most machines say that by the state alone, so it is first tried with no context at all.
        """
        shape = self.shapes[number]
        known = self.known_paths.setdefault(
            number if shape.rests_in in self._tracked else shape.rests_in, {}
        )
        return self.oracle.paths(partial(self._ending, shape), known)

    def _ending(self, shape: AbstractState) -> WayToRest | Successor | None:
        shape.snapshot.restore()
        run, oracle = self._run, self.oracle
        state = run.root.state
        # Only a final state has lost its context, so that the search must start again to have it.
        whole = Origin(Source.UNTRACKED if shape.is_final else Source.JOIN, "the context", state)
        ctx = run.root.context if state in self._tracked else oracle.unknown(whole)
        oracle.refining = False  # nothing is tracked for the sake of a reason or a result
        try:
            if self._declaration.promises and oracle.choose(2):
                result = self._rules.apply(run.machine.result, state.name, ctx, joins=True)
                checks.check_promises(self._declaration, result, self._rules.apply)
                return None
            rest = self._rules.apply(run.machine.rest, state.name, ctx, joins=True)
            status, kind = oracle.forced(rest.status), oracle.forced(rest.kind)
            for each in (status, kind):
                if type(each) is Unknown:
                    refuse(each, "`rest` gives a status that depends on")
            if state not in self._tracked and (status, kind) != (state.name, state.kind):
                raise Refine([whole])
            origins = cause.depends_on if type(cause := settled(rest.cause)) is Unknown else ()
            if joined := [each for each in origins if each.source is Source.JOIN and each != whole]:
                raise Refine(joined)
            return WayToRest(state, status, kind, ... if type(cause) is Unknown else cause)
        except (Exception, Unsupported) as fault:
            if state not in self._tracked:
                raise Refine([whole]) from None
            for question, _ in oracle.answers:
                refine(question)
            return self._failed(Path(Input(InputKind.REPORT), oracle.answers, []), fault)
        finally:
            oracle.refining = True
