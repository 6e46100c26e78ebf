"""One run that holds stand-ins, and every path of the real step from one of its states."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from math import inf
from types import GeneratorType
from typing import Any, NamedTuple

from loopchart.engine.effects import SLEEP, Call
from loopchart.engine.errors import EventRefused
from loopchart.engine.events import Extend, Start
from loopchart.engine.execution import Execution
from loopchart.engine.machine import Machine
from loopchart.engine.part import Part
from loopchart.engine.prover import checks, inputs
from loopchart.engine.prover.abstraction import Abstraction, Update
from loopchart.engine.prover.calls import CallInterpreter
from loopchart.engine.prover.declaration import Declaration, Invariant
from loopchart.engine.prover.domains import (
    Exactly,
    assembled,
    cases_of,
    class_of,
    fields_of,
    range_of,
)
from loopchart.engine.prover.inputs import Input, InputKind, deadline_ms, pending_calls
from loopchart.engine.prover.memo import Memo, Reads
from loopchart.engine.prover.nested import AT_WORK, Ending, Figures, NestedLoops
from loopchart.engine.prover.oracle import Oracle
from loopchart.engine.prover.purity import acts_unseen, contents
from loopchart.engine.prover.snapshot import Snapshot, Snapshotter
from loopchart.engine.prover.space import Cost, Path
from loopchart.engine.prover.stand_ins import (
    Origin,
    Overfilled,
    Refine,
    Source,
    Unknown,
    Unsupported,
    names_of,
    refuse,
    settled,
)
from loopchart.engine.records import Step
from loopchart.engine.table import State, Transition

_STEP_NUMBER = Origin(Source.OUTSIDE, "the step's number")
_MEMORY = Origin(Source.UNTRACKED, "what an invariant remembers")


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
        latest_deadline_ms: The running time by which every call has ended.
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
        self.interpreter = CallInterpreter(oracle, tracked, frozenset({"loopchart", *packages}))
        self.interpreter.keep_out("ctx.config", machine)
        for function in (function for each in declarations for function in each.opaque):
            self.interpreter.leave_out(function)
        self._declaration, self._actors, self._keeps_time = declarations[0], actors, keeps_time
        self._assumed = [e for d in declarations for e in d.assumptions if type(e) is Invariant]
        self._machine, self._tracked = machine, tracked
        self._run = run = inputs.unbounded(_AbstractExecution(machine, "proof"))
        self._loops = run.loops = subject.figures_of and NestedLoops(oracle, subject.figures_of)
        if subject.start is not None:
            inputs.put_at(run, subject.start)
        run.decide = lambda rule, *args: self._decide(rule, *args)
        run.perform = lambda rule, *args: self._perform(rule, *args)
        self.abstraction = Abstraction(run, oracle, tracked, declarations, self._loops)
        self._snapshots = Snapshotter()
        memory = [each.initially for each in self._declaration.invariants]
        self.shapes = [AbstractState(self._snapshots.take(run), memory, (0,), None, False)]
        self._numbers: dict[Hashable, int] = {}
        self._event: tuple[object, object] = (None, None)
        self._observes = any(type(each).observe is not Machine.observe for each in machines)
        self.latest_deadline_ms = 0.0
        self.known_paths: dict[Hashable, dict[Hashable, Memo[Any]]] = {}
        self.paths_taken = 0

    # The seam

    def _apply(self, rule: Any, *args: Any, joins: bool = False) -> Any:
        try:
            return self.interpreter.run(rule, args, joins)
        except Unsupported as why:
            if isinstance(why, Overfilled):
                self.abstraction.give_up(why.collection)
            raise Unsupported(f"`{getattr(rule, '__name__', rule)}` {why}") from None

    def _recall(self, rule: Any, step: Step, ctx: Any, memory: Any) -> Any:
        """An invariant is tried without its memory first, since most steps leave that alone."""
        if type(memory) is not Unknown:
            return self._apply(rule, step, ctx, memory)
        try:
            result = self._apply(rule, step, ctx, hidden := self.oracle.unknown(_MEMORY))
            if result is hidden or Unknown not in map(type, contents([result])):
                return memory if result is hidden else result
        except Refine as more:
            if _MEMORY not in more.origins:
                raise
        return self._apply(rule, step, ctx, settled(memory))

    def _with_stand_in(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The step itself was given a blank of the event's class, having no use for its fields."""
        blank, event = self._event
        if args[-1] is blank:
            return (*args[:-1], event)
        return (*args[:-1], self._stand_in(Start)) if type(args[-1]) is Start else args

    def _decide(self, rule: Any, *args: Any) -> Any:
        try:
            return bool(self._apply(rule, *self._with_stand_in(args)))
        except Unsupported as why:
            return bool(self.oracle.unknown(Origin(Source.OUTSIDE, f"a guard ({why})")))

    def _perform(self, rule: Any, *args: Any) -> Any:
        if self._loops and isinstance(loop := getattr(rule, "__self__", None), Machine):
            if loop is not self._run.machine and rule.__name__ in ("rest", "result"):
                return self._loops.rest() if rule.__name__ == "rest" else self._loops.anything()
        effect = self._apply(rule, *self._with_stand_in(args), joins=True)
        if type(effect) is Unknown:
            self.oracle.decides(effect)
            raise Unsupported(
                f"what `{rule.__name__}` returns depends on {names_of(effect.depends_on)}"
            )
        return self._resumed(effect) if type(effect) is GeneratorType else effect

    def _resumed(self, messages: Iterator[Any]) -> Iterator[Any]:
        while (message := self.interpreter.run(next, (messages, None), True)) is not None:
            yield message

    def _stand_in(self, kind: Any) -> Any:
        """For any value of a class."""
        if (fields := fields_of(kind)) is None or acts_unseen(kind):
            name = {BaseException: "the exception", object: "the value"}.get(
                kind, f"the {kind.__name__}"
            )
            return self.oracle.unknown(Origin(Source.INPUT, name), cases_of(kind))
        unknown = self.oracle.unknown
        values = {
            name: unknown(
                Origin(Source.INPUT, f"{kind.__name__}.{name}", name), cases, *range_of(kind, name)
            )
            for name, cases in fields.items()
        }
        return assembled(kind, values)

    # Paths

    def outcomes(self, number: int, by_operator: bool) -> Iterator[tuple[Successor | None, Reads]]:
        """The oracle's slots say which of the shape's states they are for."""
        known = self.known_paths.setdefault((number, by_operator), {})
        return self.oracle.paths(partial(self._outcome, self.shapes[number], by_operator), known)

    def _outcome(self, shape: AbstractState, by_operator: bool) -> Successor | None:
        shape.snapshot.restore()
        self.paths_taken += 1
        self._is_at_start = shape is self.shapes[0]
        oracle, happening = self.oracle, Input(InputKind.COMMAND)
        taken: list[Any] = []
        try:
            if not (choices := self._inputs(by_operator)):
                return None
            happening = choices[oracle.choose(len(choices))]
            if isinstance(happening.value, type):
                happening = happening._replace(value=self._stand_in(happening.value))
            arrival = self._take(happening, shape, taken)
        except (Exception, Unsupported) as fault:
            if by_operator and isinstance(fault, EventRefused):
                return None
            return self._failed(Path(happening, oracle.answers, taken), fault)
        return arrival and Successor(Path(happening, oracle.answers, taken), *arrival)

    def _failed(self, path: Path, fault: BaseException) -> Successor:
        return Successor(
            path, fault=fault, is_deliberate=fault is self.interpreter.raised_on_purpose
        )

    def _inputs(self, by_operator: bool) -> list[Input]:
        run, declared = self._run, self._declaration.commands
        if not by_operator:
            if run.pending and self._is_at_start:
                return [Input(InputKind.REPORT)]
            return [*inputs.outcomes(run, self._observes, self._loops is not None)]
        if callable(declared):
            declared = self._apply(declared, run.root.context, run.root.state.name)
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
        if self._loops:
            self._loops.charged = []
        if run.pending and shape is self.shapes[0]:
            calls = pending_calls(run)
            return self._arrive([], (0,) * (1 + len(calls)), self._cost(calls))
        if call is not None and (happening.kind is InputKind.TIMEOUT or call.actor == SLEEP):
            least_ms += shape.least_ms[1 + (happening.call or 0)]
        if least_ms:
            (origin,) = root.elapsed_ms.depends_on  # type: ignore[attr-defined]
            root.elapsed_ms = oracle.unknown(origin, (int,), least_ms, inf)  # type: ignore[assignment]
        if happening.kind is InputKind.REPORT and call is not None:
            late = oracle.unknown(Origin(Source.INPUT, "its lateness"), cases_of(bool))
            if call.part.nested and not self._loops:
                self._perform(
                    call.part.machine.observe, call.part.context, happening.value, None, late
                )
            self._perform(run.machine.observe, root, happening.value, call.node, late)
            return self._arrive(shape.memory, shape.least_ms, self._cost([]))
        try:
            event = inputs.event_of(happening, call, self._apply)
        except Exception as error:
            if happening.kind is InputKind.WRAPPED and error is self.interpreter.raised_on_purpose:
                return None  # that counts as an exception from the actor
            raise
        self._event = blank, event = self._blank_and(event)
        now_ms: Any = oracle.unknown(
            Origin(Source.CONTEXT, "now_ms", (None, "now_ms")), (int,), 0, inf
        )
        step = run.advance(blank, now_ms, call)
        number: Any = oracle.unknown(_STEP_NUMBER, (int,))
        step.payload, step.number = event, number
        for each in step.calls:
            each.elapsed_ms = root.elapsed_ms
        taken += (step.transition, *(transition for _, transition in step.moves))
        if not all(self._apply(each.holds, step, root, None) for each in self._assumed):
            return None
        memory = checks.remembered(self._declaration, step, root, shape.memory, self._recall)
        cost = self._cost([each for each in step.calls if each.number in run.pending])
        return self._arrive(memory, self._least_ms(least_ms, step), cost)

    def _blank_and(self, event: Any) -> tuple[object, object]:
        if type(event) is Unknown:
            self.oracle.decides(event)
            if type(event := self.oracle.forced(event)) is not Unknown:
                return event, event
            kind, *others = event.found_cases
            if others or type(kind) is Exactly or kind is object or not isinstance(kind, type):
                raise Unsupported(
                    f"which event is made of {names_of(event.depends_on)} is not known"
                )
            return (assembled(kind, {}) if fields_of(kind) else class_of(kind).__new__(kind)), event
        kind = type(event)
        if kind is Start:
            return Start("proof"), event
        has_usage = hasattr(kind, "usage") or "usage" in (fields_of(kind) or ())
        return (assembled(kind, {}) if has_usage else event), event

    def _least_ms(self, least_ms: float, step: Step) -> tuple[float, ...]:
        if not self._keeps_time:
            return (0,) * (1 + len(self._run.pending))
        least_ms = min(least_ms, self.oracle.bounds(self._run.root.context.elapsed_ms)[0])
        lengths = (
            self._deadline(each) if each in step.calls else 0 for each in pending_calls(self._run)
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
            self.shapes.append(
                AbstractState(self._snapshots.take(run), memory, least_ms, rests_in, is_final)
            )
        return number, tuple(abstraction.updates), cost

    def _deadline(self, call: Call) -> Any:
        return deadline_ms(call, lambda *limits: self.oracle.derive(min, *limits))

    def _cost(self, calls: list[Call]) -> Cost:
        cost: list[float] = [0] * (len(self._actors) + 2)
        for part, most in self._loops.charged if self._loops else ():
            for actor, count in most.calls.items():
                cost[self._actors.index(actor)] += count
            cost[-2] += most.backoff_ms
            cost[-1] += 0 if _is_watched(part) else inf if most.time_ms is None else most.time_ms
        for call in calls:
            if call.part.state is AT_WORK:
                continue
            deadline = self._deadline(call)
            longest_ms = max(0, self.oracle.bounds(deadline)[1])
            if (
                self._declaration.time_budget_ms is not None
                and longest_ms
                and not self._run.coordinates
            ):
                self._check_time(call, self._run.root.context.elapsed_ms + deadline)
            if call.actor != SLEEP:
                cost[self._actors.index(call.actor)] += 1
            elif longest_ms == inf and self._declaration.time_budget_ms is None:
                raise Unsupported(
                    f"a wait is as long as {names_of(deadline.depends_on)} says. "
                    "Cap it with `min`, or with a validator such as `le` on the field"
                )
            elif not _is_watchdog(call):
                cost[-2] += longest_ms
            if not _is_watched(call.part):
                cost[-1] += longest_ms
        return tuple(cost)

    def _check_time(self, call: Call, ends_at_ms: Any) -> None:
        run = self._run
        budget_ms = self._declaration.time_budget_ms
        if run.machine is self._machine and ends_at_ms > budget_ms:
            raise checks.Broken(f"a call to {call.actor} can outlast the time budget")
        self.latest_deadline_ms = max(self.latest_deadline_ms, self.oracle.bounds(ends_at_ms)[1])

    def endings(self, number: int) -> Iterator[tuple[Ending | Successor | None, Reads]]:
        """How a run rests in a shape with no call pending, or else a promise that it breaks.

        Most machines say that by the state alone, so it is first tried with no context at all.
        """
        shape = self.shapes[number]
        known = self.known_paths.setdefault(
            number if shape.rests_in in self._tracked else shape.rests_in, {}
        )
        return self.oracle.paths(partial(self._ending, shape), known)

    def _ending(self, shape: AbstractState) -> Ending | Successor | None:
        shape.snapshot.restore()
        run, oracle = self._run, self.oracle
        state = run.root.state
        # Only a final state has lost its context, so that the search must start again to have it.
        whole = Origin(Source.UNTRACKED if shape.is_final else Source.JOIN, "the context", state)
        ctx = run.root.context if state in self._tracked else oracle.unknown(whole)
        oracle.refining = False  # nothing is tracked for the sake of a reason or a result
        try:
            if self._declaration.promises and oracle.choose(2):
                result = self._apply(run.machine.result, state.name, ctx, joins=True)
                checks.check_promises(self._declaration, result, self._apply)
                return None
            rest = self._apply(run.machine.rest, state.name, ctx, joins=True)
            status, kind = oracle.forced(rest.status), oracle.forced(rest.kind)
            oracle.refining = True
            for each in (status, kind):
                if type(each) is Unknown:
                    refuse(each, "`rest` gives a status that depends on")
            if state not in self._tracked and (status, kind) != (state.name, state.kind):
                raise Refine([whole])
            origins = cause.depends_on if type(cause := settled(rest.cause)) is Unknown else ()
            if joined := [each for each in origins if each.source is Source.JOIN and each != whole]:
                raise Refine(joined)
            return Ending(state, status, kind, ... if type(cause) is Unknown else cause)
        except (Exception, Unsupported) as fault:
            oracle.refining = True
            if state not in self._tracked:
                raise Refine([whole]) from None
            for question, _ in oracle.answers:
                oracle.decides(question)
            return self._failed(Path(Input(InputKind.REPORT), oracle.answers, []), fault)
        finally:
            oracle.refining = True


def _is_watched(part: Part) -> bool:
    return part.nested and part.parent is not None and any(map(_is_watchdog, part.parent.calls))


def _is_watchdog(call: Call) -> bool:
    """A wait beside a nested machine is that machine's deadline, and holds nothing up."""
    child = call.part.child
    return call.actor == SLEEP and child is not None and not child.state.resting
